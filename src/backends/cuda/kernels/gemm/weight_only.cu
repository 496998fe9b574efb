// Matmuls by weights of a few bits. With few rows the weights are unpacked in registers, on their way to the
// multiplication. With many they are first expanded for an ordinary GEMM.
//
// A unit is AB_WEIGHT_BLOCK_UNIT neighbouring weights of a column, which share their scale and zero point.
#include "backends/cuda/kernels/arch/mma.cuh"
#include "backends/cuda/kernels/elementwise/activation.cuh"

constexpr int UNIT = AB_WEIGHT_BLOCK_UNIT, COLUMNS = AB_WEIGHT_ONLY_COLUMNS, THREADS = AB_WEIGHT_ONLY_THREADS;
constexpr int WARPS = THREADS / AB_WARP, QUAD = 4;

// A unit as it is loaded. One that lies outside the matrix has a scale of 0.
struct PackedUnit {
    uint4 words = {};
    float scale = 0;
    uint32_t zero = 0;

    AB_DEVICE PackedUnit(const ab_addresses &at, const ab_weight_only_args &args, int column, int unit) {
        if (column >= args.columns || unit >= args.units)
            return;
        const uint4 *weights = input<uint4>(at, AB_MATMUL_B) + column * args.b_stride;
        if (args.bits == 8) {
            words = weights[unit];
        } else if (args.bits == 4) {
            const uint2 pair = reinterpret_cast<const uint2 *>(weights)[unit];
            words.x = pair.x, words.z = pair.y;
        } else {
            words.x = reinterpret_cast<const uint32_t *>(weights)[unit];
        }
        uint32_t block = unit;
        divmod(block, args.block_units);
        const int64_t place = int64_t(block) * args.columns + column;
        const uint8_t *zeros = input<uint8_t>(at, AB_WEIGHT_ONLY_ZEROS);
        scale = input<float>(at, AB_WEIGHT_ONLY_SCALES)[place];
        zero = zeros ? zeros[place] : 1 << (args.bits - 1);
    }

    // In the low bits of 2^23 a small integer is added to it, so the weights' bits need no conversion.
    template <class T> AB_DEVICE Vec<T, UNIT> unpacked(int bits) const {
        const uint32_t host = __float_as_uint(0x1p23F), mask = (1 << bits) - 1;
        const uint32_t later = bits == 2 ? words.x >> 16 : words.z;
        const uint32_t quads[] = {words.x, bits == 8 ? words.y : words.x >> QUAD * bits, later,
                                  bits == 8 ? words.w : later >> QUAD * bits};
        float weights[UNIT];
#pragma unroll
        for (int i = 0; i < UNIT; i++)
            weights[i] = (__uint_as_float((quads[i / QUAD] >> i % QUAD * bits & mask) | host) -
                          __uint_as_float(zero | host)) *
                         scale;
        return narrow_vec<T>(weights);
    }
};

// Loads the elements of A's row that meet a unit. Those outside the matrix are 0.
template <class T>
AB_DEVICE Vec<T, UNIT> load_unit_of_a(const ab_addresses &at, const ab_weight_only_args &args, int row,
                                      int unit) {
    constexpr int VECTORS = UNIT * sizeof(T) / AB_VECTOR_BYTES;
    const uint4 *from = input<uint4>(at, AB_MATMUL_A) + row * args.a_stride + unit * VECTORS;
    Vec<T, UNIT> elements;
#pragma unroll
    for (int i = 0; i < VECTORS; i++)
        reinterpret_cast<uint4 *>(elements.words)[i] =
            row < args.rows && unit * VECTORS + i < args.a_vectors ? from[i] : uint4{};
    return elements;
}

// A warp's sums. Lane l has units of the columns l / 4 and l / 4 + 8, which is how a tensor core takes its A.
// So the product is made transposed, and K is walked in the order in which the lanes hold it.
template <class T> struct TensorCoreSums {
    static constexpr int ROWS = AB_WEIGHT_ONLY_MMA_ROWS;
    float sums[ROWS / 8][4] = {};

    AB_DEVICE void add(const ab_addresses &at, const ab_weight_only_args &args,
                       const Vec<T, UNIT> (&weights)[2], int first_row, int unit) {
#pragma unroll
        for (int band = 0; band < ROWS / 8; band++) {
            if (first_row + 8 * band >= args.rows)
                break;
            const auto a =
                load_unit_of_a<T>(at, args, first_row + 8 * band + threadIdx.x % AB_WARP / QUAD, unit);
#pragma unroll
            for (int i = 0; i < UNIT / 2; i += 2)
                mma_sync<T>(sums[band],
                            {weights[0].words[i], weights[1].words[i], weights[0].words[i + 1],
                             weights[1].words[i + 1]},
                            a.words + i);
        }
    }

    AB_DEVICE void write(float (&to)[ROWS][COLUMNS]) const {
        const int lane = threadIdx.x % AB_WARP;
#pragma unroll
        for (int i = 0; i < ROWS / 2; i++)
            to[i / 4 * 8 + lane % QUAD * 2 + i % 2][lane / QUAD + i / 2 % 2 * 8] = sums[i / 4][i % 4];
    }
};

template <class T> struct FmaSums {
    static constexpr int ROWS = AB_WEIGHT_ONLY_FMA_ROWS;
    float sums[ROWS][2] = {};

    AB_DEVICE void add(const ab_addresses &at, const ab_weight_only_args &args,
                       const Vec<T, UNIT> (&weights)[2], int first_row, int unit) {
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            if (first_row + row >= args.rows)
                break;
            const auto a = load_unit_of_a<T>(at, args, first_row + row, unit);
#pragma unroll
            for (int i = 0; i < 2 * UNIT; i++)
                sums[row][i % 2] = fmaf(a[i / 2], weights[i % 2][i / 2], sums[row][i % 2]);
        }
    }

    AB_DEVICE void write(float (&to)[ROWS][COLUMNS]) const {
#pragma unroll
        for (int i = 0; i < 2 * ROWS; i++) {
            const float sum = warp_reduce(sums[i / 2][i % 2], Sum(), QUAD);
            if (threadIdx.x % QUAD == 0)
                to[i / 2][threadIdx.x % AB_WARP / QUAD + i % 2 * 8] = sum;
        }
    }
};

template <class T>
AB_DEVICE void finish(const ab_addresses &at, const ab_weight_only_args &args, int row, int column,
                      float sum) {
    const T *bias = input<T>(at, AB_MATMUL_BIAS), *residual = input<T>(at, AB_MATMUL_RESIDUAL);
    float value[] = {bias ? sum + widen(bias[column]) : sum};
    finish_values<T>(
        args.activation, residual, [&](int) { return widen(residual[row * args.residual_stride + column]); },
        value);
    static_cast<T *>(at.output)[int64_t(row) * args.columns + column] = narrow<T>(value[0]);
}

// A block has COLUMNS columns of a few rows, and its warps divide K. The order of a row's additions depends
// on no other row.
template <class T> AB_DEVICE void weight_only(const ab_addresses &at, const ab_weight_only_args &args) {
    constexpr bool HAS_TENSOR_CORES = is_same<T, f16> || (is_same<T, bf16> && __CUDA_ARCH__ >= 800);
    using Sums = Either<HAS_TENSOR_CORES, TensorCoreSums<T>, FmaSums<T>>;
    __shared__ float partial_sums[WARPS][Sums::ROWS][COLUMNS];
    uint32_t tile = blockIdx.x;
    const int first_row = divmod(tile, args.row_tiles) * Sums::ROWS, warp = threadIdx.x / AB_WARP;
    const int column = tile * COLUMNS + threadIdx.x % AB_WARP / QUAD, own = threadIdx.x % QUAD;
    if (!args.constant_weights)
        pdl_wait();
    PackedUnit next[] = {{at, args, column, warp * QUAD + own}, {at, args, column + 8, warp * QUAD + own}};
    pdl_wait();
    Sums sums;
#pragma unroll 1
    for (int first = warp * QUAD; first < args.units; first += WARPS * QUAD) {
        const PackedUnit packed[] = {next[0], next[1]};
#pragma unroll
        for (int i = 0; i < 2; i++)
            next[i] = {at, args, column + 8 * i, first + own + WARPS * QUAD};
        sums.add(at, args, {packed[0].unpacked<T>(args.bits), packed[1].unpacked<T>(args.bits)}, first_row,
                 first + own);
    }
    sums.write(partial_sums[warp]);
    __syncthreads();
    const int rows = min(Sums::ROWS, args.rows - first_row), across = threadIdx.x % COLUMNS;
#pragma unroll 1
    for (int row = threadIdx.x / COLUMNS; row < rows && tile * COLUMNS + across < args.columns;
         row += THREADS / COLUMNS) {
        float sum = 0;
#pragma unroll
        for (int part = 0; part < WARPS; part++)
            sum += partial_sums[part][row][across];
        finish<T>(at, args, first_row + row, tile * COLUMNS + across, sum);
    }
}

// Writes the weights K-major. Neighbouring threads take neighbouring units of a column.
template <class T> AB_DEVICE void expand_weights(const ab_addresses &at, const ab_weight_only_args &args) {
    int64_t column = thread_index();
    const int unit = int(divmod(column, int64_t(args.units)));
    if (column >= args.columns)
        return;
    pdl_wait();
    static_cast<Vec<T, UNIT> *>(at.output)[thread_index()] =
        PackedUnit(at, args, int(column), unit).unpacked<T>(args.bits);
}

AB_FLOAT_KERNELS(weight_only, ab_weight_only_args, THREADS, 2)
AB_FLOAT_KERNELS(expand_weights, ab_weight_only_args, THREADS)
