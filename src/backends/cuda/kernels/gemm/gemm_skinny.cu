// A GEMM for half types with so few rows that memory latency sets its time. Operands go straight from global
// memory to the tensor cores' registers, with many loads in flight. A block computes a 16 x 16 square of the
// output, and its warps split K. This file is compiled once for each AB_MATH: f16 and bf16.
//
// A launch costs as much as such a GEMM does, so one launch may also compute the norm before it, and both
// products of a gated linear unit. The square then has 8 columns of each product.
#include "backends/cuda/kernels/arch/mma.cuh"
#include "backends/cuda/kernels/elementwise/activation.cuh"

constexpr int SIDE = AB_SKINNY_SIDE, HALF = SIDE / 2, THREADS = SIDE * SIDE, WARPS = THREADS / AB_WARP;
constexpr int ROW_LANES = 4, IN_FLIGHT = 4;
constexpr int TURN_VECTORS = WARPS * ROW_LANES, PASS_VECTORS = IN_FLIGHT * TURN_VECTORS; // of a row

// A thread's vectors of two rows, 8 apart. mma.sync expects a row's elements in another order, but A and B
// are permuted alike, which only reorders the terms of each sum.
struct Vectors {
    uint4 of_row[2][IN_FLIGHT];
};

// Which vector of a row is this thread's number `i` in a pass.
AB_DEVICE int vector_in_pass(int i) {
    return i * TURN_VECTORS + threadIdx.x / AB_WARP * ROW_LANES + threadIdx.x % ROW_LANES;
}

// The rows of A, or of B, that a block reads. What lies outside the operand is taken as zeros.
struct Band {
    const uint4 *rows[2]; // from this thread's first vector of the pass on
    int lengths[2];

    // If there is a `second` operand, the lower half has the upper half's rows of that one.
    AB_DEVICE Band(const uint4 *operand, const uint4 *second, uint32_t stride, int first, int count,
                   int vectors) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int row = first + threadIdx.x % AB_WARP / ROW_LANES + (second ? 0 : half * HALF);
            rows[half] = (half && second ? second : operand) + int64_t(min(row, count - 1)) * stride +
                         vector_in_pass(0);
            lengths[half] = row < count ? vectors - vector_in_pass(0) : 0;
        }
    }

    template <class Visit> AB_DEVICE void for_each_vector(Visit visit) const {
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
#pragma unroll
            for (int half = 0; half < 2; half++)
                if (i * TURN_VECTORS < lengths[half])
                    visit(half, i);
    }

    AB_DEVICE Vectors load() const {
        Vectors vectors = {};
        for_each_vector([&](int half, int i) { vectors.of_row[half][i] = rows[half][i * TURN_VECTORS]; });
        return vectors;
    }

    AB_DEVICE Band &next_pass() {
#pragma unroll
        for (int half = 0; half < 2; half++)
            rows[half] += PASS_VECTORS, lengths[half] -= PASS_VECTORS;
        return *this;
    }
};

// A norm of rows that fit in one pass. Every block works it out for itself.
template <class T> struct Norm {
    static_assert(PASS_VECTORS >= AB_SHORT_VEC8S * AB_WARP, "it stands in for the short norm");
    Vec8<T> scales[IN_FLIGHT], biases[IN_FLIGHT] = {};

    AB_DEVICE void load_weights(const ab_addresses &at, int vectors) {
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            scales[i] = ones<T>();
            if (vector_in_pass(i) < vectors && at.inputs[AB_SKINNY_NORM_SCALE])
                scales[i] = input<Vec8<T>>(at, AB_SKINNY_NORM_SCALE)[vector_in_pass(i)];
            if (vector_in_pass(i) < vectors && at.inputs[AB_SKINNY_NORM_BIAS])
                biases[i] = input<Vec8<T>>(at, AB_SKINNY_NORM_BIAS)[vector_in_pass(i)];
        }
    }

    // Gives the mean of `term(half, x)` over each of this thread's two rows. Each PASS has its own shared
    // memory.
    template <int PASS, class Term>
    static AB_DEVICE void average(const Band &band, const Vectors &a, int vectors, float (&means)[2],
                                  Term term) {
        __shared__ alignas(16) float of_warp[SIDE][WARPS];
        float sums[2] = {};
        band.for_each_vector([&](int half, int i) {
#pragma unroll
            for (int j = 0; j < AB_VEC8; j++)
                sums[half] += term(half, unpack<T>(&a.of_row[half][i].x, j));
        });
        const int row = threadIdx.x % AB_WARP / ROW_LANES;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float sum = warp_reduce(sums[half], Sum(), ROW_LANES);
            if (threadIdx.x % ROW_LANES == 0)
                of_warp[row + half * HALF][threadIdx.x / AB_WARP] = sum;
        }
        __syncthreads();
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float sum = 0;
#pragma unroll
            for (float part : of_warp[row + half * HALF])
                sum += part;
            means[half] = __fdividef(sum, float(vectors * AB_VEC8));
        }
    }

    AB_DEVICE void apply(const ab_gemm_args &args, const Band &band, Vectors &a) const {
        float means[2] = {}, factors[2];
        if (!args.norm.root_mean_square)
            average<0>(band, a, args.vectors, means, [](int, float x) { return x; });
        average<1>(band, a, args.vectors, factors,
                   [&](int half, float x) { return (x - means[half]) * (x - means[half]); });
        transform(factors, [&](float variance) { return rsqrtf(variance + args.norm.epsilon); });
        band.for_each_vector([&](int half, int i) {
            float values[AB_VEC8];
#pragma unroll
            for (int j = 0; j < AB_VEC8; j++)
                values[j] = fmaf((unpack<T>(&a.of_row[half][i].x, j) - means[half]) * factors[half],
                                 scales[i][j], biases[i][j]);
            const Vec8<T> narrowed = narrow_vec<T>(values);
            a.of_row[half][i] = {narrowed.words[0], narrowed.words[1], narrowed.words[2], narrowed.words[3]};
        });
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

// A kernel starts only one launch early, which is too late for its weights to come from DRAM in time.
AB_DEVICE void prefetch_next_weights(const ab_addresses &at, const ab_gemm_args &args) {
#pragma unroll
    for (const auto &next : args.next_weights)
#pragma unroll 1
        for (int line = blockIdx.x * THREADS + threadIdx.x; blockIdx.y == 0 && line < next.lines;
             line += gridDim.x * THREADS)
            prefetch(input<char>(at, AB_MATMUL_B) + next.offset + line * AB_LINE_BYTES);
}

template <class T, bool WITH_NORM>
AB_DEVICE void gemm_skinny(const ab_addresses &at, const ab_gemm_args &args) {
    const uint4 *second_b = input<uint4>(at, AB_SKINNY_SECOND_B);
    const int columns = second_b ? HALF : SIDE, first_row = blockIdx.y * SIDE,
              first_column = blockIdx.x * columns;
    Band a(input<uint4>(at, AB_MATMUL_A), nullptr, args.a_stride, first_row, args.rows, args.vectors);
    Band b(input<uint4>(at, AB_MATMUL_B), second_b, args.b_stride, first_column, args.columns, args.vectors);
    const int64_t row = first_row + threadIdx.x / SIDE, column = first_column + (threadIdx.x & (columns - 1));
    const bool inside = row < args.rows && column < args.columns, is_second = threadIdx.x % SIDE >= columns;
    const T *biases = is_second ? input<T>(at, AB_SKINNY_SECOND_BIAS) : input<T>(at, AB_MATMUL_BIAS);
    const T *residuals = input<T>(at, AB_MATMUL_RESIDUAL);
    if (biases && inside)
        prefetch(biases + column);
    if (!args.constant_b)
        pdl_wait();
    Vectors of_b = b.load(), next;
    Norm<T> norm;
    if constexpr (WITH_NORM)
        norm.load_weights(at, args.vectors);
    else if (args.vectors > PASS_VECTORS)
        next = b.next_pass().load();
    prefetch_next_weights(at, args);
    if (args.constant_b)
        pdl_wait();

    Vectors of_a = a.load();
    T bias = biases && inside ? biases[column] : T{};
    T stored = residuals && inside ? residuals[row * args.residual_stride + column] : T{};
    float accumulators[2][4] = {};
    if constexpr (WITH_NORM)
        norm.apply(args, a, of_a);
    multiply<T>(accumulators, of_a, of_b);
#pragma unroll 1
    for (int left = args.vectors - PASS_VECTORS; !WITH_NORM && left > 0; left -= PASS_VECTORS) {
        of_a = a.next_pass().load();
        of_b = next;
        if (left > PASS_VECTORS)
            next = b.next_pass().load();
        multiply<T>(accumulators, of_a, of_b);
    }
    float value[1] = {fmaf(add_parts(accumulators), args.scale, widen(bias))};
    const float residual = widen(second_b ? narrow<T>(__shfl_xor_sync(ALL_LANES, value[0], HALF)) : stored);
    finish_values<T>(
        args.activation, residuals || second_b, [=](int) { return residual; }, value);
    if (inside && !is_second)
        static_cast<T *>(at.output)[row * args.columns + column] = narrow<T>(value[0]);
}

#define AB_SKINNY_KERNELS_OF(T)                                                                              \
    AB_KERNEL(gemm_skinny_##T, ab_gemm_args, THREADS, 2) {                                                   \
        gemm_skinny<T, false>(at, args);                                                                     \
    }                                                                                                        \
    AB_KERNEL(norm_gemm_skinny_##T, ab_gemm_args, THREADS, 2) {                                              \
        gemm_skinny<T, true>(at, args);                                                                      \
    }
#define AB_SKINNY_KERNELS(math) AB_SKINNY_KERNELS_OF(math) // expands its argument
AB_SKINNY_KERNELS(AB_MATH)
