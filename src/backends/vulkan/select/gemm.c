// Shader selection for matmuls, also by quantised weights, and for convolution as an implicit GEMM.
#include "backends/vulkan/select/selector.h"
#include "backends/vulkan/select/tiling.h"

enum {
    SKINNY = 8,        // with this few rows or columns, a tile would be mostly empty
    USUAL_SIDE = 1024, // stands for a count of rows or columns under `reproducible`
};

// Starts a dispatch whose frame is the output's rows, along which A and B have the given strides. The axes
// are coalesced except for a convolution, which needs each pixel's coordinates.
static ab_vulkan_draft draft_over_rows(const ab_step *step, const int64_t *a_strides,
                                       const int64_t *b_strides, int form) {
    const ab_layout *output = &step->output.layout;
    const int bindings[] = {AB_MATMUL_A, AB_MATMUL_B, AB_MATMUL_RESIDUAL};
    const int64_t *strides[] = {a_strides, b_strides, step->inputs[AB_MATMUL_RESIDUAL].layout.strides};
    ab_layout rows[AB_COUNT_OF(bindings)];
    for (size_t i = 0; i < AB_COUNT_OF(rows); i++)
        rows[i] = ab_vulkan_rows_of(output, strides[i]);
    if (form != AB_GEMM_CONVOLUTION)
        ab_layouts_coalesce(rows, AB_COUNT_OF(rows));
    ab_vulkan_draft draft =
        ab_vulkan_draft_of(step, (ab_vulkan_variant){.dtype = output->dtype, .form = form}, rows);
    for (size_t i = 0; i < AB_COUNT_OF(rows); i++)
        ab_vulkan_follow(&draft, bindings[i], rows[i].strides);
    return draft;
}

// Vulkan lets each shader fuse and round in its own way, so under `reproducible` the choice ignores the row
// count. It ignores the columns too unless they are those of weights, since they may be a padded length.
static void choose_kernel(const ab_vulkan_selector *selector, const ab_step *step, ab_vulkan_gemm_size size,
                          ab_vulkan_variant *variant) {
    if (selector->base.options.reproducible) {
        size.matrices = 1, size.rows = USUAL_SIDE;
        if (step->primitive.kind == AB_MATMUL && !step->inputs[AB_MATMUL_B].packed)
            size.columns = USUAL_SIDE;
    }
    if (size.columns > SKINNY && ab_vulkan_has_matrix_units(selector, variant->dtype)) {
        variant->kernel = AB_SHADER_GEMM_COOPERATIVE;
        variant->tiling = ab_vulkan_choose_tiling(&selector->vk->chip, size);
    } else {
        variant->kernel =
            size.columns <= SKINNY || size.rows <= SKINNY ? AB_SHADER_GEMM_SKINNY : AB_SHADER_GEMM_TILED;
    }
}

static ab_status add_gemm(ab_vulkan_selector *selector, ab_vulkan_draft *draft, ab_vulkan_gemm *params) {
    ab_vulkan_gemm_size size = {draft->count / params->rows, params->rows, params->columns,
                                draft->variant.form == AB_GEMM_CONVOLUTION};
    choose_kernel(selector, draft->step, size, &draft->variant);
    params->in_vectors = ab_vulkan_runs_in_vectors(draft->step, AB_MATMUL_BIAS);
    if (draft->variant.kernel == AB_SHADER_GEMM_SKINNY) {
        draft->groups = ab_ceil_div(draft->count * size.columns, AB_GROUP);
        draft->iterations = params->vectors;
    } else {
        ab_vulkan_tiling tiling = draft->variant.tiling;
        if (draft->variant.kernel == AB_SHADER_GEMM_TILED)
            tiling.rows = tiling.columns = AB_TILE;
        draft->groups = ab_vulkan_count_tiles(size, tiling);
        draft->iterations = 3 * (int64_t)params->vectors + (int64_t)AB_TILE * 2 * (1 + AB_MAX_RANK);
    }
    return AB_VULKAN_ADD(selector, draft, params);
}

ab_status ab_vulkan_select_matmul(ab_vulkan_selector *selector, const ab_step *step) {
    ab_step vectorized = *step;
    AB_TRY(ab_gpu_vectorize_gemm(&selector->base, &vectorized));
    const ab_layout *a = &vectorized.inputs[AB_MATMUL_A].layout;
    ab_layout b = vectorized.inputs[AB_MATMUL_B].layout;
    int row_axis = a->rank - 2;
    ab_vulkan_gemm params = {.rows = (int)a->dims[row_axis],
                             .columns = (int)b.dims[row_axis],
                             .vectors = ab_vulkan_row_vectors(a),
                             .b_pitch = (int)b.strides[row_axis],
                             .epilogue = ab_vulkan_epilogue_of(step),
                             .scale = step->primitive.matmul.scale};
    b.strides[row_axis] = 0;
    ab_vulkan_draft draft = draft_over_rows(&vectorized, a->strides, b.strides, AB_GEMM_PLAIN);
    return add_gemm(selector, &draft, &params);
}

ab_status ab_vulkan_select_weight_only_matmul(ab_vulkan_selector *selector, const ab_step *step) {
    ab_step vectorized = *step;
    AB_TRY(ab_gpu_vectorize(&selector->base, &vectorized.inputs[AB_MATMUL_A]));
    const ab_layout *a = &vectorized.inputs[AB_MATMUL_A].layout, *b = &step->inputs[AB_MATMUL_B].layout;
    ab_vulkan_draft draft =
        draft_over_rows(&vectorized, a->strides, (int64_t[AB_MAX_RANK]){0}, AB_GEMM_WEIGHT_ONLY);
    ab_vulkan_gemm params = {.rows = (int)draft.count,
                             .columns = (int)b->dims[1],
                             .vectors = ab_vulkan_row_vectors(a),
                             .b_pitch = (int)b->strides[1],
                             .epilogue = ab_vulkan_epilogue_of(step),
                             .scale = 1,
                             .depth = (int)ab_layout_last_dim(a),
                             .bits = step->primitive.weight_only.bits,
                             .block = step->primitive.weight_only.block,
                             .b_step = (int)b->strides[0]};
    return add_gemm(selector, &draft, &params);
}

ab_status ab_vulkan_select_conv(ab_vulkan_selector *selector, const ab_step *step) {
    const ab_conv_params *conv = &step->primitive.conv;
    if (conv->groups != 1)
        return ab_vulkan_select_grouped_conv(selector, step);
    ab_step vectorized = *step;
    AB_TRY(ab_gpu_vectorize_gemm(&selector->base, &vectorized));
    const ab_layout *x = &vectorized.inputs[AB_CONV_X].layout;
    // The convolution shader moves within an image by itself, so it needs only the stride between images.
    ab_layout pixels = {.strides = {x->strides[0]}};
    int form = ab_gpu_is_pointwise(&vectorized, &pixels) ? AB_GEMM_PLAIN : AB_GEMM_CONVOLUTION;
    ab_vulkan_draft draft = draft_over_rows(&vectorized, pixels.strides, (int64_t[AB_MAX_RANK]){0}, form);
    ab_vulkan_gemm params = {
        .rows = (int)draft.count,
        .columns = (int)step->output.layout.dims[3],
        .vectors = (int)((int64_t)ab_vulkan_row_vectors(x) * conv->window.size[0] * conv->window.size[1]),
        .b_pitch = (int)vectorized.inputs[AB_CONV_WEIGHTS].layout.strides[0],
        .epilogue = ab_vulkan_epilogue_of(step),
        .scale = 1,
        .pixel_vectors = ab_vulkan_row_vectors(x),
        .down = ab_vulkan_side_of(&vectorized, &conv->window, 0),
        .across = ab_vulkan_side_of(&vectorized, &conv->window, 1)};
    return add_gemm(selector, &draft, &params);
}
