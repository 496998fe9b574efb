// Matmul. The microkernel needs A's rows dense and B packed. An operand that is not gets a stage that copies
// it to scratch memory in that form.
#include "backends/cpu/kernels/gemm.h"

enum { FEW_ROWS = 2 * AB_TILE_ROWS };

typedef struct matmul_plan {
    ab_blocking blocking;
    ab_layout a, b, residual;
    int64_t b_stride; // as in ab_gemm
    ab_matmul_params params;
} matmul_plan;

size_t ab_matmul_packed_size(const ab_simd *simd, const ab_layout *b) {
    return ab_packed_elements(simd, b->dims[0], b->dims[1]) * sizeof(float);
}

void ab_matmul_pack(const ab_simd *simd, const ab_layout *b, const void *data, float *packed) {
    // A few rows of every panel at a time, so that a row-major source is read in order.
    enum { BAND_ROWS = 64 };
    ab_span panels = {0, ab_ceil_div(b->dims[1], simd->panel_width)};
    int64_t band = b->strides[1] == 1 ? BAND_ROWS : b->dims[0];
    for (int64_t row = 0; row < b->dims[0]; row += band) {
        ab_matrix source = {(const char *)data + row * b->strides[0] * (int64_t)sizeof(float),
                            ab_min(band, b->dims[0] - row),
                            b->dims[1],
                            {b->strides[0], b->strides[1]}};
        ab_pack_rows(simd, &source, row, b->dims[0], panels, packed);
    }
}

static const float *first_row(const void *data, const ab_layout *layout, const ab_gemm_task *task) {
    int down = layout->rank - 2;
    return ab_optional_at(data, ab_layout_offset(layout, down, task->matrix) +
                                    task->rows.first * layout->strides[down]);
}

static void matmul_task(const ab_call *call, int64_t index, void *workspace) {
    const matmul_plan *plan = call->plan;
    const ab_blocking *blocking = &plan->blocking;
    ab_gemm_task task = ab_blocking_task(blocking, index);
    int down = plan->a.rank - 2;
    const float **rows = workspace;
    ab_point_at_rows(first_row(call->inputs[AB_MATMUL_A], &plan->a, &task), plan->a.strides[down],
                     task.rows.count, rows);
    ab_gemm gemm = {
        .a = rows,
        .rows = task.rows.count,
        .segments = 1,
        .segment_depth = blocking->depth,
        .b = ab_optional_at(call->inputs[AB_MATMUL_B], ab_layout_offset(&plan->b, down, task.matrix)),
        .b_stride = plan->b_stride,
        .depth = blocking->depth,
        .columns = blocking->columns,
        .c = (float *)call->output + (task.matrix * blocking->rows + task.rows.first) * blocking->columns,
        .c_stride = blocking->columns,
        .b_is_cached = blocking->b_is_cached,
        .epilogue = {.scale = plan->params.scale,
                     .params = plan->params.epilogue,
                     .bias = call->inputs[AB_MATMUL_BIAS]}};
    if (call->inputs[AB_MATMUL_RESIDUAL]) {
        gemm.epilogue.residual = first_row(call->inputs[AB_MATMUL_RESIDUAL], &plan->residual, &task);
        gemm.epilogue.residual_stride = plan->residual.strides[down];
    }
    ab_gemm_run(blocking->simd, &gemm, task.panels);
}

// Packing pays only if B is then read several times.
static bool reads_in_place(const ab_simd *simd, const ab_layout *b, int64_t rows) {
    return rows <= FEW_ROWS && ab_last_stride(b) == 1 && b->strides[b->rank - 2] != 0 &&
           ab_layout_last_dim(b) % simd->lanes == 0;
}

ab_status ab_plan_matmul(ab_planner *planner, const ab_step *given) {
    if (given->output.layout.dtype != AB_FLOAT32)
        return ab_plan_plain_matmul(planner, given);
    ab_step step = *given;
    ab_operand *a = &step.inputs[AB_MATMUL_A], *b = &step.inputs[AB_MATMUL_B];
    const ab_layout *output = &step.output.layout;
    int down = output->rank - 2, across = down + 1;
    matmul_plan plan = {.blocking = {.rows = output->dims[down],
                                     .columns = output->dims[across],
                                     .depth = a->layout.dims[across]},
                        .residual = step.inputs[AB_MATMUL_RESIDUAL].layout,
                        .params = step.primitive.matmul};
    plan.blocking.count = ab_layout_elements(output) / (plan.blocking.rows * plan.blocking.columns);
    if (!ab_layout_has_dense_rows(&a->layout))
        AB_TRY(ab_plan_dense_copy(planner, a, across));
    if (!b->packed && reads_in_place(planner->target.simd, &b->layout, plan.blocking.rows))
        plan.b_stride = b->layout.strides[down];
    else if (!b->packed)
        AB_TRY(ab_plan_packing(planner, b));
    plan.a = a->layout;
    plan.b = b->layout;
    int64_t task_count = ab_blocking_choose(&planner->target, plan.blocking.depth, &plan.blocking);
    return ab_planner_add(planner, &step, matmul_task, task_count, &plan, sizeof plan);
}
