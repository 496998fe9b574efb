// AVX2 with FMA: 16 registers of 8 lanes.
#include <immintrin.h>

#include "backends/cpu/simd/simd.h"

#define SIMD_TABLE ab_simd_avx2
#define TILE_VECTORS 2
enum { LANES = 8 };
typedef __m256 vec;

#define vec_splat _mm256_set1_ps
#define vec_fma _mm256_fmadd_ps
#define vec_min _mm256_min_ps
#define vec_max _mm256_max_ps
#define vec_sqrt _mm256_sqrt_ps
#define vec_round(x) _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT)

AB_INLINE __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

AB_INLINE vec vec_load_part(const float *from, int count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}

// AMD's processors before Zen 4 take dozens of cycles over a masked store.
AB_INLINE void vec_store_part(float *to, int count, vec value) {
    __m128 rest = _mm256_castps256_ps128(value);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(value, 1);
    }
    if (count & 2) {
        _mm_storeu_si64(to + (count & 4), _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1)
        _mm_store_ss(to + (count & 6), rest);
}

AB_INLINE vec vec_load_bytes(const uint8_t *from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}

AB_INLINE void vec_store_bytes(uint8_t *to, vec value) {
    __m256i halves = _mm256_shuffle_epi8(_mm256_castps_si256(value), _mm256_set1_epi32(0x0C080400));
    _mm_storeu_si64(to,
                    _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

#define HAS_BYTES_OF_FOUR
AB_INLINE void vec_store_bytes_of_four(uint8_t *to, const vec *values) {
    __m256i low[4];
    AB_UNROLL
    for (int i = 0; i < 4; i++)
        low[i] = _mm256_shuffle_epi8(_mm256_castps_si256(values[i]), _mm256_set1_epi32(0x0C080400));
    __m256i halves = _mm256_blend_epi32(_mm256_blend_epi32(low[0], low[1], 0x22),
                                        _mm256_blend_epi32(low[2], low[3], 0x88), 0xCC);
    _mm256_storeu_si256((__m256i *)to,
                        _mm256_permutevar8x32_epi32(halves, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

AB_INLINE vec vec_if_less(vec a, vec b, vec x, vec y) {
    return _mm256_blendv_ps(y, x, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

AB_INLINE float vec_sum(vec x) {
    __m128 sums = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    sums += _mm_movehl_ps(sums, sums);
    return sums[0] + sums[1];
}

AB_INLINE float vec_peak(vec x) {
    __m128 peaks = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    peaks = _mm_max_ps(peaks, _mm_movehl_ps(peaks, peaks));
    return _mm_max_ss(peaks, _mm_movehdup_ps(peaks))[0];
}

#include "backends/cpu/simd/routines.h"
