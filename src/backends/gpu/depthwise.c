#include "backends/gpu/depthwise.h"

#include "backends/gpu/operands.h"
#include "backends/gpu/weights.h"

bool ab_gpu_is_depthwise(const ab_primitive *primitive, const ab_layout *weights) {
    return primitive->kind == AB_CONV && primitive->conv.groups > 1 &&
           weights->dims[0] == primitive->conv.groups && weights->dims[3] == 1;
}

// Views filters [C, KH, KW, 1] as a row of channels for each tap.
static ab_layout by_tap(const ab_layout *filters) {
    const int64_t *dims = filters->dims, *strides = filters->strides;
    return (ab_layout){
        filters->dtype, 4, {1, dims[1], dims[2], dims[0]}, {0, strides[1], strides[2], strides[0]}};
}

size_t ab_gpu_depthwise_weights_size(const ab_layout *weights) {
    const ab_layout rows = by_tap(weights);
    return ab_weight_rows_size(&(ab_primitive){AB_CONV, .conv.groups = 1}, AB_CONV_WEIGHTS, &rows);
}

void ab_gpu_pack_depthwise(const ab_layout *weights, const void *data, void *packed) {
    const ab_layout rows = by_tap(weights);
    ab_weight_rows_write(AB_CONV, &rows, data, packed);
}

ab_status ab_gpu_vectorize_depthwise(ab_gpu_selector *selector, ab_step *step) {
    AB_TRY(ab_gpu_vectorize(selector, &step->inputs[AB_CONV_X]));
    ab_operand *weights = &step->inputs[AB_CONV_WEIGHTS];
    weights->layout = by_tap(&weights->layout);
    *weights = ab_weight_rows(AB_CONV, weights);
    const ab_layout rows = weights->layout;
    const int64_t tap_stride = weights->packed ? rows.dims[3] : 1;
    weights->layout = (ab_layout){
        rows.dtype, 2, {rows.dims[1] * rows.dims[2], rows.dims[3]}, {tap_stride, rows.strides[3]}};
    return ab_gpu_vectorize(selector, weights);
}
