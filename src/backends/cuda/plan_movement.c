// Copy and gather.
#include "backends/cuda/plan.h"

// Whether pairs of neighbours along the last axis can move as one aligned unit.
static bool pairs_up(const ab_layout *layout, size_t offset, int unit_bytes) {
    int last = layout->rank - 1;
    bool even =
        layout->strides[last] == 1 && layout->dims[last] % 2 == 0 && offset % (2 * (size_t)unit_bytes) == 0;
    for (int axis = 0; axis < last; axis++)
        even = even && (layout->strides[axis] % 2 == 0 || layout->dims[axis] == 1);
    return even;
}

static void pair_up(ab_layout *layout) {
    layout->dims[layout->rank - 1] /= 2;
    for (int axis = 0; axis < layout->rank - 1; axis++)
        layout->strides[axis] /= 2;
}

ab_status ab_cuda_plan_copy(ab_cuda_planner *planner, const ab_step *step) {
    ab_layout ends[2] = {step->inputs[0].layout, step->output.layout};
    ab_layouts_coalesce(ends, 2);
    int unit = (int)ab_dtype_size(ends[0].dtype);
    for (; unit < AB_CHUNK && pairs_up(&ends[0], step->inputs[0].offset, unit) &&
           pairs_up(&ends[1], step->output.offset, unit);
         unit *= 2) {
        pair_up(&ends[0]);
        pair_up(&ends[1]);
    }
    int64_t units = ab_layout_elements(&ends[0]);
    ab_cuda_call call = ab_cuda_call_of(step, AB_KERNEL_copy, units, AB_CUDA_BLOCK);
    call.args.copy = (ab_copy_args){units, unit, ab_cuda_axes(&ends[0], ends[0].rank),
                                    ab_cuda_strides(&ends[0]), ab_cuda_strides(&ends[1])};
    return ab_cuda_add_call(planner, &call);
}

// Fills in the indices, and returns how the data moves along the output's axes apart from them.
static ab_layout split_gather_axes(const ab_step *step, ab_gather_args *args) {
    const ab_layout *data = &step->inputs[AB_GATHER_DATA].layout;
    ab_layout followed = ab_cuda_some_axes(&step->output.layout, 0, step->output.layout.rank);
    for (int axis = 0; axis < followed.rank; axis++)
        followed.strides[axis] = 0;
    for (int axis = 0; axis < data->rank; axis++) {
        struct ab_gather_axis source = step->primitive.gather.axes[axis];
        if (!source.indexed) {
            followed.strides[source.source] += data->strides[axis];
            continue;
        }
        const ab_layout *index = &step->inputs[source.source].layout;
        args->indices[args->index_count++] =
            (ab_gather_index){source.source, index->dtype == AB_INT64, data->dims[axis], data->strides[axis],
                              ab_cuda_strides(index)};
    }
    return followed;
}

// Neighbours can move as one only if they share their indices and their fault flag.
static bool indices_pair_up(const ab_gather_args *args, int last) {
    bool shared = args->fault_axis != last;
    for (int i = 0; i < args->index_count; i++)
        shared = shared && args->indices[i].strides.along[last] == 0 && args->indices[i].pitch % 2 == 0;
    return shared;
}

ab_status ab_cuda_plan_gather(ab_cuda_planner *planner, const ab_step *step) {
    ab_gather_args args = {.unit_bytes = (int32_t)ab_dtype_size(step->output.layout.dtype),
                           .fault_axis = step->fault.row_axis,
                           .fault_tag = step->fault.tag};
    ab_layout followed = split_gather_axes(step, &args);
    // Both must be aligned, so the lower set bit of the two counts.
    size_t offsets = step->inputs[AB_GATHER_DATA].offset | step->output.offset;
    for (; args.unit_bytes < AB_CHUNK && pairs_up(&followed, offsets, args.unit_bytes) &&
           indices_pair_up(&args, followed.rank - 1);
         args.unit_bytes *= 2) {
        pair_up(&followed);
        for (int i = 0; i < args.index_count; i++)
            args.indices[i].pitch /= 2;
    }
    args.units = ab_layout_elements(&followed);
    args.axes = ab_cuda_axes(&followed, followed.rank);
    args.data = ab_cuda_strides(&followed);
    ab_cuda_call call = ab_cuda_call_of(step, AB_KERNEL_gather, args.units, AB_CUDA_BLOCK);
    call.args.gather = args;
    call.faults = (ab_cuda_location){true, AB_SLOT_FAULTS, 0};
    return ab_cuda_add_call(planner, &call);
}
