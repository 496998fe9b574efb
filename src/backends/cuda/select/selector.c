#include "backends/cuda/select/selector.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MOST_COUNTED = INT32_MAX - 1023, LARGEST_SPREAD_SHARE = 2 };

ab_cuda_location ab_cuda_locate(const ab_operand *operand) {
    return (ab_cuda_location){ab_operand_present(operand), operand->slot, operand->offset};
}

ab_cuda_call ab_cuda_call_of(const ab_step *step, ab_cuda_kernel kernel, int64_t threads, int block) {
    ab_cuda_call call = {.kernel = kernel, .grid = {ab_ceil_div(threads, block), 1, 1}, .block = {block, 1}};
    memset(&call.args, 0, sizeof call.args);
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        call.inputs[i] = ab_cuda_locate(&step->inputs[i]);
    call.output = ab_cuda_locate(&step->output);
    return call;
}

ab_status ab_cuda_check_count(int64_t count, const char *what) {
    if (count > MOST_COUNTED)
        return AB_FAIL(AB_UNSUPPORTED, "%" PRId64 " %s, and the limit on a GPU is %d", count, what,
                       MOST_COUNTED);
    return AB_OK;
}

static ab_status check_shared_memory(const ab_cuda_chip *chip, const ab_cuda_call *call) {
    if ((int64_t)call->shared_bytes <= ab_cuda_dynamic_shared_limit(chip, call->kernel))
        return AB_OK;
    ab_cuda_image image;
    return AB_FAIL(AB_UNSUPPORTED, "the kernel %s needs %zu bytes of shared memory, and this GPU allows %d",
                   ab_cuda_kernel_name(call->kernel, chip->target, &image),
                   call->shared_bytes + (size_t)chip->static_shared_bytes[call->kernel], chip->shared_bytes);
}

ab_status ab_cuda_add_call(ab_cuda_selector *selector, const ab_cuda_call *call) {
    AB_TRY(ab_cuda_check_count(call->grid[0], "blocks of threads"));
    AB_TRY(check_shared_memory(&selector->chip, call));
    return call->grid[0] == 0 ? AB_OK : AB_ARRAY_PUSH(&selector->program->calls, *call);
}

void ab_cuda_spread_blocks(const ab_cuda_selector *selector, ab_cuda_call *call) {
    const ab_cuda_chip *chip = &selector->chip;
    const int64_t share = ab_ceil_div(call->grid[0] * call->grid[1] * call->grid[2], chip->multiprocessors);
    if (!selector->base.options.is_single_row || !ab_cuda_has_pdl(chip) || share > LARGEST_SPREAD_SHARE)
        return;
    // Each block also has a reserve, so one more than the share no longer fits.
    const int64_t bytes =
        ab_min(chip->shared_bytes / (share + 1), ab_cuda_dynamic_shared_limit(chip, call->kernel));
    call->shared_bytes = (size_t)ab_max((int64_t)call->shared_bytes, bytes);
}

ab_axes ab_cuda_axes(const ab_layout *layout, int rank) {
    ab_axes axes = {.rank = rank};
    double elements = 1;
    for (int axis = 0; axis < rank; axis++) {
        axes.dims[axis] = layout->dims[axis];
        axes.divisors[axis] = ab_cuda_divisor(ab_min(layout->dims[axis], INT32_MAX));
        elements *= (double)layout->dims[axis];
    }
    axes.is_small = elements <= MOST_COUNTED;
    return axes;
}

ab_strides ab_cuda_strides(const ab_layout *layout) {
    ab_strides strides = {{0}};
    memcpy(strides.along, layout->strides, (size_t)layout->rank * sizeof *strides.along);
    return strides;
}

ab_divisor ab_cuda_divisor(int64_t value) {
    uint64_t divisor = (uint64_t)ab_max(value, 1);
    uint32_t shift = 0;
    while ((uint64_t)1 << shift < divisor)
        shift++;
    uint64_t excess = ((uint64_t)1 << shift) - divisor;
    return (ab_divisor){(uint32_t)divisor, (uint32_t)((excess << 32) / divisor + 1), shift};
}

static ab_activation_form form_of(const ab_epilogue_params *epilogue) {
    // (1 + tanh(y)) / 2 is sigmoid(2 y).
    const float gelu_slope = 2 * 0.79788456080286536F, gelu_cubic = 0.044715F * gelu_slope;
    const float alpha = epilogue->alpha, beta = epilogue->beta;
    switch (epilogue->activation) {
    case AB_ACTIVATION_RELU: return (ab_activation_form){AB_FAMILY_CLIP, 0, .b = INFINITY};
    case AB_ACTIVATION_CLIP: return (ab_activation_form){AB_FAMILY_CLIP, alpha, .b = beta};
    case AB_ACTIVATION_GELU: return (ab_activation_form){.family = AB_FAMILY_GELU};
    case AB_ACTIVATION_GELU_TANH:
        return (ab_activation_form){AB_FAMILY_SIGMOID, gelu_slope, gelu_cubic, .times_x = true};
    case AB_ACTIVATION_SILU: return (ab_activation_form){AB_FAMILY_SIGMOID, 1, .times_x = true};
    case AB_ACTIVATION_SIGMOID: return (ab_activation_form){AB_FAMILY_SIGMOID, .a = 1};
    case AB_ACTIVATION_LEAKY_RELU: return (ab_activation_form){AB_FAMILY_STEP, alpha, .times_x = true};
    case AB_ACTIVATION_HARD_SIGMOID: return (ab_activation_form){AB_FAMILY_RAMP, alpha, .b = beta};
    case AB_ACTIVATION_HARD_SWISH: return (ab_activation_form){AB_FAMILY_RAMP, alpha, beta, .times_x = true};
    default: return (ab_activation_form){AB_FAMILY_CLIP, -INFINITY, .b = INFINITY};
    }
}

ab_activation_form ab_cuda_activation_form(const ab_epilogue_params *epilogue) {
    ab_activation_form form = form_of(epilogue);
    form.gated = epilogue->gated;
    return form;
}
