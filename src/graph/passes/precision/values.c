// Products that round their factors to bfloat16 are bound by moving their float32 values. So a value that
// only passes from one of them to others, as a factor or a residual, is stored in bfloat16.
#include "base/alloc.h"
#include "graph/passes/common/match.h"

static const int narrow_inputs[] = {AB_MATMUL_A, AB_MATMUL_RESIDUAL};

static bool mixes(const ab_node *node) {
    return node->kind == AB_NODE_PRIMITIVE && ab_primitive_mixes_bfloat16(&node->primitive);
}

// The state of both rules counts, by a value's id, its uses that could take bfloat16.
static bool may_be_narrow(const ab_rewriter *rewriter, const ab_value *value) {
    return ((const size_t *)rewriter->state)[value->id] == ab_use_count(rewriter, value);
}

static ab_value *count_uses(ab_rewriter *rewriter, ab_node *node) {
    size_t *counts = rewriter->state;
    for (size_t i = 0; mixes(node) && i < AB_COUNT_OF(narrow_inputs); i++)
        for (const ab_value *value = ab_node_input(node, narrow_inputs[i]); value;) {
            counts[value->id]++;
            const ab_node *view = may_be_narrow(rewriter, value) ? ab_viewed_by(value) : NULL;
            value = view ? view->inputs[0] : NULL;
        }
    return NULL;
}

// A narrow result is widened again, for the graph's types to stay as they were. Its users then skip that.
static ab_value *narrow(ab_rewriter *rewriter, ab_node *node) {
    if (!mixes(node))
        return NULL;
    ab_sketch sketch = ab_sketch_of(node);
    bool changes = may_be_narrow(rewriter, node->output);
    if (changes)
        *ab_math_mode_in(&sketch.primitive) = AB_MATH_MODE_BFLOAT16_OUTPUT;
    for (size_t i = 0; i < AB_COUNT_OF(narrow_inputs); i++) {
        ab_value **input = &sketch.inputs[narrow_inputs[i]];
        ab_value *source = *input ? ab_before_widening(rewriter, *input, AB_BFLOAT16) : NULL;
        changes |= source != NULL;
        *input = source ? source : *input;
    }
    return changes ? ab_build_cast(rewriter->builder,
                                   ab_sketch_build(rewriter, &sketch, &node->output->shape), AB_FLOAT32)
                   : NULL;
}

ab_status ab_narrow_values(ab_graph *graph, const ab_compile_target *target) {
    if (target->dtype != AB_BFLOAT16)
        return AB_OK;
    size_t *counts = AB_NEW_ARRAY(size_t, graph->value_count);
    if (!counts)
        return AB_FAIL_NO_MEMORY();
    ab_status status = ab_rewrite(graph, target, count_uses, counts);
    if (status == AB_OK)
        status = ab_rewrite(graph, target, narrow, counts);
    ab_free(counts);
    return status;
}
