// The input and output transforms of Winograd's F(2x2, 3x3), across channels. Each is a one-dimensional
// transform of the columns, and then of the rows.
#ifndef AB_CPU_TRANSFORMS_H
#define AB_CPU_TRANSFORMS_H

#include "backends/cpu/simd/epilogue.h"

// Both work in place, on four values `step` apart.
AB_INLINE void spread_line(vec *d, int64_t step) {
    vec d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step];
    d[0] = d0 - d2;
    d[step] = d1 + d2;
    d[2 * step] = d2 - d1;
    d[3 * step] = d1 - d3;
}

AB_INLINE void collect_line(vec *m, int64_t step) {
    m[0] = m[0] + m[step] + m[2 * step];
    m[step] = m[step] - m[2 * step] - m[3 * step];
}

AB_INLINE void spread_vector(const float *const *taps, int64_t tap_stride, int64_t at, int64_t n,
                             float *terms, int64_t stride) {
    vec d[16];
    AB_UNROLL
    for (int64_t i = 0; i < 16; i++)
        d[i] = vec_load(taps[i * tap_stride] + at, n);
    AB_UNROLL
    for (int64_t i = 0; i < 4; i++)
        spread_line(d + i, 4);
    AB_UNROLL
    for (int64_t i = 0; i < 4; i++)
        spread_line(d + 4 * i, 1);
    AB_UNROLL
    for (int64_t i = 0; i < 16; i++)
        vec_store(terms + i * stride + at, n, d[i]);
}

static void winograd_spread(const float *const *taps, int64_t tap_stride, int64_t channels, float *terms,
                            int64_t stride) {
    FOR_VECTORS(channels, spread_vector(taps, tap_stride, at, n, terms, stride));
}

static void winograd_collect(const float *terms, int64_t stride, int64_t channels, const ab_epilogue *given,
                             const int64_t *pixels, float *y, int64_t y_stride) {
    const ab_epilogue epilogue = *given;
    for (int64_t at = 0; at < channels; at += LANES) {
        vec m[16];
        AB_UNROLL
        for (int64_t i = 0; i < 16; i++)
            m[i] = vec_load(terms + i * stride + at, LANES);
        AB_UNROLL
        for (int64_t i = 0; i < 4; i++)
            collect_line(m + i, 4);
        collect_line(m, 1);
        collect_line(m + 4, 1);
        AB_UNROLL
        for (int64_t i = 0; i < 4; i++)
            if (pixels[i] >= 0)
                vec_store(y + pixels[i] * y_stride + at, channels - at,
                          finish_sum(&epilogue, m[i / 2 * 4 + i % 2], pixels[i], at, channels - at));
    }
    for (int64_t i = 0; i < 4; i++)
        if (pixels[i] >= 0)
            finish_rows(&epilogue, pixels[i], y + pixels[i] * y_stride, 0, 1, channels);
}

#endif
