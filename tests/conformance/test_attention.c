// Attention.
#include <float.h>
#include <math.h>

#include "base/checked.h"
#include "trial.h"

typedef struct heads {
    int64_t batch, queries, keys, count, width, value_width;
} heads;

typedef enum masking {
    NO_MASK,
    BIASES,      // finite, and with any strides
    RAGGED,      // one row of keys for each batch, with its end hidden
    LEFT_PADDED, // the same with its start hidden, so that a row's first tiles hold nothing
    CAUSAL,      // one matrix for all
    HIDDEN_ROWS, // some queries see no key at all
    MASKING_COUNT
} masking;

static void finish_attention(trial *t, heads h) {
    trial_output(t, SHAPE(t->dtype, h.batch, h.queries, h.count, h.value_width));
    t->step.primitive.attention.scale = 1 / sqrtf((float)h.width);
}

// `group_size` heads share one of K's and V's.
static void attend_in_groups(trial *t, heads h, int64_t group_size, style how) {
    int64_t shared = h.count / group_size;
    ab_dtype dtype = t->dtype;
    trial_input(t, AB_ATTENTION_Q, restyle(SHAPE(dtype, h.batch, h.queries, h.count, h.width), how), -2, 2);
    trial_input(t, AB_ATTENTION_K, restyle(SHAPE(dtype, h.batch, h.keys, shared, h.width), how), -2, 2);
    trial_input(t, AB_ATTENTION_V, restyle(SHAPE(dtype, h.batch, h.keys, shared, h.value_width), how), -1, 2);
    finish_attention(t, h);
}

static void attend(trial *t, heads h, style how) {
    attend_in_groups(t, h, 1, how);
}

// Q, K and V are views into the output of one product.
static void attend_in_place(trial *t, heads h) {
    ab_operand all = *trial_input(t, 0, SHAPE(t->dtype, h.batch, h.keys, 3 * h.count, h.width), -2, 2);
    all.layout.dims[2] = h.count;
    for (int input = AB_ATTENTION_Q; input <= AB_ATTENTION_V; input++) {
        t->step.inputs[input] = all;
        all.offset += h.count * h.width * ab_dtype_size(t->dtype);
    }
    finish_attention(t, h);
}

static double lowest(ab_dtype dtype) {
    switch (dtype) {
    case AB_FLOAT16: return -65504;
    case AB_BFLOAT16: return -0x1.fep127;
    case AB_FLOAT32: return -FLT_MAX;
    default: return -DBL_MAX;
    }
}

static void hide_keys(trial *t, masking how, double hidden) {
    const ab_layout *mask = &t->step.inputs[AB_ATTENTION_MASK].layout;
    int64_t keys = row_length(mask);
    for (int64_t row = 0; row < row_count(mask); row++) {
        int64_t begin = 0, end = keys;
        if (how == LEFT_PADDED)
            begin = random_between(0, keys - 1);
        else if (how == CAUSAL)
            end = row + 1;
        else
            end = how == HIDDEN_ROWS && one_in(3) ? 0 : random_between(1, keys);
        for (int64_t key = 0; key < keys; key++)
            trial_set(t, AB_ATTENTION_MASK, row * keys + key, key >= begin && key < end ? 0 : hidden);
    }
}

static void add_mask(trial *t, heads h, masking how, ab_dtype dtype, bool infinite) {
    static const char *const notes[MASKING_COUNT][2] = {
        [RAGGED] = {"ragged, lowest", "ragged, -inf"},
        [LEFT_PADDED] = {"left padded, lowest", "left padded, -inf"},
        [CAUSAL] = {"causal, lowest", "causal, -inf"},
        [HIDDEN_ROWS] = {"rows wholly lowest", "rows wholly -inf"}};
    ab_layout full = SHAPE(dtype, h.batch, h.count, h.queries, h.keys);
    t->note = notes[how][infinite];
    if (how == BIASES)
        trial_input(t, AB_ATTENTION_MASK, restyle(full, random_between(0, STYLE_COUNT - 1)), -3, 3);
    if (how <= BIASES)
        return;
    ab_layout stored = SHAPE(dtype, how == CAUSAL ? 1 : h.batch, 1, how >= CAUSAL ? h.queries : 1, h.keys);
    ab_operand *mask = trial_input(t, AB_ATTENTION_MASK, stored, 0, 0);
    hide_keys(t, how, infinite ? -INFINITY : lowest(dtype));
    for (int axis = 0; axis < 3; axis++)
        full.strides[axis] = stored.dims[axis] == 1 ? 0 : stored.strides[axis];
    mask->layout = full;
}

// Random bools, with any strides, and shared along a random choice of the axes before the keys'.
static void add_keep(trial *t, heads h) {
    ab_layout full = SHAPE(AB_BOOL, h.batch, h.count, h.queries, h.keys), stored = full;
    for (int axis = 0; axis < 3; axis++)
        stored.dims[axis] = one_in(2) ? 1 : full.dims[axis];
    stored = restyle(ab_layout_dense(AB_BOOL, 4, stored.dims), random_between(0, STYLE_COUNT - 1));
    ab_operand *keep = trial_input(t, AB_ATTENTION_KEEP, stored, 0, 1);
    for (int axis = 0; axis < 4; axis++)
        full.strides[axis] = stored.dims[axis] == 1 ? 0 : stored.strides[axis];
    keep->layout = full;
}

static void add_random_mask(trial *t, heads h) {
    masking how = random_between(NO_MASK, CAUSAL);
    ab_dtype dtype = one_in(2) ? AB_FLOAT32 : t->dtype;
    add_mask(t, h, how, dtype, one_in(2));
    if (one_in(3)) {
        add_keep(t, h);
        t->step.primitive.attention.fill = one_in(2) ? -1e4F : -2;
    }
    t->step.primitive.attention.guard = random_between(AB_GUARD_NONE, AB_GUARD_ALL_NAN_ROWS);
}

static heads random_heads(int64_t width, int64_t longest) {
    heads h = {.width = width, .value_width = width};
    h.batch = random_between(1, 2);
    h.count = random_between(1, 3);
    h.queries = random_edge(longest);
    h.keys = random_edge(longest);
    return h;
}

static void check_heads(ab_dtype dtype, heads h, style how) {
    trial t = trial_new(AB_ATTENTION, dtype);
    attend(&t, h, how);
    add_random_mask(&t, h);
    trial_check(&t);
}

static void length_case(ab_dtype dtype, int round) {
    heads h = random_heads(32 << round % 3, 65);
    *(round < EDGE_COUNT ? &h.queries : &h.keys) = edges[round % EDGE_COUNT];
    check_heads(dtype, h, DENSE);
}

static void attention_lengths(void) {
    for_each_type(AB_ATTENTION, 2 * EDGE_COUNT, length_case);
}

static const int64_t widths[] = {1,  3,  7,  8,  12, 16, 17,  24,  26,  32, 33,
                                 40, 48, 63, 64, 80, 96, 127, 128, 160, 256};

static void width_case(ab_dtype dtype, int round) {
    heads h = random_heads(widths[round / 2], 65);
    if (round % 2)
        h.value_width = ANY_OF(widths);
    check_heads(dtype, h, DENSE);
}

static void attention_head_sizes(void) {
    for_each_type(AB_ATTENTION, 2 * AB_COUNT_OF(widths), width_case);
}

static void strided_case(ab_dtype dtype, int round) {
    heads h = random_heads(round % 4 ? 32 << round % 2 : ANY_OF(widths), 65);
    if (round % 3) {
        check_heads(dtype, h, round % 3 == 1 ? PADDED_ROWS : SCATTERED_ROWS);
        return;
    }
    trial t = trial_new(AB_ATTENTION, dtype);
    h.queries = h.keys;
    attend_in_place(&t, h);
    add_random_mask(&t, h);
    trial_check(&t);
}

static void attention_strides(void) {
    for_each_type(AB_ATTENTION, 36, strided_case);
}

// Grouped-query attention. Every fourth case has one query, as in decoding, and every fifth one head of keys.
static void grouped_case(ab_dtype dtype, int round) {
    static const style styles[] = {DENSE, PADDED_ROWS, SCATTERED_ROWS};
    heads h = random_heads(round % 7 ? 32 << round % 3 : ANY_OF(widths), round % 2 ? 65 : 257);
    int64_t group_size = random_between(2, 5);
    h.count = group_size * (round % 5 ? random_between(2, 3) : 1);
    h.queries = round % 4 ? ab_min(h.queries, 130) : 1;
    trial t = trial_new(AB_ATTENTION, dtype);
    attend_in_groups(&t, h, group_size, styles[round / 3 % 3]);
    add_random_mask(&t, h);
    trial_check(&t);
}

static void attention_grouped_heads(void) {
    for_each_type(AB_ATTENTION, 28, grouped_case);
}

static void mask_case(ab_dtype dtype, int round) {
    heads h = {2, 19, one_in(2) ? 150 : 24, 2, 32, 32};
    trial t = trial_new(AB_ATTENTION, dtype);
    attend(&t, h, DENSE);
    t.step.primitive.attention.guard = round & 1 ? AB_GUARD_MASKED_ROWS : AB_GUARD_NONE;
    add_mask(&t, h, round / 8, round & 2 ? AB_FLOAT32 : dtype, round & 4);
    trial_check(&t);
}

static void attention_masks(void) {
    for_each_type(AB_ATTENTION, 8 * MASKING_COUNT, mask_case);
}

static const float fills[] = {-INFINITY, -FLT_MAX, -1e4F, 0.5F};
static const double non_finite[] = {NAN, INFINITY, -INFINITY};

// One key and one value are not finite. Some queries have that key's score replaced, some have -infinity
// added to it, and the rest meet it as it is.
static void non_finite_case(ab_dtype dtype, int round) {
    heads h = {1, 19, round % 4 == 3 ? 600 : round % 2 ? 300 : 24, 2, 32, 32};
    trial t = trial_new(AB_ATTENTION, dtype);
    attend(&t, h, DENSE);
    int64_t key = random_between(0, h.keys - 1), value = random_between(0, h.keys - 1);
    trial_set(&t, AB_ATTENTION_K, key * h.count * h.width + 5, non_finite[round / 3 % 3]);
    trial_set(&t, AB_ATTENTION_V, value * h.count * h.width + 9, NAN);
    trial_input(&t, AB_ATTENTION_KEEP, SHAPE(AB_BOOL, 1, h.count, h.queries, h.keys), 0, 1);
    if (round / 9 % 2)
        add_mask(&t, h, HIDDEN_ROWS, AB_FLOAT32, true);
    t.step.primitive.attention.guard = round % 3;
    t.step.primitive.attention.fill = ANY_OF(fills);
    trial_check(&t);
}

static void attention_non_finite_keys(void) {
    for_each_type(AB_ATTENTION, 36, non_finite_case);
}

// What may lie among the keys that a band hides, and must show in the result all the same.
typedef enum surprise {
    NOTHING,
    NAN_KEY,
    NAN_VALUE,
    NAN_IN_MASK,
    HUGE_KEY,
    HIDDEN_ROW,
    SURPRISE_COUNT
} surprise;

// Each query sees a window of keys, so that a back end may skip most tiles.
static void check_band(ab_dtype dtype, heads h, int round) {
    surprise hidden = round % SURPRISE_COUNT;
    bool has_keep = round / SURPRISE_COUNT % 3 > 0, has_mask = round / SURPRISE_COUNT % 3 < 2;
    float low = hidden == HUGE_KEY ? -1e4F : ANY_OF(((float[]){-INFINITY, -FLT_MAX, -1e4F}));
    trial t = trial_new(AB_ATTENTION, dtype);
    attend(&t, h, DENSE);
    t.options.reproducible &= h.count == 2;
    t.step.primitive.attention.fill = low;
    if (hidden == NOTHING || hidden == HIDDEN_ROW) // with a guard, the judge takes any NaN for a fault
        t.step.primitive.attention.guard = random_between(AB_GUARD_NONE, AB_GUARD_ALL_NAN_ROWS);
    if (has_keep)
        trial_input(&t, AB_ATTENTION_KEEP, SHAPE(AB_BOOL, 1, h.count, h.queries, h.keys), 1, 1);
    if (has_mask)
        trial_input(&t, AB_ATTENTION_MASK, SHAPE(AB_FLOAT32, 1, h.count, h.queries, h.keys), -3, 3);
    int64_t start = random_between(70, 200), width = random_between(1, 80);
    for (int64_t row = 0; row < h.count * h.queries; row++) {
        int64_t first = start + row % h.queries, end = hidden == HIDDEN_ROW && row == 7 ? 0 : first + width;
        for (int64_t key = 0; key < h.keys; key++)
            if (key < first || key >= end)
                trial_set(&t, has_keep ? AB_ATTENTION_KEEP : AB_ATTENTION_MASK, row * h.keys + key,
                          has_keep ? 0 : low);
    }
    int64_t key = one_in(2) ? 2 : h.keys - 2, element = key * h.count * h.width + 5;
    if (hidden == NAN_KEY || hidden == NAN_VALUE)
        trial_set(&t, hidden == NAN_KEY ? AB_ATTENTION_K : AB_ATTENTION_V, element, NAN);
    if (hidden == NAN_IN_MASK && has_mask)
        trial_set(&t, AB_ATTENTION_MASK, 9 * h.keys + key, NAN);
    if (hidden == HUGE_KEY) { // the fourth query's score for it is about 40,000
        trial_set(&t, AB_ATTENTION_K, element, 6e4);
        trial_set(&t, AB_ATTENTION_Q, 3 * h.count * h.width + 5, 4);
    }
    trial_check(&t);
}

static void band_case(ab_dtype dtype, int round) {
    check_band(dtype, (heads){1, random_between(50, 110), random_between(400, 600), 2, 32, 32}, round);
}

// CUDA shares the keys of two heads among blocks. With this many, it summarizes the masks instead.
static void crowded_band_case(ab_dtype dtype, int round) {
    int64_t width = 32 << round % 5 % 3;
    check_band(dtype, (heads){1, random_between(65, 130), random_between(512, 600), 18, width, width}, round);
}

static void attention_crowded_bands(void) {
    if (backend == &ab_cuda_backend)
        for_required_types(AB_ATTENTION, 3 * SURPRISE_COUNT, crowded_band_case);
    else
        case_decline();
}

// Long causal and padding masks leave whole tiles open, and hide others.
static void long_mask_case(ab_dtype dtype, int round) {
    heads h = {2, 640 - round % 2 * 9, 640 - round % 2 * 9, 14, 64 << round / 3, 64 << round / 3};
    trial t = trial_of_model(AB_ATTENTION, dtype);
    attend_in_groups(&t, h, 1 + round % 2, DENSE);
    add_mask(&t, h, round % 3 ? CAUSAL : LEFT_PADDED, round % 3 == 1 ? AB_FLOAT32 : dtype, round % 2);
    t.step.primitive.attention.guard = AB_GUARD_MASKED_ROWS;
    trial_check(&t);
}

static void attention_long_masks(void) {
    if (backend == &ab_cuda_backend)
        for_required_types(AB_ATTENTION, 6, long_mask_case);
    else
        case_decline();
}

static void attention_bands(void) {
    for_required_types(AB_ATTENTION, 6 * SURPRISE_COUNT, band_case);
}

// Every score is thousands below the fill, so the keys that are replaced get all the weight.
static void low_score_case(ab_dtype dtype, int round) {
    heads h = {1, 9, round ? 150 : 20, 2, 32, 32};
    trial t = trial_new(AB_ATTENTION, dtype);
    trial_input(&t, AB_ATTENTION_Q, SHAPE(dtype, 1, h.queries, h.count, h.width), 60, 70);
    trial_input(&t, AB_ATTENTION_K, SHAPE(dtype, 1, h.keys, h.count, h.width), -70, -60);
    trial_input(&t, AB_ATTENTION_V, SHAPE(dtype, 1, h.keys, h.count, h.width), -1, 2);
    trial_input(&t, AB_ATTENTION_KEEP, SHAPE(AB_BOOL, 1, h.count, h.queries, h.keys), 0, 1);
    finish_attention(&t, h);
    t.step.primitive.attention.fill = -1e4F;
    trial_check(&t);
}

static void attention_scores_below_the_fill(void) {
    for_each_type(AB_ATTENTION, 2, low_score_case);
}

// Scores in the hundreds overflow unless their maximum is taken off. A negative scale turns their order
// round.
static void large_score_case(ab_dtype dtype, int round) {
    trial t = trial_new(AB_ATTENTION, dtype);
    attend(&t, (heads){1, 33, 200, 2, 64, 64}, DENSE);
    t.step.primitive.attention.scale = round ? -5 : 5;
    trial_check(&t);
}

static void attention_large_scores(void) {
    for_each_type(AB_ATTENTION, 2, large_score_case);
}

// Heads that share their keys and values; no keys at all; and more heads than a GPU's grid has rows.
static void corner_case(ab_dtype dtype, int round) {
    static const heads corners[] = {{2, 17, 70, 3, 64, 64}, {2, 5, 0, 2, 32, 32}, {33000, 1, 2, 2, 8, 8}};
    trial t = trial_new(AB_ATTENTION, dtype);
    attend(&t, corners[round], DENSE);
    if (round == 0)
        t.step.inputs[AB_ATTENTION_K].layout.strides[2] = t.step.inputs[AB_ATTENTION_V].layout.strides[2] = 0;
    trial_check(&t);
}

static void attention_corners(void) {
    for_each_type(AB_ATTENTION, 3, corner_case);
}

static const heads workloads[] = {
    {1, 128, 128, 8, 64, 64}, {3, 77, 77, 12, 32, 32}, {8, 128, 128, 12, 64, 64}, {1, 700, 700, 2, 64, 64}};

static void workload_case(ab_dtype dtype, int round) {
    trial t = trial_of_model(AB_ATTENTION, dtype);
    attend_in_place(&t, workloads[round]);
    add_mask(&t, workloads[round], round % 3 ? RAGGED : NO_MASK, dtype, false);
    t.step.primitive.attention.guard = round == 2 ? AB_GUARD_ALL_NAN_ROWS : AB_GUARD_NONE;
    trial_check(&t);
}

static void attention_workloads(void) {
    for_required_types(AB_ATTENTION, AB_COUNT_OF(workloads), workload_case);
}

static void rows_case(ab_dtype dtype, int round) {
    heads h = round ? (heads){15, 3, 300, 2, 64, 64} : (heads){42, 40, 40, 4, 32, 32};
    trial t = trial_of_model(AB_ATTENTION, dtype);
    attend(&t, h, DENSE);
    trial_input(&t, AB_ATTENTION_MASK, SHAPE(dtype, h.batch, h.count, h.queries, h.keys), -3, 3);
    t.step.primitive.attention.guard = AB_GUARD_MASKED_ROWS;
    trial_check_rows(&t, ~0U);
}

static void attention_reproducible_rows(void) {
    for_required_types(AB_ATTENTION, 2, rows_case);
}

const test attention_tests[] = {TEST(attention_lengths),
                                TEST(attention_head_sizes),
                                TEST(attention_strides),
                                TEST(attention_grouped_heads),
                                TEST(attention_masks),
                                TEST(attention_bands),
                                TEST(attention_crowded_bands),
                                TEST(attention_long_masks),
                                TEST(attention_large_scores),
                                TEST(attention_corners),
                                TEST(attention_workloads),
                                TEST(attention_reproducible_rows),
                                TEST(attention_non_finite_keys),
                                TEST(attention_scores_below_the_fill),
                                {0}};
