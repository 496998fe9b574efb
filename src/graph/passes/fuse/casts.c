// Half-precision models cast a tensor to float32 to reduce or normalise it, and cast the result back. This
// pass removes those casts, since the primitives accumulate in float32 anyway.
#include "graph/passes/common/match.h"

static ab_value *fuse(ab_rewriter *rewriter, ab_node *node) {
    ab_dtype half = node->output->dtype;
    const ab_value *wide = ab_dtype_is_half(half) ? ab_match_float_cast(node->output) : NULL;
    if (!wide || wide->dtype != AB_FLOAT32 || ab_use_count(rewriter, wide) != 1 ||
        !(ab_computed_by(wide, AB_NORM) || ab_computed_by(wide, AB_SOFTMAX) ||
          ab_computed_by(wide, AB_REDUCE)) ||
        wide->producer->input_count != 1)
        return NULL;
    ab_value *x = ab_before_widening(rewriter, wide->producer->inputs[0], half);
    return x ? ab_sketch_fuse(rewriter, &(ab_sketch){wide->producer->primitive, {x}}, NULL) : NULL;
}

ab_status ab_fuse_casts(ab_graph *graph, const ab_compile_target *target) {
    return ab_rewrite(graph, target, fuse, NULL);
}
