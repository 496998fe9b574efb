// Recurrent layers, determinants and trees.
#include <math.h>

#include "primitives/trees.h"
#include "trial.h"

static trial recurrent_layer(ab_cell cell, int64_t rows, int64_t times, int64_t units, style how) {
    trial t = trial_new(AB_RECURRENT, AB_FLOAT32);
    ab_cell_activation squash = {.function = AB_CELL_TANH}, gate = {.function = AB_CELL_SIGMOID};
    if (one_in(2)) // a threshold is 0, where the function has no jump for a rounding to cross
        squash.function = (ab_cell_function)random_between(0, AB_CELL_FUNCTION_COUNT - 1);
    if (squash.function > AB_CELL_RELU && squash.function != AB_CELL_THRESHOLDED_RELU)
        squash = (ab_cell_activation){squash.function, 0.75F, 0.25F};
    if (one_in(4))
        gate = (ab_cell_activation){AB_CELL_HARD_SIGMOID, 0.5F, 0.4F};
    t.step.primitive.recurrent =
        (ab_recurrent_params){cell,
                              {cell == AB_CELL_PLAIN ? squash : gate, squash, {.function = AB_CELL_TANH}},
                              .reverse = one_in(2)};
    t.step.primitive.recurrent.clip = one_in(4) ? 0.5F : 0;
    t.step.primitive.recurrent.couples_gates = cell == AB_CELL_LSTM && one_in(4);
    t.step.fault.row_axis = 0;
    t.pack = one_in(2);
    int64_t width = ab_cell_gates(cell) * units;
    double bound = 4 / (double)(4 + units);
    trial_input(&t, AB_RECURRENT_X, restyle(SHAPE(AB_FLOAT32, rows, times, width), how), -1, 1);
    trial_constant(&t, AB_RECURRENT_WEIGHTS, restyle(SHAPE(AB_FLOAT32, units, width), TRANSPOSED), -bound,
                   bound);
    if (one_in(2))
        trial_input(&t, AB_RECURRENT_STATE, SHAPE(AB_FLOAT32, rows, units), -1, 1);
    if (cell == AB_CELL_LSTM && one_in(2))
        trial_input(&t, AB_RECURRENT_CELLS, SHAPE(AB_FLOAT32, rows, units), -1, 1);
    if (cell >= AB_CELL_GRU_LATE_RESET && one_in(2))
        trial_constant(&t, AB_RECURRENT_EXTRA, SHAPE(AB_FLOAT32, cell == AB_CELL_LSTM ? 3 * units : units),
                       -1, 1);
    trial_output(&t, SHAPE(AB_FLOAT32, rows, times + 2, units));
    return t;
}

// Some lengths are out of range.
static void recurrent_cells(void) {
    for (int round = 0; round < 48; round++) {
        int64_t rows = random_edge(9), times = random_between(0, 4);
        trial t =
            recurrent_layer(round % 4, rows, times, random_edge(33), one_in(2) ? DENSE : SCATTERED_ROWS);
        if (one_in(2))
            trial_input(&t, AB_RECURRENT_LENGTHS, SHAPE(AB_INT32, rows), -1, (double)times + 1);
        trial_check(&t);
    }
}

// A GPU divides such layers among a cluster's blocks, or those of a cooperative launch. The widest has more
// weights than a small GPU's registers hold, and the next has more rows than the chip takes at once. Vulkan
// divides the last among several dispatches.
static void recurrent_wide_layers(void) {
    static const int64_t sizes[][3] = {{1, 5, 70},   {9, 4, 130},   {2, 4, 256}, {6, 3, 322},
                                       {1, 2, 1024}, {140, 2, 200}, {2, 2500, 3}};
    for (size_t round = 0; round < 4 * AB_COUNT_OF(sizes); round++) {
        const int64_t *size = sizes[round / 4];
        if (size[0] * size[2] * size[2] > 1000000 && backend != &ab_cuda_backend)
            continue;
        trial t = recurrent_layer(round % 4, size[0], size[1], size[2], DENSE);
        if (one_in(2))
            trial_input(&t, AB_RECURRENT_LENGTHS, SHAPE(AB_INT32, size[0]), 0, (double)size[1]);
        trial_check(&t);
    }
}

static void recurrent_reproducible(void) {
    for (int cell = AB_CELL_PLAIN; cell <= AB_CELL_LSTM; cell++) {
        trial t = recurrent_layer(cell, 14, 3, cell % 2 ? 256 : 19, DENSE);
        trial_input(&t, AB_RECURRENT_LENGTHS, SHAPE(AB_INT32, 14), 0, 3);
        trial_check_rows(&t, ~(1U << AB_RECURRENT_WEIGHTS | 1U << AB_RECURRENT_EXTRA));
    }
}

static void determinants(void) {
    for (int round = 0; round < 14; round++) {
        ab_dtype dtype = round % 2 ? AB_FLOAT32 : AB_FLOAT64;
        int64_t order = round / 2, count = order == 3 ? 2000 : 5;
        trial t = trial_new(AB_DETERMINANT, dtype);
        trial_input(&t, 0, SHAPE(dtype, count, order, order), -2, 2);
        for (int64_t row = 0; row < order; row++) { // a singular one, and one that starts with 0
            trial_set(&t, 0, row * order, 0);
            trial_set(&t, 0, order * order, 0);
        }
        trial_output(&t, SHAPE(dtype, count));
        trial_check(&t);
    }
}

static void set_table(trial *t, int input, const void *table, size_t size) {
    trial_constant(t, input, SHAPE(AB_UINT8, (int64_t)size), 0, 0);
    for (size_t i = 0; i < size; i++)
        trial_set(t, input, (int64_t)i, ((const uint8_t *)table)[i]);
}

enum { BRANCHES = 90, VOTES = 60, FEATURES = 5 };

// A link to a leaf, or to a branch from `first` on, so that there is no cycle.
static int32_t random_link(int64_t first) {
    return first == BRANCHES || one_in(4) ? ~(int32_t)random_between(0, VOTES - 1)
                                          : (int32_t)random_between(first, BRANCHES - 1);
}

static trial forest(ab_dtype dtype, ab_reduction reduction, int64_t rows, int64_t trees, int32_t targets) {
    trial t = trial_new(AB_TREES, dtype);
    t.step.primitive.trees = (ab_trees_params){reduction, targets, FEATURES};
    trial_input(&t, AB_TREES_X, SHAPE(dtype, rows, FEATURES), 0, 0);
    for (int64_t i = 0; i < rows * FEATURES; i++)
        trial_set(&t, AB_TREES_X, i, one_in(10) ? NAN : (double)random_between(-4, 4));
    trial_constant(&t, AB_TREES_ROOTS, SHAPE(AB_INT32, trees), 0, 0);
    for (int64_t i = 0; i < trees; i++)
        trial_set(&t, AB_TREES_ROOTS, i, random_link(0));
    ab_branch branches[BRANCHES];
    for (int i = 0; i < BRANCHES; i++)
        branches[i] = (ab_branch){one_in(3) ? -INFINITY : (double)random_between(-4, 1),
                                  (double)random_between(-1, 4),
                                  {random_link(i + 1), random_link(i + 1)},
                                  (int32_t)random_between(0, FEATURES - 1),
                                  0};
    ab_vote votes[VOTES];
    for (int i = 0; i < VOTES; i++)
        votes[i] = (ab_vote){(double)random_between(-99, 99) / 7, (int32_t)random_between(0, targets - 1),
                             i == VOTES - 1 || one_in(2)};
    t.unaligned = false; // the tables hold structs
    set_table(&t, AB_TREES_BRANCHES, branches, sizeof branches);
    set_table(&t, AB_TREES_VOTES, votes, sizeof votes);
    trial_output(&t, SHAPE(dtype, rows, targets));
    return t;
}

static void tree_ensembles(void) {
    static const ab_reduction reductions[] = {AB_SUM, AB_MIN, AB_MAX};
    static const int64_t sizes[][3] = {{1, 1, 1},     {1, 1100, 3}, {7, 100, 2},
                                       {257, 5, 300}, {600, 33, 1}, {3, 2, AB_MAX_TREE_TARGETS}};
    for (int round = 0; round < 18; round++) {
        const int64_t *size = sizes[round / 3];
        trial t = forest(one_in(2) ? AB_FLOAT32 : AB_FLOAT64, reductions[round % 3], size[0], size[1],
                         (int32_t)size[2]);
        trial_check(&t);
    }
    trial t = forest(AB_FLOAT32, AB_SUM, 14, 200, 2);
    trial_check_rows(&t, 1U << AB_TREES_X);
}

const test layer_tests[] = {TEST(recurrent_cells), TEST(recurrent_wide_layers), TEST(recurrent_reproducible),
                            TEST(determinants),    TEST(tree_ensembles),        {0}};
