// The Reduce operators, ArgMax and ArgMin.
#include <float.h>

#include "onnx/ops/op.h"

typedef struct reduced_axes {
    ab_axis_list axes;
    bool keep_axes;
} reduced_axes;

// `moved` is the opset at which the axes became an input.
static reduced_axes read_reduced_axes(ab_op *op, int moved) {
    int rank = op->inputs[0]->shape.rank;
    reduced_axes how = {ab_op_axes(op, ab_op_moved_list(op, "axes", moved, 1), rank),
                        ab_op_int(op, "keepdims", 1)};
    if (!ab_op_int(op, "noop_with_empty_axes", 0) && how.axes.count == 0)
        how.axes = ab_axes_between(0, rank);
    return how;
}

static ab_value *plain(ab_op *op) {
    ab_value *x = op->inputs[0];
    reduced_axes how = read_reduced_axes(op, op->variant == AB_SUM ? 13 : 18);
    ab_value *numbers = x->dtype == AB_BOOL ? ab_build_cast(op->builder, x, AB_UINT8) : x;
    return ab_build_cast(op->builder, ab_op_reduce(op, op->variant, numbers, &how.axes, how.keep_axes),
                         x->dtype);
}

static ab_value *as_real(ab_op *op, ab_value *x) {
    return x && !ab_dtype_is_float(x->dtype) ? ab_build_cast(op->builder, x, AB_FLOAT64) : ab_op_widen(op, x);
}

typedef enum sum_kind { L1, L2, SUM_SQUARE, LOG_SUM } sum_kind;

static ab_value *sum_of_terms(ab_op *op) {
    ab_builder *builder = op->builder;
    reduced_axes how = read_reduced_axes(op, 18);
    ab_value *terms = ab_op_widen(op, op->inputs[0]);
    if (op->variant == L1)
        terms = ab_build_unary(builder, AB_OP_ABS, terms);
    else if (op->variant != LOG_SUM)
        terms = ab_build_binary(builder, AB_OP_MUL, terms, terms);
    ab_value *sum = ab_op_reduce(op, AB_SUM, terms, &how.axes, how.keep_axes);
    if (op->variant == L2 || op->variant == LOG_SUM)
        sum = ab_build_unary(builder, op->variant == L2 ? AB_OP_SQRT : AB_OP_LOG, as_real(op, sum));
    return ab_build_cast(builder, sum, op->inputs[0]->dtype);
}

// The maximum is subtracted first so that nothing overflows, unless it is itself infinite.
static ab_value *log_sum_exp(ab_op *op) {
    ab_builder *builder = op->builder;
    reduced_axes how = read_reduced_axes(op, 18);
    ab_value *x = as_real(op, op->inputs[0]), *largest = ab_op_reduce(op, AB_MAX, x, &how.axes, true);
    if (!largest)
        return NULL;
    ab_value *infinite = ab_build_unary(builder, AB_OP_IS_INF, largest);
    ab_value *shift =
        ab_build_select(builder, infinite, ab_build_scalar(builder, largest->dtype, 0), largest);
    ab_value *terms = ab_build_unary(builder, AB_OP_EXP, ab_build_binary(builder, AB_OP_SUB, x, shift));
    ab_value *result =
        ab_build_unary(builder, AB_OP_LOG, ab_op_reduce(op, AB_SUM, terms, &how.axes, how.keep_axes));
    if (result)
        result =
            ab_build_binary(builder, AB_OP_ADD, result, ab_build_reshape(builder, shift, &result->shape));
    return ab_build_cast(builder, result, op->inputs[0]->dtype);
}

// As in NumPy, a NaN is the extreme. Positions that float32 can hold are compared as that, since kernels for
// it are vectorized.
ab_value *ab_op_find_extreme(ab_op *op, ab_reduction extreme, ab_value *x, int axis, bool last,
                             bool keep_axis) {
    if (!x)
        return NULL;
    ab_builder *builder = op->builder;
    ab_axis_list axes = ab_axes_between(axis, axis + 1);
    ab_value *found = ab_build_binary(builder, AB_OP_EQUAL, x, ab_op_reduce(op, extreme, x, &axes, true));
    if (ab_dtype_is_float(x->dtype))
        found = ab_build_binary(builder, AB_OP_OR, found, ab_build_unary(builder, AB_OP_IS_NAN, x));
    int64_t length;
    bool are_few = ab_sym_as_constant(op->syms, x->shape.dims[axis], &length) && length <= 1 << FLT_MANT_DIG;
    ab_value *positions = ab_build_cast(builder, ab_build_positions(builder, x->shape.dims[axis]),
                                        are_few ? AB_FLOAT32 : AB_INT64);
    ab_value *never = are_few ? ab_build_scalar(builder, AB_FLOAT32, last ? -1 : (double)length)
                              : ab_op_size_value(op, ab_sym_constant(op->syms, last ? -1 : INT64_MAX));
    ab_value *candidates =
        ab_build_select(builder, found, ab_op_insert_axes(op, positions, 1, x->shape.rank - 1 - axis), never);
    ab_build_require_at_most(builder, AB_SYM_ONE, x->shape.dims[axis]);
    return ab_build_cast(builder, ab_op_reduce(op, last ? AB_MAX : AB_MIN, candidates, &axes, keep_axis),
                         AB_INT64);
}

static ab_value *position_of_extreme(ab_op *op) {
    int axis = ab_op_axis(op, ab_op_int(op, "axis", 0), op->inputs[0]->shape.rank);
    return ab_op_find_extreme(op, op->variant, op->inputs[0], axis, ab_op_int(op, "select_last_index", 0),
                              ab_op_int(op, "keepdims", 1));
}

const ab_operator ab_reduction_operators[] = {
    {"ArgMax", position_of_extreme, 1, 1, AB_MAX},
    {"ArgMin", position_of_extreme, 1, 1, AB_MIN},
    {"ReduceL1", sum_of_terms, 1, 2, L1},
    {"ReduceL2", sum_of_terms, 1, 2, L2},
    {"ReduceLogSum", sum_of_terms, 1, 2, LOG_SUM},
    {"ReduceLogSumExp", log_sum_exp, 1, 2, 0},
    {"ReduceMax", plain, 1, 2, AB_MAX},
    {"ReduceMean", plain, 1, 2, AB_MEAN},
    {"ReduceMin", plain, 1, 2, AB_MIN},
    {"ReduceProd", plain, 1, 2, AB_PRODUCT},
    {"ReduceSum", plain, 1, 2, AB_SUM},
    {"ReduceSumSquare", sum_of_terms, 1, 2, SUM_SQUARE},
    {0},
};
