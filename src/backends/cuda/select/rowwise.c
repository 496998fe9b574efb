// Kernel selection for norm and softmax. How threads share a row depends on its width alone, so a row's bits
// do not depend on the batch.
#include "backends/cuda/select/selector.h"

enum {
    LARGEST_BLOCK = 1024,
    WIDE_BLOCK = 256, // of a softmax whose rows are too wide for the registers of one block
};

static bool is_absent_or_aligned_constant(const ab_operand *operand) {
    return !ab_operand_present(operand) ||
           (operand->slot == AB_SLOT_WEIGHTS && operand->offset % AB_VECTOR_BYTES == 0);
}

// Whether the warp-per-row kernel can serve. The answer must not depend on the number of rows.
static bool is_short_norm(const ab_step *step) {
    const ab_operand *scale = &step->inputs[AB_NORM_SCALE], *bias = &step->inputs[AB_NORM_BIAS];
    int64_t width = ab_layout_last_dim(&step->output.layout);
    return step->primitive.kind == AB_NORM && ab_dtype_is_half(step->output.layout.dtype) &&
           width % AB_VEC8 == 0 && width <= (int64_t)AB_SHORT_VEC8S * AB_WARP * AB_VEC8 &&
           is_absent_or_aligned_constant(scale) && is_absent_or_aligned_constant(bias);
}

static ab_rows_args describe(const ab_step *step) {
    const ab_operand *x = &step->inputs[AB_NORM_X], *residual = &step->inputs[AB_NORM_RESIDUAL];
    int leading = x->layout.rank - 1;
    ab_layout rows[2] = {
        ab_layout_some_axes(&x->layout, 0, leading),
        ab_layout_some_axes(&(ab_operand_present(residual) ? residual : x)->layout, 0, leading)};
    ab_layouts_coalesce(rows, 2);
    ab_rows_args args = {.rows = ab_layout_elements(rows),
                         .width = ab_layout_last_dim(&x->layout),
                         .axes = ab_cuda_axes(rows, rows->rank),
                         .x = ab_cuda_strides(&rows[0]),
                         .residual = ab_cuda_strides(&rows[1])};
    if (step->primitive.kind == AB_NORM)
        args.norm = step->primitive.norm;
    else
        args.softmax = step->primitive.softmax;
    return args;
}

static ab_cuda_call call_of(const ab_step *step, ab_cuda_kernel kernel, int row_threads) {
    int block_rows = (int)ab_ceil_div(AB_ROW_BLOCK, row_threads);
    ab_rows_args args = describe(step);
    ab_cuda_call call = ab_cuda_call_of(step, kernel, args.rows, block_rows);
    call.block[0] = row_threads;
    call.block[1] = block_rows;
    call.args.rows = args;
    return call;
}

static ab_status add_rows(ab_cuda_selector *selector, const ab_step *step, ab_cuda_kernel kernel,
                          int row_threads) {
    ab_cuda_call call = call_of(step, kernel, row_threads);
    return ab_cuda_add_call(selector, &call);
}

static ab_status select_wide_softmax(ab_cuda_selector *selector, const ab_step *step, ab_cuda_kernel kernel) {
    ab_cuda_call second = call_of(step, kernel, WIDE_BLOCK);
    second.grid[1] = ab_min(ab_ceil_div(second.args.rows.width, (int64_t)WIDE_BLOCK * AB_VEC8), WIDE_BLOCK);
    const ab_operand sums =
        ab_gpu_scratch(&selector->base, AB_FLOAT32, 3, (int64_t[]){second.grid[0], second.grid[1], 2});
    ab_cuda_call first = second;
    first.args.rows.only_sums = true;
    first.output = second.inputs[AB_SOFTMAX_SUMS] = ab_cuda_locate(&sums);
    AB_TRY(ab_cuda_add_call(selector, &first));
    return ab_cuda_add_call(selector, &second);
}

static ab_status select_short_norm(ab_cuda_selector *selector, ab_step step) {
    AB_TRY(ab_gpu_vectorize(&selector->base, &step.inputs[AB_NORM_X]));
    if (ab_operand_present(&step.inputs[AB_NORM_RESIDUAL]))
        AB_TRY(ab_gpu_vectorize(&selector->base, &step.inputs[AB_NORM_RESIDUAL]));
    bool is_float16 = step.output.layout.dtype == AB_FLOAT16;
    int64_t vec8s = ab_layout_last_dim(&step.output.layout) / AB_VEC8;
    int64_t lanes = vec8s > AB_WARP ? AB_WARP : ab_cuda_power_of_two(ab_ceil_div(vec8s, AB_SHORT_VEC8S));
    return add_rows(selector, &step, is_float16 ? AB_KERNEL_short_norm_f16 : AB_KERNEL_short_norm_bf16,
                    (int)lanes);
}

ab_status ab_cuda_select_rowwise(ab_cuda_selector *selector, const ab_step *step) {
    if (is_short_norm(step))
        return select_short_norm(selector, *step);
    const ab_layout *output = &step->output.layout;
    int64_t vec8s = ab_ceil_div(ab_layout_last_dim(output), AB_VEC8);
    int row_threads = (int)(vec8s < AB_WARP ? ab_cuda_power_of_two(vec8s)
                                            : ab_min(ab_round_up(vec8s, AB_WARP), LARGEST_BLOCK));
    ab_cuda_kernel kernel = step->primitive.kind == AB_NORM ? AB_KERNEL_norm_f32 : AB_KERNEL_softmax_f32;
    kernel = ab_cuda_typed_kernel(kernel, output->dtype);
    // Padding could take a row past that width, which would change its bits.
    if (step->primitive.kind == AB_SOFTMAX && vec8s > LARGEST_BLOCK && !selector->base.options.reproducible)
        return select_wide_softmax(selector, step, kernel);
    return add_rows(selector, step, kernel, row_threads);
}
