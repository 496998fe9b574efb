// The arithmetic of elementwise programs on floats. Both interpreters use it, so they give the same bits.
#pragma once

#include "backends/cuda/kernels/elementwise/activation.cuh"

// These operations are long, so a caller with many values does not get a copy for each.
template <class F> __device__ __noinline__ F operate_out_of_line(int opcode, F x, F y) {
    switch (opcode) {
    case AB_OP_SIN: return sin(x);
    case AB_OP_COS: return cos(x);
    case AB_OP_POW: return pow(x, y);
    default:
        F remainder = fmod(x, y);
        return opcode == AB_OP_MOD && remainder != 0 && (remainder < 0) != (y < 0) ? remainder + y
                                                                                   : remainder;
    }
}

// Applies an opcode of one or two arguments, other than CAST, and leaves the results in `first`. Bools are
// carried as 0 or 1.
template <class F, int N> AB_DEVICE void operate(int opcode, F (&first)[N], const F (&second)[N]) {
#define AB_EACH(result)                                                                                      \
    _Pragma("unroll") for (int i = 0; i < N; i++) {                                                          \
        [[maybe_unused]] F x = first[i], y = second[i];                                                      \
        first[i] = F(result);                                                                                \
    }
#define AB_CASE(name, result)                                                                                \
    case AB_OP_##name: AB_EACH(result) break;
    switch (opcode) {
        AB_CASE(NEG, -x)
        AB_CASE(ABS, fabs(x))
        AB_CASE(SIGN, x > 0 ? 1 : x < 0 ? -1 : x)
        AB_CASE(RELU, relu(x))
        AB_CASE(SQRT, sqrt(x))
        AB_CASE(EXP, exp(x))
        AB_CASE(LOG, log(x))
        AB_CASE(TANH, tanh(x))
        AB_CASE(ERF, erf(x))
        AB_CASE(SIGMOID, sigmoid(x))
        AB_CASE(GELU, gelu(x))
        AB_CASE(GELU_TANH, gelu_tanh(x))
        AB_CASE(FLOOR, floor(x))
        AB_CASE(CEIL, ceil(x))
        AB_CASE(ROUND, rint(x))
        AB_CASE(IS_NAN, isnan(x))
        AB_CASE(IS_INF, isinf(x))
        AB_CASE(ADD, x + y)
        AB_CASE(SUB, x - y)
        AB_CASE(MUL, x * y)
        AB_CASE(MIN, Least()(x, y))
        AB_CASE(MAX, Greatest()(x, y))
        AB_CASE(DIV, x / y)
        AB_CASE(EQUAL, x == y)
        AB_CASE(LESS, x < y)
        AB_CASE(LESS_EQUAL, x <= y)
        AB_CASE(NOT, x == 0)
        AB_CASE(AND, x != 0 && y != 0)
        AB_CASE(OR, x != 0 || y != 0)
        AB_CASE(XOR, x != y)
    default: AB_EACH(operate_out_of_line(opcode, x, y))
    }
#undef AB_CASE
#undef AB_EACH
}

// Casts to float32, a half type or bool, and keeps the result as float32.
AB_DEVICE float round_to(int dtype, float value) {
    switch (dtype) {
    case AB_FLOAT16: return widen(narrow<f16>(value));
    case AB_BFLOAT16: return widen(narrow<bf16>(value));
    case AB_BOOL: return value != 0;
    default: return value;
    }
}
