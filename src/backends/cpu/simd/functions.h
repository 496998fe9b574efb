// Elementary functions, to a few units in the last place; all pass NaN on. The polynomials are Taylor's or
// else minimax fits of the stated function over the stated range, highest power first.
#ifndef AB_CPU_FUNCTIONS_H
#define AB_CPU_FUNCTIONS_H

#include <float.h>

#include "backends/cpu/simd/polynomial.h"
#include "backends/cpu/simd/vector.h"

// The first has so few digits that its product with an exponent is exact.
static const float ln2_high = 0x1.63p-1F, ln2_low = -2.12194440e-4F;

static const float log2_e = 1.44269504F;

// exp(r) for |r| <= ln(2) / 2, times a power of 2 that the compiler folds into the coefficients.
AB_INLINE vec scaled_exp_near_zero(vec r, float scale) {
    const float terms[] = {0.00138146F * scale,
                           0.00836871564F * scale,
                           0.041668389F * scale,
                           0.166665211F * scale,
                           0.49999994F * scale,
                           scale,
                           scale};
    return POLYNOMIAL(r, terms);
}

// exp(u * v) for -130 <= u * v <= 40. With a fused multiply-add the product is never rounded, which would
// cost as many units in the last place as it is large.
//
// The result is 2^(n + 64) times exp(r) / 2^64. In this range both factors are normal numbers, so the first
// is made by one shift, and their product underflows as it should.
AB_INLINE vec exp_of_product(vec u, vec v) {
    const float biased_rounder = rounder + 127 + 64;
    vec biased = vec_fma(u * v, vec_splat(log2_e), vec_splat(biased_rounder)), n = biased - biased_rounder;
    vec r = vec_fma(n, vec_splat(-ln2_low), vec_fma(u, v, n * -ln2_high));
    return scaled_exp_near_zero(r, 0x1p-64F) * (vec)((vec_bits)biased << 23);
}

// For x <= 0, as in a softmax.
AB_INLINE vec exp_of_negative(vec x) {
    return exp_of_product(vec_max(vec_splat(-110), x), vec_splat(1));
}

AB_INLINE vec vec_exp(vec x) {
    x = vec_min(vec_splat(89), vec_max(vec_splat(-110), x));
    vec n = vec_fma(x, vec_splat(log2_e), vec_splat(rounder)) - rounder;
    vec r = vec_fma(n, vec_splat(-ln2_low), vec_fma(n, vec_splat(-ln2_high), x));
    return vec_ldexp(scaled_exp_near_zero(r, 1), n);
}

AB_INLINE vec vec_sigmoid(vec x) {
    vec small = exp_of_negative(-vec_abs(x));
    return vec_if_less(x, vec_splat(0), small, vec_splat(1)) / (1 + small);
}

// x / (1 + exp(-x)), in half the operations that `vec_sigmoid` takes. Below -88.3 the power of 2 is infinite
// and the result is 0, in place of a number under 1e-36. The reduction takes ln(2) in one part, whose error
// shows only where the result is a tiny share of x.
AB_INLINE vec vec_silu(vec x) {
    const float biased_rounder = rounder + 127;
    vec t = vec_min(vec_splat(20), vec_max(vec_splat(-89), x));
    vec biased = vec_fma(t, vec_splat(-log2_e), vec_splat(biased_rounder));
    vec r = vec_fma(biased_rounder - biased, vec_splat(0.693147182F), -t);
    return x / vec_fma(scaled_exp_near_zero(r, 1), (vec)((vec_bits)biased << 23), vec_splat(1));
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

// With x = 2^n (1 + f) and s = f / (2 + f), log(1 + f) is 2 atanh(s), which is f - s (f - 2 s^2 / 3 - ...).
AB_INLINE vec vec_log(vec x) {
    static const float terms[] = {2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3}; // Taylor's
    const uint32_t root_half = 0x3F3504F3, one = 0x3F800000, fraction = 0x7FFFFF;
    const vec zero = vec_splat(0), least_normal = vec_splat(FLT_MIN);
    vec_bits bits = (vec_bits)vec_if_less(x, least_normal, x * 0x1p23F, x) + (one - root_half);
    vec n = (vec)((bits >> 23) + (vec_bits)vec_splat(rounder)) - (rounder + 127) -
            vec_if_less(x, least_normal, vec_splat(23), zero);
    vec f = (vec)((bits & fraction) + root_half) - 1, s = f / (2 + f), z = s * s;
    vec y = vec_fma(n, vec_splat(ln2_high), f - vec_fma(s, f - z * POLYNOMIAL(z, terms), n * -ln2_low));
    vec beyond = vec_if_less(x, zero, vec_splat(NAN), vec_splat(-INFINITY));
    return vec_if_less(x, vec_splat(INFINITY), vec_if_less(zero, x, y, beyond), x);
}

// sin(a + quarters * pi / 2) for 0 <= a < 2^16. The nearest multiple of pi / 2 is taken off in float64, and
// in two parts, since what is left may be tiny.
AB_INLINE vec sine_of_moderate(vec a, uint32_t quarters) {
    typedef double wide_vec __attribute__((vector_size(2 * sizeof(vec))));
    // Taylor's: (sin(r) / r - 1) / s and cos(r), for s = r^2
    static const float sine_terms[] = {1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6};
    static const float cosine_terms[] = {-1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1};
    const double quarter_high = 0x1.921FB544p0, quarter_low = 0x1.0B4611A626331p-34;
    vec rounded = vec_fma(a, vec_splat(0.636619772F), vec_splat(rounder));
    wide_vec n = __builtin_convertvector(rounded - rounder, wide_vec);
    vec r = __builtin_convertvector(__builtin_convertvector(a, wide_vec) - n * quarter_high - n * quarter_low,
                                    vec),
        s = r * r;
    vec_bits sine = (vec_bits)vec_fma(POLYNOMIAL(s, sine_terms) * s, r, r),
             cosine = (vec_bits)POLYNOMIAL(s, cosine_terms);
    vec_bits quadrant = (vec_bits)rounded + quarters, odd = -(quadrant & 1);
    return (vec)(((odd & cosine) | (~odd & sine)) ^ (quadrant << 30 & sign_bit));
}

// `y`, but with the C library's result in the lanes where the angle is not moderate.
AB_INLINE vec mend_wide_angles(vec x, vec y, float (*function)(float)) {
    vec is_wide = vec_if_less(vec_abs(x), vec_splat(0x1p16F), vec_splat(0), vec_splat(1));
    if (vec_peak(is_wide) == 0)
        return y;
    for (int lane = 0; lane < LANES; lane++)
        if (is_wide[lane] != 0)
            y[lane] = function(x[lane]);
    return y;
}

AB_INLINE vec vec_sin(vec x) {
    return mend_wide_angles(x, (vec)((vec_bits)sine_of_moderate(vec_abs(x), 0) ^ ((vec_bits)x & sign_bit)),
                            sinf);
}

AB_INLINE vec vec_cos(vec x) {
    return mend_wide_angles(x, sine_of_moderate(vec_abs(x), 1), cosf);
}

AB_INLINE vec vec_relu(vec x) {
    return vec_max(vec_splat(0), x);
}

AB_INLINE vec vec_leaky_relu(vec x, float slope) {
    return vec_if_less(x, vec_splat(0), x * slope, x);
}

AB_INLINE vec vec_clip(vec x, float low, float high) {
    return vec_min(vec_splat(high), vec_max(vec_splat(low), x));
}

AB_INLINE vec vec_hard_sigmoid(vec x, float slope, float offset) {
    return vec_clip(vec_fma(x, vec_splat(slope), vec_splat(offset)), 0, 1);
}

// `value`, or NaN where `x` is.
AB_INLINE vec vec_pass_nan(vec x, vec value) {
    return vec_if_less(vec_splat(-1), vec_abs(x), value, x);
}

// y = f(a, b), or f(a) if f takes one argument. y may be a or b.
typedef void map_function(const float *a, const float *b, int64_t count, float *y);

#define DEFINE_MAP(name, formula)                                                                            \
    static void map_##name(const float *as, const float *bs, int64_t count, float *y) {                      \
        FOR_VECTORS(count, vec a = vec_load(as + at, n); vec b = vec_load(bs + at, n); (void)b;              \
                    vec_store(y + at, n, (formula)));                                                        \
    }

// X(opcode, formula in a and b)
#define VECTOR_OPCODES(X)                                                                                    \
    X(ROUND, vec_round(a))                                                                                   \
    X(NEG, -a)                                                                                               \
    X(ABS, vec_abs(a))                                                                                       \
    X(RELU, vec_relu(a))                                                                                     \
    X(SQRT, vec_sqrt(a))                                                                                     \
    X(EXP, vec_exp(a))                                                                                       \
    X(LOG, vec_log(a))                                                                                       \
    X(SIN, vec_sin(a))                                                                                       \
    X(COS, vec_cos(a))                                                                                       \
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

#endif
