#include "graph/build/draft.h"
#include "graph/decoding/splitter.h"

static bool is_shared(const ab_splitter *self, const ab_value *value) {
    return !value || ab_is_constant_expression(self->graph, value);
}

static bool comes_from_host(const ab_splitter *self, const ab_value *value) {
    return self->values[value->id].host_depth > 0 && !self->values[value->id].is_direct;
}

static bool is_state_output(const ab_splitter *self, size_t output) {
    for (size_t i = 0; i < self->state_count; i++)
        if (self->state[i].output == output)
            return true;
    return false;
}

static void need(ab_splitter *self, const ab_value *value) {
    if (!is_shared(self, value) && !comes_from_host(self, value))
        self->values[value->id].is_needed = true;
}

// Marks what the outputs other than the state depend on. Of its keys and values an attention needs only the
// new rows, since it finds the rest in its caches.
static void find_needed(ab_splitter *self) {
    for (size_t i = 0; i < self->graph->outputs.count; i++)
        if (!is_state_output(self, i))
            need(self, ab_taken(self, self->graph->outputs.items[i].value));
    for (size_t n = self->nodes.count; n-- > 0;) {
        const ab_node *node = self->nodes.items[n];
        bool attends = ab_node_computes(node, AB_ATTENTION);
        ab_cache_read read;
        self->builder.name = node->name;
        for (size_t i = 0; self->values[node->output->id].is_needed && i < node->input_count; i++) {
            if (!attends || i == AB_ATTENTION_Q)
                need(self, ab_taken_input(self, node, i));
            else if (i <= AB_ATTENTION_V && ab_find_cache(self, node, i, &read))
                need(self, read.added);
        }
    }
}

static ab_value *add_input(ab_splitter *self, const char *name, ab_dtype dtype, const ab_shape *shape,
                           ab_token_source source) {
    ab_graph *tokens = self->decoder->tokens;
    ab_value *value = ab_build_value(&self->builder, dtype, shape);
    if (!value ||
        !ab_build_check(&self->builder, AB_ARRAY_PUSH(&tokens->inputs, (ab_graph_port){name, value, NULL})))
        return NULL;
    self->decoder->sources[tokens->inputs.count - 1] = source;
    return value;
}

// Reshapes a value in which the tokens are outermost, so that they are its first axis.
static ab_shape by_token(const ab_splitter *self, const ab_token_shape *form) {
    return (ab_shape){
        2,
        {self->tokens, ab_shape_product(self->syms, &form->shape, form->token_axis + 1, form->shape.rank)}};
}

static void add_direct_input(ab_splitter *self, size_t input) {
    const ab_graph_port *port = &self->graph->inputs.items[input];
    self->builder.name = port->name;
    if (!self->values[port->value->id].is_direct) {
        ab_refuse_split(self, "is read by more than attention");
        return;
    }
    ab_token_shape form = ab_token_shape_of(self, &port->value->shape);
    ab_shape shape = by_token(self, &form);
    ab_value *value =
        add_input(self, port->name, port->value->dtype, &shape, (ab_token_source){false, input});
    self->values[port->value->id].in_tokens = ab_build_reshape(&self->builder, value, &form.shape);
}

static ab_value *swap_axes(ab_builder *builder, ab_value *x, int a, int b) {
    int permutation[AB_MAX_RANK];
    for (int axis = 0; axis < AB_MAX_RANK; axis++)
        permutation[axis] = axis == a ? b : axis == b ? a : axis;
    return ab_build_transpose(builder, x, permutation);
}

// The prologue gives the value as [sequences, length, ...], and repeats it along whichever of those it lacks.
static ab_value *upload(ab_splitter *self, ab_value *value, const ab_token_shape *form) {
    ab_builder *host = &self->host;
    int rank = form->shape.rank;
    if (form->is_joined || rank + 2 > AB_MAX_RANK)
        return ab_refuse_split(self, "reads positions that share an axis with something else");
    ab_shape shape = ab_shape_padded(&value->shape, rank + 2);
    ab_value *x = ab_in_prologue(self, value);
    x = x ? ab_build_reshape(host, x, &shape) : NULL;
    x = x && form->batch_axis >= 0 ? swap_axes(host, x, 0, form->batch_axis + 2) : x;
    x = x && form->length_axis >= 0 ? swap_axes(host, x, 1, form->length_axis + 2) : x;
    if (x) {
        shape = x->shape;
        shape.dims[0] = self->batch;
        shape.dims[1] = self->length;
        x = ab_build_expand(host, x, &shape);
    }
    ab_token_source source = {true, ab_prologue_result(self, x)};
    shape = ab_shape_padded(&form->shape, rank + 1);
    shape.dims[0] = self->tokens;
    shape.dims[form->token_axis + 1] = AB_SYM_ONE;
    x = add_input(self, self->builder.name, value->dtype, &shape, source);
    return ab_build_reshape(&self->builder, swap_axes(&self->builder, x, 0, form->token_axis + 1),
                            &form->shape);
}

// A value that is the same for all of a request's tokens still differs between requests. So it is repeated
// for each token, which takes a reader that broadcasts it.
static ab_value *upload_repeated(ab_splitter *self, ab_value *value, ab_token_shape form,
                                 const ab_token_shape *reader) {
    if (!reader || reader->token_axis < 0 || reader->shape.dims[reader->token_axis] != self->tokens)
        return ab_refuse_split(self, "reads a value that is neither constant nor one for each token");
    int added = reader->shape.rank - form.shape.rank;
    form.shape = ab_shape_padded(&form.shape, reader->shape.rank);
    form.batch_axis += form.batch_axis >= 0 ? added : 0;
    form.token_axis = reader->token_axis;
    if (form.shape.dims[form.token_axis] != AB_SYM_ONE)
        return ab_refuse_split(self, "pairs tokens with the entries of a fixed axis");
    form.shape.dims[form.token_axis] = self->tokens;
    return upload(self, value, &form);
}

// `reader` is the shape to which the value is broadcast, or NULL.
static ab_value *operand(ab_splitter *self, ab_value *value, const ab_token_shape *reader) {
    if (is_shared(self, value))
        return value;
    ab_split_value *known = &self->values[value->id];
    if (known->in_tokens || !ab_build_ok(&self->builder))
        return known->in_tokens;
    ab_token_shape form = ab_token_shape_of(self, &value->shape);
    if (!form.is_valid)
        return NULL;
    return form.token_axis < 0 ? upload_repeated(self, value, form, reader)
                               : (known->in_tokens = upload(self, value, &form));
}

static void fix_size(ab_splitter *self, ab_sym *size) {
    int64_t value;
    if (ab_is_fixed_size(self, *size, &value))
        *size = ab_sym_constant(self->syms, value);
    else
        ab_refuse_split(self, "computes with a length");
}

// The proof of row independence will see the tokens' own axis, but not the batch, which has become 1.
static void fix_parameters(ab_splitter *self, ab_node *draft, const ab_token_shape *form) {
    for (int axis = 0; draft->kind == AB_NODE_SLICE && axis < form->shape.rank; axis++)
        fix_size(self, &draft->slice.starts[axis]);
    ab_expression *program = &draft->primitive.expression;
    for (int i = 0; ab_node_computes(draft, AB_ELEMENTWISE) && i < program->count; i++) {
        ab_instruction *instruction = &program->instructions[i];
        if (instruction->opcode != AB_OP_SIZE)
            continue;
        ab_sym size = (ab_sym)instruction->immediate.integer;
        fix_size(self, &size);
        instruction->immediate.integer = size;
    }
}

static ab_value *copy_node(ab_splitter *self, const ab_node *node, const ab_token_shape *form) {
    ab_node draft = *node;
    draft.output = &(ab_value){.dtype = node->output->dtype, .shape = form->shape};
    draft.inputs = ab_build_alloc(&self->builder, node->input_count + 1, sizeof(ab_value *));
    for (size_t i = 0; draft.inputs && i < node->input_count; i++) {
        bool broadcasts = node->kind == AB_NODE_PRIMITIVE &&
                          ab_primitive_input(node->primitive.kind, (int)i)->broadcast == AB_BROADCAST_OUTPUT;
        draft.inputs[i] = operand(self, ab_taken_input(self, node, i), broadcasts ? form : NULL);
    }
    fix_parameters(self, &draft, form);
    return ab_build_ok(&self->builder) ? ab_draft_append(&self->builder, &draft) : NULL;
}

// Gives [tokens, heads, width].
static ab_value *new_rows(ab_splitter *self, const ab_cache_read *read) {
    ab_builder *builder = &self->builder;
    const ab_kv_cache *cache = &self->decoder->caches[read->cache];
    ab_sym heads = ab_sym_constant(self->syms, read->heads), width = ab_sym_constant(self->syms, read->width);
    ab_value *x = operand(self, read->added, NULL);
    ab_add_row_order(self, read->row_order);
    if (!x)
        return NULL;
    x = ab_build_cast(builder, x, cache->dtype);
    if (cache->outer == 1 || self->length == AB_SYM_ONE)
        return ab_build_reshape(builder, x, &(ab_shape){3, {self->tokens, heads, width}});
    return swap_axes(builder, ab_build_reshape(builder, x, &(ab_shape){3, {heads, self->tokens, width}}), 0,
                     1);
}

static ab_value *attend(ab_splitter *self, const ab_node *node, const ab_token_shape *form) {
    ab_builder *builder = &self->builder;
    ab_cache_read keys, values;
    if (!ab_find_cache(self, node, AB_ATTENTION_K, &keys) ||
        !ab_find_cache(self, node, AB_ATTENTION_V, &values))
        return NULL;
    const ab_kv_cache *k = &self->decoder->caches[keys.cache], *v = &self->decoder->caches[values.cache];
    if (k->group != v->group || k->outer != v->outer || form->token_axis != (self->length != AB_SYM_ONE) ||
        form->is_joined || ab_shape_product(self->syms, &form->shape, 0, 2) != self->tokens)
        return ab_refuse_split(self, "has queries, keys and values that do not line up token by token");
    const ab_primitive paged = {.kind = AB_PAGED_ATTENTION,
                                .paged = {.scale = node->primitive.attention.scale,
                                          .guard = node->primitive.attention.guard,
                                          .mask = ab_add_mask(self, node, k->group),
                                          .key_cache = (int32_t)keys.cache,
                                          .value_cache = (int32_t)values.cache,
                                          .kv_heads = (int32_t)keys.heads,
                                          .value_width = (int32_t)values.width,
                                          .heads_first = k->outer > 1}};
    const int64_t widths[AB_MAX_INPUTS] = {keys.width};
    if (self->graph->supports && !self->graph->supports(&paged, k->dtype, widths))
        return ab_refuse_split(self, "would need paged attention, which the device lacks");
    ab_shape queries = {3, {self->tokens, form->shape.dims[2], ab_sym_constant(self->syms, keys.width)}};
    ab_value *inputs[] = {
        ab_build_reshape(builder, operand(self, ab_taken_input(self, node, AB_ATTENTION_Q), NULL), &queries),
        self->decoder->tokens->page_table, NULL, NULL};
    inputs[AB_PAGED_K] = new_rows(self, &keys);
    inputs[AB_PAGED_V] = new_rows(self, &values);
    return ab_build_reshape(builder, ab_build_primitive(builder, &paged, inputs, AB_COUNT_OF(inputs), NULL),
                            &form->shape);
}

static void add_output(ab_splitter *self, const ab_graph_port *port) {
    ab_value *value = ab_taken(self, port->value);
    self->builder.name = port->name;
    ab_token_shape form = ab_token_shape_of(self, &value->shape);
    if (!ab_lies_by_token(self, &form)) {
        ab_refuse_split(self, "does not have one entry for each token");
        return;
    }
    ab_shape shape = by_token(self, &form);
    value = ab_build_reshape(&self->builder, operand(self, value, NULL), &shape);
    if (value)
        ab_build_check(&self->builder, AB_ARRAY_PUSH(&self->decoder->tokens->outputs,
                                                     (ab_graph_port){port->name, value, NULL}));
}

void ab_build_token_graph(ab_splitter *self) {
    const ab_graph *graph = self->graph;
    ab_builder *builder = &self->builder;
    self->subject = "node";
    find_needed(self);
    self->decoder->tokens->page_table = ab_build_value(builder, AB_UINT8, &(ab_shape){1, {AB_SYM_ONE}});
    self->subject = "input";
    for (size_t i = 0; i < graph->inputs.count && ab_build_ok(builder); i++)
        if (self->values[graph->inputs.items[i].value->id].is_needed)
            add_direct_input(self, i);
    self->subject = "node";
    for (size_t n = 0; n < self->nodes.count && ab_build_ok(builder); n++) {
        const ab_node *node = self->nodes.items[n];
        if (!self->values[node->output->id].is_needed)
            continue;
        builder->name = node->name;
        ab_token_shape form = ab_token_shape_of(self, &node->output->shape);
        self->values[node->output->id].in_tokens =
            (ab_node_computes(node, AB_ATTENTION) ? attend : copy_node)(self, node, &form);
    }
    self->subject = "output";
    for (size_t i = 0; i < graph->outputs.count && ab_build_ok(builder); i++)
        if (!is_state_output(self, i))
            add_output(self, &graph->outputs.items[i]);
}
