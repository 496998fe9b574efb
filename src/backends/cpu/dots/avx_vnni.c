// AVX-VNNI, for processors that have the dot product of bytes without AVX-512.
#include <immintrin.h>

#include "backends/cpu/dots/dots.h"

#define DOT_LANES 8
#define DOT_VECTORS 2
typedef uint32_t lanes __attribute__((vector_size(DOT_LANES * sizeof(uint32_t))));

AB_INLINE lanes dot_add(lanes sums, int32_t a, lanes b) {
    return (lanes)_mm256_dpbusd_avx_epi32((__m256i)sums, _mm256_set1_epi32(a), (__m256i)b);
}

#include "backends/cpu/dots/tiles.h"

const ab_dots ab_dots_avx_vnni = {AB_DOT_UNSIGNED, AB_MOST_DOT_ROWS, 1, 1, .multiply = multiply};
