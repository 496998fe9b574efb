// Matmuls and convolutions of bytes, or of factors that are rounded to bfloat16. A task fetches its rows of
// A. It then multiplies a block of them by a few panels at a time, and finishes those sums while they are in
// the first-level cache.
#include <string.h>

#include "backends/cpu/kernels/dot_task.h"

static void multiply_columns(dot_task *task, const uint8_t *panels, ab_span columns) {
    const dot_plan *plan = task->plan;
    const int64_t all_steps = plan->matrices.steps, panel_bytes = plan->matrices.panel_bytes;
    // Each block of rows prefetches its share of the next columns.
    const int64_t blocks = ab_ceil_div(task->place.rows.count, plan->dots->rows),
                  group_bytes = AB_MOST_DOT_PANELS * panel_bytes;
    for (int64_t index = 0; index < blocks; index++) {
        const ab_span rows = ab_piece(task->place.rows.count, plan->dots->rows, index);
        const ab_dots *dots = rows.count < plan->dots->row_unit / 2 && plan->dots->for_few_rows
                                  ? plan->dots->for_few_rows
                                  : plan->dots;
        const uint8_t *a = ab_dot_block_rows(task, index);
        ab_dot_prefetch_results(task, rows, columns);
        int64_t done = 0;
        do {
            const ab_span steps = {done, ab_min(plan->most_steps, all_steps - done)};
            if (all_steps > plan->most_steps)
                ab_dot_fetch_rows(task, steps);
            dots->multiply(&(ab_dot_block){
                a, plan->row_stride, rows.count, steps.count, panels + (1 + done) * AB_DOT_LINE, panel_bytes,
                ab_ceil_div(columns.count, AB_DOT_COLUMNS), task->sums, .resumes = done > 0,
                .upcoming = (uintptr_t)panels + group_bytes + index * group_bytes / blocks,
                .upcoming_bytes = group_bytes / blocks});
            done += steps.count;
        } while (done < all_steps);
        ab_dot_finish(task, rows, columns);
    }
}

static void dot_gemm_task(const ab_call *call, int64_t index, void *workspace) {
    const dot_plan *plan = call->plan;
    const ab_dot_matrices *matrices = &plan->matrices;
    dot_task *task = workspace;
    task->call = call;
    task->plan = plan;
    task->place = ab_partition_task_at(&plan->partition, call, index);
    const int64_t matrix = task->place.matrix, end = task->place.columns.first + task->place.columns.count;
    task->first_row = task->place.rows.first + (plan->has_groups ? 0 : matrix * plan->partition.rows);
    task->first_column = plan->has_groups ? matrix * matrices->columns : 0;
    if (of_integers(plan))
        ab_dot_read_rows(task);
    if (matrices->steps <= plan->most_steps)
        ab_dot_fetch_rows(task, (ab_span){0, matrices->steps});
    const uint8_t *b = (const uint8_t *)call->inputs[AB_MATMUL_B] +
                       (plan->has_groups ? matrix : ab_layout_offset(&plan->b, plan->b.rank - 2, matrix)) *
                           matrices->matrix_bytes;
    const ab_column_operands operands = {{call->inputs[AB_INTEGER_COLUMN_ZERO], plan->column_zero_stride},
                                         {call->inputs[AB_INTEGER_COLUMN_SCALE], plan->column_scale_stride},
                                         {plan->has_integer_bias ? call->inputs[AB_MATMUL_BIAS] : NULL, 1},
                                         {plan->has_integer_bias ? NULL : call->inputs[AB_MATMUL_BIAS], 1}};
    if (plan->dots->open)
        plan->dots->open();
    for (int64_t first = task->place.columns.first; first < end; first += AB_SUMS_WIDTH) {
        const uint8_t *panels = b + first / AB_DOT_COLUMNS * matrices->panel_bytes;
        const ab_span columns = {task->first_column + first, ab_min(AB_SUMS_WIDTH, end - first)};
        if (of_integers(plan))
            ab_dot_read_columns(panels, matrices->panel_bytes, &operands, columns, &task->columns);
        multiply_columns(task, panels, columns);
    }
    if (plan->dots->close)
        plan->dots->close();
}

// A convolution that takes each pixel by itself is a matmul, whose rows are cheaper to find.
static void describe_windows(const ab_step *step, dot_plan *plan) {
    const ab_window *window = ab_window_of(&step->primitive);
    const ab_layout *output = &step->output.layout;
    const ab_window single_pixel = {{1, 1}, {1, 1}, .dilation = {window->dilation[0], window->dilation[1]}};
    plan->has_groups = true;
    plan->sliding = ab_sliding_over(window, &plan->a, output);
    plan->partition.rows = ab_layout_elements(&plan->sliding.pixels);
    plan->residual = ab_layout_dense(plan->residual.dtype, 2, (int64_t[]){plan->partition.rows, plan->width});
    plan->slides = plan->matrices.count > 1 || memcmp(window, &single_pixel, sizeof *window) != 0 ||
                   !ab_layout_is_dense(&plan->a);
    if (plan->slides)
        plan->a.dims[3] /= plan->matrices.count;
    else
        plan->a = ab_layout_dense(plan->a.dtype, 2, (int64_t[]){plan->partition.rows, plan->a.dims[3]});
}

static bool can_read_in_place(const dot_plan *plan, const ab_step *step) {
    const ab_dots *dots = plan->dots;
    const bool has_the_form =
        of_integers(plan) ? ab_dot_shift(dots, plan->a.dtype) == 0 : plan->a.dtype == AB_BFLOAT16;
    const int64_t row_bytes = plan->matrices.depth * (int64_t)ab_dtype_size(plan->a.dtype);
    return !plan->slides && has_the_form && row_bytes == plan->matrices.steps * AB_STEP_BYTES &&
           row_bytes > 0 && plan->matrices.steps <= plan->most_steps &&
           plan->partition.rows % dots->row_unit == 0 &&
           !ab_operand_present(&step->inputs[AB_INTEGER_COLUMN_ZERO]);
}

static ab_layout one_for_each_row(const ab_operand *operand) {
    return ab_operand_present(operand) ? ab_axes_of(&operand->layout, 0, operand->layout.rank - 1)
                                       : operand->layout;
}

// Decides where a task keeps its rows and how many it takes.
static void choose_tasks(const ab_cpu_target *target, const ab_step *step, dot_plan *plan) {
    const ab_dots *dots = plan->dots;
    // Prepared rows take twice the room of gathered ones, beside them. They are so slow to make that a task
    // rather takes few deep ones than make them again for each group of columns, or share them with another
    // task.
    enum { FEWEST_PREPARED_ROWS = 12, PREPARED_ASPECT = 16 };
    const int64_t step_room = (dots->prepare ? 3 : 1) * (int64_t)AB_STEP_BYTES;
    const bool is_prepared_whole =
        dots->prepare && plan->matrices.steps * step_room <= AB_MOST_TASK_A_BYTES / FEWEST_PREPARED_ROWS;
    plan->most_steps = is_prepared_whole ? plan->matrices.steps : MOST_ROW_BYTES / step_room;
    plan->in_place = can_read_in_place(plan, step);
    const int64_t steps = ab_min(plan->matrices.steps, plan->most_steps);
    plan->row_stride = plan->in_place
                           ? plan->a.strides[plan->a.rank - 2] * (int64_t)ab_dtype_size(plan->a.dtype)
                           : ab_odd_lines(steps * AB_STEP_BYTES);
    plan->prepared_bytes = AB_PREPARED_BYTES(dots->rows, steps);
    plan->partition.aspect = dots->prepare ? PREPARED_ASPECT : 1;
    plan->partition.most_rows = AB_MOST_TASK_A_BYTES / ab_max(1, steps * step_room);
    if (plan->matrices.steps > steps)
        ab_partition_choose(target, AB_MOST_TASK_A_BYTES, dots->rows, &plan->partition);
    else
        ab_partition_choose(target, steps * AB_STEP_BYTES, ab_max(dots->row_unit, AB_TILE_ROWS),
                            &plan->partition);
}

ab_status ab_plan_dot_gemm(ab_planner *planner, const ab_step *given) {
    ab_step step = *given;
    ab_operand *inputs = step.inputs, *a = &inputs[AB_MATMUL_A];
    const ab_primitive *primitive = &step.primitive;
    const ab_layout *output = &step.output.layout;
    const ab_dots *dots = ab_dots_for(&planner->target, primitive, &inputs[AB_MATMUL_B].layout);
    const ab_integer_params *integer = ab_integer_params_of(primitive);
    AB_TRY(ab_plan_dot_packing(planner, dots, &step));
    if (!ab_layout_has_dense_rows(&a->layout) && ab_layout_elements(&a->layout) > 0)
        AB_TRY(ab_plan_dense_copy(planner, a, a->layout.rank - 1));
    dot_plan plan = {planner->target.simd,
                     dots,
                     .matrices = ab_dot_matrices_of(dots, primitive, &inputs[AB_MATMUL_B].layout),
                     .params = integer
                                   ? *integer
                                   : (ab_integer_params){*ab_epilogue_of(primitive), .output = output->dtype},
                     .scale = primitive->kind == AB_MATMUL ? primitive->matmul.scale : 1,
                     .has_integer_bias = inputs[AB_MATMUL_BIAS].layout.dtype == AB_INT32,
                     .a = a->layout,
                     .b = inputs[AB_MATMUL_B].layout,
                     .residual = inputs[AB_MATMUL_RESIDUAL].layout,
                     .row_zero = one_for_each_row(&inputs[AB_INTEGER_ROW_ZERO]),
                     .row_scale = one_for_each_row(&inputs[AB_INTEGER_ROW_SCALE]),
                     .width = ab_layout_last_dim(output),
                     .column_zero_stride = inputs[AB_INTEGER_COLUMN_ZERO].layout.strides[0],
                     .column_scale_stride = inputs[AB_INTEGER_COLUMN_SCALE].layout.strides[0]};
    plan.partition =
        (ab_partition){plan.matrices.count, output->dims[output->rank - 2], .columns = plan.matrices.columns};
    if (ab_primitive_convolves(primitive))
        describe_windows(&step, &plan);
    choose_tasks(&planner->target, &step, &plan);
    return ab_plan_partitioned(planner, &step, dot_gemm_task, &plan.partition, &plan, sizeof plan);
}
