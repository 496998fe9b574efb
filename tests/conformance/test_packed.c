// Packed batches: varlen attention, segmented reductions, and the padding that must not change a result's
// bits.
#include <math.h>

#include "base/checked.h"
#include "trial.h"

enum { MOST_SEQUENCES = 16, REDUCTION_COUNT = AB_PRODUCT + 1 };

// The sequences of one operand. Without offsets they have one length, and lie along an axis of their own.
typedef struct batch {
    int count;
    int64_t lengths[MOST_SEQUENCES];
    int64_t spare, bound; // the tokens after the last sequence, and a length that none exceeds
    bool has_offsets;
} batch;

static int64_t start_of(const batch *b, int sequence) {
    int64_t start = 0;
    for (int i = 0; i < sequence; i++)
        start += b->lengths[i];
    return start;
}

static int64_t token_count(const batch *b) {
    return start_of(b, b->count) + b->spare;
}

// One sequence has the given length. The others have at most `longest` tokens, and some have none.
static batch random_batch(int count, int64_t length, int64_t longest) {
    batch b = {.count = count, .spare = one_in(3) ? 0 : random_edge(65), .has_offsets = true};
    for (int i = 0; i < count; i++)
        b.lengths[i] = one_in(4) ? 0 : random_edge(longest);
    b.lengths[random_between(0, count - 1)] = length;
    for (int i = 0; i < count; i++)
        b.bound = ab_max(b.bound, b.lengths[i]);
    b.bound += one_in(2) ? 0 : random_edge(65);
    return b;
}

static batch even_batch(int count, int64_t length) {
    batch b = {.count = count, .bound = length};
    for (int i = 0; i < count; i++)
        b.lengths[i] = length;
    return b;
}

// Sentences, with their number and their greatest length rounded up.
static const batch sentences = {16, {248, 8, 129, 64, 31, 200, 77, 150, 65}, 52, 256, true};

static void add_offsets(trial *t, int input, const batch *b) {
    trial_input(t, input, SHAPE(AB_INT32, b->count + 1), 0, 0);
    for (int i = 0; i <= b->count; i++)
        trial_set(t, input, i, (double)start_of(b, i));
}

static ab_operand narrowed(ab_operand operand, int axis, int64_t first, int64_t count) {
    if (count > 0)
        operand.offset += first * operand.layout.strides[axis] * ab_dtype_size(operand.layout.dtype);
    operand.layout.dims[axis] = count;
    return operand;
}

static void fill(trial *t, ab_operand view, double value) {
    for (int64_t index = 0, count = ab_layout_elements(&view.layout); index < count; index++)
        ab_element_store(view.layout.dtype, value, element_at(&t->memory, &view, index));
}

// Fills an operand from position `first` of an axis on, unless that would change the positions before.
static void fill_from(trial *t, ab_operand operand, int axis, int64_t first, double value) {
    if (operand.layout.strides[axis] != 0)
        fill(t, narrowed(operand, axis, first, operand.layout.dims[axis] - first), value);
}

// Varlen attention.

typedef struct attention {
    batch queries, keys;
    int64_t heads, width, value_width;
    int64_t key_heads; // 0 if they are as many as the heads
} attention;

static ab_layout heads_of(ab_dtype dtype, const batch *b, int64_t heads, int64_t width) {
    return b->has_offsets ? SHAPE(dtype, 1, token_count(b), heads, width)
                          : SHAPE(dtype, b->count, b->bound, heads, width);
}

static ab_operand heads_of_sequence(ab_operand operand, const batch *b, int sequence) {
    return b->has_offsets ? narrowed(operand, 1, start_of(b, sequence), b->lengths[sequence])
                          : narrowed(operand, 0, sequence, 1);
}

static void add_heads(trial *t, int input, const batch *b, int64_t heads, int64_t width, style how) {
    ab_operand *added = trial_input(t, input, restyle(heads_of(t->dtype, b, heads, width), how), -2, 2);
    if (b->has_offsets)
        fill_from(t, *added, 1, start_of(b, b->count), NAN);
}

static void attend(trial *t, const attention *a, style how) {
    ab_attention_params *params = &t->step.primitive.attention;
    int64_t key_heads = a->key_heads ? a->key_heads : a->heads;
    add_heads(t, AB_ATTENTION_Q, &a->queries, a->heads, a->width, how);
    add_heads(t, AB_ATTENTION_K, &a->keys, key_heads, a->width, how);
    add_heads(t, AB_ATTENTION_V, &a->keys, key_heads, a->value_width, how);
    if (a->queries.has_offsets) {
        add_offsets(t, AB_ATTENTION_QUERY_OFFSETS, &a->queries);
        params->max_queries = (int32_t)a->queries.bound;
    }
    if (a->keys.has_offsets) {
        add_offsets(t, AB_ATTENTION_KEY_OFFSETS, &a->keys);
        params->max_keys = (int32_t)a->keys.bound;
    }
    trial_output(t, heads_of(t->dtype, &a->queries, a->heads, a->value_width));
    params->scale = 1 / sqrtf((float)a->width);
}

// Adds a mask or `keep` that is shared along a random choice of the axes before the keys'.
static ab_operand add_score_operand(trial *t, const attention *a, int input, ab_dtype dtype, double low,
                                    double high) {
    ab_layout full = SHAPE(dtype, a->queries.count, a->heads, a->queries.bound, a->keys.bound), stored = full;
    for (int axis = 0; axis < 3; axis++)
        stored.dims[axis] = one_in(axis == 0 ? 4 : 2) ? 1 : full.dims[axis];
    stored =
        restyle(ab_layout_dense(dtype, 4, stored.dims), one_in(2) ? DENSE : random_between(DENSE, SCATTERED));
    ab_operand *operand = trial_input(t, input, stored, low, high);
    for (int axis = 0; axis < 4; axis++)
        full.strides[axis] = stored.dims[axis] == 1 ? 0 : stored.strides[axis];
    operand->layout = full;
    return *operand;
}

// The mask hides some keys, at times all of a sequence's, and is NaN beyond each sequence's lengths.
static void add_mask(trial *t, const attention *a) {
    ab_operand mask = add_score_operand(t, a, AB_ATTENTION_MASK, one_in(2) ? AB_FLOAT32 : t->dtype, -3, 3);
    for (int i = 0; i < a->queries.count && mask.layout.strides[0] != 0; i++) {
        ab_operand own = narrowed(mask, 0, i, 1);
        int64_t keys = a->keys.lengths[i];
        if (one_in(2))
            fill(t, narrowed(own, 3, 0, one_in(3) ? keys : random_between(0, keys)), -INFINITY);
        fill_from(t, own, 2, a->queries.lengths[i], NAN);
        fill_from(t, own, 3, keys, NAN);
    }
}

static void add_random_masks(trial *t, const attention *a) {
    if (!one_in(3))
        add_mask(t, a);
    if (one_in(3))
        add_score_operand(t, a, AB_ATTENTION_KEEP, AB_BOOL, 0, 1);
    t->step.primitive.attention.fill = one_in(2) ? -1e4F : -2;
    t->step.primitive.attention.guard = random_between(AB_GUARD_NONE, AB_GUARD_ALL_NAN_ROWS);
}

static ab_step lone_attention(const trial *t, const attention *a, int sequence) {
    ab_step step = t->step;
    ab_operand *inputs = step.inputs;
    step.primitive.attention.max_queries = step.primitive.attention.max_keys = 0;
    inputs[AB_ATTENTION_QUERY_OFFSETS] = inputs[AB_ATTENTION_KEY_OFFSETS] = (ab_operand){0};
    step.output = heads_of_sequence(step.output, &a->queries, sequence);
    for (int i = AB_ATTENTION_Q; i <= AB_ATTENTION_V; i++)
        inputs[i] = heads_of_sequence(inputs[i], i == AB_ATTENTION_Q ? &a->queries : &a->keys, sequence);
    for (ab_operand *mask = &inputs[AB_ATTENTION_MASK]; mask <= &inputs[AB_ATTENTION_KEEP]; mask++)
        if (ab_operand_present(mask)) {
            *mask = narrowed(*mask, 0, sequence, 1);
            mask->layout.dims[2] = a->queries.lengths[sequence];
            mask->layout.dims[3] = a->keys.lengths[sequence];
        }
    return step;
}

// A trial that is `reproducible` is also compared with its sequences' lone runs.
static void check_attention(trial *t, const attention *a) {
    ab_step parts[MOST_SEQUENCES];
    for (int i = 0; i < a->queries.count; i++)
        parts[i] = lone_attention(t, a, i);
    if (t->options.reproducible)
        trial_check_parts(t, parts, a->queries.count);
    else
        trial_check(t);
}

static void check_masked(ab_dtype dtype, const attention *a, style how) {
    trial t = trial_new(AB_ATTENTION, dtype);
    t.options.reproducible = one_in(2);
    attend(&t, a, how);
    add_random_masks(&t, a);
    check_attention(&t, a);
}

static attention random_attention(int64_t queries, int64_t keys, int64_t width) {
    attention a = {.heads = random_between(1, 2), .width = width, .value_width = width};
    a.queries = random_batch((int)random_between(1, 4), queries, 33);
    a.keys = random_batch(a.queries.count, keys, 65);
    return a;
}

static void length_case(ab_dtype dtype, int round) {
    attention a = random_attention(edges[round], 0, 32 << round % 3);
    a.keys = a.queries;
    check_masked(dtype, &a, DENSE);
}

static void varlen_lengths(void) {
    for_each_type(AB_ATTENTION, EDGE_COUNT, length_case);
}

// The queries and the keys have offsets of their own, or only one side has any.
static void side_case(ab_dtype dtype, int round) {
    static const style styles[] = {DENSE, PADDED_ROWS, SCATTERED_ROWS};
    int64_t queries = random_edge(129), keys = random_edge(257);
    attention a = random_attention(queries, keys, 32 << round / 3 % 3);
    if (round % 3 == 1)
        a.queries = even_batch(a.queries.count, random_edge(65));
    if (round % 3 == 2)
        a.keys = even_batch(a.keys.count, random_edge(129));
    check_masked(dtype, &a, ANY_OF(styles));
}

static void varlen_sides(void) {
    for_each_type(AB_ATTENTION, 27, side_case);
}

// Grouped-query attention, where each sequence has as many queries as keys, or one query.
static void grouped_case(ab_dtype dtype, int round) {
    attention a = random_attention(random_edge(65), random_edge(129), 32 << round % 3);
    a.key_heads = 1 + round / 4 % 2;
    a.heads = a.key_heads * random_between(2, 4);
    if (round % 4 == 3)
        a.queries = even_batch(a.queries.count, 1);
    else if (round % 4)
        a.keys = a.queries;
    check_masked(dtype, &a, one_in(2) ? DENSE : PADDED_ROWS);
}

static void varlen_grouped_heads(void) {
    for_each_type(AB_ATTENTION, 16, grouped_case);
}

static const int64_t widths[] = {1, 7, 16, 24, 40, 80, 96, 129, 160};

static void width_case(ab_dtype dtype, int round) {
    attention a = random_attention(17, 66, widths[round]);
    if (one_in(2))
        a.value_width = ANY_OF(widths);
    check_masked(dtype, &a, DENSE);
}

static void varlen_head_sizes(void) {
    for_each_type(AB_ATTENTION, AB_COUNT_OF(widths), width_case);
}

// Every other sequence is NaN or infinite throughout.
static void neighbour_case(ab_dtype dtype, int round) {
    const batch b = {6, {5, 70, 63, 1, 0, 17}, 3, 70, true};
    const attention a = {b, b, 2, 32, 32, 0};
    trial t = trial_new(AB_ATTENTION, dtype);
    attend(&t, &a, DENSE);
    for (int i = round % 2; i < b.count; i += 2) {
        fill(&t, heads_of_sequence(t.step.inputs[AB_ATTENTION_K], &b, i), round / 2 % 2 ? INFINITY : NAN);
        fill(&t, heads_of_sequence(t.step.inputs[AB_ATTENTION_V], &b, i), NAN);
    }
    t.step.primitive.attention.guard = round % 3;
    trial_check(&t);
}

static void varlen_non_finite_neighbours(void) {
    for_each_type(AB_ATTENTION, 6, neighbour_case);
}

// No sequence has any keys, or none has any queries. K and V may then have no tokens at all.
static void empty_case(ab_dtype dtype, int round) {
    attention a = random_attention(9, 9, 32);
    *(round < 4 ? &a.keys : &a.queries) =
        (batch){.count = a.keys.count, .spare = round < 2 ? 0 : 5, .bound = round % 2, .has_offsets = true};
    check_masked(dtype, &a, DENSE);
}

static void varlen_empty(void) {
    for_each_type(AB_ATTENTION, 6, empty_case);
}

static void attention_workload_case(ab_dtype dtype, int round) {
    const attention a = {sentences, sentences, 2, 32 << round, 32 << round, 0};
    trial t = trial_of_model(AB_ATTENTION, dtype);
    attend(&t, &a, DENSE);
    ab_layout *mask =
        &trial_input(&t, AB_ATTENTION_MASK, SHAPE(dtype, sentences.count, 1, 1, sentences.bound), -3, 0)
             ->layout;
    mask->dims[1] = a.heads;
    mask->dims[2] = sentences.bound;
    mask->strides[1] = mask->strides[2] = 0;
    t.options.reproducible = round == 0;
    check_attention(&t, &a);
}

static void varlen_workload(void) {
    for_required_types(AB_ATTENTION, 2, attention_workload_case);
}

// Segmented reductions.

static ab_step lone_reduction(const trial *t, const batch *b, int sequence) {
    ab_step step = t->step;
    ab_operand *x = &step.inputs[AB_REDUCE_X];
    *x = narrowed(*x, x->layout.rank - 1, start_of(b, sequence), b->lengths[sequence]);
    step.inputs[AB_REDUCE_OFFSETS] = (ab_operand){0};
    step.output = narrowed(step.output, 0, sequence, 1);
    step.output.layout = ab_layout_dense(t->dtype, x->layout.rank - 1, x->layout.dims);
    return step;
}

// The spare tokens of a float are NaN, and so at times is one sequence.
static void check_reduction(trial *t, ab_reduction reduction, const batch *b, ab_layout layout) {
    if (t->dtype == AB_BOOL) // which has only "any" and "all"
        reduction = reduction % 2 ? AB_MIN : AB_MAX;
    bool is_float = ab_dtype_is_float(t->dtype), is_product = reduction == AB_PRODUCT;
    double reach = !is_product ? 5 : is_float ? 1 / sqrt((double)b->bound + 4) : 1;
    ab_operand x =
        *trial_input(t, AB_REDUCE_X, layout, is_product ? 1 - reach : -reach, is_product ? 1 + reach : reach);
    add_offsets(t, AB_REDUCE_OFFSETS, b);
    int64_t dims[AB_MAX_RANK] = {b->count};
    for (int axis = 1; axis < layout.rank; axis++)
        dims[axis] = layout.dims[axis - 1];
    trial_output(t, ab_layout_dense(t->dtype, layout.rank, dims));
    t->step.primitive.reduce = (ab_reduce_params){reduction, 1};
    ab_step parts[MOST_SEQUENCES];
    for (int i = 0; i < b->count; i++)
        parts[i] = lone_reduction(t, b, i);
    if (is_float)
        fill_from(t, x, layout.rank - 1, start_of(b, b->count), NAN);
    if (is_float && b->count > 1 && one_in(4))
        fill(t, parts[random_between(0, b->count - 1)].inputs[AB_REDUCE_X], NAN);
    if (t->options.reproducible)
        trial_check_parts(t, parts, b->count);
    else
        trial_check(t);
}

static void segment_case(ab_dtype dtype, int round) {
    batch b = random_batch((int)random_between(1, 5), edges[round % EDGE_COUNT], 257);
    ab_layout kept = random_shape(dtype, (int)random_between(0, 3), 200);
    kept.dims[kept.rank] = token_count(&b);
    ab_layout x = ab_layout_dense(dtype, kept.rank + 1, kept.dims);
    trial t = trial_new(AB_REDUCE, dtype);
    t.options.reproducible = one_in(2);
    check_reduction(&t, round % REDUCTION_COUNT, &b, restyle(x, random_between(0, STYLE_COUNT - 1)));
}

static void segmented_lengths(void) {
    for_each_type(AB_REDUCE, REDUCTION_COUNT * EDGE_COUNT, segment_case);
}

// These are long enough for a GPU's threads to run out, and for Vulkan to take two passes.
static void long_segment_case(ab_dtype dtype, int round) {
    const batch b = {6, {3, 16385, 0, 1025, 16384, 100}, 7, 16385, true};
    trial t = trial_new(AB_REDUCE, dtype);
    t.options.reproducible = round < REDUCTION_COUNT;
    check_reduction(&t, round % REDUCTION_COUNT, &b,
                    restyle(SHAPE(dtype, 2, token_count(&b)), round % 2 ? DENSE : TRANSPOSED));
}

static void segmented_long(void) {
    for_each_type(AB_REDUCE, REDUCTION_COUNT + 2, long_segment_case);
}

static void no_tokens_case(ab_dtype dtype, int round) {
    const batch b = {.count = 3, .has_offsets = true};
    trial t = trial_new(AB_REDUCE, dtype);
    check_reduction(&t, round, &b, SHAPE(dtype, 9, 0));
}

static void segmented_no_tokens(void) {
    for_each_type(AB_REDUCE, REDUCTION_COUNT, no_tokens_case);
}

static void pooling_case(ab_dtype dtype, int round) {
    trial t = trial_of_model(AB_REDUCE, dtype);
    t.options.reproducible = round;
    check_reduction(&t, AB_MEAN, &sentences, restyle(SHAPE(dtype, 384, token_count(&sentences)), TRANSPOSED));
}

static void segmented_workload(void) {
    for_required_types(AB_REDUCE, 2, pooling_case);
}

// Padding.

static const int64_t long_rows[] = {1000, 1025, 8191, 8200};

// Runs a softmax over padded rows, and over the same rows without the padding.
static void softmax_case(ab_dtype dtype, int round) {
    trial t = trial_new(AB_SOFTMAX, dtype);
    t.step.primitive.softmax.logarithm = round % 2;
    int64_t length = round / 2 < EDGE_COUNT ? edges[round / 2] : long_rows[round / 2 - EDGE_COUNT];
    ab_layout layout = SHAPE(dtype, 5, length + (one_in(2) ? random_edge(257) : ANY_OF(long_rows)));
    fill_from(&t, *trial_input(&t, 0, layout, -3, 3), 1, length, -INFINITY);
    trial_output(&t, layout);
    ab_step part = t.step;
    part.inputs[0].layout.dims[1] = part.output.layout.dims[1] = length;
    trial_check_parts(&t, &part, 1);
}

static void padded_softmax(void) {
    for_each_type(AB_SOFTMAX, 2 * (EDGE_COUNT + AB_COUNT_OF(long_rows)), softmax_case);
}

// Sets the second half of `count` positions along an axis to `factor` times the first, and an odd one to 0.
static void repeat_half(trial *t, ab_operand operand, int axis, int64_t count, double factor) {
    ab_operand from = narrowed(operand, axis, 0, count / 2),
               to = narrowed(operand, axis, count / 2, count / 2);
    ab_dtype dtype = operand.layout.dtype;
    for (int64_t index = 0; index < ab_layout_elements(&from.layout); index++)
        ab_element_store(dtype, factor * ab_element_load(dtype, element_at(&t->memory, &from, index)),
                         element_at(&t->memory, &to, index));
    fill(t, narrowed(operand, axis, count - 1, count % 2), 0);
}

// Each of M, N and K is padded in turn, and then all three. The padding along K is 0.
static void matmul_case(ab_dtype dtype, int round) {
    enum { M, N, K, ALL };
    int64_t own[ALL], padded[ALL], count = random_between(1, 3);
    for (int i = M; i < ALL; i++) {
        own[i] = padded[i] = random_edge(i == K ? 257 : 65);
        if (round % 4 == i || round % 4 == ALL)
            padded[i] += random_edge(257);
    }
    trial t = trial_new(AB_MATMUL, dtype);
    t.options.tf32 = dtype == AB_FLOAT32 && one_in(3);
    t.step.primitive.matmul.scale = ab_dtype_is_float(dtype) && one_in(2) ? 0.3F : 1;
    ab_operand a = *trial_input(&t, AB_MATMUL_A, SHAPE(dtype, count, padded[M], padded[K]), -9, 9);
    ab_operand b = *trial_input(
        &t, AB_MATMUL_B, restyle(SHAPE(dtype, count, padded[K], padded[N]), one_in(2) ? DENSE : TRANSPOSED),
        -1, 1);
    // A half type's rounding would hide the order of the additions, unless the terms cancel.
    if (ab_dtype_is_half(dtype) && !one_in(4)) {
        repeat_half(&t, a, 2, own[K], 1);
        repeat_half(&t, b, 1, own[K], -1);
    }
    fill_from(&t, a, 2, own[K], 0);
    fill_from(&t, b, 1, own[K], 0);
    trial_output(&t, SHAPE(dtype, count, padded[M], padded[N]));
    ab_step part = t.step;
    part.inputs[AB_MATMUL_A] = narrowed(narrowed(narrowed(a, 0, count - 1, 1), 1, 0, own[M]), 2, 0, own[K]);
    part.inputs[AB_MATMUL_B] = narrowed(narrowed(narrowed(b, 0, count - 1, 1), 1, 0, own[K]), 2, 0, own[N]);
    part.output = narrowed(narrowed(narrowed(part.output, 0, count - 1, 1), 1, 0, own[M]), 2, 0, own[N]);
    trial_check_parts(&t, &part, 1);
}

static void padded_matmul(void) {
    for_each_type(AB_MATMUL, 48, matmul_case);
}

const test packed_tests[] = {TEST(varlen_lengths),
                             TEST(varlen_sides),
                             TEST(varlen_grouped_heads),
                             TEST(varlen_head_sizes),
                             TEST(varlen_non_finite_neighbours),
                             TEST(varlen_empty),
                             TEST(varlen_workload),
                             TEST(segmented_lengths),
                             TEST(segmented_long),
                             TEST(segmented_no_tokens),
                             TEST(segmented_workload),
                             TEST(padded_softmax),
                             TEST(padded_matmul),
                             {0}};
