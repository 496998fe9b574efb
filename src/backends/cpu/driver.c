#include "backends/cpu/driver.h"

#include <string.h>

void ab_cpu_transfer(const ab_transfer *transfer) {
    if (transfer->bytes > 0)
        memmove(transfer->to.host, transfer->from.host, transfer->bytes);
}

ab_interval ab_cpu_execute(ab_driver *driver, const ab_launch *launch) {
    const ab_program *program = launch->program;
    ab_core *core = ab_core_acquire(driver->pool);
    ab_interval held = {.begin = ab_clock_now()};
    for (size_t i = 0; i < launch->upload_count; i++)
        ab_cpu_transfer(&launch->uploads[i]);
    for (size_t i = 0; i < program->stage_count; i++) {
        ab_bound_stage bound = ab_stage_bind(&program->stages[i], launch->slots, launch->slot_count);
        ab_core_run(core, ab_stage_run_task, &bound, bound.stage->task_count);
    }
    for (size_t i = 0; i < launch->download_count; i++)
        ab_cpu_transfer(&launch->downloads[i]);
    held.end = ab_clock_now();
    ab_core_release(core);
    return held;
}
