#include <string.h>

#include "base/alloc.h"
#include "graph/decoding/splitter.h"
#include "graph/ir/segments.h"

// A merged file has its first step and its later ones in two branches, and takes the second if a flag is set.
// Behind a request axis, only requests in which the file's own batch is 1 are split.
static void fix_symbols(ab_splitter *self) {
    const ab_graph *graph = self->graph;
    for (const ab_data_dependent_dims *dims = graph->specialization.dims;
         dims < graph->specialization.dims + graph->specialization.count; dims++)
        for (size_t i = 0; dims->are_conditions && i < dims->count; i++)
            ab_fix_symbol(self, ab_sym_numbered(self->syms, dims->first_symbol + i), 1);
    for (size_t i = 0; i < self->state_count; i++) {
        const ab_shape *shape = &graph->inputs.items[self->state[i].input].value->shape;
        int64_t size;
        if (self->batching->is_hidden && shape->rank > 1 && self->state[i].growing_axis != 0)
            ab_fix_symbol(self, shape->dims[1], 1);
        for (int axis = 1; axis < shape->rank; axis++)
            if (axis - self->batching->is_hidden != self->state[i].growing_axis &&
                ab_is_pinned(graph, shape->dims[axis], &size))
                ab_fix_symbol(self, shape->dims[axis], size);
    }
}

static void list_nodes(ab_splitter *self, const ab_region *region) {
    AB_LIST_FOR_EACH (link, &region->nodes) {
        ab_node *node = ab_node_at(link);
        int64_t condition;
        self->builder.name = node->name;
        if (node->kind != AB_NODE_IF) {
            // NOLINTNEXTLINE(bugprone-sizeof-expression): the items are pointers
            ab_build_check(&self->builder, AB_ARRAY_PUSH(&self->nodes, node));
        } else if (ab_is_fixed_size(self, node->condition, &condition)) {
            const ab_region *taken = &node->regions[condition ? 0 : 1];
            list_nodes(self, taken);
            self->values[node->output->id].taken = ab_taken(self, taken->results[0]);
        } else {
            ab_refuse_split(self, "chooses a branch by a size");
        }
    }
}

// The queries of the first attention tell which symbol counts a step's tokens.
static ab_sym find_length(const ab_splitter *self, const ab_region *region) {
    AB_LIST_FOR_EACH (link, &region->nodes) {
        const ab_node *node = ab_node_at(link);
        ab_sym length = ab_node_computes(node, AB_ATTENTION) ? node->output->shape.dims[1]
                        : node->kind == AB_NODE_IF           ? find_length(self, &node->regions[0])
                                                             : AB_SYM_INVALID;
        if (length != AB_SYM_INVALID)
            return length;
    }
    return AB_SYM_INVALID;
}

static bool make_tables(ab_splitter *self) {
    ab_graph *graph = self->graph;
    ab_builder *builder = &self->builder;
    size_t symbols = ab_syms_symbol_count(self->syms);
    self->values = AB_NEW_ARRAY(ab_split_value, (size_t)graph->value_count);
    self->fixed = AB_NEW_ARRAY(ab_sym, symbols);
    self->probe = AB_NEW_ARRAY(int64_t, symbols);
    self->updated = AB_NEW_ARRAY(ab_value *, self->state_count);
    ab_decoder *decoder = self->decoder = ab_build_alloc(builder, 1, sizeof *decoder);
    if (!self->values || !self->fixed || !self->probe || !self->updated)
        return ab_build_check(builder, AB_FAIL_NO_MEMORY());
    if (!decoder || !ab_build_check(builder, ab_graph_create_part(graph, &decoder->tokens)) ||
        !ab_build_check(builder, ab_graph_create_part(graph, &decoder->prologue)))
        return false;
    for (size_t i = 0; i < symbols; i++)
        self->fixed[i] = ab_sym_numbered(self->syms, i);
    builder->before = &decoder->tokens->body.nodes;
    self->host = (ab_builder){decoder->prologue, &decoder->prologue->body.nodes, .skipped = AB_SYM_ONE};
    return true;
}

// Each operand of a node adds at most one entry to each of these lists.
static bool make_lists(ab_splitter *self) {
    ab_builder *builder = &self->builder;
    ab_decoder *decoder = self->decoder;
    size_t operands = self->graph->inputs.count + self->graph->outputs.count, attentions = 1;
    for (size_t i = 0; i < self->nodes.count; i++) {
        operands += self->nodes.items[i]->input_count;
        attentions += ab_node_computes(self->nodes.items[i], AB_ATTENTION);
    }
    decoder->caches = ab_build_alloc(builder, self->state_count, sizeof *decoder->caches);
    decoder->sources = ab_build_alloc(builder, operands, sizeof *decoder->sources);
    decoder->prologue_inputs = ab_build_alloc(builder, self->graph->inputs.count, sizeof(size_t));
    decoder->masks = ab_build_alloc(builder, attentions, sizeof *decoder->masks);
    decoder->row_orders = ab_build_alloc(builder, 2 * attentions, sizeof(size_t));
    return ab_build_ok(builder);
}

static ab_status prove(const ab_splitter *self, ab_batching *token_batching) {
    ab_graph *tokens = self->decoder->tokens;
    tokens->value_count = self->graph->value_count;
    AB_TRY(ab_graph_analyze_batching(tokens, token_batching));
    return token_batching->proven
               ? AB_OK
               : AB_FAIL(AB_UNSUPPORTED, "with its tokens as the batch, %s", token_batching->obstacle);
}

// The builders act as if they were in a branch that is skipped, so that they add no shape guards. `self`
// comes with its sizes, and nothing that needs freeing.
static ab_status split(ab_splitter self, bool of_one_token, ab_batching *token_batching) {
    self.builder = (ab_builder){.graph = self.graph, .skipped = AB_SYM_ONE};
    self.subject = "node";
    if (make_tables(&self)) {
        if (of_one_token)
            ab_fix_symbol(&self, self.length, 1);
        self.length = self.decoder->length = of_one_token ? AB_SYM_ONE : self.length;
        fix_symbols(&self);
        list_nodes(&self, &self.graph->body);
    }
    if (ab_build_ok(&self.builder) && make_lists(&self)) {
        ab_find_host_values(&self);
        ab_build_token_graph(&self);
        ab_finish_caches(&self);
    }
    ab_status status = ab_build_ok(&self.builder) ? prove(&self, token_batching) : self.builder.status;
    ab_free(self.values);
    ab_free(self.fixed);
    ab_free(self.probe);
    ab_free(self.updated);
    ab_free(self.nodes.items);
    if (status == AB_OK) {
        self.decoder->token_symbol = token_batching->symbol;
        self.graph->decoder = self.decoder;
    }
    return status;
}

// A file that keeps only its last token's logits treats a prompt's tokens unalike. Its steps of one token can
// still be split, and its prompts run as the graph itself.
static ab_status try_to_split(ab_splitter self, ab_batching *token_batching) {
    if (!self.batching->proven)
        return AB_FAIL(AB_UNSUPPORTED, "its requests cannot merge");
    if (ab_graph_is_partitioned(self.graph))
        return AB_FAIL(AB_UNSUPPORTED, "a part of the model runs on the CPU");
    if ((self.length = find_length(&self, &self.graph->body)) == AB_SYM_INVALID)
        return AB_FAIL(AB_UNSUPPORTED, "it has no attention that is fused");
    self.batch = ab_sym_numbered(self.syms, self.batching->symbol);
    self.tokens = ab_sym_new_symbol(self.syms, "tokens", false);
    AB_TRY(ab_syms_status(self.syms));
    ab_status status = ab_sym_as_symbol(self.syms, self.length, &(size_t){0}) && self.length != self.batch
                           ? split(self, false, token_batching)
                           : AB_UNSUPPORTED;
    if (status == AB_OK || status == AB_OUT_OF_MEMORY)
        return status;
    ab_syms_forget_overflow(self.syms);
    return split(self, true, token_batching);
}

ab_status ab_graph_add_decoder(ab_graph *graph, const ab_batching *batching, const ab_carried *state,
                               size_t count, ab_batching *token_batching) {
    bool grows = false, has_inputs = true;
    for (size_t i = 0; i < count; i++) {
        grows |= state[i].growing_axis >= 0;
        has_inputs &= state[i].input != AB_NO_PORT;
    }
    if (!grows)
        return AB_OK;
    ab_splitter self = {graph, graph->syms, batching, state, .state_count = count};
    ab_status status = has_inputs ? try_to_split(self, token_batching)
                                  : AB_FAIL(AB_UNSUPPORTED, "some of its state has no input");
    if (status == AB_OK || status == AB_OUT_OF_MEMORY)
        return status;
    ab_syms_forget_overflow(graph->syms);
    graph->decoder_obstacle = ab_arena_string(&graph->arena, ab_error_message(), strlen(ab_error_message()));
    return graph->decoder_obstacle ? ab_syms_status(graph->syms) : AB_FAIL_NO_MEMORY();
}
