// The opcodes of elementwise programs, on blocks of values of any type.
#ifndef AB_CPU_ARITHMETIC_H
#define AB_CPU_ARITHMETIC_H

#include "backends/cpu/simd/blocks.h"
#include "backends/cpu/simd/folds.h"
#include "backends/cpu/simd/functions.h"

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

static void apply_float(ab_opcode opcode, const float *a, const float *b, int64_t count, void *y) {
    switch (opcode) {
        SCALAR_CASES(float, f)
#define X(name, formula)                                                                                     \
    case AB_OP_##name: map_##name(a, b, count, y); break;
        VECTOR_OPCODES(X)
#undef X
    default: break;
    }
}

// For the opcodes of reductions.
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
    case AB_OP_LOG: EACH(double, y, log(a[i])); break;
    case AB_OP_SIN: EACH(double, y, sin(a[i])); break;
    case AB_OP_COS: EACH(double, y, cos(a[i])); break;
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
    case AB_OP_MIN: EACH(double, y, combine_doubles(AB_OP_MIN, a[i], b[i])); break;
    case AB_OP_MAX: EACH(double, y, combine_doubles(AB_OP_MAX, a[i], b[i])); break;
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

// Dividing the least integer by -1 traps, as dividing anything by 0 does.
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

static void apply_opcode(ab_opcode opcode, ab_dtype dtype, const void *a, const void *b, int64_t count,
                         void *results) {
    if (ab_dtype_is_single_or_half(dtype)) {
        apply_float(opcode, a, b, count, results);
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

#endif
