// The vector code for quantised tensors: bytes to floats and back, the zero points and scales of integer
// sums, and weights of a few bits.
#ifndef AB_CPU_QUANTIZED_H
#define AB_CPU_QUANTIZED_H

#include <string.h>

#include "backends/cpu/simd/vector.h"

typedef int32_t vec_integers __attribute__((vector_size(sizeof(vec))));

AB_INLINE vec_bits load_bits(const void *from) {
    return (vec_bits)vec_load(from, LANES);
}

AB_INLINE vec load_some_bytes(const uint8_t *from, int64_t count) {
    if (count >= LANES)
        return vec_load_bytes(from);
    uint8_t bytes[LANES] = {0};
    return vec_load_bytes(memcpy(bytes, from, (size_t)count));
}

AB_INLINE void store_some_bytes(uint8_t *to, int64_t count, vec_bits value) {
    uint8_t bytes[LANES];
    vec_store_bytes(count >= LANES ? to : bytes, (vec)value);
    if (count < LANES)
        memcpy(to, bytes, (size_t)count);
}

static void bytes_to_floats(ab_dtype dtype, const void *bytes, int64_t count, float zero, float scale,
                            float *y) {
    if (dtype == AB_UINT8)
        FOR_VECTORS(count,
                    vec_store(y + at, n, (load_some_bytes((const uint8_t *)bytes + at, n) - zero) * scale));
    else
        FOR_VECTORS(count, vec x = load_some_bytes((const uint8_t *)bytes + at, n);
                    vec_store(y + at, n,
                              (vec_if_less(vec_splat(INT8_MAX), x, x - (UINT8_MAX + 1), x) - zero) * scale));
}

// The floats that round to bytes, before their zero point is added.
typedef struct byte_range {
    vec low, high;
    uint32_t zero;
} byte_range;

AB_INLINE byte_range range_of_bytes(ab_dtype dtype, int32_t zero, float low, float high) {
    const vec least = vec_splat((float)((dtype == AB_INT8 ? INT8_MIN : 0) - zero)),
              greatest = least + UINT8_MAX;
    return (byte_range){vec_min(vec_max(vec_splat(low), least), greatest),
                        vec_min(vec_max(vec_splat(high), least), greatest), (uint32_t)zero};
}

AB_INLINE vec_bits quantize(vec x, byte_range range, bool rounds) {
    vec held = vec_min(vec_max(x, range.low), range.high);
    vec_bits steps = rounds ? (vec_bits)(held + rounder) + range.zero
                            : (vec_bits) __builtin_convertvector(held, vec_integers);
    return steps & (vec_bits)(x == x); // NOLINT(misc-redundant-expression): NaN fails it, and so gives 0
}

static void floats_to_bytes(ab_dtype dtype, const float *x, int64_t count, bool rounds, int32_t zero,
                            void *bytes) {
    const byte_range range = range_of_bytes(dtype, zero, -INFINITY, INFINITY);
    if (rounds)
        FOR_VECTORS(count,
                    store_some_bytes((uint8_t *)bytes + at, n, quantize(vec_load(x + at, n), range, true)));
    else
        FOR_VECTORS(count,
                    store_some_bytes((uint8_t *)bytes + at, n, quantize(vec_load(x + at, n), range, false)));
}

typedef struct requantizer {
    byte_range range, added_range;
    vec residual_offset;
} requantizer;

AB_INLINE requantizer requantizer_of(const ab_integer_results *to) {
    return (requantizer){range_of_bytes(to->dtype, to->zero, to->low, to->high),
                         range_of_bytes(to->dtype, to->add.zero, -INFINITY, INFINITY),
                         vec_splat((float)to->add.residual_zero)};
}

// Stores `count` bytes from column `at` of a row on, with the residual's if it `adds`.
AB_INLINE void store_requantized(const ab_integer_results *to, const requantizer *how, int64_t row,
                                 int64_t at, int64_t count, vec x, bool adds) {
    if (adds) {
        vec other = load_some_bytes(to->residual + row * to->residual_stride + at, count);
        if (to->dtype == AB_INT8)
            other = vec_if_less(vec_splat(INT8_MAX), other, other - (UINT8_MAX + 1), other);
        vec steps = vec_min(vec_max(x, how->range.low), how->range.high) + rounder - rounder;
        x = vec_pass_nan(x, steps * to->add.scale + (other - how->residual_offset) * to->add.residual_scale);
    }
    store_some_bytes((uint8_t *)to->data + row * to->stride + at, count,
                     quantize(x, adds ? how->added_range : how->range, true));
}

static void requantize(const float *x, const ab_integer_results *results) {
    const ab_integer_results to = *results;
    const requantizer how = requantizer_of(&to);
    for (int64_t i = 0; i < to.rows; i++, x += AB_SUMS_WIDTH)
        FOR_VECTORS(to.columns, store_requantized(&to, &how, i, at, n, vec_load(x + at, n), to.residual));
}

// (A - a) (B - b) = A B - a (the total of B's column) - b (the total of the row of A - a). In the usual case
// all rows are alike, and the weights have no zero point.
AB_INLINE void dequantize_column(const ab_integer_columns *columns, const ab_integer_row *rows,
                                 const float *sums, ab_integer_results to, int64_t at, int64_t count,
                                 bool is_usual, size_t size, bool adds) {
    const vec_bits totals = load_bits(columns->totals + at), zeros = load_bits(columns->zeros + at),
                   integer_biases = load_bits(columns->integer_biases + at);
    const vec scales = vec_load(columns->scales + at, LANES), biases = vec_load(columns->biases + at, LANES);
    vec_bits offsets = integer_biases - totals * (uint32_t)rows->zero;
    vec factors = scales * rows->scale;
    const requantizer how = requantizer_of(&to);
    for (int64_t i = 0; i < to.rows; i++) {
        if (!is_usual) {
            offsets =
                integer_biases - totals * (uint32_t)rows[i].zero - zeros * (uint32_t)rows[i].centered_total;
            factors = scales * rows[i].scale;
        }
        vec_bits sum = load_bits(sums + i * AB_SUMS_WIDTH + at) + offsets;
        vec real = __builtin_convertvector((vec_integers)sum, vec) * factors + biases;
        if (size == 1)
            store_requantized(&to, &how, i, at, count, real, adds);
        else if (to.dtype == AB_FLOAT32)
            vec_store((float *)to.data + i * to.stride + at, count, real);
        else
            vec_store((float *)to.data + i * to.stride + at, count, (vec)sum);
    }
}

static void dequantize_sums(const ab_integer_columns *columns, const ab_integer_row *rows, const void *sums,
                            const ab_integer_results *results) {
    const size_t size = results->dtype == AB_INT32 || results->dtype == AB_FLOAT32 ? sizeof(float) : 1;
    bool is_usual = !columns->has_zeros;
    for (int64_t i = 1; i < results->rows; i++)
        is_usual &= rows[i].zero == rows->zero && rows[i].scale == rows->scale;
    for (int64_t at = 0; at < results->columns; at += LANES) {
        if (at + LANES > results->columns)
            dequantize_column(columns, rows, sums, *results, at, results->columns - at, false, size,
                              results->residual);
        else if (!is_usual)
            dequantize_column(columns, rows, sums, *results, at, LANES, false, size, results->residual);
        else if (results->residual)
            dequantize_column(columns, rows, sums, *results, at, LANES, true, 1, true);
        else if (size == 1)
            dequantize_column(columns, rows, sums, *results, at, LANES, true, 1, false);
        else
            dequantize_column(columns, rows, sums, *results, at, LANES, true, sizeof(float), false);
    }
}

enum { WORD_BITS = 32, PACKED_WIDTH = AB_WEIGHT_ONLY_VECTORS * LANES, PACKED_LEAD_BYTES = 4096 };

// In the low bits of 2^23, a small integer is added to it. So a weight's bits need no conversion.
static const float integer_host = 0x1p23F;

typedef struct block_factors {
    vec offsets[AB_WEIGHT_ONLY_VECTORS], scales[AB_WEIGHT_ONLY_VECTORS];
} block_factors;

#define FOR_PANEL(j) AB_UNROLL for (int64_t j = 0; (j) < AB_WEIGHT_ONLY_VECTORS; (j)++)

// The next panel's factors lie beside these, and are too far from each other for the processor to prefetch.
AB_INLINE block_factors factors_of(const ab_packed_panel *panel, int64_t block, int bits) {
    block_factors factors;
    FOR_PANEL(j) {
        int64_t at = block * panel->stride + j * LANES, count = panel->columns - j * LANES;
        __builtin_prefetch((const void *)((uintptr_t)panel->scales + (at + PACKED_WIDTH) * sizeof(float)), 0,
                           2);
        factors.scales[j] = count > 0 ? vec_load(panel->scales + at, count) : vec_splat(0);
        factors.offsets[j] =
            integer_host + (panel->zeros && count > 0 ? load_some_bytes(panel->zeros + at, count)
                                                      : vec_splat((float)(1 << (bits - 1))));
    }
    return factors;
}

AB_INLINE vec weight_in(const uint32_t *words, int64_t vector, int position, int bits,
                        const block_factors *factors) {
    vec_bits number = load_bits(words + vector * LANES) >> position * bits & ((1U << bits) - 1);
    return ((vec)(number | (vec_bits)vec_splat(integer_host)) - factors->offsets[vector]) *
           factors->scales[vector];
}

AB_INLINE void unpack_bits(const ab_packed_panel *panel, int64_t first, int64_t end, int bits,
                           float *weights) {
    const int per_word = WORD_BITS / bits;
    const uint32_t *words = panel->words + first / per_word * PACKED_WIDTH;
    for (int64_t block = first / panel->block, k = first; k < end; block++) {
        const block_factors factors = factors_of(panel, block, bits);
        for (; k < ab_min(end, (block + 1) * panel->block); k += per_word, words += PACKED_WIDTH) {
            AB_UNROLL
            for (int position = 0; position < per_word; position++, weights += PACKED_WIDTH)
                FOR_PANEL(j) {
                    vec_store(weights + j * LANES, LANES, weight_in(words, j, position, bits, &factors));
                }
        }
    }
}

static void unpack(const ab_packed_panel *panel, int64_t first, int64_t depth, float *weights) {
    if (panel->bits == 4)
        unpack_bits(panel, first, first + depth, 4, weights);
    else if (panel->bits == 8)
        unpack_bits(panel, first, first + depth, 8, weights);
    else
        unpack_bits(panel, first, first + depth, 2, weights);
}

typedef vec packed_sums[AB_WEIGHT_ONLY_ROWS][AB_WEIGHT_ONLY_VECTORS];

AB_INLINE void add_weight(const uint32_t *words, int position, int bits, const block_factors *factors,
                          const float *const *a, int64_t k, int rows, packed_sums sums) {
    FOR_PANEL(j) {
        vec weight = weight_in(words, j, position, bits, factors);
        AB_UNROLL
        for (int i = 0; i < rows; i++)
            sums[i][j] = vec_fma(vec_splat(a[i][k + position]), weight, sums[i][j]);
    }
}

AB_INLINE void multiply_bits(const ab_packed_panel *panel, const float *const *a, int rows, int64_t depth,
                             int bits, float *results) {
    const int per_word = WORD_BITS / bits;
    const uint32_t *words = panel->words;
    packed_sums sums = {0};
    for (int64_t block = 0, k = 0; k < depth; block++) {
        const block_factors factors = factors_of(panel, block, bits);
        const int64_t end = ab_min(depth, k + panel->block);
        for (; k + per_word <= end; k += per_word, words += PACKED_WIDTH) {
            AB_UNROLL
            for (int line = 0; line < PACKED_WIDTH; line += 16)
                __builtin_prefetch((const void *)((uintptr_t)(words + line) + PACKED_LEAD_BYTES));
            AB_UNROLL
            for (int position = 0; position < per_word; position++)
                add_weight(words, position, bits, &factors, a, k, rows, sums);
        }
        for (int position = 0; k + position < end; position++)
            add_weight(words, position, bits, &factors, a, k, rows, sums);
        k = end;
    }
    AB_UNROLL
    for (int64_t i = 0; i < rows; i++)
        FOR_PANEL(j) {
            vec_store(results + i * AB_SUMS_WIDTH + j * LANES, LANES, sums[i][j]);
        }
}

AB_INLINE void multiply_rows(const ab_packed_panel *panel, const float *const *a, int rows, int64_t depth,
                             float *sums) {
    if (panel->bits == 4)
        multiply_bits(panel, a, rows, depth, 4, sums);
    else if (panel->bits == 8)
        multiply_bits(panel, a, rows, depth, 8, sums);
    else
        multiply_bits(panel, a, rows, depth, 2, sums);
}

static void multiply_packed(const ab_packed_panel *panel, const float *const *a, int64_t rows, int64_t depth,
                            float *sums) {
    if (rows == 1)
        multiply_rows(panel, a, 1, depth, sums);
    else
        multiply_rows(panel, a, AB_WEIGHT_ONLY_ROWS, depth, sums);
}

#endif
