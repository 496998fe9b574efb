// The main loop of a 3xTF32 GEMM on Hopper. The factors are split as they pass through the SM, so weights
// take no more memory than in any float32 GEMM. The consumers split A in their registers. wgmma reads B from
// shared memory only, so the three warps beside the producer's write its low parts there, behind the rest of
// the stage.
#pragma once

#include "backends/cuda/kernels/arch/tf32x3.cuh"
#include "backends/cuda/kernels/arch/wgmma.cuh"
#include "backends/cuda/kernels/gemm/tma_operands.cuh"

constexpr int SPLITTERS = WARPGROUP - AB_WARP;

// A stage's phase ends when it has the low parts of B.
__shared__ MBarrier split_barrier[AB_MOST_STAGES];

template <class Tile> AB_DEVICE void split_b(const ab_gemm_args &args, int steps, int splitter) {
    constexpr int VECTORS = Tile::B_BYTES / AB_VECTOR_BYTES, IN_FLIGHT = 3;
    Stage<Tile> stage;
#pragma unroll 1
    for (int step = 0; step < steps; step++, stage.advance(args)) {
        stage.await_full();
        uint4 *b = shared_pointer<uint4>(stage.address() + Tile::A_BYTES) + splitter;
#pragma unroll
        for (int first = 0; first < VECTORS; first += IN_FLIGHT * SPLITTERS) {
            uint4 whole[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                if (first + i * SPLITTERS + splitter < VECTORS)
                    whole[i] = b[first + i * SPLITTERS];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                if (first + i * SPLITTERS + splitter < VECTORS)
                    b[VECTORS + first + i * SPLITTERS] = {
                        low_part_of_b(whole[i].x), low_part_of_b(whole[i].y), low_part_of_b(whole[i].z),
                        low_part_of_b(whole[i].w)};
        }
        fence_proxy_async();
        __syncwarp();
        if (splitter % AB_WARP == 0)
            split_barrier[stage.index].arrive();
    }
}

// The high products are added to `totals` while the tensor cores work on the corrections.
template <class Tile>
AB_DEVICE void multiply_x3(const ab_gemm_args &args, int steps, float (&totals)[Tile::N][4]) {
    constexpr int SLICES = AB_STEP_VECTORS / 2;
    const FragmentLane own = lane_of_a(threadIdx.x % AB_WARP);
    float products[Tile::N][4], corrections[Tile::N][4] = {};
    Stage<Tile> stage;
#pragma unroll 1
    for (int step = 0; step < steps; step++, stage.advance(args)) {
        const uint64_t b = smem_descriptor(stage.address() + Tile::A_BYTES),
                       b_low = b + Tile::B_BYTES / AB_VECTOR_BYTES;
        uint32_t high[SLICES][4], low[SLICES][4];
        stage.await_full();
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++)
            ldmatrix(high[slice],
                     stage.address() + swizzled_offset(Tile::warp_row() + own.row, 2 * slice + own.vector));
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++)
            split_a(high[slice], low[slice]);
        split_barrier[stage.index].await(stage.phase % 2);
        wgmma_fence(products, corrections, high, low);
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++)
            wgmma<tf32>(products, high[slice], b + 2 * slice, slice > 0);
        wgmma_commit();
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            wgmma<tf32>(corrections, low[slice], b + 2 * slice, true);
            wgmma<tf32>(corrections, high[slice], b_low + 2 * slice, true);
        }
        wgmma_commit();
        wgmma_wait<1>(products);
#pragma unroll
        for (int i = 0; i < 4 * Tile::N; i++)
            totals[i / 4][i % 4] += products[i / 4][i % 4];
        fence_registers(totals);
        wgmma_wait<0>(corrections);
        if (threadIdx.x % AB_WARP == 0)
            empty_barrier[stage.index].arrive();
    }
#pragma unroll
    for (int i = 0; i < 4 * Tile::N; i++)
        totals[i / 4][i % 4] = corrected(totals[i / 4][i % 4], corrections[i / 4][i % 4]);
}
