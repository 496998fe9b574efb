#include "backends/gpu/weights.h"

#include <string.h>

#include "base/checked.h"

static ab_layout summed_axis_last(ab_primitive_kind kind, const ab_layout *layout) {
    ab_layout turned = *layout;
    for (int i = 1; kind != AB_CONV && i <= 2; i++) {
        turned.dims[layout->rank - i] = layout->dims[layout->rank - 3 + i];
        turned.strides[layout->rank - i] = layout->strides[layout->rank - 3 + i];
    }
    return turned;
}

static ab_layout padded(ab_layout rows) {
    rows.dims[rows.rank - 1] = ab_round_up(ab_layout_last_dim(&rows), ab_vector_width(rows.dtype));
    return ab_layout_dense(rows.dtype, rows.rank, rows.dims);
}

ab_operand ab_weight_rows(ab_primitive_kind kind, const ab_operand *weights) {
    ab_operand rows = *weights;
    rows.layout = summed_axis_last(kind, &weights->layout);
    if (weights->packed)
        rows.layout = padded(rows.layout);
    return rows;
}

static size_t dense_bytes(const ab_layout *layout) {
    return (size_t)ab_layout_elements(layout) * ab_dtype_size(layout->dtype);
}

size_t ab_weight_rows_size(const ab_primitive *primitive, int input, const ab_layout *layout) {
    bool is_gemm = primitive->kind == AB_MATMUL || primitive->kind == AB_WEIGHT_ONLY_MATMUL ||
                   (primitive->kind == AB_CONV && primitive->conv.groups == 1);
    if (!is_gemm || input != AB_MATMUL_B)
        return 0;
    ab_layout form = padded(summed_axis_last(primitive->kind, layout));
    return dense_bytes(&form);
}

// Copies `count` elements that are `step` bytes apart. The sizes are spelled out so that no call remains.
static void collect(char *to, const char *from, int64_t count, int64_t step, int64_t size) {
    if (step == size)
        memcpy(to, from, (size_t)(count * size));
    else if (size == 1)
        for (int64_t i = 0; i < count; i++)
            to[i] = from[i * step];
    else if (size == sizeof(uint16_t))
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * size, from + i * step, sizeof(uint16_t));
    else
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * size, from + i * step, sizeof(uint32_t));
}

void ab_weight_rows_write(ab_primitive_kind kind, const ab_layout *layout, const void *data, void *packed) {
    enum { BAND = 32 }; // The transpose goes in square blocks of this side, so that cache lines are reused.
    ab_layout source = summed_axis_last(kind, layout), form = padded(source);
    int last = source.rank - 1;
    int64_t size = (int64_t)ab_dtype_size(source.dtype), width = source.dims[last],
            step = source.strides[last] * size;
    int64_t rows = ab_layout_elements(&source) / width, pitch = form.dims[last] * size,
            band_width = step == size ? width : BAND;
    memset(packed, 0, dense_bytes(&form));
    for (int64_t first = 0; first < rows; first += BAND) {
        int64_t starts[BAND], count = ab_min(BAND, rows - first);
        for (int64_t i = 0; i < count; i++)
            starts[i] = ab_layout_offset(&source, last, first + i) * size;
        for (int64_t column = 0; column < width; column += band_width)
            for (int64_t i = 0; i < count; i++)
                collect((char *)packed + (first + i) * pitch + column * size,
                        (const char *)data + starts[i] + column * step, ab_min(band_width, width - column),
                        step, size);
    }
}
