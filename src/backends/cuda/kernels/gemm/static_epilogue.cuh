// The integer GEMMs' epilogue for static quantisation. Its layers often have sums so short that this takes
// longer than they do. So it works in the tensor cores' layout, and only bytes pass through shared memory:
// the residual on its way in, and the output on its way out.
#pragma once

#include "backends/cuda/kernels/gemm/epilogue.cuh"
#include "backends/cuda/kernels/gemm/requantize.cuh"

template <class Tile> struct StaticEpilogue : TileShare<uint32_t, Tile> {
    using Share = TileShare<uint32_t, Tile>;
    using Share::column, Share::end_row, Share::first_row, Share::ROW_STEP;
    static constexpr int RUNS = (Tile::ROWS + ROW_STEP - 1) / ROW_STEP; // of 8 bytes, for each thread

    struct alignas(AB_VECTOR_BYTES) Column {
        uint32_t offset; // the integer bias, less what A's zero point adds to the sums
        float scale, bias;
    };

    struct Shared {
        Column columns[Tile::COLUMNS];
        uint8_t bytes[Tile::ROWS][Tile::COLUMNS + AB_VECTOR_BYTES]; // the padding avoids bank conflicts
    };
    static_assert(Tile::COLUMNS <= Tile::THREADS && sizeof(Shared) <= Tile::STAGE_BYTES);

    const ab_addresses &at;
    const ab_gemm_args &args;
    const TilePlace &place;
    // These are what the thread has loaded for the whole block.
    uint32_t zero = 0, total = 0, bias = 0;
    float scale = 1;
    uint2 residuals[RUNS];

    AB_DEVICE StaticEpilogue(const ab_addresses &at_, const ab_gemm_args &args_, const TilePlace &place_)
        : Share(args_, place_), at(at_), args(args_), place(place_) {
    }

    template <class Visit> AB_DEVICE void for_each_run(Visit visit) const {
#pragma unroll
        for (int run = 0; run < RUNS; run++)
            if (first_row + run * ROW_STEP < end_row)
                visit(run, run * ROW_STEP);
    }

    AB_DEVICE uint2 &staged_run(int down) const {
        return *reinterpret_cast<uint2 *>(&shared_memory<Shared>()->bytes[first_row + down][column]);
    }

    // This comes before the main loop, which hides the latency.
    AB_DEVICE void load_operands() {
        const int own = min(place.column + int(threadIdx.x) % Tile::COLUMNS, args.columns - 1);
        if (const uint8_t *zeros = input<uint8_t>(at, AB_INTEGER_ROW_ZERO)) {
            zero = *zeros;
            total = input<uint32_t>(at, AB_INTEGER_COLUMN_TOTALS)[int64_t(place.matrix) * args.columns + own];
        }
        if (const float *scales = input<float>(at, AB_INTEGER_COLUMN_SCALE))
            scale = scales[(place.bias + own) * args.integer.column_scale_stride];
        if (const uint32_t *biases = input<uint32_t>(at, AB_MATMUL_BIAS))
            bias = biases[place.bias + own];
        if (args.integer.adds_bytes) {
            const uint8_t *first = this->template residual_at<uint8_t>(at, args, place, first_row);
            for_each_run([&](int run, int down) {
                residuals[run] = *reinterpret_cast<const uint2 *>(first + down * args.residual_stride);
            });
        }
    }

    AB_DEVICE void share_operands() const {
        const bool is_integer = args.integer.bias == AB_INT32;
        const uint32_t signed_zero = args.integer.signed_a ? int8_t(zero) : zero;
        if (threadIdx.x < Tile::COLUMNS)
            shared_memory<Shared>()->columns[threadIdx.x] = {(is_integer ? bias : 0) - signed_zero * total,
                                                             scale, is_integer ? 0 : __uint_as_float(bias)};
        if (args.integer.adds_bytes)
            for_each_run([&](int run, int down) { staged_run(down) = residuals[run]; });
    }

    static AB_DEVICE float dequantize(uint32_t sum, const Column &of) {
        return __fadd_rn(__fmul_rn(float(int32_t(sum + of.offset)), of.scale), of.bias);
    }

    template <class Requantize>
    static AB_DEVICE void stage_results(const typename Tile::Accumulators &accumulators,
                                        Requantize requantize) {
        Shared &shared = *shared_memory<Shared>();
        const int lane = threadIdx.x % AB_WARP, top = Tile::warp_row() + lane / 4,
                  left = Tile::warp_column() + lane % 4 * 2;
#pragma unroll
        for (int n = 0; n < Tile::N; n++) {
            const Column low = shared.columns[left + n * 8], high = shared.columns[left + n * 8 + 1];
#pragma unroll
            for (int i = 0; i < 2 * Tile::M; i++) {
                const uint32_t *sums = accumulators[i / 2][n] + i % 2 * 2;
                uint16_t &pair = *reinterpret_cast<uint16_t *>(&shared.bytes[top + i * 8][left + n * 8]);
                pair = requantize(dequantize(sums[0], low), dequantize(sums[1], high),
                                  Requantize::ADDS_BYTES ? pair : 0);
            }
        }
    }

    AB_DEVICE void finish(const typename Tile::Accumulators &accumulators) const {
        await_threads<Tile::THREADS>(); // the stages are no longer read
        share_operands();
        await_threads<Tile::THREADS>();
        with_requantizer(args.integer, [&](auto requantize) { stage_results(accumulators, requantize); });
        await_threads<Tile::THREADS>();
        uint8_t *first = this->template output_at<uint8_t>(at, args, place, first_row);
        for_each_run([&](int, int down) {
            *reinterpret_cast<uint2 *>(first + down * args.output_stride) = staged_run(down);
        });
    }
};
