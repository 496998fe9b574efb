// Large GEMMs and convolutions of half types on Hopper. The results have the same bits as those of
// gemm_sm80.cu.
//
// The kernel is persistent: each SM has one block, which takes tile after tile. Its two consumer warpgroups
// take turns with the tiles (ping-pong), so one's epilogue runs under the other's main loop, and the producer
// never stops filling the ring. This file is compiled once for each AB_MATH: f16 and bf16.
#include "backends/cuda/kernels/gemm/tile_scheduler.cuh"
#include "backends/cuda/kernels/gemm/tma_epilogue.cuh"
#include "backends/cuda/kernels/gemm/tma_operands.cuh"

using T = AB_MATH;

constexpr int CONSUMERS = 2 * WARPGROUP;

template <int ROWS_, int COLUMNS_> struct PersistentTile {
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, M = ROWS / WARPGROUP_ROWS, N = COLUMNS / 8;
    static constexpr int A_BYTES = ROWS * ROW_BYTES, STAGE_BYTES = A_BYTES + COLUMNS * ROW_BYTES;
    static constexpr int PANELS = COLUMNS / SUBTILE_COLUMNS;
};

// A warpgroup's phase ends when the other has issued all the products of its tile.
__shared__ MBarrier turn_barrier[2];

struct Position {
    int row, column;
};

template <class Tile> AB_DEVICE Position corner_of(const ab_gemm_args &args, uint32_t number) {
    TileNumbers tile = take_tile_numbers(args, number);
    return {int(tile.row) * Tile::ROWS, int(tile.column) * Tile::COLUMNS};
}

AB_DEVICE uint32_t count_tiles(const ab_gemm_args &args) {
    return args.row_tiles.value * args.column_tiles.value;
}

template <class Tile, class LoadsOfA>
AB_DEVICE void produce(const ab_gemm_args &args, const ab_gemm_tensor_maps &maps) {
    Stage<Tile> stage;
    pdl_wait();
#pragma unroll 1
    for (uint32_t number = blockIdx.x; number < count_tiles(args); number += gridDim.x) {
        const Position corner = corner_of<Tile>(args, number);
        const LoadsOfA left(args, corner.row);
#pragma unroll 1
        for (int step = 0; step < args.steps_per_split; step++, stage.advance(args)) {
            stage.claim(Tile::STAGE_BYTES);
            left.fetch(args, maps.a, stage.address(), full_barrier[stage.index], step);
            tma_load(stage.address() + Tile::A_BYTES, full_barrier[stage.index], maps.b,
                     LoadsOfA::column_of_b(args, step), corner.column);
        }
    }
}

// A warp's part of the residual, on its way through registers to shared memory one subtile ahead of its use.
// The ring cannot carry it, because the other warpgroup's main loop would then wait for this epilogue.
struct ResidualLoads {
    static constexpr int ROW_STEP = AB_WARP / AB_STEP_VECTORS, FETCHES = AB_WARP_ROWS / ROW_STEP;
    const int own_row = threadIdx.x % AB_WARP / AB_STEP_VECTORS, own_vector = threadIdx.x % AB_STEP_VECTORS;
    uint4 vectors[FETCHES];

    AB_DEVICE void load(const ab_addresses &at, const ab_gemm_args &args, Position subtile) {
        const int row = subtile.row + own_row, column = subtile.column + own_vector * AB_VEC8;
        const T *from = input<T>(at, AB_MATMUL_RESIDUAL) + row * args.residual_stride + column;
#pragma unroll
        for (int i = 0; i < FETCHES; i++)
            if (row + i * ROW_STEP < args.rows && column < args.columns)
                vectors[i] = *reinterpret_cast<const uint4 *>(from + i * ROW_STEP * args.residual_stride);
    }

    AB_DEVICE void store(uint32_t subtile) const {
#pragma unroll
        for (int i = 0; i < FETCHES; i++)
            *shared_pointer<uint4>(subtile + swizzled_offset(own_row + i * ROW_STEP, own_vector)) =
                vectors[i];
        __syncwarp();
    }
};

template <class Tile> struct Consumer {
    static constexpr int SUBTILES = Tile::M * Tile::PANELS;
    static_assert(SUBTILES % 2 == 0, "the subtiles use two buffers in turn");

    const ab_addresses &at;
    const ab_gemm_args &args;
    const ab_gemm_tensor_maps &maps;
    const int lane = threadIdx.x % AB_WARP, side = threadIdx.x / WARPGROUP;
    const bool with_residual = at.inputs[AB_MATMUL_RESIDUAL];
    const uint32_t buffers = Stage<Tile>{args.stages}.address() + threadIdx.x / AB_WARP * 2 * SUBTILE_BYTES;
    Stage<Tile> stage;
    Position corner; // of the warp's first subtile
    ResidualLoads residual;
    uint32_t biases[Tile::PANELS];
    float accumulators[Tile::M][Tile::N][4];

    AB_DEVICE Position subtile_corner(int subtile) const {
        return {corner.row + subtile / Tile::PANELS * WARPGROUP_ROWS,
                corner.column + subtile % Tile::PANELS * SUBTILE_COLUMNS};
    }

    // Passes over the stages of the other warpgroup's tile.
    AB_DEVICE void skip_tile() {
        uint32_t ahead = stage.index + args.steps_per_split;
        stage.phase += ahead / args.stages;
        stage.index = ahead % args.stages;
    }

    AB_DEVICE void prefetch_epilogue() {
#pragma unroll
        for (int panel = 0; panel < Tile::PANELS; panel++)
            biases[panel] = load_bias_pair<T>(at, args, subtile_corner(panel).column);
        if (!with_residual)
            return;
        residual.load(at, args, corner);
        if (lane > 0 && lane < SUBTILES)
            tma_prefetch(maps.residual, subtile_corner(lane).column, subtile_corner(lane).row);
    }

    AB_DEVICE void arrive(MBarrier &barrier) const {
        if (lane == 0)
            barrier.arrive();
    }

    AB_DEVICE void issue_step(bool adds) {
        stage.await_full();
        wgmma_stage<T>(accumulators, stage.address(), stage.address() + Tile::A_BYTES, adds);
    }

    AB_DEVICE void multiply() {
        issue_step(false);
#pragma unroll 1
        for (int step = 1; step < args.steps_per_split; step++) {
            int spent = stage.index;
            stage.advance(args);
            issue_step(true);
            wgmma_wait<1>(accumulators);
            arrive(empty_barrier[spent]);
        }
        arrive(turn_barrier[1 - side]);
        wgmma_wait<0>(accumulators);
        arrive(empty_barrier[stage.index]);
        stage.advance(args);
    }

    template <class Activation> AB_DEVICE void finish(Activation activation) {
#pragma unroll
        for (int subtile = 0; subtile < SUBTILES; subtile++) {
            const uint32_t buffer = buffers + subtile % 2 * SUBTILE_BYTES;
            if (lane == 0)
                tma_store_wait<1>();
            __syncwarp();
            if (with_residual) {
                residual.store(buffer);
                if (subtile + 1 < SUBTILES)
                    residual.load(at, args, subtile_corner(subtile + 1));
            }
            const int panel = subtile % Tile::PANELS;
            finish_subtile<T>(args, maps.output, subtile_corner(subtile).row, subtile_corner(subtile).column,
                              accumulators[subtile / Tile::PANELS] + panel * AB_STEP_VECTORS, biases[panel],
                              with_residual, activation, buffer);
        }
    }

    AB_DEVICE void run() {
        pdl_wait();
#pragma unroll 1
        for (uint32_t turn = side, number; (number = blockIdx.x + turn * gridDim.x) < count_tiles(args);
             turn += 2) {
            corner = corner_of<Tile>(args, number);
            corner.row += threadIdx.x % WARPGROUP / AB_WARP * AB_WARP_ROWS;
            prefetch_epilogue();
            if (turn > 0) {
                skip_tile();
                turn_barrier[side].await((turn - 1) / 2 % 2);
            }
            multiply();
            with_activation<T>(args.activation, [&](auto activation) { finish(activation); });
        }
        if (lane == 0)
            tma_store_wait<0>();
    }
};

template <class Tile, class LoadsOfA>
AB_DEVICE void gemm(const ab_addresses &at, const ab_gemm_args &args, const ab_gemm_tensor_maps &maps) {
    if (threadIdx.x == CONSUMERS) {
        prefetch_tensor_map(maps.a);
        prefetch_tensor_map(maps.b);
        prefetch_tensor_map(maps.output);
    }
    if (threadIdx.x < args.stages) {
        full_barrier[threadIdx.x].init(1);
        empty_barrier[threadIdx.x].init(WARPGROUP / AB_WARP);
        if (threadIdx.x < 2)
            turn_barrier[threadIdx.x].init(WARPGROUP / AB_WARP);
        fence_proxy_async();
    }
    __syncthreads();
    if (threadIdx.x < CONSUMERS) {
        claim_registers<232>();
        Consumer<Tile>{at, args, maps}.run();
    } else {
        release_registers<40>();
        if (threadIdx.x == CONSUMERS)
            produce<Tile, LoadsOfA>(args, maps);
    }
}

#define AB_TILE_KERNELS(name, rows, columns, stages)                                                         \
    using Tile##name = PersistentTile<rows, columns>;                                                        \
    AB_TMA_KERNELS(name, Tile##name, CONSUMERS + WARPGROUP, 1)
AB_PERSISTENT_TILES(AB_TILE_KERNELS)
