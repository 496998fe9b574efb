// Refuses a graph that needs a primitive which the target lacks.
#include "graph/passes/match.h"

static ab_value *check(ab_rewriter *rewriter, ab_node *node) {
    if (node->kind != AB_NODE_PRIMITIVE)
        return NULL;
    ab_sketch sketch = ab_sketch_of(node);
    ab_dtype dtype = node->output->dtype;
    if (ab_target_runs(rewriter, &sketch, dtype) || ab_value_is_fixed(rewriter->graph, node->output))
        return NULL;
    return ab_build_fail(rewriter->builder, AB_UNSUPPORTED, "the %s back end does not run this %s in %s",
                         rewriter->target->name, ab_primitive_name(node->primitive.kind),
                         ab_dtype_name(dtype));
}

ab_status ab_check_support(ab_graph *graph, const ab_target *target) {
    return ab_rewrite(graph, target, check, NULL);
}
