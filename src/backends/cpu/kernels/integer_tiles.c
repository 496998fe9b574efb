#include "backends/cpu/kernels/integer_tiles.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { ROWS = AB_INTEGER_TILE_ROWS, WIDTH = AB_INTEGER_PANEL_WIDTH };

void ab_integer_pack(const ab_layout *b, const int8_t *data, int8_t *packed) {
    int down = b->rank - 2, across = down + 1;
    int64_t depth = b->dims[down], columns = b->dims[across],
            panel_bytes = ab_integer_packed_bytes(depth, WIDTH);
    memset(packed, 0, (size_t)ab_integer_packed_bytes(depth, columns));
    for (int64_t k = 0; k < depth; k++)
        for (int64_t n = 0; n < columns; n++)
            packed[n / WIDTH * panel_bytes + (k / 2 * WIDTH + n % WIDTH) * 2 + k % 2] =
                data[k * b->strides[down] + n * b->strides[across]];
}

// Adds the terms from number `first` on.
static void add_terms(const int16_t *const *rows, const int8_t *panel, int64_t first, int64_t depth,
                      ab_integer_tile *tile) {
    for (int64_t k = first; k < depth; k++) {
        int16_t b[WIDTH];
        for (int64_t n = 0; n < WIDTH; n++)
            b[n] = (int16_t)panel[(k / 2 * WIDTH + n) * 2 + k % 2];
        for (int row = 0; row < ROWS; row++)
            for (int n = 0; n < WIDTH; n++)
                tile->sums[row][n] += (uint32_t)(rows[row][k] * b[n]);
    }
}

static void multiply_portably(const int16_t *const *rows, const int8_t *panel, int64_t depth,
                              ab_integer_tile *tile) {
    *tile = (ab_integer_tile){0};
    add_terms(rows, panel, 0, depth, tile);
}

#ifdef __x86_64__

static inline int32_t pair_at(const int16_t *row, int64_t k) {
    int32_t pair;
    memcpy(&pair, row + k, sizeof pair);
    return pair;
}

static inline void fetch_next_panel(const int8_t *panel, int64_t depth, int64_t k) {
    __builtin_prefetch((const void *)((uintptr_t)(panel + depth * WIDTH) + k * WIDTH), 0, 2);
}

// The factors are widened to 16 bits, because the instruction that takes 8 saturates.
__attribute__((target("avx2"))) static void multiply_avx2(const int16_t *const *rows, const int8_t *panel,
                                                          int64_t depth, ab_integer_tile *tile) {
    __m256i sums[ROWS][2] = {0};
    for (int64_t k = 0; k + 1 < depth; k += 2) {
        const __m128i *pairs = (const __m128i *)(panel + k * WIDTH);
        fetch_next_panel(panel, depth, k);
        __m256i left = _mm256_cvtepi8_epi16(_mm_loadu_si128(pairs));
        __m256i right = _mm256_cvtepi8_epi16(_mm_loadu_si128(pairs + 1));
#pragma GCC unroll 8
        for (int row = 0; row < ROWS; row++) {
            __m256i a = _mm256_set1_epi32(pair_at(rows[row], k));
            sums[row][0] = _mm256_add_epi32(sums[row][0], _mm256_madd_epi16(a, left));
            sums[row][1] = _mm256_add_epi32(sums[row][1], _mm256_madd_epi16(a, right));
        }
    }
#pragma GCC unroll 8
    for (int row = 0; row < ROWS; row++) {
        _mm256_storeu_si256((__m256i *)tile->sums[row], sums[row][0]);
        _mm256_storeu_si256((__m256i *)tile->sums[row] + 1, sums[row][1]);
    }
    _mm256_zeroupper(); // which compilers leave out before a tail call
    add_terms(rows, panel, depth & -2, depth, tile);
}

// One instruction multiplies and adds. Each row has two sums, so that neither waits for its last step.
__attribute__((target("avx512bw,avx512vnni"))) static void
multiply_vnni(const int16_t *const *rows, const int8_t *panel, int64_t depth, ab_integer_tile *tile) {
    typedef int32_t lanes __attribute__((vector_size(64))); // as __m512i, GCC would copy them at every step
    lanes sums[ROWS][2] = {0};
    for (int64_t k = 0; k + 3 < depth; k += 4) {
        const __m256i *pairs = (const __m256i *)(panel + k * WIDTH);
        fetch_next_panel(panel, depth, k);
        __m512i first = _mm512_cvtepi8_epi16(_mm256_loadu_si256(pairs));
        __m512i second = _mm512_cvtepi8_epi16(_mm256_loadu_si256(pairs + 1));
#pragma GCC unroll 8
        for (int row = 0; row < ROWS; row++) {
            sums[row][0] = (lanes)_mm512_dpwssd_epi32((__m512i)sums[row][0], first,
                                                      _mm512_set1_epi32(pair_at(rows[row], k)));
            sums[row][1] = (lanes)_mm512_dpwssd_epi32((__m512i)sums[row][1], second,
                                                      _mm512_set1_epi32(pair_at(rows[row], k + 2)));
        }
    }
#pragma GCC unroll 8
    for (int row = 0; row < ROWS; row++)
        _mm512_storeu_si512(tile->sums[row], _mm512_add_epi32((__m512i)sums[row][0], (__m512i)sums[row][1]));
    _mm256_zeroupper();
    add_terms(rows, panel, depth & -4, depth, tile);
}

#endif

ab_integer_multiply *ab_integer_multiply_for(const ab_simd *simd) {
#ifdef __x86_64__
    if (simd == &ab_simd_avx512 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni"))
        return multiply_vnni;
    if (simd != &ab_simd_portable)
        return multiply_avx2;
#endif
    (void)simd;
    return multiply_portably;
}
