// The inner loops of reductions, which fold float32 terms into float64 results.
#ifndef AB_CPU_FOLDS_H
#define AB_CPU_FOLDS_H

#include "backends/cpu/simd/vector.h"

// Expands a call once for each opcode, so that its loops are vectorised.
#define WITH_CONSTANT_OPCODE(function, opcode, ...)                                                          \
    ((opcode) == AB_OP_ADD   ? function(AB_OP_ADD, __VA_ARGS__)                                              \
     : (opcode) == AB_OP_MUL ? function(AB_OP_MUL, __VA_ARGS__)                                              \
     : (opcode) == AB_OP_MIN ? function(AB_OP_MIN, __VA_ARGS__)                                              \
                             : function(AB_OP_MAX, __VA_ARGS__))

AB_INLINE double combine_doubles(ab_opcode opcode, double a, double b) {
    switch (opcode) {
    case AB_OP_ADD: return a + b;
    case AB_OP_MUL: return a * b;
    case AB_OP_MIN: return a < b || isnan(a) ? a : b;
    default: return a > b || isnan(a) ? a : b;
    }
}

// The number that leaves the bits of any other as they are.
AB_INLINE float identity_of(ab_opcode opcode) {
    return opcode == AB_OP_ADD ? -0.0F : opcode == AB_OP_MUL ? 1 : opcode == AB_OP_MIN ? INFINITY : -INFINITY;
}

// The compiler keeps an array of these in registers, where it would keep an array of doubles in memory.
typedef double double_vec __attribute__((vector_size(sizeof(vec))));
typedef double unaligned_doubles
    __attribute__((vector_size(sizeof(vec)), aligned(sizeof(double)), may_alias));
enum { DOUBLE_LANES = LANES / 2, PARTIAL_VECTORS = AB_PARTIALS / DOUBLE_LANES };

AB_INLINE double_vec combine_vectors(ab_opcode opcode, double_vec a, double_vec b) {
    if (opcode == AB_OP_ADD || opcode == AB_OP_MUL)
        return opcode == AB_OP_ADD ? a + b : a * b;
    // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
    __typeof__(a < b) stays = (opcode == AB_OP_MIN ? a < b : a > b) | (a != a);
    return (double_vec)((stays & (__typeof__(stays))a) | (~stays & (__typeof__(stays))b));
}

AB_INLINE double_vec load_widened(const float *from) {
    double_vec wide = {0};
    AB_UNROLL
    for (int lane = 0; lane < DOUBLE_LANES; lane++)
        wide[lane] = from[lane];
    return wide;
}

AB_INLINE void fold_partials(ab_opcode opcode, const float *terms, double_vec *partials) {
    AB_UNROLL
    for (int64_t i = 0; i < PARTIAL_VECTORS; i++)
        partials[i] = combine_vectors(opcode, partials[i], load_widened(terms + i * DOUBLE_LANES));
}

// A minimum is minus the greatest of the negated terms. A product with 0 is NaN unless the term is finite.
typedef struct extreme_search {
    vec peak, check;
    vec_bits signs;
} extreme_search;

AB_INLINE void search_terms(extreme_search *search, vec terms, uint32_t flip) {
    search->peak = vec_max(search->peak, (vec)((vec_bits)terms ^ flip));
    search->check = vec_fma(terms, vec_splat(0), search->check);
    search->signs |= (vec_bits)terms;
}

static float extreme(ab_opcode opcode, const float *x, int64_t count) {
    enum { CHAINS = 4, ROUND = CHAINS * LANES };
    const uint32_t flip = opcode == AB_OP_MIN ? sign_bit : 0;
    extreme_search chains[CHAINS], *all = chains;
    AB_UNROLL
    for (int i = 0; i < CHAINS; i++)
        chains[i] = (extreme_search){.peak = vec_splat(-INFINITY)};
    for (; count >= ROUND; count -= ROUND, x += ROUND) {
        AB_UNROLL
        for (int64_t i = 0; i < CHAINS; i++)
            search_terms(&chains[i], vec_load(x + i * LANES, LANES), flip);
    }
    FOR_VECTORS(count, search_terms(all, vec_keep(vec_load(x + at, n), n, *x), flip));
    AB_UNROLL
    for (int i = 1; i < CHAINS; i++)
        *all = (extreme_search){vec_max(all->peak, chains[i].peak), all->check + chains[i].check,
                                all->signs | chains[i].signs};
    const float peak = vec_peak(all->peak);
    if (isnan(vec_sum(all->check)) ||
        (peak == 0 && vec_sum(vec_with_sign(vec_splat(1), (vec)all->signs)) < LANES))
        return NAN;
    return flip ? -peak : peak;
}

AB_INLINE double fold_row_by(ab_opcode opcode, const float *terms, int64_t count) {
    const float identity = identity_of(opcode);
    float found = opcode == AB_OP_MIN || opcode == AB_OP_MAX ? extreme(opcode, terms, count) : NAN;
    if (!isnan(found))
        return found;
    double_vec partials[PARTIAL_VECTORS];
    AB_UNROLL
    for (int i = 0; i < PARTIAL_VECTORS; i++)
        partials[i] = identity - (double_vec){0};
    for (; count >= AB_PARTIALS; count -= AB_PARTIALS, terms += AB_PARTIALS)
        fold_partials(opcode, terms, partials);
    if (count > 0) {
        float tail[AB_PARTIALS];
        AB_UNROLL
        for (int at = 0; at < AB_PARTIALS; at += LANES)
            vec_store(tail + at, LANES,
                      at < count ? vec_keep(vec_load(terms + at, count - at), count - at, identity)
                                 : vec_splat(identity));
        fold_partials(opcode, tail, partials);
    }
    AB_UNROLL
    for (int half = PARTIAL_VECTORS / 2; half > 0; half /= 2) {
        AB_UNROLL
        for (int i = 0; i < half; i++)
            partials[i] = combine_vectors(opcode, partials[i], partials[i + half]);
    }
    double_vec lanes = partials[0];
    AB_UNROLL
    for (int half = DOUBLE_LANES / 2; half > 0; half /= 2) {
        AB_UNROLL
        for (int i = 0; i < half; i++)
            lanes[i] = combine_doubles(opcode, lanes[i], lanes[i + half]);
    }
    return lanes[0];
}

AB_INLINE void fold_along_by(ab_opcode opcode, const ab_fold_terms *terms, double *results) {
    for (int64_t row = 0; row < terms->rows; row++)
        results[row] = fold_row_by(opcode, terms->first + row * terms->stride, terms->columns);
}

static void fold_along(ab_opcode opcode, const ab_fold_terms *terms, double *results) {
    WITH_CONSTANT_OPCODE(fold_along_by, opcode, terms, results);
}

// Takes every AB_PARTIALS-th row into some vectors of one partial result, which stay in registers meanwhile.
AB_INLINE void fold_column(ab_opcode opcode, const float *first, int64_t rows, int64_t stride, bool resumes,
                           double *totals) {
    double_vec partials[PARTIAL_VECTORS];
    AB_UNROLL
    for (int64_t i = 0; i < PARTIAL_VECTORS; i++) {
        partials[i] = load_widened(first + i * DOUBLE_LANES);
        if (resumes)
            partials[i] = combine_vectors(opcode, ((const unaligned_doubles *)totals)[i], partials[i]);
    }
    for (int64_t row = AB_PARTIALS; row < rows; row += AB_PARTIALS)
        fold_partials(opcode, first + row * stride, partials);
    AB_UNROLL
    for (int64_t i = 0; i < PARTIAL_VECTORS; i++)
        ((unaligned_doubles *)totals)[i] = partials[i];
}

AB_INLINE void fold_across_by(ab_opcode opcode, ab_fold_terms terms, bool resumes, double *restrict totals) {
    const int64_t width = (int64_t)PARTIAL_VECTORS * DOUBLE_LANES;
    for (int64_t start = 0; start < ab_min(AB_PARTIALS, terms.rows); start++, totals += terms.columns) {
        const float *first = terms.first + start * terms.stride;
        int64_t rows = terms.rows - start, done = 0;
        for (; done + width <= terms.columns; done += width)
            fold_column(opcode, first + done, rows, terms.stride, resumes, totals + done);
        for (int64_t i = done; i < terms.columns; i++)
            totals[i] = resumes ? combine_doubles(opcode, totals[i], first[i]) : first[i];
        for (int64_t row = AB_PARTIALS; row < rows && done < terms.columns; row += AB_PARTIALS)
            for (int64_t i = done; i < terms.columns; i++)
                totals[i] = combine_doubles(opcode, totals[i], first[row * terms.stride + i]);
    }
}

static void fold_across(ab_opcode opcode, const ab_fold_terms *terms, bool resumes, double *totals) {
    WITH_CONSTANT_OPCODE(fold_across_by, opcode, *terms, resumes, totals);
}

#endif
