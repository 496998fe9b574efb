// A block of A as the AVX2 microkernel reads it.
//
// AVX2 multiplies 32 bytes at once, but only into 16-bit sums, which saturate. Factors that are widened to 16
// bits are safe, at half that rate. Real activations mostly lie close to their zero point, though, and so
// bound their sums for any weights. A block of them is summed in 16 bits for a period of a few steps, and the
// outliers, the steps that would break the bound, are taken out of it and multiplied apart. The sums are
// exact either way, so the values decide only the speed.
#ifndef AB_CPU_AVX2_ROWS_H
#define AB_CPU_AVX2_ROWS_H

#include "backends/cpu/dots/dots.h"

typedef struct ab_outlier {
    uint32_t bytes;
    uint16_t step;
    uint8_t row, zero;
} ab_outlier;

typedef struct ab_avx2_rows {
    int period;     // 0 if all the steps are widened, each in the order 0, 2, 1, 3
    bool is_signed; // some zero point is not 0, so B must be the unsigned factor, with 128 added to it
    int64_t stride, outlier_count, outlier_room;
    ab_outlier *outliers;
    uint32_t starts[AB_MOST_DOT_ROWS]; // what takes that 128 out of each row's sums
    _Alignas(AB_DOT_LINE) uint8_t data[];
} ab_avx2_rows;

void ab_avx2_prepare(const ab_dot_rows *rows, void *prepared);

#endif
