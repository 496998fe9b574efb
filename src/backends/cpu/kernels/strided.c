#include "backends/cpu/kernels/strided.h"

#include <string.h>

void ab_cursor_seek(ab_cursor *cursor, const ab_layout *layout, int64_t index) {
    cursor->layout = layout;
    cursor->offset = 0;
    for (int axis = layout->rank - 1; axis > 0; axis--) {
        cursor->position[axis] = index % layout->dims[axis];
        cursor->offset += cursor->position[axis] * layout->strides[axis];
        index /= layout->dims[axis];
    }
    cursor->position[0] = index;
    cursor->offset += index * layout->strides[0];
}

void ab_cursor_advance(ab_cursor *cursor, int64_t count) {
    const ab_layout *layout = cursor->layout;
    for (int axis = layout->rank - 1; axis >= 0; axis--, count = 1) {
        cursor->position[axis] += count;
        cursor->offset += count * layout->strides[axis];
        if (cursor->position[axis] < layout->dims[axis])
            return;
        cursor->position[axis] = 0;
        cursor->offset -= layout->dims[axis] * layout->strides[axis];
    }
}

ab_rectangle ab_cursor_take(ab_cursor *cursor, int64_t most) {
    const ab_layout *layout = cursor->layout;
    ab_rectangle taken = {
        cursor->offset, 1, ab_min(ab_cursor_run(cursor), most), {0, ab_last_stride(layout)}};
    int across = layout->rank - 1, down = across - 1;
    if (across > 0 && cursor->position[across] == 0 && most >= 2 * taken.columns) {
        taken.rows = ab_min(most / taken.columns, layout->dims[down] - cursor->position[down]);
        taken.strides.row = layout->strides[down];
        cursor->position[down] += taken.rows - 1;
        cursor->offset += (taken.rows - 1) * taken.strides.row;
    }
    ab_cursor_advance(cursor, taken.columns);
    return taken;
}

void ab_swap_axes(ab_layout *layout, int a, int b) {
    int64_t dim = layout->dims[a], stride = layout->strides[a];
    layout->dims[a] = layout->dims[b];
    layout->strides[a] = layout->strides[b];
    layout->dims[b] = dim;
    layout->strides[b] = stride;
}

ab_layout ab_axes_of(const ab_layout *layout, int first, int end) {
    ab_layout part = {.dtype = layout->dtype, .rank = end - first};
    for (int axis = first; axis < end; axis++) {
        part.dims[axis - first] = layout->dims[axis];
        part.strides[axis - first] = layout->strides[axis];
    }
    ab_layouts_coalesce(&part, 1);
    return part;
}

// Inlined for each size, which makes every memcpy one move.
AB_INLINE void copy_line_of(int64_t size, int64_t count, const char *from, int64_t from_stride, char *to,
                            int64_t to_stride) {
    if (from_stride == 0 && to_stride == 1) {
        char element[sizeof(int64_t)];
        memcpy(element, from, size);
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * size, element, size);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride * size, from + i * from_stride * size, size);
}

static void copy_line(int64_t size, int64_t count, const char *from, int64_t from_stride, char *to,
                      int64_t to_stride) {
    if (from_stride == 1 && to_stride == 1)
        memcpy(to, from, count * size);
    else if (size == 1)
        copy_line_of(1, count, from, from_stride, to, to_stride);
    else if (size == 2)
        copy_line_of(2, count, from, from_stride, to, to_stride);
    else if (size == 4)
        copy_line_of(4, count, from, from_stride, to, to_stride);
    else
        copy_line_of(8, count, from, from_stride, to, to_stride);
}

static void copy_lines(int64_t size, int64_t rows, int64_t columns, const char *from, ab_matrix_strides in,
                       char *to, ab_matrix_strides out) {
    enum { SHORT_LINE = 8 };
    if (columns < SHORT_LINE && rows > columns) {
        for (int64_t j = 0; j < columns; j++)
            copy_line(size, rows, from + j * in.column * size, in.row, to + j * out.column * size, out.row);
    } else {
        for (int64_t i = 0; i < rows; i++)
            copy_line(size, columns, from + i * in.row * size, in.column, to + i * out.row * size,
                      out.column);
    }
}

typedef float quad __attribute__((vector_size(16)));

// Lanes 0 to 3 are a's, and 4 to 7 are b's. Given plain subscripts, GCC moves one element at a time.
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (int32_t __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

// The strides here count bytes.
AB_INLINE void transpose_4x4(const char *from, int64_t from_stride, char *to, int64_t to_stride) {
    quad a, b, c, d;
    memcpy(&a, from, sizeof a);
    memcpy(&b, from + from_stride, sizeof b);
    memcpy(&c, from + 2 * from_stride, sizeof c);
    memcpy(&d, from + 3 * from_stride, sizeof d);
    quad ab0 = SHUFFLE(a, b, 0, 4, 1, 5), ab1 = SHUFFLE(a, b, 2, 6, 3, 7);
    quad cd0 = SHUFFLE(c, d, 0, 4, 1, 5), cd1 = SHUFFLE(c, d, 2, 6, 3, 7);
    a = SHUFFLE(ab0, cd0, 0, 1, 4, 5);
    b = SHUFFLE(ab0, cd0, 2, 3, 6, 7);
    c = SHUFFLE(ab1, cd1, 0, 1, 4, 5);
    d = SHUFFLE(ab1, cd1, 2, 3, 6, 7);
    memcpy(to, &a, sizeof a);
    memcpy(to + to_stride, &b, sizeof b);
    memcpy(to + 2 * to_stride, &c, sizeof c);
    memcpy(to + 3 * to_stride, &d, sizeof d);
}

// For 4-byte elements, and multiples of 4 rows and columns. Only four rows are written at a time, since more
// would drive each other out of the cache if they lie a power of 2 apart.
static void transpose(int64_t rows, int64_t columns, const char *from, int64_t from_stride, char *to,
                      int64_t to_stride) {
    for (int64_t i = 0; i < rows; i += 4)
        for (int64_t j = 0; j < columns; j += 4)
            transpose_4x4(from + (i + j * from_stride) * 4, from_stride * 4, to + (i * to_stride + j) * 4,
                          to_stride * 4);
}

void ab_copy_matrix(size_t size, int64_t rows, int64_t columns, const void *from,
                    ab_matrix_strides from_strides, void *to, ab_matrix_strides to_strides) {
    bool transposes =
        size == 4 && from_strides.row == 1 && from_strides.column != 1 && to_strides.column == 1;
    if (!transposes || rows < 4 || columns < 4) {
        copy_lines((int64_t)size, rows, columns, from, from_strides, to, to_strides);
        return;
    }
    int64_t body_rows = rows / 4 * 4, body_columns = columns / 4 * 4;
    transpose(body_rows, body_columns, from, from_strides.column, to, to_strides.row);
    if (body_columns < columns)
        copy_lines(4, body_rows, columns - body_columns,
                   (const char *)from + body_columns * from_strides.column * 4, from_strides,
                   (char *)to + body_columns * 4, to_strides);
    if (body_rows < rows)
        copy_lines(4, rows - body_rows, columns, (const char *)from + body_rows * 4, from_strides,
                   (char *)to + body_rows * to_strides.row * 4, to_strides);
}

void ab_interleave(size_t size, int64_t rows, int64_t columns, const void *from, ab_matrix_strides strides,
                   void *words) {
    const int64_t per_word = (int64_t)(sizeof(uint32_t) / size);
    if (rows < per_word || strides.row != 1) {
        copy_lines((int64_t)size, rows, columns, from, strides, words, (ab_matrix_strides){1, per_word});
        return;
    }
    for (int64_t j = 0; j < columns; j++)
        memcpy((uint32_t *)words + j, (const char *)from + j * strides.column * (int64_t)size,
               sizeof(uint32_t));
}

const void *ab_read_span(const ab_layout *layout, const void *data, ab_span span, void *buffer) {
    int64_t size = (int64_t)ab_dtype_size(layout->dtype), stride = ab_last_stride(layout);
    ab_cursor cursor;
    ab_cursor_seek(&cursor, layout, span.first);
    if (stride == 1 && ab_cursor_run(&cursor) >= span.count)
        return (const char *)data + cursor.offset * size;
    for (int64_t done = 0; done < span.count;) {
        ab_rectangle part = ab_cursor_take(&cursor, span.count - done);
        ab_copy_matrix(size, part.rows, part.columns, (const char *)data + part.offset * size, part.strides,
                       (char *)buffer + done * size, (ab_matrix_strides){part.columns, 1});
        done += part.rows * part.columns;
    }
    return buffer;
}

ab_layout ab_without_repeats(const ab_layout *layout, int axis_count) {
    ab_layout distinct = *layout;
    for (int axis = 0; axis < axis_count; axis++)
        if (distinct.strides[axis] == 0)
            distinct.dims[axis] = ab_min(distinct.dims[axis], 1);
    return distinct;
}

void ab_operand_replace(ab_operand *operand, const ab_operand *copy) {
    operand->slot = copy->slot;
    operand->offset = copy->offset;
    for (int axis = 0; axis < copy->layout.rank; axis++)
        operand->layout.strides[axis] =
            copy->layout.dims[axis] < operand->layout.dims[axis] ? 0 : copy->layout.strides[axis];
}
