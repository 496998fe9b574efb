// A GEMM for half types with so few rows that memory latency sets its time. Operands go straight from global
// memory to the tensor cores' registers, with many loads in flight. A block computes a 16 x 16 square of the
// output, and its warps split K. This file is compiled once for each AB_MATH: f16 and bf16.
#include "backends/cuda/kernels/arch/mma.cuh"
#include "backends/cuda/kernels/elementwise/activation.cuh"

constexpr int SIDE = AB_SKINNY_SIDE, THREADS = SIDE * SIDE, WARPS = THREADS / AB_WARP;
constexpr int ROW_LANES = 4, IN_FLIGHT = 4;
constexpr int TURN_VECTORS = WARPS * ROW_LANES, PASS_VECTORS = IN_FLIGHT * TURN_VECTORS; // of a row

// A thread's vectors of two rows, 8 apart. mma.sync expects a row's elements in another order, but A and B
// are permuted alike, which only reorders the terms of each sum.
struct Vectors {
    uint4 of_row[2][IN_FLIGHT];
};

// The rows of A, or of B, that a block reads. What lies outside the operand is taken as zeros.
struct Band {
    const uint4 *rows[2];
    int lengths[2];

    AB_DEVICE Band(const uint4 *operand, uint32_t stride, int first, int count, int vectors) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int row = first + threadIdx.x % AB_WARP / ROW_LANES + half * 8;
            rows[half] = operand + int64_t(min(row, count - 1)) * stride;
            lengths[half] = row < count ? vectors : 0;
        }
    }

    AB_DEVICE Vectors load(int64_t pass_start) const {
        Vectors vectors = {};
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            int64_t vector =
                pass_start + i * TURN_VECTORS + threadIdx.x / AB_WARP * ROW_LANES + threadIdx.x % ROW_LANES;
#pragma unroll
            for (int half = 0; half < 2; half++)
                if (vector < lengths[half])
                    vectors.of_row[half][i] = rows[half][vector];
        }
        return vectors;
    }
};

template <class T> AB_DEVICE void multiply(float (&accumulators)[2][4], const Vectors &a, const Vectors &b) {
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
        uint4 upper = a.of_row[0][i], lower = a.of_row[1][i];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            uint4 column = b.of_row[half][i];
            const uint32_t words[] = {column.x, column.y, column.z, column.w};
            mma_sync<T>(accumulators[half], {upper.x, lower.x, upper.y, lower.y}, words);
            mma_sync<T>(accumulators[half], {upper.z, lower.z, upper.w, lower.w}, words + 2);
        }
    }
}

// Adds the warps' partial sums in a fixed order, and returns this thread's element of the square.
AB_DEVICE float add_parts(const float (&accumulators)[2][4]) {
    __shared__ alignas(8) float parts[WARPS][SIDE][SIDE];
    int warp = threadIdx.x / AB_WARP, row = threadIdx.x % AB_WARP / ROW_LANES,
        column = threadIdx.x % ROW_LANES * 2;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        *reinterpret_cast<float2 *>(&parts[warp][row][column + half * 8]) = {accumulators[half][0],
                                                                             accumulators[half][1]};
        *reinterpret_cast<float2 *>(&parts[warp][row + 8][column + half * 8]) = {accumulators[half][2],
                                                                                 accumulators[half][3]};
    }
    __syncthreads();
    float sum = 0;
#pragma unroll
    for (int part = 0; part < WARPS; part++)
        sum += parts[part][threadIdx.x / SIDE][threadIdx.x % SIDE];
    return sum;
}

template <class T> AB_DEVICE void gemm_skinny(const ab_addresses &at, const ab_gemm_args &args) {
    const int first_row = blockIdx.y * SIDE, first_column = blockIdx.x * SIDE;
    const Band a(input<uint4>(at, AB_MATMUL_A), args.a_stride, first_row, args.rows, args.vectors);
    const Band b(input<uint4>(at, AB_MATMUL_B), args.b_stride, first_column, args.columns, args.vectors);
    const int64_t row = first_row + threadIdx.x / SIDE, column = first_column + threadIdx.x % SIDE;
    const bool inside = row < args.rows && column < args.columns;
    const T *biases = input<T>(at, AB_MATMUL_BIAS), *residuals = input<T>(at, AB_MATMUL_RESIDUAL);
    if (biases && inside)
        prefetch(biases + column);
    if (!args.constant_b)
        pdl_wait();
    Vectors of_b = b.load(0);
    if (args.constant_b)
        pdl_wait();

    T bias = biases && inside ? biases[column] : T{};
    T residual = residuals && inside ? residuals[row * args.residual_stride + column] : T{};
    float accumulators[2][4] = {};
#pragma unroll 1
    for (int64_t start = 0; start < args.vectors; start += PASS_VECTORS) {
        Vectors of_a = a.load(start), next = b.load(start + PASS_VECTORS);
        multiply<T>(accumulators, of_a, of_b);
        of_b = next;
    }
    float value[1] = {fmaf(add_parts(accumulators), args.scale, widen(bias))};
    finish_values<T>(
        args.activation, residuals, [=](int) { return widen(residual); }, value);
    if (inside)
        static_cast<T *>(at.output)[row * args.columns + column] = narrow<T>(value[0]);
}

#define AB_SKINNY_KERNEL_OF(T)                                                                               \
    AB_KERNEL(gemm_skinny_##T, ab_gemm_args, THREADS, 2) {                                                   \
        gemm_skinny<T>(at, args);                                                                            \
    }
#define AB_SKINNY_KERNEL(math) AB_SKINNY_KERNEL_OF(math) // expands its argument
AB_SKINNY_KERNEL(AB_MATH)
