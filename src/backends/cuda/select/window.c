// Kernel selection for pooling, direct convolution and im2row.
#include "backends/cuda/select/selector.h"
#include "backends/gpu/grouped_conv.h"

static ab_window_args describe(const ab_step *step, const ab_window *window) {
    const ab_layout *x = &step->inputs[0].layout, *output = &step->output.layout;
    return (ab_window_args){.count = ab_layout_elements(output),
                            .height = x->dims[1],
                            .width = x->dims[2],
                            .channels = output->dims[3],
                            .out_height = output->dims[1],
                            .out_width = output->dims[2],
                            .x = ab_cuda_strides(x),
                            .window = *window};
}

static ab_status add_window(ab_cuda_selector *selector, const ab_step *step, ab_cuda_kernel kernel,
                            int64_t threads, const ab_window_args *args) {
    ab_cuda_call call = ab_cuda_call_of(step, kernel, threads, AB_CUDA_BLOCK);
    call.args.window = *args;
    return ab_cuda_add_call(selector, &call);
}

ab_status ab_cuda_select_pool(ab_cuda_selector *selector, const ab_step *step) {
    ab_window_args args = describe(step, &step->primitive.pool.window);
    const ab_dtype dtype = step->output.layout.dtype;
    args.count = args.count / args.channels *
                 ab_ceil_div(args.channels, dtype == AB_UINT8 ? AB_VECTOR_BYTES : AB_VEC8);
    args.pooling = step->primitive.pool.pooling;
    return add_window(selector, step,
                      dtype == AB_UINT8 ? AB_KERNEL_pool_u8 : ab_cuda_typed_kernel(AB_KERNEL_pool_f32, dtype),
                      args.count, &args);
}

static ab_status add_direct_conv(ab_cuda_selector *selector, const ab_step *step,
                                 ab_cuda_kernel float32_kernel, int results_per_thread) {
    const ab_conv_params *conv = &step->primitive.conv;
    const ab_gpu_filters filters = ab_gpu_filters_of(step);
    ab_window_args args = describe(step, &conv->window);
    args.group_in = step->inputs[AB_CONV_X].layout.dims[3] / conv->groups;
    args.group_out = args.channels / conv->groups;
    args.tap_pitch = filters.layout.dims[3];
    args.merged = filters.merged;
    args.activation = ab_cuda_activation_form(ab_epilogue_of(&step->primitive));
    return add_window(selector, step, ab_cuda_typed_kernel(float32_kernel, step->output.layout.dtype),
                      ab_ceil_div(args.count, results_per_thread), &args);
}

ab_status ab_cuda_select_direct_conv(ab_cuda_selector *selector, const ab_step *step) {
    return add_direct_conv(selector, step, AB_KERNEL_grouped_conv_f32, 1);
}

ab_status ab_cuda_select_merged_groups_repair(ab_cuda_selector *selector, const ab_step *step) {
    return add_direct_conv(selector, step, AB_KERNEL_repair_merged_groups_f32, AB_VEC8);
}

ab_status ab_cuda_select_im2row(ab_cuda_selector *selector, const ab_step *step) {
    const ab_layout *x = &step->inputs[0].layout, *wide = &step->output.layout;
    const int64_t vector = ab_vector_width(wide->dtype), vectors = ab_layout_elements(wide) / vector;
    AB_TRY(ab_cuda_check_count(vectors, "16-byte units in an operand"));
    ab_cuda_call call = ab_cuda_call_of(step, AB_KERNEL_im2row, vectors, AB_CUDA_BLOCK);
    call.args.im2row = (ab_im2row_args){.vectors = vectors,
                                        .width = x->dims[2],
                                        .element_bytes = (int32_t)ab_dtype_size(wide->dtype),
                                        .height = ab_cuda_divisor(wide->dims[1]),
                                        .out_width = ab_cuda_divisor(wide->dims[2]),
                                        .pixel_vectors = ab_cuda_divisor(wide->dims[3] / vector),
                                        .channels = ab_cuda_divisor(x->dims[3]),
                                        .x = ab_cuda_strides(x),
                                        .window = step->primitive.conv.window};
    return ab_cuda_add_call(selector, &call);
}
