// Products with narrow factors: bytes, weights of a few bits, and floats that are rounded to bfloat16 or FP8.
#include "epilogue.h"
#include "suite.h"
#include "windows.h"

static ab_layout as_type(ab_layout layout, ab_dtype dtype) {
    layout.dtype = dtype;
    return restyle(layout, DENSE);
}

// Like the output, and the same along all but its first `varying` axes.
static ab_layout for_each_of(const ab_layout *output, int varying, ab_dtype dtype) {
    ab_layout layout = ab_layout_dense(dtype, varying, output->dims);
    for (; layout.rank < output->rank; layout.rank++) {
        layout.dims[layout.rank] = output->dims[layout.rank];
        layout.strides[layout.rank] = 0;
    }
    return layout;
}

static ab_layout column_vector(const ab_layout *output, ab_dtype dtype) {
    return restyle(SHAPE(dtype, row_length(output)), one_in(2) ? DENSE : REPEATED);
}

// The factors have every bit pattern, and at times only the extremes, so that nothing may saturate.
static void fill_factor(trial *t, int input) {
    const ab_operand *operand = &t->step.inputs[input];
    double least = operand->layout.dtype == AB_INT8 ? INT8_MIN : 0;
    fill_bits(&t->memory, operand);
    for (int64_t i = 0, count = one_in(4) ? ab_layout_elements(&operand->layout) : 0; i < count; i++)
        trial_set(t, input, i, least + (one_in(8) ? 0 : UINT8_MAX));
}

// Some scales are halves, so that many sums are ties.
static void add_skip_connection(trial *t) {
    ab_integer_params *params = ab_integer_params_of(&t->step.primitive);
    const int64_t least = params->output == AB_INT8 ? INT8_MIN : 0;
    const bool has_ties = one_in(3);
    params->add = (ab_quantized_add){
        has_ties ? 0.5F : (float)random_real(-1, 2), has_ties ? 1.5F : (float)random_real(0, 1),
        (int32_t)random_between(least, least + UINT8_MAX), (int32_t)random_between(least, least + UINT8_MAX)};
    const bool convolves = t->step.primitive.kind == AB_INTEGER_CONV;
    style how = convolves || one_in(2) ? DENSE : SCATTERED_ROWS;
    ab_operand *residual = trial_input(t, AB_MATMUL_RESIDUAL, restyle(t->step.output.layout, how), 0, 0);
    fill_bits(&t->memory, residual);
    if (!convolves && one_in(4))
        residual->layout.strides[random_between(0, residual->layout.rank - 2)] = 0;
}

// Gives a trial that has its factors an output of this shape, and some of all that may follow the sums. The
// zero point of A may vary along so many axes.
static void finish_integer_trial(trial *t, ab_layout output, int64_t depth, int zero_axes) {
    static const ab_dtype outputs[] = {AB_INT32, AB_FLOAT32, AB_FLOAT32, AB_UINT8, AB_INT8};
    static const int exact_epilogues[] = {0, WITH_BIAS, WITH(RELU) + WITH_BIAS + WITH_RESIDUAL, WITH(CLIP)};
    ab_integer_params *params = ab_integer_params_of(&t->step.primitive);
    ab_dtype steps = t->step.inputs[0].layout.dtype;
    params->output = ANY_OF(outputs);
    fill_factor(t, AB_MATMUL_A);
    fill_factor(t, AB_MATMUL_B);
    if (one_in(2))
        fill_bits(&t->memory, trial_input(t, AB_INTEGER_ROW_ZERO,
                                          for_each_of(&output, one_in(2) * zero_axes, steps), 0, 0));
    if (one_in(2))
        trial_constant(t, AB_INTEGER_COLUMN_ZERO, column_vector(&output, AB_INT32), INT8_MIN, INT8_MAX);
    trial_output(t, as_type(output, params->output));
    if (params->output != AB_INT32) {
        double scale = weight_bound(depth) / (params->output == AB_FLOAT32 ? 10000 : 100);
        trial_constant(t, AB_INTEGER_COLUMN_SCALE, column_vector(&output, AB_FLOAT32), scale / 2, scale);
        if (one_in(2))
            trial_input(t, AB_INTEGER_ROW_SCALE,
                        for_each_of(&output, (int)random_between(0, output.rank - 1), AB_FLOAT32), 0.5, 2);
        add_epilogue(t, params->output == AB_FLOAT32 ? random_epilogue() : ANY_OF(exact_epilogues), DENSE);
        params->output_zero = params->output == AB_FLOAT32 ? 0 : (int32_t)random_between(0, INT8_MAX);
    }
    if (!ab_operand_present(&t->step.inputs[AB_MATMUL_BIAS]) && one_in(2))
        trial_constant(t, AB_MATMUL_BIAS, SHAPE(AB_INT32, row_length(&output)), -30000, 30000);
    if (params->output != AB_FLOAT32 && params->output != AB_INT32 && one_in(4) &&
        t->step.inputs[AB_MATMUL_BIAS].layout.dtype != AB_INT32)
        spoil_epilogue(t);
    if (ab_dtype_size(params->output) == 1 && !ab_operand_present(&t->step.inputs[AB_MATMUL_RESIDUAL]) &&
        one_in(2))
        add_skip_connection(t);
}

static ab_dtype either_sign(void) {
    return one_in(2) ? AB_UINT8 : AB_INT8;
}

static void check_integer_product(ab_layout a, ab_layout b, bool pack) {
    trial t = trial_new(AB_INTEGER_MATMUL, AB_FLOAT32);
    ab_layout output = a;
    output.dims[a.rank - 1] = row_length(&b);
    t.pack = pack;
    trial_input(&t, AB_MATMUL_A, restyle(a, one_in(2) ? DENSE : SCATTERED_ROWS), 0, 0);
    trial_constant(&t, AB_MATMUL_B, restyle(b, random_between(0, REPEATED)), 0, 0);
    finish_integer_trial(&t, output, row_length(&a), a.rank - 1);
    trial_check(&t);
}

static void integer_matmul_edges(void) {
    for (int round = 0; round < 9 * EDGE_COUNT; round++) {
        int64_t sizes[] = {random_edge(33), random_edge(65), random_edge(65)};
        sizes[round / EDGE_COUNT % 3] = edges[round % EDGE_COUNT];
        check_integer_product(SHAPE(either_sign(), sizes[0], sizes[1]), SHAPE(AB_INT8, sizes[1], sizes[2]),
                              one_in(2));
    }
    check_integer_product(SHAPE(AB_UINT8, 3, 0), SHAPE(AB_INT8, 0, 5), false);
    check_integer_product(SHAPE(AB_UINT8, 304, 128), SHAPE(AB_INT8, 128, 200), true);
}

// The last sums wrap.
static void integer_matmul_long_sums(void) {
    static const int64_t sizes[][3] = {
        {2, 8193, 2}, {17, 16384, 3}, {50, 16385, 2}, {1, 17000, 66}, {2, 100001, 2}};
    for (size_t round = 0; round < 3 * AB_COUNT_OF(sizes); round++) {
        const int64_t *size = sizes[round / 3];
        check_integer_product(SHAPE(either_sign(), size[0], size[1]), SHAPE(AB_INT8, size[1], size[2]), true);
    }
}

// Two neighbours in every four bytes share a 16-bit sum on AVX2, for a period of so many bytes. Here their
// distances from the zero point add up to the most that such a sum holds, and now and then to more.
static void fill_to_the_brim(trial *t, int64_t row, int64_t zero, int64_t period, int64_t brim) {
    const ab_layout *a = &t->step.inputs[AB_MATMUL_A].layout;
    const int64_t depth = row_length(a), least = a->dtype == AB_INT8 ? INT8_MIN : 0;
    for (int64_t first = 0; first < depth; first += period)
        for (int64_t pair = first; pair < first + 4; pair += 2) {
            const int64_t sign = zero > least && one_in(2) ? -1 : 1,
                          room = sign > 0 ? least + UINT8_MAX - zero : zero - least;
            int64_t left = brim + (one_in(40) ? random_between(1, one_in(2) ? 2 : 500) : 0);
            const bool is_one_byte = one_in(8);
            for (int64_t k = pair, count = period / 2; count > 0 && k < depth; k += k % 2 ? 3 : 1, count--) {
                int64_t distance = ab_min(room, count == 1 || is_one_byte
                                                    ? left
                                                    : random_between(0, ab_min(left, 2 * left / count)));
                trial_set(t, AB_MATMUL_A, row * depth + k, (double)(zero + sign * distance));
                left -= distance;
            }
        }
}

// Most columns of the weights are one extreme throughout, so that those sums do reach their limits. In some
// rounds most rows are far over them, which a sample of the rows can miss.
static void integer_matmul_small_factors(void) {
    for (int round = 0; round < 84; round++) {
        const bool is_deep = round >= 66, is_mixed = round >= 72, after_relu = round % 2;
        const int64_t rows = is_mixed ? 9 : random_edge(is_deep ? 9 : 65),
                      columns = 2 + random_edge(is_deep ? 9 : 65),
                      depth = is_deep ? random_between(5500, 9000) * (round % 4 < 2 ? 1 : 4)
                                      : random_between(1, 400);
        const ab_layout a = SHAPE(either_sign(), rows, depth), output = SHAPE(AB_INT32, rows, columns);
        const int64_t least = a.dtype == AB_INT8 ? INT8_MIN : 0;
        trial t = trial_new(AB_INTEGER_MATMUL, AB_FLOAT32);
        ab_integer_params_of(&t.step.primitive)->output = AB_INT32;
        trial_input(&t, AB_MATMUL_A, a, 0, 0);
        fill_bits(&t.memory, trial_constant(&t, AB_MATMUL_B, SHAPE(AB_INT8, depth, columns), 0, 0));
        for (int64_t i = 0; i < depth * columns; i++)
            if (i % columns % 3 < 2)
                trial_set(&t, AB_MATMUL_B, i, i % columns % 3 ? INT8_MAX : INT8_MIN);
        trial_input(&t, AB_INTEGER_ROW_ZERO, for_each_of(&output, 1, a.dtype), 0, 0);
        for (int64_t row = 0; row < rows; row++) {
            const int64_t zero = least + (after_relu ? 0 : random_between(0, UINT8_MAX));
            trial_set(&t, AB_INTEGER_ROW_ZERO, row * columns, (double)zero);
            fill_to_the_brim(&t, row, zero, 8 << round / 2 % 3,
                             is_mixed && !one_in(3) ? 4000
                             : after_relu           ? 256
                                                    : 127);
        }
        if (one_in(3))
            trial_constant(&t, AB_INTEGER_COLUMN_ZERO, column_vector(&output, AB_INT32), INT8_MIN, INT8_MAX);
        trial_output(&t, output);
        trial_check(&t);
    }
}

// The CPU finishes wide strips of sums in a way that is right only where no NaN arises.
static void integer_matmul_spoiled_columns(void) {
    for (int round = 0; round < 8; round++) {
        trial t = trial_new(AB_INTEGER_MATMUL, AB_FLOAT32);
        const ab_layout output = SHAPE(round % 2 ? AB_INT8 : AB_UINT8, 7, 130);
        *ab_integer_params_of(&t.step.primitive) =
            (ab_integer_params){.output = output.dtype, .output_zero = 20};
        fill_bits(&t.memory, trial_input(&t, AB_MATMUL_A, SHAPE(AB_UINT8, 7, 16), 0, 0));
        fill_bits(&t.memory, trial_constant(&t, AB_MATMUL_B, SHAPE(AB_INT8, 16, 130), 0, 0));
        trial_constant(&t, AB_INTEGER_COLUMN_SCALE, SHAPE(AB_FLOAT32, 130), 0.001, 0.002);
        trial_output(&t, output);
        add_epilogue(&t, WITH_BIAS + WITH(RELU), DENSE);
        spoil_epilogue(&t);
        if (round / 2 % 2)
            add_skip_connection(&t);
        trial_check(&t);
    }
}

static void integer_matmul_batches(void) {
    for (int round = 0; round < 12; round++) {
        int64_t m = random_edge(65), k = random_edge(17), n = random_edge(129);
        check_integer_product(SHAPE(either_sign(), 2, 3, m, k), SHAPE(AB_INT8, 2, 3, k, n), false);
    }
}

// Some windows are one pixel, and a few are so deep that they are gathered in pieces.
typedef struct layer {
    ab_window window;
    int32_t groups;
    ab_layout x, weights, output;
} layer;

static layer random_layer(int round, ab_dtype steps, ab_dtype weights, int64_t fewest_filters) {
    layer self = {round % 4 == 0 ? square_window(1, 1 + one_in(3)) : random_window(),
                  .groups = one_in(3) ? (int32_t)random_between(2, 3) : 1};
    int64_t channels = random_edge(33), filters = fewest_filters + random_edge(round % 8 ? 17 : 65);
    if (round % 25 == 1)
        self.window = square_window(3, 3), channels = fewest_filters ? 911 : 1831,
        filters = fewest_filters + 2;
    self.x = random_images(steps, &self.window, self.groups * channels);
    self.weights = SHAPE(weights, self.groups * filters, self.window.size[0], self.window.size[1], channels);
    self.output = slide(&self.window, self.x, self.groups * filters, false);
    return self;
}

static void integer_conv_windows(void) {
    for (int round = 0; round < 100; round++) {
        trial t = trial_new(AB_INTEGER_CONV, AB_FLOAT32);
        layer conv = random_layer(round, either_sign(), AB_INT8, 0);
        t.step.primitive.integer_conv =
            (ab_integer_conv_params){.window = conv.window, .groups = conv.groups};
        t.pack = one_in(2);
        trial_input(&t, AB_CONV_X, restyle(conv.x, one_in(2) ? DENSE : SCATTERED_ROWS), 0, 0);
        trial_constant(&t, AB_CONV_WEIGHTS, conv.weights, 0, 0);
        finish_integer_trial(&t, conv.output, ab_layout_elements(&conv.weights) / conv.weights.dims[0], 1);
        trial_check(&t);
    }
}

// Static quantisation has an epilogue of its own on CUDA, where the columns are a multiple of 8.
static void finish_static_trial(trial *t, ab_layout output, int64_t depth) {
    static const int epilogues[] = {0, WITH_BIAS, WITH(RELU), WITH(CLIP) + WITH_BIAS};
    ab_integer_params *params = ab_integer_params_of(&t->step.primitive);
    const double scale = weight_bound(depth) / (one_in(4) ? 1e-6 : 100);
    params->output = either_sign();
    params->output_zero = (int32_t)random_between(0, UINT8_MAX) + (params->output == AB_INT8 ? INT8_MIN : 0);
    fill_factor(t, AB_MATMUL_A);
    fill_factor(t, AB_MATMUL_B);
    if (one_in(2))
        fill_bits(&t->memory, trial_input(t, AB_INTEGER_ROW_ZERO,
                                          for_each_of(&output, 0, t->step.inputs[0].layout.dtype), 0, 0));
    trial_constant(t, AB_INTEGER_COLUMN_SCALE, column_vector(&output, AB_FLOAT32), scale / 2, scale);
    trial_output(t, as_type(output, params->output));
    add_epilogue(t, ANY_OF(epilogues), DENSE);
    if (!ab_operand_present(&t->step.inputs[AB_MATMUL_BIAS]))
        trial_constant(t, AB_MATMUL_BIAS, SHAPE(AB_INT32, row_length(&output)), -30000, 30000);
    else if (one_in(2))
        spoil_epilogue(t);
    if (one_in(2))
        add_skip_connection(t);
    trial_check(t);
}

static void integer_static_matmuls(void) {
    for (int round = 0; round < 60; round++) {
        const int64_t batch = 1 + round % 3, m = random_edge(129), k = random_edge(65),
                      n = 8 * random_between(1, 20);
        trial t = trial_new(AB_INTEGER_MATMUL, AB_FLOAT32);
        trial_input(&t, AB_MATMUL_A, SHAPE(either_sign(), batch, m, k), 0, 0);
        trial_constant(&t, AB_MATMUL_B, SHAPE(AB_INT8, batch, k, n), 0, 0);
        finish_static_trial(&t, SHAPE(AB_UINT8, batch, m, n), k);
    }
}

static void integer_static_convolutions(void) {
    for (int round = 0; round < 60; round++) {
        const ab_window window = round % 2 ? random_window() : square_window(1, 1);
        const int32_t groups = 1 + round % 3;
        const int64_t channels = random_edge(33), filters = 8 * random_between(1, 9) * groups;
        const ab_layout x = random_images(either_sign(), &window, groups * channels);
        trial t = trial_new(AB_INTEGER_CONV, AB_FLOAT32);
        t.step.primitive.integer_conv = (ab_integer_conv_params){.window = window, .groups = groups};
        t.pack = one_in(2);
        trial_input(&t, AB_CONV_X, x, 0, 0);
        trial_constant(&t, AB_CONV_WEIGHTS, SHAPE(AB_INT8, filters, window.size[0], window.size[1], channels),
                       0, 0);
        finish_static_trial(&t, slide(&window, x, filters, false),
                            channels * window.size[0] * window.size[1]);
    }
}

// These are layers of static quantisation, large enough for each of a GPU's tiles and ways of loading them.
static void integer_conv_layers(void) {
    static const struct {
        int64_t images, side, channels, filters;
        int32_t size, stride;
    } layers[] = {{1, 56, 3, 64, 7, 2},   {1, 14, 64, 64, 3, 1},   {1, 7, 512, 64, 3, 1},
                  {2, 14, 144, 72, 3, 2}, {2, 14, 128, 256, 1, 2}, {6, 56, 16, 256, 1, 1},
                  {12, 56, 16, 56, 1, 1}, {11, 56, 16, 24, 2, 1}};
    // The CPU has no more ways for the last few, which are slow to check.
    for (size_t i = 0; i < AB_COUNT_OF(layers) - (backend == &ab_cuda_backend ? 0 : 3); i++) {
        trial t = trial_of_model(AB_INTEGER_CONV, AB_FLOAT32);
        const ab_window window = square_window(layers[i].size, layers[i].stride);
        const ab_layout x =
            SHAPE(either_sign(), layers[i].images, layers[i].side, layers[i].side, layers[i].channels);
        const ab_layout weights =
            SHAPE(AB_INT8, layers[i].filters, layers[i].size, layers[i].size, layers[i].channels);
        const ab_layout output = slide(&window, x, layers[i].filters, false);
        const double scale = weight_bound(ab_layout_elements(&weights) / layers[i].filters) / 200;
        t.step.primitive.integer_conv =
            (ab_integer_conv_params){{.output = x.dtype, .output_zero = 20}, window, 1};
        t.pack = true;
        fill_bits(&t.memory, trial_input(&t, AB_CONV_X, x, 0, 0));
        fill_bits(&t.memory, trial_constant(&t, AB_CONV_WEIGHTS, weights, 0, 0));
        if (i % 2 == 0)
            fill_bits(&t.memory,
                      trial_constant(&t, AB_INTEGER_ROW_ZERO, for_each_of(&output, 0, x.dtype), 0, 0));
        trial_constant(&t, AB_INTEGER_COLUMN_SCALE, SHAPE(AB_FLOAT32, layers[i].filters), scale / 2, scale);
        trial_output(&t, output);
        add_epilogue(&t, WITH_BIAS + (one_in(2) ? WITH(RELU) : 0), DENSE);
        if (one_in(2))
            add_skip_connection(&t);
        trial_check(&t);
    }
}

static trial weight_only_product(ab_dtype dtype, int64_t rows, int64_t depth, int64_t columns, style how) {
    static const int32_t all_bits[] = {2, 4, 4, 8}, all_blocks[] = {16, 32, 48, 256};
    trial t = trial_new(AB_WEIGHT_ONLY_MATMUL, dtype);
    const int32_t bits = ANY_OF(all_bits), block = ANY_OF(all_blocks);
    const int64_t blocks = ab_ceil_div(depth, block),
                  bytes = ab_ceil_div((one_in(2) ? depth : blocks * block) * bits, 8);
    const double bound = weight_bound(depth) / (1 << (bits - 1));
    t.step.primitive.weight_only = (ab_weight_only_params){.bits = bits, .block = block};
    t.pack = depth > 0 && !one_in(4);
    trial_input(&t, AB_MATMUL_A, restyle(SHAPE(dtype, rows, depth), how), -1, 1);
    fill_bits(&t.memory,
              trial_constant(&t, AB_MATMUL_B,
                             restyle(SHAPE(AB_UINT8, bytes, columns), random_between(0, SCATTERED)), 0, 0));
    trial_constant(&t, AB_WEIGHT_ONLY_SCALES, SHAPE(AB_FLOAT32, blocks, columns), -bound, bound);
    if (one_in(2))
        trial_constant(&t, AB_WEIGHT_ONLY_ZEROS, SHAPE(AB_UINT8, blocks, columns), 0, (1 << bits) - 1);
    trial_output(&t, SHAPE(dtype, rows, columns));
    add_epilogue(&t, random_epilogue(), how);
    return t;
}

static void weight_only_edge_case(ab_dtype dtype, int round) {
    int64_t sizes[] = {one_in(2) ? random_between(1, 3) : random_edge(17), random_edge(129), random_edge(65)};
    sizes[round / EDGE_COUNT % 3] = edges[round % EDGE_COUNT];
    if (round >= 6 * EDGE_COUNT)
        sizes[1] = round % 2 ? 0 : 2100;
    trial t = weight_only_product(dtype, sizes[0], sizes[1], sizes[2], one_in(2) ? DENSE : SCATTERED_ROWS);
    trial_check(&t);
}

static void weight_only_edges(void) {
    for_required_types(AB_WEIGHT_ONLY_MATMUL, 6 * EDGE_COUNT + 4, weight_only_edge_case);
}

static const unsigned inputs_with_rows = 1U << AB_MATMUL_A | 1U << AB_MATMUL_RESIDUAL;

static void weight_only_rows_case(ab_dtype dtype, int round) {
    trial t = weight_only_product(dtype, round % 2 ? 5 : round ? 40 : 70, 500, 150, DENSE);
    trial_check_rows(&t, inputs_with_rows);
}

static void weight_only_rows(void) {
    for_required_types(AB_WEIGHT_ONLY_MATMUL, 8, weight_only_rows_case);
}

static bool rounds_to_float8(void) {
    if (!driver_info.multiplies_float8)
        case_decline();
    return driver_info.multiplies_float8;
}

// A few elements are far larger than the rest, so that rows differ in scale, and have subnormal numbers.
static trial float8_product(int64_t rows, int64_t depth, int64_t columns, style how) {
    trial t = trial_new(AB_MATMUL, AB_FLOAT16);
    t.step.primitive.matmul = (ab_matmul_params){one_in(2) ? 1 : -0.75F, .math_mode = AB_MATH_MODE_FLOAT8};
    t.pack = true;
    trial_input(&t, AB_MATMUL_A, restyle(SHAPE(AB_FLOAT16, rows, depth), how), -1, 1);
    trial_constant(&t, AB_MATMUL_B, restyle(SHAPE(AB_FLOAT16, depth, columns), random_between(0, SCATTERED)),
                   -weight_bound(depth), weight_bound(depth));
    for (int64_t i = 0; i < rows / 4; i++)
        trial_set(&t, AB_MATMUL_A, random_between(0, rows * depth - 1), random_real(-300, 300));
    for (int64_t i = 0; i < columns / 4; i++)
        trial_set(&t, AB_MATMUL_B, random_between(0, depth * columns - 1), random_real(-3, 3));
    trial_output(&t, SHAPE(AB_FLOAT16, rows, columns));
    add_epilogue(&t, random_epilogue(), how == DENSE ? DENSE : SCATTERED_ROWS);
    return t;
}

static void float8_matmul_edges(void) {
    for (int round = 0; round < 6 * EDGE_COUNT && rounds_to_float8(); round++) {
        int64_t sizes[] = {random_edge(65), random_edge(129), random_edge(129)};
        sizes[round / EDGE_COUNT % 3] = edges[round % EDGE_COUNT];
        trial t = float8_product(sizes[0], sizes[1], sizes[2], random_between(0, SCATTERED));
        if (one_in(4)) // which must stay within its own row or column
            trial_set(&t, one_in(2) ? AB_MATMUL_A : AB_MATMUL_B, 0, one_in(2) ? NAN : INFINITY);
        trial_check(&t);
    }
}

static void float8_matmul_large(void) {
    static const int64_t sizes[][3] = {{3, 4096, 128},    {2, 33000, 24},    {73, 624, 4664},
                                       {8603, 1136, 184}, {1475, 120, 7544}, {9000, 130, 61}};
    for (size_t i = 0; i < AB_COUNT_OF(sizes) && rounds_to_float8(); i++) {
        trial t = float8_product(sizes[i][0], sizes[i][1], sizes[i][2], DENSE);
        trial_check(&t);
    }
    for (int round = 0; round < 2 && rounds_to_float8(); round++) {
        trial t = float8_product(round ? 70 : 2100, 1000, 1024, DENSE);
        trial_check_rows(&t, inputs_with_rows);
    }
}

static bool has_bfloat16_factors(void) {
    if (!rounds_to_bfloat16())
        case_decline();
    return rounds_to_bfloat16();
}

static ab_dtype either_width(void) {
    return one_in(2) ? AB_FLOAT32 : AB_BFLOAT16;
}

// Gives the trial an output of this shape, and an epilogue.
static void finish_bfloat16_trial(trial *t, ab_layout output, style residual_style) {
    const int epilogue = random_epilogue();
    trial_output(t, as_type(output, ab_rounded_product_dtype(&t->step.primitive)));
    add_epilogue(t, epilogue, residual_style);
    if (epilogue % EPILOGUE_FORMS & (WITH_RESIDUAL | WITH_GATE) &&
        ab_primitive_takes_bfloat16_values(&t->step.primitive))
        trial_input(t, AB_MATMUL_RESIDUAL, restyle(as_type(output, either_width()), residual_style), -1, 1);
}

static trial bfloat16_product(int64_t rows, int64_t depth, int64_t columns, style how) {
    trial t = trial_new(AB_MATMUL, AB_FLOAT32);
    t.step.primitive.matmul =
        (ab_matmul_params){one_in(2) ? 1 : 0.75F, .math_mode = AB_MATH_MODE_BFLOAT16 + one_in(2)};
    t.pack = !one_in(4);
    trial_input(&t, AB_MATMUL_A, restyle(SHAPE(either_width(), rows, depth), how), -1, 1);
    trial_constant(&t, AB_MATMUL_B, restyle(SHAPE(AB_FLOAT32, depth, columns), random_between(0, SCATTERED)),
                   -weight_bound(depth), weight_bound(depth));
    finish_bfloat16_trial(&t, SHAPE(AB_FLOAT32, rows, columns), how == DENSE ? DENSE : SCATTERED_ROWS);
    return t;
}

static void bfloat16_factors_of_matmuls(void) {
    for (int round = 0; round < 3 * EDGE_COUNT + 2 && has_bfloat16_factors(); round++) {
        int64_t sizes[] = {random_edge(65), round < 3 * EDGE_COUNT ? random_edge(65) : 8193, random_edge(65)};
        sizes[round / EDGE_COUNT % 3] = edges[round % EDGE_COUNT];
        trial t = bfloat16_product(sizes[0], sizes[1], sizes[2], random_between(0, SCATTERED));
        if (one_in(4) && sizes[1] < 100) // which must stay within its own column
            trial_set(&t, AB_MATMUL_B, sizes[2] - 1, NAN);
        trial_check(&t);
    }
    for (int round = 0; round < 3 && has_bfloat16_factors(); round++) {
        trial t = bfloat16_product(70, 200, 90, DENSE);
        trial_check_rows(&t, inputs_with_rows);
    }
}

// Some activations have code of their own for such results. The sums reach far into their tails.
static void bfloat16_results_of_activations(void) {
    for (int round = 0; round < EPILOGUE_COUNT && has_bfloat16_factors(); round++) {
        trial t = trial_new(AB_MATMUL, AB_FLOAT32);
        t.step.primitive.matmul = (ab_matmul_params){4, .math_mode = AB_MATH_MODE_BFLOAT16_OUTPUT};
        trial_input(&t, AB_MATMUL_A, SHAPE(AB_BFLOAT16, 16, 32), -1, 1);
        trial_constant(&t, AB_MATMUL_B, SHAPE(AB_FLOAT32, 32, 75), -weight_bound(32), weight_bound(32));
        trial_set(&t, AB_MATMUL_A, 0, INFINITY);
        trial_output(&t, SHAPE(AB_BFLOAT16, 16, 75));
        add_epilogue(&t, round, DENSE);
        spoil_epilogue(&t);
        trial_check(&t);
    }
}

static void bfloat16_factors_of_convolutions(void) {
    for (int round = 0; round < 80 && has_bfloat16_factors(); round++) {
        trial t = trial_new(AB_CONV, AB_FLOAT32);
        layer conv = random_layer(round, AB_FLOAT32, AB_FLOAT32, 15); // narrower groups stay in float32
        double bound = weight_bound(ab_layout_elements(&conv.weights) / conv.weights.dims[0]);
        t.step.primitive.conv = (ab_conv_params){
            conv.window, conv.groups, .math_mode = AB_MATH_MODE_BFLOAT16 + (conv.groups == 1 && one_in(2))};
        conv.x.dtype = conv.groups == 1 ? either_width() : AB_FLOAT32;
        t.pack = one_in(2);
        trial_input(&t, AB_CONV_X, restyle(conv.x, random_between(0, SCATTERED)), -1, 1);
        trial_constant(&t, AB_CONV_WEIGHTS, conv.weights, -bound, bound);
        finish_bfloat16_trial(&t, conv.output, DENSE);
        trial_check(&t);
    }
}

const test quantized_tests[] = {TEST(integer_matmul_edges),
                                TEST(integer_matmul_long_sums),
                                TEST(integer_matmul_small_factors),
                                TEST(integer_matmul_spoiled_columns),
                                TEST(integer_matmul_batches),
                                TEST(integer_conv_windows),
                                TEST(integer_static_matmuls),
                                TEST(integer_static_convolutions),
                                TEST(integer_conv_layers),
                                TEST(weight_only_edges),
                                TEST(float8_matmul_edges),
                                TEST(float8_matmul_large),
                                TEST(weight_only_rows),
                                TEST(bfloat16_factors_of_matmuls),
                                TEST(bfloat16_results_of_activations),
                                TEST(bfloat16_factors_of_convolutions),
                                {0}};
