// Shader selection for matmuls, also by quantised weights, and for convolution as an implicit GEMM.
#include <string.h>

#include "backends/gpu/depthwise.h"
#include "backends/gpu/grouped_conv.h"
#include "backends/gpu/small_channel_conv.h"
#include "backends/vulkan/select/selector.h"
#include "backends/vulkan/select/tiling.h"

enum {
    SKINNY = 8, // with this few rows or columns, a tile would be mostly empty
    // This counts vectors. A tile's threads share a longer sum, which pays unless the results are many.
    SHORT_SUM = 16,
    BUSY_THREADS = 1024, // on a multiprocessor
    USUAL_SIDE = 1024,   // stands for a count of rows or columns under `reproducible`
};

// The operands whose strides along the rows a GEMM's frame has.
enum { OF_A, OF_B, OF_RESIDUAL, OF_OUTPUT, FOLLOWED };

// The output's rows, with the strides of the residual and the output, and these for the factors.
static void describe_rows(const ab_step *step, const int64_t *a_strides, const int64_t *b_strides,
                          ab_layout rows[FOLLOWED]) {
    const int64_t *strides[] = {a_strides, b_strides, step->inputs[AB_MATMUL_RESIDUAL].layout.strides,
                                step->output.layout.strides};
    for (int i = 0; i < FOLLOWED; i++)
        rows[i] = ab_vulkan_rows_of(&step->output.layout, strides[i]);
}

// Vulkan lets each shader fuse and round in its own way, so under `reproducible` the choice ignores the row
// count. It ignores the columns and K too unless they are those of weights, since they may be a padded
// length.
static void choose_kernel(const ab_vulkan_selector *selector, const ab_step *step, ab_vulkan_gemm_size size,
                          int64_t vectors, ab_vulkan_variant *variant) {
    const ab_vulkan_chip *chip = &selector->vk->chip;
    if (selector->base.options.reproducible) {
        size.matrices = 1, size.rows = USUAL_SIDE;
        if (step->primitive.kind == AB_MATMUL && !step->inputs[AB_MATMUL_B].packed)
            size.columns = USUAL_SIDE;
    }
    bool is_busy = size.matrices * size.rows * size.columns >= (int64_t)BUSY_THREADS * chip->multiprocessors;
    if (ab_min(size.rows, size.columns) <= SKINNY &&
        (vectors <= SHORT_SUM || (is_busy && size.columns <= SKINNY))) {
        variant->kernel = AB_SHADER_GEMM_SKINNY;
        return;
    }
    variant->kernel = ab_vulkan_has_matrix_units(selector, variant->dtype) ? AB_SHADER_GEMM_COOPERATIVE
                                                                           : AB_SHADER_GEMM_TILED;
    ab_vulkan_choose_tiling(chip, size, variant);
}

// The axes of `rows` are coalesced except for a convolution, which needs each pixel's coordinates.
static ab_status add_gemm(ab_vulkan_selector *selector, const ab_step *step, int form,
                          ab_layout rows[FOLLOWED], ab_vulkan_gemm *params) {
    static const int bindings[] = {AB_MATMUL_A, AB_MATMUL_B, AB_MATMUL_RESIDUAL, AB_BINDING_OUTPUT};
    if (form != AB_GEMM_CONVOLUTION)
        ab_layouts_coalesce(rows, FOLLOWED);
    ab_vulkan_draft draft =
        ab_vulkan_draft_of(step, (ab_vulkan_variant){.dtype = step->output.layout.dtype, .form = form}, rows);
    for (int i = 0; i < FOLLOWED; i++)
        ab_vulkan_follow(&draft, bindings[i], rows[i].strides);
    params->epilogue = ab_vulkan_epilogue_of(step);
    params->output_pitch = (int)ab_layout_last_dim(&step->output.layout);
    params->in_vectors = params->columns % AB_RUN == 0 && ab_vulkan_runs_in_vectors(step, AB_MATMUL_BIAS);
    const ab_vulkan_gemm_size size = {draft.count / params->rows, params->rows, params->columns,
                                      form == AB_GEMM_CONVOLUTION,
                                      ab_primitive_needs_strict_math(&step->primitive)};
    choose_kernel(selector, step, size, params->vectors, &draft.variant);
    if (draft.variant.kernel == AB_SHADER_GEMM_SKINNY) {
        draft.groups = ab_ceil_div(draft.count * size.columns, AB_GROUP);
        draft.iterations = params->vectors;
    } else {
        draft.groups = ab_vulkan_count_tiles(size, draft.variant.tiling);
        draft.iterations = ab_ceil_div(params->vectors, draft.variant.tiling.step);
    }
    return AB_VULKAN_ADD(selector, &draft, params);
}

// `step` has K-major, vectorized factors, whose leading axes are alike.
static ab_status add_matmul(ab_vulkan_selector *selector, const ab_step *step, int form,
                            ab_vulkan_gemm params) {
    const ab_layout *a = &step->inputs[AB_MATMUL_A].layout;
    ab_layout b = step->inputs[AB_MATMUL_B].layout, rows[FOLLOWED];
    const int row_axis = a->rank - 2;
    params.rows = (int)a->dims[row_axis];
    params.columns = (int)b.dims[row_axis];
    params.vectors = ab_vulkan_row_vectors(a);
    params.b_pitch = (int)b.strides[row_axis];
    b.strides[row_axis] = 0;
    describe_rows(step, a->strides, b.strides, rows);
    return add_gemm(selector, step, form, rows, &params);
}

ab_status ab_vulkan_select_matmul(ab_vulkan_selector *selector, const ab_step *given) {
    ab_step step = *given;
    AB_TRY(ab_gpu_vectorize_gemm(&selector->base, &step));
    const ab_weight_only_params *narrow = &step.primitive.weight_only;
    return step.primitive.kind == AB_MATMUL
               ? add_matmul(selector, &step, AB_GEMM_PLAIN,
                            (ab_vulkan_gemm){.scale = step.primitive.matmul.scale})
               : add_matmul(selector, &step, AB_GEMM_WEIGHT_ONLY,
                            (ab_vulkan_gemm){.scale = 1, .bits = narrow->bits, .block = narrow->block});
}

// Puts an axis of groups before the others, along which each operand has this stride.
static void add_groups(ab_layout rows[FOLLOWED], int64_t groups, const int64_t strides[FOLLOWED]) {
    for (int i = 0; i < FOLLOWED; i++) {
        memmove(rows[i].dims + 1, rows[i].dims, (size_t)rows[i].rank * sizeof(int64_t));
        memmove(rows[i].strides + 1, rows[i].strides, (size_t)rows[i].rank++ * sizeof(int64_t));
        rows[i].dims[0] = groups;
        rows[i].strides[0] = strides[i];
    }
}

// With several groups, each must have whole vectors of the input's channels.
static ab_status select_implicit_gemm(ab_vulkan_selector *selector, ab_step *step) {
    AB_TRY(ab_gpu_vectorize_gemm(&selector->base, step));
    const ab_conv_params *conv = &step->primitive.conv;
    const ab_layout *x = &step->inputs[AB_CONV_X].layout, *output = &step->output.layout;
    const int pixel_vectors = ab_vulkan_row_vectors(x) / conv->groups,
              columns = (int)output->dims[3] / conv->groups;
    ab_vulkan_gemm params = {.rows = (int)(ab_layout_elements(output) / output->dims[3]),
                             .columns = columns,
                             .vectors =
                                 (int)((int64_t)pixel_vectors * conv->window.size[0] * conv->window.size[1]),
                             .b_pitch = (int)step->inputs[AB_CONV_WEIGHTS].layout.strides[0],
                             .bias_pitch = columns,
                             .scale = 1,
                             .pixel_vectors = pixel_vectors,
                             .down = ab_vulkan_side_of(step, &conv->window, 0),
                             .across = ab_vulkan_side_of(step, &conv->window, 1)};
    // The convolution shader moves within an image by itself, so it needs only the stride between images.
    ab_layout pixels = {.strides = {x->strides[0]}}, rows[FOLLOWED];
    int form = ab_gpu_is_pointwise(step, &pixels) ? AB_GEMM_PLAIN : AB_GEMM_CONVOLUTION;
    describe_rows(step, pixels.strides, (int64_t[AB_MAX_RANK]){0}, rows);
    if (conv->groups > 1)
        add_groups(
            rows, conv->groups,
            (int64_t[]){x->dims[3] / conv->groups, (int64_t)columns * params.b_pitch, columns, columns});
    return add_gemm(selector, step, form, rows, &params);
}

ab_status ab_vulkan_select_conv(ab_vulkan_selector *selector, const ab_step *given) {
    ab_step step = *given;
    const ab_operand *weights = &step.inputs[AB_CONV_WEIGHTS];
    if (ab_gpu_is_depthwise(&step.primitive, &weights->layout))
        return ab_vulkan_select_depthwise(selector, given);
    if (weights->packed && step.primitive.conv.groups > 1)
        ab_gpu_merge_groups(&step);
    if (weights->packed && ab_gpu_is_small_channel_conv(&given->primitive, &weights->layout)) {
        const ab_step im2row = ab_gpu_split_off_im2row(&selector->base, &step);
        AB_TRY(ab_vulkan_select_im2row(selector, &im2row));
    }
    if (step.primitive.conv.groups > 1 &&
        ab_layout_last_dim(&weights->layout) % ab_vector_width(weights->layout.dtype) != 0)
        return ab_vulkan_select_grouped_conv(selector, given);
    AB_TRY(select_implicit_gemm(selector, &step));
    return step.primitive.conv.groups < given->primitive.conv.groups
               ? ab_vulkan_select_merged_groups_repair(selector, given)
               : AB_OK;
}
