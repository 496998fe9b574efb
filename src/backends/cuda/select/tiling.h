// Choosing a GEMM's kernel, tile and split-K factor. The choice depends only on the sizes and the chip, never
// on timing, so a program has the same bits in every process.
#ifndef AB_CUDA_TILING_H
#define AB_CUDA_TILING_H

#include "backends/cuda/driver/context.h"

typedef struct ab_cuda_tile_shape {
    int rows, columns, threads, parts, stages;
    int stage_bytes;
} ab_cuda_tile_shape;

typedef struct ab_cuda_problem {
    int64_t batch, rows, columns, steps;
    ab_cuda_math math;
    bool convolution;
    bool tma;          // the TMA kernels can serve
    bool is_alone;     // probably no other stream competes for the chip
    bool reproducible; // K may not be split, among warps or among blocks
} ab_cuda_problem;

typedef enum ab_cuda_method { AB_CUDA_GEMV, AB_CUDA_SKINNY, AB_CUDA_TILED } ab_cuda_method;

ab_cuda_method ab_cuda_choose_method(const ab_cuda_chip *chip, const ab_cuda_problem *problem);

typedef struct ab_cuda_tiling {
    ab_cuda_tile tile;
    int split_k; // the blocks that share a tile's K; a power of two
} ab_cuda_tiling;

ab_cuda_tile_shape ab_cuda_shape_of(const ab_cuda_chip *chip, ab_cuda_math math, ab_cuda_tile tile);
// Returns the dynamic shared memory of a block with `stages`. Unless its epilogue works in registers, that
// must also hold the tile's accumulators.
size_t ab_cuda_tile_shared_bytes(ab_cuda_tile_shape shape, int stages, bool finishes_in_registers);
// Returns the tiling with the least estimated time, among those that fit in the chip's shared memory if any
// does.
ab_cuda_tiling ab_cuda_choose_tiling(const ab_cuda_chip *chip, const ab_cuda_problem *problem);
int ab_cuda_most_stages(const ab_cuda_chip *chip, const ab_cuda_problem *problem, ab_cuda_tiling tiling);

// Under PDL a kernel's blocks are placed around those of its predecessor, often unevenly. If blocks run long,
// two of them on one SM lose more than PDL saves. The TMA kernels keep PDL even then, and are spread instead.
bool ab_cuda_should_avoid_pdl(const ab_cuda_problem *problem, ab_cuda_tiling tiling);
bool ab_cuda_should_spread(const ab_cuda_chip *chip, const ab_cuda_problem *problem, ab_cuda_tiling tiling);

#endif
