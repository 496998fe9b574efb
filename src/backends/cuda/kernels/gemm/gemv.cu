// GEMV for float32, for up to AB_GEMV_MAX_ROWS rows. A warp computes one output element, without shared
// memory. The warps of one column are in one block, so they share that column of B through L1.
#include "backends/cuda/kernels/elementwise/activation.cuh"

constexpr int THREADS = AB_GEMV_MAX_ROWS * AB_GEMV_COLUMNS * AB_WARP;
constexpr int IN_FLIGHT = 4; // vectors of a row that a lane loads before it uses any

struct Vectors {
    alignas(AB_VECTOR_BYTES) uint32_t words[IN_FLIGHT][4];
};

AB_DEVICE Vectors load_vectors(const uint4 *row, int first, int count) {
    Vectors vectors = {};
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
        if (first + i * AB_WARP < count)
            *reinterpret_cast<uint4 *>(vectors.words[i]) = row[first + i * AB_WARP];
    return vectors;
}

AB_DEVICE float dot(const Vectors &a, const Vectors &b) {
    float accumulators[IN_FLIGHT] = {};
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
#pragma unroll
        for (int j = 0; j < int(AB_VECTOR_BYTES / sizeof(float)); j++)
            accumulators[i] =
                fmaf(unpack<float>(a.words[i], j), unpack<float>(b.words[i], j), accumulators[i]);
    return (accumulators[0] + accumulators[1]) + (accumulators[2] + accumulators[3]);
}

AB_KERNEL(gemv_f32, ab_gemm_args, THREADS) {
    int lane = threadIdx.x % AB_WARP;
    int64_t row = threadIdx.y, column = blockIdx.x * AB_GEMV_COLUMNS + threadIdx.x / AB_WARP;
    if (column >= args.columns)
        return;
    const uint4 *a_row = input<uint4>(at, AB_MATMUL_A) + row * args.a_stride;
    const uint4 *b_row = input<uint4>(at, AB_MATMUL_B) + column * args.b_stride;
    const float *biases = input<float>(at, AB_MATMUL_BIAS), *residuals = input<float>(at, AB_MATMUL_RESIDUAL);
    if (biases)
        prefetch(biases + column);
    if (!args.constant_b)
        pdl_wait();
    Vectors b = load_vectors(b_row, lane, args.vectors);
    if (args.constant_b)
        pdl_wait();

    float bias = biases ? biases[column] : 0,
          residual = residuals ? residuals[row * args.residual_stride + column] : 0;
    float sum = 0;
    for (int first = lane; first < args.vectors; first += IN_FLIGHT * AB_WARP) {
        Vectors a = load_vectors(a_row, first, args.vectors);
        Vectors next = load_vectors(b_row, first + IN_FLIGHT * AB_WARP, args.vectors);
        sum += dot(a, b);
        b = next;
    }
    float value[1] = {fmaf(warp_reduce(sum, Sum()), args.scale, bias)};
    finish_values<float>(
        args.activation, residuals, [=](int) { return residual; }, value);
    if (lane == 0)
        static_cast<float *>(at.output)[row * args.columns + column] = value[0];
}
