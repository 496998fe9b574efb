// Shape and type inference for a recurrent layer.
#include "graph/build/infer.h"
#include "graph/ir/nodes.h"

static ab_sym times(ab_builder *builder, ab_sym size, int factor) {
    return ab_sym_mul(builder->graph->syms, size, ab_sym_constant(builder->graph->syms, factor));
}

void ab_infer_recurrent(ab_builder *builder, const ab_node *node, const ab_shape *given, ab_shape *shape) {
    (void)given;
    if (!ab_expect_rank(builder, node->inputs[AB_RECURRENT_X], 3, 3) ||
        !ab_expect_rank(builder, node->inputs[AB_RECURRENT_WEIGHTS], 2, 2))
        return;
    const ab_value *x = node->inputs[AB_RECURRENT_X], *weights = node->inputs[AB_RECURRENT_WEIGHTS];
    ab_cell cell = node->primitive.recurrent.cell;
    bool quantized = node->primitive.recurrent.quantized;
    const ab_value *scale = ab_node_input(node, AB_RECURRENT_COLUMN_SCALE);
    if (!AB_EXPECT(builder, quantized ? cell == AB_CELL_LSTM && scale : !scale,
                   "only a quantised LSTM has scales"))
        return;
    for (size_t i = 1; i < node->input_count; i++) {
        bool counts = i == AB_RECURRENT_LENGTHS || i == AB_RECURRENT_COLUMN_ZERO;
        ab_expect_dtype(builder, node->inputs[i],
                        counts                                   ? AB_INT32
                        : i == AB_RECURRENT_WEIGHTS && quantized ? AB_INT8
                                                                 : x->dtype);
    }
    for (size_t i = AB_RECURRENT_COLUMN_ZERO; i < node->input_count; i++)
        ab_expect_shape(builder, node->inputs[i], &(ab_shape){1, {weights->shape.dims[1]}});
    ab_sym rows = x->shape.dims[0], units = weights->shape.dims[0];
    ab_build_require_at_most(builder, units, times(builder, AB_SYM_ONE, AB_MAX_RECURRENT_UNITS));
    ab_build_require_equal(builder, weights->shape.dims[1], times(builder, units, ab_cell_gates(cell)));
    ab_build_require_equal(builder, x->shape.dims[2], weights->shape.dims[1]);
    ab_expect_shape(builder, ab_node_input(node, AB_RECURRENT_STATE), &(ab_shape){2, {rows, units}});
    ab_expect_shape(builder, ab_node_input(node, AB_RECURRENT_CELLS), &(ab_shape){2, {rows, units}});
    ab_expect_shape(builder, ab_node_input(node, AB_RECURRENT_LENGTHS), &(ab_shape){1, {rows}});
    ab_expect_shape(builder, ab_node_input(node, AB_RECURRENT_EXTRA),
                    &(ab_shape){1, {times(builder, units, cell == AB_CELL_LSTM ? 3 : 1)}});
    ab_sym entries = ab_sym_add(builder->graph->syms, x->shape.dims[1], times(builder, AB_SYM_ONE, 2));
    *shape = (ab_shape){3, {rows, entries, units}};
}
