// How a GEMM with narrow weights is cut into tasks. Each task first converts its rows of A or its columns of
// B, so tasks are as near to square, and as few, as the cores allow. How many cores a launch can expect
// depends on the other launches, so there is a size for each `log2_cores` of ab_call.
#ifndef AB_CPU_PARTITION_H
#define AB_CPU_PARTITION_H

#include "backends/cpu/kernels/kernel.h"

enum { AB_MOST_TASK_ROWS = 256, AB_MOST_TASK_A_BYTES = 768 * 1024 };

typedef struct ab_task_size {
    int64_t rows, columns; // the second is a multiple of AB_SUMS_WIDTH
} ab_task_size;

// C[rows, columns], for `count` matrices.
typedef struct ab_partition {
    int64_t count, rows, columns;
    int64_t most_rows; // that a task has room for
    int64_t aspect;    // the columns that cost a task as much to fetch as one row
    ab_task_size sizes[AB_CORE_COUNTS];
} ab_partition;

// Fills in the tasks' sizes. A task's rows are a multiple of `row_unit`. Unless they are that few, they are
// within `most_rows`, and take at most AB_MOST_TASK_A_BYTES, and half of the cache.
void ab_partition_choose(const ab_cpu_target *target, int64_t row_bytes, int64_t row_unit,
                         ab_partition *self);

// Adds a stage with those tasks, as `ab_planner_add` does.
ab_status ab_plan_partitioned(ab_planner *planner, const ab_step *step, ab_task_function *run,
                              const ab_partition *partition, const void *plan, size_t plan_size);

typedef struct ab_partition_task {
    int64_t matrix;
    ab_span rows, columns;
} ab_partition_task;

ab_partition_task ab_partition_task_at(const ab_partition *self, const ab_call *call, int64_t task);

#endif
