// Loops over one row: the parts of a softmax, a normalisation, and windows folded channel by channel.
#ifndef AB_CPU_ROWS_H
#define AB_CPU_ROWS_H

#include "backends/cpu/simd/functions.h"

static float peak(const float *x, int64_t count, float least) {
    vec peaks = vec_splat(least);
    FOR_VECTORS(count, peaks = vec_max(vec_keep(vec_load(x + at, n), n, least), peaks));
    return vec_peak(peaks);
}

static float exponentiate(const float *x, int64_t count, float shift, float *y) {
    vec sums = vec_splat(0);
    FOR_VECTORS(count, {
        vec power = vec_exp(vec_load(x + at, n) - shift);
        vec_store(y + at, n, power);
        sums += vec_keep(power, n, 0);
    });
    return vec_sum(sums);
}

static void rescale(const float *x, int64_t count, float shift, float factor, float offset, float *y) {
    FOR_VECTORS(count, vec_store(y + at, n,
                                 vec_fma(vec_load(x + at, n) - shift, vec_splat(factor), vec_splat(offset))));
}

// The variance is taken about the mean, in a pass of its own, so that a large mean does not cancel it away.
static void normalize(const ab_norm_row *given, float *y) {
    const ab_norm_row row = *given;
    vec sums = vec_splat(0), squares = vec_splat(0);
    FOR_VECTORS(row.count, {
        vec value = vec_load(row.x + at, n);
        if (row.residual)
            value += vec_load(row.residual + at, n);
        vec_store(y + at, n, value);
        sums += value;
    });
    float mean = row.params.root_mean_square ? 0 : vec_sum(sums) / (float)row.count;
    FOR_VECTORS(row.count, {
        vec deviation = vec_keep(vec_load(y + at, n) - mean, n, 0);
        squares = vec_fma(deviation, deviation, squares);
    });
    float factor = 1 / sqrtf(vec_sum(squares) / (float)row.count + row.params.epsilon);
    FOR_VECTORS(row.count, {
        vec scale = row.scale ? vec_load(row.scale + at, n) : vec_splat(1);
        vec bias = row.bias ? vec_load(row.bias + at, n) : vec_splat(0);
        vec_store(y + at, n, vec_fma((vec_load(y + at, n) - mean) * factor, scale, bias));
    });
}

typedef enum patch_fold { FOLD_MAX, FOLD_MEAN, FOLD_DOT } patch_fold;
enum { PATCH_VECTORS = 4 }; // independent chains, to hide each other's latency

// `vectors` vectors of channels from `at`, each of `n` lanes.
AB_INLINE void fold_channels(const ab_patch *patch, patch_fold fold, int64_t at, int vectors, int64_t n,
                             const ab_epilogue *epilogue, float *y) {
    vec totals[PATCH_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++)
        totals[v] = vec_splat(fold == FOLD_MAX ? -INFINITY : 0);
    for (int64_t i = 0; i < patch->rows; i++) {
        for (int64_t j = 0; j < patch->columns; j++) {
            const float *x = patch->x + i * patch->row_stride + j * patch->column_stride + at;
            int64_t tap = i * patch->weights_row_stride + j * patch->channels + at;
            UNROLL
            for (int64_t v = 0; v < vectors; v++) {
                vec value = vec_load(x + v * LANES, n);
                if (fold == FOLD_MAX)
                    totals[v] = vec_pass_nan(value, vec_max(value, totals[v]));
                else if (fold == FOLD_MEAN)
                    totals[v] += value;
                else
                    totals[v] = vec_fma(value, vec_load(patch->weights + tap + v * LANES, n), totals[v]);
            }
        }
    }
    UNROLL
    for (int64_t v = 0; v < vectors; v++, at += LANES)
        vec_store(y + at, n, fold == FOLD_MAX ? totals[v] : finish_sum(epilogue, totals[v], 0, at, n));
}

AB_INLINE void fold_patch(ab_patch patch, patch_fold fold, ab_epilogue epilogue, float *y) {
    const int64_t wide = (int64_t)PATCH_VECTORS * LANES;
    int64_t done = 0;
    for (; done + wide <= patch.channels; done += wide)
        fold_channels(&patch, fold, done, PATCH_VECTORS, LANES, &epilogue, y);
    FOR_VECTORS(patch.channels - done, fold_channels(&patch, fold, done + at, 1, n, &epilogue, y));
}

static void patch_max(const ab_patch *patch, float *y) {
    fold_patch(*patch, FOLD_MAX, (ab_epilogue){0}, y);
}

static void patch_mean(const ab_patch *patch, float divisor, float *y) {
    fold_patch(*patch, FOLD_MEAN, (ab_epilogue){.scale = 1 / divisor}, y);
}

static void patch_dot(const ab_patch *patch, const ab_epilogue *epilogue, float *y) {
    fold_patch(*patch, FOLD_DOT, *epilogue, y);
    finish_rows(epilogue, y, 0, 1, patch->channels);
}

#endif
