#include "backends/gpu/grouped_conv.h"

#include <string.h>

#include "backends/gpu/vectors.h"
#include "base/checked.h"

enum {
    TILE_COLUMNS = 32, // of the narrowest GEMM tile
    MOST_MERGED = 64,  // bounds how many times the weights grow
};

int64_t ab_gpu_merged_groups(const ab_primitive *primitive, const ab_layout *weights) {
    if (primitive->kind != AB_CONV || primitive->conv.groups == 1 ||
        ab_primitive_needs_strict_math(primitive))
        return 0;
    int64_t groups = primitive->conv.groups, outputs = weights->dims[0] / groups, inputs = weights->dims[3];
    if (inputs * outputs <= 1) // depthwise
        return 0;
    int64_t best = 0;
    for (int64_t merged = 1; merged <= ab_min(groups, MOST_MERGED); merged++) {
        bool has_whole_vectors = merged == groups || merged * inputs % ab_vector_width(weights->dtype) == 0;
        if (groups % merged == 0 && has_whole_vectors && (best == 0 || merged * outputs <= TILE_COLUMNS))
            best = merged;
    }
    return best;
}

// The channels are padded only if all the groups have merged.
static ab_layout packed_form(const ab_layout *weights, int64_t merged) {
    const int64_t *dims = weights->dims,
                  channels = ab_round_up(merged * dims[3], ab_vector_width(weights->dtype));
    return ab_layout_dense(weights->dtype, 4, (int64_t[]){dims[0], dims[1], dims[2], channels});
}

size_t ab_gpu_merged_weights_size(const ab_primitive *conv, const ab_layout *weights) {
    ab_layout form = packed_form(weights, ab_gpu_merged_groups(conv, weights));
    return (size_t)ab_layout_elements(&form) * ab_dtype_size(form.dtype);
}

void ab_gpu_pack_merged_groups(const ab_primitive *conv, const ab_layout *weights, const void *data,
                               void *packed) {
    const int64_t merged = ab_gpu_merged_groups(conv, weights), pitch = packed_form(weights, merged).dims[3];
    const int64_t size = (int64_t)ab_dtype_size(weights->dtype), inputs = weights->dims[3];
    const int64_t group_taps = ab_layout_elements(weights) / inputs / conv->conv.groups;
    memset(packed, 0, ab_gpu_merged_weights_size(conv, weights));
    for (int64_t tap = 0; tap < group_taps * conv->conv.groups; tap++) {
        const char *from = (const char *)data + ab_layout_offset(weights, 3, tap) * size;
        char *to = (char *)packed + (tap * pitch + tap / group_taps % ab_max(merged, 1) * inputs) * size;
        for (int64_t i = 0; i < inputs; i++)
            memcpy(to + i * size, from + i * weights->strides[3] * size, (size_t)size);
    }
}

ab_gpu_filters ab_gpu_filters_of(const ab_step *step) {
    const ab_operand *weights = &step->inputs[AB_CONV_WEIGHTS];
    if (!weights->packed)
        return (ab_gpu_filters){weights->layout, 1};
    const int64_t merged = ab_max(ab_gpu_merged_groups(&step->primitive, &weights->layout), 1);
    return (ab_gpu_filters){packed_form(&weights->layout, merged), merged};
}

void ab_gpu_merge_groups(ab_step *step) {
    const ab_gpu_filters filters = ab_gpu_filters_of(step);
    step->inputs[AB_CONV_WEIGHTS].layout = filters.layout;
    step->primitive.conv.groups /= (int32_t)filters.merged;
}
