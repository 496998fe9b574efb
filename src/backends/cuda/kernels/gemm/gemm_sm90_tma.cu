// GEMM and implicit-GEMM convolution on Hopper, with TMA and wgmma, and a block for each tile. For half types
// the results have the same bits as those of gemm_sm80.cu.
//
// The kernel is warp-specialised. One producer thread fills a ring of stages by TMA. Each consumer warpgroup
// multiplies 64 rows of every stage, and never waits for the other warpgroups. Several blocks share an SM, so
// that one's prologue and epilogue overlap another's main loop. This file is compiled once for each AB_MATH:
// f16, bf16, tf32, tf32x3, e4m3 and u8.
#include "backends/cuda/kernels/gemm/maths.cuh"
#include "backends/cuda/kernels/gemm/tma_epilogue.cuh"
#include "backends/cuda/kernels/gemm/tma_operands.cuh"
#include "backends/cuda/kernels/gemm/wgmma_x3.cuh"

constexpr bool HAS_TMA_EPILOGUE = sizeof(Result) == sizeof(uint16_t);

template <int ROWS_, int COLUMNS_> struct TmaTile {
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, PARTS = 1, M = 1, N = COLUMNS / 8;
    static constexpr int THREADS = ROWS / AB_WARP_ROWS * AB_WARP; // the consumers; the producer follows
    static constexpr int A_BYTES = ROWS * ROW_BYTES, B_BYTES = COLUMNS * ROW_BYTES;
    static constexpr int STAGE_BYTES = A_BYTES + (IS_X3 ? 2 : 1) * B_BYTES;
    // After the main loop the ring receives the residual, in panels of 64 columns, which the TMA epilogue
    // overwrites with the output.
    static constexpr int PANELS = COLUMNS / SUBTILE_COLUMNS, STAGE_PANELS = STAGE_BYTES / A_BYTES;
    using Accumulators = Accumulator[M][N][4];

    static AB_DEVICE int warp_row() {
        return threadIdx.x / AB_WARP * AB_WARP_ROWS;
    }

    static AB_DEVICE int warp_column() {
        return 0;
    }

    static AB_DEVICE int warp_part() {
        return 0;
    }
};

// What a block works on.
struct Job {
    const ab_gemm_args &args;
    const ab_gemm_tensor_maps &maps;
    TilePlace place;
    int first, steps;
};

template <class Tile, class LoadsOfA> struct Producer {
    const Job &job;
    const LoadsOfA left{job.args, job.place.row};
    Stage<Tile> stage;

    AB_DEVICE void fetch_a(Stage<Tile> to, int step) const {
        left.fetch(job.args, job.maps.a, to.address(), full_barrier[to.index], job.first + step);
    }

    AB_DEVICE void fetch_b(Stage<Tile> to, int step) const {
        tma_load(to.address() + Tile::A_BYTES, full_barrier[to.index], job.maps.b,
                 LoadsOfA::column_of_b(job.args, job.first + step), job.place.column);
    }

    // Loads B for the first stages before `pdl_wait`, while the previous kernel is still running. Returns the
    // number of steps that were loaded.
    AB_DEVICE int fetch_weights_early() {
        int early = max(0, min(job.steps, job.args.stages));
#pragma unroll 1
        for (int step = 0; step < early; step++, stage.advance(job.args)) {
            stage.claim(Tile::A_BYTES + Tile::B_BYTES);
            fetch_b(stage, step);
        }
        return early;
    }

    AB_DEVICE void fetch_residual() {
#pragma unroll
        for (int panel = 0; panel < Tile::PANELS; panel++) {
            int position = panel % Tile::STAGE_PANELS;
            if (position == 0)
                stage.claim(min(Tile::STAGE_PANELS, Tile::PANELS - panel) * Tile::A_BYTES);
            tma_load(stage.address() + position * Tile::A_BYTES, full_barrier[stage.index], job.maps.residual,
                     job.place.column + panel * SUBTILE_COLUMNS, job.place.row);
            if (position == Tile::STAGE_PANELS - 1)
                stage.advance(job.args);
        }
    }

    AB_DEVICE void run(bool with_residual) {
        int step = 0, early = job.args.constant_b ? fetch_weights_early() : 0;
        pdl_wait();
#pragma unroll 1
        for (; step < early; step++)
            fetch_a({step}, step);
#pragma unroll 1
        for (; step < job.steps; step++, stage.advance(job.args)) {
            stage.claim(Tile::A_BYTES + Tile::B_BYTES);
            fetch_a(stage, step);
            fetch_b(stage, step);
        }
        if (with_residual)
            fetch_residual();
    }
};

// Prefetches into L2 the steps of B that the ring has no room for yet. The blocks that share these columns of
// B divide the steps among them.
template <class Tile, class LoadsOfA> AB_DEVICE void prefetch_weights(const Job &job) {
    int turns = job.args.row_tiles.value, end = min(job.steps, MOST_PREFETCHED_STEPS);
#pragma unroll 1
    for (int step = job.args.stages + job.place.row / Tile::ROWS; step < end; step += turns)
        tma_prefetch(job.maps.b, LoadsOfA::column_of_b(job.args, job.first + step), job.place.column);
}

// The consumers' main loop. It issues a step's wgmma group before it waits for the previous one, so the
// tensor cores never drain. Returns the ring's position after the last step.
template <class Math, class Tile>
AB_DEVICE Stage<Tile> multiply(const Job &job, typename Tile::Accumulators &accumulators) {
    Stage<Tile> stage;
    auto release = [](int index) {
        if (index >= 0 && threadIdx.x % AB_WARP == 0)
            empty_barrier[index].arrive();
    };
    int spent = -1;
    fence_registers(accumulators);
    // Without this separate test, the compiler would serialise the loop's wgmma instructions.
    if (job.steps <= 0)
        return stage;
#pragma unroll 1
    for (int step = 0; step < job.steps; step++, stage.advance(job.args)) {
        stage.await_full();
        wgmma_stage<Math>(accumulators,
                          stage.address() + threadIdx.x / WARPGROUP * WARPGROUP_ROWS * ROW_BYTES,
                          stage.address() + Tile::A_BYTES);
        wgmma_wait<1>(accumulators);
        release(spent);
        spent = stage.index;
    }
    wgmma_wait<0>(accumulators);
    release(spent);
    return stage;
}

// Calls `finish(panel, subtile, activation)` for each of this warp's subtiles, once the residual is there.
template <class Tile, class Finish>
AB_DEVICE void for_each_subtile(const ab_gemm_args &args, Stage<Tile> stage, bool with_residual,
                                Finish finish) {
    with_activation<f16>(args.activation, [&](auto activation) {
#pragma unroll
        for (int panel = 0; panel < Tile::PANELS; panel++) {
            int position = panel % Tile::STAGE_PANELS;
            if (position == 0 && with_residual)
                stage.await_full();
            finish(panel, stage.address() + position * Tile::A_BYTES + Tile::warp_row() * ROW_BYTES,
                   activation);
            if (position == Tile::STAGE_PANELS - 1)
                stage.advance(args);
        }
    });
}

template <class Math, class Tile>
AB_DEVICE void compute_with_tma_epilogue(const ab_addresses &at, const Job &job) {
    const ab_gemm_args &args = job.args;
    TmaEpilogue<Result, Tile, IS_FLOAT8> epilogue(at, args, job.place.row + Tile::warp_row(),
                                                  job.place.column);
    typename Tile::Accumulators accumulators = {};
    const Stage<Tile> stage = multiply<Math, Tile>(job, accumulators);
    await_threads<Tile::THREADS>(); // no warpgroup reads the stages any more
    if constexpr (IS_FLOAT8) {
        if (at.inputs[AB_FLOAT8_OUTPUT_ROWS]) {
            epilogue.choose_output_scales();
            return for_each_subtile(args, stage, false, [&](int panel, uint32_t subtile, auto activation) {
                epilogue.finish_in_float8(accumulators[0], panel, subtile, activation);
            });
        }
    }
    for_each_subtile(args, stage, at.inputs[AB_MATMUL_RESIDUAL],
                     [&](int panel, uint32_t subtile, auto activation) {
                         epilogue.finish(job.maps.output, accumulators[0], panel, subtile, activation);
                     });
    if (threadIdx.x % AB_WARP == 0)
        tma_store_wait<0>();
}

template <class Math, class Tile> AB_DEVICE void compute(const ab_addresses &at, const Job &job) {
    const ab_gemm_args &args = job.args;
    Epilogue<Tile> epilogue(at, args, job.place);
    if (!args.tma_epilogue)
        epilogue.prefetch_operands();
    pdl_wait();
    if constexpr (HAS_TMA_EPILOGUE)
        if (args.tma_epilogue)
            return compute_with_tma_epilogue<Math, Tile>(at, job);
    epilogue.load_operands();
    typename Tile::Accumulators accumulators = {};
    if constexpr (IS_X3)
        multiply_x3<Tile>(args, job.steps, accumulators[0]);
    else
        with_math<Math>(args, [&](auto math) { multiply<decltype(math), Tile>(job, accumulators); });
    epilogue.finish(accumulators);
}

template <class Tile, class LoadsOfA>
AB_DEVICE void gemm(const ab_addresses &at, const ab_gemm_args &args, const ab_gemm_tensor_maps &maps) {
    const int first = first_step(args);
    const Job job = {args, maps, place_tile<Tile>(args), first, count_steps(args, first)};
    const bool fetches_residual = HAS_TMA_EPILOGUE && args.tma_epilogue && at.inputs[AB_MATMUL_RESIDUAL];
    if (threadIdx.x == Tile::THREADS) {
        prefetch_tensor_map(maps.b);
        prefetch_tensor_map(maps.a);
        if (fetches_residual)
            prefetch_tensor_map(maps.residual);
        if (args.tma_epilogue)
            prefetch_tensor_map(maps.output);
    }
    if (threadIdx.x < args.stages) {
        full_barrier[threadIdx.x].init(1);
        empty_barrier[threadIdx.x].init(Tile::THREADS / AB_WARP);
        if constexpr (IS_X3)
            split_barrier[threadIdx.x].init(SPLITTERS / AB_WARP);
        fence_proxy_async();
    }
    __syncthreads();
    if (threadIdx.x < Tile::THREADS) {
        if constexpr (IS_X3)
            claim_registers<Tile::ROWS == WARPGROUP_ROWS ? 224 : 232>();
        if (threadIdx.x == 0 && args.constant_b)
            prefetch_weights<Tile, LoadsOfA>(job);
        compute<AB_MATH, Tile>(at, job);
    } else {
        if constexpr (IS_X3) {
            release_registers<Tile::ROWS == WARPGROUP_ROWS ? 32 : 40>();
            if (threadIdx.x >= Tile::THREADS + AB_WARP)
                split_b<Tile>(args, job.steps, threadIdx.x - Tile::THREADS - AB_WARP);
        }
        if (threadIdx.x == Tile::THREADS)
            Producer<Tile, LoadsOfA>{job}.run(fetches_residual);
    }
}

#define AB_TILE_KERNEL(name, LoadsOfA, rows, columns, stages, blocks)                                        \
    using Tile##name = TmaTile<rows, columns>;                                                               \
    extern "C" __global__ void __launch_bounds__(Tile##name::THREADS + (IS_X3 ? WARPGROUP : AB_WARP),        \
                                                 blocks)                                                     \
        ab_##name(const __grid_constant__ ab_addresses at, const __grid_constant__ ab_gemm_args args,        \
                  const __grid_constant__ ab_gemm_tensor_maps maps) {                                        \
        gemm<Tile##name, LoadsOfA<Factor>>(at, args, maps);                                                  \
    }
#define AB_GEMM_KERNEL(name, ...) AB_TILE_KERNEL(gemm_##name, TiledLoads, __VA_ARGS__)
#define AB_CONV_KERNEL(name, ...) AB_TILE_KERNEL(conv_##name, Im2colLoads, __VA_ARGS__)
#if defined(AB_E4M3)
AB_TMA_TILES(AB_GEMM_KERNEL)
#elif defined(AB_TF32X3)
AB_X3_TILES(AB_GEMM_KERNEL) AB_X3_TILES(AB_CONV_KERNEL)
#else
AB_TMA_TILES(AB_GEMM_KERNEL) AB_TMA_TILES(AB_CONV_KERNEL)
#endif
