// A target without bfloat16 tensors, as the CPU is, may still multiply in that type. If the user asked for
// it, this pass lets the products with weights do so. Their inputs, sums and results stay float32.
#include "graph/passes/common/match.h"

static ab_value *allow(ab_rewriter *rewriter, ab_node *node) {
    bool convolves = ab_node_computes(node, AB_CONV);
    if (!(convolves || (ab_node_computes(node, AB_MATMUL) && node->inputs[AB_MATMUL_B]->shape.rank == 2)) ||
        node->output->dtype != AB_FLOAT32 || ab_math_mode_of(&node->primitive) != AB_MATH_MODE_DEFAULT ||
        !ab_is_constant_expression(rewriter->graph, node->inputs[AB_PACKED_INPUT]) ||
        ab_is_constant_expression(rewriter->graph, node->output))
        return NULL;
    ab_sketch sketch = ab_sketch_of(node);
    *(convolves ? &sketch.primitive.conv.math_mode : &sketch.primitive.matmul.math_mode) =
        AB_MATH_MODE_BFLOAT16;
    return ab_target_runs(rewriter, &sketch, AB_FLOAT32)
               ? ab_sketch_build(rewriter, &sketch, &node->output->shape)
               : NULL;
}

ab_status ab_allow_bfloat16(ab_graph *graph, const ab_compile_target *target) {
    bool is_wanted = target->dtype == AB_BFLOAT16 && ab_target_arithmetic(target, AB_FLOAT32) == AB_FLOAT32;
    return is_wanted ? ab_rewrite(graph, target, allow, NULL) : AB_OK;
}
