#include "backends/cpu/kernels/bfloat16_gemm.h"

#include <assert.h>
#include <string.h>

// Returns the bytes between the rows that it writes.
static int64_t narrow_rows(const ab_dots *dots, const float *const *rows, int64_t count, int64_t depth,
                           ab_bfloat16_memory *memory) {
    const int64_t used = depth * (int64_t)sizeof(uint16_t),
                  filled = ab_bfloat16_steps(dots, depth) * AB_STEP_BYTES, stride = ab_odd_lines(filled);
    for (int64_t i = 0; i < count; i++) {
        dots->bfloat16->narrow(rows[i], depth, memory->rows + i * stride);
        if (used < filled)
            memset(memory->rows + i * stride + used, 0, (size_t)(filled - used));
    }
    return stride;
}

void ab_bfloat16_pack_columns(const ab_dots *dots, const ab_matrix *source, ab_bfloat16_memory *memory,
                              void *packed) {
    const int64_t steps = ab_bfloat16_steps(dots, source->rows);
    uint8_t *panel = packed;
    for (int64_t first = 0; first < source->columns; first += AB_DOT_COLUMNS, panel += steps * AB_DOT_LINE) {
        const int64_t count = ab_min(AB_DOT_COLUMNS, source->columns - first);
        const float *columns[AB_DOT_COLUMNS];
        ab_point_at_rows(ab_optional_at(source->data, first * source->strides.column), source->strides.column,
                         count, columns);
        const int64_t stride = narrow_rows(dots, columns, count, source->rows, memory);
        memset(memory->rows + count * stride, 0, (size_t)((AB_DOT_COLUMNS - count) * stride));
        ab_copy_matrix(AB_STEP_BYTES, steps, AB_DOT_COLUMNS, memory->rows,
                       (ab_matrix_strides){1, stride / AB_STEP_BYTES}, panel,
                       (ab_matrix_strides){AB_DOT_COLUMNS, 1});
    }
}

void ab_bfloat16_pack_rows(const ab_dots *dots, const ab_matrix *source, void *packed) {
    const int64_t panel_bytes = ab_bfloat16_steps(dots, source->rows) * AB_DOT_LINE,
                  stride = source->strides.row;
    int64_t done = 0;
    for (int64_t row = 0; row < source->rows; row += 2, done += AB_DOT_LINE) {
        const float *first = ab_optional_at(source->data, row * stride);
        dots->bfloat16->interleave(first, row + 1 < source->rows ? first + stride : NULL, source->columns,
                                   (uint8_t *)packed + done, panel_bytes);
    }
    for (int64_t panel = 0; done < panel_bytes && panel * AB_DOT_COLUMNS < source->columns; panel++)
        memset((uint8_t *)packed + panel * panel_bytes + done, 0, (size_t)(panel_bytes - done));
}

// Without their signs, the bits of floats are in order, and those of NaN come last.
float ab_bfloat16_magnitude(const ab_dots *dots, const void *packed, int64_t depth, int64_t columns) {
    const int16_t *elements = packed;
    int16_t greatest = 0;
    for (int64_t i = 0, count = 2 * ab_bfloat16_steps(dots, depth) * ab_round_up(columns, AB_DOT_COLUMNS);
         i < count; i++) {
        const int16_t size = (int16_t)(elements[i] & INT16_MAX);
        greatest = (int16_t)(size > greatest ? size : greatest);
    }
    return ab_bfloat16_to_float((uint16_t)greatest);
}

void ab_bfloat16_gemm_run(const ab_simd *simd, const ab_dots *dots, const ab_gemm *gemm,
                          ab_bfloat16_memory *memory) {
    assert(gemm->first_depth % AB_BFLOAT16_DEPTH_UNIT == 0 && gemm->rows <= dots->rows);
    const int64_t panel_bytes = ab_bfloat16_steps(dots, gemm->depth) * AB_DOT_LINE;
    ab_dot_block block = {memory->rows,
                          narrow_rows(dots, gemm->a, gemm->rows, gemm->segment_depth, memory),
                          gemm->rows,
                          ab_bfloat16_steps(dots, gemm->segment_depth),
                          .panel_stride = panel_bytes,
                          .sums = memory->sums};
    for (int64_t first = 0; first < gemm->columns; first += AB_SUMS_WIDTH) {
        const int64_t count = ab_min(AB_SUMS_WIDTH, gemm->columns - first);
        block.b = (const uint8_t *)gemm->b + first / AB_DOT_COLUMNS * panel_bytes +
                  gemm->first_depth / 2 * AB_DOT_LINE;
        block.panels = ab_ceil_div(count, AB_DOT_COLUMNS);
        dots->multiply(&block);
        ab_epilogue epilogue = gemm->first_depth > 0
                                   ? (ab_epilogue){1, .residual = gemm->c, .residual_stride = gemm->c_stride}
                                   : gemm->epilogue;
        epilogue.residual = ab_optional_at(epilogue.residual, first);
        simd->finish(&epilogue, (const float *)memory->sums, gemm->rows, count, gemm->c + first,
                     gemm->c_stride);
    }
}
