// From a block of a task's sums, through the epilogue, to the output.
#include "backends/cpu/kernels/dot_task.h"
#include "backends/cpu/kernels/gemm.h"

// The residual's place in this row and column of the output, or NULL unless it has elements of this size.
static const void *residual_at(const dot_task *task, int64_t row, int64_t column, size_t size) {
    const ab_layout *residual = &task->plan->residual;
    if (ab_dtype_size(residual->dtype) != size)
        return NULL;
    return (const char *)task->call->inputs[AB_MATMUL_RESIDUAL] +
           (ab_layout_offset(residual, residual->rank - 1, row) + column) * (int64_t)size;
}

static int64_t residual_stride_of(const dot_plan *plan) {
    return plan->residual.strides[ab_max(plan->residual.rank - 2, 0)];
}

static void finish_floats(dot_task *task, ab_span rows, ab_span columns) {
    const dot_plan *plan = task->plan;
    const int64_t row = task->first_row + rows.first, start = row * plan->width + columns.first;
    ab_epilogue epilogue = {plan->scale, plan->params.epilogue,
                            ab_optional_at(task->call->inputs[AB_MATMUL_BIAS], columns.first),
                            residual_at(task, row, columns.first, sizeof(float)), residual_stride_of(plan)};
    const uint16_t *narrow_residual = residual_at(task, row, columns.first, sizeof(uint16_t));
    float *sums = (float *)task->sums;
    const bool is_plain_gelu = epilogue.params.activation == AB_ACTIVATION_GELU && !epilogue.params.gated;
    if (plan->params.output == AB_BFLOAT16 &&
        (is_plain_gelu || ab_clamp_of(&epilogue.params).is_whole_activation)) {
        plan->dots->bfloat16->finish(&epilogue, narrow_residual, sums, rows.count, columns.count,
                                     (uint16_t *)task->call->output + start, plan->width);
        return;
    }
    if (narrow_residual) {
        for (int64_t i = 0; i < rows.count; i++)
            plan->simd->load(AB_BFLOAT16, narrow_residual + i * epilogue.residual_stride, columns.count,
                             task->residuals[i]);
        epilogue.residual = task->residuals[0];
        epilogue.residual_stride = AB_SUMS_WIDTH;
    }
    if (plan->params.output == AB_FLOAT32) {
        plan->simd->finish(&epilogue, sums, rows.count, columns.count, (float *)task->call->output + start,
                           plan->width);
        return;
    }
    plan->simd->finish(&epilogue, sums, rows.count, columns.count, sums, AB_SUMS_WIDTH);
    for (int64_t i = 0; i < rows.count; i++)
        plan->dots->bfloat16->narrow(sums + i * AB_SUMS_WIDTH, columns.count,
                                     (uint16_t *)task->call->output + start + i * plan->width);
}

static void finish_integers(dot_task *task, ab_span rows, ab_span columns) {
    const dot_plan *plan = task->plan;
    const ab_simd *simd = plan->simd;
    const ab_dtype dtype = plan->params.output;
    const int64_t row = task->first_row + rows.first, size = (int64_t)ab_dtype_size(dtype);
    const int64_t residual_stride = residual_stride_of(plan);
    const ab_epilogue epilogue = {plan->scale, plan->params.epilogue, NULL,
                                  residual_at(task, row, columns.first, sizeof(float)), residual_stride};
    char *output = (char *)task->call->output + (row * plan->width + columns.first) * size;
    float *sums = (float *)task->sums;
    // Requantisation clamps anyway, and so can do the work of a ReLU or a clip.
    const ab_clamp clamp = ab_clamp_of(&epilogue.params);
    const bool clamps = size == 1 && clamp.is_whole_activation && !epilogue.residual;
    ab_integer_results results = {output,
                                  rows.count,
                                  columns.count,
                                  plan->width,
                                  dtype,
                                  clamps ? clamp.low : -INFINITY,
                                  clamps ? clamp.high : INFINITY,
                                  plan->params.output_zero,
                                  residual_at(task, row, columns.first, 1),
                                  residual_stride,
                                  plan->params.add};
    if (clamps || (!epilogue.residual && epilogue.params.activation == AB_ACTIVATION_NONE)) {
        simd->dequantize_sums(&task->columns, task->rows + rows.first, sums, &results);
        return;
    }
    simd->dequantize_sums(
        &task->columns, task->rows + rows.first, sums,
        &(ab_integer_results){sums, rows.count, columns.count, AB_SUMS_WIDTH, .dtype = AB_FLOAT32});
    simd->finish(&epilogue, sums, rows.count, columns.count, size == 1 ? sums : (float *)output,
                 size == 1 ? AB_SUMS_WIDTH : plan->width);
    if (size == 1)
        simd->requantize(sums, &results);
}

void ab_dot_finish(dot_task *task, ab_span rows, ab_span columns) {
    (of_integers(task->plan) ? finish_integers : finish_floats)(task, rows, columns);
}

static void prefetch_rows(const char *first, int64_t size, int64_t stride, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t at = 0; at < columns * size; at += AB_DOT_LINE)
            __builtin_prefetch(first + i * stride * size + at, 0, 2);
}

// A block takes only a line or two from each row, which is no pattern that the processor would follow.
void ab_dot_prefetch_results(const dot_task *task, ab_span rows, ab_span columns) {
    const dot_plan *plan = task->plan;
    const int64_t row = task->first_row + rows.first, size = (int64_t)ab_dtype_size(plan->params.output);
    prefetch_rows((const char *)task->call->output + (row * plan->width + columns.first) * size, size,
                  plan->width, rows.count, columns.count);
    if (task->call->inputs[AB_MATMUL_RESIDUAL]) {
        const size_t residual_size = ab_dtype_size(plan->residual.dtype);
        prefetch_rows(residual_at(task, row, columns.first, residual_size), (int64_t)residual_size,
                      residual_stride_of(plan), rows.count, columns.count);
    }
}
