#include "backends/cpu/kernels/places.h"

static void plan_walks(const ab_step *step, const ab_gather_params *params, const ab_layout *data,
                       ab_places *plan) {
    ab_layout *followed = &plan->walks[AB_WALK_DATA];
    memset(followed->strides, 0, sizeof followed->strides);
    for (int axis = 0; axis < data->rank; axis++) {
        int source = (uint8_t)params->axes[axis].source;
        if (!params->axes[axis].indexed) {
            followed->strides[source] += data->strides[axis];
            continue;
        }
        int walk = plan->walk_count++;
        plan->walks[walk] = step->inputs[source].layout;
        plan->indexed[walk].input = source;
        plan->indexed[walk].dim = data->dims[axis];
        plan->indexed[walk].stride = data->strides[axis];
    }
    ab_layouts_coalesce(plan->walks, plan->walk_count);
    for (int walk = AB_WALK_FIRST_INDEX; walk < plan->walk_count; walk++)
        plan->has_runs &= ab_last_stride(&plan->walks[walk]) == 0;
}

ab_places ab_places_plan(const ab_step *step, const ab_gather_params *params, const ab_layout *in_order,
                         const ab_layout *data, int row_axis) {
    ab_places plan = {.walks = {*in_order, *in_order},
                      .walk_count = AB_WALK_FIRST_INDEX,
                      .has_runs = true,
                      .element_size = (int64_t)ab_dtype_size(data->dtype),
                      .element_count = ab_layout_elements(in_order),
                      .row_elements = 1,
                      .row_count = row_axis < 0 ? 1 : in_order->dims[row_axis],
                      .fault_tag = step->fault.tag};
    for (int axis = row_axis + 1; axis < in_order->rank; axis++)
        plan.row_elements *= in_order->dims[axis];
    plan_walks(step, params, data, &plan);
    return plan;
}

void ab_places_raise_faults(const ab_call *call, const ab_places *plan, ab_span elements) {
    int64_t last = (elements.first + elements.count - 1) / plan->row_elements;
    for (int64_t row = elements.first / plan->row_elements; row <= last; row++)
        ab_raise_fault(call, row % plan->row_count, plan->fault_tag);
}
