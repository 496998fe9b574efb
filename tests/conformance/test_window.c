// Convolution and pooling.
#include "base/checked.h"
#include "epilogue.h"
#include "windows.h"

static const int channels_first[] = {0, 3, 1, 2};

// Weights are packed from the order that files have, or else are dense.
static void convolve(trial *t, ab_layout x, int64_t outputs, ab_window window, int32_t groups, int epilogue) {
    t->step.primitive.conv = (ab_conv_params){.window = window, .groups = groups};
    ab_layout weights = SHAPE(t->dtype, outputs, window.size[0], window.size[1], x.dims[3] / groups);
    if (t->pack && backend->packed_size(driver, &t->step.primitive, AB_CONV_WEIGHTS, &weights) > 0)
        weights = one_in(4) ? restyle(weights, SCATTERED) : reorder(weights, channels_first);
    double bound = weight_bound(ab_layout_elements(&weights) / outputs);
    trial_input(t, AB_CONV_X, x, -1, 1);
    (t->pack ? trial_constant : trial_input)(t, AB_CONV_WEIGHTS, weights, -bound, bound);
    trial_output(t, slide(&window, x, outputs, false));
    add_epilogue(t, epilogue, DENSE);
}

static void check_conv(ab_dtype dtype, int64_t channels, int64_t outputs, ab_window window, int32_t groups,
                       style how) {
    trial t = trial_new(AB_CONV, dtype);
    t.pack = !one_in(4);
    ab_layout x = random_images(dtype, &window, channels);
    x = how == TRANSPOSED ? reorder(x, channels_first) : restyle(x, how);
    convolve(&t, x, outputs, window, groups, random_epilogue());
    trial_check(&t);
}

static int64_t random_channels(void) {
    return one_in(2) ? 8 * random_between(1, 5) : random_edge(17);
}

static void channel_edge_case(ab_dtype dtype, int round) {
    int64_t channels[2];
    channels[round / EDGE_COUNT % 2] = edges[round % EDGE_COUNT];
    channels[1 - round / EDGE_COUNT % 2] = random_channels();
    ab_window window = square_window(round < 2 * EDGE_COUNT ? 3 : 1, one_in(3) ? 2 : 1);
    check_conv(dtype, channels[0], channels[1], window, 1, DENSE);
}

static void conv_channel_edges(void) {
    for_each_type(AB_CONV, 4 * EDGE_COUNT, channel_edge_case);
}

static void window_case(ab_dtype dtype, int round) {
    int64_t channels = random_channels(), outputs = random_channels();
    ab_window window = random_window();
    if (one_in(6)) // some windows then see padding alone
        window.pad_before[round % 2] += 3;
    check_conv(dtype, channels, outputs, window, 1, round % 2 ? DENSE : round / 2 % STYLE_COUNT);
}

static void conv_windows_and_strides(void) {
    for_each_type(AB_CONV, 96, window_case);
}

static void thin_window_case(ab_dtype dtype, int round) {
    ab_window window = one_in(4) ? square_window(8, 8) : random_window();
    check_conv(dtype, 1 + round % 4, random_channels(), window, 1, round / 4 % STYLE_COUNT);
}

static void conv_few_channels(void) {
    for_each_type(AB_CONV, 4 * STYLE_COUNT, thin_window_case);
}

// Pixels that fill whole cache lines, in images of several tiles: a GPU's copy engine then walks the windows.
static void deep_window_case(ab_dtype dtype, int round) {
    ab_window window = random_window();
    if (one_in(6))
        window.pad_before[round % 2] += 3;
    ab_layout x = random_images(dtype, &window, 64 * random_between(1, 2));
    int64_t taller = round % 3, wider = round % 4;
    x = SHAPE(dtype, x.dims[0], x.dims[1] + taller * 9, x.dims[2] + wider * 7, x.dims[3]);
    trial t = trial_of_model(AB_CONV, dtype);
    t.pack = true;
    t.options.reproducible = one_in(2);
    convolve(&t, one_in(3) ? restyle(x, PADDED_ROWS) : x, random_channels() + taller * 56, window, 1,
             random_epilogue());
    trial_check(&t);
}

static void conv_deep_windows(void) {
    for_required_types(AB_CONV, 24, deep_window_case);
}

// Grouped, depthwise, and depthwise with a multiplier, in turn.
static void group_case(ab_dtype dtype, int round) {
    int32_t groups = (int32_t)(round % 3 ? random_edge(65) : random_between(2, 4));
    int64_t channels = round % 3 ? 1 : random_channels();
    int64_t outputs = round % 3 ? round % 3 : random_channels();
    ab_window window = one_in(2) ? square_window(3, 1 + round % 2) : random_window();
    check_conv(dtype, groups * channels, groups * outputs, window, groups, one_in(4) ? TRANSPOSED : DENSE);
}

// Narrow groups, which a GPU merges for its tensor cores, and wide ones over several tiles.
static void many_groups_case(ab_dtype dtype, int round) {
    static const int32_t sizes[][3] = {{32, 4, 4},  {12, 2, 6},  {16, 8, 8},
                                       {6, 24, 24}, {3, 48, 80}, {20, 1, 4}};
    const int32_t *size = sizes[round / 2];
    trial t = trial_of_model(AB_CONV, dtype);
    t.pack = true;
    convolve(&t, SHAPE(dtype, 2, 9, 11, (int64_t)size[0] * size[1]), (int64_t)size[0] * size[2],
             square_window(round % 2 ? 3 : 1, 1), size[0], random_epilogue());
    trial_check(&t);
}

static void conv_many_groups(void) {
    for_required_types(AB_CONV, 12, many_groups_case);
}

// An infinity or NaN stays in its own group, whichever groups share a GEMM. The trials are small enough to be
// checked whole.
static void spoiled_group_case(ab_dtype dtype, int round) {
    static const int32_t sizes[][3] = {{16, 4, 4}, {12, 2, 6}, {3, 3, 5}, {20, 1, 4}, {4, 8, 8}};
    static const double values[] = {INFINITY, -INFINITY, NAN};
    const int32_t *size = sizes[round % AB_COUNT_OF(sizes)];
    trial t = trial_new(AB_CONV, dtype);
    t.pack = true;
    const ab_window window = round % 3 ? random_window() : square_window(1 + round % 2 * 2, 1);
    const ab_layout x = random_images(dtype, &window, (int64_t)size[0] * size[1]);
    convolve(&t, one_in(4) ? reorder(x, channels_first) : x, (int64_t)size[0] * size[2], window, size[0],
             round % AB_ACTIVATION_COUNT * EPILOGUE_FORMS + (int)random_between(0, EPILOGUE_FORMS - 1));
    for (size_t i = 0; i < AB_COUNT_OF(values); i++)
        trial_set(&t, AB_CONV_X, random_between(0, ab_layout_elements(&x) - 1), values[i]);
    t.note = "with infinities and NaN";
    trial_check(&t);
}

static void conv_spoiled_groups(void) {
    for_required_types(AB_CONV, 3 * AB_ACTIVATION_COUNT, spoiled_group_case);
}

// Images of several tiles in both directions, wide windows, and dilations larger than a tile.
static void large_depthwise_case(ab_dtype dtype, int round) {
    static const ab_window windows[] = {{{7, 7}, {1, 1}, {1, 1}, {3, 3}, {3, 3}},
                                        {{5, 5}, {2, 2}, {1, 1}, {2, 2}, {2, 2}},
                                        {{1, 31}, {1, 1}, {1, 1}, {0, 30}, {0, 0}},
                                        {{3, 3}, {1, 1}, {12, 18}, {12, 18}, {12, 18}},
                                        {{3, 9}, {1, 2}, {2, 3}, {1, 5}, {0, 2}}};
    trial t = trial_of_model(AB_CONV, dtype);
    t.pack = true;
    const int32_t channels = round == 0 ? 200 : 40;
    convolve(&t, SHAPE(dtype, 3, 30, 45, channels), channels, windows[round], channels, random_epilogue());
    trial_check_rows(&t, 1U << AB_CONV_X | 1U << AB_CONV_RESIDUAL);
}

static void conv_depthwise_tiles(void) {
    for_required_types(AB_CONV, 5, large_depthwise_case);
}

// An image of one column, as TensorFlow writes a 1-D convolution.
static void column_case(ab_dtype dtype, int round) {
    const int32_t size = 1 + round % 5, stride = 1 + round % 3, dilation = 1 + round % 2,
                  groups = 1 + round / 10;
    const ab_window window = {{size, 1}, {stride, 1}, {dilation, 1}, {round % 4, 0}, {size / 2, 0}};
    trial t = trial_new(AB_CONV, dtype);
    t.pack = !one_in(4);
    convolve(&t, SHAPE(dtype, 3, random_between(9, 40), 1, 24), 20, window, groups, random_epilogue());
    trial_check(&t);
}

static void conv_columns(void) {
    for_required_types(AB_CONV, 20, column_case);
}

static void conv_groups(void) {
    for_each_type(AB_CONV, 60, group_case);
}

// Every epilogue, on convolutions that are depthwise, grouped, plain, and wide enough for Winograd.
static void epilogue_kind_case(ab_dtype dtype, int round) {
    enum { DEPTHWISE, GROUPED, PLAIN, WIDE };
    int kind = round / EPILOGUE_COUNT;
    int64_t groups = kind == DEPTHWISE ? random_channels() + 1 : kind == GROUPED ? random_between(2, 3) : 1;
    int64_t channels = groups * (kind == DEPTHWISE ? 1
                                 : kind == WIDE    ? 32 + random_edge(9)
                                                   : random_edge(17));
    trial t = trial_new(AB_CONV, dtype);
    t.pack = !one_in(4);
    convolve(&t, SHAPE(dtype, 2, 4, random_between(1, kind == WIDE ? 6 : 13), channels), channels,
             square_window(3, 1), (int32_t)groups, round % EPILOGUE_COUNT);
    if (ab_dtype_is_float(dtype))
        spoil_epilogue(&t);
    trial_check(&t);
}

static void conv_epilogues_by_kind(void) {
    for_each_type(AB_CONV, 4 * EPILOGUE_COUNT, epilogue_kind_case);
}

// Long rows, which are cut into runs of pixels between the borders, and into tasks.
static void depthwise_case(ab_dtype dtype, int round) {
    trial t = trial_new(AB_CONV, dtype);
    ab_window window = round % 2 ? random_window() : square_window(3 + round % 4, 1 + round / 4 % 2);
    ab_layout x = random_images(dtype, &window, round < 4 ? 520 : 1 + random_edge(65));
    convolve(&t, SHAPE(dtype, 2, x.dims[1], x.dims[2] + 23, x.dims[3]), x.dims[3], window, (int32_t)x.dims[3],
             random_epilogue());
    trial_check(&t);
}

static void conv_depthwise_rows(void) {
    for_each_type(AB_CONV, 24, depthwise_case);
}

typedef struct layer {
    int64_t images, side, channels, outputs;
    int32_t size, stride;
    int epilogue;
} layer;

static trial layer_trial(ab_dtype dtype, layer l) {
    trial t = trial_of_model(AB_CONV, dtype);
    t.pack = true;
    ab_layout x = SHAPE(dtype, l.images, l.side, l.side, l.channels);
    convolve(&t, l.channels == 3 ? reorder(x, channels_first) : x, l.outputs, square_window(l.size, l.stride),
             1, l.epilogue);
    return t;
}

static void conv_epilogue_case(ab_dtype dtype, int round) {
    trial t = layer_trial(dtype, (layer){2, 6, 16, round % 3 ? 24 : 13, 3, 1, round});
    trial_check(&t);
}

static void conv_epilogues(void) {
    for_each_type(AB_CONV, EPILOGUE_COUNT, conv_epilogue_case);
}

enum { USUAL = WITH_BIAS + WITH(RELU) };
static const layer resnet[] = {
    {1, 224, 3, 64, 7, 2, USUAL},
    {1, 56, 64, 64, 3, 1, USUAL},
    {1, 56, 64, 256, 1, 1, USUAL + WITH_RESIDUAL},
    {2, 56, 128, 128, 3, 2, USUAL},
    {1, 28, 512, 1024, 1, 2, WITH_BIAS},
    {3, 14, 256, 256, 3, 1, USUAL},
    {1, 7, 512, 512, 3, 1, USUAL},
    {1, 7, 2048, 512, 1, 1, USUAL},
};

static void resnet_case(ab_dtype dtype, int round) {
    trial t = layer_trial(dtype, resnet[round]);
    trial_check(&t);
}

static void conv_resnet_layers(void) {
    for_required_types(AB_CONV, AB_COUNT_OF(resnet), resnet_case);
}

// As in matmul_large_tiles.
static void large_tile_case(ab_dtype dtype, int round) {
    static const layer layers[] = {{3, 54, 64, 56, 3, 1, USUAL},
                                   {2, 28, 128, 2360, 1, 2, USUAL + WITH_RESIDUAL},
                                   {8, 54, 704, 184, 1, 2, USUAL}};
    trial t = layer_trial(dtype, layers[round]);
    trial_check(&t);
}

static void conv_large_tiles(void) {
    if (backend == &ab_cuda_backend)
        for_required_types(AB_CONV, 3, large_tile_case);
    else
        case_decline();
}

static void conv_rows_case(ab_dtype dtype, int round) {
    static const layer layers[] = {{15, 7, 256, 64, 3, 1, USUAL + WITH_RESIDUAL},
                                   {15, 5, 1024, 72, 1, 1, USUAL},
                                   {6, 30, 3, 20, 7, 2, WITH(GELU)}};
    trial t = layer_trial(dtype, layers[round]);
    trial_check_rows(&t, 1U << AB_CONV_X | 1U << AB_CONV_RESIDUAL);
}

static void conv_reproducible_rows(void) {
    for_required_types(AB_CONV, 3, conv_rows_case);
}

// The values are mostly negative, so that padding which is taken for 0 shows in a maximum.
static void pool(trial *t, ab_layout x, ab_window window, ab_pooling pooling, bool ceiling) {
    t->step.primitive.pool = (ab_pool_params){window, ab_dtype_is_float(t->dtype) ? pooling : AB_POOL_MAX};
    bool has_sign = ab_dtype_is_float(t->dtype) || ab_dtype_is_signed_integer(t->dtype);
    trial_input(t, 0, x, has_sign ? -100 : 0, has_sign ? 20 : 250);
    trial_output(t, slide(&window, x, x.dims[3], ceiling));
}

static void pool_case(ab_dtype dtype, int round) {
    trial t = trial_new(AB_POOL, dtype);
    ab_window window = random_window();
    pool(&t, random_images(dtype, &window, one_in(2) ? random_channels() : random_edge(65)), window,
         round % 4, round / 4 % 2);
    trial_check(&t);
}

static void model_pool_case(ab_dtype dtype, int round) {
    trial t = trial_of_model(AB_POOL, dtype);
    if (round == 0) {
        pool(&t, SHAPE(dtype, 1, 112, 112, 64), square_window(3, 2), AB_POOL_MAX, false);
        trial_check(&t);
        return;
    }
    ab_window whole = {.size = {7, 7}, .stride = {1, 1}, .dilation = {1, 1}};
    pool(&t, SHAPE(dtype, 5, 7, 7, 520), whole, AB_POOL_MEAN, false);
    trial_check_rows(&t, 1);
}

static void pool_windows(void) {
    for_each_type(AB_POOL, 120, pool_case);
    for_required_types(AB_POOL, 2, model_pool_case);
}

const test window_tests[] = {TEST(conv_channel_edges),
                             TEST(conv_windows_and_strides),
                             TEST(conv_few_channels),
                             TEST(conv_deep_windows),
                             TEST(conv_columns),
                             TEST(conv_groups),
                             TEST(conv_many_groups),
                             TEST(conv_depthwise_tiles),
                             TEST(conv_epilogues),
                             TEST(conv_epilogues_by_kind),
                             TEST(conv_depthwise_rows),
                             TEST(conv_resnet_layers),
                             TEST(conv_large_tiles),
                             TEST(conv_reproducible_rows),
                             TEST(conv_spoiled_groups),
                             TEST(pool_windows),
                             {0}};
