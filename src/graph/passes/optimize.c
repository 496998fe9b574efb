#include "graph/passes/optimize.h"

#include "base/interrupt.h"
#include "graph/build/verify.h"
#include "graph/passes/common/passes.h"

// Most passes leave runs of views behind them, so views are simplified again and again.
#define PASS(name)                                                                                           \
    { ab_##name, #name }
static const struct {
    ab_pass *run;
    const char *name;
} pipeline[] = {
    // Canonicalisation gives one form to what exporters write in many.
    PASS(unify_batch_axes),
    PASS(make_steps_unsigned),
    PASS(quantize_products),
    PASS(fold_constants),
    PASS(simplify_views),
    PASS(simplify_gathers),
    PASS(simplify_arithmetic),
    PASS(simplify_views),
    PASS(share_subexpressions),

    // The large patterns are matched next, before other rewrites can obscure them.
    PASS(fuse_norms),
    PASS(fuse_activations),
    PASS(fuse_attention),
    PASS(shrink_attention_operands),
    PASS(widen_log_sums),
    PASS(mark_exact_convolutions),
    PASS(simplify_views),

    // These remove transposes and fuse epilogues. They run twice, because each uncovers work for the other.
    PASS(sink_views),
    PASS(simplify_views),
    PASS(share_subexpressions),
    PASS(fuse_casts),
    PASS(fuse_norms),
    PASS(fuse_dequantization),
    PASS(fuse_residuals),
    PASS(fuse_epilogues),
    PASS(absorb_reshapes),
    PASS(simplify_views),
    PASS(sink_views),
    PASS(simplify_views),
    PASS(fuse_dequantization),
    PASS(fuse_residuals),
    PASS(fuse_epilogues),
    PASS(fuse_requantization),
    PASS(share_subexpressions),
    PASS(fold_constants),
    PASS(fuse_siblings),

    // Precision is assigned before elementwise fusion, so that the casts it adds are fused too.
    PASS(assign_precision),
    PASS(narrow_factors),
    PASS(simplify_arithmetic),
    PASS(fold_constants),
    PASS(share_subexpressions),
    PASS(fuse_elementwise),
    PASS(lift_views),
    PASS(simplify_views),
    PASS(fuse_elementwise),
    PASS(fuse_rotations),
    PASS(fuse_elementwise),
    PASS(share_subexpressions),
    PASS(narrow_values),
    PASS(drop_unused_dims),
    PASS(drop_unused_seed),
    PASS(check_support),
};

static ab_status verify_after(const ab_graph *graph, const char *pass) {
    ab_status status = ab_graph_verify(graph);
    return status == AB_INTERNAL ? AB_FAIL_WITHIN(status, "after %s", pass) : status;
}

ab_status ab_graph_optimize(ab_graph *graph, const ab_compile_target *target) {
    for (size_t i = 0; i < AB_COUNT_OF(pipeline); i++) {
        AB_TRY(ab_interrupt_poll());
        AB_TRY(pipeline[i].run(graph, target));
#ifdef NDEBUG
        if (i + 1 < AB_COUNT_OF(pipeline))
            continue;
#endif
        AB_TRY(verify_after(graph, pipeline[i].name));
    }
    return AB_OK;
}
