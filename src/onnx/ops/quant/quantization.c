// QuantizeLinear, DequantizeLinear, DynamicQuantizeLinear, MatMulNBits and GatherBlockQuantized. These are
// formulas in floats. A later pass finds the products among them that can stay quantised.
#include <float.h>
#include <limits.h>
#include <math.h>

#include "graph/emit/constant_expression.h"
#include "onnx/ops/quant/quantized.h"

enum { X, SCALE, ZERO_POINT };

// The operands, shaped to broadcast, and in float32 but for x. The result is then given the input's shape
// again.
typedef struct operands {
    ab_value *x, *scale, *zero_point;
} operands;

// Where whole blocks fill the axis it is split, so that the parameters need not be written out in full.
static operands arrange_blocks(ab_op *op, operands given, int axis, int64_t block) {
    ab_shape shape = given.x->shape;
    ab_sym size = shape.dims[axis], blocks = shape.dims[axis] = ab_op_ceil_div(op, size, block);
    bool whole = size_times(op, blocks, block) == size;
    ab_value **parameters[] = {&given.scale, &given.zero_point};
    for (size_t i = 0; i < AB_COUNT_OF(parameters) && *parameters[i]; i++) {
        ab_value *each = ab_build_expand(op->builder, *parameters[i], &shape);
        *parameters[i] =
            whole ? ab_op_insert_axes(op, each, axis + 1, 1)
                  : ab_build_slice(op->builder, ab_op_repeat_each(op, each, axis, size_of_number(op, block)),
                                   axis, AB_SYM_ZERO, size, 1);
    }
    if (whole)
        given.x = ab_op_split_axis(op, given.x, axis, blocks);
    return given;
}

static ab_value *along_axis(ab_op *op, const ab_value *x, int64_t named_axis, ab_value *parameter) {
    if (!parameter)
        return NULL;
    if (ab_shape_product(op->syms, &parameter->shape, 0, parameter->shape.rank) == AB_SYM_ONE)
        return ab_build_reshape(op->builder, parameter, &(ab_shape){0});
    int axis = ab_op_axis(op, named_axis, x->shape.rank);
    parameter = ab_build_expand(op->builder, parameter, &(ab_shape){1, {x->shape.dims[axis]}});
    return ab_op_insert_axes(op, parameter, 1, x->shape.rank - 1 - axis);
}

static operands read_operands(ab_op *op) {
    ab_value *zero_point = ab_op_input(op, ZERO_POINT);
    int64_t axis = ab_op_int(op, "axis", 1);
    operands given = {op->inputs[X], as_type(op, op->inputs[SCALE], AB_FLOAT32),
                      zero_point ? as_type(op, zero_point, AB_FLOAT32) : NULL};
    if (!given.scale)
        return given;
    if (ab_op_int(op, "block_size", 0) != 0)
        return arrange_blocks(op, given, ab_op_axis(op, axis, given.x->shape.rank),
                              ab_op_count(op, "block_size", 0));
    given.scale = along_axis(op, given.x, axis, given.scale);
    given.zero_point = along_axis(op, given.x, axis, given.zero_point);
    return given;
}

static ab_dtype read_dtype(ab_op *op, const char *name, ab_dtype fallback) {
    int64_t named = ab_op_int(op, name, 0);
    return named != 0 ? ab_import_dtype(op->importer, named) : fallback;
}

// The cast saturates. `zero_point` may be absent.
static ab_value *to_steps(ab_op *op, ab_value *quotient, ab_value *zero_point, ab_dtype dtype) {
    return as_type(op, plus_optional(op, apply(op, AB_OP_ROUND, quotient), zero_point), dtype);
}

static ab_value *rounded_to(ab_op *op, ab_value *x, ab_dtype precision) {
    return as_type(op, as_type(op, x, precision), AB_FLOAT32);
}

static ab_value *held_between(ab_op *op, ab_value *x, double least, double greatest) {
    return ab_op_with(op, AB_OP_MIN, ab_op_with(op, AB_OP_MAX, x, least), greatest);
}

// Veltkamp's splitting rounds a float32 to fewer digits, with ties to even. Subnormal numbers are evenly
// spaced.
static ab_value *to_small_float(ab_op *op, ab_value *x, const ab_small_type *type, bool saturates) {
    const double most = type->greatest, least_normal = ldexp(1, 1 - type->bias),
                 spacing = ldexp(least_normal, -type->fraction_bits);
    x = saturates ? held_between(op, x, -most, most) : held_between(op, x, -2 * most, 2 * most);
    ab_value *raised = scaled(op, x, ldexp(1, FLT_MANT_DIG - 1 - type->fraction_bits) + 1);
    ab_value *rounded = either(op, is_below(op, apply(op, AB_OP_ABS, x), least_normal),
                               scaled(op, apply(op, AB_OP_ROUND, scaled(op, x, 1 / spacing)), spacing),
                               minus(op, raised, minus(op, raised, x)));
    if (saturates)
        return rounded;
    ab_value *overflows = is_above(op, apply(op, AB_OP_ABS, rounded), most);
    return either(op, overflows, scaled(op, rounded, type->has_infinity ? INFINITY : NAN), rounded);
}

// The result is held in a wider type, and only DequantizeLinear may read it.
static ab_value *to_small_type(ab_op *op, ab_value *quotient, ab_value *zero_point, const ab_small_type *type,
                               bool saturates) {
    ab_import_declare_small(op->scope, op->node->outputs.items[0], type);
    if (type->bias != 0)
        return to_small_float(op, plus_optional(op, quotient, zero_point), type,
                              saturates || type->bits < CHAR_BIT);
    ab_value *steps = plus_optional(op, apply(op, AB_OP_ROUND, quotient), zero_point);
    return as_type(op, held_between(op, steps, type->greatest + 1 - (1 << type->bits), type->greatest),
                   AB_INT8);
}

static ab_value *quantize(ab_op *op) {
    const ab_value *zero_point = ab_op_input(op, ZERO_POINT);
    const ab_small_type *small =
        zero_point ? ab_import_small_type_of(op->scope, op->node->inputs.items[ZERO_POINT]) : NULL;
    if (ab_op_int(op, "output_dtype", 0) != 0)
        small = ab_small_type_of(ab_op_int(op, "output_dtype", 0));
    bool saturates = ab_op_int(op, "saturate", 1);
    ab_dtype dtype =
        small ? AB_INT8 : read_dtype(op, "output_dtype", zero_point ? zero_point->dtype : AB_UINT8);
    ab_dtype precision = read_dtype(op, "precision", op->inputs[SCALE]->dtype);
    if (ab_dtype_is_float(dtype) || dtype == AB_BOOL || ab_dtype_size(dtype) > 2 ||
        !ab_dtype_is_single_or_half(precision))
        return AB_OP_UNSUPPORTED(op, "quantising to %s by a division in %s is not supported",
                                 ab_dtype_name(dtype), ab_dtype_name(precision));
    operands given = read_operands(op);
    ab_value *quotient = over(op, rounded_to(op, as_type(op, given.x, AB_FLOAT32), precision),
                              rounded_to(op, given.scale, precision));
    quotient = rounded_to(op, quotient, precision);
    ab_value *steps = small ? to_small_type(op, quotient, given.zero_point, small, saturates)
                            : to_steps(op, quotient, given.zero_point, dtype);
    return ab_build_reshape(op->builder, steps, &op->inputs[X]->shape);
}

// Even small weights are not folded yet, or no pass could tell that they were quantised.
static ab_value *as_floats(ab_op *op, ab_value *steps) {
    int64_t usual_limit = op->builder->fold_limit;
    if (steps && steps->shape.rank >= 2)
        op->builder->fold_limit = 1;
    ab_value *floats = as_type(op, steps, AB_FLOAT32);
    op->builder->fold_limit = usual_limit;
    return floats;
}

static ab_value *dequantize(ab_op *op) {
    operands given = read_operands(op);
    given.x = as_floats(op, given.x);
    ab_value *steps = given.zero_point ? minus(op, given.x, given.zero_point) : given.x;
    ab_value *real =
        as_type(op, times(op, steps, given.scale), read_dtype(op, "output_dtype", op->inputs[SCALE]->dtype));
    return ab_build_reshape(op->builder, real, &op->inputs[X]->shape);
}

// The range is that of the whole tensor, so each row's result depends on the others.
ab_quantized ab_op_quantize_dynamically(ab_op *op, ab_value *x) {
    if (x->dtype != AB_FLOAT32)
        AB_OP_INVALID(op, "it does not take %s", ab_dtype_name(x->dtype));
    ab_axis_list all = ab_axes_between(0, x->shape.rank);
    ab_value *low = ab_op_with(op, AB_OP_MIN, ab_op_reduce(op, AB_MIN, x, &all, false), 0);
    ab_value *high = ab_op_with(op, AB_OP_MAX, ab_op_reduce(op, AB_MAX, x, &all, false), 0);
    ab_value *scale = either(op, combine(op, AB_OP_EQUAL, low, high), number_like(op, x, 1),
                             ab_op_with(op, AB_OP_DIV, minus(op, high, low), UINT8_MAX));
    ab_value *zero_point = to_steps(op, apply(op, AB_OP_NEG, over(op, low, scale)), NULL, AB_UINT8);
    ab_value *steps = to_steps(op, over(op, x, scale), as_type(op, zero_point, AB_FLOAT32), AB_UINT8);
    return (ab_quantized){steps, scale, zero_point};
}

static ab_value *quantize_dynamically(ab_op *op) {
    ab_quantized result = ab_op_quantize_dynamically(op, op->inputs[X]);
    if (op->output_count > SCALE)
        op->outputs[SCALE] = result.scale;
    if (op->output_count > ZERO_POINT)
        op->outputs[ZERO_POINT] = result.zero;
    return result.steps;
}

// Takes bytes apart along the last axis, low bits first, and gives the first `count` numbers as floats.
static ab_value *unpacked(ab_op *op, ab_value *bytes, ab_sym count, int64_t bits) {
    if (!bytes)
        return NULL;
    int last = bytes->shape.rank - 1;
    ab_value *fields[4];
    bytes = ab_op_insert_axes(op, bytes, last + 1, 1);
    for (int64_t i = 0; i < 8 / bits; i++)
        fields[i] =
            ab_op_with(op, AB_OP_AND, ab_op_with(op, AB_OP_DIV, bytes, 1 << (i * bits)), (1 << bits) - 1);
    ab_value *numbers =
        ab_op_flatten_from(op, ab_build_concat(op->builder, fields, (size_t)(8 / bits), last + 1), last);
    if (numbers)
        ab_build_require_at_most(op->builder, count, numbers->shape.dims[last]);
    return as_type(op, ab_build_slice(op->builder, numbers, last, AB_SYM_ZERO, count, 1), AB_FLOAT32);
}

static ab_value *in_rows(ab_op *op, ab_value *x, ab_sym rows) {
    return ab_op_split_axis(op, ab_op_flatten_from(op, x, 0), 0, rows);
}

// MatMulNBits' weights. The bytes are [columns, bytes of a column]; the float32 scales and the zero points
// are [columns, blocks].
typedef struct block_weights {
    ab_quantized columns;
    ab_weight_only_params params;
    ab_sym depth;
} block_weights;

static ab_value *multiply_by_expanded(ab_op *op, ab_value *a, const block_weights *b) {
    int64_t bits = b->params.bits;
    ab_sym blocks = ab_last_dim(b->columns.scale);
    ab_value *zeros = b->columns.zero ? as_type(op, ab_op_insert_axes(op, b->columns.zero, 2, 1), AB_FLOAT32)
                                      : ab_build_scalar(op->builder, AB_FLOAT32, 1 << (bits - 1));
    ab_value *steps = unpacked(op, b->columns.steps, size_times(op, blocks, b->params.block), bits);
    ab_value *weights = times(op, minus(op, ab_op_split_axis(op, steps, 1, blocks), zeros),
                              ab_op_insert_axes(op, b->columns.scale, 2, 1));
    weights = ab_op_flatten_from(op, as_type(op, weights, a->dtype), 1);
    return ab_op_matmul(
        op, a, ab_op_move_axis(op, ab_build_slice(op->builder, weights, 1, AB_SYM_ZERO, b->depth, 1), 0, 1),
        1);
}

// Returns NULL, without failing, if the device or the primitive cannot take these weights as they are.
static ab_value *multiply_by_packed(ab_op *op, ab_value *a, const block_weights *b) {
    const ab_graph *graph = op->builder->graph;
    const ab_primitive primitive = {AB_WEIGHT_ONLY_MATMUL, .weight_only = b->params};
    ab_quantized columns = b->columns;
    if ((graph->supports && !graph->supports(&primitive, AB_FLOAT32, (int64_t[AB_MAX_INPUTS]){0})) ||
        b->params.block % AB_WEIGHT_BLOCK_UNIT != 0 || a->shape.rank < 2 ||
        !ab_dtype_is_single_or_half(a->dtype) ||
        (columns.zero &&
         (columns.zero->dtype != AB_UINT8 || !ab_is_constant_expression(graph, columns.zero))) ||
        !ab_is_constant_expression(graph, columns.steps) || !ab_is_constant_expression(graph, columns.scale))
        return NULL;
    ab_build_require_equal(op->builder, ab_last_dim(a), b->depth);
    ab_value *inputs[] = {a, ab_op_move_axis(op, columns.steps, 0, 1),
                          [AB_WEIGHT_ONLY_SCALES] = ab_op_move_axis(op, columns.scale, 0, 1),
                          [AB_WEIGHT_ONLY_ZEROS] =
                              columns.zero ? ab_op_move_axis(op, columns.zero, 0, 1) : NULL};
    return ab_build_primitive(op->builder, &primitive, inputs, AB_COUNT_OF(inputs), NULL);
}

// MatMulNBits multiplies by block-quantised weights of a few bits each, which are stored column by column.
static ab_value *matmul_n_bits(ab_op *op) {
    enum { A, WEIGHTS, SCALES, ZERO_POINTS, GROUPS, BIAS };
    int64_t bits = ab_op_int(op, "bits", 4), block = ab_op_count(op, "block_size", 0);
    ab_sym depth = size_of_number(op, ab_op_count(op, "K", 0)),
           columns = size_of_number(op, ab_op_count(op, "N", 0));
    ab_op_expect_default(op, "weight_prepacked", 0);
    ab_op_int(op, "accuracy_level", 0); // this is only a minimum, which float32 always meets
    if ((bits != 2 && bits != 4 && bits != 8) || op->inputs[WEIGHTS]->dtype != AB_UINT8 ||
        ab_op_input(op, GROUPS))
        return AB_OP_UNSUPPORTED(op, "only 2, 4 or 8 bits, packed in bytes and with no g_idx, are supported");
    const ab_shape each_block = {2, {columns, ab_op_ceil_div(op, depth, block)}};
    ab_value *zeros = ab_op_input(op, ZERO_POINTS);
    if (zeros && zeros->dtype == AB_UINT8)
        zeros = as_type(op, unpacked(op, in_rows(op, zeros, columns), each_block.dims[1], bits), AB_UINT8);
    const block_weights weights = {
        {in_rows(op, op->inputs[WEIGHTS], columns),
         as_type(op, ab_build_reshape(op->builder, op->inputs[SCALES], &each_block), AB_FLOAT32),
         zeros ? ab_build_reshape(op->builder, zeros, &each_block) : NULL},
        {.bits = (int32_t)bits, .block = (int32_t)block},
        depth};
    if (!ab_build_ok(op->builder))
        return NULL;
    ab_value *product = multiply_by_packed(op, op->inputs[A], &weights);
    return plus_optional(op, product ? product : multiply_by_expanded(op, op->inputs[A], &weights),
                         ab_op_input(op, BIAS));
}

// Dequantises along `axis`. Bytes hold one or more elements of `bits` bits, and their zero point is by
// default the middle of the range. Any other type holds one, and its default is 0.
static ab_value *dequantize_blocks(ab_op *op, ab_quantized given, int axis) {
    int64_t bits = ab_op_int(op, "bits", 4), block = ab_op_count(op, "block_size", 128);
    if (!ab_build_ok(op->builder))
        return NULL;
    bool is_packed = given.steps->dtype == AB_UINT8;
    if (is_packed && ((bits != 2 && bits != 4 && bits != 8) || axis != given.steps->shape.rank - 1))
        return AB_OP_UNSUPPORTED(op, "bytes must hold elements of 2, 4 or 8 bits, along the last axis");
    ab_value *steps = given.steps, *zero = given.zero;
    if (is_packed) {
        steps = unpacked(op, steps, size_times(op, ab_last_dim(steps), 8 / bits), bits);
        zero = zero ? unpacked(op, zero, ab_last_dim(given.scale), bits)
                    : ab_build_scalar(op->builder, AB_FLOAT32, 1 << (bits - 1));
    }
    operands real = {as_type(op, steps, AB_FLOAT32), as_type(op, given.scale, AB_FLOAT32),
                     zero ? as_type(op, zero, AB_FLOAT32) : NULL};
    if (!ab_build_ok(op->builder))
        return NULL;
    real = arrange_blocks(op, real, axis, block);
    ab_value *result = times(op, real.zero_point ? minus(op, real.x, real.zero_point) : real.x, real.scale);
    return ab_build_reshape(op->builder, as_type(op, result, given.scale->dtype), &steps->shape);
}

// The table stays quantised, and only the entries that are taken become floats, unless the blocks lie along
// the axis that is indexed.
static ab_value *gather_blocks(ab_op *op) {
    ab_quantized table = {op->inputs[0], op->inputs[2], ab_op_input(op, 3)};
    ab_value *indices = op->inputs[1];
    int rank = table.steps->shape.rank, axis = ab_op_axis(op, ab_op_int(op, "gather_axis", 0), rank);
    int block_axis = ab_op_axis(op, ab_op_int(op, "quantize_axis", 1), rank);
    if (table.scale->shape.rank != rank ||
        (table.zero && (table.zero->shape.rank != rank || table.zero->dtype != table.steps->dtype)))
        return AB_OP_INVALID(op, "the scales or the zero points do not fit the table");
    if (axis == block_axis)
        return ab_op_take(op, dequantize_blocks(op, table, block_axis), axis, indices);
    ab_quantized taken = {ab_op_take(op, table.steps, axis, indices),
                          ab_op_take(op, table.scale, axis, indices),
                          ab_op_take(op, table.zero, axis, indices)};
    return dequantize_blocks(op, taken,
                             block_axis < axis ? block_axis : block_axis + indices->shape.rank - 1);
}

const ab_operator ab_quantization_operators[] = {
    {"DequantizeLinear", dequantize, 2, 3, 0},
    {"DynamicQuantizeLinear", quantize_dynamically, 1, 1, 0},
    {"QuantizeLinear", quantize, 2, 3, 0},
    {"com.microsoft.DequantizeLinear", dequantize, 2, 3, 0},
    {"com.microsoft.GatherBlockQuantized", gather_blocks, 3, 4, 0},
    {"com.microsoft.MatMulNBits", matmul_n_bits, 3, 6, 0},
    {"com.microsoft.QuantizeLinear", quantize, 2, 3, 0},
    {0},
};
