// Kernel selection for matmuls by weights of a few bits.
#include "backends/cuda/select/selector.h"
#include "backends/gpu/weights.h"

enum {
    // With more rows, unpacking the weights for each tile of rows takes longer than expanding them once.
    MOST_MMA_ROWS = 2 * AB_WEIGHT_ONLY_MMA_ROWS,
    MOST_FMA_ROWS = 4 * AB_WEIGHT_ONLY_FMA_ROWS,
    MOST_EXPANDED_BYTES = 256 << 20, // which every lane would keep as scratch memory
};

static ab_weight_only_args describe(const ab_step *step) {
    const ab_layout *a = &step->inputs[AB_MATMUL_A].layout, *b = &step->inputs[AB_MATMUL_B].layout;
    const ab_operand *zeros = &step->inputs[AB_WEIGHT_ONLY_ZEROS];
    const ab_weight_only_params *params = &step->primitive.weight_only;
    return (ab_weight_only_args){.rows = (int32_t)a->dims[0],
                                 .columns = (int32_t)b->dims[0],
                                 .units = (int32_t)ab_ceil_div(a->dims[1], AB_WEIGHT_BLOCK_UNIT),
                                 .a_vectors = (int32_t)ab_ceil_div(a->dims[1], ab_vector_width(a->dtype)),
                                 .bits = params->bits,
                                 .a_stride = a->strides[0] / ab_vector_width(a->dtype),
                                 .b_stride = b->strides[0] / AB_VECTOR_BYTES,
                                 .residual_stride = step->inputs[AB_MATMUL_RESIDUAL].layout.strides[0],
                                 .block_units = ab_cuda_divisor(params->block / AB_WEIGHT_BLOCK_UNIT),
                                 .constant_weights =
                                     step->inputs[AB_MATMUL_B].slot == AB_SLOT_WEIGHTS &&
                                     step->inputs[AB_WEIGHT_ONLY_SCALES].slot == AB_SLOT_WEIGHTS &&
                                     (!ab_operand_present(zeros) || zeros->slot == AB_SLOT_WEIGHTS),
                                 .activation = ab_cuda_activation_form(&params->epilogue)};
}

// `step` has the vectorized weights, and `given` is the one that they come from.
static ab_status multiply_by_expanded(ab_cuda_selector *selector, const ab_step *given, const ab_step *step) {
    const ab_weight_only_args args = describe(step);
    const ab_dtype dtype = step->output.layout.dtype;
    const int64_t pitch = (int64_t)args.units * AB_WEIGHT_BLOCK_UNIT;
    ab_operand weights = ab_gpu_scratch(&selector->base, dtype, 2, (int64_t[]){args.columns, pitch});
    ab_cuda_call call = ab_cuda_call_of(step, ab_cuda_typed_kernel(AB_KERNEL_expand_weights_f32, dtype),
                                        (int64_t)args.columns * args.units, AB_WEIGHT_ONLY_THREADS);
    call.output = ab_cuda_locate(&weights);
    call.args.weight_only = args;
    AB_TRY(ab_cuda_add_call(selector, &call));

    weights.layout =
        (ab_layout){.dtype = dtype,
                    .rank = 2,
                    .dims = {ab_layout_last_dim(&given->inputs[AB_MATMUL_A].layout), args.columns},
                    .strides = {1, pitch}};
    const ab_step product = {
        {AB_MATMUL, .matmul = {1, .epilogue = step->primitive.weight_only.epilogue}},
        {given->inputs[AB_MATMUL_A], weights, step->inputs[AB_MATMUL_BIAS], step->inputs[AB_MATMUL_RESIDUAL]},
        .output = step->output};
    return ab_cuda_select_matmul(selector, &product);
}

ab_status ab_cuda_select_weight_only_matmul(ab_cuda_selector *selector, const ab_step *given) {
    ab_step step = *given;
    ab_operand *a = &step.inputs[AB_MATMUL_A], *b = &step.inputs[AB_MATMUL_B];
    const ab_dtype dtype = step.output.layout.dtype;
    const int64_t rows = a->layout.dims[0], depth = a->layout.dims[1], columns = b->layout.dims[1];
    AB_TRY(ab_cuda_check_count(ab_max(rows, ab_max(depth, columns)), "rows or columns"));
    *b = ab_weight_rows(AB_MATMUL, b);
    AB_TRY(ab_gpu_vectorize(&selector->base, b));
    const bool uses_mma =
        dtype == AB_FLOAT16 || (dtype == AB_BFLOAT16 && selector->chip.target > AB_TARGET_SM75);
    if (rows > (uses_mma ? MOST_MMA_ROWS : MOST_FMA_ROWS) && !selector->base.options.reproducible &&
        depth * columns <= MOST_EXPANDED_BYTES / (int64_t)ab_dtype_size(dtype))
        return multiply_by_expanded(selector, given, &step);

    AB_TRY(ab_gpu_vectorize(&selector->base, a));
    const int64_t row_tiles = ab_ceil_div(rows, uses_mma ? AB_WEIGHT_ONLY_MMA_ROWS : AB_WEIGHT_ONLY_FMA_ROWS);
    ab_cuda_call call = ab_cuda_call_of(&step, ab_cuda_typed_kernel(AB_KERNEL_weight_only_f32, dtype), 0,
                                        AB_WEIGHT_ONLY_THREADS);
    call.grid[0] = row_tiles * ab_ceil_div(columns, AB_WEIGHT_ONLY_COLUMNS);
    call.args.weight_only = describe(&step);
    call.args.weight_only.row_tiles = ab_cuda_divisor(row_tiles);
    return ab_cuda_add_call(selector, &call);
}
