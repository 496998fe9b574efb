#include "backends/cuda/tiling.h"

#include "base/checked.h"

enum { MOST_SPLITS = 4, LONG_LOOP_NS = 12000 };

ab_cuda_tile_shape ab_cuda_shape_of(ab_cuda_tile tile) {
#define SHAPE(name, rows, columns, row_warps, column_warps, parts, stages, blocks)                           \
    {rows, columns, AB_WARP * (row_warps) * (column_warps) * (parts), parts, stages},
    static const ab_cuda_tile_shape shapes[] = {AB_TILES(SHAPE)};
    return shapes[tile];
}

// Nanoseconds, fitted to timings of every tiling over the products of the benchmark models on an H200. The
// first of each pair is paid once, as blocks on a multiprocessor overlap; the second for each of those
// blocks.
typedef struct cost {
    int64_t once, each;
} cost;

typedef struct tile_costs {
    cost tile, step, split;
} tile_costs;

static const tile_costs on_tensor_cores[AB_TILE_COUNT] = {
    [AB_TILE_32x32] = {{796, 688}, {132, 49}, {0, 1681}},
    [AB_TILE_64x32] = {{1158, 533}, {122, 90}, {0, 1136}},
    [AB_TILE_64x64] = {{1220, 639}, {155, 121}, {0, 1345}},
    [AB_TILE_128x64] = {{1269, 1271}, {214, 239}, {0, 1652}},
    [AB_TILE_128x128] = {{1450, 2634}, {295, 302}, {0, 1882}},
};

static const tile_costs in_float32[AB_TILE_COUNT] = {
    [AB_TILE_32x32] = {{1377, 574}, {215, 257}, {1403, 208}},
    [AB_TILE_64x32] = {{2061, 739}, {439, 502}, {15, 0}},
    [AB_TILE_64x64] = {{1401, 1539}, {570, 817}, {923, 0}},
    [AB_TILE_128x64] = {{3701, 1647}, {714, 1818}, {0, 0}},
    [AB_TILE_128x128] = {{1556, 5517}, {1557, 2872}, {189, 0}},
};

static const tile_costs *costs_of(const ab_cuda_problem *problem, ab_cuda_tile tile) {
    return &(problem->math == AB_MATH_F32 ? in_float32 : on_tensor_cores)[tile];
}

static double total(cost paid, double blocks) {
    return (double)paid.once + (double)paid.each * blocks;
}

static double loop_time(const ab_cuda_problem *problem, ab_cuda_tiling tiling, double blocks) {
    return (double)ab_ceil_div(problem->steps, tiling.splits) *
           total(costs_of(problem, tiling.tile)->step, blocks);
}

static int64_t count_tiles(const ab_cuda_problem *problem, ab_cuda_tile tile) {
    ab_cuda_tile_shape shape = ab_cuda_shape_of(tile);
    return problem->batch * ab_ceil_div(problem->rows, shape.rows) *
           ab_ceil_div(problem->columns, shape.columns);
}

// Splitting is for filling an idle chip. Slower arithmetic gains from evening out a busy one too.
static int64_t most_splits(const ab_cuda_chip *chip, const ab_cuda_problem *problem, ab_cuda_tile tile) {
    if (!chip->hopper || problem->reproducible)
        return 1;
    int64_t most_blocks = (int64_t)chip->multiprocessors * (problem->math == AB_MATH_F32 ? 3 : 1);
    return ab_max(1, ab_min(ab_min(MOST_SPLITS, problem->steps), most_blocks / count_tiles(problem, tile)));
}

static double estimate(const ab_cuda_chip *chip, const ab_cuda_problem *problem, ab_cuda_tiling tiling) {
    const tile_costs *costs = costs_of(problem, tiling.tile);
    int64_t blocks = count_tiles(problem, tiling.tile) * tiling.splits;
    // Halfway between the busiest multiprocessor and the average one, since all share the memory's bandwidth.
    double load =
        ((double)ab_ceil_div(blocks, chip->multiprocessors) + (double)blocks / chip->multiprocessors) / 2;
    return total(costs->tile, load) + loop_time(problem, tiling, load) +
           (tiling.splits > 1 ? total(costs->split, load) : 0);
}

bool ab_cuda_should_start_late(const ab_cuda_problem *problem, ab_cuda_tiling tiling) {
    return loop_time(problem, tiling, 1) > LONG_LOOP_NS;
}

ab_cuda_tiling ab_cuda_choose_tiling(const ab_cuda_chip *chip, const ab_cuda_problem *problem) {
    ab_cuda_tiling best = {AB_TILE_64x64, 1};
    for (int tile = 0; tile < AB_TILE_COUNT; tile++) {
        if (problem->reproducible && ab_cuda_shape_of((ab_cuda_tile)tile).parts > 1)
            continue;
        for (int splits = 1; splits <= most_splits(chip, problem, (ab_cuda_tile)tile); splits *= 2) {
            ab_cuda_tiling tiling = {(ab_cuda_tile)tile, splits};
            if (estimate(chip, problem, tiling) < estimate(chip, problem, best))
                best = tiling;
        }
    }
    return best;
}
