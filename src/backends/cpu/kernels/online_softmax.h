// The softmax of one query whose scores come a block at a time. Its weights are relative to the peak so far.
#ifndef AB_CPU_ONLINE_SOFTMAX_H
#define AB_CPU_ONLINE_SOFTMAX_H

#include <math.h>
#include <string.h>

#include "backends/cpu/kernels/kernel.h"

typedef struct ab_online_softmax {
    float peak, total; // -infinity and 0 to begin with
} ab_online_softmax;

// Raises the peak, and brings the weighted sums so far to the same footing. `width` is 0 if there are none
// yet.
static inline void ab_softmax_raise(const ab_simd *simd, ab_online_softmax *softmax, float peak, float *sums,
                                    int64_t width) {
    if (width > 0 && peak > softmax->peak) {
        float factor = expf(softmax->peak - peak);
        simd->rescale(sums, width, 0, factor, 0, sums);
        softmax->total *= factor;
    }
    softmax->peak = peak;
}

// Turns scores that are at most the peak into weights.
static inline void ab_softmax_weigh(const ab_simd *simd, ab_online_softmax *softmax, ab_softmax_guard guard,
                                    float *scores, int64_t count) {
    // While every score is -infinity, the weights must come out as 0 and not NaN.
    softmax->total +=
        simd->exponentiate(scores, count, softmax->peak == -INFINITY ? 0 : softmax->peak, scores);
    // Weights of 0 still meet the values, since a NaN among those must come through.
    if (isnan(softmax->total) && guard == AB_GUARD_ALL_NAN_ROWS)
        memset(scores, 0, (size_t)count * sizeof(float));
}

// What the weighted sums are finally multiplied by.
static inline float ab_softmax_normalizer(const ab_online_softmax *softmax, ab_softmax_guard guard,
                                          int64_t key_count) {
    bool zeroes = softmax->total == 0 ? guard != AB_GUARD_NONE || key_count == 0
                                      : isnan(softmax->total) && guard == AB_GUARD_ALL_NAN_ROWS;
    return zeroes ? 0 : 1 / softmax->total;
}

#endif
