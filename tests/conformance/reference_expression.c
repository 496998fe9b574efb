// Elementwise programs. Each value carries a bound on its error through the program.
#include "reference.h"

static const wanted open_value = {.slack = INFINITY};

double round_to(ab_dtype dtype, double value) {
    if (dtype == AB_FLOAT64)
        return value;
    if (dtype == AB_FLOAT16)
        return ab_float16_to_float(ab_float_to_float16((float)value));
    return dtype == AB_BFLOAT16 ? ab_bfloat16_to_float(ab_float_to_bfloat16((float)value)) : (float)value;
}

static double carried(ab_dtype dtype, double value) {
    return dtype == AB_FLOAT64 ? value : (float)value;
}

static wanted wrapped(ab_dtype dtype, uint64_t value) {
    uint8_t element[sizeof value];
    ab_element_store_integer(dtype, (int64_t)value, element);
    return (wanted){.integer = ab_element_load_integer(dtype, element)};
}

static uint64_t divide(ab_opcode opcode, ab_dtype dtype, int64_t a, int64_t b) {
    if (b == 0)
        return 0;
    if (dtype == AB_UINT64)
        return opcode == AB_OP_DIV ? (uint64_t)a / (uint64_t)b : (uint64_t)a % (uint64_t)b;
    if (b == -1)
        return opcode == AB_OP_DIV ? -(uint64_t)a : 0;
    if (opcode == AB_OP_DIV)
        return a / b;
    return a % b + (opcode == AB_OP_MOD && a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

// `dtype` is the arguments' type.
static uint64_t apply_to_integers(ab_opcode opcode, ab_dtype dtype, int64_t a, int64_t b) {
    uint64_t x = a, y = b;
    bool negative = integer_less(dtype, a, 0), less = integer_less(dtype, a, b);
    switch (opcode) {
    case AB_OP_NEG: return -x;
    case AB_OP_ABS: return negative ? -x : x;
    case AB_OP_SIGN: return negative ? UINT64_MAX : x != 0;
    case AB_OP_RELU: return negative ? 0 : x;
    case AB_OP_ADD: return x + y;
    case AB_OP_SUB: return x - y;
    case AB_OP_MUL: return x * y;
    case AB_OP_MIN: return less ? x : y;
    case AB_OP_MAX: return less ? y : x;
    case AB_OP_EQUAL: return x == y;
    case AB_OP_LESS: return less;
    case AB_OP_LESS_EQUAL: return less || x == y;
    case AB_OP_NOT: return dtype == AB_BOOL ? !x : ~x;
    case AB_OP_AND: return x & y;
    case AB_OP_OR: return x | y;
    case AB_OP_XOR: return x ^ y;
    default: return divide(opcode, dtype, a, b);
    }
}

static double floored_remainder(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static double apply_to_reals(ab_opcode opcode, double a, double b) {
    switch (opcode) {
    case AB_OP_NEG: return -a;
    case AB_OP_ABS: return fabs(a);
    case AB_OP_SIGN: return (a > 0) - (a < 0);
    case AB_OP_RELU: return a < 0 ? 0 : a;
    case AB_OP_SQRT: return sqrt(a);
    case AB_OP_EXP: return exp(a);
    case AB_OP_LOG: return log(a);
    case AB_OP_SIN: return sin(a);
    case AB_OP_COS: return cos(a);
    case AB_OP_TANH: return tanh(a);
    case AB_OP_ERF: return erf(a);
    case AB_OP_SIGMOID: return 1 / (1 + exp(-a));
    case AB_OP_GELU: return gelu(a);
    case AB_OP_GELU_TANH: return gelu_tanh(a);
    case AB_OP_FLOOR: return floor(a);
    case AB_OP_CEIL: return ceil(a);
    case AB_OP_ROUND: return nearbyint(a);
    case AB_OP_IS_NAN: return isnan(a) != 0;
    case AB_OP_IS_INF: return isinf(a) != 0;
    case AB_OP_ADD: return a + b;
    case AB_OP_SUB: return a - b;
    case AB_OP_MUL: return a * b;
    case AB_OP_MIN: return a < b || isnan(a) ? a : b;
    case AB_OP_MAX: return a > b || isnan(a) ? a : b;
    case AB_OP_DIV: return a / b;
    case AB_OP_MOD: return floored_remainder(a, b);
    case AB_OP_FMOD: return fmod(a, b);
    case AB_OP_POW: return pow(a, b);
    case AB_OP_EQUAL: return a == b;
    case AB_OP_LESS: return a < b;
    default: return a <= b;
    }
}

// How far an operation on exact arguments may stray from its correctly rounded result, `y`.
static double own_error(ab_opcode opcode, ab_dtype dtype, double a, double b, double y) {
    double unit = roundoff(dtype);
    switch (opcode) {
    case AB_OP_MUL: return fma(a, b, -y) == 0 ? 0 : unit * fabs(y); // it may be fused into a sum
    case AB_OP_DIV: return fma(y, b, -a) == 0 ? 0 : 4 * unit * fabs(y) + underflow(dtype);
    case AB_OP_SQRT: return fma(y, y, -a) == 0 ? 0 : 4 * unit * y;
    case AB_OP_EXP:
    case AB_OP_LOG:
    case AB_OP_SIN:
    case AB_OP_COS:
    case AB_OP_TANH:
    case AB_OP_ERF:
    case AB_OP_SIGMOID:
    case AB_OP_POW: return 12 * unit * fabs(y) + underflow(dtype);
    case AB_OP_GELU: // both forms cancel in their negative tails
    case AB_OP_GELU_TANH: return 6 * unit * (fabs(y) + fmin(fabs(a), 8)) + underflow(dtype);
    default: return 0;
    }
}

bool is_smooth(ab_opcode opcode) {
    static const bool smooth[AB_OPCODE_COUNT] = {
        [AB_OP_NEG] = true,     [AB_OP_ABS] = true,  [AB_OP_RELU] = true,      [AB_OP_EXP] = true,
        [AB_OP_SIN] = true,     [AB_OP_COS] = true,  [AB_OP_TANH] = true,      [AB_OP_ERF] = true,
        [AB_OP_SIGMOID] = true, [AB_OP_GELU] = true, [AB_OP_GELU_TANH] = true, [AB_OP_ADD] = true,
        [AB_OP_SUB] = true,     [AB_OP_MUL] = true,  [AB_OP_MIN] = true,       [AB_OP_MAX] = true};
    return smooth[opcode];
}

static bool is_left_open(ab_opcode opcode, wanted a, wanted b) {
    if (opcode == AB_OP_SIGN && isnan(a.real))
        return true;
    if ((opcode == AB_OP_GELU || opcode == AB_OP_GELU_TANH) && a.real == -INFINITY)
        return true; // 0 as a limit, but NaN by the formula
    // Errors are followed only while they are small enough for the operation to be nearly straight.
    return a.slack + b.slack > (is_smooth(opcode) ? 0.01 : 0);
}

static wanted apply_with_error(ab_opcode opcode, ab_dtype dtype, wanted a, wanted b) {
    if (is_left_open(opcode, a, b))
        return open_value;
    double y = carried(dtype, apply_to_reals(opcode, a.real, b.real)), spread = 0;
    if (!isfinite(y))
        return a.slack + b.slack > 0 && isfinite(a.real + b.real) ? open_value : (wanted){.real = y};
    for (int corner = 0; a.slack + b.slack > 0 && corner < 4; corner++) {
        double moved = apply_to_reals(opcode, a.real + (corner & 1 ? a.slack : -a.slack),
                                      b.real + (corner & 2 ? b.slack : -b.slack));
        spread = fmax(spread, fabs(moved - y) + roundoff(dtype) * fabs(moved));
    }
    return (wanted){.real = y, .slack = spread + own_error(opcode, dtype, a.real, b.real, y)};
}

static wanted cast_real(ab_dtype to, wanted value) {
    if (!ab_dtype_is_float(to)) {
        uint8_t element[sizeof(int64_t)];
        ab_element_store(to, to == AB_BOOL ? value.real != 0 : value.real, element);
        return value.slack > 0 ? open_value : (wanted){.integer = ab_element_load_integer(to, element)};
    }
    double y = round_to(to, value.real);
    if (!isfinite(value.real))
        return (wanted){.real = y};
    if (ab_dtype_is_half(to) && value.real != (float)value.real) // it may round once, or by way of float32
        value.slack += 0x1p-23 * fabs(value.real);
    double low = round_to(to, value.real - value.slack), high = round_to(to, value.real + value.slack);
    return (wanted){.real = y, .slack = low == high ? 0 : fmax(high - y, y - low)};
}

static wanted cast(ab_dtype from, ab_dtype to, wanted value) {
    if (isinf(value.slack))
        return open_value;
    if (ab_dtype_is_float(from))
        return cast_real(to, value);
    if (!ab_dtype_is_float(to))
        return wrapped(to, to == AB_BOOL ? value.integer != 0 : (uint64_t)value.integer);
    double real = from == AB_UINT64 ? (double)(uint64_t)value.integer : (double)value.integer;
    return cast_real(to, (wanted){.real = real});
}

static wanted leaf(const problem *given, const ab_instruction *instruction, int64_t index) {
    ab_dtype dtype = instruction->dtype;
    if (instruction->opcode == AB_OP_INDEX) {
        int64_t at[AB_MAX_RANK];
        position_of(&given->step->output.layout, index, at);
        return (wanted){.integer = at[instruction->immediate.integer]};
    }
    if (instruction->opcode == AB_OP_CONSTANT)
        return ab_dtype_is_float(dtype) ? (wanted){.real = carried(dtype, instruction->immediate.real)}
                                        : wrapped(dtype, instruction->immediate.integer);
    const void *element =
        element_at(given->memory, &given->step->inputs[instruction->immediate.integer], index);
    return ab_dtype_is_float(dtype) ? (wanted){.real = ab_element_load(dtype, element)}
                                    : (wanted){.integer = ab_element_load_integer(dtype, element)};
}

static wanted operate(const ab_expression *program, const ab_instruction *instruction, const wanted *values) {
    ab_opcode opcode = instruction->opcode;
    ab_dtype dtype = program->instructions[instruction->arguments[0]].dtype;
    wanted a = values[instruction->arguments[0]];
    wanted b = ab_opcode_arity(opcode) > 1 ? values[instruction->arguments[1]] : (wanted){0};
    if (opcode == AB_OP_CAST)
        return cast(dtype, instruction->dtype, a);
    if (opcode == AB_OP_SELECT)
        return a.slack > 0 ? open_value : a.integer ? b : values[instruction->arguments[2]];
    if (!ab_dtype_is_float(dtype))
        return a.slack + b.slack > 0
                   ? open_value
                   : wrapped(instruction->dtype, apply_to_integers(opcode, dtype, a.integer, b.integer));
    wanted result = apply_with_error(opcode, dtype, a, b);
    result.integer = result.real != 0; // for a test or a comparison
    return result;
}

wanted reference_elementwise(const problem *given, int64_t index) {
    const ab_expression *program = &given->step->primitive.expression;
    wanted values[AB_MAX_INSTRUCTIONS], last = {0};
    for (int i = 0; i < program->count; i++) {
        const ab_instruction *instruction = &program->instructions[i];
        last = values[i] = ab_opcode_arity(instruction->opcode) == 0 ? leaf(given, instruction, index)
                                                                     : operate(program, instruction, values);
    }
    return last;
}
