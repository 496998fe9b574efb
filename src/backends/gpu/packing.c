#include "backends/gpu/packing.h"

#include "backends/gpu/depthwise.h"
#include "backends/gpu/grouped_conv.h"
#include "backends/gpu/small_channel_conv.h"
#include "backends/gpu/weights.h"

size_t ab_gpu_packed_size(const ab_primitive *primitive, int input, const ab_layout *layout,
                          bool is_depthwise) {
    if (input != AB_MATMUL_B)
        return 0;
    if (ab_gpu_merged_groups(primitive, layout) > 0)
        return ab_gpu_merged_weights_size(primitive, layout);
    if (is_depthwise)
        return ab_gpu_depthwise_weights_size(layout);
    const ab_layout form =
        ab_gpu_is_small_channel_conv(primitive, layout) ? ab_gpu_im2row_weights(layout) : *layout;
    return ab_weight_rows_size(primitive, input, &form);
}

void ab_gpu_pack(const ab_primitive *primitive, const ab_layout *layout, bool is_depthwise, const void *data,
                 void *packed) {
    if (ab_gpu_merged_groups(primitive, layout) > 0)
        ab_gpu_pack_merged_groups(primitive, layout, data, packed);
    else if (is_depthwise)
        ab_gpu_pack_depthwise(layout, data, packed);
    else if (ab_gpu_is_small_channel_conv(primitive, layout))
        ab_gpu_pack_im2row(layout, data, packed);
    else
        ab_weight_rows_write(primitive->kind, layout, data, packed);
}
