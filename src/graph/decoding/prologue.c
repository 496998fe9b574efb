#include <string.h>

#include "graph/build/draft.h"
#include "graph/decoding/splitter.h"

enum {
    MAX_HOST_DEPTH = 64,
    LARGEST_HOST_TABLE = 64 << 10, // bytes; a larger table that tokens look up is an embedding
    MOST_KEPT_BYTES = 64 << 20,    // which admits the causal masks that some exporters store for each layer
};

static size_t static_bytes(const ab_splitter *self, const ab_value *value) {
    ab_layout layout;
    return ab_value_static_layout(self->syms, value, &layout)
               ? (size_t)ab_layout_elements(&layout) * ab_dtype_size(value->dtype)
               : 0;
}

static bool is_state(const ab_splitter *self, size_t input) {
    for (size_t i = 0; i < self->state_count; i++)
        if (self->state[i].input == input)
            return true;
    return false;
}

// Floats that lie token by token are activations, which stay on the device. Any others are masks.
static void classify_input(ab_splitter *self, size_t input) {
    const ab_value *value = self->graph->inputs.items[input].value;
    ab_split_value *known = &self->values[value->id];
    if (is_state(self, input))
        return;
    ab_token_shape form = ab_guess_token_shape(self, &value->shape);
    known->is_direct = ab_lies_by_token(self, &form);
    known->host_depth = !known->is_direct || !ab_dtype_is_float(value->dtype);
}

static bool is_light(ab_splitter *self, const ab_node *node) {
    if (node->kind != AB_NODE_PRIMITIVE)
        return true;
    if (node->side == AB_DEVICE_ONLY || ab_primitive_describe(node->primitive.kind)->weights_rank > 0)
        return false;
    if (node->primitive.kind != AB_GATHER)
        return !ab_primitive_describe(node->primitive.kind)->is_compute_bound;
    return static_bytes(self, node->inputs[AB_GATHER_DATA]) <= LARGEST_HOST_TABLE ||
           ab_guess_token_shape(self, &node->output->shape).token_axis < 0;
}

static int host_depth_of(const ab_splitter *self, const ab_value *value) {
    return !value || ab_is_constant_expression(self->graph, value) ? 1 : self->values[value->id].host_depth;
}

void ab_find_host_values(ab_splitter *self) {
    for (size_t i = 0; i < self->graph->inputs.count; i++)
        classify_input(self, i);
    for (size_t n = 0; n < self->nodes.count; n++) {
        const ab_node *node = self->nodes.items[n];
        int deepest = is_light(self, node) ? 0 : MAX_HOST_DEPTH;
        for (size_t i = 0; i < node->input_count && deepest < MAX_HOST_DEPTH; i++) {
            int depth = host_depth_of(self, ab_taken_input(self, node, i));
            deepest = depth == 0 ? MAX_HOST_DEPTH : depth > deepest ? depth : deepest;
        }
        ab_split_value *known = &self->values[node->output->id];
        known->host_depth = deepest < MAX_HOST_DEPTH ? (uint8_t)(deepest + 1) : 0;
        known->is_direct = node->kind == AB_NODE_RESHAPE &&
                           self->values[ab_taken_input(self, node, 0)->id].is_direct &&
                           ab_guess_token_shape(self, &node->output->shape).token_axis >= 0;
    }
}

// The graph drops its constants once it has been loaded, so the prologue has copies.
static ab_value *keep_constant(ab_splitter *self, const ab_value *value) {
    size_t bytes = static_bytes(self, value);
    if ((self->kept_bytes += bytes) > MOST_KEPT_BYTES)
        return ab_refuse_split(self, "needs large constants to compute its positions or its mask");
    ab_value *kept = ab_build_value(&self->host, value->dtype, &value->shape);
    void *elements = ab_build_alloc(&self->host, bytes + 1, 1);
    if (!elements || !ab_build_check(&self->host, ab_constant_expression_write(self->graph, value, elements)))
        return NULL;
    kept->data = elements;
    return kept;
}

static ab_value *copy_input(ab_splitter *self, const ab_value *value) {
    size_t input = 0;
    while (self->graph->inputs.items[input].value != value)
        input++;
    self->decoder->prologue_inputs[self->decoder->prologue->inputs.count] = input;
    return ab_build_input(&self->host, self->graph->inputs.items[input].name, value->dtype, &value->shape);
}

static ab_value *copy_node(ab_splitter *self, const ab_node *node) {
    ab_node draft = *node;
    draft.inputs = ab_build_alloc(&self->host, node->input_count + 1, sizeof(ab_value *));
    for (size_t i = 0; draft.inputs && i < node->input_count; i++)
        draft.inputs[i] = ab_in_prologue(self, ab_taken_input(self, node, i));
    self->host.name = node->name;
    return draft.inputs && ab_build_ok(&self->builder) && ab_build_ok(&self->host)
               ? ab_draft_append(&self->host, &draft)
               : NULL;
}

ab_value *ab_in_prologue(ab_splitter *self, ab_value *value) {
    if (!value || !ab_build_ok(&self->builder))
        return NULL;
    ab_split_value *known = &self->values[value->id];
    if (known->in_prologue)
        return known->in_prologue;
    if (host_depth_of(self, value) == 0)
        return ab_refuse_split(self, "has a mask that depends on activations");
    known->in_prologue = ab_is_constant_expression(self->graph, value) ? keep_constant(self, value)
                         : value->producer                             ? copy_node(self, value->producer)
                                                                       : copy_input(self, value);
    ab_build_check(&self->builder, self->host.status);
    return known->in_prologue;
}

size_t ab_prologue_result(ab_splitter *self, ab_value *value) {
    ab_graph *prologue = self->decoder->prologue;
    size_t index = 0;
    if (!ab_build_check(&self->builder, self->host.status))
        return index;
    while (index < prologue->outputs.count && prologue->outputs.items[index].value != value)
        index++;
    if (index == prologue->outputs.count)
        ab_build_check(&self->builder, AB_ARRAY_PUSH(&prologue->outputs, (ab_graph_port){.value = value}));
    return index;
}
