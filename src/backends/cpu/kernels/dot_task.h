// What the three files of the GEMM on dot-product instructions share. dot_gemm.c plans and runs a task,
// dot_rows.c fetches its rows of A, and dot_epilogue.c finishes its sums.
#ifndef AB_CPU_DOT_TASK_H
#define AB_CPU_DOT_TASK_H

#include "backends/cpu/kernels/dot_gemm.h"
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

static inline bool of_integers(const dot_plan *plan) {
    return plan->dots->form != AB_DOT_BFLOAT16;
}

// Reads the zero point and the scale of each of the task's rows.
void ab_dot_read_rows(dot_task *task);
// Brings these steps of the task's rows into the microkernel's form.
void ab_dot_fetch_rows(dot_task *task, ab_span steps);
// Returns what the microkernel takes as A for the block of rows with this number.
const uint8_t *ab_dot_block_rows(dot_task *task, int64_t index);

// In these two, the rows count from the task's first, and the columns from the output's.
void ab_dot_prefetch_results(const dot_task *task, ab_span rows, ab_span columns);
void ab_dot_finish(dot_task *task, ab_span rows, ab_span columns);

#endif
