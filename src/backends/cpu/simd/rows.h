// Loops over one row: the parts of a softmax, and a normalisation.
#ifndef AB_CPU_ROWS_H
#define AB_CPU_ROWS_H

#include <string.h>

#include "backends/cpu/simd/functions.h"

static void fill_masked(const uint8_t *restrict keep, float fill, const float *restrict mask, int64_t count,
                        float *restrict x) {
    for (int64_t i = 0; i < count; i++) {
        float kept = x[i], filled = mask ? fill + mask[i] : fill;
        x[i] = keep[i] ? kept : filled;
    }
}

AB_INLINE bool is_masked_by(const uint8_t *keep, float fill, const float *mask, int64_t count, float limit) {
    int32_t is_visible = false;
    for (int64_t i = 0; i < count; i++)
        is_visible |= !((mask ? mask[i] : 0) + (keep && !keep[i] ? fill : 0) < limit);
    return !is_visible;
}

// The loop is vectorised only where the compiler knows which operands it has.
static bool is_masked(const uint8_t *keep, float fill, const float *mask, int64_t count, float limit) {
    if (keep && mask)
        return is_masked_by(keep, fill, mask, count, limit);
    if (keep)
        return is_masked_by(keep, fill, NULL, count, limit);
    return mask && is_masked_by(NULL, fill, mask, count, limit);
}

// Without their signs, floats are in the order of their bits, and NaN comes last.
static float magnitude(const float *x, int64_t count) {
    int32_t greatest = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, x + i, sizeof bits);
        bits &= INT32_MAX;
        greatest = bits > greatest ? bits : greatest;
    }
    float result;
    memcpy(&result, &greatest, sizeof result);
    return result;
}

static float peak(const float *x, int64_t count, float least) {
    vec even = vec_splat(least), odd = even; // two chains, to hide the latency
    for (const int pair = 2 * LANES; count >= pair; count -= pair, x += pair) {
        even = vec_max(vec_load(x, LANES), even);
        odd = vec_max(vec_load(x + LANES, LANES), odd);
    }
    FOR_VECTORS(count, even = vec_max(vec_keep(vec_load(x + at, n), n, least), even));
    return vec_peak(vec_max(even, odd));
}

static float exponentiate(const float *x, int64_t count, float shift, float *y) {
    vec sums = vec_splat(0);
    FOR_VECTORS(count, {
        vec power = exp_of_negative(vec_load(x + at, n) - shift);
        vec_store(y + at, n, power);
        sums += vec_keep(power, n, 0);
    });
    return vec_sum(sums);
}

// The peaks' terms are 1, and would swallow the others, so they are summed apart.
static float log_sum(const float *x, int64_t count, float peak) {
    const vec zero = vec_splat(0);
    vec others = zero, peaks = zero;
    FOR_VECTORS(count, {
        vec exponent = vec_load(x + at, n) - peak, power = vec_keep(exp_of_negative(exponent), n, 0);
        others += vec_if_less(exponent, zero, power, zero);
        peaks += vec_if_less(exponent, zero, zero, power);
    });
    return log1pf(vec_sum(peaks) - 1 + vec_sum(others));
}

static void rescale(const float *x, int64_t count, float shift, float factor, float offset, float *y) {
    FOR_VECTORS(count, vec_store(y + at, n,
                                 vec_fma(vec_load(x + at, n) - shift, vec_splat(factor), vec_splat(offset))));
}

// The sum of x - shift, or of its squares. Four chains of additions hide each other's latency.
AB_INLINE float moment(const float *x, int64_t count, float shift, bool squared) {
    enum { CHAINS = 4 };
    vec one = vec_splat(1), sums[CHAINS] = {0};
    for (; count >= (int64_t)CHAINS * LANES; count -= (int64_t)CHAINS * LANES) {
        AB_UNROLL
        for (int i = 0; i < CHAINS; i++, x += LANES) {
            vec term = vec_load(x, LANES) - shift;
            sums[i] = vec_fma(term, squared ? term : one, sums[i]);
        }
    }
    vec rest = vec_splat(0);
    FOR_VECTORS(count, {
        vec term = vec_keep(vec_load(x + at, n) - shift, n, 0);
        rest = vec_fma(term, squared ? term : one, rest);
    });
    return vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]) + rest);
}

// The variance is taken about the mean, in a pass of its own, so that a large mean does not cancel it away.
static void normalize(const ab_norm_row *given, float *y) {
    const ab_norm_row row = *given;
    const float *x = row.x;
    if (row.residual) {
        map_ADD(x, row.residual, row.count, y);
        x = y;
    }
    float mean = row.params.root_mean_square ? 0 : moment(x, row.count, 0, false) / (float)row.count;
    float factor = 1 / sqrtf(moment(x, row.count, mean, true) / (float)row.count + row.params.epsilon);
    FOR_VECTORS(row.count, {
        vec scale = row.scale ? vec_load(row.scale + at, n) : vec_splat(1);
        vec bias = row.bias ? vec_load(row.bias + at, n) : vec_splat(0);
        vec_store(y + at, n, vec_fma((vec_load(x + at, n) - mean) * factor, scale, bias));
    });
}

#endif
