#include "backends/cuda/select/strided_matmul.h"

enum { MOST_THREADS_FOR_EACH_SM = 512 };

static int64_t depth_of(const ab_step *step) {
    return ab_layout_last_dim(&step->inputs[AB_MATMUL_A].layout);
}

static int64_t count_lanes(int64_t depth) {
    return ab_cuda_power_of_two(ab_ceil_div(depth, AB_STRIDED_TERMS));
}

// The answer depends on the batch, so a reproducible program never takes this kernel.
bool ab_cuda_suits_strided_matmul(const ab_cuda_selector *selector, const ab_step *step) {
    const ab_operand *inputs = step->inputs;
    const int64_t most_threads = (int64_t)selector->chip.multiprocessors * MOST_THREADS_FOR_EACH_SM;
    return !selector->base.options.reproducible && !inputs[AB_MATMUL_B].packed &&
           !ab_operand_present(&inputs[AB_MATMUL_BIAS]) && !ab_operand_present(&inputs[AB_MATMUL_RESIDUAL]) &&
           step->primitive.matmul.epilogue.activation == AB_ACTIVATION_NONE &&
           depth_of(step) <= (int64_t)AB_WARP * AB_STRIDED_TERMS &&
           ab_layout_elements(&step->output.layout) <= most_threads / count_lanes(depth_of(step));
}

ab_status ab_cuda_select_strided_matmul(ab_cuda_selector *selector, const ab_step *step) {
    const ab_layout *output = &step->output.layout;
    const int rows = output->rank - 2, columns = output->rank - 1;
    ab_strided_matmul_args args = {.outputs = (int32_t)ab_layout_elements(output),
                                   .depth = (int32_t)depth_of(step),
                                   .lanes = (int32_t)count_lanes(depth_of(step)),
                                   .scale = step->primitive.matmul.scale,
                                   .dtype = output->dtype,
                                   .axes = ab_cuda_axes(output, output->rank),
                                   .a = ab_cuda_strides(&step->inputs[AB_MATMUL_A].layout),
                                   .b = ab_cuda_strides(&step->inputs[AB_MATMUL_B].layout)};
    args.a_step = args.a.along[columns];
    args.b_step = args.b.along[rows];
    args.a.along[columns] = args.b.along[rows] = 0;
    ab_cuda_call call = ab_cuda_call_of(step, AB_KERNEL_strided_matmul, (int64_t)args.outputs * args.lanes,
                                        AB_STRIDED_THREADS);
    call.args.strided_matmul = args;
    return ab_cuda_add_call(selector, &call);
}
