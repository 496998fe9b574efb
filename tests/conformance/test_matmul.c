// Matrix products.
#include "epilogue.h"
#include "large_tiles.h"

typedef struct product {
    int64_t m, k, n;
    int epilogue;
} product;

static void multiply(trial *t, ab_layout a, ab_layout b) {
    // If both repeat along the sum, its terms are all alike, and their errors do not average out as the
    // reference expects.
    if (a.strides[a.rank - 1] == 0 && b.strides[b.rank - 2] == 0)
        a = restyle(a, DENSE);
    double bound = weight_bound(row_length(&a));
    trial_input(t, AB_MATMUL_A, a, -1, 1);
    (t->pack ? trial_constant : trial_input)(t, AB_MATMUL_B, b, -bound, bound);
    a.dims[a.rank - 1] = row_length(&b);
    trial_output(t, restyle(a, DENSE));
    t->step.primitive.matmul.scale = 1;
}

// A back end that does not pack gets its weights dense.
static ab_layout weights_layout(const trial *t, int64_t k, int64_t n, style how) {
    ab_layout b = SHAPE(t->dtype, k, n);
    return t->pack && backend->packed_size(driver, &t->step.primitive, AB_MATMUL_B, &b) == 0
               ? b
               : restyle(b, how);
}

static trial build(trial t, product p, bool pack) {
    t.pack = pack;
    multiply(&t, SHAPE(t.dtype, p.m, p.k), weights_layout(&t, p.k, p.n, one_in(2) ? DENSE : TRANSPOSED));
    add_epilogue(&t, p.epilogue, DENSE);
    return t;
}

static void check(ab_dtype dtype, product p, bool pack) {
    trial t = build(trial_new(AB_MATMUL, dtype), p, pack);
    trial_check(&t);
}

// Every edge on every axis, packed and not, with the other axes now ragged and now whole vectors.
static void edge_case(ab_dtype dtype, int round) {
    int64_t sizes[3];
    bool whole = round / (6 * EDGE_COUNT);
    for (int axis = 0; axis < 3; axis++)
        sizes[axis] = whole ? 8 * random_between(1, 12) : random_edge(129);
    sizes[round / EDGE_COUNT % 3] = edges[round % EDGE_COUNT];
    check(dtype, (product){sizes[0], sizes[1], sizes[2], random_epilogue()},
          round / (3 * EDGE_COUNT) % 2 == 0);
}

static void matmul_edges(void) {
    for_each_type(AB_MATMUL, 12 * EDGE_COUNT, edge_case);
}

static void epilogue_case(ab_dtype dtype, int round) {
    static const product sizes[] = {{1, 64, 72, 0},    {37, 21, 45, 0},  {67, 21, 45, 0},
                                    {136, 64, 136, 0}, {3, 2048, 40, 0}, {2, 2100, 88, 0}};
    product p = sizes[round / EPILOGUE_COUNT];
    trial t = build(trial_new(AB_MATMUL, dtype), p, !one_in(3));
    add_epilogue(&t, round % EPILOGUE_COUNT, one_in(2) ? PADDED_ROWS : SCATTERED_ROWS);
    if (one_in(4))
        t.step.inputs[AB_MATMUL_RESIDUAL].layout.strides[0] = 0;
    if (ab_dtype_is_float(dtype) && one_in(2))
        t.step.primitive.matmul.scale = (float)random_real(-2, 2);
    if (ab_dtype_is_float(dtype) && p.m * p.k * p.n < 100000)
        spoil_epilogue(&t);
    trial_check(&t);
}

static void matmul_epilogues(void) {
    for_each_type(AB_MATMUL, 6 * EPILOGUE_COUNT, epilogue_case);
}

static void empty_sum_case(ab_dtype dtype, int round) {
    int64_t m = random_edge(65), n = random_edge(65);
    check(dtype, (product){m, 0, n, round % EPILOGUE_COUNT}, one_in(2));
}

static void matmul_empty_sums(void) {
    for_each_type(AB_MATMUL, EPILOGUE_COUNT, empty_sum_case);
}

// A GPU splits the sums of up to 64 rows among warps, and of more among blocks.
static void long_sum_case(ab_dtype dtype, int round) {
    static const int64_t depths[] = {511, 1024, 1032, 2049, 4096, 8200};
    int64_t m = round < 12 ? random_edge(33) : random_between(65, 70), n = one_in(2) ? 64 : random_edge(65);
    check(dtype, (product){m, depths[round % AB_COUNT_OF(depths)], n, random_epilogue()}, !one_in(3));
}

static void matmul_long_sums(void) {
    for_each_type(AB_MATMUL, 18, long_sum_case);
}

// A decoder's step multiplies one row by weights that are much wider or longer than any tile.
static void one_row_case(ab_dtype dtype, int round) {
    static const product sizes[] = {{1, 24, 70001, 0}, {1, 70001, 19, 0}};
    product p = sizes[round];
    p.epilogue = random_epilogue();
    check(dtype, p, true);
}

static void matmul_one_row(void) {
    for_each_type(AB_MATMUL, 2, one_row_case);
}

static void strided_case(ab_dtype dtype, int round) {
    int64_t sizes[3];
    for (int axis = 0; axis < 3; axis++)
        sizes[axis] = one_in(2) ? 8 * random_between(1, 9) : random_edge(65);
    trial t = trial_new(AB_MATMUL, dtype);
    t.pack = round >= STYLE_COUNT * STYLE_COUNT;
    ab_layout a = restyle(SHAPE(dtype, sizes[0], sizes[1]), round % STYLE_COUNT);
    multiply(&t, a, weights_layout(&t, sizes[1], sizes[2], round / STYLE_COUNT % STYLE_COUNT));
    add_epilogue(&t, random_epilogue(), SCATTERED_ROWS);
    trial_check(&t);
}

static void matmul_strides(void) {
    for_each_type(AB_MATMUL, 2 * STYLE_COUNT * STYLE_COUNT, strided_case);
}

static void batched_case(ab_dtype dtype, int round) {
    int rank = (int)random_between(3, 5);
    ab_layout a = random_shape(dtype, rank - 2, 8);
    a.rank = rank;
    for (int axis = rank - 2; axis < rank; axis++)
        a.dims[axis] = one_in(2) ? 8 * random_between(1, 8) : random_edge(33);
    ab_layout b = a;
    b.dims[rank - 2] = a.dims[rank - 1];
    b.dims[rank - 1] = one_in(2) ? 32 : random_edge(65);
    trial t = trial_new(AB_MATMUL, dtype);
    a = restyle(a, round % STYLE_COUNT);
    multiply(&t, a, restyle(b, round / STYLE_COUNT));
    add_epilogue(&t, random_epilogue(), one_in(2) ? DENSE : SCATTERED_ROWS);
    if (ab_dtype_is_float(dtype))
        t.step.primitive.matmul.scale = 0.75F;
    trial_check(&t);
}

// Two activations with no epilogue, which a GPU multiplies as they lie. In the last round it must turn B
// first.
static void bare_case(ab_dtype dtype, int round) {
    bool is_large = round == STYLE_COUNT * STYLE_COUNT;
    int64_t count = is_large ? 35 : random_between(1, 4), depth = is_large ? 61 : random_edge(257);
    trial t = trial_new(AB_MATMUL, dtype);
    multiply(&t, restyle(SHAPE(dtype, count, random_edge(17), depth), round % STYLE_COUNT),
             restyle(SHAPE(dtype, count, depth, is_large ? 70 : random_edge(17)),
                     round / STYLE_COUNT % STYLE_COUNT));
    t.step.primitive.matmul.scale = 0.75F;
    if (is_large)
        add_epilogue(&t, WITH_BIAS, DENSE);
    trial_check(&t);
}

static void matmul_of_activations(void) {
    for_required_types(AB_MATMUL, STYLE_COUNT * STYLE_COUNT + 1, bare_case);
}

// More matrices than a GPU's grid has in its second or third dimension.
static void many_matrices_case(ab_dtype dtype, int round) {
    trial t = trial_of_model(AB_MATMUL, dtype);
    multiply(&t, SHAPE(dtype, 66000, 1 + round, 2), SHAPE(dtype, 66000, 2, 1));
    t.repeat = false;
    trial_check(&t);
}

static void matmul_batches(void) {
    for_each_type(AB_MATMUL, STYLE_COUNT * STYLE_COUNT, batched_case);
    for_required_types(AB_MATMUL, 1, many_matrices_case);
}

static const product workloads[] = {
    {1, 1024, 1024, WITH_BIAS},
    {1, 2048, 1000, WITH_BIAS},
    {8, 1024, 1024, WITH_BIAS + WITH(RELU)},
    {64, 2048, 2048, WITH_BIAS + WITH(GELU)},
    {128, 512, 2048, WITH_BIAS + WITH(GELU)},
    {128, 2048, 512, WITH_BIAS + WITH_RESIDUAL},
    {2048, 768, 256, WITH_BIAS},
    {301, 384, 1152, WITH_BIAS},
    {2100, 136, 1096, WITH_BIAS + WITH_RESIDUAL},
    {2100, 72, 1095, WITH_BIAS + WITH_RESIDUAL},
};

static void workload_case(ab_dtype dtype, int round) {
    trial t = build(trial_of_model(AB_MATMUL, dtype), workloads[round], true);
    trial_check(&t);
}

static void matmul_workloads(void) {
    for_required_types(AB_MATMUL, AB_COUNT_OF(workloads), workload_case);
}

// They would be slow on the other back ends, and show nothing new.
static void large_tile_case(ab_dtype dtype, int round) {
    const struct large_tile *size = &large_tiles[round / 2];
    product p = {size->m, size->k, size->n, round % 2 ? WITH_BIAS + WITH_RESIDUAL + WITH(GELU) : 0};
    trial t = build(trial_of_model(AB_MATMUL, dtype), p, true);
    trial_check(&t);
}

static void matmul_large_tiles(void) {
    if (backend == &ab_cuda_backend)
        for_required_types(AB_MATMUL, 2 * AB_COUNT_OF(large_tiles), large_tile_case);
    else
        case_decline();
}

// Vulkan chooses its tile by the number of results, so these reach each one on chips of any size.
static void many_rows_case(ab_dtype dtype, int round) {
    product p = {(INT64_C(70) << round / 2) + 1, 40, round % 2 ? 30 : 61, WITH_BIAS + WITH_RESIDUAL};
    trial t = build(trial_new(AB_MATMUL, dtype), p, true);
    trial_check(&t);
}

static void matmul_many_rows(void) {
    for_required_types(AB_MATMUL, 20, many_rows_case);
}

// NaN reaches the outputs that it belongs to, through the activation, and no others.
static void not_finite_case(ab_dtype dtype, int round) {
    product p = {round < 4 ? 19 : 67, 40, 24, round % 2 ? WITH(RELU) : 0};
    trial t = build(trial_new(AB_MATMUL, dtype), p, round % 4 < 2);
    trial_set(&t, AB_MATMUL_A, 40, NAN);
    trial_set(&t, AB_MATMUL_B, 23, NAN);
    trial_check(&t);
}

static void matmul_passes_nan_on(void) {
    for_required_types(AB_MATMUL, 8, not_finite_case);
}

static void gelu_form_case(ab_dtype dtype, int round) {
    if (dtype == AB_BFLOAT16 && round > 1) // too coarse to tell them apart in a few rows
        return;
    product p = {round < 2 ? 128 : 4, 64, 256, WITH_BIAS + (round % 2 ? WITH(GELU) : WITH(GELU_TANH))};
    trial t = build(trial_of_model(AB_MATMUL, dtype), p, true);
    ab_step other = t.step;
    other.primitive.matmul.epilogue.activation = round % 2 ? AB_ACTIVATION_GELU_TANH : AB_ACTIVATION_GELU;
    trial_check_refused(&t, &other, &t.memory);
}

static void matmul_gelu_forms_are_told_apart(void) {
    for_required_types(AB_MATMUL, 4, gelu_form_case);
}

// A product of inputs rounded to TF32 is what a back end would give if it used TF32 unasked.
static void matmul_tf32_only_on_request(void) {
    static const product sizes[] = {{1, 1024, 64, 0}, {64, 64, 64, 0}, {136, 2048, 72, WITH_BIAS}};
    for (size_t i = 0; i < AB_COUNT_OF(sizes); i++) {
        trial t = build(trial_of_model(AB_MATMUL, AB_FLOAT32), sizes[i], true);
        image exact = image_clone(&t.memory);
        for (int64_t index = 0; index < sizes[i].m * sizes[i].k; index++) {
            uint8_t *element = element_at(&t.memory, &t.step.inputs[AB_MATMUL_A], index);
            uint32_t bits = (element_bits(AB_FLOAT32, element) + 0x1000) & ~0x1fffU;
            memcpy(element, &bits, sizeof bits);
        }
        trial_check_refused(&t, &t.step, &exact);
        image_free(&exact);

        t = build(trial_of_model(AB_MATMUL, AB_FLOAT32), sizes[i], true);
        t.options.tf32 = true;
        trial_check(&t);
    }
}

static void rows_case(ab_dtype dtype, int round) {
    static const product sizes[] = {{300, 384, 384, WITH_BIAS + WITH(GELU)},
                                    {130, 2048, 136, WITH_BIAS + WITH_RESIDUAL},
                                    {70, 333, 45, WITH_BIAS + WITH(SILU)},
                                    {45, 1030, 1, 0}};
    trial t = build(trial_of_model(AB_MATMUL, dtype), sizes[round / 2], round % 2 == 0);
    trial_check_rows(&t, 1U << AB_MATMUL_A | 1U << AB_MATMUL_RESIDUAL);
}

static void batch_rows_case(ab_dtype dtype, int round) {
    trial t = trial_of_model(AB_MATMUL, dtype);
    multiply(&t, SHAPE(dtype, 40, round ? 1 : 20, 520), SHAPE(dtype, 40, 520, 16));
    trial_check_rows(&t, 1U << AB_MATMUL_A | 1U << AB_MATMUL_B);
}

static void matmul_reproducible_rows(void) {
    for_required_types(AB_MATMUL, 8, rows_case);
    for_required_types(AB_MATMUL, 2, batch_rows_case);
}

const test matmul_tests[] = {TEST(matmul_edges),
                             TEST(matmul_epilogues),
                             TEST(matmul_empty_sums),
                             TEST(matmul_long_sums),
                             TEST(matmul_one_row),
                             TEST(matmul_strides),
                             TEST(matmul_batches),
                             TEST(matmul_of_activations),
                             TEST(matmul_workloads),
                             TEST(matmul_large_tiles),
                             TEST(matmul_many_rows),
                             TEST(matmul_passes_nan_on),
                             TEST(matmul_gelu_forms_are_told_apart),
                             TEST(matmul_tf32_only_on_request),
                             TEST(matmul_reproducible_rows),
                             {0}};
