#include "backends/cuda/select/depthwise.h"

#include <math.h>

#include "backends/gpu/depthwise.h"

enum {
    PIXEL_THREADS = AB_DEPTHWISE_CHANNELS / AB_DEPTHWISE_OWN_CHANNELS,
    MOST_RUNS = AB_DEPTHWISE_THREADS / PIXEL_THREADS, // in a block
    LEAST_SHARED_BYTES = 64 * 1024,
    WARP_SCHEDULERS = 4,    // in an SM
    LARGEST_SIDE = 1 << 30, // of an image with its padding, for 32-bit positions
};

typedef struct tiling {
    int run;
    int64_t tile[2], patch[2], tiles[2], phases[2];
    int64_t blocks, warps, shared_bytes;
} tiling;

static tiling tiling_of(const ab_step *step, int run, int64_t rows, int64_t runs) {
    const ab_window *window = &step->primitive.conv.window;
    const ab_layout *output = &step->output.layout;
    tiling made = {.run = run,
                   .tile = {rows, runs * run},
                   .blocks = output->dims[0] * ab_ceil_div(output->dims[3], AB_DEPTHWISE_CHANNELS),
                   .warps = ab_ceil_div(rows * runs * PIXEL_THREADS, AB_WARP)};
    for (int axis = 0; axis < 2; axis++) {
        int64_t outputs = output->dims[1 + axis];
        made.phases[axis] = ab_min(window->dilation[axis], outputs);
        made.tiles[axis] = ab_ceil_div(ab_ceil_div(outputs, window->dilation[axis]), made.tile[axis]);
        made.patch[axis] = (made.tile[axis] - 1) * window->stride[axis] + window->size[axis];
        made.blocks *= made.phases[axis] * made.tiles[axis];
    }
    // The sizes are capped so that their products cannot overflow. Such a tiling fits no chip anyway.
    const int64_t cap = 1 << 20, taps = ab_min(window->size[0], cap) * ab_min(window->size[1], cap);
    made.shared_bytes = (taps + ab_min(made.patch[0], cap) * ab_min(made.patch[1], cap)) *
                        AB_DEPTHWISE_CHANNELS * (int64_t)ab_dtype_size(output->dtype);
    return made;
}

// Estimates a time in issued instructions: those of one warp, which cannot overlap, and each scheduler's
// share of them all.
static double estimate(const ab_cuda_chip *chip, const ab_window *window, const tiling *made) {
    enum { PER_TAP = 6, PER_OUTPUT = 60, PER_WARP = 200, PER_LOADED_PIXEL = 4 };
    double taps = (double)window->size[0] * window->size[1];
    double loading = PER_LOADED_PIXEL * ((double)made->patch[0] * (double)made->patch[1] + taps);
    double warp =
        (made->run + 1) * taps * PER_TAP + made->run * PER_OUTPUT + PER_WARP + loading / (double)made->warps;
    return warp *
           (1 + (double)made->blocks * (double)made->warps / (chip->multiprocessors * WARP_SCHEDULERS));
}

// Returns false if no tile's patch fits in shared memory.
static bool choose_tiling(const ab_cuda_chip *chip, const ab_step *step, tiling *best) {
    static const int runs[] = {AB_DEPTHWISE_SHORT_RUN, AB_DEPTHWISE_LONG_RUN};
    const int room = ab_cuda_dynamic_shared_limit(chip, AB_KERNEL_depthwise_long_f32);
    double least = INFINITY;
    for (size_t i = 0; i < AB_COUNT_OF(runs); i++)
        for (int across = 1; across <= MOST_RUNS; across++)
            for (int down = 1; down * across <= MOST_RUNS; down++) {
                tiling next = tiling_of(step, runs[i], down, across);
                if (next.shared_bytes > room)
                    break;
                // With fewer than three blocks on an SM, their loads are not hidden.
                double time = estimate(chip, &step->primitive.conv.window, &next) *
                              (3 * next.shared_bytes > room ? 2 : 1);
                if (time < least)
                    *best = next, least = time;
            }
    return least < INFINITY;
}

static bool has_32_bit_positions(const ab_step *step) {
    const ab_window *window = &step->primitive.conv.window;
    bool fits = step->output.layout.dims[3] < LARGEST_SIDE;
    for (int axis = 0; axis < 2; axis++) {
        double overhang =
            ((double)MOST_RUNS * AB_DEPTHWISE_LONG_RUN * window->stride[axis] + window->size[axis]) *
            window->dilation[axis];
        fits &= (double)step->inputs[AB_CONV_X].layout.dims[1 + axis] + window->pad_before[axis] +
                    window->pad_after[axis] + overhang <
                LARGEST_SIDE;
    }
    return fits;
}

static ab_depthwise_args describe(const ab_step *step, const tiling *chosen) {
    const ab_window *window = &step->primitive.conv.window;
    const ab_layout *x = &step->inputs[AB_CONV_X].layout, *output = &step->output.layout;
    ab_depthwise_args args = {.channels = (int32_t)output->dims[3],
                              .patch_pixels = (int32_t)(chosen->patch[0] * chosen->patch[1]),
                              .patch_width = ab_cuda_divisor(chosen->patch[1]),
                              .runs = ab_cuda_divisor(chosen->tile[1] / chosen->run),
                              .channel_tiles =
                                  ab_cuda_divisor(ab_ceil_div(output->dims[3], AB_DEPTHWISE_CHANNELS)),
                              .tap_stride = step->inputs[AB_CONV_WEIGHTS].layout.strides[0],
                              .x = {x->strides[0], x->strides[1], x->strides[2]},
                              .constant_weights = step->inputs[AB_CONV_WEIGHTS].slot == AB_SLOT_WEIGHTS,
                              .window = *window,
                              .activation = ab_cuda_activation_form(ab_epilogue_of(&step->primitive))};
    for (int axis = 0; axis < 2; axis++) {
        args.size[axis] = (int32_t)x->dims[1 + axis];
        args.out_size[axis] = (int32_t)output->dims[1 + axis];
        args.tile[axis] = (int32_t)chosen->tile[axis];
        args.tiles[axis] = ab_cuda_divisor(chosen->tiles[axis]);
        args.phases[axis] = ab_cuda_divisor(chosen->phases[axis]);
    }
    return args;
}

bool ab_cuda_is_depthwise(const ab_primitive *primitive, const ab_layout *weights) {
    if (!ab_gpu_is_depthwise(primitive, weights))
        return false;
    // The smallest tile must fit the smallest chip.
    const ab_window *window = &primitive->conv.window;
    double patch_width = (AB_DEPTHWISE_SHORT_RUN - 1.0) * window->stride[1] + window->size[1];
    return window->size[0] * (patch_width + window->size[1]) * AB_DEPTHWISE_CHANNELS *
               (double)ab_dtype_size(weights->dtype) <=
           LEAST_SHARED_BYTES;
}

ab_status ab_cuda_select_depthwise(ab_cuda_selector *selector, const ab_step *step) {
    const ab_layout *weights = &step->inputs[AB_CONV_WEIGHTS].layout;
    tiling chosen = {0};
    if (!has_32_bit_positions(step) || !choose_tiling(&selector->chip, step, &chosen))
        return AB_FAIL(AB_UNSUPPORTED, "a depthwise convolution's image or window is too large for a GPU");
    ab_step ready = *step;
    AB_TRY(ab_gpu_vectorize_depthwise(&selector->base, &ready));
    ab_cuda_kernel kernel =
        chosen.run == AB_DEPTHWISE_LONG_RUN ? AB_KERNEL_depthwise_long_f32 : AB_KERNEL_depthwise_short_f32;
    ab_cuda_call call =
        ab_cuda_call_of(&ready, ab_cuda_typed_kernel(kernel, weights->dtype), 0, (int)chosen.warps * AB_WARP);
    call.grid[0] = chosen.blocks;
    call.shared_bytes = (size_t)chosen.shared_bytes;
    call.args.depthwise = describe(&ready, &chosen);
    return ab_cuda_add_call(selector, &call);
}
