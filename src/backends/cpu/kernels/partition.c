#include "backends/cpu/kernels/partition.h"

enum {
    TASKS_PER_CORE = 4,         // several, so that others can steal from a core that falls behind
    LEAST_TASK_BYTES = 1 << 20, // of A, times the columns: a few microseconds of products
    MOST_TASK_BYTES = 1 << 30,  // some milliseconds: a launch can stop or yield only between tasks
    FEWEST_ROWS = 32,           // with fewer, fetching B takes longer than using it
    ROWS_OF_WAITING_FOR_B = 8,  // even one row takes about as long as this many
};

static int64_t task_count(const ab_partition *self, ab_task_size size) {
    return self->count * ab_ceil_div(self->rows, size.rows) * ab_ceil_div(self->columns, size.columns);
}

// The size of equal pieces of `total`, which are multiples of `unit` and no larger than `most`.
static int64_t even_piece(int64_t total, int64_t most, int64_t unit) {
    int64_t units = ab_ceil_div(total, unit);
    return ab_ceil_div(units, ab_ceil_div(units, ab_max(1, most / unit))) * unit;
}

// Returns false if the tasks are as small as is worth while.
static bool halve(const ab_partition *self, int64_t row_bytes, int64_t row_unit, ab_task_size *size) {
    if (ab_max(ab_min(size->rows, self->rows), ROWS_OF_WAITING_FOR_B) * size->columns <=
        LEAST_TASK_BYTES / row_bytes)
        return false;
    bool can_shorten = size->rows >= 2 * ab_max(FEWEST_ROWS, row_unit),
         can_narrow = size->columns > AB_SUMS_WIDTH;
    if (can_narrow && (!can_shorten || size->columns >= self->aspect * size->rows))
        size->columns = ab_round_up(size->columns / 2, AB_SUMS_WIDTH);
    else if (can_shorten)
        size->rows = ab_round_up(size->rows / 2, row_unit);
    return can_narrow || can_shorten;
}

void ab_partition_choose(const ab_cpu_target *target, int64_t row_bytes, int64_t row_unit,
                         ab_partition *self) {
    row_bytes = ab_max(row_bytes, 1);
    const int64_t cached_rows = ab_min(AB_MOST_TASK_A_BYTES, target->cache_bytes / 2) / row_bytes;
    ab_task_size size = {.rows = even_piece(self->rows,
                                            ab_min(ab_min(AB_MOST_TASK_ROWS, self->most_rows), cached_rows),
                                            row_unit)};
    size.columns = even_piece(self->columns, MOST_TASK_BYTES / row_bytes / ab_max(size.rows, FEWEST_ROWS),
                              AB_SUMS_WIDTH);
    for (int power = 0; power < AB_CORE_COUNTS; power++) {
        const int64_t cores = ab_min(1 << power, target->cores),
                      wanted = cores == 1 ? 1 : cores * TASKS_PER_CORE;
        while (task_count(self, size) < wanted && halve(self, row_bytes, row_unit, &size))
            ;
        self->sizes[power] = size;
    }
}

ab_status ab_plan_partitioned(ab_planner *planner, const ab_step *step, ab_task_function *run,
                              const ab_partition *partition, const void *plan, size_t plan_size) {
    int64_t counts[AB_CORE_COUNTS];
    for (int power = 0; power < AB_CORE_COUNTS; power++)
        counts[power] = task_count(partition, partition->sizes[power]);
    AB_TRY(ab_planner_add(planner, step, run, counts[0], plan, plan_size));
    return ab_planner_vary_tasks(planner, counts);
}

// A core takes neighbouring tasks, which share the larger operand's piece.
ab_partition_task ab_partition_task_at(const ab_partition *self, const ab_call *call, int64_t task) {
    const ab_task_size size = self->sizes[call->log2_cores];
    int64_t down = ab_ceil_div(self->rows, size.rows), across = ab_ceil_div(self->columns, size.columns);
    int64_t within = task % (down * across);
    bool share_columns = self->columns > self->rows;
    return (ab_partition_task){
        task / (down * across),
        ab_piece(self->rows, size.rows, share_columns ? within % down : within / across),
        ab_piece(self->columns, size.columns, share_columns ? within / down : within % across)};
}
