// Kernel selection for scatter: a copy of the data, each slice's target, a sort of the slices by those, and
// the updates.
#include "backends/cuda/select/selector.h"

// How the updates' axes move through other things. Each layout has the updates' dims.
typedef struct walks {
    ab_layout updates, output, fault_row;
    bool is_within[AB_MAX_RANK]; // the axis lies within a slice
} walks;

static walks walks_of(const ab_step *step) {
    const ab_layout *updates = &step->inputs[AB_SCATTER_UPDATES].layout, *output = &step->output.layout;
    const struct ab_gather_axis *places = step->primitive.scatter.places.axes;
    walks made = {.updates = *updates, .output = *updates};
    for (int axis = 0; axis < updates->rank; axis++)
        made.output.strides[axis] = 0;
    made.fault_row = made.output;
    for (int axis = 0; axis < output->rank; axis++)
        if (!places[axis].indexed) {
            made.output.strides[places[axis].source] += output->strides[axis];
            made.fault_row.strides[places[axis].source] += axis == step->fault.row_axis;
            made.is_within[places[axis].source] = true;
        }
    for (int input = AB_SCATTER_FIRST_INDEX; input < AB_MAX_INPUTS; input++)
        for (int axis = 0; ab_operand_present(&step->inputs[input]) && axis < updates->rank; axis++)
            made.is_within[axis] &= step->inputs[input].layout.strides[axis] == 0;
    return made;
}

// The axes that lie within a slice, or the others. The rest are given a size of 1.
static ab_axes axes_of(const walks *all, bool within, int64_t *elements) {
    ab_layout layout = all->updates;
    for (int axis = 0; axis < layout.rank; axis++)
        if (all->is_within[axis] != within)
            layout.dims[axis] = 1;
    *elements = ab_layout_elements(&layout);
    return ab_cuda_axes(&layout, layout.rank);
}

static ab_status add_targets(ab_cuda_selector *selector, const ab_step *step, const ab_scatter_args *scatter,
                             const ab_operand *targets) {
    const ab_layout *output = &step->output.layout;
    ab_cuda_call call = ab_cuda_call_of(step, AB_KERNEL_scatter_targets, scatter->slice_count, AB_CUDA_BLOCK);
    ab_gather_args *args = &call.args.gather;
    *args = (ab_gather_args){.units = scatter->slice_count, .axes = scatter->slices, .data = scatter->output};
    for (int axis = 0; axis < output->rank; axis++) {
        struct ab_gather_axis from = step->primitive.scatter.places.axes[axis];
        if (!from.indexed)
            continue;
        const ab_layout *index = &step->inputs[from.source].layout;
        args->indices[args->index_count++] =
            (ab_gather_index){from.source, index->dtype == AB_INT64, output->dims[axis],
                              output->strides[axis], ab_cuda_strides(index)};
    }
    call.output = ab_cuda_locate(targets);
    return ab_cuda_add_call(selector, &call);
}

ab_status ab_cuda_select_scatter(ab_cuda_selector *selector, const ab_step *step) {
    AB_TRY(ab_cuda_select_copy(
        selector, &(ab_step){.inputs = {step->inputs[AB_SCATTER_DATA]}, .output = step->output}));
    const walks all = walks_of(step);
    if (ab_layout_elements(&all.updates) == 0)
        return AB_OK;
    ab_scatter_args args = {.element_bytes = (int32_t)ab_dtype_size(all.updates.dtype),
                            .dtype = all.updates.dtype,
                            .reduces = step->primitive.scatter.reduces,
                            .reduction = step->primitive.scatter.reduction,
                            .fault_tag = step->fault.tag,
                            .updates = ab_cuda_strides(&all.updates),
                            .output = ab_cuda_strides(&all.output),
                            .fault_row = ab_cuda_strides(&all.fault_row)};
    args.slices = axes_of(&all, false, &args.slice_count);
    args.within = axes_of(&all, true, &args.slice_elements);

    ab_step sort = {.primitive.kind = AB_SORT};
    sort.inputs[0] = ab_gpu_scratch(&selector->base, AB_INT64, 1, &args.slice_count);
    sort.output = ab_gpu_scratch(&selector->base, AB_INT64, 1, &args.slice_count);
    AB_TRY(add_targets(selector, step, &args, &sort.inputs[0]));
    AB_TRY(ab_cuda_select_sort(selector, &sort));
    ab_cuda_call call =
        ab_cuda_call_of(step, AB_KERNEL_scatter, ab_layout_elements(&all.updates), AB_CUDA_BLOCK);
    call.inputs[AB_SCATTER_TARGETS] = ab_cuda_locate(&sort.inputs[0]);
    call.inputs[AB_SCATTER_ORDER] = ab_cuda_locate(&sort.output);
    call.faults = (ab_cuda_location){true, AB_SLOT_FAULTS, 0};
    call.args.scatter = args;
    return ab_cuda_add_call(selector, &call);
}
