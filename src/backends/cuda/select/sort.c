// Kernel selection for argmax, top-k and argsort.
#include "backends/cuda/select/selector.h"
#include "backends/gpu/reduction.h"

enum { ENTRY_BYTES = 16, TERMS_PER_THREAD = 8, LARGEST_BLOCK = AB_SORT_TILE / 2 };

static ab_status add_first(ab_cuda_selector *selector, const ab_step *step, ab_sort_args args) {
    args.span = ab_gpu_reduction_threads(args.length, TERMS_PER_THREAD, LARGEST_BLOCK);
    int block = args.span > AB_WARP ? (int)args.span : AB_CUDA_BLOCK;
    ab_cuda_call call = ab_cuda_call_of(step, AB_KERNEL_sort_first, args.rows * args.span, block);
    call.shared_bytes = (size_t)AB_WARP * ENTRY_BYTES;
    call.args.sort = args;
    return ab_cuda_add_call(selector, &call);
}

static ab_cuda_call sorting_call(const ab_step *step, const ab_sort_args *args) {
    int block = (int)ab_max(args->span / 2, AB_CUDA_BLOCK);
    ab_cuda_call call = ab_cuda_call_of(step, AB_KERNEL_sort_runs,
                                        ab_ceil_div(args->rows * args->runs * args->span, 2), block);
    call.shared_bytes = (size_t)2 * (size_t)block * ENTRY_BYTES;
    call.args.sort = *args;
    return call;
}

// The runs pass between two buffers. Rounding the number of runs up makes the later passes' results longer
// than the row, but never twice as long.
static ab_status add_passes(ab_cuda_selector *selector, const ab_step *step, ab_sort_args args) {
    args.span = ab_min(ab_cuda_power_of_two(args.length), AB_SORT_TILE);
    args.runs = (int32_t)ab_ceil_div(args.length, args.span);
    const int64_t room = args.rows * ab_min((int64_t)args.runs * args.kept, (int64_t)2 * args.length);
    ab_operand buffers[2] = {0};
    for (int i = 0; i < 2 && args.runs > 1 + i; i++)
        buffers[i] = ab_gpu_scratch(&selector->base, AB_INT64, 1, &room);
    ab_cuda_call call = sorting_call(step, &args);
    for (int pass = 0; args.runs > 1; pass++) {
        call.output = ab_cuda_locate(&buffers[pass % 2]);
        AB_TRY(ab_cuda_add_call(selector, &call));
        call = ab_cuda_call_of(step, AB_KERNEL_merge_runs,
                               args.rows * args.runs * ab_min(args.kept, args.span), AB_CUDA_BLOCK);
        call.inputs[AB_SORT_RUNS] = ab_cuda_locate(&buffers[pass % 2]);
        call.args.sort = args;
        args.runs = (args.runs + 1) / 2;
        args.span *= 2;
    }
    return ab_cuda_add_call(selector, &call);
}

ab_status ab_cuda_select_sort(ab_cuda_selector *selector, const ab_step *step) {
    const ab_layout *x = &step->inputs[0].layout;
    AB_TRY(ab_cuda_check_count(ab_layout_last_dim(x), "elements to sort"));
    ab_layout rows = ab_layout_some_axes(x, 0, x->rank - 1);
    ab_layouts_coalesce(&rows, 1);
    const ab_sort_args args = {.rows = ab_layout_elements(&rows),
                               .length = (int32_t)ab_layout_last_dim(x),
                               .kept = (int32_t)ab_layout_last_dim(&step->output.layout),
                               .dtype = x->dtype,
                               .descending = step->primitive.sort.descending,
                               .axes = ab_cuda_axes(&rows, rows.rank),
                               .x = ab_cuda_strides(&rows)};
    return (args.kept == 1 ? add_first : add_passes)(selector, step, args);
}
