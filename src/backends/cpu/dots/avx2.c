// AVX2, which has no exact dot product of bytes. avx2_rows.h explains the two ways around that.
#include <immintrin.h>

#include "backends/cpu/dots/avx2_rows.h"

#define DOT_LANES 8
#define DOT_VECTORS 2
#define DOT_PARTS 2
typedef uint32_t lanes __attribute__((vector_size(DOT_LANES * sizeof(uint32_t))));
typedef uint16_t words __attribute__((vector_size(sizeof(lanes))));

// B's even bytes, and then its odd ones, in 16 bits.
AB_INLINE lanes dot_operand(lanes b, int part) {
    return (lanes)_mm256_srai_epi16(part == 0 ? _mm256_slli_epi16((__m256i)b, 8) : (__m256i)b, 8);
}

AB_INLINE lanes dot_add(lanes sums, int32_t a, lanes b) {
    sums += (lanes)_mm256_madd_epi16(_mm256_set1_epi32(a), (__m256i)b);
    __asm__("" : "+x"(sums)); // or the compiler regroups the sums, and runs out of registers
    return sums;
}

#include "backends/cpu/dots/tiles.h"

typedef struct periodic_block {
    ab_dot_block block; // first, since a tile's function gets only its address
    const ab_avx2_rows *rows;
} periodic_block;

typedef __m256i short_sums[TILE_ROWS][DOT_VECTORS];

AB_INLINE void add_step(dot_tile *at, int64_t a_stride, int rows, bool is_signed, bool opens,
                        short_sums sums) {
    const int vectors = DOT_VECTORS;
    __m256i b[DOT_VECTORS];
    AB_UNROLL
    for (int j = 0; j < vectors; j++)
        b[j] = (__m256i)load(at->b + j * sizeof(lanes)) ^ _mm256_set1_epi8(is_signed ? INT8_MIN : 0);
    FOR_TILE(i, j) {
        const __m256i a = _mm256_set1_epi32(load_step(at->a + i * a_stride)),
                      products = is_signed ? _mm256_maddubs_epi16(b[j], a) : _mm256_maddubs_epi16(a, b[j]);
        sums[i][j] = opens ? products : _mm256_add_epi16(sums[i][j], products);
        __asm__("" : "+x"(sums[i][j])); // as in `dot_add`
    }
    __builtin_prefetch((const void *)at->upcoming, 0, 2);
    at->a += AB_STEP_BYTES;
    at->b += AB_DOT_LINE;
    at->upcoming += at->upcoming_step;
}

// The 16-bit sums fill the registers, so the 32-bit ones stay in memory.
AB_INLINE void add_period(dot_tile *at, int64_t a_stride, int rows, int period, bool is_signed) {
    const int vectors = DOT_VECTORS;
    short_sums sums;
    AB_UNROLL
    for (int step = 0; step < period; step++)
        add_step(at, a_stride, rows, is_signed, step == 0, sums);
    FOR_TILE(i, j) {
        uint32_t *to = at->sums + i * AB_SUMS_WIDTH + j * DOT_LANES;
        const lanes sum = load(to) + (lanes)_mm256_madd_epi16(sums[i][j], _mm256_set1_epi16(1));
        memcpy(to, &sum, sizeof sum);
    }
    __asm__("" ::: "memory"); // or the compiler tries to keep both in registers
}

AB_INLINE void multiply_periods(const periodic_block *self, dot_tile at, int rows, bool is_signed) {
    const int vectors = DOT_VECTORS, period = self->rows->period;
    const int64_t a_stride = self->block.a_stride;
    const uint32_t *starts = self->rows->starts + at.row;
    const bool resumes = self->block.resumes;
    int64_t left = self->block.steps;
    FOR_TILE(i, j) {
        uint32_t *to = at.sums + i * AB_SUMS_WIDTH + j * DOT_LANES;
        const lanes sum = (resumes ? load(to) : (lanes){0}) + (is_signed ? starts[i] : 0);
        memcpy(to, &sum, sizeof sum);
    }
    // The last few steps lie within one period, and so may be summed in shorter ones.
    for (; period == 8 && left >= 8; left -= 8)
        add_period(&at, a_stride, rows, 8, is_signed);
    for (; period >= 4 && left >= 4; left -= 4)
        add_period(&at, a_stride, rows, 4, is_signed);
    for (; left >= 2; left -= 2)
        add_period(&at, a_stride, rows, 2, is_signed);
    if (left > 0)
        add_period(&at, a_stride, rows, 1, is_signed);
}

#define DEFINE_PERIODIC_TILE(rows, is_signed)                                                                \
    static void periodic_tile_##rows##_##is_signed(const ab_dot_block *block, const dot_tile *place) {       \
        multiply_periods((const periodic_block *)block, *place, rows, is_signed);                            \
    }
FOR_TILE_HEIGHTS(DEFINE_PERIODIC_TILE, 0)
FOR_TILE_HEIGHTS(DEFINE_PERIODIC_TILE, 1)

#define NAME_PERIODIC_TILE(rows, is_signed)                                                                  \
    [is_signed][DOT_VECTORS - 1][(rows)-1] = periodic_tile_##rows##_##is_signed,
static const dot_tile_table periodic_tiles[2] = {FOR_TILE_HEIGHTS(NAME_PERIODIC_TILE, 0)
                                                     FOR_TILE_HEIGHTS(NAME_PERIODIC_TILE, 1)};

static void add_outliers(const ab_dot_block *given, const ab_avx2_rows *rows) {
    const ab_dot_block block = *given; // which no store can now change
    for (const ab_outlier *outlier = rows->outliers, *end = outlier + rows->outlier_count; outlier < end;
         outlier++) {
        const words bytes = (words)_mm256_set1_epi32((int32_t)outlier->bytes),
                    zero = (words)_mm256_set1_epi16(outlier->zero);
        const __m256i even = (__m256i)((bytes & UINT8_MAX) - zero), odd = (__m256i)((bytes >> 8) - zero);
        const uint8_t *b = block.b + (int64_t)outlier->step * AB_DOT_LINE;
        uint32_t *to = block.sums[outlier->row];
        for (int64_t panel = 0; panel < block.panels; panel++, b += block.panel_stride) {
            AB_UNROLL
            for (int j = 0; j < PANEL_VECTORS; j++, to += DOT_LANES) {
                const lanes weights = load(b + j * sizeof(lanes)),
                            sum = load(to) +
                                  (lanes)_mm256_madd_epi16(even, (__m256i)dot_operand(weights, 0)) +
                                  (lanes)_mm256_madd_epi16(odd, (__m256i)dot_operand(weights, 1));
                memcpy(to, &sum, sizeof sum);
            }
        }
    }
}

static void multiply_prepared(const ab_dot_block *block) {
    const ab_avx2_rows *rows = (const ab_avx2_rows *)block->a;
    periodic_block self = {*block, rows};
    self.block.a = rows->data;
    self.block.a_stride = rows->stride;
    if (rows->period == 0) {
        multiply(&self.block);
        return;
    }
    multiply_by_tiles(&self.block, periodic_tiles[rows->is_signed]);
    add_outliers(block, rows);
}

const ab_dots ab_dots_avx2 = {
    AB_DOT_UNSIGNED, AB_MOST_DOT_ROWS, 1, 1, .multiply = multiply_prepared, .prepare = ab_avx2_prepare};
