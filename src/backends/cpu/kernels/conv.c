// Convolution as an indirect GEMM for each group, whose rows are output pixels. A row is never written out:
// it is a pointer for each tap of the window, into the image or to a row of zeros. Groups that are too narrow
// for a GEMM go to depthwise.c, and most 3 x 3 windows to winograd.c.
#include <string.h>

#include "backends/cpu/kernels/depthwise.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/winograd.h"

enum {
    FEW_CHANNELS = 16, // a tap with fewer channels is too short for the microkernel
    MOST_POINTERS = 16 * 1024,
};

_Static_assert(MOST_POINTERS * sizeof(float *) <= AB_WORKSPACE_BYTES, "the pointers live in the workspace");

typedef struct conv_plan {
    const ab_simd *simd;
    ab_sliding sliding;
    ab_epilogue_params epilogue;
    ab_blocking blocking;  // a matrix for each group
    int64_t segment_depth; // a group's channels, or those of a whole row of the window
    const float *zeros;    // one segment
} conv_plan;

static int64_t depth_of(const ab_layout *weights) {
    return weights->dims[1] * weights->dims[2] * weights->dims[3];
}

// For a GEMM, each group's weights become a packed matrix [KH * KW * C / groups, O / groups].
size_t ab_conv_packed_size(const ab_simd *simd, const ab_conv_params *conv, const ab_layout *weights) {
    if (ab_depthwise_suits(simd, conv, weights))
        return ab_layout_elements(weights) * sizeof(float);
    if (ab_winograd_suits(conv, weights))
        return ab_winograd_packed_size(simd, weights);
    return conv->groups * ab_packed_elements(simd, depth_of(weights), weights->dims[0] / conv->groups) *
           sizeof(float);
}

void ab_conv_pack(const ab_simd *simd, const ab_conv_params *conv, const ab_layout *weights, const void *data,
                  float *packed) {
    const int64_t *dims = weights->dims, *strides = weights->strides, size = sizeof(float);
    if (ab_depthwise_suits(simd, conv, weights)) {
        ab_depthwise_pack(weights, data, packed);
        return;
    }
    if (ab_winograd_suits(conv, weights)) {
        ab_winograd_pack(simd, weights, data, packed);
        return;
    }
    int64_t depth = depth_of(weights), columns = dims[0] / conv->groups;
    for (int64_t group = 0; group < conv->groups;
         group++, packed += ab_packed_elements(simd, depth, columns)) {
        for (int64_t panel = 0; panel * simd->panel_width < columns; panel++) {
            for (int64_t tap = 0; tap < dims[1] * dims[2]; tap++) {
                int64_t offset =
                    group * columns * strides[0] + tap / dims[2] * strides[1] + tap % dims[2] * strides[2];
                ab_matrix source = {
                    (const char *)data + offset * size, dims[3], columns, {strides[3], strides[0]}};
                ab_pack_rows(simd, &source, tap * dims[3], depth, (ab_span){panel, 1}, packed);
            }
        }
    }
}

typedef struct weights_plan {
    const ab_simd *simd;
    ab_conv_params conv;
    ab_layout weights;
} weights_plan;

static void weights_task(const ab_call *call, int64_t task, void *workspace) {
    (void)task, (void)workspace;
    const weights_plan *plan = call->plan;
    ab_conv_pack(plan->simd, &plan->conv, &plan->weights, call->inputs[0], call->output);
}

static ab_status pack_weights(ab_planner *planner, const ab_conv_params *conv, ab_operand *weights) {
    weights_plan plan = {planner->target.simd, *conv, weights->layout};
    return ab_plan_repacking(planner, weights, ab_conv_packed_size(plan.simd, conv, &plan.weights),
                             weights_task, 1, &plan, sizeof plan);
}

typedef struct padding_plan {
    ab_layout x, padded;
    int64_t top, left, rows_per_task;
} padding_plan;

static void padding_task(const ab_call *call, int64_t task, void *workspace) {
    (void)workspace;
    const padding_plan *plan = call->plan;
    const int64_t *dims = plan->x.dims, *strides = plan->x.strides;
    int64_t height = plan->padded.dims[1], row_elements = plan->padded.strides[1];
    ab_span rows = ab_piece(plan->padded.dims[0] * height, plan->rows_per_task, task);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        float *to = (float *)call->output + row * row_elements;
        int64_t source_row = row % height - plan->top;
        memset(to, 0, row_elements * sizeof(float));
        if (source_row >= 0 && source_row < dims[1] && dims[2] > 0)
            ab_copy_matrix(sizeof(float), dims[2], dims[3],
                           (const float *)call->inputs[0] + row / height * strides[0] +
                               source_row * strides[1],
                           (ab_matrix_strides){strides[2], strides[3]}, to + plan->left * dims[3],
                           (ab_matrix_strides){dims[3], 1});
    }
}

// Adds a stage that copies the image to a dense one, with the window's padding written out.
static ab_status pad_image(ab_planner *planner, ab_step *conv) {
    ab_operand *x = &conv->inputs[AB_CONV_X];
    ab_window *window = &conv->primitive.conv.window;
    padding_plan plan = {
        .x = x->layout, .padded = x->layout, .top = window->pad_before[0], .left = window->pad_before[1]};
    for (int axis = 0; axis < 2; axis++) {
        int64_t reach = (conv->output.layout.dims[1 + axis] - 1) * window->stride[axis] +
                        (int64_t)(window->size[axis] - 1) * window->dilation[axis] + 1;
        plan.padded.dims[1 + axis] = ab_max(reach, plan.x.dims[1 + axis] + window->pad_before[axis]);
        window->pad_before[axis] = 0;
    }
    ab_step step = {.primitive.kind = AB_COPY, .inputs = {*x}};
    AB_TRY(ab_planner_scratch(planner, 4, plan.padded.dims, &step.output));
    *x = step.output;
    plan.padded = x->layout;
    plan.rows_per_task = ab_per_task(plan.padded.strides[1]);
    int64_t task_count = ab_ceil_div(plan.padded.dims[0] * plan.padded.dims[1], plan.rows_per_task);
    return ab_planner_add(planner, &step, padding_task, task_count, &plan, sizeof plan);
}

static void conv_task(const ab_call *call, int64_t index, void *workspace) {
    const conv_plan *plan = call->plan;
    const ab_blocking *blocking = &plan->blocking;
    ab_gemm_task task = ab_blocking_task(blocking, index);
    int64_t group = task.matrix, channels = blocking->count * blocking->columns;
    ab_gemm gemm = {
        .a = workspace,
        .rows = task.rows.count,
        .segment_depth = plan->segment_depth,
        .b = ab_optional_at(call->inputs[AB_CONV_WEIGHTS],
                            group * ab_packed_elements(plan->simd, blocking->depth, blocking->columns)),
        .depth = blocking->depth,
        .columns = blocking->columns,
        .c = (float *)call->output + task.rows.first * channels + group * blocking->columns,
        .c_stride = channels,
        .b_is_cached = blocking->b_is_cached,
        .epilogue =
            ab_conv_epilogue(call, plan->epilogue, task.rows.first, group * blocking->columns, channels)};
    const float *x = ab_optional_at(call->inputs[AB_CONV_X], group * plan->segment_depth);
    int64_t tap_count = (int64_t)plan->sliding.window.size[0] * plan->sliding.window.size[1];
    for (int64_t tap = 0; tap < tap_count; tap += gemm.segments) {
        gemm.segments = ab_min(tap_count - tap, MOST_POINTERS / task.rows.count);
        gemm.first_depth = tap * plan->segment_depth;
        ab_point_at_taps(&plan->sliding, x, plan->zeros, task.rows, (ab_span){tap, gemm.segments}, workspace);
        ab_gemm_run(plan->simd, &gemm, task.panels);
    }
}

// In a dense, padded image each row of a window is one run. That is worth a copy if the taps are short.
static bool joins_taps(const ab_conv_params *conv, const ab_layout *x) {
    const ab_window *window = &conv->window;
    bool padding_is_small = window->pad_before[0] < window->size[0] &&
                            window->pad_before[1] < window->size[1] &&
                            window->pad_after[0] < window->size[0] && window->pad_after[1] < window->size[1];
    return conv->groups == 1 && x->dims[3] < FEW_CHANNELS && window->size[1] > 1 &&
           window->dilation[1] == 1 && padding_is_small;
}

static ab_status plan_gemm(ab_planner *planner, const ab_step *step, conv_plan *plan, bool joined) {
    ab_window *window = &plan->sliding.window;
    if (joined) {
        plan->segment_depth *= window->size[1];
        window->size[1] = 1;
    }
    plan->zeros = AB_ARENA_NEW(&planner->plans, float, plan->segment_depth + 1);
    if (!plan->zeros)
        return AB_FAIL_NO_MEMORY();
    int64_t fresh_taps =
        ab_min(window->size[0], window->stride[0]) * ab_min(window->size[1], window->stride[1]);
    int64_t task_count =
        ab_blocking_choose(&planner->target, fresh_taps * plan->segment_depth, &plan->blocking);
    return ab_planner_add(planner, step, conv_task, task_count, plan, sizeof *plan);
}

static void swap_height_and_width(ab_layout *image) {
    const ab_layout given = *image;
    for (int axis = 1; axis <= 2; axis++) {
        image->dims[axis] = given.dims[3 - axis];
        image->strides[axis] = given.strides[3 - axis];
    }
}

// TensorFlow writes a 1-D convolution as one over a column. The pointers to the taps are made a row at a
// time, so such an image is turned into a row, which keeps the order of its pixels and of its taps.
static void turn_column_into_row(ab_step *step) {
    ab_window *window = &step->primitive.conv.window;
    ab_layout *x = &step->inputs[AB_CONV_X].layout, *output = &step->output.layout;
    if (x->dims[2] != 1 || output->dims[2] != 1 || window->size[1] != 1 || window->pad_before[1] != 0)
        return;
    *window = (ab_window){{1, window->size[0]},
                          {1, window->stride[0]},
                          {1, window->dilation[0]},
                          {0, window->pad_before[0]},
                          {0, window->pad_after[0]}};
    swap_height_and_width(x);
    swap_height_and_width(output);
}

ab_status ab_plan_conv(ab_planner *planner, const ab_step *given) {
    ab_step step = *given;
    const ab_conv_params *conv = &step.primitive.conv;
    const ab_layout *x = &step.inputs[AB_CONV_X].layout, *weights = &given->inputs[AB_CONV_WEIGHTS].layout;
    if (!step.inputs[AB_CONV_WEIGHTS].packed)
        AB_TRY(pack_weights(planner, conv, &step.inputs[AB_CONV_WEIGHTS]));
    if (ab_depthwise_suits(planner->target.simd, conv, weights))
        return ab_plan_depthwise(planner, &step);
    bool joined = joins_taps(conv, x) && ab_layout_elements(x) > 0;
    if (joined)
        AB_TRY(pad_image(planner, &step));
    else if (!ab_layout_has_dense_rows(x) && ab_layout_elements(x) > 0)
        AB_TRY(ab_plan_dense_copy(planner, &step.inputs[AB_CONV_X], x->rank - 1));
    if (ab_winograd_suits(conv, weights))
        return ab_plan_winograd(planner, &step);
    turn_column_into_row(&step);
    conv_plan plan = {.simd = planner->target.simd,
                      .sliding = ab_sliding_over(&conv->window, x, &step.output.layout),
                      .epilogue = conv->epilogue,
                      .blocking = {.count = conv->groups,
                                   .columns = weights->dims[0] / conv->groups,
                                   .depth = depth_of(weights)},
                      .segment_depth = weights->dims[3]};
    plan.blocking.rows = ab_layout_elements(&plan.sliding.pixels);
    return plan_gemm(planner, &step, &plan, joined);
}
