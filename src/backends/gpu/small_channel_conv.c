#include "backends/gpu/small_channel_conv.h"

#include <string.h>

#include "base/checked.h"

enum { WIDEST_WINDOW = 32 }; // bounds how many times an image grows in scratch memory

bool ab_gpu_is_small_channel_conv(const ab_primitive *primitive, const ab_layout *weights) {
    if (primitive->kind != AB_CONV || primitive->conv.groups != 1)
        return false;
    int64_t taps = weights->dims[2], channels = weights->dims[3];
    return taps > 1 && taps <= WIDEST_WINDOW && channels > 0 &&
           2 * channels <= ab_vector_width(weights->dtype);
}

ab_layout ab_gpu_im2row_weights(const ab_layout *weights) {
    const int64_t *dims = weights->dims;
    int64_t width = ab_round_up(dims[2] * dims[3], ab_vector_width(weights->dtype));
    return ab_layout_dense(weights->dtype, 4, (int64_t[]){dims[0], dims[1], 1, width});
}

void ab_gpu_pack_im2row(const ab_layout *weights, const void *data, void *packed) {
    ab_layout form = ab_gpu_im2row_weights(weights);
    int64_t size = (int64_t)ab_dtype_size(form.dtype), width = weights->dims[2] * weights->dims[3];
    memset(packed, 0, (size_t)(ab_layout_elements(&form) * size));
    for (int64_t i = 0; i < ab_layout_elements(weights); i++)
        memcpy((char *)packed + (i / width * form.dims[3] + i % width) * size,
               (const char *)data + ab_layout_offset(weights, weights->rank, i) * size, (size_t)size);
}

ab_step ab_gpu_split_off_im2row(ab_gpu_selector *selector, ab_step *conv) {
    ab_operand *x = &conv->inputs[AB_CONV_X];
    ab_layout *weights = &conv->inputs[AB_CONV_WEIGHTS].layout;
    ab_window *window = &conv->primitive.conv.window;
    *weights = ab_gpu_im2row_weights(weights);
    const int64_t wide[] = {x->layout.dims[0], x->layout.dims[1], conv->output.layout.dims[2],
                            weights->dims[3]};
    const ab_step im2row = {
        conv->primitive, {*x}, .output = ab_gpu_scratch(selector, weights->dtype, 4, wide)};
    *x = im2row.output;
    window->size[1] = window->stride[1] = window->dilation[1] = 1;
    window->pad_before[1] = window->pad_after[1] = 0;
    return im2row;
}
