// Gathers, as copies of the runs of output over which no index changes.
#include "backends/cpu/kernels/places.h"

AB_INLINE void gather_run(const ab_call *call, int64_t in_order, int64_t in_data, int64_t count, bool found,
                          void *workspace) {
    (void)workspace;
    const ab_places *plan = call->plan;
    int64_t size = plan->element_size;
    char *output = (char *)call->output + in_order * size;
    if (found)
        ab_copy_run(size, count, (const char *)call->inputs[AB_GATHER_DATA] + in_data * size,
                    ab_last_stride(&plan->walks[AB_WALK_DATA]), output, 1);
    else
        memset(output, 0, count * size);
}

static void gather_task(const ab_call *call, int64_t task, void *workspace) {
    const ab_places *plan = call->plan;
    ab_places_visit(call, plan, ab_piece(plan->element_count, AB_TASK_ELEMENTS, task), gather_run, workspace);
}

ab_status ab_plan_gather(ab_planner *planner, const ab_step *step) {
    const ab_layout *output = &step->output.layout;
    ab_places plan =
        ab_places_plan(step, &step->primitive.gather, output, &step->inputs[AB_GATHER_DATA].layout,
                       step->fault.row_axis < output->rank ? step->fault.row_axis : -1);
    return ab_planner_add(planner, step, gather_task, ab_ceil_div(plan.element_count, AB_TASK_ELEMENTS),
                          &plan, sizeof plan);
}
