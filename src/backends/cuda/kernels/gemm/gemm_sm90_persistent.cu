// Large GEMMs and convolutions of half types on Hopper. The results have the same bits as those of
// gemm_sm80.cu.
//
// The kernel is persistent: each SM has one block, which takes tile after tile, so the producer fills the
// ring for the next tile during an epilogue. There are two consumer warpgroups. Either they share each tile,
// or they take turns with the tiles (ping-pong), so that one's epilogue runs under the other's main loop. The
// blocks of a cluster have neighbouring rows, and each multicasts its share of B to them all. This file is
// compiled once for each AB_MATH: f16 and bf16.
#include "backends/cuda/kernels/gemm/tile_scheduler.cuh"
#include "backends/cuda/kernels/gemm/tma_epilogue.cuh"
#include "backends/cuda/kernels/gemm/tma_operands.cuh"

using T = AB_MATH;

constexpr int CONSUMERS = 2 * WARPGROUP, WIDTH = ROW_BYTES / sizeof(T);

template <int ROWS_, int COLUMNS_, int TURNS_> struct PersistentTile {
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, TURNS = TURNS_, THREADS = CONSUMERS / TURNS;
    static constexpr int M = ROWS / WARPGROUP_ROWS / (THREADS / WARPGROUP), N = COLUMNS / 8;
    static constexpr int A_BYTES = ROWS * ROW_BYTES, STAGE_BYTES = A_BYTES + COLUMNS * ROW_BYTES;
    static constexpr int PANELS = COLUMNS / SUBTILE_COLUMNS;
    using Accumulators = float[M][N][4];

    static AB_DEVICE int warpgroup_row() {
        return threadIdx.x % THREADS / WARPGROUP * M * WARPGROUP_ROWS;
    }
};

// In ping-pong, a warpgroup's phase ends when the other has issued all the products of its tile.
__shared__ MBarrier turn_barrier[2];

struct Corner2D {
    int row, column;
};

// `number` counts the tiles of whole clusters.
template <class Tile> AB_DEVICE Corner2D corner_of(const ab_gemm_args &args, uint32_t number) {
    TileNumbers tile = take_tile_numbers(args, number);
    return {int(tile.row * gridDim.z + blockIdx.z) * Tile::ROWS, int(tile.column) * Tile::COLUMNS};
}

AB_DEVICE uint32_t count_tiles(const ab_gemm_args &args) {
    return args.row_tiles.value * args.column_tiles.value;
}

template <class Tile, class LoadsOfA>
AB_DEVICE void produce(const ab_gemm_args &args, const ab_gemm_tensor_maps &maps) {
    const int share = Tile::COLUMNS / gridDim.z, own_columns = blockIdx.z * share;
    Stage<Tile> stage;
    pdl_wait();
#pragma unroll 1
    for (uint32_t number = blockIdx.x; number < count_tiles(args); number += gridDim.x) {
        const Corner2D corner = corner_of<Tile>(args, number);
        const LoadsOfA left(args, corner.row);
#pragma unroll 1
        for (int step = 0; step < args.steps_per_split; step++, stage.advance(args)) {
            MBarrier &arrival = full_barrier[stage.index];
            uint32_t b = stage.address() + Tile::A_BYTES + own_columns * ROW_BYTES;
            stage.claim(Tile::STAGE_BYTES);
            left.fetch(args, maps.a, stage.address(), arrival, step);
            if (gridDim.z == 1)
                tma_load(b, arrival, maps.b, step * WIDTH, corner.column);
            else
                tma_multicast(b, arrival, maps.b, step * WIDTH, corner.column + own_columns,
                              (1 << gridDim.z) - 1);
        }
    }
    // The block must outlive the arrivals of the cluster's other blocks at its barriers.
#pragma unroll 1
    for (int i = 0; i < args.stages; i++, stage.advance(args))
        stage.await_empty();
}

// A warp's part of the residual, on its way through registers to shared memory one subtile ahead of its use.
struct ResidualLoads {
    static constexpr int ROW_STEP = AB_WARP / AB_STEP_VECTORS, FETCHES = AB_WARP_ROWS / ROW_STEP;
    const int own_row = threadIdx.x % AB_WARP / AB_STEP_VECTORS, own_vector = threadIdx.x % AB_STEP_VECTORS;
    uint4 vectors[FETCHES];

    AB_DEVICE void load(const ab_addresses &at, const ab_gemm_args &args, Corner2D subtile) {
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

    const ab_addresses &at;
    const ab_gemm_args &args;
    const ab_gemm_tensor_maps &maps;
    const int lane = threadIdx.x % AB_WARP, side = threadIdx.x / Tile::THREADS;
    const bool with_residual = at.inputs[AB_MATMUL_RESIDUAL];
    // The warp has two subtiles' room behind the ring, which it uses in turn.
    const uint32_t buffers = Stage<Tile>{args.stages}.address() + threadIdx.x / AB_WARP * 2 * SUBTILE_BYTES;
    uint32_t next_buffer = 0;
    Stage<Tile> stage;
    Corner2D corner; // of the warp's first subtile
    ResidualLoads residual;
    uint32_t biases[Tile::PANELS];
    typename Tile::Accumulators accumulators;

    AB_DEVICE Corner2D subtile_corner(int subtile) const {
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

    AB_DEVICE void release(int index) const {
        if (lane < gridDim.z)
            empty_barrier[index].arrive_at(lane);
    }

    AB_DEVICE void issue_step(bool adds) {
        stage.await_full();
        wgmma_stage<T>(accumulators, stage.address() + Tile::warpgroup_row() * ROW_BYTES,
                       stage.address() + Tile::A_BYTES, adds);
    }

    AB_DEVICE void multiply() {
        issue_step(false);
#pragma unroll 1
        for (int step = 1; step < args.steps_per_split; step++) {
            int spent = stage.index;
            stage.advance(args);
            issue_step(true);
            wgmma_wait<1>(accumulators);
            release(spent);
        }
        if (Tile::TURNS > 1 && lane == 0)
            turn_barrier[1 - side].arrive();
        wgmma_wait<0>(accumulators);
        release(stage.index);
        stage.advance(args);
    }

    template <class Activation> AB_DEVICE void finish(Activation activation) {
#pragma unroll
        for (int subtile = 0; subtile < SUBTILES; subtile++, next_buffer ^= SUBTILE_BYTES) {
            const uint32_t buffer = buffers + next_buffer;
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
             turn += Tile::TURNS) {
            corner = corner_of<Tile>(args, number);
            corner.row += Tile::warpgroup_row() + threadIdx.x % WARPGROUP / AB_WARP * AB_WARP_ROWS;
            prefetch_epilogue();
            if (Tile::TURNS > 1 && turn > 0) {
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
        empty_barrier[threadIdx.x].init(Tile::THREADS / AB_WARP * gridDim.z);
        if (threadIdx.x < 2)
            turn_barrier[threadIdx.x].init(WARPGROUP / AB_WARP);
        fence_proxy_async();
    }
    cluster_sync();
    if (threadIdx.x < CONSUMERS) {
        claim_registers<232>();
        Consumer<Tile>{at, args, maps}.run();
    } else {
        release_registers<40>();
        if (threadIdx.x == CONSUMERS)
            produce<Tile, LoadsOfA>(args, maps);
    }
}

#define AB_TILE_KERNELS(name, rows, columns, stages, turns)                                                  \
    using Tile##name = PersistentTile<rows, columns, turns>;                                                 \
    AB_TMA_KERNELS(name, Tile##name, CONSUMERS + WARPGROUP, 1)
AB_PERSISTENT_TILES(AB_TILE_KERNELS)
