#include "graph/packing/pack.h"

#include <string.h>

#include "base/alloc.h"
#include "graph/build/draft.h"
#include "graph/build/verify.h"
#include "graph/ir/segments.h"
#include "graph/packing/translator.h"

static ab_port_form form_of_port(ab_translator *self, const ab_graph_port *port) {
    ab_shape shape = ab_simplest_shape(self, &port->value->shape);
    ab_token_axes axes = ab_token_axes_of(self, &shape);
    if (axes.lengths == 0)
        return AB_PORT_PLAIN;
    if (axes.row != 0)
        ab_refuse_packing(self, "has the length but not the batch");
    return ab_is_token_wise(axes) && ab_shape_product(self->syms, &shape, 1, axes.length) == AB_SYM_ONE
               ? AB_PORT_PACKED
               : AB_PORT_PADDED;
}

static void translate_input(ab_translator *self, const ab_graph_port *port, ab_packed_port *translated) {
    ab_value *value = port->value;
    translated->form = form_of_port(self, port);
    bool is_packed = translated->form == AB_PORT_PACKED;
    ab_shape shape = is_packed ? ab_packed_shape(self, &value->shape) : value->shape;
    translated->value = ab_build_value(self->builder, value->dtype, &shape);
    *(is_packed ? &self->forms[value->id].packed : &self->forms[value->id].padded) = translated->value;
}

static void translate_output(ab_translator *self, const ab_graph_port *port, ab_packed_port *translated) {
    translated->form = form_of_port(self, port);
    translated->value =
        (translated->form == AB_PORT_PACKED ? ab_packed_form : ab_padded_form)(self, port->value);
}

// The graph's own nodes have been checked, but the device may lack a gather or a reduction for some type.
static void check_support(ab_translator *self) {
    const ab_graph *graph = self->builder->graph;
    AB_LIST_FOR_EACH (link, &self->packing->body.nodes) {
        const ab_node *node = ab_node_at(link);
        int64_t widths[AB_MAX_INPUTS] = {0};
        for (size_t i = 0; node->kind == AB_NODE_PRIMITIVE && i < node->input_count; i++)
            if (node->inputs[i] && !ab_sym_as_constant(self->syms, ab_last_dim(node->inputs[i]), &widths[i]))
                widths[i] = 0;
        self->builder->name = node->name;
        if (node->kind == AB_NODE_PRIMITIVE && graph->supports &&
            !graph->supports(&node->primitive, node->output->dtype, widths))
            ab_refuse_packing(self, "has a packed form that the device does not run");
    }
}

static void translate(ab_translator *self) {
    ab_builder *builder = self->builder;
    const ab_graph *graph = builder->graph;
    ab_packed_port *ports = self->packing->ports;
    self->subject = "input";
    for (size_t i = 0; i < graph->inputs.count && ab_build_ok(builder); i++) {
        builder->name = graph->inputs.items[i].name;
        translate_input(self, &graph->inputs.items[i], ports++);
    }
    self->subject = "node";
    AB_LIST_FOR_EACH (link, &graph->body.nodes) {
        const ab_node *node = ab_node_at(link);
        builder->name = node->name;
        if (ab_build_ok(builder) && !ab_is_constant_expression(graph, node->output))
            ab_translate_node(self, node);
    }
    self->subject = "output";
    for (size_t i = 0; i < graph->outputs.count && ab_build_ok(builder); i++) {
        builder->name = graph->outputs.items[i].name;
        translate_output(self, &graph->outputs.items[i], ports++);
    }
    self->subject = "node";
    if (ab_build_ok(builder))
        check_support(self);
}

static ab_sym own_batch_of(const ab_graph *graph, const ab_batching *batching, size_t length) {
    for (size_t i = 0, symbol; batching->is_hidden && i < graph->inputs.count; i++) {
        const ab_shape *shape = &graph->inputs.items[i].value->shape;
        if (shape->rank > 2 && ab_sym_as_symbol(graph->syms, shape->dims[1], &symbol) && symbol != length)
            return shape->dims[1];
    }
    return AB_SYM_ONE;
}

// The builder acts as if it were in a branch that is skipped, so that it adds no shape guards to the graph's.
static ab_status pack_along(ab_graph *graph, const ab_batching *batching, size_t length, size_t tokens) {
    size_t batch = batching->symbol, symbol_count = ab_syms_symbol_count(graph->syms);
    ab_builder builder = {.graph = graph, .skipped = AB_SYM_ONE};
    ab_packing *packing = ab_build_alloc(&builder, 1, sizeof *packing);
    ab_packed_port *ports =
        ab_build_alloc(&builder, graph->inputs.count + graph->outputs.count, sizeof *ports);
    if (!ports)
        return builder.status;
    *packing = (ab_packing){.batch = batch, .length = length, .tokens = tokens, .ports = ports};
    ab_list_init(&packing->body.nodes);
    builder.before = &packing->body.nodes;
    ab_translator self = {.builder = &builder,
                          .syms = graph->syms,
                          .packing = packing,
                          .row_strides = batching->row_strides,
                          .batch = ab_sym_numbered(graph->syms, batch),
                          .length = ab_sym_numbered(graph->syms, length),
                          .tokens = ab_sym_numbered(graph->syms, tokens),
                          .own_batch = own_batch_of(graph, batching, length),
                          .forms = AB_NEW_ARRAY(ab_value_forms, (size_t)graph->value_count),
                          .probe = AB_NEW_ARRAY(int64_t, symbol_count),
                          .substitutes = AB_NEW_ARRAY(ab_sym, symbol_count)};
    if (!self.forms || !self.probe || !self.substitutes)
        builder.status = AB_FAIL_NO_MEMORY();
    for (size_t i = 0; self.substitutes && i < symbol_count; i++)
        self.substitutes[i] = ab_sym_numbered(graph->syms, i);
    if (self.own_batch != AB_SYM_ONE)
        ab_pack_only_if(&self, self.own_batch, AB_SYM_ONE);
    ab_table_begin(&self);
    translate(&self);
    ab_table_end(&self);
    ab_free(self.forms);
    ab_free(self.probe);
    ab_free(self.substitutes);
    if (!ab_build_ok(&builder))
        return builder.status;
    graph->packing = packing;
    return ab_graph_verify(graph);
}

enum { MAX_CANDIDATES = 3 }; // each costs a walk over the graph

// The symbols that may be the length. Later axes come first, since behind a request axis the first is the
// file's own batch.
static size_t find_candidates(const ab_graph *graph, size_t candidates[MAX_CANDIDATES]) {
    size_t count = 0;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const ab_shape *shape = &graph->inputs.items[i].value->shape;
        for (int axis = shape->rank - 1; axis > 0 && count < MAX_CANDIDATES; axis--) {
            bool is_new = ab_sym_as_symbol(graph->syms, shape->dims[axis], &candidates[count]);
            for (size_t earlier = 0; earlier < count; earlier++)
                is_new &= candidates[earlier] != candidates[count];
            count += is_new && !ab_is_pinned(graph, shape->dims[axis], &(int64_t){0});
        }
    }
    return count;
}

// A model runs without a packed body, so only a lack of memory fails its load. The report gives the reason
// for the first candidate, which is the likeliest length.
static ab_status give_up(ab_graph *graph, ab_status failure) {
    graph->packing = NULL;
    if (failure == AB_OUT_OF_MEMORY)
        return failure;
    ab_syms_forget_overflow(graph->syms);
    if (!graph->packing_obstacle)
        graph->packing_obstacle =
            ab_arena_string(&graph->arena, ab_error_message(), strlen(ab_error_message()));
    return graph->packing_obstacle ? ab_syms_status(graph->syms) : AB_FAIL_NO_MEMORY();
}

ab_status ab_graph_pack(ab_graph *graph, const ab_batching *batching) {
    size_t candidates[MAX_CANDIDATES], count = batching->proven ? find_candidates(graph, candidates) : 0;
    if (count == 0)
        return AB_OK;
    if (ab_graph_is_partitioned(graph)) {
        graph->packing_obstacle = "a part of the model runs on the CPU";
        return AB_OK;
    }
    size_t tokens = ab_syms_symbol_count(graph->syms);
    ab_sym_new_symbol(graph->syms, "tokens", false);
    ab_status status = ab_syms_status(graph->syms);
    if (status != AB_OK)
        return give_up(graph, status);
    for (size_t i = 0; i < count; i++) {
        status = pack_along(graph, batching, candidates[i], tokens);
        if (status == AB_OK)
            break;
        AB_TRY(give_up(graph, status));
    }
    return AB_OK;
}
