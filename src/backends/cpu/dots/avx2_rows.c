#include "backends/cpu/dots/avx2_rows.h"

#include <immintrin.h>
#include <stddef.h>

#include "base/checked.h"
#include "base/status.h"

enum { VECTOR_BYTES = sizeof(__m256i), VECTOR_STEPS = VECTOR_BYTES / AB_STEP_BYTES };
_Static_assert(offsetof(ab_avx2_rows, data) <= AB_PREPARED_HEADER_BYTES, "the header has room");

typedef uint32_t integers __attribute__((vector_size(VECTOR_BYTES)));

// A 16-bit lane gets two bytes of each step. Over a period, unsigned ones may add up to 256, since they meet
// weights from -128 to 127. Signed ones meet 0 to 255, and those of each sign may add up to 127.
enum { UNSIGNED_BOUND = 256, SIGNED_BOUND = 127 };

// Bytes past the row's end take the zero point, and so add nothing.
AB_INLINE __m256i load_steps(const uint8_t *row, int64_t left, __m256i zero) {
    if (left >= VECTOR_BYTES)
        return _mm256_loadu_si256((const __m256i *)row);
    const __m256i positions = _mm256_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17,
                                               18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31);
    const __m256i inside = _mm256_cmpgt_epi8(_mm256_set1_epi8((char)left), positions);
    return _mm256_blendv_epi8(zero, _mm256_maskload_epi32((const int *)row, _mm256_slli_epi32(inside, 24)),
                              inside);
}

// Gives each 16-bit lane the sum, or else the greatest, of that lane in all the steps of its period.
AB_INLINE __m256i over_period(__m256i x, int period, bool sums) {
    AB_UNROLL
    for (int distance = 1; distance < period; distance *= 2) {
        __m256i other = distance == 1   ? _mm256_shuffle_epi32(x, _MM_SHUFFLE(2, 3, 0, 1))
                        : distance == 2 ? _mm256_shuffle_epi32(x, _MM_SHUFFLE(1, 0, 3, 2))
                                        : _mm256_permute2x128_si256(x, x, 1);
        x = sums ? _mm256_add_epi16(x, other) : _mm256_max_epi16(x, other);
    }
    return x;
}

// What a vector of steps adds to the 16-bit lanes, on either side of the zero point.
typedef struct distances {
    __m256i above, below;
} distances;

AB_INLINE distances distances_of(__m256i bytes, __m256i zero, bool is_signed) {
    const __m256i ones = _mm256_set1_epi8(1);
    if (!is_signed)
        return (distances){.above = _mm256_maddubs_epi16(bytes, ones)};
    return (distances){_mm256_maddubs_epi16(_mm256_subs_epu8(bytes, zero), ones),
                       _mm256_maddubs_epi16(_mm256_subs_epu8(zero, bytes), ones)};
}

AB_INLINE __m256i exceeds(__m256i terms, int period, bool is_signed) {
    return _mm256_cmpgt_epi16(over_period(terms, period, true),
                              _mm256_set1_epi16(is_signed ? SIGNED_BOUND : UNSIGNED_BOUND));
}

// A bit for each step.
AB_INLINE unsigned steps_that_are_not_0(__m256i x) {
    return (uint8_t)~_mm256_movemask_ps((__m256)_mm256_cmpeq_epi32(x, _mm256_setzero_si256()));
}

AB_INLINE unsigned steps_in_excess(distances terms, int period, bool is_signed) {
    return steps_that_are_not_0(exceeds(terms.above, period, is_signed) |
                                exceeds(terms.below, period, is_signed));
}

// Marks the greatest term of each sum that is over its bound.
AB_INLINE __m256i greatest_in_excess(__m256i terms, int period, bool is_signed) {
    return exceeds(terms, period, is_signed) & _mm256_cmpeq_epi16(terms, over_period(terms, period, false));
}

AB_INLINE __m256i zero_of(const ab_dot_rows *rows, int64_t row, bool is_signed) {
    return _mm256_set1_epi8(is_signed ? (char)rows->each[row].zero : 0);
}

AB_INLINE __m256i steps_at(const ab_dot_rows *rows, int64_t row, int64_t at, __m256i zero) {
    return load_steps(rows->first + row * rows->stride + at, rows->depth - at, zero);
}

// Returns the fastest period for a sample of the rows, or 0 for widening. The costs are cycles of a Zen 3,
// for a step of one row against one panel. An outlier is found only once for all the panels.
AB_INLINE int choose_period(const ab_dot_rows *rows, bool is_signed) {
    static const int periods[] = {2, 4, 8};
    static const float step_costs[] = {1.8F, 1.57F, 1.45F}, widened_cost = 2.4F, outlier_cost = 6,
                       finding_cost = 30;
    enum { SAMPLED_BYTES = 1024, MOST_ROWS_APART = 16 };
    const int64_t apart = ab_max(1, ab_min(MOST_ROWS_APART, rows->count * rows->depth / SAMPLED_BYTES));
    int64_t steps = 0, in_excess[AB_COUNT_OF(periods)] = {0};
    for (int64_t row = ab_min(apart, rows->count) / 2; row < rows->count; row += apart) {
        const __m256i zero = zero_of(rows, row, is_signed);
        steps += ab_ceil_div(rows->depth, AB_STEP_BYTES);
        for (int64_t at = 0; at < rows->depth; at += VECTOR_BYTES) {
            const distances terms = distances_of(steps_at(rows, row, at, zero), zero, is_signed);
            AB_UNROLL
            for (size_t i = 0; i < AB_COUNT_OF(periods); i++)
                in_excess[i] += __builtin_popcount(steps_in_excess(terms, periods[i], is_signed));
        }
    }
    int best = 0;
    float least = widened_cost * (float)steps;
    for (size_t i = 0; i < AB_COUNT_OF(periods); i++) {
        // Where many periods are over their bound, most are far over it, and have several outliers.
        const float outliers = (float)in_excess[i] / (float)periods[i] *
                               (1 + 3 * (float)in_excess[i] / (float)ab_max(steps, 1)),
                    cost = step_costs[i] * (float)steps +
                           outliers * (outlier_cost + finding_cost / (float)rows->panels);
        if (cost < least) {
            least = cost;
            best = periods[i];
        }
    }
    return best;
}

// Takes the outliers out of one vector of a row. It returns false if the sample misled, and they have no
// room.
AB_INLINE bool take_outliers(ab_avx2_rows *self, const ab_dot_rows *rows, int64_t row, int64_t at, int period,
                             bool is_signed) {
    const __m256i zero = zero_of(rows, row, is_signed), bytes = steps_at(rows, row, at, zero);
    __m256i *kept = (__m256i *)(self->data + row * self->stride + at), stays = _mm256_set1_epi8(-1);
    distances terms = distances_of(bytes, zero, is_signed);
    do {
        stays &= _mm256_cmpeq_epi32(greatest_in_excess(terms.above, period, is_signed) |
                                        greatest_in_excess(terms.below, period, is_signed),
                                    _mm256_setzero_si256());
        terms = (distances){terms.above & stays, terms.below & stays};
    } while (steps_in_excess(terms, period, is_signed));
    *kept &= stays;
    if (self->outlier_count + VECTOR_STEPS > self->outlier_room)
        return false;
    for (unsigned steps = steps_that_are_not_0(~stays); steps; steps &= steps - 1) {
        const int step = __builtin_ctz(steps);
        self->outliers[self->outlier_count++] =
            (ab_outlier){((integers)bytes)[step], at / AB_STEP_BYTES + step, row, rows->each[row].zero};
    }
    return true;
}

// Writes the rows less their zero points, with 0 for outliers. The vectors that have any are listed first,
// since a branch on each would often be mispredicted.
AB_INLINE bool split_rows(ab_avx2_rows *self, const ab_dot_rows *given, int period, bool is_signed) {
    enum { LISTED = 256 };
    const ab_dot_rows rows = *given; // which no store can now change
    const int64_t stride = self->stride;
    struct {
        uint16_t row, at;
    } list[LISTED];
    for (int64_t row = 0, at = 0; row < rows.count;) {
        int listed = 0;
        while (row < rows.count && listed < LISTED) {
            const __m256i zero = zero_of(&rows, row, is_signed);
            const int64_t end = ab_min(rows.depth, at + (int64_t)(LISTED - listed) * VECTOR_BYTES);
            for (; at < end; at += VECTOR_BYTES) {
                const __m256i bytes = steps_at(&rows, row, at, zero);
                *(__m256i *)(self->data + row * stride + at) = _mm256_sub_epi8(bytes, zero);
                list[listed].row = row;
                list[listed].at = at;
                listed += steps_in_excess(distances_of(bytes, zero, is_signed), period, is_signed) != 0;
            }
            if (at >= rows.depth) {
                row++;
                at = 0;
            }
        }
        for (int i = 0; i < listed; i++)
            if (!take_outliers(self, &rows, list[i].row, list[i].at, period, is_signed))
                return false;
    }
    return true;
}

static void find_starts(ab_avx2_rows *self, const ab_dot_rows *rows) {
    for (int64_t row = 0; row < rows->count; row++) {
        const __m256i *steps = (const __m256i *)(self->data + row * self->stride);
        integers sums = {0};
        for (int64_t at = 0; at < rows->depth; at += VECTOR_BYTES)
            sums += (integers)_mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), *steps++),
                                                _mm256_set1_epi16(INT8_MIN));
        self->starts[row] = 0;
        for (int i = 0; i < VECTOR_STEPS; i++)
            self->starts[row] += sums[i];
    }
}

AB_INLINE bool try_periods(ab_avx2_rows *self, const ab_dot_rows *rows, bool is_signed) {
    self->period = choose_period(rows, is_signed);
    switch (self->period) {
    case 2: return split_rows(self, rows, 2, is_signed);
    case 4: return split_rows(self, rows, 4, is_signed);
    case 8: return split_rows(self, rows, 8, is_signed);
    default: return false;
    }
}

static void widen_rows(ab_avx2_rows *self, const ab_dot_rows *rows) {
    const __m256i order = _mm256_setr_epi8(0, -1, 2, -1, 1, -1, 3, -1, 4, -1, 6, -1, 5, -1, 7, -1, 8, -1, 10,
                                           -1, 9, -1, 11, -1, 12, -1, 14, -1, 13, -1, 15, -1);
    self->period = 0;
    self->stride = ab_odd_lines(2 * ab_round_up(rows->depth, VECTOR_BYTES));
    for (int64_t i = 0; i < rows->count; i++) {
        const __m256i zero = _mm256_set1_epi8((char)rows->each[i].zero),
                      wide_zero = _mm256_set1_epi16((int16_t)rows->each[i].zero);
        __m256i *to = (__m256i *)(self->data + i * self->stride);
        for (int64_t at = 0; at < rows->depth; at += VECTOR_BYTES) {
            const __m256i bytes = load_steps(rows->first + i * rows->stride + at, rows->depth - at, zero);
            *to++ = _mm256_sub_epi16(_mm256_shuffle_epi8(_mm256_permute4x64_epi64(bytes, 0x44), order),
                                     wide_zero);
            *to++ = _mm256_sub_epi16(_mm256_shuffle_epi8(_mm256_permute4x64_epi64(bytes, 0xEE), order),
                                     wide_zero);
        }
    }
}

void ab_avx2_prepare(const ab_dot_rows *rows, void *prepared) {
    ab_avx2_rows *self = prepared;
    self->is_signed = false;
    for (int64_t i = 0; i < rows->count; i++)
        self->is_signed |= rows->each[i].zero != 0;
    // The outliers lie in the half of the room that only widened rows need.
    self->stride = ab_odd_lines(rows->depth);
    self->outliers = (ab_outlier *)(self->data + rows->count * self->stride);
    self->outlier_count = 0;
    self->outlier_room = ((uint8_t *)prepared + AB_PREPARED_BYTES(rows->count, rows->depth / AB_STEP_BYTES) -
                          (uint8_t *)self->outliers) /
                         (int64_t)sizeof(ab_outlier);
    if (!(self->is_signed ? try_periods(self, rows, true) : try_periods(self, rows, false)))
        widen_rows(self, rows);
    else if (self->is_signed)
        find_starts(self, rows);
}
