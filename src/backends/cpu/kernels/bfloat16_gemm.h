// Small GEMMs that round two float32 matrices to bfloat16, where neither is a constant. Attention has them.
//
// A packed matrix is a series of the panels that dots.h describes, filled out with zeros.
#ifndef AB_CPU_BFLOAT16_GEMM_H
#define AB_CPU_BFLOAT16_GEMM_H

#include "backends/cpu/kernels/gemm.h"

// Every microkernel's packed depth divides the first. The second bounds the depth of one call.
enum { AB_BFLOAT16_DEPTH_UNIT = 32, AB_MOST_BFLOAT16_DEPTH = 512 };

// It starts on a cache line.
typedef struct ab_bfloat16_memory {
    _Alignas(AB_DOT_LINE) uint32_t sums[AB_MOST_DOT_ROWS][AB_SUMS_WIDTH];
    uint8_t rows[AB_MOST_DOT_ROWS * (AB_MOST_BFLOAT16_DEPTH * sizeof(uint16_t) + AB_DOT_LINE)];
} ab_bfloat16_memory;

// A step takes the room of one float in each column.
static inline int64_t ab_bfloat16_steps(const ab_dots *dots, int64_t depth) {
    return ab_round_up(ab_ceil_div(depth, 2), dots->step_unit);
}

// These pack a matrix whose columns are dense, or one whose rows are.
void ab_bfloat16_pack_columns(const ab_dots *dots, const ab_matrix *source, ab_bfloat16_memory *memory,
                              void *packed);
void ab_bfloat16_pack_rows(const ab_dots *dots, const ab_matrix *source, void *packed);

// The greatest absolute value in a packed matrix, or NaN if it has one.
float ab_bfloat16_magnitude(const ab_dots *dots, const void *packed, int64_t depth, int64_t columns);

// As `ab_gemm_run`, for all the columns of such a matrix, one segment, and a block of rows that `dots` takes.
// `first_depth` is a multiple of the unit. Where the segment ends within a unit, the rest of B's must be
// finite. Sums that resume take no other epilogue.
void ab_bfloat16_gemm_run(const ab_simd *simd, const ab_dots *dots, const ab_gemm *gemm,
                          ab_bfloat16_memory *memory);

#endif
