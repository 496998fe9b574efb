// GEMM and implicit-GEMM convolution with a multistage cp.async pipeline: output = A B', with both operands
// K-major. It runs on every chip, and serves Hopper wherever TMA cannot.
//
// This file is compiled once for each AB_MATH: float, tf32, tf32x3, f16, bf16, e4m3 and u8. Their main loops
// differ only in the multiply instruction: FMA, mma.sync or wgmma. All tiles whose warps do not split K add
// in the same order, so a row has the same bits under any of them.
#include "backends/cuda/kernels/arch/wgmma.cuh"
#include "backends/cuda/kernels/gemm/maths.cuh"
#include "backends/cuda/kernels/gemm/operands.cuh"

constexpr bool IS_TURING = __CUDA_ARCH__ < 800;
constexpr bool USES_TENSOR_CORES = IS_TURING ? is_same<AB_MATH, f16> || IS_INTEGER : !is_same<AB_MATH, float>;

template <int ROWS_, int COLUMNS_, int USUAL_ROW_WARPS, int USUAL_COLUMN_WARPS, int PARTS_, int STAGES_>
struct TileShape {
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, PARTS = PARTS_;
    static constexpr int STAGES = IS_TURING ? AB_TURING_STAGES : STAGES_;
    static constexpr int THREADS = USUAL_ROW_WARPS * USUAL_COLUMN_WARPS * PARTS * AB_WARP;
    // wgmma needs all the warps stacked along M.
    static constexpr bool USES_WGMMA = HAS_WGMMA && sizeof(Factor) < sizeof(float) && PARTS == 1;
    static constexpr int COLUMN_WARPS = USES_WGMMA ? 1 : USUAL_COLUMN_WARPS;
    static constexpr int ROW_WARPS = THREADS / AB_WARP / PARTS / COLUMN_WARPS;
    static constexpr int M = ROWS / ROW_WARPS / 16, N = COLUMNS / COLUMN_WARPS / 8; // a warp's fragments
    static constexpr int SLICES = AB_STEP_VECTORS / 2 / PARTS; // a warp's pairs of vectors in a stage
    static constexpr int STAGE_BYTES = (ROWS + COLUMNS) * ROW_BYTES;
    static_assert(STAGES * STAGE_BYTES <= AB_MAX_SHARED_BYTES);
    static_assert(PARTS * ROWS * (COLUMNS + AB_TILE_PADDING) * sizeof(float) <= AB_MAX_SHARED_BYTES);
    using Accumulators = Accumulator[M][N][4];

    static AB_DEVICE int warp_row() {
        return threadIdx.x / AB_WARP % ROW_WARPS * M * 16;
    }

    static AB_DEVICE int warp_column() {
        return threadIdx.x / AB_WARP / ROW_WARPS % COLUMN_WARPS * N * 8;
    }

    static AB_DEVICE int warp_part() {
        return PARTS == 1 ? 0 : threadIdx.x / AB_WARP / ROW_WARPS / COLUMN_WARPS;
    }
};

// A warp's sums. Only 3xTF32 has corrections.
template <class Tile> struct Sums { typename Tile::Accumulators totals, corrections; };

// Loads fragments, and for TF32 rounds them to nearest, since a tensor core would truncate.
template <class Math> AB_DEVICE void load_rounded(uint32_t (&fragments)[4], uint32_t address) {
    ldmatrix(fragments, address);
    if constexpr (is_same<Math, tf32>)
#pragma unroll
        for (uint32_t &word : fragments)
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
}

// Accumulates over `vector` and the next one along K, from the stage at byte `stage` of shared memory.
template <class Math, class Tile>
AB_DEVICE void multiply_on_tensor_cores(Sums<Tile> &sums, uint32_t stage, int vector) {
    FragmentLane in_a = lane_of_a(threadIdx.x % AB_WARP), in_b = lane_of_b(threadIdx.x % AB_WARP);
    uint32_t start = shared_address(shared_memory<char>()) + stage;
    uint32_t a_start = start + swizzled_offset(Tile::warp_row() + in_a.row, vector + in_a.vector);
    uint32_t b_start =
        start + swizzled_offset(Tile::ROWS + Tile::warp_column() + in_b.row, vector + in_b.vector);
    uint32_t a[Tile::M][4], b[Tile::N / 2][4];
#pragma unroll
    for (int m = 0; m < Tile::M; m++)
        load_rounded<Math>(a[m], a_start + m * 16 * ROW_BYTES);
#pragma unroll
    for (int n = 0; n < Tile::N / 2; n++)
        load_rounded<Math>(b[n], b_start + n * 16 * ROW_BYTES);
    if constexpr (is_same<Math, tf32x3>) {
#pragma unroll
        for (int m = 0; m < Tile::M; m++) {
            uint32_t low[4];
            split_a(a[m], low);
#pragma unroll
            for (int n = 0; n < Tile::N; n++)
                mma_sync_x3(sums.totals[m][n], sums.corrections[m][n], a[m], low, b[n / 2] + n % 2 * 2);
        }
    } else {
#pragma unroll
        for (int n = 0; n < Tile::N; n++)
#pragma unroll
            for (int m = 0; m < Tile::M; m++)
                mma_sync<Math>(sums.totals[m][n], a[m], b[n / 2] + n % 2 * 2);
    }
}

// Accumulates over one vector with float32 FMAs. The accumulators keep the tensor cores' layout, so that one
// epilogue serves both.
template <class T, class Tile>
AB_DEVICE void multiply_exactly(typename Tile::Accumulators &accumulators, uint32_t stage, int vector) {
    constexpr int COUNT = AB_VECTOR_BYTES / sizeof(T);
    int lane = threadIdx.x % AB_WARP;
    auto load = [&](int row, int rows_on) {
        return *reinterpret_cast<const Vec<T, COUNT> *>(shared_memory<char>() + stage +
                                                        swizzled_offset(row, vector) + rows_on * ROW_BYTES);
    };
    Vec<T, COUNT> a[2 * Tile::M];
#pragma unroll
    for (int m = 0; m < 2 * Tile::M; m++)
        a[m] = load(Tile::warp_row() + lane / 4, m * 8);
#pragma unroll
    for (int n = 0; n < 2 * Tile::N; n++) {
        Vec<T, COUNT> b = load(Tile::ROWS + Tile::warp_column() + lane % 4 * 2 + n % 2, n / 2 * 8);
#pragma unroll
        for (int m = 0; m < 2 * Tile::M; m++) {
            float &sum = accumulators[m / 2][n / 2][m % 2 * 2 + n % 2];
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                sum = fmaf(a[m][i], b[i], sum);
        }
    }
}

// Multiplies this warp's part of a stage. `refill` issues the next loads, and is called once there is
// arithmetic in flight to hide it.
template <class Math, class Tile, class Refill>
AB_DEVICE void multiply_stage(Sums<Tile> &sums, uint32_t stage, Refill refill) {
    [[maybe_unused]] int first = Tile::warp_part() * Tile::SLICES * 2;
    if constexpr (Tile::USES_WGMMA) {
        uint32_t start = shared_address(shared_memory<char>()) + stage;
        wgmma_stage<Math>(sums.totals, start + threadIdx.x / WARPGROUP * WARPGROUP_ROWS * ROW_BYTES,
                          start + Tile::ROWS * ROW_BYTES);
        refill();
        wgmma_wait<0>(sums.totals);
    } else if constexpr (USES_TENSOR_CORES) {
#pragma unroll
        for (int slice = 0; slice < Tile::SLICES; slice++) {
            multiply_on_tensor_cores<Math>(sums, stage, first + 2 * slice);
            if (slice == 0)
                refill();
        }
    } else {
        refill();
#pragma unroll 1
        for (int vector = first; vector < first + 2 * Tile::SLICES; vector++)
            multiply_exactly<Math, Tile>(sums.totals, stage, vector);
    }
}

template <class Math, class Tile, template <int, int> class RowsOfA>
AB_DEVICE void gemm(const ab_addresses &at, const ab_gemm_args &args) {
    constexpr int AHEAD = Tile::STAGES - 1;
    const TilePlace place = place_tile<Tile>(args);
    const RowsOfA<Tile::ROWS, Tile::THREADS> a(args, input<uint4>(at, AB_MATMUL_A) + place.a, args.a_stride,
                                               place.row, args.rows);
    const MatrixRows<Tile::COLUMNS, Tile::THREADS> b(args, input<uint4>(at, AB_MATMUL_B) + place.b,
                                                     args.b_stride, place.column, args.columns);
    const uint32_t a_stages = shared_address(shared_memory<char>()),
                   b_stages = a_stages + Tile::ROWS * ROW_BYTES;
    const int first = first_step(args), steps = count_steps(args, first);

    // B is loaded before `pdl_wait`, while the previous kernel is still running.
    if (args.constant_b) {
#pragma unroll 1
        for (int step = 0; step < min(steps, AHEAD); step++)
            b.fetch(args, b_stages + step * Tile::STAGE_BYTES, first + step);
        if (place.row == 0)
            b.prefetch_steps(first + AHEAD, first + min(steps, MOST_PREFETCHED_STEPS));
    }
    Epilogue<Tile> epilogue(at, args, place);
    epilogue.prefetch_operands();
    pdl_wait();
#pragma unroll 1
    for (int step = 0; step < AHEAD; step++) {
        if (step < steps)
            a.fetch(args, a_stages + step * Tile::STAGE_BYTES, first + step);
        if (step < steps && !args.constant_b)
            b.fetch(args, b_stages + step * Tile::STAGE_BYTES, first + step);
        cp_async_commit();
    }
    epilogue.load_operands();

    Sums<Tile> sums = {};
    with_math<Math>(args, [&](auto math) {
        uint32_t stage = 0, spent = AHEAD * Tile::STAGE_BYTES;
#pragma unroll 1
        for (int step = 0; step < steps; step++) {
            cp_async_wait<AHEAD - 1>();
            if constexpr (Tile::USES_WGMMA)
                fence_proxy_async();
            __syncthreads(); // this stage has arrived for every thread, and none reads the spent one any more
            multiply_stage<decltype(math)>(sums, stage, [&] {
                if (step + AHEAD < steps) {
                    a.fetch(args, a_stages + spent, first + step + AHEAD);
                    b.fetch(args, b_stages + spent, first + step + AHEAD);
                }
                cp_async_commit();
            });
            spent = stage;
            stage = stage == AHEAD * Tile::STAGE_BYTES ? 0 : stage + Tile::STAGE_BYTES;
        }
    });
    if constexpr (is_same<Math, tf32x3>)
#pragma unroll
        for (int i = 0; i < Tile::M * Tile::N * 4; i++) {
            auto &total = sums.totals[i / 4 / Tile::N][i / 4 % Tile::N][i % 4];
            total = corrected(total, sums.corrections[i / 4 / Tile::N][i / 4 % Tile::N][i % 4]);
        }
    epilogue.finish(sums.totals);
}

// The corrections of 3xTF32 take the registers of one block.
#define AB_TILE_KERNEL(name, RowsOfA, rows, columns, row_warps, column_warps, parts, stages, blocks)         \
    using Tile##name = TileShape<rows, columns, row_warps, column_warps, parts, stages>;                     \
    AB_KERNEL(name, ab_gemm_args, Tile##name::THREADS, blocks - IS_X3) {                                     \
        gemm<AB_MATH, Tile##name, RowsOfA>(at, args);                                                        \
    }
#define AB_GEMM_KERNEL(name, ...) AB_TILE_KERNEL(gemm_##name, MatrixRows, __VA_ARGS__)
#define AB_CONV_KERNEL(name, ...) AB_TILE_KERNEL(conv_##name, WindowRows, __VA_ARGS__)
#if defined(AB_E4M3)
AB_BYTE_TILES(AB_GEMM_KERNEL)
#elif defined(AB_INTEGER)
AB_BYTE_TILES(AB_GEMM_KERNEL) AB_BYTE_TILES(AB_CONV_KERNEL)
#else
AB_TILES(AB_GEMM_KERNEL) AB_TILES(AB_CONV_KERNEL)
#endif
