#include "backends/cpu/kernels/partition.h"

enum {
    TASKS_PER_CORE = 4,         // several, so that others can steal from a core that falls behind
    LEAST_TASK_BYTES = 1 << 20, // of A, times the columns: a few microseconds of products
    FEWEST_ROWS = 32,           // with fewer, fetching B takes longer than using it
    ROWS_OF_WAITING_FOR_B = 8,  // even one row takes about as long as this many
};

static int64_t task_count(const ab_partition *self) {
    return self->count * ab_ceil_div(self->rows, self->task_rows) *
           ab_ceil_div(self->columns, self->task_columns);
}

// The size of equal pieces of `total`, which are multiples of `unit` and no larger than `most`.
static int64_t even_piece(int64_t total, int64_t most, int64_t unit) {
    int64_t units = ab_ceil_div(total, unit);
    return ab_ceil_div(units, ab_ceil_div(units, ab_max(1, most / unit))) * unit;
}

int64_t ab_partition_choose(const ab_cpu_target *target, int64_t row_bytes, int64_t row_unit,
                            ab_partition *self) {
    row_bytes = ab_max(row_bytes, 1);
    int64_t cached_rows = ab_min(AB_MOST_TASK_A_BYTES, target->cache_bytes / 2) / row_bytes;
    self->task_rows =
        even_piece(self->rows, ab_min(ab_min(AB_MOST_TASK_ROWS, self->most_rows), cached_rows), row_unit);
    self->task_columns = ab_round_up(self->columns, AB_SUMS_WIDTH);
    int64_t wanted = target->cores == 1 ? 1 : (int64_t)target->cores * TASKS_PER_CORE;
    while (task_count(self) < wanted &&
           ab_max(ab_min(self->task_rows, self->rows), ROWS_OF_WAITING_FOR_B) * self->task_columns >
               LEAST_TASK_BYTES / row_bytes) {
        bool can_shorten = self->task_rows >= 2 * ab_max(FEWEST_ROWS, row_unit),
             can_narrow = self->task_columns > AB_SUMS_WIDTH;
        if (can_narrow && (!can_shorten || self->task_columns >= self->aspect * self->task_rows))
            self->task_columns = ab_round_up(self->task_columns / 2, AB_SUMS_WIDTH);
        else if (can_shorten)
            self->task_rows = ab_round_up(self->task_rows / 2, row_unit);
        else
            break;
    }
    return task_count(self);
}

// A core takes neighbouring tasks, which share the larger operand's piece.
ab_partition_task ab_partition_task_at(const ab_partition *self, int64_t task) {
    int64_t down = ab_ceil_div(self->rows, self->task_rows),
            across = ab_ceil_div(self->columns, self->task_columns);
    int64_t within = task % (down * across);
    bool share_columns = self->columns > self->rows;
    return (ab_partition_task){
        task / (down * across),
        ab_piece(self->rows, self->task_rows, share_columns ? within % down : within / across),
        ab_piece(self->columns, self->task_columns, share_columns ? within / down : within % across)};
}
