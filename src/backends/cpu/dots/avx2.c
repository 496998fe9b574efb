// AVX2. Its instruction for bytes saturates, so the factors are widened to 16 bits: the even ones, then the
// odd.
#include <immintrin.h>

#include "backends/cpu/dots/dots.h"

#define DOT_LANES 8
#define DOT_VECTORS 2
#define DOT_PARTS 2
typedef uint32_t lanes __attribute__((vector_size(DOT_LANES * sizeof(uint32_t))));

AB_INLINE lanes dot_operand(lanes b, int part) {
    return (lanes)_mm256_srai_epi16(part == 0 ? _mm256_slli_epi16((__m256i)b, 8) : (__m256i)b, 8);
}

AB_INLINE lanes dot_add(lanes sums, int32_t a, lanes b) {
    sums += (lanes)_mm256_madd_epi16(_mm256_set1_epi32(a), (__m256i)b);
    __asm__("" : "+x"(sums)); // or the compiler regroups the sums, and runs out of registers
    return sums;
}

#include "backends/cpu/dots/tiles.h"

const ab_dots ab_dots_avx2 = {AB_DOT_WIDENED, AB_MOST_DOT_ROWS, 1, 1, .multiply = multiply};
