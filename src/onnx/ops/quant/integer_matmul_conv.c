// MatMulInteger and ConvInteger, their requantising forms QLinearMatMul and QLinearConv, and ONNX Runtime's
// forms of the former.
#include "graph/build/quantized.h"
#include "graph/emit/constant_expression.h"
#include "onnx/ops/nn/windows.h"
#include "onnx/ops/quant/quantized.h"

enum { PLAIN, REQUANTIZED };
enum { RESULT_SCALE = 6, RESULT_ZERO, BIAS };

static void check_types(ab_op *op, ab_quantized given) {
    ab_dtype dtype = given.steps->dtype;
    if ((dtype != AB_INT8 && dtype != AB_UINT8) || (given.zero && given.zero->dtype != dtype))
        AB_OP_INVALID(op, "an operand and its zero point must both be int8 or uint8");
}

ab_quantized ab_op_read_quantized(ab_op *op, size_t steps, size_t scale, size_t zero) {
    ab_quantized given = {ab_op_input(op, steps), ab_op_input(op, scale), ab_op_input(op, zero)};
    if (given.steps && given.scale)
        check_types(op, given);
    else
        AB_OP_INVALID(op, "input %zu is missing", given.steps ? scale : steps);
    return ab_build_ok(op->builder) ? given : (ab_quantized){0};
}

static ab_quantized read_factor(ab_op *op, size_t side) {
    ab_quantized given =
        op->variant == PLAIN
            ? (ab_quantized){op->inputs[side], NULL, ab_op_input(op, 2 + side)}
            : (ab_quantized){op->inputs[3 * side], op->inputs[3 * side + 1], op->inputs[3 * side + 2]};
    check_types(op, given);
    return given;
}

static bool is_single(ab_op *op, const ab_value *x) {
    return ab_shape_product(op->syms, &x->shape, 0, x->shape.rank) == AB_SYM_ONE;
}

// Makes a scale or zero point of one element a scalar, and puts axes after a vector.
static ab_value *aligned(ab_op *op, ab_value *parameter, int trailing) {
    if (parameter && is_single(op, parameter))
        return ab_build_reshape(op->builder, parameter, &(ab_shape){0});
    return parameter && parameter->shape.rank == 1 ? ab_op_insert_axes(op, parameter, 1, trailing)
                                                   : parameter;
}

static ab_value *centred(ab_op *op, ab_value *steps, ab_value *zero, ab_dtype dtype) {
    steps = as_type(op, steps, dtype);
    return zero ? minus(op, steps, as_type(op, zero, dtype)) : steps;
}

static bool is_fixed_vector(const ab_op *op, const ab_value *zero) {
    return !zero || (zero->shape.rank <= 1 && ab_is_constant_expression(op->builder->graph, zero));
}

// The primitive takes a zero point of B that all requests and matrices share. Any other is taken out
// afterwards, times the sum of each row of A.
static ab_value *multiply(ab_op *op, ab_steps a, ab_steps b) {
    const ab_primitive primitive = {AB_INTEGER_MATMUL, .integer_matmul.math_mode = AB_MATH_MODE_STRICT};
    if (!ab_build_ok(op->builder))
        return NULL;
    if (a.zero)
        ab_build_require_broadcast(op->builder, &a.zero->shape, &a.steps->shape);
    if (b.zero)
        ab_build_require_broadcast(op->builder, &b.zero->shape, &b.steps->shape);
    if (is_fixed_vector(op, b.zero))
        return ab_build_integer_sums(op->builder, &primitive, a, b);
    int last = a.steps->shape.rank - 1;
    ab_axis_list row = ab_axes_between(last, last + 1);
    b = ab_build_signed_steps(op->builder, b);
    ab_value *sums = ab_build_integer_sums(op->builder, &primitive, a, (ab_steps){b.steps, NULL});
    return b.zero
               ? minus(op, sums,
                       times(op, ab_op_reduce(op, AB_SUM, centred(op, a.steps, a.zero, AB_INT32), &row, true),
                             b.zero))
               : sums;
}

// What one step of a sum of products stands for. It broadcasts to the sums.
static ab_value *product_scale(ab_op *op, const ab_value *sums, ab_value *a_scale, ab_value *b_scale) {
    ab_value *scale = times(op, ab_op_widen(op, a_scale), ab_op_widen(op, b_scale));
    if (scale && sums)
        ab_build_require_broadcast(op->builder, &scale->shape, &sums->shape);
    return scale;
}

// The result's scale is the input `position`, and its zero point the next one.
static ab_value *requantize(ab_op *op, ab_value *sums, ab_value *sum_scale, size_t position) {
    ab_value *scale = aligned(op, ab_op_input(op, position), 0),
             *zero = aligned(op, ab_op_input(op, position + 1), 0);
    if (!ab_build_ok(op->builder))
        return NULL;
    if (!scale || !zero || scale->shape.rank > 0 || zero->shape.rank > 0)
        return AB_OP_UNSUPPORTED(op, "the result must have one scale and one zero point");
    ab_value *ratio = over(op, sum_scale, ab_op_widen(op, scale));
    ab_value *steps = apply(op, AB_OP_ROUND, times(op, as_type(op, sums, AB_FLOAT32), ratio));
    return as_type(op, plus(op, steps, as_type(op, zero, AB_FLOAT32)), zero->dtype); // which saturates
}

// A vector is a row on the left and a column on the right. The sums keep that added axis, so that scales can
// broadcast to them, until `drop_added_axes`.
static ab_value *sum_products(ab_op *op, ab_quantized a, ab_quantized b) {
    if (!a.steps || !b.steps || !ab_op_expect_rank(op, a.steps, 1, AB_MAX_RANK) ||
        !ab_op_expect_rank(op, b.steps, 1, AB_MAX_RANK))
        return NULL;
    if (b.zero && b.zero->shape.rank > 1) // one for each column, not for each element
        ab_build_require_equal(op->builder, b.zero->shape.dims[b.zero->shape.rank - 2], AB_SYM_ONE);
    if (a.zero && a.zero->shape.rank > 1) // and one for each row
        ab_build_require_equal(op->builder, ab_last_dim(a.zero), AB_SYM_ONE);
    ab_value *rows = ab_op_insert_axes(op, a.steps, 0, a.steps->shape.rank == 1);
    ab_value *columns = ab_op_insert_axes(op, b.steps, 1, b.steps->shape.rank == 1);
    return multiply(op, (ab_steps){rows, aligned(op, a.zero, 1)},
                    (ab_steps){columns, aligned(op, b.zero, 0)});
}

static ab_value *drop_added_axes(ab_op *op, ab_value *product, ab_quantized a, ab_quantized b) {
    if (!product || !a.steps || !b.steps)
        return NULL;
    if (a.steps->shape.rank == 1)
        product = ab_op_pick(op, product, product->shape.rank - 2, AB_SYM_ZERO);
    if (product && b.steps->shape.rank == 1)
        product = ab_op_pick(op, product, product->shape.rank - 1, AB_SYM_ZERO);
    return product;
}

static ab_value *matmul_scale(ab_op *op, const ab_value *sums, ab_quantized a, ab_quantized b) {
    return product_scale(op, sums, aligned(op, a.scale, 1), aligned(op, b.scale, 0));
}

static ab_value *matmul(ab_op *op) {
    ab_quantized a = read_factor(op, 0), b = read_factor(op, 1);
    ab_value *sums = sum_products(op, a, b);
    if (op->variant == REQUANTIZED)
        sums = requantize(op, sums, matmul_scale(op, sums, a, b), RESULT_SCALE);
    return drop_added_axes(op, sums, a, b);
}

ab_value *ab_op_quantized_matmul(ab_op *op, ab_quantized a, ab_quantized b) {
    ab_value *sums = sum_products(op, a, b);
    if (!sums)
        return NULL;
    return drop_added_axes(op, times(op, as_type(op, sums, AB_FLOAT32), matmul_scale(op, sums, a, b)), a, b);
}

static ab_value *matmul_to_float(ab_op *op) {
    enum { A, B, A_SCALE, B_SCALE, A_ZERO, B_ZERO, ADDEND };
    ab_quantized a = ab_op_read_quantized(op, A, A_SCALE, A_ZERO);
    ab_value *product = ab_op_quantized_matmul(op, a, ab_op_read_quantized(op, B, B_SCALE, B_ZERO));
    return as_type(op, plus_optional(op, product, ab_op_widen(op, ab_op_input(op, ADDEND))),
                   op->inputs[A_SCALE]->dtype);
}

static ab_value *quantize_and_matmul(ab_op *op) {
    enum { A, B, B_SCALE, B_ZERO, ADDEND };
    ab_quantized a = ab_op_quantize_dynamically(op, op->inputs[A]);
    ab_value *product = ab_op_quantized_matmul(op, a, ab_op_read_quantized(op, B, B_SCALE, B_ZERO));
    return plus_optional(op, product, ab_op_input(op, ADDEND));
}

// QGemm's C is in steps of the sums. Without a scale for the result, that is float32.
static ab_value *gemm(ab_op *op) {
    enum { C = 6, SCALE };
    ab_quantized a = read_factor(op, 0), b = read_factor(op, 1);
    if (!ab_op_expect_rank(op, a.steps, 2, 2) || !ab_op_expect_rank(op, b.steps, 2, 2))
        return NULL;
    a.steps = ab_op_int(op, "transA", 0) ? ab_op_move_axis(op, a.steps, 0, 1) : a.steps;
    b.steps = ab_op_int(op, "transB", 0) ? ab_op_move_axis(op, b.steps, 0, 1) : b.steps;
    ab_value *sums = sum_products(op, a, b), *addend = ab_op_input(op, C);
    if (sums && addend)
        ab_build_require_broadcast(op->builder, &addend->shape, &sums->shape);
    sums = plus_optional(op, sums, addend);
    a.scale = scaled(op, a.scale, ab_op_float(op, "alpha", 1));
    ab_value *scale = matmul_scale(op, sums, a, b);
    return ab_op_input(op, SCALE) ? requantize(op, sums, scale, SCALE)
                                  : times(op, as_type(op, sums, AB_FLOAT32), scale);
}

// A product of two centred bytes is under 2^16, so float32 holds the sum of this many exactly.
enum { EXACT_FLOAT_TERMS = 256 };

static bool has_short_sums(ab_op *op, const ab_value *weights) {
    int64_t terms;
    return ab_sym_as_constant(op->syms, ab_shape_product(op->syms, &weights->shape, 1, weights->shape.rank),
                              &terms) &&
           terms <= EXACT_FLOAT_TERMS;
}

// Depthwise layers have kernels of their own in float32, on every device.
static ab_value *convolve_as_floats(ab_op *op, ab_slides slides, int64_t groups, ab_steps x,
                                    ab_steps weights) {
    op->math_mode = AB_MATH_MODE_STRICT;
    ab_value *zero = weights.zero && weights.zero->shape.rank > 0 ? ab_op_insert_axes(op, weights.zero, 1, 3)
                                                                  : weights.zero;
    return as_type(op,
                   ab_op_convolve(op, slides, groups, centred(op, x.steps, x.zero, AB_FLOAT32),
                                  centred(op, weights.steps, zero, AB_FLOAT32), NULL),
                   AB_INT32);
}

// An XOR on both sides turns padding of 0 into the zero point, and leaves the image as it was.
static ab_value *pad_with_zero_point(ab_op *op, ab_slides *slides, ab_steps x) {
    if (!x.zero || slides->rule < AB_SAME_UPPER)
        return ab_op_write_out_padding(op, slides, x.steps, 0);
    ab_value *shifted = combine(op, AB_OP_XOR, x.steps, x.zero),
             *padded = ab_op_write_out_padding(op, slides, shifted, 0);
    return padded == shifted ? x.steps : combine(op, AB_OP_XOR, padded, x.zero);
}

// The operands and the result have their channels last.
static ab_value *convolve(ab_op *op, ab_slides slides, ab_steps x, ab_steps weights) {
    int64_t groups = ab_op_count(op, "group", 1);
    if (!ab_build_ok(op->builder))
        return NULL;
    ab_op_apply_padding_rule(op, &slides, x.steps);
    if (!ab_integer_conv_pays(op->syms, weights.steps, groups) && has_short_sums(op, weights.steps))
        return convolve_as_floats(op, slides, groups, x, weights);
    x.steps = pad_with_zero_point(op, &slides, x);
    const ab_primitive primitive = {AB_INTEGER_CONV,
                                    .integer_conv = {.integer.math_mode = AB_MATH_MODE_STRICT,
                                                     .window = ab_op_window(op, slides.axes),
                                                     .groups = (int32_t)groups}};
    return ab_build_integer_sums(op->builder, &primitive, x, weights);
}

static ab_value *conv(ab_op *op) {
    ab_quantized x = read_factor(op, 0), w = read_factor(op, 1);
    op->inputs[1] = w.steps; // where the next line looks for them
    ab_slides slides = ab_op_read_kernel(op);
    if (slides.count != 2)
        return AB_OP_UNSUPPORTED(op, "three spatial axes are not supported");
    if ((x.zero && !is_single(op, x.zero)) || (x.scale && !is_single(op, x.scale)))
        return AB_OP_INVALID(op, "the input must have one scale and one zero point");
    ab_value *filter_zeros = w.zero ? ab_op_flatten_from(op, w.zero, 0) : NULL;
    ab_value *sums =
        convolve(op, slides, (ab_steps){ab_op_channels_last(op, &slides, x.steps), aligned(op, x.zero, 0)},
                 (ab_steps){ab_op_channels_last(op, &slides, w.steps), aligned(op, filter_zeros, 0)});
    ab_value *bias = ab_op_input(op, BIAS);
    if (bias && sums)
        sums = plus(op, sums, ab_build_reshape(op->builder, bias, &(ab_shape){1, {sums->shape.dims[3]}}));
    if (op->variant == REQUANTIZED)
        sums = requantize(op, sums, product_scale(op, sums, aligned(op, x.scale, 0), aligned(op, w.scale, 0)),
                          RESULT_SCALE);
    return ab_op_channels_first(op, &slides, sums);
}

const ab_operator ab_integer_matmul_conv_operators[] = {
    {"ConvInteger", conv, 2, 4, PLAIN},
    {"MatMulInteger", matmul, 2, 4, PLAIN},
    {"QLinearConv", conv, 8, 9, REQUANTIZED},
    {"QLinearMatMul", matmul, 8, 8, REQUANTIZED},
    {"com.microsoft.DynamicQuantizeMatMul", quantize_and_matmul, 3, 5, 0},
    {"com.microsoft.MatMulIntegerToFloat", matmul_to_float, 4, 7, 0},
    {"com.microsoft.QGemm", gemm, 6, 9, REQUANTIZED},
    {0},
};
