#include "backends/cpu/kernels/values.h"

#include <math.h>
#include <string.h>

// Sets each of `count` results of type `type` to an expression in `i`.
#define EACH(type, results, ...)                                                                             \
    for (int64_t i = 0; i < count; i++)                                                                      \
    ((type *)(results))[i] = (type)(__VA_ARGS__)

// X(dtype, C type, least, greatest) for the integers that are narrower than their values.
#define NARROW_INTEGERS(X)                                                                                   \
    X(AB_INT8, int8_t, INT8_MIN, INT8_MAX)                                                                   \
    X(AB_UINT8, uint8_t, 0, UINT8_MAX)                                                                       \
    X(AB_INT16, int16_t, INT16_MIN, INT16_MAX)                                                               \
    X(AB_UINT16, uint16_t, 0, UINT16_MAX)                                                                    \
    X(AB_INT32, int32_t, INT32_MIN, INT32_MAX)                                                               \
    X(AB_UINT32, uint32_t, 0, UINT32_MAX)

static bool carried_as_float(ab_dtype dtype) {
    return dtype == AB_FLOAT32 || ab_dtype_is_half(dtype);
}

bool ab_values_are_plain(ab_dtype dtype) {
    return dtype == AB_FLOAT32 || dtype == AB_FLOAT64 || dtype == AB_INT64 || dtype == AB_UINT64;
}

const void *ab_values_load(ab_dtype dtype, const void *elements, int64_t count, void *buffer) {
    const uint16_t *halves = elements;
    switch (dtype) {
#define X(name, type, least, greatest)                                                                       \
    case name: EACH(int64_t, buffer, ((const type *)elements)[i]); return buffer;
        NARROW_INTEGERS(X)
#undef X
    case AB_BOOL: EACH(int64_t, buffer, ((const uint8_t *)elements)[i] != 0); return buffer;
    case AB_FLOAT16: EACH(float, buffer, ab_float16_to_float(halves[i])); return buffer;
    case AB_BFLOAT16: EACH(float, buffer, ab_bfloat16_to_float(halves[i])); return buffer;
    default: return elements;
    }
}

void ab_values_store(ab_dtype dtype, const void *values, int64_t count, void *elements) {
    const int64_t *integers = values;
    const float *floats = values;
    switch (dtype) {
#define X(name, type, least, greatest)                                                                       \
    case name: EACH(type, elements, integers[i]); break;
        NARROW_INTEGERS(X)
#undef X
    case AB_BOOL: EACH(uint8_t, elements, integers[i]); break;
    case AB_FLOAT16: EACH(uint16_t, elements, ab_float_to_float16(floats[i])); break;
    case AB_BFLOAT16: EACH(uint16_t, elements, ab_float_to_bfloat16(floats[i])); break;
    default: memcpy(elements, values, count * ab_dtype_size(dtype));
    }
}

// Brings integers into the range of their type.
static void wrap(ab_dtype dtype, int64_t count, int64_t *values) {
    switch (dtype) {
#define X(name, type, least, greatest)                                                                       \
    case name: EACH(int64_t, values, (type)values[i]); break;
        NARROW_INTEGERS(X)
#undef X
    case AB_BOOL: EACH(int64_t, values, values[i] != 0); break;
    default: break;
    }
}

void ab_values_fill(ab_dtype dtype, double real, int64_t integer, int64_t count, void *values) {
    if (carried_as_float(dtype)) {
        EACH(float, values, real);
    } else if (dtype == AB_FLOAT64) {
        EACH(double, values, real);
    } else {
        wrap(dtype, 1, &integer);
        EACH(int64_t, values, integer);
    }
}

static int64_t saturate(ab_dtype dtype, double x) {
    if (dtype == AB_BOOL)
        return x != 0;
    if (isnan(x))
        return 0;
    switch (dtype) {
#define X(name, type, least, greatest)                                                                       \
    case name: return x <= (least) ? (least) : x >= (greatest) ? (int64_t)(greatest) : (int64_t)x;
        NARROW_INTEGERS(X)
#undef X
    case AB_UINT64: return x <= 0 ? 0 : x >= 0x1p64 ? -1 : (int64_t)(uint64_t)x;
    default: return x <= -0x1p63 ? INT64_MIN : x >= 0x1p63 ? INT64_MAX : (int64_t)x;
    }
}

static float round_to_half(ab_dtype dtype, double x) {
    uint16_t bits;
    ab_element_store(dtype, x, &bits);
    return dtype == AB_FLOAT16 ? ab_float16_to_float(bits) : ab_bfloat16_to_float(bits);
}

#define CAST_FROM(type, to_integer)                                                                          \
    do {                                                                                                     \
        const type *x = values;                                                                              \
        if (to == AB_FLOAT32)                                                                                \
            EACH(float, results, x[i]);                                                                      \
        else if (to == AB_FLOAT64)                                                                           \
            EACH(double, results, x[i]);                                                                     \
        else if (ab_dtype_is_half(to))                                                                       \
            EACH(float, results, round_to_half(to, (double)x[i]));                                           \
        else                                                                                                 \
            EACH(int64_t, results, to_integer);                                                              \
    } while (0)

static bool is_small_integer(ab_dtype dtype) {
    return dtype == AB_INT8 || dtype == AB_UINT8 || dtype == AB_INT16 || dtype == AB_UINT16;
}

static int32_t clamp(float x, float least, float greatest) {
    x = isnan(x) ? 0 : x;
    x = x > least ? x : least;
    return (int32_t)(x < greatest ? x : greatest);
}

// Quantised models live on these casts. They go through 32 bits, because that is where processors convert
// whole vectors.
static bool cast_steps(ab_dtype from, const void *values, ab_dtype to, int64_t count, void *results) {
    if (carried_as_float(from) && is_small_integer(to)) {
        float least = (float)saturate(to, -INFINITY), greatest = (float)saturate(to, INFINITY);
        EACH(int64_t, results, clamp(((const float *)values)[i], least, greatest));
        return true;
    }
    if (to != AB_FLOAT32 || !(is_small_integer(from) || from == AB_INT32))
        return false;
    EACH(float, results, (int32_t)((const int64_t *)values)[i]);
    return true;
}

void ab_values_cast(ab_dtype from, const void *values, ab_dtype to, int64_t count, void *results) {
    if (cast_steps(from, values, to, count, results))
        return;
    if (carried_as_float(from))
        CAST_FROM(float, saturate(to, x[i]));
    else if (from == AB_FLOAT64)
        CAST_FROM(double, saturate(to, x[i]));
    else if (from == AB_UINT64)
        CAST_FROM(uint64_t, x[i]);
    else
        CAST_FROM(int64_t, x[i]);
    wrap(to, count, results);
}

#define SELECT(type) EACH(type, results, ((const type *)(conditions[i] ? a : b))[i])

void ab_values_select(ab_dtype dtype, const int64_t *conditions, const void *a, const void *b, int64_t count,
                      void *results) {
    if (carried_as_float(dtype))
        SELECT(float);
    else if (dtype == AB_FLOAT64)
        SELECT(double);
    else
        SELECT(int64_t);
}

static double floored_remainder(double a, double b) {
    double rest = fmod(a, b);
    if (rest == 0)
        return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

// The opcodes that have no vector routine, alike for both float forms. `f` is the suffix of libm's names.
#define SCALAR_CASES(type, f)                                                                                \
    case AB_OP_SIGN: EACH(type, y, a[i] > 0 ? 1 : a[i] < 0 ? -1 : a[i]); break;                              \
    case AB_OP_LOG: EACH(type, y, log##f(a[i])); break;                                                      \
    case AB_OP_SIN: EACH(type, y, sin##f(a[i])); break;                                                      \
    case AB_OP_COS: EACH(type, y, cos##f(a[i])); break;                                                      \
    case AB_OP_FLOOR: EACH(type, y, floor##f(a[i])); break;                                                  \
    case AB_OP_CEIL: EACH(type, y, ceil##f(a[i])); break;                                                    \
    case AB_OP_MOD: EACH(type, y, floored_remainder(a[i], b[i])); break;                                     \
    case AB_OP_FMOD: EACH(type, y, fmod##f(a[i], b[i])); break;                                              \
    case AB_OP_POW: EACH(type, y, b[i] == 2 ? a[i] * a[i] : pow##f(a[i], b[i])); break;                      \
    case AB_OP_IS_NAN: EACH(int64_t, y, isnan(a[i]) != 0); break;                                            \
    case AB_OP_IS_INF: EACH(int64_t, y, isinf(a[i]) != 0); break;                                            \
    case AB_OP_EQUAL: EACH(int64_t, y, a[i] == b[i]); break;                                                 \
    case AB_OP_LESS: EACH(int64_t, y, a[i] < b[i]); break;                                                   \
    case AB_OP_LESS_EQUAL: EACH(int64_t, y, a[i] <= b[i]); break;

// A sum with 2^23 has no room for a fraction. Unlike a call to `rintf`, this is done a vector at a time.
static float round_float(float x) {
    float size = fabsf(x), shift = size < 0x1p23F ? 0x1p23F : 0;
    return copysignf(size + shift - shift, x);
}

static void apply_float(const ab_simd *simd, ab_opcode opcode, const float *a, const float *b, int64_t count,
                        void *y) {
    switch (opcode) {
        SCALAR_CASES(float, f)
    case AB_OP_ROUND: EACH(float, y, round_float(a[i])); break;
    default: simd->opcodes[opcode](a, b, count, y);
    }
}

static void apply_double(ab_opcode opcode, const double *a, const double *b, int64_t count, void *y) {
    const double root_half = sqrt(0.5), root_8_over_pi = 1.5957691216057308;
    switch (opcode) {
        SCALAR_CASES(double, )
    case AB_OP_ROUND: EACH(double, y, rint(a[i])); break;
    case AB_OP_NEG: EACH(double, y, -a[i]); break;
    case AB_OP_ABS: EACH(double, y, fabs(a[i])); break;
    case AB_OP_RELU: EACH(double, y, a[i] < 0 ? 0 : a[i]); break;
    case AB_OP_SQRT: EACH(double, y, sqrt(a[i])); break;
    case AB_OP_EXP: EACH(double, y, exp(a[i])); break;
    case AB_OP_TANH: EACH(double, y, tanh(a[i])); break;
    case AB_OP_ERF: EACH(double, y, erf(a[i])); break;
    case AB_OP_SIGMOID: EACH(double, y, sigmoid(a[i])); break;
    case AB_OP_GELU: EACH(double, y, 0.5 * a[i] * erfc(-a[i] * root_half)); break;
    case AB_OP_GELU_TANH:
        EACH(double, y, a[i] * sigmoid(root_8_over_pi * a[i] * (1 + 0.044715 * a[i] * a[i])));
        break;
    case AB_OP_ADD: EACH(double, y, a[i] + b[i]); break;
    case AB_OP_SUB: EACH(double, y, a[i] - b[i]); break;
    case AB_OP_MUL: EACH(double, y, a[i] * b[i]); break;
    case AB_OP_DIV: EACH(double, y, a[i] / b[i]); break;
    case AB_OP_MIN: EACH(double, y, a[i] < b[i] || isnan(a[i]) ? a[i] : b[i]); break;
    case AB_OP_MAX: EACH(double, y, a[i] > b[i] || isnan(a[i]) ? a[i] : b[i]); break;
    default: break;
    }
}

// The opcodes whose bits do not depend on signedness, and the others as uint64 has them.
static void apply_unsigned(ab_opcode opcode, const uint64_t *a, const uint64_t *b, int64_t count, void *y) {
    switch (opcode) {
    case AB_OP_NEG: EACH(uint64_t, y, -a[i]); break;
    case AB_OP_ABS:
    case AB_OP_RELU: EACH(uint64_t, y, a[i]); break;
    case AB_OP_SIGN: EACH(uint64_t, y, a[i] != 0); break;
    case AB_OP_ADD: EACH(uint64_t, y, a[i] + b[i]); break;
    case AB_OP_SUB: EACH(uint64_t, y, a[i] - b[i]); break;
    case AB_OP_MUL: EACH(uint64_t, y, a[i] * b[i]); break;
    case AB_OP_MIN: EACH(uint64_t, y, a[i] < b[i] ? a[i] : b[i]); break;
    case AB_OP_MAX: EACH(uint64_t, y, a[i] > b[i] ? a[i] : b[i]); break;
    case AB_OP_DIV: EACH(uint64_t, y, b[i] ? a[i] / b[i] : 0); break;
    case AB_OP_MOD:
    case AB_OP_FMOD: EACH(uint64_t, y, b[i] ? a[i] % b[i] : 0); break;
    case AB_OP_EQUAL: EACH(uint64_t, y, a[i] == b[i]); break;
    case AB_OP_LESS: EACH(uint64_t, y, a[i] < b[i]); break;
    case AB_OP_LESS_EQUAL: EACH(uint64_t, y, a[i] <= b[i]); break;
    case AB_OP_NOT: EACH(uint64_t, y, ~a[i]); break;
    case AB_OP_AND: EACH(uint64_t, y, a[i] & b[i]); break;
    case AB_OP_OR: EACH(uint64_t, y, a[i] | b[i]); break;
    case AB_OP_XOR: EACH(uint64_t, y, a[i] ^ b[i]); break;
    default: break;
    }
}

static int64_t negate(int64_t x) {
    return (int64_t)(0 - (uint64_t)x);
}

// The least integer over -1 traps, as anything over 0 does.
static int64_t quotient(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? negate(a) : a / b;
}

static int64_t rest_of(int64_t a, int64_t b, bool floored) {
    int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    return floored && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static void apply_signed(ab_opcode opcode, const int64_t *a, const int64_t *b, int64_t count, void *y) {
    switch (opcode) {
    case AB_OP_ABS: EACH(int64_t, y, a[i] < 0 ? negate(a[i]) : a[i]); break;
    case AB_OP_RELU: EACH(int64_t, y, ab_max(a[i], 0)); break;
    case AB_OP_SIGN: EACH(int64_t, y, (a[i] > 0) - (a[i] < 0)); break;
    case AB_OP_MIN: EACH(int64_t, y, ab_min(a[i], b[i])); break;
    case AB_OP_MAX: EACH(int64_t, y, ab_max(a[i], b[i])); break;
    case AB_OP_DIV: EACH(int64_t, y, quotient(a[i], b[i])); break;
    case AB_OP_MOD:
    case AB_OP_FMOD: EACH(int64_t, y, rest_of(a[i], b[i], opcode == AB_OP_MOD)); break;
    case AB_OP_LESS: EACH(int64_t, y, a[i] < b[i]); break;
    case AB_OP_LESS_EQUAL: EACH(int64_t, y, a[i] <= b[i]); break;
    default: apply_unsigned(opcode, (const uint64_t *)a, (const uint64_t *)b, count, y);
    }
}

void ab_values_apply(const ab_simd *simd, ab_opcode opcode, ab_dtype dtype, const void *a, const void *b,
                     int64_t count, void *results) {
    if (carried_as_float(dtype)) {
        apply_float(simd, opcode, a, b, count, results);
    } else if (dtype == AB_FLOAT64) {
        apply_double(opcode, a, b, count, results);
    } else if (dtype == AB_UINT64) {
        apply_unsigned(opcode, a, b, count, results);
    } else if (dtype == AB_BOOL && opcode == AB_OP_NOT) {
        EACH(int64_t, results, !((const int64_t *)a)[i]);
    } else {
        apply_signed(opcode, a, b, count, results);
        wrap(dtype, count, results);
    }
}
