// AVX-512F: 32 registers of 16 lanes.
#include <immintrin.h>

#include "backends/cpu/simd/simd.h"

#define SIMD_TABLE ab_simd_avx512
#define TILE_VECTORS 4
enum { LANES = 16 };
typedef __m512 vec;

#define vec_splat _mm512_set1_ps
#define vec_fma _mm512_fmadd_ps
#define vec_min _mm512_min_ps
#define vec_max _mm512_max_ps
#define vec_sqrt _mm512_sqrt_ps
#define vec_round(x) _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT)
#define vec_sum _mm512_reduce_add_ps
#define vec_peak _mm512_reduce_max_ps
#define vec_ldexp _mm512_scalef_ps
#define HAS_LDEXP

AB_INLINE vec vec_load_part(const float *from, int count) {
    return _mm512_maskz_loadu_ps((1U << count) - 1, from);
}

AB_INLINE void vec_store_part(float *to, int count, vec value) {
    _mm512_mask_storeu_ps(to, (1U << count) - 1, value);
}

AB_INLINE vec vec_load_bytes(const uint8_t *from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from)));
}

AB_INLINE void vec_store_bytes(uint8_t *to, vec value) {
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8(_mm512_castps_si512(value)));
}

AB_INLINE vec vec_if_less(vec a, vec b, vec x, vec y) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), y, x);
}

#include "backends/cpu/simd/routines.h"
