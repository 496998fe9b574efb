// Scatter, sort and suppression.
#include <math.h>

#include "base/checked.h"
#include "trial.h"

// Indices for one axis of the data, which vary along some of the updates' axes.
static void add_indices(trial *t, int input, int axis, bool some_bad) {
    ab_layout layout = t->step.inputs[AB_SCATTER_UPDATES].layout;
    layout.dtype = one_in(2) ? AB_INT32 : AB_INT64;
    double size = (double)t->step.output.layout.dims[axis];
    trial_input(t, input, restyle(layout, one_in(2) ? REPEATED : DENSE), -size - some_bad,
                size - 1 + some_bad);
    t->step.primitive.scatter.places.axes[axis] = (struct ab_gather_axis){true, (int8_t)input};
}

// Each axis of the data is indexed, or follows an axis of the updates.
static void check_scatter(ab_dtype dtype, int round, bool some_bad) {
    static const ab_reduction reductions[] = {AB_SUM, AB_SUM, AB_PRODUCT, AB_MAX, AB_MIN};
    trial t = trial_new(AB_SCATTER, dtype);
    t.step.primitive.scatter =
        (ab_scatter_params){.reduces = round % 5 > 0, .reduction = reductions[round % 5]};
    ab_layout data = random_shape(dtype, (int)random_between(1, 4), 150);
    ab_layout updates = random_shape(dtype, (int)random_between(0, 4), 60);
    struct ab_gather_axis *axes = t.step.primitive.scatter.places.axes;
    for (int axis = data.rank - 1, source = updates.rank; axis >= 0; axis--) {
        source -= 1 + one_in(3);
        axes[axis] = (struct ab_gather_axis){source < 0 || one_in(2), (int8_t)source};
        if (!axes[axis].indexed) {
            updates.dims[source] = ab_min(updates.dims[source], data.dims[axis]);
            t.step.fault.row_axis = axis;
        }
    }
    double least = dtype == AB_BOOL ? 0 : -1.5, most = dtype == AB_BOOL ? 1 : 1.5;
    trial_input(&t, AB_SCATTER_DATA, restyle(data, random_between(0, REPEATED)), least, most);
    trial_input(&t, AB_SCATTER_UPDATES, restyle(updates, random_between(0, REPEATED)), least, most);
    trial_output(&t, data);
    for (int axis = 0, input = AB_SCATTER_FIRST_INDEX; axis < data.rank; axis++)
        if (axes[axis].indexed)
            add_indices(&t, input++, axis, some_bad);
    trial_check(&t);
}

static void scatter_forms(void) {
    for (int round = 0; round < 15 * DTYPE_COUNT; round++)
        check_scatter(all_dtypes[round % DTYPE_COUNT], round, false);
}

static void scatter_faults(void) {
    for (int round = 0; round < 40; round++)
        check_scatter(AB_FLOAT32, round, true);
}

// Rows that are longer than a block, of which two go to the same place.
static void scatter_long_rows(void) {
    trial t = trial_new(AB_SCATTER, AB_INT32);
    t.step.primitive.scatter =
        (ab_scatter_params){{{{true, AB_SCATTER_FIRST_INDEX}, {false, 1}}}, true, AB_SUM};
    trial_input(&t, AB_SCATTER_DATA, SHAPE(AB_INT32, 1, 530), -99, 99);
    trial_input(&t, AB_SCATTER_UPDATES, SHAPE(AB_INT32, 2, 530), -99, 99);
    trial_input(&t, AB_SCATTER_FIRST_INDEX, SHAPE(AB_INT64, 2, 530), -1, 0)->layout.strides[1] = 0;
    trial_output(&t, SHAPE(AB_INT32, 1, 530));
    trial_check(&t);
}

// Few distinct values show that it is stable, and every bit pattern that NaN and the signs are in order.
static void sort_rows(void) {
    static const ab_dtype dtypes[] = {AB_FLOAT32, AB_FLOAT64, AB_INT64, AB_UINT64};
    static const double few[] = {0, -0.0, 1, 2, INFINITY, NAN};
    for (int round = 0; round < 4 * EDGE_COUNT; round++) {
        ab_layout x = SHAPE(dtypes[round % 4], random_between(1, 3), random_between(1, 5), edges[round / 4]);
        trial t = trial_new(AB_SORT, x.dtype);
        t.step.primitive.sort.descending = one_in(2);
        fill_bits(&t.memory, trial_input(&t, 0, restyle(x, one_in(2) ? DENSE : SCATTERED_ROWS), 0, 0));
        for (int64_t i = 0; i < ab_layout_elements(&x); i += random_between(1, 3))
            trial_set(&t, 0, i, few[random_between(0, AB_COUNT_OF(few) - 1)]);
        trial_output(
            &t, SHAPE(AB_INT64, x.dims[0], x.dims[1], one_in(2) ? x.dims[2] : random_between(1, x.dims[2])));
        trial_check(&t);
    }
}

// On a GPU these take several tiles, and so merges, with a run left over in some passes.
static void sort_long_rows(void) {
    static const int64_t lengths[] = {700, 2049, 10500};
    for (size_t round = 0; round < 4 * AB_COUNT_OF(lengths); round++) {
        const int64_t length = lengths[round / 4], kept[] = {1, 5, length / 4, length};
        trial t = trial_new(AB_SORT, round % 3 ? AB_FLOAT32 : AB_INT64);
        t.step.primitive.sort.descending = one_in(2);
        trial_input(&t, 0, SHAPE(t.dtype, 2, length), -300, 300);
        trial_output(&t, SHAPE(AB_INT64, 2, kept[round % 4]));
        trial_check(&t);
    }
}

// More updates than a GPU sorts in one tile, and so many to each place.
static void scatter_many_updates(void) {
    for (int reduces = 0; reduces < 2; reduces++) {
        trial t = trial_new(AB_SCATTER, AB_FLOAT32);
        t.step.primitive.scatter = (ab_scatter_params){{{{true, AB_SCATTER_FIRST_INDEX}}}, reduces, AB_SUM};
        trial_input(&t, AB_SCATTER_DATA, SHAPE(AB_FLOAT32, 40), -1, 1);
        trial_input(&t, AB_SCATTER_UPDATES, SHAPE(AB_FLOAT32, 4500), -1, 1);
        trial_input(&t, AB_SCATTER_FIRST_INDEX, SHAPE(AB_INT32, 4500), -40, 39);
        trial_output(&t, SHAPE(AB_FLOAT32, 40));
        trial_check(&t);
    }
}

static void suppress_boxes(void) {
    for (int round = 0; round < 40; round++) {
        int64_t rows = random_between(1, 4), count = random_edge(65);
        trial t = trial_new(AB_SUPPRESS, AB_BOOL);
        trial_input(&t, AB_SUPPRESS_BOXES, SHAPE(AB_FLOAT32, rows, count, 4), 0, 0);
        for (int64_t i = 0; i < rows * count * 4; i++)
            trial_set(&t, AB_SUPPRESS_BOXES, i, (double)random_between(-5, 5));
        trial_input(&t, AB_SUPPRESS_ELIGIBLE, SHAPE(AB_BOOL, rows, count), one_in(2), 1);
        trial_input(&t, AB_SUPPRESS_LIMIT, ab_layout_dense(AB_INT64, 0, NULL), -1, (double)count);
        trial_input(&t, AB_SUPPRESS_OVERLAP, ab_layout_dense(AB_FLOAT32, 0, NULL), 0, 0);
        trial_set(&t, AB_SUPPRESS_OVERLAP, 0, round % 4 * 0.25);
        trial_output(&t, SHAPE(AB_BOOL, rows, count));
        trial_check(&t);
    }
}

const test order_tests[] = {
    TEST(scatter_forms), TEST(scatter_faults), TEST(scatter_long_rows), TEST(scatter_many_updates),
    TEST(sort_rows),     TEST(sort_long_rows), TEST(suppress_boxes),    {0}};
