// Kernel selection for reductions. Unless the program must be reproducible, the number of threads that share
// an output depends on how many outputs there are.
#include <stdlib.h>

#include "backends/cuda/select/selector.h"
#include "backends/gpu/reduction.h"

enum {
    LARGEST_BLOCK = 1024,
    ADJACENT_OUTPUTS = 16,
    // The rest are for the vectorized kernels.
    FEWEST_ROW_TERMS = 32,
    BLOCKS_PER_SM = 2,      // that keep the memory busy
    VEC8S_PER_THREAD = 4,   // that a thread should have at least
    LONG_THREAD_VEC8S = 24, // past which a second pass costs less than it saves
};

static ab_cuda_kernel reduce_kernel(ab_dtype dtype) {
    if (ab_dtype_is_float(dtype))
        return dtype == AB_FLOAT64 ? AB_KERNEL_reduce_double : AB_KERNEL_reduce_float;
    return ab_dtype_is_signed_integer(dtype) ? AB_KERNEL_reduce_signed : AB_KERNEL_reduce_unsigned;
}

static ab_status select_general(ab_cuda_selector *selector, const ab_step *step, ab_reduction_axes axes) {
    const ab_layout *x = &step->inputs[0].layout;
    const ab_layout kept = axes.kept, reduced = axes.reduced;
    ab_reduce_args args = {.outputs = ab_layout_elements(&kept),
                           .terms = ab_layout_elements(&reduced),
                           .parts_adjacent = llabs(reduced.strides[reduced.rank - 1]) == 1,
                           .dtype = x->dtype,
                           .reduction = step->primitive.reduce.reduction,
                           .kept = ab_cuda_axes(&kept, kept.rank),
                           .reduced = ab_cuda_axes(&reduced, reduced.rank),
                           .kept_strides = ab_cuda_strides(&kept),
                           .reduced_strides = ab_cuda_strides(&reduced)};
    if (ab_operand_present(&step->inputs[AB_REDUCE_OFFSETS]))
        args.sequence_outputs = args.outputs / step->output.layout.dims[0];
    // If the outputs are adjacent in memory, and not the terms, a block needs several outputs for its loads
    // to coalesce. Strides can change with the row count, so a reproducible program always assumes that
    // layout.
    int outputs = args.parts_adjacent && !selector->base.options.reproducible ? 1 : ADJACENT_OUTPUTS;
    args.parts = ab_gpu_reduction_threads(args.terms, AB_TERMS_PER_PART, LARGEST_BLOCK / outputs);
    int64_t chip_threads = (int64_t)selector->chip.multiprocessors * LARGEST_BLOCK;
    while (!selector->base.options.reproducible && args.parts > (args.parts_adjacent ? AB_WARP : 1) &&
           args.outputs * args.parts > chip_threads)
        args.parts /= 2;
    int block = (int)ab_max((int64_t)args.parts * outputs, AB_CUDA_BLOCK);
    ab_cuda_call call = ab_cuda_call_of(step, reduce_kernel(x->dtype), args.outputs * args.parts, block);
    call.shared_bytes = (size_t)block * sizeof(int64_t);
    call.args.reduce = args;
    return ab_cuda_add_call(selector, &call);
}

static bool has_contiguous_terms(const ab_reduction_axes *axes) {
    return axes->reduced.strides[0] == 1 && axes->reduced.dims[0] >= FEWEST_ROW_TERMS;
}

static bool has_contiguous_outputs(const ab_reduction_axes *axes) {
    int64_t width = ab_layout_last_dim(&axes->kept);
    return ab_layout_has_dense_rows(&axes->kept) && width >= AB_VEC8 && width <= INT32_MAX / 2;
}

// The vectorized kernels add in an order that depends on the strides and the number of outputs.
static bool can_vectorize(const ab_cuda_selector *selector, const ab_step *step,
                          const ab_reduction_axes *axes) {
    return !selector->base.options.reproducible && !ab_operand_present(&step->inputs[AB_REDUCE_OFFSETS]) &&
           ab_dtype_is_single_or_half(step->output.layout.dtype) &&
           step->primitive.reduce.reduction != AB_PRODUCT && axes->reduced.rank == 1 &&
           axes->reduced.dims[0] > 0 && (has_contiguous_terms(axes) || has_contiguous_outputs(axes));
}

// These two choose the lanes, and return how many terms a block takes with one Vec8 in each thread.
static int64_t share_rows(const ab_layout *kept, ab_cuda_call *call) {
    ab_vector_reduce_args *args = &call->args.vector_reduce;
    args->lanes = ab_gpu_reduction_threads(args->terms, VEC8S_PER_THREAD * AB_VEC8, AB_VECTOR_REDUCE_THREADS);
    args->kept = ab_cuda_axes(kept, kept->rank);
    call->grid[0] = ab_ceil_div(args->outputs * args->lanes, AB_VECTOR_REDUCE_THREADS);
    return (int64_t)args->lanes * AB_VEC8;
}

// Fewer lanes make more blocks. Two still read whole sectors of 32 bytes.
static int64_t share_columns(const ab_layout *kept, int64_t wanted_blocks, ab_cuda_call *call) {
    ab_vector_reduce_args *args = &call->args.vector_reduce;
    args->width = (int32_t)ab_layout_last_dim(kept);
    int64_t rows = args->outputs / args->width, vec8s = ab_ceil_div(args->width, AB_VEC8);
    int64_t lanes = ab_min(ab_cuda_power_of_two(vec8s), AB_WARP);
    while (lanes > 2 && rows * ab_ceil_div(vec8s, lanes) < wanted_blocks &&
           args->terms * lanes > (int64_t)AB_VECTOR_REDUCE_THREADS * 2)
        lanes /= 2;
    args->lanes = (int32_t)lanes;
    args->column_tiles = ab_cuda_divisor(ab_ceil_div(vec8s, lanes));
    args->kept = ab_cuda_axes(kept, kept->rank - 1);
    call->grid[0] = rows * args->column_tiles.value;
    return AB_VECTOR_REDUCE_THREADS / lanes;
}

// `divisor` is that of the final results.
static ab_status select_vectorized(ab_cuda_selector *selector, const ab_step *step, ab_reduction_axes axes,
                                   float divisor) {
    bool by_rows = has_contiguous_terms(&axes);
    ab_cuda_kernel kernel = by_rows ? AB_KERNEL_reduce_rows_f32 : AB_KERNEL_reduce_columns_f32;
    ab_cuda_call call =
        ab_cuda_call_of(step, ab_cuda_typed_kernel(kernel, axes.kept.dtype), 0, AB_VECTOR_REDUCE_THREADS);
    ab_vector_reduce_args *args = &call.args.vector_reduce;
    *args = (ab_vector_reduce_args){.outputs = ab_layout_elements(&axes.kept),
                                    .terms = axes.reduced.dims[0],
                                    .term_stride = axes.reduced.strides[0],
                                    .divisor = divisor,
                                    .output_dtype = step->output.layout.dtype,
                                    .reduction = step->primitive.reduce.reduction,
                                    .kept_strides = ab_cuda_strides(&axes.kept)};
    int64_t wanted_blocks = (int64_t)BLOCKS_PER_SM * selector->chip.multiprocessors;
    int64_t turn = by_rows ? share_rows(&axes.kept, &call) : share_columns(&axes.kept, wanted_blocks, &call);
    int64_t turns = ab_ceil_div(args->terms, turn);
    int64_t splits =
        turns > LONG_THREAD_VEC8S ? ab_min(wanted_blocks / call.grid[0], turns / VEC8S_PER_THREAD) : 1;
    args->terms_per_block = ab_ceil_div(turns, ab_max(splits, 1)) * turn;
    call.grid[1] = ab_ceil_div(args->terms, args->terms_per_block);
    if (call.grid[1] == 1)
        return ab_cuda_add_call(selector, &call);

    ab_step rest = *step;
    rest.inputs[AB_REDUCE_X] =
        ab_gpu_scratch(&selector->base, AB_FLOAT32, 2, (int64_t[]){call.grid[1], args->outputs});
    call.output = ab_cuda_locate(&rest.inputs[AB_REDUCE_X]);
    args->output_dtype = AB_FLOAT32;
    args->divisor = 1;
    AB_TRY(ab_cuda_add_call(selector, &call));
    const ab_layout *partial = &rest.inputs[AB_REDUCE_X].layout;
    return select_vectorized(
        selector, &rest,
        (ab_reduction_axes){ab_layout_some_axes(partial, 1, 1), ab_layout_some_axes(partial, 0, 1)}, divisor);
}

ab_status ab_cuda_select_reduce(ab_cuda_selector *selector, const ab_step *step) {
    ab_reduction_axes axes = ab_gpu_reduction_axes(step);
    if (!can_vectorize(selector, step, &axes))
        return select_general(selector, step, axes);
    return select_vectorized(selector, step, axes,
                             step->primitive.reduce.reduction == AB_MEAN ? (float)axes.reduced.dims[0] : 1);
}
