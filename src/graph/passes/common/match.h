// Recognising small patterns, and building what several passes build.
#ifndef AB_GRAPH_PASSES_COMMON_MATCH_H
#define AB_GRAPH_PASSES_COMMON_MATCH_H

#include "graph/ir/shape.h"
#include "graph/passes/common/passes.h"
#include "graph/passes/common/rewrite.h"

// An elementwise node of one operation. For anything else the opcode is AB_OPCODE_COUNT.
typedef struct ab_operation {
    ab_opcode opcode;
    ab_value *arguments[3];
} ab_operation;
ab_operation ab_operation_of(const ab_value *value);

// If the value is a unary operation with this opcode, this returns its argument, and otherwise NULL.
ab_value *ab_argument_of(const ab_value *value, ab_opcode opcode);
// Returns the value that an expand broadcasts, or else the value itself.
ab_value *ab_before_expand(ab_value *value);
// Whether all of the dims are 1.
bool ab_is_single(const ab_shape *shape);
// Matches a constant of one element.
bool ab_match_scalar(const ab_value *value, double *number);
// Matches `x op number`, or `number op x` for ADD and MUL. It returns x, or NULL.
ab_value *ab_match_with_scalar(const ab_value *value, ab_opcode opcode, double *number);
// Matches x times, or divided by, a finite number other than 0, if that has x's shape. It returns x, or NULL.
ab_value *ab_match_scaled(const ab_value *value, double *factor);
// Matches a cast of x from one float type to another. It returns x, or NULL.
ab_value *ab_match_float_cast(const ab_value *value);
// Whether the value has the last dim of `of`, and is 1 along every other.
bool ab_is_row_vector(const ab_value *value, const ab_value *of);
// The number of a constant's elements.
int64_t ab_constant_count(const ab_rewriter *rewriter, const ab_value *constant);
double ab_constant_element(const ab_value *constant, int64_t index);

// A sketch is an editable copy of a primitive node, from which a rule builds a replacement.
typedef struct ab_sketch {
    ab_primitive primitive;
    ab_value *inputs[AB_MAX_INPUTS]; // NULL where absent
} ab_sketch;
ab_sketch ab_sketch_of(const ab_node *node);
ab_value *ab_sketch_build(ab_rewriter *rewriter, const ab_sketch *sketch, const ab_shape *shape);
// This also builds the sketch, but returns NULL unless the target supports it in the type that it will run
// in.
ab_value *ab_sketch_fuse(ab_rewriter *rewriter, const ab_sketch *sketch, const ab_shape *shape);

// Applies the same view to x, which has the shape of the view's own input.
ab_value *ab_repeat_view(ab_rewriter *rewriter, const ab_node *view, ab_value *x);
// Returns the value as it was before it was widened from `half`, even from behind views, or NULL.
ab_value *ab_before_widening(ab_rewriter *rewriter, const ab_value *value, ab_dtype half);
// Reshapes a row vector to rank 1.
ab_value *ab_flatten_vector(ab_rewriter *rewriter, ab_value *vector);

// Returns the type in which the target runs the arithmetic that the model does in `dtype`.
ab_dtype ab_target_arithmetic(const ab_compile_target *target, ab_dtype dtype);
// Whether bfloat16 was asked of a target that has no such tensors, and so can only round its factors.
bool ab_target_rounds_to_bfloat16(const ab_compile_target *target);
bool ab_target_runs(const ab_rewriter *rewriter, const ab_sketch *sketch, ab_dtype dtype);
bool ab_host_runs(const ab_rewriter *rewriter, const ab_sketch *sketch, ab_dtype dtype);

#endif
