// The tile scheduler: which output tile, and which range of K, a thread block computes.
#pragma once

#include "backends/cuda/kernels/common.cuh"

constexpr int MOST_PREFETCHED_STEPS = 64; // of B, into L2

struct TilePlace {
    int row, column, matrix;
    int64_t a, b, bias, residual, output; // offsets of its matrices within the batch
};

template <class Tile> AB_DEVICE TilePlace place_tile(const ab_gemm_args &args) {
    uint32_t index = blockIdx.x;
    const int inner = divmod(index, args.rows_first ? args.row_tiles : args.column_tiles);
    const int outer = divmod(index, args.rows_first ? args.column_tiles : args.row_tiles);
    TilePlace place = {(args.rows_first ? inner : outer) * Tile::ROWS,
                       (args.rows_first ? outer : inner) * Tile::COLUMNS, int(index)};
    place.bias = index * args.bias_batch;
    place.output = index * args.output_batch;
    for_each_axis(args.batch, index, [&](int axis, int64_t position) {
        place.a += position * args.a_batch.along[axis];
        place.b += position * args.b_batch.along[axis];
        place.residual += position * args.residual_batch.along[axis];
    });
    return place;
}

AB_DEVICE int first_step(const ab_gemm_args &args) {
    return blockIdx.z * args.steps_per_split;
}

// The number of main-loop steps for this block. Under split-K the last blocks may start past the end of K,
// and the result is then zero or negative.
AB_DEVICE int count_steps(const ab_gemm_args &args, int first) {
    return min(args.steps_per_split, args.steps - first);
}
