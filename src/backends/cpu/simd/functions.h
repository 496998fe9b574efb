// Elementary functions, to a few units in the last place; all pass NaN on. The polynomials are minimax fits
// of the stated function over the stated range, highest power first.
#ifndef AB_CPU_FUNCTIONS_H
#define AB_CPU_FUNCTIONS_H

#include "backends/cpu/simd/vector.h"

#define POLYNOMIAL(x, coefficients) horner((x), (coefficients), AB_COUNT_OF(coefficients))

AB_INLINE vec horner(vec x, const float *coefficients, size_t count) {
    vec sum = vec_splat(coefficients[0]);
    UNROLL
    for (size_t i = 1; i < count; i++)
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

// exp(u * v) for |u * v| < 170. With a fused multiply-add the product is never rounded, which would cost as
// many units in the last place as it is large.
AB_INLINE vec exp_of_product(vec u, vec v) {
    // exp(r) for |r| <= ln(2) / 2
    static const float terms[] = {0.00138146F, 0.00836871564F, 0.041668389F, 0.166665211F, 0.49999994F, 1, 1};
    const float log2_e = 1.44269504F, ln2_high = 0x1.63p-1F, ln2_low = -2.12194440e-4F;
    vec n = vec_fma(u * v, vec_splat(log2_e), vec_splat(rounder)) - rounder;
    vec r = vec_fma(n, vec_splat(-ln2_low), vec_fma(u, v, n * -ln2_high));
    return vec_ldexp(POLYNOMIAL(r, terms), n);
}

AB_INLINE vec vec_exp(vec x) {
    return exp_of_product(vec_min(vec_splat(89), vec_max(vec_splat(-110), x)), vec_splat(1));
}

AB_INLINE vec vec_sigmoid(vec x) {
    vec small = vec_exp(-vec_abs(x));
    return vec_if_less(x, vec_splat(0), small, vec_splat(1)) / (1 + small);
}

AB_INLINE vec vec_tanh(vec x) {
    // (tanh(a) / a - 1) / s for s = a^2 <= 0.39
    static const float terms[] = {-0.00572081236F, 0.0206537992F, -0.0537444279F, 0.133315012F,
                                  -0.333332837F};
    vec a = vec_min(vec_splat(10), vec_abs(x)), s = a * a;
    vec near = vec_fma(POLYNOMIAL(s, terms) * s, a, a);
    vec far = 1 - 2 / (exp_of_product(a, vec_splat(2)) + 1);
    return vec_with_sign(vec_if_less(a, vec_splat(0.62F), near, far), x);
}

AB_INLINE vec vec_erf(vec x) {
    // erf(a) / a - 1 in a^2, for a <= 1
    static const float near_terms[] = {7.85385782e-05F, -0.000801019254F, 0.00518832775F, -0.026853811F,
                                       0.112835854F,    -0.37612626F,     0.128379166F};
    // log(erfc(a)) for 1 <= a <= 4
    static const float far_terms[] = {0.000186380086F, -0.00294766692F, 0.0218380969F,   -0.103106819F,
                                      -0.638144732F,   -1.12708926F,    -0.000341512583F};
    vec a = vec_min(vec_splat(4), vec_abs(x));
    vec near = vec_fma(POLYNOMIAL(a * a, near_terms), a, a);
    vec far = 1 - exp_of_product(POLYNOMIAL(a, far_terms), vec_splat(1));
    return vec_with_sign(vec_if_less(a, vec_splat(1), near, far), x);
}

// x P(X < x) for a standard normal X. The tail is computed directly, as 1 + erf would cancel there.
AB_INLINE vec vec_gelu(vec x) {
    // P(X > a) exp(a^2 / 2) / t for t = 3 / (3 + a), a <= 14.5
    static const float terms[] = {-0.0224419832F, 0.128072217F, -0.268231213F, 0.215594932F, -0.0511464216F,
                                  0.119013116F,   0.112636559F, 0.133546367F,  0.132956445F};
    vec a = vec_min(vec_splat(15), vec_abs(x)), t = 3 / (3 + a);
    vec tail = POLYNOMIAL(t, terms) * t * exp_of_product(a * -0.5F, a);
    return x * vec_if_less(x, vec_splat(0), tail, 1 - tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
AB_INLINE vec vec_gelu_tanh(vec x) {
    const float linear = 1.59576912F, cubic = 0.0713548163F; // sqrt(8 / pi), and 0.044715 of it
    return x * vec_sigmoid(x * vec_fma(x * x, vec_splat(cubic), vec_splat(linear)));
}

AB_INLINE vec vec_relu(vec x) {
    return vec_max(vec_splat(0), x);
}

// `value`, or NaN where `x` is.
AB_INLINE vec vec_pass_nan(vec x, vec value) {
    return vec_if_less(vec_splat(-1), vec_abs(x), value, x);
}

#define DEFINE_MAP(name, formula)                                                                            \
    static void map_##name(const float *as, const float *bs, int64_t count, float *y) {                      \
        FOR_VECTORS(count, vec a = vec_load(as + at, n); vec b = vec_load(bs + at, n); (void)b;              \
                    vec_store(y + at, n, (formula)));                                                        \
    }

// X(opcode, formula in a and b)
#define VECTOR_OPCODES(X)                                                                                    \
    X(NEG, -a)                                                                                               \
    X(ABS, vec_abs(a))                                                                                       \
    X(RELU, vec_relu(a))                                                                                     \
    X(SQRT, vec_sqrt(a))                                                                                     \
    X(EXP, vec_exp(a))                                                                                       \
    X(TANH, vec_tanh(a))                                                                                     \
    X(ERF, vec_erf(a))                                                                                       \
    X(SIGMOID, vec_sigmoid(a))                                                                               \
    X(GELU, vec_gelu(a))                                                                                     \
    X(GELU_TANH, vec_gelu_tanh(a))                                                                           \
    X(ADD, a + b)                                                                                            \
    X(SUB, a - b)                                                                                            \
    X(MUL, (a) * (b))                                                                                        \
    X(DIV, a / b)                                                                                            \
    X(MIN, vec_pass_nan(a, vec_min(a, b)))                                                                   \
    X(MAX, vec_pass_nan(a, vec_max(a, b)))

VECTOR_OPCODES(DEFINE_MAP)
DEFINE_MAP(SILU, (a)*vec_sigmoid(a))

// An epilogue is in two parts. This one is done while the sum is in a register; `at` is its column.
AB_INLINE vec finish_sum(const ab_epilogue *epilogue, vec sum, int64_t row, int64_t at, int64_t count) {
    sum = vec_fma(sum, vec_splat(epilogue->scale),
                  epilogue->bias ? vec_load(epilogue->bias + at, count) : vec_splat(0));
    if (epilogue->addend)
        sum += vec_load(epilogue->addend + row * epilogue->addend_stride + at, count);
    return epilogue->activation == AB_ACTIVATION_RELU ? vec_relu(sum) : sum;
}

// And this one, which needs more registers than a tile leaves, just after it is stored.
AB_INLINE void finish_rows(const ab_epilogue *epilogue, float *y, int64_t stride, int64_t rows,
                           int64_t count) {
    static ab_map_function *const maps[] = {[AB_ACTIVATION_GELU] = map_GELU,
                                            [AB_ACTIVATION_GELU_TANH] = map_GELU_TANH,
                                            [AB_ACTIVATION_SILU] = map_SILU};
    ab_map_function *map = maps[epilogue->activation];
    for (int64_t i = 0; map && i < rows; i++)
        map(y + i * stride, y + i * stride, count, y + i * stride);
}

#endif
