#include "backends/cpu/driver.h"

#include <string.h>

// A launch keeps its core for this long before it lets a waiting launch have it, or asks whether to go on.
#define TIME_SLICE AB_MILLISECONDS(4)

void ab_cpu_transfer(const ab_transfer *transfer) {
    if (transfer->bytes > 0)
        memmove(transfer->to.host, transfer->from.host, transfer->bytes);
}

typedef struct execution {
    const ab_launch *launch;
    ab_core *core;
    ab_time slice_end;
    bool has_begun;
} execution;

static bool may_go_on(execution *self) {
    if (ab_clock_now() < self->slice_end)
        return true;
    if (self->launch->is_wanted && !self->launch->is_wanted(self->launch->context))
        return false;
    self->core = ab_core_yield(self->core);
    self->slice_end = ab_clock_after(TIME_SLICE);
    return true;
}

static bool run_tasks(execution *self, const ab_bound_stage *bound) {
    for (int64_t task = 0, end = ab_stage_task_count(bound->stage, &bound->call); task < end;
         self->has_begun = true) {
        if (self->has_begun && !may_go_on(self))
            return false;
        task = ab_core_run_some(self->core, ab_stage_run_task, bound, task, end);
    }
    return true;
}

// Rounds the launch's share of the cores up to a power of two. A share that is just over one is rounded down,
// because smaller tasks cost more and its few helpers would take few of them.
static int expected_log2_cores(const ab_core *core) {
    const double share = ab_core_share(core), margin = 1.25;
    int power = 0;
    while (power < AB_CORE_COUNTS - 1 && (1 << power) * margin < share)
        power++;
    return power;
}

static bool run_stages(execution *self) {
    const ab_launch *launch = self->launch;
    const ab_program *program = launch->program;
    for (size_t i = 0; i < program->stage_count; i++) {
        ab_bound_stage bound = ab_stage_bind(&program->stages[i], launch->slots, launch->slot_count);
        if (bound.stage->task_counts)
            bound.call.log2_cores = expected_log2_cores(self->core);
        for (; bound.call.iteration < bound.stage->iterations; bound.call.iteration++)
            if (!run_tasks(self, &bound))
                return false;
    }
    return true;
}

bool ab_cpu_execute(ab_driver *driver, const ab_launch *launch, ab_interval *held) {
    execution self = {.launch = launch, .core = ab_core_acquire(driver->pool, launch->most_cores)};
    held->begin = ab_clock_now();
    self.slice_end = held->begin + TIME_SLICE;
    for (size_t i = 0; i < launch->upload_count; i++)
        ab_cpu_transfer(&launch->uploads[i]);
    bool is_complete = run_stages(&self);
    for (size_t i = 0; is_complete && i < launch->download_count; i++)
        ab_cpu_transfer(&launch->downloads[i]);
    held->end = ab_clock_now();
    ab_core_release(self.core);
    return is_complete;
}
