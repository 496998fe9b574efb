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

// A thread's part in finishing a tile: one Vec8 of columns, in every ROW_STEPth row of its block's share.
template <class Accumulator, class Tile> struct TileShare {
    static constexpr int PITCH = Tile::COLUMNS + AB_TILE_PADDING;
    static constexpr int ROW_THREADS = Tile::COLUMNS / AB_VEC8;
    static constexpr int ROW_STEP = Tile::THREADS / ROW_THREADS;
    template <int N> struct alignas(N == 2 ? 8 : AB_VECTOR_BYTES) Run { Accumulator sums[N]; };

    int first_row, end_row, column, width;

    AB_DEVICE TileShare(const ab_gemm_args &args, const TilePlace &place) {
        int share = Tile::ROWS >> (__ffs(gridDim.z) - 1);
        first_row = blockIdx.z * share + threadIdx.x / ROW_THREADS;
        column = threadIdx.x % ROW_THREADS * AB_VEC8;
        width = args.columns - place.column - column;
        end_row = width > 0 && threadIdx.x < ROW_STEP * ROW_THREADS
                      ? min(int(blockIdx.z + 1) * share, args.rows - place.row)
                      : 0;
    }

    template <class T>
    AB_DEVICE const T *residual_at(const ab_addresses &at, const ab_gemm_args &args, const TilePlace &place,
                                   int row) const {
        return input<T>(at, AB_MATMUL_RESIDUAL) + place.residual + (place.row + row) * args.residual_stride +
               place.column + column;
    }

    template <class T>
    AB_DEVICE T *output_at(const ab_addresses &at, const ab_gemm_args &args, const TilePlace &place,
                           int row) const {
        return static_cast<T *>(at.output) + place.output + (place.row + row) * args.output_stride +
               place.column + column;
    }

    template <class T>
    AB_DEVICE void prefetch_residual(const ab_addresses &at, const ab_gemm_args &args,
                                     const TilePlace &place) const {
        if (at.inputs[AB_MATMUL_RESIDUAL] && column % (4 * AB_VEC8) == 0)
#pragma unroll 1
            for (int row = first_row; row < end_row; row += ROW_STEP)
                prefetch(residual_at<T>(at, args, place, row));
    }

    static AB_DEVICE void write_accumulators(const typename Tile::Accumulators &accumulators) {
        int lane = threadIdx.x % AB_WARP;
        Accumulator *corner = shared_memory<Accumulator>() +
                              (Tile::warp_part() * Tile::ROWS + Tile::warp_row() + lane / 4) * PITCH +
                              Tile::warp_column() + lane % 4 * 2;
        await_threads<Tile::THREADS>(); // the stages are no longer read
#pragma unroll
        for (int m = 0; m < Tile::M; m++)
#pragma unroll
            for (int n = 0; n < Tile::N; n++) {
                Accumulator *pair = corner + m * 16 * PITCH + n * 8;
                *reinterpret_cast<Run<2> *>(pair) = {{accumulators[m][n][0], accumulators[m][n][1]}};
                *reinterpret_cast<Run<2> *>(pair +
                                            8 * PITCH) = {{accumulators[m][n][2], accumulators[m][n][3]}};
            }
    }

    // Calls `finish(row)` for the thread's rows, once all the accumulators are written.
    template <class Finish> AB_DEVICE void for_each_row(Finish finish) const {
        await_accumulators<Tile::THREADS>();
#pragma unroll 1
        for (int row = first_row; row < end_row; row += ROW_STEP)
            finish(row);
        await_readers();
    }

    static AB_DEVICE void add_parts(Accumulator (&sums)[AB_VEC8], const void *accumulators) {
#pragma unroll
        for (int part = 0; part < Tile::PARTS; part++) {
            const Run<AB_VEC8> run =
                static_cast<const Run<AB_VEC8> *>(accumulators)[part * Tile::ROWS * PITCH / AB_VEC8];
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                sums[i] += run.sums[i];
        }
    }

    AB_DEVICE void add_accumulators(Accumulator (&sums)[AB_VEC8], int row) const {
        Accumulator *accumulators = shared_memory<Accumulator>() + row * PITCH + column;
#if __CUDA_ARCH__ >= 900
        if (gridDim.z > 1) {
#pragma unroll 1
            for (unsigned block = 0; block < gridDim.z; block += 2) {
                add_parts(sums, __cluster_map_shared_rank(accumulators, block));
                add_parts(sums, __cluster_map_shared_rank(accumulators, block + 1));
            }
            return;
        }
#endif
        add_parts(sums, accumulators);
    }
};

// The output is of type T. FP8 factors have a scale for each row and each column.
template <class T, class Tile, bool HAS_SCALES> struct FloatEpilogue : TileShare<float, Tile> {
    using Share = TileShare<float, Tile>;
    using Share::column, Share::end_row, Share::first_row, Share::ROW_STEP, Share::width;

    const ab_addresses &at;
    const ab_gemm_args &args;
    const TilePlace &place;

    AB_DEVICE FloatEpilogue(const ab_addresses &at_, const ab_gemm_args &args_, const TilePlace &place_)
        : Share(args_, place_), at(at_), args(args_), place(place_) {
    }

    // Prefetches the bias and the residual into L2, so that the main loop hides their latency.
    AB_DEVICE void prefetch_operands() const {
        if (at.inputs[AB_MATMUL_BIAS] && width > 0)
            prefetch(input<T>(at, AB_MATMUL_BIAS) + place.bias + place.column + column);
        this->template prefetch_residual<T>(at, args, place);
    }

    // Float results are finished with loads of their own, which leaves the main loop its registers.
    AB_DEVICE void load_operands() {
    }

    template <class Element> AB_DEVICE Vec8<Element> load_columns(int position) const {
        const Element *from = input<Element>(at, position);
        return from ? load_vec8(from + place.bias + place.column + column, width) : Vec8<Element>{};
    }

    AB_DEVICE Vec8<T> load_residual(int row) const {
        return at.inputs[AB_MATMUL_RESIDUAL] && row < end_row
                   ? load_vec8(this->template residual_at<T>(at, args, place, row), width)
                   : Vec8<T>{};
    }

    AB_DEVICE void finish(const typename Tile::Accumulators &accumulators) const {
        Share::write_accumulators(accumulators);
        const Vec8<T> bias = load_columns<T>(AB_MATMUL_BIAS);
        const Vec8<bf16> scales = HAS_SCALES ? load_columns<bf16>(AB_FLOAT8_COLUMN_SCALES) : Vec8<bf16>{};
        Vec8<T> next = load_residual(first_row);
        this->for_each_row([&](int row) {
            float values[AB_VEC8] = {}, scale = args.scale;
            if (HAS_SCALES)
                scale *= input<ab_float8_row>(at, AB_FLOAT8_ROWS)[place.row + row].scale;
            this->add_accumulators(values, row);
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                values[i] = fmaf(HAS_SCALES ? values[i] * scales[i] : values[i], scale, bias[i]);
            const Vec8<T> residual = next;
            next = load_residual(row + ROW_STEP);
            finish_values<T>(
                args.activation, at.inputs[AB_MATMUL_RESIDUAL], [&](int i) { return residual[i]; }, values);
            store_vec(this->template output_at<T>(at, args, place, row), width, values);
        });
    }
};
