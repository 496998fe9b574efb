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

void ab_narrow_to_bfloat16(const float *x, int64_t count, void *bfloat16s) {
    enum { HALF = 16, WHOLE = 2 * HALF };
    uint16_t *y = bfloat16s;
    for (; count >= WHOLE; count -= WHOLE, x += WHOLE, y += WHOLE)
        _mm512_storeu_si512(y, (__m512i)_mm512_cvtne2ps_pbh(_mm512_loadu_ps(x + HALF), _mm512_loadu_ps(x)));
    if (count == 0)
        return;
    __mmask32 rest = (1U << count) - 1;
    __m512 high = count > HALF ? _mm512_maskz_loadu_ps(rest >> HALF, x + HALF) : _mm512_setzero_ps();
    _mm512_mask_storeu_epi16(y, rest, (__m512i)_mm512_cvtne2ps_pbh(high, _mm512_maskz_loadu_ps(rest, x)));
}

const ab_dots ab_dots_avx512_bfloat16 = {
    AB_DOT_BFLOAT16, AB_MOST_DOT_ROWS, 1, 1, .multiply = multiply, .narrow = ab_narrow_to_bfloat16};
