#include "graph/build/draft.h"
#include "graph/packing/translator.h"

ab_value *ab_along_axis(ab_translator *self, ab_value *vector, int rank, int axis) {
    if (!ab_build_ok(self->builder))
        return NULL;
    ab_shape shape = ab_shape_padded(&(ab_shape){0}, rank);
    shape.dims[axis] = vector->shape.dims[0];
    return ab_build_reshape(self->builder, vector, &shape);
}

ab_value *ab_without_axis(ab_translator *self, ab_value *x, int axis) {
    if (!ab_build_ok(self->builder))
        return NULL;
    ab_shape shape = {x->shape.rank - 1, {0}};
    for (int kept = 0; kept < shape.rank; kept++)
        shape.dims[kept] = x->shape.dims[kept + (kept >= axis)];
    return ab_build_reshape(self->builder, x, &shape);
}

ab_value *ab_copy_node(ab_translator *self, const ab_node *node, ab_value **inputs, size_t input_count,
                       const ab_shape *shape) {
    if (!ab_build_ok(self->builder))
        return NULL;
    ab_node draft = *node;
    draft.inputs = inputs;
    draft.input_count = input_count;
    draft.output = &(ab_value){.dtype = node->output->dtype, .shape = *shape};
    return ab_draft_append(self->builder, &draft);
}

// Gathers a result of this shape. The data has the same axes, less `dropped` unless that is -1. Along each,
// `indices[axis]` chooses the data's position; where that is NULL, the position is the result's own.
static ab_value *gather(ab_translator *self, ab_value *data, ab_value *const *indices, int dropped,
                        const ab_shape *shape) {
    if (!ab_build_ok(self->builder))
        return NULL;
    ab_primitive primitive = {.kind = AB_GATHER};
    ab_value *inputs[AB_MAX_INPUTS] = {data};
    size_t count = AB_GATHER_FIRST_INDEX;
    for (int axis = 0, from = 0; axis < shape->rank; axis++) {
        if (axis == dropped)
            continue;
        primitive.gather.axes[from++] =
            (struct ab_gather_axis){indices[axis] != NULL, (int8_t)(indices[axis] ? (int)count : axis)};
        if (indices[axis])
            inputs[count++] = indices[axis];
    }
    return ab_build_primitive(self->builder, &primitive, inputs, count, shape);
}

static ab_value *gather_tokens(ab_translator *self, ab_value *padded, int row, int length, bool repeats) {
    if (!ab_build_ok(self->builder))
        return NULL;
    ab_shape shape = padded->shape;
    ab_value *indices[AB_MAX_RANK] = {0};
    shape.dims[length] = self->tokens;
    if (row >= 0) {
        shape.dims[row] = AB_SYM_ONE;
        indices[row] = ab_along_axis(self, ab_table_sequences(self), shape.rank, length);
    }
    if (repeats)
        return gather(self, ab_without_axis(self, padded, length), indices, length, &shape);
    indices[length] = ab_along_axis(self, ab_table_positions(self), shape.rank, length);
    return gather(self, padded, indices, -1, &shape);
}

ab_value *ab_pack_axis(ab_translator *self, ab_value *padded, int row, int length) {
    return gather_tokens(self, padded, row, length, false);
}

ab_value *ab_repeat_for_tokens(ab_translator *self, ab_value *padded, int row, int length) {
    return gather_tokens(self, padded, row, length, true);
}

// The token at each position of each sequence, as [batch, length]. Past a sequence's end it is any token.
static ab_value *token_numbers(ab_translator *self) {
    if (self->token_numbers)
        return self->token_numbers;
    ab_index_program program = {0};
    int start = ab_index_input(&program, ab_along_axis(self, ab_table_starts(self), 2, 0));
    int token = ab_index_binary(&program, AB_OP_ADD, start, ab_index_leaf(&program, AB_OP_INDEX, 1));
    int last = ab_index_leaf(&program, AB_OP_SIZE, ab_sym_sub(self->syms, self->tokens, AB_SYM_ONE));
    ab_index_binary(&program, AB_OP_MIN, token, last);
    return self->token_numbers = ab_index_build(self, &program, (ab_shape){2, {self->batch, self->length}});
}

static ab_value *unpack(ab_translator *self, ab_value *packed, const ab_shape *shape) {
    ab_token_axes axes = ab_token_axes_of(self, shape);
    if (axes.is_flat)
        return ab_refuse_packing(self, "needs the rows of a tensor in which batch and length are one axis");
    ab_value *numbers = token_numbers(self), *indices[AB_MAX_RANK] = {0};
    if (axes.row > axes.length)
        numbers = ab_build_transpose(self->builder, numbers, (int[]){1, 0});
    ab_shape spread = ab_shape_padded(&(ab_shape){0}, shape->rank);
    spread.dims[axes.row] = self->batch;
    spread.dims[axes.length] = self->length;
    indices[axes.length] = ab_build_reshape(self->builder, numbers, &spread);
    return gather(self, ab_without_axis(self, packed, axes.row), indices, axes.row, shape);
}

ab_value *ab_padded_form(ab_translator *self, ab_value *value) {
    if (!value || !ab_build_ok(self->builder))
        return NULL;
    ab_value_forms *forms = &self->forms[value->id];
    if (!forms->padded)
        forms->padded = forms->packed ? unpack(self, forms->packed, &value->shape) : value;
    assert(forms->padded != value || ab_is_constant_expression(self->builder->graph, value));
    return forms->padded;
}

ab_value *ab_packed_form(ab_translator *self, ab_value *value) {
    if (!ab_build_ok(self->builder))
        return NULL;
    ab_value_forms *forms = &self->forms[value->id];
    if (!forms->packed) {
        ab_token_axes axes = ab_token_axes_of(self, &value->shape);
        assert(!ab_build_ok(self->builder) || (ab_has_one_length(axes) && axes.has_rows == (axes.row >= 0)));
        forms->packed = ab_pack_axis(self, forms->padded, axes.row, axes.length);
    }
    return forms->packed;
}

ab_value *ab_per_sequence(ab_translator *self, const ab_frame *frame, ab_value *vector) {
    int rank = frame->shape.rank;
    if (!frame->is_packed)
        return frame->axes.row >= 0
                   ? ab_along_axis(self, vector, rank, frame->axes.row)
                   : ab_refuse_packing(self, "uses the length where the batch is not an axis");
    ab_value *repeated =
        gather(self, vector, (ab_value *[]){ab_table_sequences(self)}, -1, &(ab_shape){1, {self->tokens}});
    return ab_along_axis(self, repeated, rank, frame->axes.length);
}

// As ab_per_sequence, for a value's padded form, in which the rows may share their axis with something else.
static ab_value *per_row(ab_translator *self, const ab_value *value, ab_value *vector) {
    ab_frame frame = {.axes = ab_token_axes_of(self, &value->shape), .shape = value->shape};
    if (frame.axes.row >= 0 || !frame.axes.has_rows || frame.axes.is_flat)
        return ab_per_sequence(self, &frame, vector);
    int axis = 0;
    while (!ab_sym_mentions(self->syms, value->shape.dims[axis], self->packing->batch))
        axis++;
    ab_sym size = value->shape.dims[axis], inner = self->row_strides[value->id];
    ab_sym outer = ab_sym_div(self->syms, size, ab_sym_mul(self->syms, self->batch, inner));
    vector = ab_build_expand(self->builder, ab_along_axis(self, vector, 3, 1),
                             &(ab_shape){3, {outer, self->batch, inner}});
    return ab_along_axis(self, ab_build_reshape(self->builder, vector, &(ab_shape){1, {size}}),
                         value->shape.rank, axis);
}

ab_value *ab_filled_form(ab_translator *self, ab_value *value, unsigned axes, double fill) {
    ab_value *filled = ab_padded_form(self, value);
    for (int axis = 0; axes >> axis; axis++) {
        if (!(axes >> axis & 1))
            continue;
        ab_index_program within = {0};
        int length = ab_index_input(&within, per_row(self, value, ab_table_size(self, self->length)));
        ab_index_binary(&within, AB_OP_LESS, ab_index_leaf(&within, AB_OP_INDEX, axis), length);
        ab_shape positions = ab_shape_padded(&(ab_shape){0}, value->shape.rank);
        positions.dims[axis] = value->shape.dims[axis];
        filled = ab_build_select(self->builder, ab_index_build(self, &within, positions), filled,
                                 ab_build_scalar(self->builder, value->dtype, fill));
    }
    return filled;
}

// The axis of an input that the node carries to this axis of its result, or -1.
static int source_of(const ab_node *node, size_t input, int axis) {
    for (int from = 0; from < node->inputs[input]->shape.rank; from++)
        if (ab_node_output_axis(node, input, from) == axis)
            return from;
    return -1;
}

bool ab_input_can_be_packed(ab_translator *self, const ab_node *node, size_t input, const ab_frame *frame) {
    ab_shape shape = ab_simplest_shape(self, &node->inputs[input]->shape);
    ab_token_axes axes = ab_token_axes_of(self, &shape);
    int source = source_of(node, input, frame->axes.length);
    if (axes.has_rows && axes.row < 0 && !axes.is_flat)
        return false;
    if (axes.lengths != 0)
        return ab_has_one_length(axes) && source == axes.length;
    // A matrix for each row would be repeated for each token.
    if (axes.has_rows && input == AB_MATMUL_B && node->kind == AB_NODE_PRIMITIVE &&
        ab_epilogue_of(&node->primitive))
        return false;
    return source < 0 ? !axes.has_rows : shape.dims[source] == AB_SYM_ONE;
}

ab_value *ab_input_in_frame(ab_translator *self, const ab_node *node, size_t input, const ab_frame *frame) {
    ab_value *value = node->inputs[input];
    if (!value || !frame->is_packed)
        return ab_padded_form(self, value);
    ab_token_axes axes = ab_token_axes_of(self, &value->shape);
    if (axes.lengths != 0)
        return ab_packed_form(self, value);
    ab_value *padded = ab_padded_form(self, value);
    return axes.has_rows
               ? ab_repeat_for_tokens(self, padded, axes.row, source_of(node, input, frame->axes.length))
               : padded;
}
