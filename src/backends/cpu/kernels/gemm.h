// The float32 GEMM that matmul, convolution and attention share: B's packed form, and the cache blocking.
#ifndef AB_CPU_GEMM_H
#define AB_CPU_GEMM_H

#include "backends/cpu/kernels/strided.h"

// A packed matrix is a series of panels of `panel_width` columns, each row-major, so that a GEMM reads it
// from start to end. The last panel may be narrower, and is padded with zeros to a whole number of vectors.
static inline int64_t ab_packed_elements(const ab_simd *simd, int64_t depth, int64_t columns) {
    return depth * ab_round_up(columns, simd->lanes);
}

// The columns of a panel, and the distance between its rows.
static inline ab_span ab_panel_columns(const ab_simd *simd, int64_t columns, int64_t panel) {
    return ab_piece(columns, simd->panel_width, panel);
}

static inline int64_t ab_panel_stride(const ab_simd *simd, ab_span columns) {
    return (columns.count + simd->lanes - 1) & -(int64_t)simd->lanes; // the lanes are a power of 2
}

// A float32 matrix at any alignment.
typedef struct ab_matrix {
    const void *data;
    int64_t rows, columns;
    ab_matrix_strides strides;
} ab_matrix;

// Writes `source` as the rows from `first_row` of a packed matrix of `depth` rows; only the given panels.
void ab_pack_rows(const ab_simd *simd, const ab_matrix *source, int64_t first_row, int64_t depth,
                  ab_span panels, float *packed);

// Adds a stage that packs the matrices in the last two axes of `*operand`, and makes it name the result: its
// strides along the other axes then lead from one packed matrix to the next.
ab_status ab_plan_packing(ab_planner *planner, ab_operand *operand);

// C[rows, columns] = A[rows, depth] B, for `count` matrices, cut into tasks of a block of rows by a group of
// panels.
typedef struct ab_blocking {
    const ab_simd *simd;
    int64_t count, rows, columns, depth;
    int64_t row_blocks, panel_groups, group_panels;
    bool b_is_cached; // most tasks find all of B in the cache
    bool rows_first;  // neighbouring tasks share their panels, rather than their rows
} ab_blocking;

enum { AB_MAX_BLOCK_ROWS = 256 };

// Fills in the rest from the sizes, and returns the number of tasks. `row_footprint` is the elements of A
// that one more row brings into the cache.
int64_t ab_blocking_choose(const ab_cpu_target *target, int64_t row_footprint, ab_blocking *blocking);

typedef struct ab_gemm_task {
    int64_t matrix;
    ab_span rows, panels;
} ab_gemm_task;

ab_gemm_task ab_blocking_task(const ab_blocking *blocking, int64_t task);

// Some rows of a GEMM, over some or all of its depth.
typedef struct ab_gemm {
    const float *const *a; // [segments][rows]
    int64_t rows, segments, segment_depth;
    const float *b;      // the whole matrix
    int64_t b_stride;    // 0 if it is packed; if not, its rows are dense and a whole number of vectors
    int64_t depth;       // of the whole matrix
    int64_t first_depth; // B's row that the first segment meets
    int64_t columns;     // of the whole matrix
    float *c;            // column 0 of the first row; the epilogue's operands start there too
    int64_t c_stride;
    bool accumulates;     // C holds sums to add to, even at a depth of 0
    bool b_is_cached;     // if so, the rows of A are prefetched in place of B
    ab_epilogue epilogue; // applied if the segments reach the end of the depth
} ab_gemm;

void ab_gemm_run(const ab_simd *simd, const ab_gemm *gemm, ab_span panels);

// Points at `count` rows that lie `stride` apart.
void ab_point_at_rows(const float *first, int64_t stride, int64_t count, const float **rows);

// An optional operand, `offset` elements on.
static inline const float *ab_optional_at(const void *operand, int64_t offset) {
    return operand ? (const float *)operand + offset : NULL;
}

// The epilogue of a convolution with so many channels, from this pixel and channel of its output on.
static inline ab_epilogue ab_conv_epilogue(const ab_call *call, ab_epilogue_params params, int64_t pixel,
                                           int64_t channel, int64_t channels) {
    return (ab_epilogue){1, params, ab_optional_at(call->inputs[AB_CONV_BIAS], channel),
                         ab_optional_at(call->inputs[AB_CONV_RESIDUAL], pixel * channels + channel),
                         channels};
}

// Weights in the form that `ab_plan_matmul` and `ab_plan_conv` take; sizes are 0 where they take none.
size_t ab_matmul_packed_size(const ab_simd *simd, const ab_layout *b);
void ab_matmul_pack(const ab_simd *simd, const ab_layout *b, const void *data, float *packed);
size_t ab_conv_packed_size(const ab_simd *simd, const ab_conv_params *conv, const ab_layout *weights);
void ab_conv_pack(const ab_simd *simd, const ab_conv_params *conv, const ab_layout *weights, const void *data,
                  float *packed);

#endif
