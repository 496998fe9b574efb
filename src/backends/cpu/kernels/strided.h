// Walking and copying strided tensors of any type. Strides and offsets count elements of `size` bytes.
#ifndef AB_CPU_STRIDED_H
#define AB_CPU_STRIDED_H

#include "backends/cpu/kernels/kernel.h"

// A position in the row-major order of a layout that has at least one axis, and no empty one.
typedef struct ab_cursor {
    const ab_layout *layout;
    int64_t position[AB_MAX_RANK];
    int64_t offset;
} ab_cursor;

void ab_cursor_seek(ab_cursor *cursor, const ab_layout *layout, int64_t index);
// `count` is at most `ab_cursor_run`.
void ab_cursor_advance(ab_cursor *cursor, int64_t count);

// Elements from here to the end of the last axis, and the stride between them.
static inline int64_t ab_cursor_run(const ab_cursor *cursor) {
    int last = cursor->layout->rank - 1;
    return cursor->layout->dims[last] - cursor->position[last];
}

static inline int64_t ab_last_stride(const ab_layout *layout) {
    return layout->strides[layout->rank - 1];
}

void ab_swap_axes(ab_layout *layout, int a, int b);
// Axes `first` to `end` of a layout, as few as can say the same, and at least one.
ab_layout ab_axes_of(const ab_layout *layout, int first, int end);

// The layout with each of its first `axis_count` axes that repeats one element cut down to that one.
ab_layout ab_without_repeats(const ab_layout *layout, int axis_count);
// Makes an operand read from a copy of itself, which may have been made without repeats. Its dims stay.
void ab_operand_replace(ab_operand *operand, const ab_operand *copy);

typedef struct ab_matrix_strides {
    int64_t row, column;
} ab_matrix_strides;

// Elements that follow each other in row-major order: part of a row, or several whole ones.
typedef struct ab_rectangle {
    int64_t offset, rows, columns;
    ab_matrix_strides strides;
} ab_rectangle;

// Returns the largest such rectangle that has at most `most` elements, and moves the cursor past it.
ab_rectangle ab_cursor_take(ab_cursor *cursor, int64_t most);

// Adds a stage that copies the operand to the scratch slot, and makes it name the copy. Its elements take at
// most 4 bytes. Repeats along its first `axis_count` axes are left out.
ab_status ab_plan_dense_copy(ab_planner *planner, ab_operand *operand, int axis_count);

// Copies a matrix, at any alignment.
void ab_copy_matrix(size_t size, int64_t rows, int64_t columns, const void *from,
                    ab_matrix_strides from_strides, void *to, ab_matrix_strides to_strides);

// Gives each column of a matrix a 32-bit word, which has its few elements side by side. What is left of a
// word stays as it was.
void ab_interleave(size_t size, int64_t rows, int64_t columns, const void *from, ab_matrix_strides strides,
                   void *words);

// The elements `span` of a tensor, side by side: in place if they lie so, or else copied to `buffer`.
const void *ab_read_span(const ab_layout *layout, const void *data, ab_span span, void *buffer);

#endif
