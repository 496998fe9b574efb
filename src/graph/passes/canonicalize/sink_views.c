// This pass sinks transposes below the nodes that are indifferent to the order of axes, until they meet their
// inverses and cancel. So a convolutional network stays channels-last throughout, and a matmul reads its rows
// in place.
#include <string.h>

#include "graph/passes/common/axes.h"
#include "graph/passes/common/match.h"

static bool same_map(const ab_axis_map *a, const ab_axis_map *b) {
    return a->source_rank == b->source_rank && a->rank == b->rank &&
           !memcmp(a->from, b->from, (size_t)a->rank * sizeof(int));
}

// Finds the axis map that all of the node's large inputs share. Every input of a concatenation counts as
// large.
static bool common_map(const ab_rewriter *rewriter, const ab_node *node, ab_axis_map *map) {
    bool found = false;
    for (size_t i = 0; i < node->input_count; i++) {
        const ab_value *input = node->inputs[i];
        bool large = node->kind == AB_NODE_CONCAT || ab_shape_equal(&input->shape, &node->output->shape);
        if (!large || ab_is_constant_expression(rewriter->graph, input))
            continue;
        ab_axis_map own;
        if (!ab_axis_map_of(input->producer, &own) || (found && !same_map(&own, map)))
            return false;
        *map = own;
        found = true;
    }
    return found;
}

static ab_value *sink_past_concat(ab_rewriter *rewriter, const ab_node *node, const ab_axis_map *inverse,
                                  int axis) {
    ab_value **parts =
        axis < 0 ? NULL : ab_build_alloc(rewriter->builder, node->input_count, sizeof(ab_value *));
    if (!parts)
        return NULL;
    for (size_t i = 0; i < node->input_count; i++)
        parts[i] = ab_move_axes(rewriter, inverse, node->inputs[i]);
    return ab_build_concat(rewriter->builder, parts, node->input_count, axis);
}

static ab_value *sink_past_slice(ab_rewriter *rewriter, const ab_node *node, const ab_node *transpose) {
    ab_value *x = transpose->inputs[0];
    for (int axis = 0; axis < node->output->shape.rank; axis++)
        x = ab_build_slice(rewriter->builder, x, transpose->permutation[axis], node->slice.starts[axis],
                           node->output->shape.dims[axis], node->slice.steps[axis]);
    return ab_build_transpose(rewriter->builder, x, transpose->permutation);
}

// Whether each row of the output comes from that row of input 0, and from nothing else that has rows.
static bool works_row_by_row(const ab_node *node) {
    bool of_integers = ab_node_computes(node, AB_INTEGER_MATMUL);
    for (size_t i = AB_INTEGER_ROW_ZERO; of_integers && i <= AB_INTEGER_ROW_SCALE; i++)
        if (ab_node_input(node, i) && node->inputs[i]->shape.rank > 1)
            return false;
    if (of_integers || ab_node_computes(node, AB_MATMUL) || ab_node_computes(node, AB_WEIGHT_ONLY_MATMUL))
        return node->inputs[AB_MATMUL_B]->shape.rank == 2 && !ab_node_input(node, AB_MATMUL_RESIDUAL);
    return ab_node_computes(node, AB_NORM) && !ab_node_input(node, AB_NORM_RESIDUAL);
}

static ab_value *sink_past_rows(ab_rewriter *rewriter, const ab_node *node, const ab_node *transpose) {
    int last = node->output->shape.rank - 1;
    if (transpose->permutation[last] != last)
        return NULL;
    ab_sketch sketch = ab_sketch_of(node);
    sketch.inputs[0] = transpose->inputs[0];
    return ab_build_transpose(rewriter->builder, ab_sketch_build(rewriter, &sketch, NULL),
                              transpose->permutation);
}

// The least or the greatest of some axes is the same in any order of them.
static ab_value *drop_before_extreme(ab_rewriter *rewriter, const ab_node *node) {
    const ab_reduce_params *params = &node->primitive.reduce;
    const ab_node *transpose = ab_made_by(node->inputs[AB_REDUCE_X], AB_NODE_TRANSPOSE);
    if (!transpose || (params->reduction != AB_MIN && params->reduction != AB_MAX))
        return NULL;
    for (int axis = 0; axis < node->output->shape.rank; axis++)
        if (transpose->permutation[axis] != axis)
            return NULL;
    return ab_build_primitive(rewriter->builder, &node->primitive, transpose->inputs, 1, NULL);
}

static ab_value *sink(ab_rewriter *rewriter, ab_node *node) {
    if (ab_node_computes(node, AB_REDUCE))
        return drop_before_extreme(rewriter, node);
    if (node->kind == AB_NODE_SLICE || works_row_by_row(node)) {
        const ab_node *transpose = ab_made_by(node->inputs[0], AB_NODE_TRANSPOSE);
        if (!transpose)
            return NULL;
        return (node->kind == AB_NODE_SLICE ? sink_past_slice : sink_past_rows)(rewriter, node, transpose);
    }
    ab_axis_map map = {0};
    bool joins = node->kind == AB_NODE_CONCAT;
    if (!(joins || ab_node_computes(node, AB_ELEMENTWISE)) || !common_map(rewriter, node, &map))
        return NULL;
    ab_axis_map inverse = ab_axis_map_inverse(&map);
    ab_value *moved = joins ? sink_past_concat(rewriter, node, &inverse, map.from[node->axis])
                            : ab_move_elementwise(rewriter, &inverse, node);
    if (moved && moved->shape.rank == 0)
        return ab_build_reshape(rewriter->builder, moved, &node->output->shape);
    return ab_move_axes(rewriter, &map, moved);
}

ab_status ab_sink_views(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite(graph, target, sink, NULL);
}

// Exporters flatten the leading axes for a Gemm and restore them afterwards. Those reshapes would hide the
// matmul from epilogue fusion, so it absorbs them.
static ab_value *absorb_reshape(ab_rewriter *rewriter, ab_node *node) {
    const ab_node *product = node->kind == AB_NODE_RESHAPE ? node->inputs[0]->producer : NULL;
    ab_shape shape = node->output->shape;
    if (!product || !works_row_by_row(product) || !ab_epilogue_of(&product->primitive) ||
        ab_use_count(rewriter, product->output) != 1 || shape.rank < product->output->shape.rank ||
        ab_last_dim(node->output) != ab_last_dim(product->output))
        return NULL;
    ab_sketch sketch = ab_sketch_of(product);
    shape.dims[shape.rank - 1] = ab_last_dim(sketch.inputs[AB_MATMUL_A]);
    sketch.inputs[AB_MATMUL_A] = ab_build_reshape(rewriter->builder, sketch.inputs[AB_MATMUL_A], &shape);
    return ab_sketch_build(rewriter, &sketch, NULL);
}

ab_status ab_absorb_reshapes(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite(graph, target, absorb_reshape, NULL);
}
