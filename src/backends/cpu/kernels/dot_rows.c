// A task's rows of A, gathered in the microkernel's form. For a convolution that is im2col.
#include <string.h>

#include "backends/cpu/kernels/dot_task.h"

void ab_dot_read_rows(dot_task *task) {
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
        row_writer writer = {plan->a.dtype == AB_FLOAT32 ? plan->dots->bfloat16->narrow : NULL,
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
    return (plan->in_place ? (const uint8_t *)task->call->inputs[AB_MATMUL_A] +
                                 first_row_offset(task) * (int64_t)ab_dtype_size(plan->a.dtype)
                           : task->gathered) +
           row * plan->row_stride;
}

void ab_dot_fetch_rows(dot_task *task, ab_span steps) {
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

const uint8_t *ab_dot_block_rows(dot_task *task, int64_t index) {
    const ab_dots *dots = task->plan->dots;
    return dots->prepare ? prepared_block(task, index) : row_at(task, index * dots->rows);
}
