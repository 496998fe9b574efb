// Kernel selection for matmul, and for convolution as an implicit GEMM.
#include "backends/cuda/select/gemm.h"

#include <assert.h>

#include "backends/cuda/select/depthwise.h"
#include "backends/cuda/select/float8_gemm.h"
#include "backends/cuda/select/strided_matmul.h"
#include "backends/cuda/select/tensor_map.h"
#include "backends/cuda/select/tiling.h"
#include "backends/gpu/grouped_conv.h"
#include "backends/gpu/small_channel_conv.h"

// A shorter sum is bound by memory even with FMAs, and has too few roundings of its own to hide 3xTF32's.
enum { FEWEST_X3_VECTORS = 16 };

static int64_t stride_in_vectors(const ab_layout *layout, int axis) {
    assert(layout->dims[axis] == 1 || layout->strides[axis] % ab_vector_width(layout->dtype) == 0);
    return layout->strides[axis] / ab_vector_width(layout->dtype);
}

// Kernels address a matrix, or all of a convolution's images, by 32-bit counts of vectors. This checks that
// those cannot overflow over the last `axes` axes.
static ab_status check_reach(const ab_layout *layout, int axes) {
    int64_t reach = 0;
    for (int axis = layout->rank - axes; axis < layout->rank; axis++)
        reach += layout->dims[axis] * layout->strides[axis];
    return ab_cuda_check_count(reach / ab_vector_width(layout->dtype), "16-byte units in an operand");
}

static ab_status prepare(ab_cuda_selector *selector, const ab_step *step, ab_cuda_gemm_draft *made) {
    *made =
        (ab_cuda_gemm_draft){.step = *step, .batch = 1, .columns = ab_layout_last_dim(&step->output.layout)};
    AB_TRY(ab_gpu_vectorize_gemm(&selector->base, &made->step));
    const ab_operand *a = &made->step.inputs[AB_MATMUL_A], *b = &made->step.inputs[AB_MATMUL_B];
    made->vectors = ab_ceil_div(ab_layout_last_dim(&a->layout), ab_vector_width(a->layout.dtype));
    made->args.activation = ab_cuda_activation_form(ab_epilogue_of(&step->primitive));
    made->args.output_stride = made->columns;
    made->args.constant_b = b->slot == AB_SLOT_WEIGHTS;
    int axes = step->primitive.kind == AB_CONV ? 4 : 2;
    AB_TRY(check_reach(&a->layout, axes));
    return check_reach(&b->layout, axes);
}

static bool can_use_tma_epilogue(const ab_cuda_gemm_draft *made) {
    const ab_operand *residual = &made->step.inputs[AB_MATMUL_RESIDUAL];
    return ab_dtype_is_half(made->step.output.layout.dtype) &&
           ab_cuda_tma_fits_matrix(made->step.output.offset, made->columns, made->columns) &&
           (!ab_operand_present(residual) ||
            ab_cuda_tma_fits_matrix(residual->offset, made->columns, made->args.residual_stride));
}

// A GEMM with a short K gets only the stages that it fills, so that more blocks fit on an SM. The TMA
// epilogue also needs room in the ring for the output.
static int32_t count_stages(const ab_cuda_gemm_draft *made, ab_cuda_tile_shape shape) {
    int64_t subtiles = made->args.tma_epilogue ? shape.columns / (AB_STEP_VECTORS * AB_VEC8) : 0;
    int64_t for_output = ab_ceil_div(subtiles, (shape.rows + shape.columns) / shape.rows);
    int64_t steps = made->args.steps_per_split;
    bool with_residual = ab_operand_present(&made->step.inputs[AB_MATMUL_RESIDUAL]);
    return (int32_t)ab_min(shape.stages, with_residual ? steps + for_output : ab_max(steps, for_output));
}

// The bits of 3xTF32 depend on the kernel, so a reproducible program keeps to FMAs.
static ab_cuda_math choose_math(const ab_cuda_selector *selector, const ab_step *step, int64_t vectors) {
    const ab_program_options *options = &selector->base.options;
    const ab_dtype dtype = step->inputs[AB_MATMUL_A].layout.dtype;
    if (ab_dtype_size(dtype) == 1)
        return ab_math_mode_of(&step->primitive) == AB_MATH_MODE_FLOAT8 ? AB_MATH_E4M3 : AB_MATH_INT8;
    if (dtype != AB_FLOAT32 || selector->chip.target == AB_TARGET_SM75)
        return ab_cuda_math_of(dtype);
    if (options->tf32)
        return AB_MATH_TF32;
    return selector->chip.fast_tf32 && !options->reproducible && vectors >= FEWEST_X3_VECTORS ? AB_MATH_TF32X3
                                                                                              : AB_MATH_F32;
}

// Which kernel serves may depend on the batch. So a reproducible program uses TMA only where the bits are
// those of cp.async, which rounds ties to TF32 differently, and does not start each tap in a new step.
// Integer sums are exact in any order.
static bool can_use_tma(const ab_cuda_selector *selector, const ab_cuda_gemm_draft *made, ab_cuda_math math) {
    bool pads_taps = made->convolution && made->args.image.pixel_vectors.value % AB_STEP_VECTORS != 0;
    if (selector->base.options.reproducible && (math == AB_MATH_TF32 || (pads_taps && math != AB_MATH_INT8)))
        return false;
    return selector->chip.target == AB_TARGET_SM90A && math != AB_MATH_F32 && made->batch == 1 &&
           ab_cuda_tma_fits_operands(&made->args, made->convolution);
}

static ab_cuda_problem problem_of(const ab_cuda_selector *selector, const ab_cuda_gemm_draft *made) {
    const ab_image *image = &made->args.image;
    int64_t steps = ab_ceil_div(made->vectors, AB_STEP_VECTORS);
    ab_cuda_math math = choose_math(selector, &made->step, made->vectors);
    bool tma = can_use_tma(selector, made, math);
    if (tma && made->convolution)
        steps = made->vectors / image->pixel_vectors.value * image->tap_steps.value;
    return (ab_cuda_problem){.batch = made->batch,
                             .rows = made->rows,
                             .columns = made->columns,
                             .steps = steps,
                             .math = math,
                             .convolution = made->convolution,
                             .tma = tma,
                             // With FP8, a last bit of a sum could flip a coarse rounding in the next layer.
                             .reproducible = math == AB_MATH_E4M3 ||
                                             (selector->base.options.reproducible && math != AB_MATH_INT8),
                             .is_alone = selector->base.options.is_single_row};
}

static ab_cuda_call tiled_call(const ab_cuda_selector *selector, const ab_cuda_problem *problem,
                               ab_cuda_gemm_draft *made) {
    const ab_cuda_chip *chip = &selector->chip;
    ab_cuda_tiling tiling = ab_cuda_choose_tiling(chip, problem);
    ab_cuda_tile_shape shape = ab_cuda_shape_of(chip, problem->math, tiling.tile);
    shape.stages = ab_cuda_most_stages(chip, problem, tiling);
    int64_t row_tiles = ab_ceil_div(made->rows, shape.rows),
            column_tiles = ab_ceil_div(made->columns, shape.columns),
            tiles = made->batch * row_tiles * column_tiles;
    made->args.row_tiles = ab_cuda_divisor(row_tiles);
    made->args.column_tiles = ab_cuda_divisor(column_tiles);
    // Tiles are ordered so that the larger operand is read from device memory only once.
    made->args.rows_first = made->rows < made->columns;
    made->args.steps = (int32_t)problem->steps;
    made->args.steps_per_split = (int32_t)ab_ceil_div(problem->steps, tiling.split_k);
    made->args.tma_epilogue = problem->tma && tiling.split_k == 1 && can_use_tma_epilogue(made);
    made->args.static_epilogue &= tiling.split_k == 1;
    made->args.stages = count_stages(made, shape);
    assert(made->args.stages <= AB_MOST_STAGES && (tiling.split_k == 1 || !problem->reproducible));

    ab_cuda_kernel kernel =
        ab_cuda_gemm_kernel((ab_cuda_gemm){problem->math, tiling.tile, made->convolution});
    ab_cuda_call call = ab_cuda_call_of(&made->step, kernel, 0, shape.threads);
    call.grid[0] = tiles;
    call.grid[2] = tiling.split_k;
    call.without_pdl = ab_cuda_should_avoid_pdl(problem, tiling);
    call.shared_bytes = ab_cuda_tile_shared_bytes(shape, made->args.stages,
                                                  made->args.tma_epilogue || made->args.static_epilogue);
    if (ab_cuda_should_spread(chip, problem, tiling))
        ab_cuda_spread_blocks(selector, &call);
    return call;
}

static ab_cuda_call gemv_call(const ab_cuda_gemm_draft *made) {
    assert(made->step.output.layout.dtype == AB_FLOAT32 && made->rows <= AB_GEMV_MAX_ROWS);
    ab_cuda_call call =
        ab_cuda_call_of(&made->step, AB_KERNEL_gemv_f32, made->columns * AB_WARP, AB_GEMV_COLUMNS * AB_WARP);
    call.block[1] = (int)made->rows;
    return call;
}

static ab_cuda_call skinny_call(const ab_cuda_gemm_draft *made) {
    bool is_bfloat16 = made->step.output.layout.dtype == AB_BFLOAT16;
    ab_cuda_kernel kernel = is_bfloat16 ? AB_KERNEL_gemm_skinny_bf16 : AB_KERNEL_gemm_skinny_f16;
    ab_cuda_call call = ab_cuda_call_of(&made->step, kernel, 0, AB_SKINNY_SIDE * AB_SKINNY_SIDE);
    call.grid[0] = ab_ceil_div(made->columns, AB_SKINNY_SIDE);
    call.grid[1] = ab_ceil_div(made->rows, AB_SKINNY_SIDE);
    return call;
}

static ab_cuda_call call_of(const ab_cuda_selector *selector, ab_cuda_gemm_draft *made) {
    ab_cuda_problem problem = problem_of(selector, made);
    switch (ab_cuda_choose_method(&selector->chip, &problem)) {
    case AB_CUDA_GEMV: return gemv_call(made);
    case AB_CUDA_SKINNY: return skinny_call(made);
    default: return tiled_call(selector, &problem, made);
    }
}

ab_status ab_cuda_gemm_call(const ab_cuda_selector *selector, ab_cuda_gemm_draft *made, ab_cuda_call *call) {
    AB_TRY(ab_cuda_check_count(ab_max(made->rows, ab_max(made->columns, made->vectors)), "rows or columns"));
    made->args.rows = (int32_t)made->rows;
    made->args.columns = (int32_t)made->columns;
    made->args.vectors = (int32_t)made->vectors;
    *call = call_of(selector, made);
    call->args.gemm = made->args;
    return AB_OK;
}

static ab_status add_gemm(ab_cuda_selector *selector, ab_cuda_gemm_draft *made) {
    ab_cuda_call call;
    AB_TRY(ab_cuda_gemm_call(selector, made, &call));
    return ab_cuda_add_call(selector, &call);
}

ab_status ab_cuda_draft_matmul(ab_cuda_selector *selector, const ab_step *step, ab_cuda_gemm_draft *made) {
    AB_TRY(prepare(selector, step, made));
    const ab_layout *a = &made->step.inputs[AB_MATMUL_A].layout, *b = &made->step.inputs[AB_MATMUL_B].layout;
    const ab_layout *residual = &step->inputs[AB_MATMUL_RESIDUAL].layout;
    int leading = a->rank - 2;
    for (int axis = 0; axis < leading; axis++) {
        made->batch *= a->dims[axis];
        made->args.a_batch.along[axis] = stride_in_vectors(a, axis);
        made->args.b_batch.along[axis] = stride_in_vectors(b, axis);
        made->args.residual_batch.along[axis] = residual->strides[axis];
    }
    made->rows = a->dims[leading];
    made->args.batch = ab_cuda_axes(a, leading);
    made->args.a_stride = (uint32_t)stride_in_vectors(a, leading);
    made->args.b_stride = (uint32_t)stride_in_vectors(b, leading);
    made->args.residual_stride = residual->strides[leading];
    made->args.scale = step->primitive.matmul.scale;
    made->args.output_batch = made->rows * made->columns;
    return AB_OK;
}

ab_status ab_cuda_select_matmul(ab_cuda_selector *selector, const ab_step *step) {
    if (step->primitive.matmul.math_mode == AB_MATH_MODE_FLOAT8)
        return ab_cuda_select_float8_matmul(selector, step);
    if (ab_cuda_suits_strided_matmul(selector, step))
        return ab_cuda_select_strided_matmul(selector, step);
    ab_cuda_gemm_draft made;
    AB_TRY(ab_cuda_draft_matmul(selector, step, &made));
    return add_gemm(selector, &made);
}

// Whether a convolution's input is a matrix as it lies. The plain GEMM kernels have one stride between rows,
// so the pixels must also be evenly spaced.
static bool is_matrix(const ab_step *step, ab_layout *pixels) {
    if (!ab_gpu_is_pointwise(step, pixels))
        return false;
    ab_layouts_coalesce(pixels, 1);
    return pixels->rank == 1;
}

// The stride of an axis of size 1 is arbitrary, but a tensor map needs one that covers the inner axes.
static void set_image_strides(const ab_layout *x, int64_t pixel_vectors, ab_image *image) {
    int64_t within = pixel_vectors;
    for (int axis = 2; axis >= 0; axis--) {
        int64_t stride = x->dims[axis] == 1 ? within : stride_in_vectors(x, axis);
        image->strides[axis] = (uint32_t)stride;
        within = stride * x->dims[axis];
    }
}

// Each group is one matrix of a batch, with its own columns of the output.
static void divide_into_groups(ab_cuda_gemm_draft *made, int64_t groups) {
    const ab_layout batch = {.rank = 1, .dims = {groups}};
    made->batch = groups;
    made->columns /= groups;
    made->vectors /= groups;
    made->args.batch = ab_cuda_axes(&batch, 1);
    made->args.a_batch.along[0] = made->vectors;
    made->args.residual_batch.along[0] = made->args.bias_batch = made->args.output_batch = made->columns;
}

ab_status ab_cuda_draft_conv(ab_cuda_selector *selector, const ab_step *step, ab_cuda_gemm_draft *made) {
    const ab_conv_params *conv = &step->primitive.conv;
    AB_TRY(prepare(selector, step, made));
    const ab_layout *x = &made->step.inputs[AB_CONV_X].layout, *output = &step->output.layout;
    AB_TRY(ab_cuda_check_count(ab_max(x->dims[1], x->dims[2]), "pixels along a side"));
    made->rows = ab_layout_elements(output) / made->columns;
    made->args.residual_stride = made->columns;
    set_image_strides(x, made->vectors, &made->args.image);
    divide_into_groups(made, conv->groups);
    ab_image *image = &made->args.image;
    image->height = (uint32_t)x->dims[1];
    image->width = (uint32_t)x->dims[2];
    image->out_height = ab_cuda_divisor(output->dims[1]);
    image->out_width = ab_cuda_divisor(output->dims[2]);
    image->pixel_vectors = ab_cuda_divisor(made->vectors);
    image->window_width = ab_cuda_divisor(conv->window.size[1]);
    image->tap_steps = ab_cuda_divisor(ab_ceil_div(made->vectors, AB_STEP_VECTORS));
    image->window = conv->window;
    ab_layout pixels;
    made->convolution = !is_matrix(&made->step, &pixels);
    made->vectors *= (int64_t)conv->window.size[0] * conv->window.size[1];
    made->args.a_stride = made->convolution ? 0 : (uint32_t)stride_in_vectors(&pixels, 0);
    made->args.b_stride = (uint32_t)made->vectors;
    made->args.b_batch.along[0] = made->columns * made->vectors;
    made->args.scale = 1;
    return AB_OK;
}

ab_status ab_cuda_select_conv(ab_cuda_selector *selector, const ab_step *step) {
    ab_step plain = *step;
    const ab_operand *weights = &step->inputs[AB_CONV_WEIGHTS];
    if (ab_cuda_is_depthwise(&step->primitive, &weights->layout))
        return ab_cuda_select_depthwise(selector, step);
    if (weights->packed && step->primitive.conv.groups > 1)
        ab_gpu_merge_groups(&plain);
    if (weights->packed && ab_gpu_is_small_channel_conv(&step->primitive, &weights->layout)) {
        const ab_step im2row = ab_gpu_split_off_im2row(&selector->base, &plain);
        AB_TRY(ab_cuda_select_im2row(selector, &im2row));
    }
    const ab_layout *filters = &plain.inputs[AB_CONV_WEIGHTS].layout;
    if (plain.primitive.conv.groups > 1 && ab_layout_last_dim(filters) % ab_vector_width(filters->dtype) != 0)
        return ab_cuda_select_direct_conv(selector, step);
    ab_cuda_gemm_draft made;
    AB_TRY(ab_cuda_draft_conv(selector, &plain, &made));
    AB_TRY(add_gemm(selector, &made));
    return plain.primitive.conv.groups < step->primitive.conv.groups
               ? ab_cuda_select_merged_groups_repair(selector, step)
               : AB_OK;
}
