// How a GEMM with narrow weights is cut into tasks. Each task first converts its rows of A or its columns of
// B, so tasks are as near to square, and as few, as the cores allow.
#ifndef AB_CPU_PARTITION_H
#define AB_CPU_PARTITION_H

#include "backends/cpu/kernels/kernel.h"

enum { AB_MOST_TASK_ROWS = 256, AB_MOST_TASK_A_BYTES = 768 * 1024 };

// C[rows, columns], for `count` matrices.
typedef struct ab_partition {
    int64_t count, rows, columns;
    int64_t most_rows;               // that a task has room for
    int64_t aspect;                  // the columns that cost a task as much to fetch as one row
    int64_t task_rows, task_columns; // the second is a multiple of AB_SUMS_WIDTH
} ab_partition;

// Fills in the tasks' size, and returns their number. A task's rows are a multiple of `row_unit`. Unless they
// are that few, they are within `most_rows`, and take at most AB_MOST_TASK_A_BYTES, and half of the cache.
int64_t ab_partition_choose(const ab_cpu_target *target, int64_t row_bytes, int64_t row_unit,
                            ab_partition *self);

typedef struct ab_partition_task {
    int64_t matrix;
    ab_span rows, columns;
} ab_partition_task;

ab_partition_task ab_partition_task_at(const ab_partition *self, int64_t task);

#endif
