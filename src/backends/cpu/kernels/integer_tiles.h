// The inner loop of integer products, and the packed form of B that it reads.
#ifndef AB_CPU_INTEGER_TILES_H
#define AB_CPU_INTEGER_TILES_H

#include "backends/cpu/kernels/kernel.h"

enum { AB_INTEGER_TILE_ROWS = 4, AB_INTEGER_PANEL_WIDTH = 16 };

// A packed matrix is a series of panels, filled out with zeros. A panel holds its rows in pairs, with the two
// elements of a column side by side, since processors multiply and add such pairs in one step.
static inline int64_t ab_integer_packed_bytes(int64_t depth, int64_t columns) {
    return ab_round_up(depth, 2) * ab_round_up(columns, AB_INTEGER_PANEL_WIDTH);
}

// Packs the matrix in the last two axes of `b` that starts at `data`.
void ab_integer_pack(const ab_layout *b, const int8_t *data, int8_t *packed);

typedef struct ab_integer_tile {
    uint32_t sums[AB_INTEGER_TILE_ROWS][AB_INTEGER_PANEL_WIDTH];
} ab_integer_tile;

// Multiplies rows of A by one panel.
typedef void ab_integer_multiply(const int16_t *const *rows, const int8_t *panel, int64_t depth,
                                 ab_integer_tile *tile);
ab_integer_multiply *ab_integer_multiply_for(const ab_simd *simd);

#endif
