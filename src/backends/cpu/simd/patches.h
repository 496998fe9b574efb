// Pooling and depthwise convolution, which reduce a window channel by channel. A tile is a few neighbouring
// pixels, whose independent sums hide each other's latency and share each load of the weights.
#ifndef AB_CPU_PATCHES_H
#define AB_CPU_PATCHES_H

#include "backends/cpu/simd/epilogue.h"

typedef enum patch_fold { FOLD_MAX, FOLD_MEAN, FOLD_DOT } patch_fold;
enum { PATCH_PIXELS = 4, SLIDING_PIXELS = 6, MOST_SLIDING_TAPS = 7 };

AB_INLINE vec fold_tap(patch_fold fold, vec total, vec value, vec weight) {
    if (fold == FOLD_MAX)
        return vec_pass_nan(value, vec_max(value, total));
    if (fold == FOLD_MEAN)
        return total + value;
    return vec_fma(value, weight, total);
}

// `rows` pixels from number `first`, by `vectors` vectors of `n` channels from `at`.
AB_INLINE void fold_tile(const ab_patch *patch, patch_fold fold, const ab_epilogue *epilogue, int64_t first,
                         int rows, int64_t at, int vectors, int64_t n, float *y) {
    tile_accumulators totals;
    FOR_TILE(i, j) {
        totals[i][j] = vec_splat(fold == FOLD_MAX ? -INFINITY : 0);
    }
    for (int64_t down = 0; down < patch->rows; down++) {
        int64_t source = first * patch->pixel_stride + down * patch->row_stride + at;
        int64_t tap = down * patch->weights_row_stride + at;
        for (int64_t left = patch->columns; left > 0; left--, source += patch->column_stride) {
            for (int64_t input = 0; input < patch->depth; input++, tap += patch->channels) {
                const float *x = patch->x + source + input * patch->channels;
                FOR_TILE(i, j) {
                    vec value = vec_load(x + i * patch->pixel_stride + j * LANES, n);
                    vec weight = fold == FOLD_DOT ? vec_load(patch->weights + tap + j * LANES, n) : value;
                    totals[i][j] = fold_tap(fold, totals[i][j], value, weight);
                }
            }
        }
    }
    if (fold == FOLD_DOT)
        finish_accumulators(epilogue, first, at, n, rows, vectors, totals);
    FOR_TILE(i, j) {
        if (fold == FOLD_MEAN) // a reciprocal would miss whole numbers
            totals[i][j] /= patch->divisor;
        vec_store(y + (first + i) * patch->channels + at + j * LANES, n, totals[i][j]);
    }
}

AB_INLINE void fold_pixels(const ab_patch *patch, patch_fold fold, const ab_epilogue *epilogue, int64_t first,
                           int rows, float *y) {
    // A lone pixel, as at an image's edge, gets its independent sums from more channels instead.
    const int vectors = rows == 1 ? MOST_VECTORS : TILE_VECTORS;
    int64_t done = 0;
    for (const int width = vectors * LANES; done + width <= patch->channels; done += width)
        fold_tile(patch, fold, epilogue, first, rows, done, vectors, LANES, y);
    FOR_VECTORS(patch->channels - done, fold_tile(patch, fold, epilogue, first, rows, done + at, 1, n, y));
}

// A depth of 1 is passed as a constant, which removes a loop.
AB_INLINE void fold_patches(ab_patch patch, int64_t depth, patch_fold fold, ab_epilogue epilogue, float *y) {
    patch.depth = depth;
    int64_t done = 0;
    for (; done + PATCH_PIXELS <= patch.pixels; done += PATCH_PIXELS)
        fold_pixels(&patch, fold, &epilogue, done, PATCH_PIXELS, y);
    for (; done < patch.pixels; done++)
        fold_pixels(&patch, fold, &epilogue, done, 1, y);
}

static void patch_max(const ab_patch *patch, float *y) {
    fold_patches(*patch, 1, FOLD_MAX, (ab_epilogue){0}, y);
}

static void patch_mean(const ab_patch *patch, float *y) {
    fold_patches(*patch, 1, FOLD_MEAN, (ab_epilogue){0}, y);
}

// Neighbouring windows of a depthwise convolution overlap. With a row's weights in registers, each element of
// the image is loaded once for all the windows that have it. A sum's terms keep the order of `fold_tile`.
AB_INLINE void slide_tile(const ab_patch *patch, const ab_epilogue *epilogue, int taps, int rows,
                          int64_t first, int64_t at, float *y) {
    const int vectors = 1;
    const int64_t n = LANES;
    tile_accumulators totals;
    FOR_TILE(i, j) {
        totals[i][j] = vec_splat(0);
    }
    for (int64_t down = 0; down < patch->rows; down++) {
        const float *x = patch->x + first * patch->pixel_stride + down * patch->row_stride + at;
        const float *tap = patch->weights + down * patch->weights_row_stride + at;
        vec weights[MOST_SLIDING_TAPS];
        AB_UNROLL
        for (int k = 0; k < taps; k++, tap += patch->channels)
            weights[k] = vec_load(tap, n);
        AB_UNROLL
        for (int column = 0; column < rows - 1 + taps; column++, x += patch->column_stride) {
            vec value = vec_load(x, n);
            AB_UNROLL
            for (int i = 0; i < rows; i++)
                if (column >= i && column - i < taps)
                    totals[i][0] = vec_fma(value, weights[column - i], totals[i][0]);
        }
    }
    finish_accumulators(epilogue, first, at, n, rows, vectors, totals);
    FOR_TILE(i, j) {
        vec_store(y + (first + i) * patch->channels + at, n, totals[i][j]);
    }
}

// The last tile of pixels, or of channels, may overlap the one before it, and compute some results again.
AB_INLINE void slide_patch(ab_patch patch, ab_epilogue epilogue, int taps, float *y) {
    int64_t done = 0;
    for (; patch.pixels >= SLIDING_PIXELS && patch.pixels - done > PATCH_PIXELS; done += SLIDING_PIXELS)
        for (int64_t at = 0; at < patch.channels; at += LANES)
            slide_tile(&patch, &epilogue, taps, SLIDING_PIXELS, ab_min(done, patch.pixels - SLIDING_PIXELS),
                       ab_min(at, patch.channels - LANES), y);
    for (; done < patch.pixels; done += PATCH_PIXELS)
        for (int64_t at = 0; at < patch.channels; at += LANES)
            slide_tile(&patch, &epilogue, taps, PATCH_PIXELS, ab_min(done, patch.pixels - PATCH_PIXELS),
                       ab_min(at, patch.channels - LANES), y);
}

// It returns false unless the patch has one of the usual windows, and at least a vector of channels.
static bool slide(const ab_patch *patch, const ab_epilogue *epilogue, float *y) {
    if (patch->pixels < PATCH_PIXELS || patch->channels < LANES ||
        patch->pixel_stride != patch->column_stride)
        return false;
    switch (patch->columns) {
    case 3: slide_patch(*patch, *epilogue, 3, y); return true;
    case 5: slide_patch(*patch, *epilogue, 5, y); return true;
    case 7: slide_patch(*patch, *epilogue, 7, y); return true;
    default: return false;
    }
}

static void patch_dot(const ab_patch *patch, const ab_epilogue *epilogue, float *y) {
    if (patch->depth != 1)
        fold_patches(*patch, patch->depth, FOLD_DOT, *epilogue, y);
    else if (!slide(patch, epilogue, y))
        fold_patches(*patch, 1, FOLD_DOT, *epilogue, y);
    finish_rows(epilogue, 0, y, patch->channels, patch->pixels, patch->channels);
}

#endif
