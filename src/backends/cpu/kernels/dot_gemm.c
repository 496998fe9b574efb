// Matmuls and convolutions of bytes, or of factors that are rounded to bfloat16. A task gathers its rows of A
// in the microkernel's form, which for a convolution is im2col. It then multiplies a block of them by a few
// panels at a time, and finishes those sums while they are in the first-level cache.
#include "backends/cpu/kernels/dot_gemm.h"

#include <math.h>
#include <string.h>

#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/partition.h"
#include "backends/cpu/kernels/window.h"

// Deeper rows are gathered a piece at a time, for one block of rows.
enum { MOST_ROW_BYTES = AB_MOST_TASK_A_BYTES / AB_MOST_DOT_ROWS };
enum { ROW_PADDING = 5 * AB_DOT_LINE }; // covers the strides of a gathered and a prepared row, and the header

typedef struct dot_plan {
    const ab_simd *simd;
    const ab_dots *dots;
    ab_partition partition;
    ab_dot_matrices matrices;
    ab_integer_params params;
    float scale;
    bool has_groups; // the matrices are side by side in the output, rather than one below the other
    bool slides;     // A's rows are the windows of `sliding`
    bool in_place;   // A's rows need no gathering
    bool has_integer_bias;
    ab_sliding sliding;
    ab_layout a, b, residual, row_zero, row_scale; // the last two have an element for each row of the output
    int64_t most_steps;                            // that are gathered at once
    int64_t width, column_zero_stride, column_scale_stride, row_stride;
    int64_t prepared_bytes; // of a block of rows
} dot_plan;

typedef struct dot_task {
    uint32_t sums[AB_MOST_DOT_ROWS][AB_SUMS_WIDTH];
    uint8_t gathered[AB_MOST_TASK_A_BYTES + AB_MOST_TASK_ROWS * ROW_PADDING]; // and then the prepared blocks
    float residuals[AB_MOST_DOT_ROWS][AB_SUMS_WIDTH];                         // widened from bfloat16
    ab_integer_columns columns;
    ab_integer_row rows[AB_MOST_TASK_ROWS];
    const ab_call *call;
    const dot_plan *plan;
    ab_partition_task place;
    int64_t first_row, first_column; // of the output: where the task's rows start, and where its matrix does
} dot_task;
_Static_assert(sizeof(dot_task) <= AB_WORKSPACE_BYTES, "a task lives in the workspace");

static bool of_integers(const dot_plan *plan) {
    return plan->dots->form != AB_DOT_BFLOAT16;
}

static void read_rows(dot_task *task) {
    const dot_plan *plan = task->plan;
    const ab_span span = {task->first_row, task->place.rows.count};
    const void *zeros = task->call->inputs[AB_INTEGER_ROW_ZERO],
               *scales = task->call->inputs[AB_INTEGER_ROW_SCALE];
    uint8_t zero_buffer[AB_MOST_TASK_ROWS];
    float scale_buffer[AB_MOST_TASK_ROWS];
    zeros = zeros ? ab_read_span(&plan->row_zero, zeros, span, zero_buffer) : NULL;
    scales = scales ? ab_read_span(&plan->row_scale, scales, span, scale_buffer) : NULL;
    const int32_t shift = ab_dot_shift(plan->dots, plan->a.dtype);
    for (int64_t i = 0; i < span.count; i++) {
        int32_t zero = !zeros                     ? 0
                       : plan->a.dtype == AB_INT8 ? ((const int8_t *)zeros)[i]
                                                  : ((const uint8_t *)zeros)[i];
        task->rows[i] = (ab_integer_row){zero + shift, 0, scales ? ((const float *)scales)[i] : 1};
    }
}

// Writes the elements `wanted` of one row, which come in runs.
typedef struct row_writer {
    void (*narrow)(const float *x, int64_t count, void *bfloat16s); // NULL if the source needs only copying
    int64_t size;                                                   // of an element of the row
    const char *source;
    uint8_t *row;
    ab_span wanted;
    int64_t position; // in the whole row
    uint8_t padding;
} row_writer;

// Runs are often so short that a call of `memcpy` would take longer than the copy.
AB_INLINE void copy_bytes(uint8_t *to, const char *from, int64_t count) {
    enum { PIECE = 16, LONG_RUN = 256 };
    if (count < PIECE || count > LONG_RUN) {
        memcpy(to, from, (size_t)count);
        return;
    }
    for (int64_t done = 0; done < count - PIECE; done += PIECE) {
        memcpy(to + done, from + done, PIECE);
        __asm__(""); // or the compiler turns the loop into that call
    }
    memcpy(to + count - PIECE, from + count - PIECE, PIECE);
}

AB_INLINE void copy_run(const row_writer *self, uint8_t *to, int64_t offset, int64_t count) {
    if (self->narrow)
        self->narrow((const float *)self->source + offset, count, to);
    else
        copy_bytes(to, self->source + offset * self->size, count * self->size);
}

// The run starts at this element of the source, or is padding.
AB_INLINE void write_run(row_writer *self, bool is_padding, int64_t offset, int64_t count) {
    int64_t first = ab_max(self->position, self->wanted.first),
            end = ab_min(self->position + count, self->wanted.first + self->wanted.count);
    offset += first - self->position;
    self->position += count;
    if (first >= end)
        return;
    uint8_t *to = self->row + (first - self->wanted.first) * self->size;
    if (is_padding)
        memset(to, self->padding, (size_t)((end - first) * self->size));
    else
        copy_run(self, to, offset, end - first);
}

AB_INLINE void write_window(const dot_task *task, const ab_cursor *pixel, row_writer *writer) {
    const ab_window *window = &task->plan->sliding.window;
    const int64_t *dims = task->plan->a.dims, *strides = task->plan->a.strides;
    const int64_t channels = dims[3], top = pixel->position[1] * window->stride[0] - window->pad_before[0],
                  left = pixel->position[2] * window->stride[1] - window->pad_before[1],
                  step = strides[2] * window->dilation[1];
    const bool is_inside = left >= 0 && left + (int64_t)(window->size[1] - 1) * window->dilation[1] < dims[2];
    const ab_span inside =
        is_inside ? (ab_span){0, window->size[1]} : ab_window_taps(window, 1, left, dims[2]);
    const int64_t together = step == channels ? inside.count : 1;
    const int64_t corner =
        pixel->position[0] * strides[0] + left * strides[2] + task->place.matrix * channels;
    const int64_t width = window->size[1] * channels;
    const bool takes_whole_lines =
        together == window->size[1] && inside.count > 0 && writer->wanted.count == task->plan->matrices.depth;
    for (int64_t i = 0, h = top; i < window->size[0]; i++, h += window->dilation[0]) {
        if (h < 0 || h >= dims[1]) {
            write_run(writer, true, 0, width);
            continue;
        }
        int64_t line = corner + h * strides[1];
        if (takes_whole_lines) {
            copy_run(writer, writer->row + i * width * writer->size, line, width);
            writer->position += width;
            continue;
        }
        write_run(writer, true, 0, inside.first * channels);
        for (int64_t j = inside.first; j < inside.first + inside.count; j += together)
            write_run(writer, false, line + j * step, together * channels);
        write_run(writer, true, 0, (window->size[1] - inside.first - inside.count) * channels);
    }
}

// Where the task's first row starts in A, unless it is a window.
static int64_t first_row_offset(const dot_task *task) {
    const ab_layout *a = &task->plan->a;
    return ab_layout_offset(a, a->rank - 2, task->place.matrix) +
           task->place.rows.first * a->strides[a->rank - 2];
}

static void gather(dot_task *task, ab_span steps) {
    const dot_plan *plan = task->plan;
    const int64_t size = of_integers(plan) ? 1 : sizeof(uint16_t), per_step = AB_STEP_BYTES / size,
                  first = steps.first * per_step;
    const ab_span wanted = {first, ab_max(0, ab_min(steps.count * per_step, plan->matrices.depth - first))};
    const int32_t shift = of_integers(plan) ? ab_dot_shift(plan->dots, plan->a.dtype) : 0;
    const int64_t start = plan->slides ? 0 : first_row_offset(task),
                  stride = plan->a.strides[plan->a.rank - 2];
    const bool slides = plan->slides;
    ab_cursor pixel;
    if (slides)
        ab_cursor_seek(&pixel, &plan->sliding.pixels, task->place.rows.first);
    for (int64_t i = 0; i < task->place.rows.count; i++) {
        ab_integer_row *row = &task->rows[i];
        row_writer writer = {plan->a.dtype == AB_FLOAT32 ? plan->dots->narrow : NULL,
                             size,
                             task->call->inputs[AB_MATMUL_A],
                             task->gathered + i * plan->row_stride,
                             wanted,
                             .padding = of_integers(plan) ? (uint8_t)(row->zero - shift) : 0};
        if (slides) {
            write_window(task, &pixel, &writer);
            ab_cursor_advance(&pixel, 1);
        } else {
            write_run(&writer, false, start + i * stride, plan->matrices.depth);
        }
        bool needs_total = task->call->inputs[AB_INTEGER_COLUMN_ZERO] != NULL;
        uint32_t total = first > 0 && needs_total ? (uint32_t)row->centered_total : 0;
        ab_dot_convert_row(plan->dots, plan->a.dtype, writer.row, wanted.count * size, steps.count,
                           needs_total ? &total : NULL);
        if (needs_total)
            row->centered_total = (int32_t)(total - (uint32_t)wanted.count * (uint32_t)row->zero);
    }
}

static uint8_t *prepared_block(dot_task *task, int64_t index) {
    const dot_plan *plan = task->plan;
    return task->gathered + (plan->in_place ? 0 : task->place.rows.count * plan->row_stride) +
           index * plan->prepared_bytes;
}

// Where a row of the task lies once it has been gathered, if it needs that.
static const uint8_t *row_at(const dot_task *task, int64_t row) {
    const dot_plan *plan = task->plan;
    return (plan->in_place ? (const uint8_t *)task->call->inputs[AB_MATMUL_A] + first_row_offset(task)
                           : task->gathered) +
           row * plan->row_stride;
}

static void fetch_rows(dot_task *task, ab_span steps) {
    const dot_plan *plan = task->plan;
    const ab_dots *dots = plan->dots;
    if (!plan->in_place)
        gather(task, steps);
    const int64_t depth =
        ab_min(steps.count * AB_STEP_BYTES, plan->matrices.depth - steps.first * AB_STEP_BYTES);
    const int64_t columns = steps.count < plan->matrices.steps
                                ? ab_min(AB_SUMS_WIDTH, task->place.columns.count)
                                : task->place.columns.count;
    for (int64_t index = 0; dots->prepare && index * dots->rows < task->place.rows.count; index++) {
        const ab_span rows = ab_piece(task->place.rows.count, dots->rows, index);
        dots->prepare(&(ab_dot_rows){row_at(task, rows.first), plan->row_stride, rows.count, depth,
                                     task->rows + rows.first, ab_ceil_div(columns, AB_DOT_COLUMNS)},
                      prepared_block(task, index));
    }
}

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

// Requantisation clamps anyway, and so can do the work of a ReLU or a clip.
static bool clamps_for(const ab_epilogue *epilogue, ab_integer_results *bytes) {
    const ab_epilogue_params *params = &epilogue->params;
    if (epilogue->residual)
        return false;
    if (params->activation == AB_ACTIVATION_RELU || params->activation == AB_ACTIVATION_CLIP)
        bytes->low = params->alpha;
    if (params->activation == AB_ACTIVATION_CLIP)
        bytes->high = params->beta;
    return params->activation == AB_ACTIVATION_NONE || params->activation == AB_ACTIVATION_RELU ||
           params->activation == AB_ACTIVATION_CLIP;
}

// In these two, the rows count from the task's first, and the columns from the output's.

static void finish_floats(dot_task *task, ab_span rows, ab_span columns) {
    const dot_plan *plan = task->plan;
    const int64_t row = task->first_row + rows.first, start = row * plan->width + columns.first;
    ab_epilogue epilogue = {plan->scale, plan->params.epilogue,
                            ab_optional_at(task->call->inputs[AB_MATMUL_BIAS], columns.first),
                            residual_at(task, row, columns.first, sizeof(float)), residual_stride_of(plan)};
    const uint16_t *narrow_residual = residual_at(task, row, columns.first, sizeof(uint16_t));
    if (narrow_residual) {
        for (int64_t i = 0; i < rows.count; i++)
            plan->simd->load(AB_BFLOAT16, narrow_residual + i * epilogue.residual_stride, columns.count,
                             task->residuals[i]);
        epilogue.residual = task->residuals[0];
        epilogue.residual_stride = AB_SUMS_WIDTH;
    }
    float *sums = (float *)task->sums;
    if (plan->params.output == AB_FLOAT32) {
        plan->simd->finish(&epilogue, sums, rows.count, columns.count, (float *)task->call->output + start,
                           plan->width);
        return;
    }
    plan->simd->finish(&epilogue, sums, rows.count, columns.count, sums, AB_SUMS_WIDTH);
    for (int64_t i = 0; i < rows.count; i++)
        plan->dots->narrow(sums + i * AB_SUMS_WIDTH, columns.count,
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
    ab_integer_results results = {output,
                                  rows.count,
                                  columns.count,
                                  plan->width,
                                  dtype,
                                  -INFINITY,
                                  INFINITY,
                                  plan->params.output_zero,
                                  residual_at(task, row, columns.first, 1),
                                  residual_stride,
                                  plan->params.add};
    if (size == 1 ? clamps_for(&epilogue, &results)
                  : !epilogue.residual && epilogue.params.activation == AB_ACTIVATION_NONE) {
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
        const uint8_t *a = dots->prepare ? prepared_block(task, index) : row_at(task, rows.first);
        int64_t done = 0;
        do {
            const ab_span steps = {done, ab_min(plan->most_steps, all_steps - done)};
            if (all_steps > plan->most_steps)
                fetch_rows(task, steps);
            dots->multiply(&(ab_dot_block){
                a, plan->row_stride, rows.count, steps.count, panels + (1 + done) * AB_DOT_LINE, panel_bytes,
                ab_ceil_div(columns.count, AB_DOT_COLUMNS), task->sums, .resumes = done > 0,
                .upcoming = (uintptr_t)panels + group_bytes + index * group_bytes / blocks,
                .upcoming_bytes = group_bytes / blocks});
            done += steps.count;
        } while (done < all_steps);
        (of_integers(plan) ? finish_integers : finish_floats)(task, rows, columns);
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
        read_rows(task);
    if (matrices->steps <= plan->most_steps)
        fetch_rows(task, (ab_span){0, matrices->steps});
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
    return !plan->slides && of_integers(plan) && ab_dot_shift(dots, plan->a.dtype) == 0 &&
           plan->matrices.depth == plan->matrices.steps * AB_STEP_BYTES && plan->matrices.depth > 0 &&
           plan->matrices.steps <= plan->most_steps && plan->partition.rows % dots->row_unit == 0 &&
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
    plan->row_stride =
        plan->in_place ? plan->a.strides[plan->a.rank - 2] : ab_odd_lines(steps * AB_STEP_BYTES);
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
