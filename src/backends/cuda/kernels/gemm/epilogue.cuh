// The GEMM epilogue: from a tile's accumulators, through bias, residual and activation, to the output.
//
// The accumulators pass through shared memory, which turns the tensor cores' scattered layout into whole
// vectors of output. The partial sums of split-K are added there too, always in the same order: those of a
// block's warps, and from sm_90 on those of a cluster's blocks, through distributed shared memory.
#pragma once

#include "backends/cuda/kernels/arch/mma.cuh"
#include "backends/cuda/kernels/elementwise/activation.cuh"
#include "backends/cuda/kernels/gemm/tile_scheduler.cuh"

// A named barrier for the block's first COUNT threads, which leaves out the producer warp.
template <int COUNT> AB_DEVICE void await_threads() {
    asm volatile("bar.sync 1, %0;" ::"n"(COUNT) : "memory");
}

// Waits until every block of the split-K cluster has written its accumulators. Threads that have exited are
// not awaited.
template <int THREADS> AB_DEVICE void await_accumulators() {
    if (gridDim.z > 1)
        cluster_sync();
    else
        await_threads<THREADS>();
}

// Keeps the block alive until the cluster's other blocks have finished reading its shared memory.
AB_DEVICE void await_readers() {
#if __CUDA_ARCH__ >= 900
    if (gridDim.z > 1)
        asm volatile("barrier.cluster.arrive.relaxed;\n barrier.cluster.wait;" ::: "memory");
#endif
}

template <class T, class Tile> struct Epilogue {
    static constexpr int PITCH = Tile::COLUMNS + AB_TILE_PADDING;
    static constexpr int ROW_THREADS = Tile::COLUMNS / AB_VEC8;
    static constexpr int ROW_STEP = Tile::THREADS / ROW_THREADS;

    // This thread finishes one Vec8 of columns, in every ROW_STEPth row of its block's share of the tile.
    int first_row, end_row, column, width;
    Vec8<T> bias = {}, residual = {};

    AB_DEVICE Epilogue(const ab_gemm_args &args, const TilePlace &place) {
        int share = Tile::ROWS >> (__ffs(gridDim.z) - 1);
        first_row = blockIdx.z * share + threadIdx.x / ROW_THREADS;
        column = threadIdx.x % ROW_THREADS * AB_VEC8;
        width = args.columns - place.column - column;
        end_row = width > 0 && threadIdx.x < ROW_STEP * ROW_THREADS
                      ? min(int(blockIdx.z + 1) * share, args.rows - place.row)
                      : 0;
    }

    AB_DEVICE const T *residual_at(const ab_addresses &at, const ab_gemm_args &args, const TilePlace &place,
                                   int row) const {
        return input<T>(at, AB_MATMUL_RESIDUAL) + place.residual + (place.row + row) * args.residual_stride +
               place.column + column;
    }

    // Prefetches the bias and the residual into L2, so that the main loop hides their latency.
    AB_DEVICE void prefetch_operands(const ab_addresses &at, const ab_gemm_args &args,
                                     const TilePlace &place) const {
        if (at.inputs[AB_MATMUL_BIAS] && width > 0)
            prefetch(input<T>(at, AB_MATMUL_BIAS) + place.bias + place.column + column);
        if (at.inputs[AB_MATMUL_RESIDUAL] && column % (4 * AB_VEC8) == 0)
#pragma unroll 1
            for (int row = first_row; row < end_row; row += ROW_STEP)
                prefetch(residual_at(at, args, place, row));
    }

    AB_DEVICE void load_residual(const ab_addresses &at, const ab_gemm_args &args, const TilePlace &place,
                                 int row) {
        if (at.inputs[AB_MATMUL_RESIDUAL] && row < end_row)
            residual = load_vec8(residual_at(at, args, place, row), width);
    }

    AB_DEVICE void load_operands(const ab_addresses &at, const ab_gemm_args &args, const TilePlace &place) {
        if (at.inputs[AB_MATMUL_BIAS])
            bias = load_vec8(input<T>(at, AB_MATMUL_BIAS) + place.bias + place.column + column, width);
        load_residual(at, args, place, first_row);
    }

    static AB_DEVICE void write_accumulators(const typename Tile::Accumulators &accumulators) {
        int lane = threadIdx.x % AB_WARP;
        float *corner = shared_memory<float>() +
                        (Tile::warp_part() * Tile::ROWS + Tile::warp_row() + lane / 4) * PITCH +
                        Tile::warp_column() + lane % 4 * 2;
#pragma unroll
        for (int m = 0; m < Tile::M; m++)
#pragma unroll
            for (int n = 0; n < Tile::N; n++) {
                float *pair = corner + m * 16 * PITCH + n * 8;
                *reinterpret_cast<float2 *>(pair) = {accumulators[m][n][0], accumulators[m][n][1]};
                *reinterpret_cast<float2 *>(pair + 8 * PITCH) = {accumulators[m][n][2],
                                                                 accumulators[m][n][3]};
            }
    }

    static AB_DEVICE void add_parts(float (&values)[AB_VEC8], const float *accumulators) {
#pragma unroll
        for (int part = 0; part < Tile::PARTS; part++) {
            Vec8<float> vec8 =
                *reinterpret_cast<const Vec8<float> *>(accumulators + part * Tile::ROWS * PITCH);
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                values[i] += vec8[i];
        }
    }

    AB_DEVICE void read_accumulators(float (&values)[AB_VEC8], int row) const {
        float *accumulators = shared_memory<float>() + row * PITCH + column;
#if __CUDA_ARCH__ >= 900
        if (gridDim.z > 1) {
#pragma unroll 1
            for (unsigned block = 0; block < gridDim.z; block += 2) {
                add_parts(values, static_cast<float *>(__cluster_map_shared_rank(accumulators, block)));
                add_parts(values, static_cast<float *>(__cluster_map_shared_rank(accumulators, block + 1)));
            }
            return;
        }
#endif
        add_parts(values, accumulators);
    }

    AB_DEVICE void finish(const ab_addresses &at, const ab_gemm_args &args, const TilePlace &place,
                          const typename Tile::Accumulators &accumulators) {
        await_threads<Tile::THREADS>(); // the stages are no longer read
        write_accumulators(accumulators);
        load_operands(at, args, place);
        await_accumulators<Tile::THREADS>();
        T *output = static_cast<T *>(at.output) + place.output + place.column + column;
#pragma unroll 1
        for (int row = first_row; row < end_row; row += ROW_STEP) {
            float values[AB_VEC8] = {};
            read_accumulators(values, row);
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                values[i] = fmaf(values[i], args.scale, bias[i]);
            const Vec8<T> own_residual = residual;
            load_residual(at, args, place, row + ROW_STEP);
            finish_values<T>(
                args.activation, at.inputs[AB_MATMUL_RESIDUAL], [&](int i) { return own_residual[i]; },
                values);
            store_vec(output + (place.row + row) * args.output_stride, width, values);
        }
        await_readers();
    }
};
