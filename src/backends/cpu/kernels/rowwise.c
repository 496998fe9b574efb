// Normalisation and softmax, which work on one row at a time.
#include <math.h>

#include "backends/cpu/kernels/strided.h"

typedef struct rows_plan {
    const ab_simd *simd;
    ab_layout x, residual; // the axes before the last
    int64_t row_count, width, rows_per_task;
    ab_norm_params norm;
    ab_softmax_params softmax;
} rows_plan;

static void norm_task(const ab_call *call, int64_t task, void *workspace) {
    (void)workspace;
    const rows_plan *plan = call->plan;
    const float *x = call->inputs[AB_NORM_X], *residual = call->inputs[AB_NORM_RESIDUAL];
    ab_span rows = ab_piece(plan->row_count, plan->rows_per_task, task);
    ab_norm_row row = {.scale = call->inputs[AB_NORM_SCALE],
                       .bias = call->inputs[AB_NORM_BIAS],
                       .count = plan->width,
                       .params = plan->norm};
    for (int64_t i = rows.first; i < rows.first + rows.count; i++) {
        row.x = x + ab_layout_offset(&plan->x, plan->x.rank, i);
        if (residual)
            row.residual = residual + ab_layout_offset(&plan->residual, plan->residual.rank, i);
        plan->simd->normalize(&row, (float *)call->output + i * plan->width);
    }
}

static void softmax_task(const ab_call *call, int64_t task, void *workspace) {
    (void)workspace;
    const rows_plan *plan = call->plan;
    const ab_simd *simd = plan->simd;
    ab_span rows = ab_piece(plan->row_count, plan->rows_per_task, task);
    for (int64_t i = rows.first; i < rows.first + rows.count; i++) {
        const float *x = (const float *)call->inputs[0] + i * plan->width;
        float *y = (float *)call->output + i * plan->width;
        float peak = simd->peak(x, plan->width, -INFINITY);
        if (plan->softmax.logarithm)
            simd->rescale(x, plan->width, peak, 1, -simd->log_sum(x, plan->width, peak), y);
        else
            simd->rescale(y, plan->width, 0, 1 / simd->exponentiate(x, plan->width, peak, y), 0, y);
    }
}

static ab_layout leading_axes(const ab_operand *operand) {
    return ab_axes_of(&operand->layout, 0, (int)ab_max(0, operand->layout.rank - 1));
}

static ab_status plan_rows(ab_planner *planner, const ab_step *step, ab_task_function *run, rows_plan *plan) {
    plan->simd = planner->target.simd;
    plan->x = leading_axes(&step->inputs[0]);
    plan->row_count = ab_layout_elements(&plan->x);
    plan->width = ab_layout_elements(&step->output.layout) / plan->row_count;
    plan->rows_per_task = ab_per_task(2 * plan->width);
    return ab_planner_add(planner, step, run, ab_ceil_div(plan->row_count, plan->rows_per_task), plan,
                          sizeof *plan);
}

ab_status ab_plan_norm(ab_planner *planner, const ab_step *step) {
    rows_plan plan = {.norm = step->primitive.norm};
    if (ab_operand_present(&step->inputs[AB_NORM_RESIDUAL]))
        plan.residual = leading_axes(&step->inputs[AB_NORM_RESIDUAL]);
    return plan_rows(planner, step, norm_task, &plan);
}

ab_status ab_plan_softmax(ab_planner *planner, const ab_step *step) {
    rows_plan plan = {.softmax = step->primitive.softmax};
    return plan_rows(planner, step, softmax_task, &plan);
}
