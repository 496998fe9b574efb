// A tile of sums stays in vector registers while B's steps stream past. The including file has defined:
//   DOT_LANES, DOT_VECTORS  the 32-bit lanes of a vector, and the vectors in a row of a tile, 2 or 4
//   `lanes`                 a vector of uint32_t
//   dot_add(sums, a, b)     for the four bytes `a`, which it repeats in every lane
// and, if one step takes several instructions, each with four bytes of A:
//   DOT_PARTS               their number
//   dot_operand(b, part)    B's operand for one of them
#ifndef AB_CPU_DOT_TILES_H
#define AB_CPU_DOT_TILES_H

#include <string.h>

#include "backends/cpu/dots/dots.h"
#include "base/checked.h"

#ifndef DOT_PARTS
#define DOT_PARTS 1
#define dot_operand(b, part) (b)
#endif

enum { TILE_ROWS = 6, PANEL_VECTORS = AB_DOT_COLUMNS / DOT_LANES };

typedef struct dot_tile {
    const uint8_t *a, *b;
    uint32_t *sums;
    int64_t row; // its first, in the block
    uintptr_t upcoming, upcoming_step;
} dot_tile;

#define FOR_TILE(i, j)                                                                                       \
    AB_UNROLL for (int64_t i = 0; (i) < rows; (i)++) AB_UNROLL for (int64_t j = 0; (j) < vectors; (j)++)

AB_INLINE lanes load(const void *from) {
    lanes value;
    memcpy(&value, from, sizeof value);
    return value;
}

AB_INLINE int32_t load_step(const void *from) {
    int32_t value;
    memcpy(&value, from, sizeof value);
    return value;
}

// Where a vector of a tile starts in B.
AB_INLINE int64_t offset_in_b(int64_t vector, int64_t panel_stride) {
    return vector / PANEL_VECTORS * panel_stride + vector % PANEL_VECTORS * (int64_t)sizeof(lanes);
}

AB_INLINE void multiply_tile(const ab_dot_block *block, dot_tile at, int rows, int vectors) {
    const int64_t a_stride = block->a_stride, panel_stride = block->panel_stride;
    lanes sums[TILE_ROWS][DOT_VECTORS];
    FOR_TILE(i, j) {
        sums[i][j] = block->resumes ? load(at.sums + i * AB_SUMS_WIDTH + j * DOT_LANES) : (lanes){0};
    }
    for (int64_t left = block->steps; left > 0;
         left--, at.b += AB_DOT_LINE, at.upcoming += at.upcoming_step) {
        __builtin_prefetch((const void *)at.upcoming, 0, 2);
        AB_UNROLL
        for (int part = 0; part < DOT_PARTS; part++, at.a += AB_STEP_BYTES) {
            lanes b[DOT_VECTORS];
            AB_UNROLL
            for (int64_t j = 0; j < vectors; j++)
                b[j] = dot_operand(load(at.b + offset_in_b(j, panel_stride)), part);
            FOR_TILE(i, j) {
                sums[i][j] = dot_add(sums[i][j], load_step(at.a + i * a_stride), b[j]);
            }
        }
    }
    FOR_TILE(i, j) {
        lanes sum = sums[i][j];
        memcpy(at.sums + i * AB_SUMS_WIDTH + j * DOT_LANES, &sum, sizeof sum);
    }
}

typedef void dot_tile_function(const ab_dot_block *block, const dot_tile *place);
typedef dot_tile_function *dot_tile_table[DOT_VECTORS][TILE_ROWS];

#define FOR_TILE_HEIGHTS(X, vectors)                                                                         \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if DOT_LANES == 16 // a vector is a whole panel, and there may be fewer panels than a tile has
#define FOR_TILE_SHAPES(X)                                                                                   \
    FOR_TILE_HEIGHTS(X, 1) FOR_TILE_HEIGHTS(X, 2) FOR_TILE_HEIGHTS(X, 3) FOR_TILE_HEIGHTS(X, 4)
#elif DOT_VECTORS == 2
#define FOR_TILE_SHAPES(X) FOR_TILE_HEIGHTS(X, 2)
#else
#define FOR_TILE_SHAPES(X) FOR_TILE_HEIGHTS(X, 4)
#endif

#define DEFINE_TILE(rows, vectors)                                                                           \
    static void dot_tile_##rows##x##vectors(const ab_dot_block *block, const dot_tile *place) {              \
        multiply_tile(block, *place, rows, vectors);                                                         \
    }
FOR_TILE_SHAPES(DEFINE_TILE)

#define NAME_TILE(rows, vectors) [(vectors)-1][(rows)-1] = dot_tile_##rows##x##vectors,
static const dot_tile_table tile_functions = {FOR_TILE_SHAPES(NAME_TILE)};

// The rows are dealt evenly, as a tile of one or two would leave the multipliers waiting.
static void multiply_by_tiles(const ab_dot_block *block, const dot_tile_table functions) {
    const int64_t vectors = block->panels * PANEL_VECTORS, down = ab_ceil_div(block->rows, TILE_ROWS);
    const int64_t least_rows = block->rows / down, taller_tiles = block->rows % down;
    const int64_t all_steps = ab_max(1, down * ab_ceil_div(vectors, DOT_VECTORS) * block->steps);
    dot_tile place = {.upcoming = block->upcoming,
                      .upcoming_step = ab_min(AB_DOT_LINE, ab_ceil_div(block->upcoming_bytes, all_steps))};
    for (int64_t vector = 0; vector < vectors; vector += DOT_VECTORS) {
        place.b = block->b + offset_in_b(vector, block->panel_stride);
        for (int64_t index = 0, row = 0; index < down; index++) {
            int64_t rows = least_rows + (index < taller_tiles);
            place.a = block->a + row * block->a_stride;
            place.sums = &block->sums[row][vector * DOT_LANES];
            place.row = row;
            functions[ab_min(DOT_VECTORS, vectors - vector) - 1][rows - 1](block, &place);
            place.upcoming += place.upcoming_step * block->steps;
            row += rows;
        }
    }
}

static void multiply(const ab_dot_block *block) {
    multiply_by_tiles(block, tile_functions);
}

#endif
