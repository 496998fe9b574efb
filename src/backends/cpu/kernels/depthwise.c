// The vectors run across the output channels of all groups. If a group has several inputs or outputs, a first
// stage spreads the image, so that each output channel finds its own inputs in its own lane.
#include "backends/cpu/kernels/depthwise.h"

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/window.h"

enum { MOST_OUTPUTS = 4 }; // of a group; the spread image is that many times as large

enum { LONGEST_WHOLE_ROW = 128 }; // in pixels

typedef struct depthwise_plan {
    const ab_simd *simd;
    ab_sliding sliding;
    ab_epilogue_params epilogue;
    int64_t depth; // the inputs of a group
    int64_t pixel_count, pixels_per_task;
} depthwise_plan;

bool ab_depthwise_suits(const ab_simd *simd, const ab_conv_params *conv, const ab_layout *weights) {
    int64_t outputs = weights->dims[0] / conv->groups, inputs = weights->dims[3];
    bool is_narrow = outputs <= MOST_OUTPUTS && outputs < simd->lanes;
    return conv->groups > 1 && is_narrow && inputs >= 1 && inputs <= 2 * (int64_t)MOST_OUTPUTS;
}

void ab_depthwise_pack(const ab_layout *weights, const void *data, float *packed) {
    const int64_t *dims = weights->dims, *strides = weights->strides, size = sizeof(float);
    for (int64_t tap = 0; tap < dims[1] * dims[2]; tap++)
        ab_copy_matrix(size, dims[3], dims[0],
                       (const char *)data + (tap / dims[2] * strides[1] + tap % dims[2] * strides[2]) * size,
                       (ab_matrix_strides){strides[3], strides[0]}, packed + tap * dims[3] * dims[0],
                       (ab_matrix_strides){dims[0], 1});
}

typedef struct spreading_plan {
    ab_layout pixels;
    int64_t pixel_count, pixels_per_task;
    int64_t groups, inputs, outputs; // the last two are of a group
    int64_t channel_stride;
} spreading_plan;

// With a constant number of outputs, an element's copies take one store.
AB_INLINE void spread_pixels(const ab_call *call, ab_span pixels, int outputs) {
    const spreading_plan *plan = call->plan;
    const int64_t groups = plan->groups, inputs = plan->inputs, stride = plan->channel_stride;
    float *to = (float *)call->output + pixels.first * inputs * groups * outputs;
    ab_cursor pixel;
    ab_cursor_seek(&pixel, &plan->pixels, pixels.first);
    for (int64_t i = 0; i < pixels.count; i++, ab_cursor_advance(&pixel, 1)) {
        const float *from = (const float *)call->inputs[0] + pixel.offset;
        for (int64_t input = 0; input < inputs; input++)
            for (int64_t group = 0; group < groups; group++, to += outputs) {
                const float element = from[(group * inputs + input) * stride];
                AB_UNROLL
                for (int output = 0; output < outputs; output++)
                    to[output] = element;
            }
    }
}

static void spreading_task(const ab_call *call, int64_t task, void *workspace) {
    (void)workspace;
    const spreading_plan *plan = call->plan;
    const ab_span pixels = ab_piece(plan->pixel_count, plan->pixels_per_task, task);
    _Static_assert(MOST_OUTPUTS == 4, "each number of outputs needs a case");
    switch (plan->outputs) {
    case 1: spread_pixels(call, pixels, 1); break;
    case 2: spread_pixels(call, pixels, 2); break;
    case 3: spread_pixels(call, pixels, 3); break;
    default: spread_pixels(call, pixels, MOST_OUTPUTS);
    }
}

// Adds a stage that makes the image [N, H, W, C / groups, O], and makes `*x` name its first [N, H, W, O].
static ab_status spread_image(ab_planner *planner, int64_t groups, int64_t outputs, ab_operand *x) {
    const int64_t *dims = x->layout.dims, width = dims[3] / groups * outputs;
    spreading_plan plan = {.pixels = ab_axes_of(&x->layout, 0, 3),
                           .groups = groups,
                           .inputs = dims[3] / groups,
                           .outputs = outputs / groups,
                           .channel_stride = x->layout.strides[3]};
    plan.pixel_count = ab_layout_elements(&plan.pixels);
    plan.pixels_per_task = ab_per_task(width);
    ab_step step = {.primitive.kind = AB_COPY, .inputs = {*x}};
    AB_TRY(ab_planner_scratch(planner, 4, (int64_t[]){dims[0], dims[1], dims[2], width}, &step.output));
    *x = step.output;
    x->layout.dims[3] = outputs;
    return ab_planner_add(planner, &step, spreading_task, ab_ceil_div(plan.pixel_count, plan.pixels_per_task),
                          &plan, sizeof plan);
}

static void depthwise_task(const ab_call *call, int64_t task, void *workspace) {
    (void)workspace;
    const depthwise_plan *plan = call->plan;
    ab_span pixels = ab_piece(plan->pixel_count, plan->pixels_per_task, task);
    ab_cursor pixel;
    ab_cursor_seek(&pixel, &plan->sliding.pixels, pixels.first);
    for (int64_t left = pixels.count; left > 0;) {
        ab_patch patch = ab_patch_at(&plan->sliding, &pixel, left, call->inputs[AB_CONV_X],
                                     call->inputs[AB_CONV_WEIGHTS], plan->depth);
        ab_epilogue epilogue = ab_conv_epilogue(call, plan->epilogue, pixel.offset, 0, patch.channels);
        plan->simd->patch_dot(&patch, &epilogue, (float *)call->output + pixel.offset * patch.channels);
        ab_cursor_advance(&pixel, patch.pixels);
        left -= patch.pixels;
    }
}

ab_status ab_plan_depthwise(ab_planner *planner, const ab_step *given) {
    ab_step step = *given;
    const ab_conv_params *conv = &step.primitive.conv;
    ab_operand *x = &step.inputs[AB_CONV_X];
    int64_t outputs = step.output.layout.dims[3], depth = x->layout.dims[3] / conv->groups;
    if (depth > 1 || outputs > conv->groups)
        AB_TRY(spread_image(planner, conv->groups, outputs, x));
    else if (!ab_layout_has_dense_rows(&x->layout) && ab_layout_elements(&x->layout) > 0)
        AB_TRY(ab_plan_dense_copy(planner, x, x->layout.rank - 1));
    depthwise_plan plan = {.simd = planner->target.simd,
                           .sliding = ab_sliding_over(&conv->window, &x->layout, &step.output.layout),
                           .epilogue = conv->epilogue,
                           .depth = depth};
    plan.pixel_count = ab_layout_elements(&plan.sliding.pixels);
    plan.pixels_per_task = ab_ceil_div(ab_pixels_per_task(&plan.sliding), depth);
    // Tasks of whole rows keep the runs of windows long.
    if (step.output.layout.dims[2] <= LONGEST_WHOLE_ROW)
        plan.pixels_per_task = ab_round_up(plan.pixels_per_task, step.output.layout.dims[2]);
    return ab_planner_add(planner, &step, depthwise_task, ab_ceil_div(plan.pixel_count, plan.pixels_per_task),
                          &plan, sizeof plan);
}
