// The GEMM microkernel: a tile of C stays in registers while B's rows stream past.
#ifndef AB_CPU_TILES_H
#define AB_CPU_TILES_H

#include "backends/cpu/simd/epilogue.h"

enum { LINE_FLOATS = 16, RUN_PER_FETCH = 8, STREAM_LEAD_BYTES = 8192 };

// Some rows of a panel product, a whole number of vectors wide.
typedef struct tile {
    int64_t row;
    float *c;
    int64_t c_stride;
    const ab_epilogue *epilogue;       // NULL, or one of which the tile does the first part
    uintptr_t upcoming, upcoming_step; // its share of the upcoming bytes: one address for each row of B
} tile;

// Hides a pointer's origin from the compiler, which would otherwise compute every address of a tile before
// the inner loop, and spill them all.
AB_INLINE float *afresh(float *pointer) {
    __asm__ volatile("" : "+r"(pointer));
    return pointer;
}

// Where the inner loop is in B, and in the upcoming bytes.
typedef struct streams {
    const float *b;
    int64_t b_stride, next_panel;
    uintptr_t upcoming, upcoming_step;
} streams;

AB_INLINE void add_products(const float *const *a, int64_t from, int64_t to, streams *at, int rows,
                            int vectors, tile_accumulators accumulators) {
    for (int64_t k = from; k < to; k++, at->b += at->b_stride, at->upcoming += at->upcoming_step) {
        vec b_row[MOST_VECTORS];
        AB_UNROLL
        for (int64_t j = 0; j < vectors; j++)
            b_row[j] = vec_load(at->b + j / TILE_VECTORS * at->next_panel + j % TILE_VECTORS * LANES, LANES);
        // A pair of panels comes faster if the processor is left to find its streams.
        if (vectors <= TILE_VECTORS)
            __builtin_prefetch((const void *)at->upcoming, 0, 2);
        FOR_TILE(i, j) {
            accumulators[i][j] = vec_fma(vec_splat(a[i][k]), b_row[j], accumulators[i][j]);
        }
    }
}

AB_INLINE void fetch_row(const float *row, int vectors) {
    AB_UNROLL
    for (int64_t at = 0; at < (int64_t)vectors * LANES; at += LINE_FLOATS)
        __builtin_prefetch(row + at);
}

// The tile's rows of C and of the residual are prefetched a few at a time, during the first iterations along
// K. All at once, they would stall the processor just as they would at the end.
AB_INLINE void accumulate(const ab_panel_gemm *gemm, const tile *place, int rows, int vectors,
                          tile_accumulators accumulators) {
    const float *const *a = gemm->a + place->row;
    const int64_t end = gemm->start + gemm->depth;
    streams at = {gemm->b, gemm->b_stride, gemm->next_panel, place->upcoming, place->upcoming_step};
    int64_t fetched = place->epilogue ? 0 : rows;
    for (int64_t left = gemm->segments; left > 0; left--, a += gemm->rows) {
        int64_t k = gemm->start;
        for (; fetched < rows && k + RUN_PER_FETCH <= end; fetched++, k += RUN_PER_FETCH) {
            const ab_epilogue *epilogue = place->epilogue;
            fetch_row(place->c + fetched * place->c_stride, vectors);
            if (epilogue->residual)
                fetch_row(epilogue->residual + (place->row + fetched) * epilogue->residual_stride, vectors);
            add_products(a, k, k + RUN_PER_FETCH, &at, rows, vectors, accumulators);
        }
        add_products(a, k, end, &at, rows, vectors, accumulators);
    }
}

AB_INLINE void multiply_tile(const ab_panel_gemm *gemm, const tile *place, int rows, int vectors) {
    tile_accumulators accumulators;
    FOR_TILE(i, j) {
        accumulators[i][j] = vec_splat(0);
    }
    if (gemm->resumes) {
        FOR_TILE(i, j) {
            accumulators[i][j] = vec_load(place->c + i * place->c_stride + j * LANES, LANES);
        }
    }
    accumulate(gemm, place, rows, vectors, accumulators);
    if (place->epilogue)
        finish_accumulators(place->epilogue, place->row, 0, LANES, rows, vectors, accumulators);
    int64_t stride = place->c_stride;
    float *c = afresh(place->c);
    FOR_TILE(i, j) {
        vec_store(c + i * stride + j * LANES, LANES, accumulators[i][j]);
    }
}

typedef void tile_function(const ab_panel_gemm *gemm, const tile *place);

#define FOR_TILE_HEIGHTS(X, vectors)                                                                         \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if TILE_VECTORS == 2
#define FOR_TILE_SHAPES(X) FOR_TILE_HEIGHTS(X, 1) FOR_TILE_HEIGHTS(X, 2) X(1, 4) X(2, 4)
enum { PAIRED_ROWS = 2 };
#elif TILE_VECTORS == 4
enum { PAIRED_ROWS = 0 };
#define FOR_TILE_SHAPES(X)                                                                                   \
    FOR_TILE_HEIGHTS(X, 1) FOR_TILE_HEIGHTS(X, 2) FOR_TILE_HEIGHTS(X, 3) FOR_TILE_HEIGHTS(X, 4)
#endif

#define DEFINE_TILE(rows, vectors)                                                                           \
    static void tile_##rows##x##vectors(const ab_panel_gemm *gemm, const tile *place) {                      \
        multiply_tile(gemm, place, rows, vectors);                                                           \
    }
FOR_TILE_SHAPES(DEFINE_TILE)

#define NAME_TILE(rows, vectors) [(vectors)-1][(rows)-1] = tile_##rows##x##vectors,
static tile_function *const tile_functions[MOST_VECTORS][AB_TILE_ROWS] = {FOR_TILE_SHAPES(NAME_TILE)};

// A tile whose last vector would hang over the end of C works on a copy.
static void multiply_ragged(const ab_panel_gemm *gemm, tile_function *run, const tile *place, int64_t rows) {
    _Alignas(vec) float accumulators[AB_TILE_ROWS][PANEL_WIDTH];
    for (int64_t i = 0; gemm->resumes && i < rows; i++)
        FOR_VECTORS(gemm->columns,
                    vec_store(accumulators[i] + at, LANES, vec_load(place->c + i * place->c_stride + at, n)));
    run(gemm, &(tile){place->row, accumulators[0], PANEL_WIDTH, NULL, place->upcoming, place->upcoming_step});
    for (int64_t i = 0; i < rows; i++) {
        FOR_VECTORS(gemm->columns, {
            vec sum = vec_load(accumulators[i] + at, LANES);
            if (place->epilogue)
                sum = finish_sum(place->epilogue, sum, place->row + i, at, n);
            vec_store(place->c + i * place->c_stride + at, n, sum);
        });
    }
}

// The rows are dealt evenly, as a tile of one or two would leave the multipliers waiting.
static void multiply(const ab_panel_gemm *gemm) {
    int64_t vectors = ab_ceil_div(gemm->columns, LANES), tile_count = ab_ceil_div(gemm->rows, AB_TILE_ROWS);
    int64_t least_rows = gemm->rows / tile_count, taller_tiles = gemm->rows % tile_count;
    const ab_epilogue *epilogue = gemm->epilogue;
    int64_t panel_row_bytes = ab_min(vectors, TILE_VECTORS) * (int64_t)sizeof(vec);
    tile place = {0,        gemm->c,        gemm->c_stride,
                  epilogue, gemm->upcoming, ab_ceil_div(panel_row_bytes, tile_count)};
    if (tile_count == 1) // B is read once, as fast as it comes: stay just ahead, across the ends of pages
        place.upcoming = (uintptr_t)gemm->b + STREAM_LEAD_BYTES;
    for (int64_t index = 0; index < tile_count; index++) {
        int64_t rows = least_rows + (index < taller_tiles);
        if (!gemm->upcoming) { // the next tile's rows, if A is dense
            place.upcoming_step = rows * sizeof(float);
            place.upcoming = (uintptr_t)gemm->a[place.row] + place.upcoming_step * gemm->depth;
        }
        if (gemm->columns % LANES == 0)
            tile_functions[vectors - 1][rows - 1](gemm, &place);
        else
            multiply_ragged(gemm, tile_functions[vectors - 1][rows - 1], &place, rows);
        place.row += rows;
        place.c += rows * place.c_stride;
        place.upcoming += place.upcoming_step * gemm->segments * gemm->depth;
    }
    if (epilogue)
        finish_rows(epilogue, 0, gemm->c, gemm->c_stride, gemm->rows, gemm->columns);
}

#endif
