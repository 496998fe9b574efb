// Shader selection for norm and softmax. How threads share a row depends on its width alone, so a row's bits
// do not depend on the batch.
#include "backends/gpu/reduction.h"
#include "backends/vulkan/select/selector.h"

static ab_vulkan_draft draft_of_rows(const ab_step *step) {
    const ab_layout *output = &step->output.layout;
    const int bindings[] = {AB_NORM_X, AB_NORM_RESIDUAL};
    ab_layout rows[AB_COUNT_OF(bindings)];
    for (size_t i = 0; i < AB_COUNT_OF(rows); i++)
        rows[i] = ab_vulkan_rows_of(output, step->inputs[bindings[i]].layout.strides);
    ab_layouts_coalesce(rows, AB_COUNT_OF(rows));
    ab_vulkan_variant variant = {
        .kernel = AB_SHADER_ROWWISE, .dtype = output->dtype, .form = AB_ROWS_SOFTMAX};
    ab_vulkan_draft draft = ab_vulkan_draft_of(step, variant, rows);
    for (size_t i = 0; i < AB_COUNT_OF(rows); i++)
        ab_vulkan_follow(&draft, bindings[i], rows[i].strides);
    return draft;
}

ab_status ab_vulkan_select_rowwise(ab_vulkan_selector *selector, const ab_step *step) {
    bool is_norm = step->primitive.kind == AB_NORM;
    int64_t width = ab_layout_last_dim(&step->output.layout);
    ab_vulkan_draft draft = draft_of_rows(step);
    ab_vulkan_rows params = {
        .width = (int)width,
        .parts = ab_gpu_reduction_threads(width, is_norm ? AB_SHORT_RUNS * AB_RUN : AB_RUN, AB_GROUP),
        .in_vectors = ab_vulkan_runs_in_vectors(step, 0)};
    if (is_norm) {
        bool is_short = params.in_vectors && width <= (int64_t)AB_GROUP * AB_SHORT_RUNS * AB_RUN;
        draft.variant.form = is_short ? AB_ROWS_SHORT_NORM : AB_ROWS_NORM;
        params.root_mean_square = step->primitive.norm.root_mean_square;
        params.epsilon = step->primitive.norm.epsilon;
    } else {
        params.logarithm = step->primitive.softmax.logarithm;
    }
    draft.groups = ab_ceil_div(draft.count * params.parts, AB_GROUP);
    draft.iterations = 3 * ab_ceil_div(width, (int64_t)params.parts * AB_RUN);
    return AB_VULKAN_ADD(selector, &draft, &params);
}
