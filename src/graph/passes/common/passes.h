// The passes. Each keeps the graph's results, and takes time in proportion to its size.
#ifndef AB_GRAPH_PASSES_COMMON_PASSES_H
#define AB_GRAPH_PASSES_COMMON_PASSES_H

#include "graph/passes/common/target.h"

typedef ab_status ab_pass(ab_graph *graph, const ab_compile_target *target);

// These canonicalise the graph.
ab_pass ab_unify_batch_axes, ab_fold_constants, ab_share_subexpressions, ab_simplify_views,
    ab_simplify_gathers, ab_simplify_arithmetic;

// The first two keep the tensors of a QDQ file quantised, and run before their constants are folded. The
// other two fuse what follows an integer product: up to its scales, and from the end of its epilogue on.
ab_pass ab_make_steps_unsigned, ab_quantize_products, ab_fuse_dequantization, ab_fuse_requantization;

// These move views, so that they cancel or stop hiding patterns.
ab_pass ab_sink_views, ab_absorb_reshapes, ab_lift_views;

// These fuse nodes. Most match elementwise nodes of one operation, so they run before `ab_fuse_elementwise`.
// `ab_fuse_rotations` reads its programs, and runs after it.
ab_pass ab_fuse_norms, ab_fuse_activations, ab_fuse_attention, ab_fuse_casts, ab_fuse_residuals,
    ab_fuse_epilogues, ab_fuse_siblings, ab_fuse_elementwise, ab_fuse_rotations, ab_shrink_attention_operands;

ab_pass ab_widen_log_sums, ab_mark_exact_convolutions, ab_assign_precision, ab_narrow_factors,
    ab_narrow_values, ab_drop_unused_dims, ab_drop_unused_seed, ab_check_support;

#endif
