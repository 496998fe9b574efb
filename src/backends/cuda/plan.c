#include "backends/cuda/plan.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_COUNTED = INT32_MAX - 1023 };

static ab_cuda_location locate(const ab_operand *operand) {
    return (ab_cuda_location){ab_operand_present(operand), operand->slot, operand->offset};
}

ab_cuda_call ab_cuda_call_of(const ab_step *step, ab_cuda_kernel kernel, int64_t threads, int block) {
    ab_cuda_call call = {.kernel = kernel, .grid = {ab_ceil_div(threads, block), 1, 1}, .block = {block, 1}};
    memset(&call.args, 0, sizeof call.args);
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        call.inputs[i] = locate(&step->inputs[i]);
    call.output = locate(&step->output);
    return call;
}

ab_status ab_cuda_check_count(int64_t count, const char *what) {
    if (count > MOST_COUNTED)
        return AB_FAIL(AB_UNSUPPORTED, "%" PRId64 " %s, and the limit on a GPU is %d", count, what,
                       MOST_COUNTED);
    return AB_OK;
}

ab_status ab_cuda_add_call(ab_cuda_planner *planner, const ab_cuda_call *call) {
    AB_TRY(ab_cuda_check_count(call->grid[0], "blocks of threads"));
    return call->grid[0] == 0 ? AB_OK : AB_ARRAY_PUSH(&planner->program->calls, *call);
}

ab_axes ab_cuda_axes(const ab_layout *layout, int rank) {
    ab_axes axes = {.rank = rank};
    memcpy(axes.dims, layout->dims, (size_t)rank * sizeof *axes.dims);
    return axes;
}

ab_strides ab_cuda_strides(const ab_layout *layout) {
    ab_strides strides = {{0}};
    memcpy(strides.along, layout->strides, (size_t)layout->rank * sizeof *strides.along);
    return strides;
}

ab_layout ab_cuda_some_axes(const ab_layout *layout, int first, int count) {
    ab_layout part = {.dtype = layout->dtype, .rank = count ? count : 1, .dims = {1}};
    for (int axis = 0; axis < count; axis++) {
        part.dims[axis] = layout->dims[first + axis];
        part.strides[axis] = layout->strides[first + axis];
    }
    return part;
}

ab_divisor ab_cuda_divisor(int64_t value) {
    uint64_t divisor = (uint64_t)ab_max(value, 1);
    uint32_t shift = 0;
    while ((uint64_t)1 << shift < divisor)
        shift++;
    uint64_t excess = ((uint64_t)1 << shift) - divisor;
    return (ab_divisor){(uint32_t)divisor, (uint32_t)((excess << 32) / divisor + 1), shift};
}

static bool is_chunked(const ab_operand *operand) {
    const ab_layout *layout = &operand->layout;
    int64_t chunk = ab_cuda_chunk_width(layout->dtype);
    bool chunked = operand->offset % AB_CHUNK == 0 && ab_layout_has_dense_rows(layout) &&
                   ab_cuda_last_dim(layout) % chunk == 0;
    for (int axis = 0; axis < layout->rank - 1; axis++)
        chunked = chunked && layout->strides[axis] >= 0 && layout->strides[axis] % chunk == 0;
    return chunked;
}

// The rows of `source`, each once however often a stride of 0 repeats it.
static ab_layout distinct_rows(const ab_layout *source) {
    ab_layout rows = ab_cuda_some_axes(source, 0, source->rank - 1);
    for (int axis = 0; axis < rows.rank; axis++)
        if (rows.strides[axis] == 0)
            rows.dims[axis] = ab_min(rows.dims[axis], 1);
    return rows;
}

ab_status ab_cuda_make_chunked(ab_cuda_planner *planner, ab_operand *operand) {
    ab_layout *layout = &operand->layout;
    int last = layout->rank - 1;
    for (int axis = 0; axis < last; axis++)
        if (layout->dims[axis] == 1)
            layout->strides[axis] = 0;
    if (is_chunked(operand))
        return AB_OK;

    ab_layout rows = distinct_rows(layout);
    int64_t chunk = ab_cuda_chunk_width(layout->dtype);
    ab_pad_args args = {.rows = ab_layout_elements(&rows),
                        .chunks = ab_ceil_div(layout->dims[last], chunk),
                        .width = layout->dims[last],
                        .step = layout->strides[last],
                        .element_bytes = (int32_t)(AB_CHUNK / chunk)};
    ab_step step = {.inputs = {*operand}};
    operand->slot = AB_SLOT_SCRATCH;
    operand->offset = planner->scratch_used;
    planner->scratch_used += ab_align((size_t)(args.rows * args.chunks) * AB_CHUNK, AB_SLOT_ALIGNMENT);
    layout->strides[last] = 1;
    int64_t stride = args.chunks * chunk;
    for (int axis = last - 1; axis >= 0; stride *= rows.dims[axis--])
        layout->strides[axis] = rows.dims[axis] == 1 ? 0 : stride;
    step.output = *operand;

    ab_layouts_coalesce(&rows, 1);
    args.axes = ab_cuda_axes(&rows, rows.rank);
    args.strides = ab_cuda_strides(&rows);
    ab_cuda_call call = ab_cuda_call_of(&step, AB_KERNEL_pad_rows, args.rows * args.chunks, AB_CUDA_BLOCK);
    call.args.pad = args;
    return ab_cuda_add_call(planner, &call);
}
