#include "backends/cuda/select/tiling.h"

#include <math.h>

#include "base/checked.h"

enum {
    MAX_SPLIT_K = 8,
    LONG_LOOP_NS = 12000,
    SPREAD_LOOP_NS = 3500,
    FEWEST_STAGES = 3,
    THIRD_OF_SHARED_BYTES = 72 * 1024,
    CROWDED_SPLIT_NS = 1000,
    MOST_SKINNY_BANDS = 4,
    MOST_SKINNY_READS = 32768, // bands times columns times steps: 4 MB of B
};

// The skinny GEMM reads all of B for each band of 16 rows, so with several bands it pays only while B is
// small.
static bool suits_skinny(const ab_cuda_problem *problem) {
    int64_t bands = ab_ceil_div(problem->rows, AB_SKINNY_SIDE);
    return bands == 1 ||
           (bands <= MOST_SKINNY_BANDS && bands * problem->columns * problem->steps <= MOST_SKINNY_READS);
}

ab_cuda_method ab_cuda_choose_method(const ab_cuda_chip *chip, const ab_cuda_problem *problem) {
    if (problem->batch != 1 || problem->convolution || problem->reproducible ||
        ab_cuda_multiplies_bytes(problem->math))
        return AB_CUDA_TILED;
    if (problem->math != AB_MATH_F16 && problem->math != AB_MATH_BF16)
        return problem->rows <= AB_GEMV_MAX_ROWS ? AB_CUDA_GEMV : AB_CUDA_TILED;
    bool exists = problem->math == AB_MATH_F16 || ab_cuda_has_kernel(chip, AB_KERNEL_gemm_skinny_bf16);
    return exists && suits_skinny(problem) ? AB_CUDA_SKINNY : AB_CUDA_TILED;
}

ab_cuda_tile_shape ab_cuda_shape_of(const ab_cuda_chip *chip, ab_cuda_math math, ab_cuda_tile tile) {
    enum { ROW_BYTES = AB_STEP_VECTORS * AB_VECTOR_BYTES, WARPGROUP = 4 * AB_WARP };
#define SHAPE(name, rows, columns, row_warps, column_warps, parts, stages, blocks)                           \
    {rows,  columns, AB_WARP * (row_warps) * (column_warps) * (parts),                                       \
     parts, stages,  ((rows) + (columns)) * ROW_BYTES},
#define TMA_SHAPE(name, rows, columns, stages, blocks)                                                       \
    {rows, columns, ((rows) / AB_WARP_ROWS + 1) * AB_WARP, 1, stages, ((rows) + (columns)) * ROW_BYTES},
#define X3_SHAPE(name, rows, columns, stages, blocks)                                                        \
    [AB_TILE_##name] = {rows, columns, (rows) / AB_WARP_ROWS * AB_WARP + WARPGROUP,                          \
                        1,    stages,  ((rows) + 2 * (columns)) * ROW_BYTES},
    static const ab_cuda_tile_shape shapes[] = {AB_TILES(SHAPE) AB_TMA_TILES(TMA_SHAPE)};
    static const ab_cuda_tile_shape x3_shapes[AB_TILE_COUNT] = {AB_X3_TILES(X3_SHAPE)};
    ab_cuda_tile_shape shape =
        math == AB_MATH_TF32X3 && x3_shapes[tile].rows > 0 ? x3_shapes[tile] : shapes[tile];
    if (chip->target == AB_TARGET_SM75)
        shape.stages = AB_TURING_STAGES;
    return shape;
}

size_t ab_cuda_tile_shared_bytes(ab_cuda_tile_shape shape, int stages, bool finishes_in_registers) {
    int64_t operands = (int64_t)stages * shape.stage_bytes;
    int64_t accumulators =
        (int64_t)sizeof(float) * shape.parts * shape.rows * (shape.columns + AB_TILE_PADDING);
    return (size_t)(finishes_in_registers ? operands : ab_max(operands, accumulators));
}

static bool can_serve(const ab_cuda_chip *chip, const ab_cuda_problem *problem, ab_cuda_tile tile) {
    ab_cuda_kernel kernel = ab_cuda_gemm_kernel((ab_cuda_gemm){problem->math, tile, problem->convolution});
    ab_cuda_tile_shape shape = ab_cuda_shape_of(chip, problem->math, tile);
    return ab_cuda_has_kernel(chip, kernel) && (shape.parts == 1 || !problem->reproducible) &&
           (int64_t)ab_cuda_tile_shared_bytes(shape, shape.stages, false) <=
               ab_cuda_dynamic_shared_limit(chip, kernel);
}

// The cost model, in nanoseconds, fitted to timings of every tiling over the benchmark models' GEMMs on an
// H200. A cost is `once` plus `each` for every block that runs on an SM. The first part does not add up,
// because the blocks overlap.
typedef struct cost {
    int64_t once, each;
} cost;

typedef struct tile_costs {
    cost tile, step, split;
    struct {
        int64_t tile, step;
    } crowded; // the SM time that a block takes while other streams keep the chip full
} tile_costs;

static const tile_costs on_tensor_cores[AB_TILE_COUNT] = {
    [AB_TILE_32x32] = {{796, 688}, {132, 49}, {0, 1681}, {0}},
    [AB_TILE_64x32] = {{1158, 533}, {122, 90}, {0, 1136}, {0}},
    [AB_TILE_64x64] = {{1220, 639}, {155, 121}, {0, 1345}, {0}},
    [AB_TILE_128x64] = {{1269, 1271}, {214, 239}, {0, 1652}, {0}},
    [AB_TILE_128x128] = {{1450, 2634}, {295, 302}, {0, 1882}, {0}},
    [AB_TILE_tma_64x64] = {{981, 666}, {75, 146}, {941, 1029}, {497, 165}},
    [AB_TILE_tma_64x128] = {{1183, 1175}, {80, 212}, {970, 1781}, {859, 246}},
    [AB_TILE_tma_128x64] = {{1169, 982}, {83, 254}, {889, 1409}, {749, 274}},
    [AB_TILE_tma_128x128] = {{1390, 2032}, {89, 392}, {1714, 1325}, {1327, 368}},
    [AB_TILE_tma_128x192] = {{1076, 4059}, {53, 661}, {1188, 3440}, {3592, 595}},
};

// Only the TMA tiles are fitted here. The others are estimates, between the tables above and below.
static const tile_costs in_3xtf32[AB_TILE_COUNT] = {
    [AB_TILE_32x32] = {{1377, 574}, {215, 150}, {1403, 208}, {0}},
    [AB_TILE_64x32] = {{2061, 739}, {300, 280}, {900, 0}, {0}},
    [AB_TILE_64x64] = {{1401, 1539}, {400, 480}, {923, 0}, {0}},
    [AB_TILE_128x64] = {{3701, 1647}, {500, 1000}, {900, 0}, {0}},
    [AB_TILE_128x128] = {{1556, 5517}, {700, 1800}, {900, 0}, {0}},
    [AB_TILE_tma_64x64] = {{1709, 2162}, {245, 329}, {400, 0}, {634, 417}},
    [AB_TILE_tma_128x64] = {{1199, 4621}, {270, 611}, {400, 0}, {2332, 759}},
    [AB_TILE_tma_128x128] = {{1385, 6460}, {510, 977}, {400, 0}, {600, 1351}},
};

static const tile_costs in_float32[AB_TILE_COUNT] = {
    [AB_TILE_32x32] = {{1377, 574}, {215, 257}, {1403, 208}, {0}},
    [AB_TILE_64x32] = {{2061, 739}, {439, 502}, {15, 0}, {0}},
    [AB_TILE_64x64] = {{1401, 1539}, {570, 817}, {923, 0}, {0}},
    [AB_TILE_128x64] = {{3701, 1647}, {714, 1818}, {0, 0}, {0}},
    [AB_TILE_128x128] = {{1556, 5517}, {1557, 2872}, {189, 0}, {0}},
};

// Requantisation takes more registers and time than a float epilogue, which the widest tiles feel most. These
// are the first table's costs, adjusted by ResNet-50's layers on an H100. Those of 128 x 192 are an estimate.
static const tile_costs on_integers[AB_TILE_COUNT] = {
    [AB_TILE_64x64] = {{1220, 750}, {155, 170}, {0, 1345}, {0}},
    [AB_TILE_128x64] = {{1269, 1150}, {214, 230}, {0, 1652}, {0}},
    [AB_TILE_128x128] = {{1450, 2634}, {295, 302}, {0, 1882}, {0}},
    [AB_TILE_tma_64x64] = {{981, 666}, {75, 146}, {941, 1029}, {660, 165}},
    [AB_TILE_tma_64x128] = {{1183, 1175}, {80, 212}, {970, 1781}, {1170, 246}},
    [AB_TILE_tma_128x64] = {{1169, 1100}, {83, 230}, {889, 1409}, {1100, 230}},
    [AB_TILE_tma_128x128] = {{1390, 2560}, {89, 392}, {1714, 1325}, {2560, 368}},
    [AB_TILE_tma_128x192] = {{1076, 5000}, {53, 661}, {1188, 3440}, {5000, 595}},
};

static const tile_costs *costs_of(const ab_cuda_problem *problem, ab_cuda_tile tile) {
    return &(problem->math == AB_MATH_F32      ? in_float32
             : problem->math == AB_MATH_TF32X3 ? in_3xtf32
             : problem->math == AB_MATH_INT8   ? on_integers
                                               : on_tensor_cores)[tile];
}

static double total(cost paid, double blocks) {
    return (double)paid.once + (double)paid.each * blocks;
}

static double loop_time(const ab_cuda_problem *problem, ab_cuda_tiling tiling, double blocks) {
    return (double)ab_ceil_div(problem->steps, tiling.split_k) *
           total(costs_of(problem, tiling.tile)->step, blocks);
}

static int64_t count_tiles(const ab_cuda_chip *chip, const ab_cuda_problem *problem, ab_cuda_tile tile) {
    ab_cuda_tile_shape shape = ab_cuda_shape_of(chip, problem->math, tile);
    return problem->batch * ab_ceil_div(problem->rows, shape.rows) *
           ab_ceil_div(problem->columns, shape.columns);
}

// Split-K is for filling an idle chip. The slower float32 kernels also gain from evening out a busy one.
static int64_t max_split_k(const ab_cuda_chip *chip, const ab_cuda_problem *problem, ab_cuda_tile tile) {
    if (!chip->clusters || problem->reproducible)
        return 1;
    int64_t most_blocks = (int64_t)chip->multiprocessors * (problem->math == AB_MATH_F32 ? 3 : 1);
    // A small partition of a GPU may have no room for a cluster of more blocks than it has multiprocessors.
    int64_t largest_cluster = ab_min(MAX_SPLIT_K, chip->multiprocessors);
    int64_t tiles = count_tiles(chip, problem, tile);
    // A cluster lies within one GPC, so those of more than two blocks cannot reach every SM.
    int64_t with_room = ab_max(ab_min(most_blocks / tiles, 2), most_blocks * 7 / 8 / tiles);
    return ab_max(1, ab_min(ab_min(largest_cluster, problem->steps), with_room));
}

// The SM time that a GEMM takes away from other streams. Behind a merged batch more are likely to wait, and
// the chip is then at its power limit, where larger tiles do more for each joule.
static double time_taken_from_others(const ab_cuda_problem *problem, ab_cuda_tiling tiling, double blocks) {
    const tile_costs *costs = costs_of(problem, tiling.tile);
    int64_t each = costs->crowded.tile + ab_ceil_div(problem->steps, tiling.split_k) * costs->crowded.step +
                   (tiling.split_k > 1 ? CROWDED_SPLIT_NS : 0);
    return (problem->is_alone ? 0.25 : 4) * blocks * (double)each;
}

static double estimate(const ab_cuda_chip *chip, const ab_cuda_problem *problem, ab_cuda_tiling tiling) {
    const tile_costs *costs = costs_of(problem, tiling.tile);
    int64_t blocks = count_tiles(chip, problem, tiling.tile) * tiling.split_k;
    double average = (double)blocks / chip->multiprocessors;
    // The load is taken halfway between the busiest SM's and the average, since all SMs share the memory's
    // bandwidth.
    double load = ((double)ab_ceil_div(blocks, chip->multiprocessors) + average) / 2;
    return total(costs->tile, load) + loop_time(problem, tiling, load) +
           (tiling.split_k > 1 ? total(costs->split, load) : 0) +
           (problem->tma ? time_taken_from_others(problem, tiling, average) : 0);
}

// If there are enough tiles, a third resident block on each SM hides more latency than deeper pipelines do.
int ab_cuda_most_stages(const ab_cuda_chip *chip, const ab_cuda_problem *problem, ab_cuda_tiling tiling) {
    ab_cuda_tile_shape shape = ab_cuda_shape_of(chip, problem->math, tiling.tile);
    int in_a_third = THIRD_OF_SHARED_BYTES / shape.stage_bytes;
    bool many = count_tiles(chip, problem, tiling.tile) > (int64_t)2 * chip->multiprocessors;
    bool three_fit = problem->tma && problem->math != AB_MATH_TF32X3 && in_a_third >= FEWEST_STAGES;
    return many && three_fit ? in_a_third : shape.stages;
}

bool ab_cuda_should_avoid_pdl(const ab_cuda_problem *problem, ab_cuda_tiling tiling) {
    return !problem->tma && loop_time(problem, tiling, 1) > LONG_LOOP_NS;
}

bool ab_cuda_should_spread(const ab_cuda_chip *chip, const ab_cuda_problem *problem, ab_cuda_tiling tiling) {
    return problem->tma && loop_time(problem, tiling, 1) > SPREAD_LOOP_NS &&
           2 * count_tiles(chip, problem, tiling.tile) * tiling.split_k > chip->multiprocessors;
}

ab_cuda_tiling ab_cuda_choose_tiling(const ab_cuda_chip *chip, const ab_cuda_problem *problem) {
    int first = problem->tma ? AB_FIRST_TMA_TILE : 0, end = problem->tma ? AB_TILE_COUNT : AB_FIRST_TMA_TILE;
    ab_cuda_tiling best = {problem->tma ? AB_TILE_tma_64x64 : AB_TILE_64x64, 1};
    double least = INFINITY;
    for (ab_cuda_tile tile = (ab_cuda_tile)first; tile < (ab_cuda_tile)end; tile++) {
        int64_t most_splits = can_serve(chip, problem, tile) ? max_split_k(chip, problem, tile) : 0;
        for (int split_k = 1; split_k <= most_splits; split_k *= 2) {
            ab_cuda_tiling tiling = {tile, split_k};
            double time = estimate(chip, problem, tiling);
            if (time < least)
                best = tiling, least = time;
        }
    }
    return best;
}
