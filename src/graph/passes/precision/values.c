// Products that round their factors to bfloat16 are bound by moving their float32 values. So a value that one
// of them makes and another would round anyway is stored in bfloat16, if its only other uses are as
// residuals. A value that is only ever a residual may be a partial sum, as in a 3-D convolution, and keeps
// its digits.
#include "base/alloc.h"
#include "graph/passes/common/match.h"

static const int narrow_inputs[] = {AB_MATMUL_A, AB_MATMUL_RESIDUAL};

static bool takes_bfloat16(const ab_node *node) {
    return node->kind == AB_NODE_PRIMITIVE && ab_primitive_takes_bfloat16_values(&node->primitive);
}

// The state of both rules has one of these for each value, by its id.
typedef struct narrow_uses {
    size_t count; // of the uses that could take bfloat16
    bool has_factor;
} narrow_uses;

static narrow_uses *uses_of(const ab_rewriter *rewriter, const ab_value *value) {
    return (narrow_uses *)rewriter->state + value->id;
}

static bool has_no_other_use(const ab_rewriter *rewriter, const ab_value *value) {
    return uses_of(rewriter, value)->count == ab_use_count(rewriter, value);
}

// A view is one use of its input, which can take bfloat16 once all the view's own uses are known to.
static void count_use(const ab_rewriter *rewriter, const ab_value *value, bool is_factor) {
    while (value) {
        narrow_uses *uses = uses_of(rewriter, value);
        uses->count++;
        is_factor = uses->has_factor |= is_factor;
        const ab_node *view = has_no_other_use(rewriter, value) ? ab_viewed_by(value) : NULL;
        value = view ? view->inputs[0] : NULL;
    }
}

static ab_value *count_uses(ab_rewriter *rewriter, ab_node *node) {
    for (size_t i = 0; takes_bfloat16(node) && i < AB_COUNT_OF(narrow_inputs); i++)
        count_use(rewriter, ab_node_input(node, narrow_inputs[i]), narrow_inputs[i] == AB_MATMUL_A);
    return NULL;
}

// A narrow result is widened again, for the graph's types to stay as they were. Its users then skip that.
static ab_value *narrow(ab_rewriter *rewriter, ab_node *node) {
    if (!takes_bfloat16(node))
        return NULL;
    ab_sketch sketch = ab_sketch_of(node);
    bool changes = uses_of(rewriter, node->output)->has_factor && has_no_other_use(rewriter, node->output);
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
    if (!ab_target_rounds_to_bfloat16(target))
        return AB_OK;
    narrow_uses *counts = AB_NEW_ARRAY(narrow_uses, graph->value_count);
    if (!counts)
        return AB_FAIL_NO_MEMORY();
    ab_status status = ab_rewrite(graph, target, count_uses, counts);
    if (status == AB_OK)
        status = ab_rewrite(graph, target, narrow, counts);
    ab_free(counts);
    return status;
}
