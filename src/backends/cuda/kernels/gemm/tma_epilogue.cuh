// The epilogue of the TMA kernels for half types. It works in the tensor cores' layout, and each warp hands
// its own rows to TMA, one subtile of 16 rows and 64 columns at a time.
#pragma once

#include "backends/cuda/kernels/arch/tma.cuh"
#include "backends/cuda/kernels/arch/wgmma.cuh"
#include "backends/cuda/kernels/elementwise/activation.cuh"

constexpr int SUBTILE_COLUMNS = ROW_BYTES / sizeof(uint16_t), SUBTILE_BYTES = AB_WARP_ROWS * ROW_BYTES;

// Returns this lane's pair of the biases for the subtile that starts at `column`.
template <class T>
AB_DEVICE uint32_t load_bias_pair(const ab_addresses &at, const ab_gemm_args &args, int column) {
    const T *bias = input<T>(at, AB_MATMUL_BIAS);
    column += threadIdx.x % AB_WARP * 2;
    return bias && column < args.columns ? bias[column].bits | bias[column + 1].bits << 16 : 0;
}

// Finishes a subtile at `subtile` in shared memory, where the residual is if there is one, and stores it at
// `row` and `column` of the output.
template <class T, class Activation>
AB_DEVICE void finish_subtile(const ab_gemm_args &args, const ab_tensor_map &output, int row, int column,
                              const float (*accumulators)[4], uint32_t bias_pair, bool with_residual,
                              Activation activation, uint32_t subtile) {
    const int lane = threadIdx.x % AB_WARP;
    const FragmentLane own = lane_of_a(lane);
#pragma unroll
    for (int vector = 0; vector < AB_STEP_VECTORS; vector += 2) {
        const uint32_t address = subtile + swizzled_offset(own.row, vector + own.vector);
        const uint32_t biases[] = {__shfl_sync(ALL_LANES, bias_pair, vector * 4 + lane % 4),
                                   __shfl_sync(ALL_LANES, bias_pair, vector * 4 + 4 + lane % 4)};
        float values[8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            values[i] =
                fmaf(accumulators[vector + i / 4][i % 4], args.scale, unpack<T>(biases, i / 4 * 2 + i % 2));
        uint32_t residual[4] = {};
        if (with_residual)
            ldmatrix(residual, address);
        finish_values(
            args.activation, activation, with_residual, [&](int i) { return unpack<T>(residual, i); },
            values);
        stmatrix(address, narrow_vec<T>(values).words);
    }
    fence_proxy_async();
    __syncwarp();
    if (lane == 0)
        tma_store(output, column, row, subtile);
}
