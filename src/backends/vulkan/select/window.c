// Shader selection for pooling, for im2row, and for the convolutions that are not GEMMs.
#include "backends/gpu/depthwise.h"
#include "backends/gpu/grouped_conv.h"
#include "backends/vulkan/select/selector.h"

// Starts a dispatch with a thread for each run of an output pixel's channels, which walks that pixel's
// window.
static ab_vulkan_draft draft_over_runs(const ab_step *step, ab_vulkan_kernel kernel) {
    const ab_window *window = ab_window_of(&step->primitive);
    ab_layout runs = step->output.layout;
    runs.dims[3] = ab_ceil_div(runs.dims[3], AB_RUN);
    ab_vulkan_draft draft = ab_vulkan_draft_of(step, (ab_vulkan_variant){kernel, .dtype = runs.dtype}, &runs);
    ab_vulkan_follow(&draft, 0, (int64_t[AB_MAX_RANK]){step->inputs[0].layout.strides[0]});
    draft.iterations = (int64_t)window->size[0] * (2 + window->size[1]);
    return draft;
}

ab_status ab_vulkan_select_pool(ab_vulkan_selector *selector, const ab_step *step) {
    const ab_layout *x = &step->inputs[0].layout;
    const ab_window *window = &step->primitive.pool.window;
    ab_vulkan_pool params = {.pooling = (int)step->primitive.pool.pooling,
                             .channels = (int)x->dims[3],
                             .in_vectors = ab_vulkan_runs_in_vectors(step, 0),
                             .down = ab_vulkan_side_of(step, window, 0),
                             .across = ab_vulkan_side_of(step, window, 1)};
    ab_vulkan_draft draft = draft_over_runs(step, AB_SHADER_POOL);
    return AB_VULKAN_ADD(selector, &draft, &params);
}

ab_status ab_vulkan_select_depthwise(ab_vulkan_selector *selector, const ab_step *given) {
    ab_step step = *given;
    AB_TRY(ab_gpu_vectorize_depthwise(&selector->base, &step));
    const ab_window *window = &step.primitive.conv.window;
    ab_vulkan_depthwise params = {.epilogue = ab_vulkan_epilogue_of(&step),
                                  .channels = (int)step.output.layout.dims[3],
                                  .tap_pitch = (int)step.inputs[AB_CONV_WEIGHTS].layout.strides[0],
                                  .in_vectors = ab_vulkan_runs_in_vectors(&step, AB_CONV_BIAS),
                                  .down = ab_vulkan_side_of(&step, window, 0),
                                  .across = ab_vulkan_side_of(&step, window, 1)};
    ab_vulkan_draft draft = draft_over_runs(&step, AB_SHADER_DEPTHWISE);
    return AB_VULKAN_ADD(selector, &draft, &params);
}

static ab_status add_grouped_conv(ab_vulkan_selector *selector, const ab_step *given, int form) {
    const ab_gpu_filters filters = ab_gpu_filters_of(given);
    ab_step step = *given;
    step.inputs[AB_CONV_WEIGHTS].layout = filters.layout;
    const ab_layout *x = &step.inputs[0].layout, *output = &step.output.layout;
    const ab_conv_params *conv = &step.primitive.conv;
    ab_vulkan_grouped_conv params = {.epilogue = ab_vulkan_epilogue_of(&step),
                                     .group_inputs = (int)(x->dims[3] / conv->groups),
                                     .group_outputs = (int)(output->dims[3] / conv->groups),
                                     .channel_pitch = (int)x->strides[3],
                                     .tap_pitch = (int)filters.layout.dims[3],
                                     .merged = (int)filters.merged,
                                     .down = ab_vulkan_side_of(&step, &conv->window, 0),
                                     .across = ab_vulkan_side_of(&step, &conv->window, 1)};
    ab_vulkan_draft draft = ab_vulkan_draft_of(
        &step, (ab_vulkan_variant){.kernel = AB_SHADER_GROUPED_CONV, .dtype = x->dtype, .form = form},
        output);
    ab_vulkan_follow(&draft, 0, (int64_t[AB_MAX_RANK]){x->strides[0]});
    draft.iterations = (int64_t)conv->window.size[0] * conv->window.size[1] * (2 + params.group_inputs);
    return AB_VULKAN_ADD(selector, &draft, &params);
}

ab_status ab_vulkan_select_grouped_conv(ab_vulkan_selector *selector, const ab_step *step) {
    return add_grouped_conv(selector, step, AB_GROUPED_CONV_WHOLE);
}

ab_status ab_vulkan_select_merged_groups_repair(ab_vulkan_selector *selector, const ab_step *step) {
    return add_grouped_conv(selector, step, AB_GROUPED_CONV_REPAIR);
}

ab_status ab_vulkan_select_im2row(ab_vulkan_selector *selector, const ab_step *step) {
    const ab_layout *x = &step->inputs[0].layout;
    ab_layout vectors = step->output.layout;
    vectors.dims[3] /= ab_vector_width(vectors.dtype);
    ab_vulkan_im2row params = {(int)x->dims[3], (int)x->strides[3],
                               ab_vulkan_side_of(step, &step->primitive.conv.window, 1)};
    ab_vulkan_draft draft =
        ab_vulkan_draft_of(step, (ab_vulkan_variant){AB_SHADER_IM2ROW, .dtype = x->dtype}, &vectors);
    ab_vulkan_follow(&draft, 0, (int64_t[AB_MAX_RANK]){x->strides[0], x->strides[1]});
    return AB_VULKAN_ADD(selector, &draft, &params);
}
