// Shader selection for attention.
#include "backends/vulkan/select/selector.h"
#include "backends/vulkan/select/tiling.h"

// Sets an operand's strides. Its axes are batch, position and head, while the frame's are batch, head and
// query. A packed operand has one row for all the sequences, so only the offsets move along that.
static void follow_heads(ab_vulkan_draft *draft, int binding, const ab_layout *layout, bool by_query) {
    int64_t batch_stride = layout->dims[0] > 1 ? layout->strides[0] : 0;
    ab_vulkan_follow(
        draft, binding,
        (int64_t[AB_MAX_RANK]){batch_stride, layout->strides[2], by_query ? layout->strides[1] : 0});
}

static ab_vulkan_variant attention_variant(const ab_vulkan_selector *selector, ab_dtype dtype, int64_t head,
                                           int64_t keys) {
    enum { NARROW_HEAD = 16, FEW_KEYS = 32 };
    ab_vulkan_variant variant = {.kernel = AB_SHADER_ATTENTION, .dtype = dtype};
    while (AB_NARROWEST_HEAD << variant.form < head)
        variant.form++;
    // With so narrow a head and so few keys, the matrix units would save nothing, and would round the
    // weights.
    bool is_tiny = head < NARROW_HEAD && keys <= FEW_KEYS && !selector->base.options.reproducible;
    if (ab_vulkan_has_matrix_units(selector, dtype) && !is_tiny) {
        variant.kernel = AB_SHADER_ATTENTION_COOPERATIVE;
        variant.tiling = ab_vulkan_attention_tiling(&selector->vk->chip);
        variant.threads =
            variant.tiling.bands * variant.tiling.strips * selector->vk->chip.matrices.subgroup_size;
    }
    return variant;
}

ab_status ab_vulkan_select_attention(ab_vulkan_selector *selector, const ab_step *step) {
    ab_step vectorized = *step;
    AB_TRY(ab_gpu_vectorize_attention(&selector->base, &vectorized));
    const ab_layout *q = &vectorized.inputs[AB_ATTENTION_Q].layout,
                    *k = &vectorized.inputs[AB_ATTENTION_K].layout;
    const ab_layout *v = &vectorized.inputs[AB_ATTENTION_V].layout,
                    *mask = &step->inputs[AB_ATTENTION_MASK].layout;
    const ab_layout *keep = &step->inputs[AB_ATTENTION_KEEP].layout;
    const ab_attention_params *given = &step->primitive.attention;
    ab_vulkan_variant variant =
        attention_variant(selector, q->dtype, ab_max(k->dims[3], v->dims[3]), k->dims[1]);
    ab_score_dims scores = ab_score_dims_of(step);
    int64_t most_queries = ab_min(scores.queries, q->dims[1]), most_keys = ab_min(scores.keys, k->dims[1]);
    ab_layout queries =
        ab_layout_dense(q->dtype, 3, (int64_t[]){scores.sequences, scores.heads, most_queries});
    ab_vulkan_draft draft = ab_vulkan_draft_of(&vectorized, variant, &queries);
    follow_heads(&draft, AB_ATTENTION_Q, q, true);
    follow_heads(&draft, AB_ATTENTION_K, k, false);
    follow_heads(&draft, AB_ATTENTION_V, v, false);
    follow_heads(&draft, AB_BINDING_OUTPUT, &step->output.layout, true);
    ab_vulkan_follow(&draft, AB_ATTENTION_MASK, mask->strides);
    ab_vulkan_follow(&draft, AB_ATTENTION_KEEP, keep->strides);
    draft.groups = scores.sequences * scores.heads *
                   ab_ceil_div(most_queries, variant.tiling.rows ? variant.tiling.rows : AB_PLAIN_QUERIES);
    draft.iterations = 2 * most_keys;
    ab_vulkan_attention params = {.keys = (int)most_keys,
                                  .key_vectors = ab_vulkan_row_vectors(k),
                                  .value_width = (int)v->dims[3],
                                  .value_vectors = ab_vulkan_row_vectors(v),
                                  .query_pitch = (int)q->strides[1],
                                  .key_pitch = (int)k->strides[1],
                                  .value_pitch = (int)v->strides[1],
                                  .output_pitch = (int)step->output.layout.strides[1],
                                  .mask_pitch = (int)mask->strides[3],
                                  .keep_pitch = (int)keep->strides[3],
                                  .group_size = (int)(q->dims[2] / k->dims[2]),
                                  .guard = (int)given->guard,
                                  .in_vectors = ab_vulkan_runs_in_vectors(step, AB_MAX_INPUTS),
                                  .scale = given->scale,
                                  .fill = given->fill};
    return AB_VULKAN_ADD(selector, &draft, &params);
}
