// AVX-512's dot product of unsigned and signed bytes, which does not saturate.
#include <immintrin.h>

#include "backends/cpu/dots/dots.h"

#define DOT_LANES 16
#define DOT_VECTORS 4
typedef uint32_t lanes __attribute__((vector_size(DOT_LANES * sizeof(uint32_t))));

AB_INLINE lanes dot_add(lanes sums, int32_t a, lanes b) {
    return (lanes)_mm512_dpbusd_epi32((__m512i)sums, _mm512_set1_epi32(a), (__m512i)b);
}

#include "backends/cpu/dots/tiles.h"

const ab_dots ab_dots_avx512_vnni = {AB_DOT_UNSIGNED, AB_MOST_DOT_ROWS, 1, 1, .multiply = multiply};
