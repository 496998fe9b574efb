// The epilogue of the TMA kernels for half types. It works in the tensor cores' layout, and each warp hands
// its own rows to TMA, one subtile of 16 rows and 64 columns at a time.
#pragma once

#include "backends/cuda/kernels/arch/tma.cuh"
#include "backends/cuda/kernels/arch/wgmma.cuh"
#include "backends/cuda/kernels/bytes.cuh"
#include "backends/cuda/kernels/elementwise/activation.cuh"

constexpr int SUBTILE_COLUMNS = ROW_BYTES / sizeof(uint16_t), SUBTILE_BYTES = AB_WARP_ROWS * ROW_BYTES;

// The output is of type T, or else of FP8. FP8 factors have a scale for each row and each column.
//
// This is made before the main loop, which hides the latency of its loads. A lane has sums in two rows, 8
// apart. Of each subtile it loads two columns' operands, for the whole warp.
template <class T, class Tile, bool HAS_SCALES> struct TmaEpilogue {
    static constexpr int WARPS = Tile::THREADS / AB_WARP;

    const ab_addresses &at;
    const ab_gemm_args &args;
    const int row, column, lane = threadIdx.x % AB_WARP; // the first two are the warp's first
    uint32_t biases[Tile::PANELS], scales[Tile::PANELS];
    ab_float8_row rows[2] = {{1, 0}, {1, 0}};
    float inverse_output_scales[2];

    AB_DEVICE TmaEpilogue(const ab_addresses &at_, const ab_gemm_args &args_, int row_, int column_)
        : at(at_), args(args_), row(row_), column(column_) {
#pragma unroll
        for (int panel = 0; panel < Tile::PANELS; panel++) {
            biases[panel] = load_pair(AB_MATMUL_BIAS, panel);
            scales[panel] = HAS_SCALES ? load_pair(AB_FLOAT8_COLUMN_SCALES, panel) : 0;
        }
        if constexpr (HAS_SCALES) {
#pragma unroll
            for (int half = 0; half < 2; half++)
                rows[half] = input<ab_float8_row>(at, AB_FLOAT8_ROWS)[min(own_row(half), args.rows - 1)];
            if (at.inputs[AB_FLOAT8_OUTPUT_ROWS])
                share_greatest_bias();
        }
    }

    AB_DEVICE int own_row(int half) const {
        return row + lane / 4 + 8 * half;
    }

    AB_DEVICE uint32_t load_pair(int position, int panel) const {
        const uint16_t *from = input<uint16_t>(at, position);
        const int first = column + panel * SUBTILE_COLUMNS + 2 * lane;
        return from && first < args.columns ? from[first] | from[first + 1] << 16 : 0;
    }

    static AB_DEVICE float *greatest_biases() {
        __shared__ float of_warp[WARPS];
        return of_warp;
    }

    // Every activation that comes here is a rectifier, and never gives less than hard swish does.
    AB_DEVICE void share_greatest_bias() const {
        const bool rectifies = args.activation.family != AB_FAMILY_CLIP || args.activation.a == 0;
        const float least = rectifies ? -0.375F : -INFINITY;
        float greatest = 0;
#pragma unroll 1
        for (int first = threadIdx.x * AB_VEC8; at.inputs[AB_MATMUL_BIAS] && first < args.columns;
             first += Tile::THREADS * AB_VEC8) {
            const Vec8<T> some = load_vec8(input<T>(at, AB_MATMUL_BIAS) + first, AB_VEC8);
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                greatest = Greatest()(greatest, fabsf(Greatest()(some[i], least)));
        }
        greatest = warp_reduce(greatest, Greatest());
        if (lane == 0)
            greatest_biases()[threadIdx.x / AB_WARP] = greatest;
    }

    // Other blocks have the rest of each row, so its greatest result is unknown. The Cauchy-Schwarz
    // inequality bounds it, typically at ten times its size. E4M3 has 15 binades, and loses nothing by that.
    // A barrier must come between the constructor and this.
    AB_DEVICE void choose_output_scales() {
        constexpr float ROUNDING_MARGIN = 1.13F; // both factors may have grown by a sixteenth
        const float greatest_bias = warp_reduce(greatest_biases()[lane % WARPS], Greatest(), WARPS);
        const float factor = *input<float>(at, AB_FLOAT8_COLUMN_NORM) * fabsf(args.scale) * ROUNDING_MARGIN;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float scale = ab_e4m3_scale(fmaf(rows[half].norm, factor, greatest_bias));
            inverse_output_scales[half] = 1 / scale;
            if (column == 0 && lane % 4 == 0 && own_row(half) < args.rows)
                second_output<ab_float8_row>(at, AB_FLOAT8_OUTPUT_ROWS)[own_row(half)] = {scale, NAN};
        }
    }

    // Gives two fragments' sums with their scales and biases. They start at this vector of the subtile.
    AB_DEVICE void read(float (&values)[8], const float (*accumulators)[4], int panel, int vector) const {
        const int source = vector * 4 + lane % 4;
        const uint32_t bias[] = {__shfl_sync(ALL_LANES, biases[panel], source),
                                 __shfl_sync(ALL_LANES, biases[panel], source + 4)};
        const uint32_t scale[] = {HAS_SCALES ? __shfl_sync(ALL_LANES, scales[panel], source) : 0,
                                  HAS_SCALES ? __shfl_sync(ALL_LANES, scales[panel], source + 4) : 0};
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int across = i / 4 * 2 + i % 2;
            const float sum = accumulators[panel * AB_STEP_VECTORS + vector + i / 4][i % 4];
            values[i] =
                fmaf(HAS_SCALES ? sum * unpack<bf16>(scale, across) : sum,
                     HAS_SCALES ? args.scale * rows[i / 2 % 2].scale : args.scale, unpack<T>(bias, across));
        }
    }

    // Finishes a subtile at `subtile` in shared memory, where the residual is if there is one.
    template <class Activation>
    AB_DEVICE void finish(const ab_tensor_map &output, const float (*accumulators)[4], int panel,
                          uint32_t subtile, Activation activation) const {
        const FragmentLane own = lane_of_a(lane);
        const bool with_residual = at.inputs[AB_MATMUL_RESIDUAL];
#pragma unroll
        for (int vector = 0; vector < AB_STEP_VECTORS; vector += 2) {
            const uint32_t address = subtile + swizzled_offset(own.row, vector + own.vector);
            float values[8];
            read(values, accumulators, panel, vector);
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
            tma_store(output, column + panel * SUBTILE_COLUMNS, row, subtile);
    }

    // The same with no residual, for a next GEMM that takes FP8. Shared memory joins pairs into vectors.
    template <class Activation>
    AB_DEVICE void finish_in_float8(const float (*accumulators)[4], int panel, uint32_t subtile,
                                    Activation activation) const {
#pragma unroll
        for (int vector = 0; vector < AB_STEP_VECTORS; vector += 2) {
            float values[8];
            read(values, accumulators, panel, vector);
            transform(values, activation);
#pragma unroll
            for (int i = 0; i < 8; i += 2) {
                const int half = i / 2 % 2;
                const uint32_t place =
                    swizzled_offset(lane / 4 + 8 * half, vector / 2) + i / 4 * 8 + lane % 4 * 2;
                *shared_pointer<uint16_t>(subtile + place) = e4m3_pair(
                    values[i] * inverse_output_scales[half], values[i + 1] * inverse_output_scales[half]);
            }
        }
        __syncwarp();
        const int first = column + panel * SUBTILE_COLUMNS + lane / 8 * AB_VECTOR_BYTES;
#pragma unroll
        for (int down = lane % 8, half = 0; half < 2; half++, down += 8)
            if (row + down < args.rows && first < args.columns)
                *reinterpret_cast<uint4 *>(static_cast<char *>(at.output) +
                                           (row + down) * args.output_stride + first) =
                    *shared_pointer<uint4>(subtile + swizzled_offset(down, lane / 8));
    }
};
