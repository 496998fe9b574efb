// A target may multiply in a type that its tensors lack: the CPU in bfloat16, and a GPU in FP8. If the user
// asked for it, this pass lets the products with weights do so, and on the CPU attention too. Their inputs
// and results keep their types.
#include "graph/passes/common/match.h"

// Smaller matmuls gain less from FP8 than it costs to round their inputs.
enum { LEAST_FLOAT8_SIDE = 128 };
enum { FEWEST_BFLOAT16_QUERIES = 16 };

static bool is_large_matrix(const ab_rewriter *rewriter, const ab_value *weights) {
    ab_layout layout;
    return ab_value_static_layout(rewriter->syms, weights, &layout) && layout.dims[0] >= LEAST_FLOAT8_SIDE &&
           layout.dims[1] >= LEAST_FLOAT8_SIDE;
}

// Rounding K and V takes longer than a decoder's step over them. The choice cannot wait for a request's
// sizes, since merging may change those, and must not change its results.
static bool repays_packing(const ab_rewriter *rewriter, const ab_node *attention) {
    const ab_sym queries = attention->inputs[AB_ATTENTION_Q]->shape.dims[1];
    int64_t count;
    return ab_sym_as_constant(rewriter->syms, queries, &count)
               ? count >= FEWEST_BFLOAT16_QUERIES
               : queries == attention->inputs[AB_ATTENTION_K]->shape.dims[1];
}

static bool may_round(const ab_rewriter *rewriter, const ab_node *node) {
    const bool float8 = rewriter->target->float8;
    if (ab_node_computes(node, AB_ATTENTION))
        return !float8 && repays_packing(rewriter, node);
    const bool suits = ab_node_computes(node, AB_MATMUL)
                           ? node->inputs[AB_MATMUL_B]->shape.rank == 2 &&
                                 (!float8 || is_large_matrix(rewriter, node->inputs[AB_MATMUL_B]))
                           : ab_node_computes(node, AB_CONV) && !float8;
    return suits && ab_is_constant_expression(rewriter->graph, node->inputs[AB_PACKED_INPUT]);
}

static ab_value *allow(ab_rewriter *rewriter, ab_node *node) {
    const bool float8 = rewriter->target->float8;
    const ab_dtype dtype = float8 ? AB_FLOAT16 : AB_FLOAT32;
    if (!may_round(rewriter, node) || node->output->dtype != dtype ||
        ab_math_mode_of(&node->primitive) != AB_MATH_MODE_DEFAULT ||
        ab_is_constant_expression(rewriter->graph, node->output))
        return NULL;
    ab_sketch sketch = ab_sketch_of(node);
    *ab_math_mode_in(&sketch.primitive) = float8 ? AB_MATH_MODE_FLOAT8 : AB_MATH_MODE_BFLOAT16;
    return ab_target_runs(rewriter, &sketch, dtype) ? ab_sketch_build(rewriter, &sketch, &node->output->shape)
                                                    : NULL;
}

ab_status ab_narrow_factors(ab_graph *graph, const ab_compile_target *target) {
    bool is_wanted = target->float8 || ab_target_rounds_to_bfloat16(target);
    return is_wanted ? ab_rewrite(graph, target, allow, NULL) : AB_OK;
}
