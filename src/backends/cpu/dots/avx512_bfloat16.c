// AVX-512's dot product of bfloat16s, with sums in float32.
#include <immintrin.h>

#include "backends/cpu/dots/dots.h"

#define DOT_LANES 16
#define DOT_VECTORS 4
typedef uint32_t lanes __attribute__((vector_size(DOT_LANES * sizeof(uint32_t))));

AB_INLINE lanes dot_add(lanes sums, int32_t a, lanes b) {
    return (lanes)_mm512_dpbf16_ps((__m512)sums, (__m512bh)_mm512_set1_epi32(a), (__m512bh)b);
}

#include "backends/cpu/dots/tiles.h"

typedef __m512 vec;
#define vec_splat _mm512_set1_ps
#define vec_fma _mm512_fmadd_ps

#include "backends/cpu/simd/polynomial.h"

enum { HALF = 16, WHOLE = 2 * HALF }; // the floats in a vector, and the bfloat16s

// For the first `count` of a vector of bfloat16s.
AB_INLINE __mmask32 mask_of(int64_t count) {
    return count >= WHOLE ? ~0U : (1U << count) - 1;
}

// One half of those elements, from floats or from bfloat16s.

AB_INLINE __m512 load_half(const float *x, __mmask32 mask, int half) {
    return _mm512_maskz_loadu_ps((__mmask16)(mask >> half * HALF),
                                 (const void *)((uintptr_t)x + half * sizeof(__m512)));
}

AB_INLINE __m512 widen_half(__m512i bfloat16s, int half) {
    const __m256i own = half ? _mm512_extracti64x4_epi64(bfloat16s, 1) : _mm512_castsi512_si256(bfloat16s);
    return (__m512)_mm512_slli_epi32(_mm512_cvtepu16_epi32(own), 16);
}

AB_INLINE void narrow_vector(const float *x, __mmask32 mask, uint16_t *y) {
    _mm512_mask_storeu_epi16(y, mask,
                             (__m512i)_mm512_cvtne2ps_pbh(load_half(x, mask, 1), load_half(x, mask, 0)));
}

static void narrow(const float *x, int64_t count, void *bfloat16s) {
    uint16_t *y = bfloat16s;
    for (; count >= WHOLE; count -= WHOLE, x += WHOLE, y += WHOLE)
        narrow_vector(x, mask_of(WHOLE), y);
    if (count > 0)
        narrow_vector(x, mask_of(count), y);
}

static void interleave(const float *first, const float *second, int64_t columns, uint8_t *line,
                       int64_t panel_stride) {
    static const uint16_t alternately[WHOLE] = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                                8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    for (int64_t at = 0; at < columns; at += AB_DOT_COLUMNS, line += panel_stride) {
        const __mmask32 mask = mask_of(columns - at);
        const __m512 high = second ? load_half(second + at, mask, 0) : _mm512_setzero_ps();
        const __m512i both = (__m512i)_mm512_cvtne2ps_pbh(high, load_half(first + at, mask, 0));
        _mm512_storeu_si512(line, _mm512_permutexvar_epi16(_mm512_loadu_si512(alternately), both));
    }
}

// GELU in half the operations of float32's, by the fit of `gelu_for_halves` in CUDA's activation.cuh.
AB_INLINE __m512 gelu(__m512 x) {
    static const float log2_tail[] = {
        3.094571e-5F, -7.38573028e-4F, 7.94041529e-3F, -5.31441495e-2F, -0.458994508F, -1.15112758F, -1};
    static const float exp2_of_fraction[] = {0.00187623295F, 0.00899258403F, 0.0558236045F,
                                             0.24015453F,    0.693152968F,   0.999999927F};
    const __m512 size = _mm512_abs_ps(x), t = _mm512_min_ps(size, _mm512_set1_ps(8)),
                 power = POLYNOMIAL(t, log2_tail);
    const __m512 tail = _mm512_scalef_ps(POLYNOMIAL(power - _mm512_floor_ps(power), exp2_of_fraction), power);
    return _mm512_fnmadd_ps(t, tail, _mm512_fmadd_ps(size, _mm512_set1_ps(0.5F), x * 0.5F));
}

// The operands of `min` and `max` are in the order that passes NaN on.
AB_INLINE void finish_as(bool is_gelu, ab_epilogue epilogue, const uint16_t *residual, const float *sums,
                         int64_t rows, int64_t columns, uint16_t *c, int64_t c_stride) {
    const ab_clamp clamp = ab_clamp_of(&epilogue.params);
    const __m512 scale = _mm512_set1_ps(epilogue.scale), low = _mm512_set1_ps(clamp.low),
                 high = _mm512_set1_ps(clamp.high);
    for (int64_t at = 0; at < columns; at += WHOLE) {
        const __mmask32 mask = mask_of(columns - at);
        __m512 biases[2] = {0}, y[2];
        for (int half = 0; epilogue.bias && half < 2; half++)
            biases[half] = load_half(epilogue.bias + at, mask, half);
        for (int64_t i = 0; i < rows; i++) {
            const int64_t skip = i * epilogue.residual_stride + at;
            AB_UNROLL
            for (int half = 0; half < 2; half++) {
                __m512 x = _mm512_fmadd_ps(load_half(sums + i * AB_SUMS_WIDTH + at, mask, half), scale,
                                           biases[half]);
                if (residual)
                    x += widen_half(_mm512_maskz_loadu_epi16(mask, residual + skip), half);
                else if (epilogue.residual)
                    x += load_half(epilogue.residual + skip, mask, half);
                y[half] = is_gelu ? gelu(x) : _mm512_min_ps(high, _mm512_max_ps(low, x));
            }
            _mm512_mask_storeu_epi16(c + i * c_stride + at, mask, (__m512i)_mm512_cvtne2ps_pbh(y[1], y[0]));
        }
    }
}

static void finish(const ab_epilogue *epilogue, const uint16_t *residual, const float *sums, int64_t rows,
                   int64_t columns, uint16_t *c, int64_t c_stride) {
    if (epilogue->params.activation == AB_ACTIVATION_GELU)
        finish_as(true, *epilogue, residual, sums, rows, columns, c, c_stride);
    else
        finish_as(false, *epilogue, residual, sums, rows, columns, c, c_stride);
}

const ab_bfloat16_routines ab_bfloat16_avx512 = {narrow, interleave, finish};
const ab_dots ab_dots_avx512_bfloat16 = {
    AB_DOT_BFLOAT16, AB_MOST_DOT_ROWS, 1, 1, .multiply = multiply, .bfloat16 = &ab_bfloat16_avx512};
