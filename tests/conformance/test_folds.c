// Norm, softmax and reduce.
#include <math.h>

#include "trial.h"

enum { LONG_COUNT = 9, LENGTH_COUNT = EDGE_COUNT + LONG_COUNT };

static int64_t nth_length(int round) {
    static const int64_t long_rows[LONG_COUNT] = {384, 512, 768, 1000, 1024, 1025, 4096, 8200, 30522};
    round %= LENGTH_COUNT;
    return round < EDGE_COUNT ? edges[round] : long_rows[round - EDGE_COUNT];
}

static ab_layout random_rows(ab_dtype dtype, int64_t length) {
    ab_layout layout = random_shape(dtype, (int)random_between(0, 3), length > 512 ? 3 : 40);
    layout.dims[layout.rank++] = length;
    return restyle(layout, DENSE);
}

static ab_layout any_dense_rows(ab_layout layout) {
    return restyle(layout, one_in(2) ? DENSE : one_in(2) ? PADDED_ROWS : SCATTERED_ROWS);
}

// `extras` has a bit for each optional input, by its position.
static void normalize(trial *t, ab_layout x, ab_layout residual, unsigned extras, double mean,
                      double spread) {
    trial_input(t, AB_NORM_X, x, mean - spread, mean + spread);
    for (int input = AB_NORM_SCALE; input <= AB_NORM_BIAS; input++)
        if (extras >> input & 1)
            trial_constant(t, input, SHAPE(t->dtype, row_length(&x)), -2, 2);
    if (extras >> AB_NORM_RESIDUAL & 1)
        trial_input(t, AB_NORM_RESIDUAL, residual, -spread, spread);
    trial_output(t, restyle(x, DENSE));
    t->step.primitive.norm.epsilon = one_in(2) ? 1e-5F : 1e-12F;
}

static void norm_case(ab_dtype dtype, int round) {
    trial t = trial_new(AB_NORM, dtype);
    ab_layout shape = random_rows(dtype, nth_length(round));
    ab_layout x = any_dense_rows(shape), residual = any_dense_rows(shape);
    if (shape.rank > 1 && one_in(4))
        residual.strides[0] = 0;
    normalize(&t, x, residual, one_in(3) ? ~0U : (unsigned)random_bits(), 0.5, 2);
    t.step.primitive.norm.root_mean_square = one_in(4);
    if (row_length(&shape) < 4) // the variance can be next to nothing
        t.step.primitive.norm.epsilon = 1e-2F;
    trial_check(&t);
}

static void norm_lengths_and_options(void) {
    for_each_type(AB_NORM, 3 * LENGTH_COUNT, norm_case);
}

// A large mean ruins a variance that is taken as a difference of squares; large values overflow a square in
// float16; and beside small ones epsilon counts.
static void norm_range_case(ab_dtype dtype, int round) {
    static const struct {
        double mean, spread;
        const char *note;
    } ranges[] = {{1000, 4, "mean 1000"}, {0, 30000, "large values"}, {0, 3e-3, "small values"}};
    trial t = trial_new(AB_NORM, dtype);
    ab_layout x = SHAPE(dtype, 5, round & 1 ? 768 : round & 2 ? 3001 : 45);
    normalize(&t, x, x, round & 2 ? ~0U : 0, ranges[round / 4].mean, ranges[round / 4].spread);
    t.step.primitive.norm.epsilon = 1e-5F;
    t.note = ranges[round / 4].note;
    trial_check(&t);
}

static void norm_ranges(void) {
    for_each_type(AB_NORM, 12, norm_range_case);
}

static trial softmax(ab_layout x, bool logarithm, double low, double high) {
    trial t = trial_new(AB_SOFTMAX, x.dtype);
    trial_input(&t, 0, x, low, high);
    trial_output(&t, x);
    t.step.primitive.softmax.logarithm = logarithm;
    return t;
}

static void softmax_case(ab_dtype dtype, int round) {
    trial t = softmax(random_rows(dtype, nth_length(round)), round >= LENGTH_COUNT, -6, 6);
    trial_check(&t);
}

static void softmax_lengths(void) {
    for_each_type(AB_SOFTMAX, 2 * LENGTH_COUNT, softmax_case);
}

static void softmax_range_case(ab_dtype dtype, int round) {
    static const double ranges[][2] = {{-200, 200}, {990, 1000}, {-1000, -990}};
    int64_t length = round >= 12 ? 9001 : round & 2 ? 2100 : 70;
    trial t = softmax(SHAPE(dtype, 6, length), round & 1, ranges[round / 4 % 3][0], ranges[round / 4 % 3][1]);
    for (int64_t i = 0; i < length; i++) {
        trial_set(&t, 0, length + i, -INFINITY);
        trial_set(&t, 0, 2 * length + i, i < length - 3 ? -INFINITY : 1);
        trial_set(&t, 0, 3 * length + i, i % 2 ? -INFINITY : 1);
    }
    trial_set(&t, 0, 4 * length + 5, NAN);
    t.note = "row 1 is -inf, rows 2 and 3 partly, row 4 has a NaN";
    trial_check(&t);
}

static void softmax_ranges(void) {
    for_each_type(AB_SOFTMAX, 18, softmax_range_case);
}

// In each row one element leads the rest by more than in the row before. The last row has a tie.
static void softmax_lead_case(ab_dtype dtype, int round) {
    enum { ROWS = 8 };
    int64_t length = nth_length(round);
    trial t = softmax(SHAPE(dtype, ROWS, length), true, -3, 3);
    t.step.primitive.softmax.exact_near_one = true;
    for (int64_t row = 0; row < ROWS; row++)
        trial_set(&t, 0, row * length + random_between(0, length - 1), 8.0 * (double)row);
    trial_set(&t, 0, ROWS * length - 1, 8.0 * (ROWS - 1));
    trial_check(&t);
}

static void softmax_logarithms_near_zero(void) {
    for_each_type(AB_SOFTMAX, LENGTH_COUNT, softmax_lead_case);
}

enum { REDUCTION_COUNT = AB_PRODUCT + 1 };

// A product's factors stay near 1. The contract does not say how wide the sum in a mean of integers is, so
// that sum is kept small.
static void fill_for(trial *t, ab_reduction reduction, int64_t terms) {
    const ab_operand *x = &t->step.inputs[0];
    double leeway = 1 / sqrt((double)terms + 1);
    if (ab_dtype_is_float(t->dtype) && reduction == AB_PRODUCT)
        fill_between(&t->memory, x, 1 - leeway, 1 + leeway);
    else if (ab_dtype_is_float(t->dtype))
        fill_between(&t->memory, x, reduction == AB_MIN ? 1 : -3, reduction == AB_MAX ? -1 : 4);
    else if (reduction == AB_MEAN && ab_dtype_size(t->dtype) >= 4)
        fill_between(&t->memory, x, -900, 500);
    else if (reduction == AB_MEAN && terms <= 16)
        fill_between(&t->memory, x, -7, 5);
    else if (reduction != AB_MEAN)
        fill_bits(&t->memory, x);
}

static trial reduce(ab_layout x, int axis_count, ab_reduction reduction) {
    trial t = trial_new(AB_REDUCE, x.dtype);
    if (x.dtype == AB_BOOL && reduction != AB_MIN)
        reduction = AB_MAX;
    t.step.primitive.reduce = (ab_reduce_params){reduction, axis_count};
    trial_input(&t, 0, x, 0, 0);
    trial_output(&t, ab_layout_dense(x.dtype, x.rank - axis_count, x.dims));
    fill_for(&t, reduction, ab_layout_elements(&x) / ab_layout_elements(&t.step.output.layout));
    return t;
}

static void reduce_length_case(ab_dtype dtype, int round) {
    int64_t length = nth_length(round / 3);
    ab_layout x = SHAPE(dtype, length > 1025 ? random_between(1, 2) : random_edge(33), length);
    trial t = reduce(restyle(x, round % 3 ? DENSE : TRANSPOSED), 1, round % REDUCTION_COUNT);
    trial_check(&t);
}

static void reduce_lengths(void) {
    for_each_type(AB_REDUCE, 3 * LENGTH_COUNT, reduce_length_case);
}

static void reduce_axes_case(ab_dtype dtype, int round) {
    ab_layout x = random_shape(dtype, (int)random_between(1, 6), 4000);
    x = restyle(x, round / REDUCTION_COUNT % STYLE_COUNT);
    trial t = reduce(x, (int)random_between(1, x.rank), round % REDUCTION_COUNT);
    trial_check(&t);
}

static void reduce_axes_and_strides(void) {
    for_each_type(AB_REDUCE, 2 * STYLE_COUNT * REDUCTION_COUNT, reduce_axes_case);
}

// A GPU shares each of these few outputs among blocks, along rows and along columns.
static void long_reduce_case(ab_dtype dtype, int round) {
    ab_layout x = round < 2 ? SHAPE(dtype, 2, 1, 70001)
                            : restyle(SHAPE(dtype, 2, round < 4 ? 24 : 11, 7001), TRANSPOSED);
    trial t = reduce(x, 1, round % 2 ? AB_MEAN : round % 4 ? AB_MIN : AB_MAX);
    t.options.reproducible = false;
    trial_check(&t);
}

static void reduce_few_long_outputs(void) {
    for_required_types(AB_REDUCE, 6, long_reduce_case);
}

static void empty_reduce_case(ab_dtype dtype, int round) {
    trial t = round % 2 ? reduce(SHAPE(dtype, 5, 0), 1, round) : reduce(SHAPE(dtype, 3, 0, 4), 2, round);
    trial_check(&t);
}

static void not_finite_case(ab_dtype dtype, int round) {
    static const double values[] = {NAN, NAN, NAN, INFINITY, -INFINITY};
    if (!ab_dtype_is_float(dtype))
        return;
    const int64_t length = round < REDUCTION_COUNT ? 301 : 21,
                  places[] = {0, length / 2, length - 1, length / 4 + 2, length / 4 + 3};
    trial t =
        reduce(restyle(SHAPE(dtype, 6, length), round >= REDUCTION_COUNT || one_in(2) ? DENSE : TRANSPOSED),
               1, round % REDUCTION_COUNT);
    for (int row = 0; row < 5; row++)
        trial_set(&t, 0, row * length + places[row], values[row]);
    t.note = "with NaN and infinities";
    trial_check(&t);
}

static void reduce_empty_and_not_finite(void) {
    for_each_type(AB_REDUCE, REDUCTION_COUNT, empty_reduce_case);
    for_each_type(AB_REDUCE, 2 * REDUCTION_COUNT, not_finite_case);
}

// More rows than a GPU's grid has in its second dimension.
static void many_rows_case(ab_dtype dtype, int round) {
    ab_layout x = SHAPE(dtype, 66000, 3);
    trial t = trial_of_model(AB_NORM, dtype);
    if (round == 0) {
        normalize(&t, x, x, 0, 0, 2);
        t.step.primitive.norm.epsilon = 1e-2F;
    } else {
        t = round == 1 ? softmax(x, false, -6, 6) : reduce(x, 1, AB_SUM);
    }
    trial_check(&t);
}

static void folds_many_rows(void) {
    for_required_types(AB_NORM, 3, many_rows_case);
}

static void rows_case(ab_dtype dtype, int round) {
    ab_layout x = round % 2 ? SHAPE(dtype, 15, 5003) : SHAPE(dtype, 330, 384);
    trial t = trial_of_model(AB_NORM, dtype);
    if (round < 2)
        normalize(&t, x, x, ~0U, 0, 2);
    else
        t = round < 4 ? softmax(x, false, -6, 6) : reduce(x, 1, AB_SUM);
    trial_check_rows(&t, 1U << AB_NORM_X | 1U << AB_NORM_RESIDUAL);
}

// A mean over each sequence's positions, which lie far apart.
static void column_case(ab_dtype dtype, int round) {
    trial t = reduce(restyle(SHAPE(dtype, 14, round ? 3 : 72, 200), TRANSPOSED), 1, AB_MEAN);
    trial_check_rows(&t, 1);
}

static void folds_reproducible_rows(void) {
    for_required_types(AB_NORM, 6, rows_case);
    for_required_types(AB_REDUCE, 2, column_case);
}

const test fold_tests[] = {TEST(norm_lengths_and_options),
                           TEST(norm_ranges),
                           TEST(softmax_lengths),
                           TEST(softmax_ranges),
                           TEST(softmax_logarithms_near_zero),
                           TEST(reduce_lengths),
                           TEST(reduce_axes_and_strides),
                           TEST(reduce_few_long_outputs),
                           TEST(reduce_empty_and_not_finite),
                           TEST(folds_many_rows),
                           TEST(folds_reproducible_rows),
                           {0}};
