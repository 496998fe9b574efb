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

static void sums_to_floats(const void *a, const void *b, int64_t count, float *y) {
    FOR_VECTORS(count, vec_bits sum = (vec_bits)vec_load((const float *)a + at, n) +
                                      (vec_bits)vec_load((const float *)b + at, n);
                vec_store(y + at, n, __builtin_convertvector((vec_integers)sum, vec)));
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

AB_INLINE vec held_in(byte_range range, vec x) {
    return vec_min(vec_max(x, range.low), range.high);
}

AB_INLINE vec_bits round_to_steps(vec x, byte_range range) {
    return (vec_bits)(held_in(range, x) + rounder) + range.zero;
}

AB_INLINE vec_bits zero_where_nan(vec x, vec_bits steps) {
    return steps & (vec_bits)(x == x); // NOLINT(misc-redundant-expression): only NaN differs from itself
}

AB_INLINE vec_bits quantize(vec x, byte_range range) {
    return zero_where_nan(x, round_to_steps(x, range));
}

AB_INLINE vec_bits cast_to_steps(const ab_unquantized *floats, int64_t at, int64_t count, byte_range range) {
    vec x = vec_load(floats->x + at, count);
    if (floats->scales)
        x /= vec_load(floats->scales + at, count);
    if (floats->rounds)
        x = vec_round(x);
    if (floats->zeros)
        x += vec_load(floats->zeros + at, count);
    return zero_where_nan(x, (vec_bits) __builtin_convertvector(held_in(range, x), vec_integers));
}

static void floats_to_bytes(ab_dtype dtype, const ab_unquantized *given, int64_t count, void *bytes) {
    const ab_unquantized floats = *given; // which no store can now change
    const byte_range range = range_of_bytes(dtype, 0, -INFINITY, INFINITY);
    FOR_VECTORS(count, store_some_bytes((uint8_t *)bytes + at, n, cast_to_steps(&floats, at, n, range)));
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

// Rounds x to steps, and adds `count` of the residual's to them.
AB_INLINE vec add_residual(const ab_integer_results *to, const requantizer *how, int64_t row, int64_t at,
                           int64_t count, vec x, bool is_signed) {
    vec other = load_some_bytes(to->residual + row * to->residual_stride + at, count);
    if (is_signed)
        other = vec_if_less(vec_splat(INT8_MAX), other, other - (UINT8_MAX + 1), other);
    vec steps = held_in(how->range, x) + rounder - rounder;
    return steps * to->add.scale + (other - how->residual_offset) * to->add.residual_scale;
}

// Stores `count` bytes from column `at` of a row on.
AB_INLINE void store_requantized(const ab_integer_results *to, const requantizer *how, int64_t row,
                                 int64_t at, int64_t count, vec x) {
    if (to->residual)
        x = vec_pass_nan(x, add_residual(to, how, row, at, count, x, to->dtype == AB_INT8));
    store_some_bytes((uint8_t *)to->data + row * to->stride + at, count,
                     quantize(x, to->residual ? how->added_range : how->range));
}

static void requantize(const float *x, const ab_integer_results *results) {
    const ab_integer_results to = *results;
    const requantizer how = requantizer_of(&to);
    for (int64_t i = 0; i < to.rows; i++, x += AB_SUMS_WIDTH)
        FOR_VECTORS(to.columns, store_requantized(&to, &how, i, at, n, vec_load(x + at, n)));
}

typedef struct column_terms {
    vec_bits totals, zeros, integer_biases;
    vec scales, biases;
} column_terms;

AB_INLINE column_terms terms_of(const ab_integer_columns *columns, int64_t at) {
    return (column_terms){load_bits(columns->totals + at), load_bits(columns->zeros + at),
                          load_bits(columns->integer_biases + at), vec_load(columns->scales + at, LANES),
                          vec_load(columns->biases + at, LANES)};
}

typedef struct corrections {
    vec_bits offsets;
    vec factors, biases;
} corrections;

// (A - a) (B - b) = A B - a (the total of B's column) - b (the total of the row of A - a).
AB_INLINE corrections corrections_for(column_terms terms, ab_integer_row row) {
    return (corrections){terms.integer_biases - terms.totals * (uint32_t)row.zero -
                             terms.zeros * (uint32_t)row.centered_total,
                         terms.scales * row.scale, terms.biases};
}

AB_INLINE vec real_of(const float *sums, corrections by) {
    return __builtin_convertvector((vec_integers)(load_bits(sums) + by.offsets), vec) * by.factors +
           by.biases;
}

AB_INLINE void dequantize_column(const ab_integer_columns *columns, const ab_integer_row *rows,
                                 const float *sums, ab_integer_results to, int64_t at, int64_t count,
                                 bool are_alike) {
    const column_terms terms = terms_of(columns, at);
    const requantizer how = requantizer_of(&to);
    const corrections common = corrections_for(terms, *rows);
    for (int64_t i = 0; i < to.rows; i++, sums += AB_SUMS_WIDTH) {
        const corrections by = are_alike ? common : corrections_for(terms, rows[i]);
        if (to.dtype == AB_INT32)
            vec_store((float *)to.data + i * to.stride + at, count, (vec)(load_bits(sums + at) + by.offsets));
        else if (to.dtype == AB_FLOAT32)
            vec_store((float *)to.data + i * to.stride + at, count, real_of(sums + at, by));
        else
            store_requantized(&to, &how, i, at, count, real_of(sums + at, by));
    }
}

enum { STRIP_VECTORS = 4, STRIP_WIDTH = STRIP_VECTORS * LANES };
#define FOR_STRIP(j) AB_UNROLL for (int64_t j = 0; (j) < STRIP_VECTORS; (j)++)

AB_INLINE void dequantize_strip(const ab_integer_columns *columns, ab_integer_row row, const float *sums,
                                ab_integer_results to, int64_t at, bool to_bytes, bool adds) {
    const requantizer how = requantizer_of(&to);
    corrections by[STRIP_VECTORS];
    FOR_STRIP(j) {
        by[j] = corrections_for(terms_of(columns, at + j * LANES), row);
    }
    for (int64_t i = 0; i < to.rows; i++, sums += AB_SUMS_WIDTH) {
        vec steps[STRIP_VECTORS];
        FOR_STRIP(j) {
            vec x = real_of(sums + at + j * LANES, by[j]);
            if (!to_bytes)
                vec_store((float *)to.data + i * to.stride + at + j * LANES, LANES, x);
            steps[j] =
                (vec)(adds ? round_to_steps(add_residual(&to, &how, i, at + j * LANES, LANES, x, false),
                                            how.added_range)
                           : round_to_steps(x, how.range));
        }
        if (to_bytes)
            vec_store_bytes_of_four((uint8_t *)to.data + i * to.stride + at, steps);
    }
}

// Strips leave out the tests for NaN and for a signed residual. No NaN can arise while the scales and biases
// are far from overflowing, and a NaN among them fails that comparison.
static bool suits_strips(const ab_integer_columns *columns, const ab_integer_row *rows,
                         const ab_integer_results *to) {
    const float limit = 0x1p60F;
    if (to->dtype == AB_FLOAT32)
        return true;
    if (to->dtype == AB_INT32 || (to->residual && to->dtype == AB_INT8))
        return false;
    vec sum = vec_splat(fabsf(rows->scale) +
                        (to->residual ? fabsf(to->add.scale) + fabsf(to->add.residual_scale) : 0));
    for (int64_t at = 0; at < AB_SUMS_WIDTH; at += LANES)
        sum +=
            vec_abs(vec_load(columns->scales + at, LANES)) + vec_abs(vec_load(columns->biases + at, LANES));
    return vec_sum(sum) < limit;
}

static void dequantize_sums(const ab_integer_columns *columns, const ab_integer_row *rows, const void *sums,
                            const ab_integer_results *results) {
    bool are_alike = !columns->has_zeros; // all the rows have the same corrections
    for (int64_t i = 1; i < results->rows; i++)
        are_alike &= rows[i].zero == rows->zero && rows[i].scale == rows->scale;
    const int64_t in_strips =
        are_alike && suits_strips(columns, rows, results) ? results->columns / STRIP_WIDTH * STRIP_WIDTH : 0;
    for (int64_t at = 0; at < in_strips; at += STRIP_WIDTH) {
        if (results->dtype == AB_FLOAT32)
            dequantize_strip(columns, *rows, sums, *results, at, false, false);
        else if (results->residual)
            dequantize_strip(columns, *rows, sums, *results, at, true, true);
        else
            dequantize_strip(columns, *rows, sums, *results, at, true, false);
    }
    for (int64_t at = in_strips; at < results->columns; at += LANES) {
        if (at + LANES > results->columns)
            dequantize_column(columns, rows, sums, *results, at, results->columns - at, false);
        else if (are_alike)
            dequantize_column(columns, rows, sums, *results, at, LANES, true);
        else
            dequantize_column(columns, rows, sums, *results, at, LANES, false);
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
    // With few registers the compiler would keep the factors in them, and the sums in memory.
    if (TILE_VECTORS < AB_WEIGHT_ONLY_VECTORS)
        __asm__ volatile("" : "+r"(factors));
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
