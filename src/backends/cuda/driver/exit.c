#include "backends/cuda/driver/exit.h"

#include <stdlib.h>

#include "backends/gpu/exit_gate.h"
#include "os/fork.h"

static ab_exit_gate gate;
static _Thread_local bool is_exiting_thread;

bool ab_cuda_call_begin(void) {
    return is_exiting_thread || ab_exit_gate_enter(&gate);
}

void ab_cuda_call_end(void) {
    if (!is_exiting_thread)
        ab_exit_gate_leave(&gate);
}

bool ab_cuda_is_shut_down(void) {
    return ab_exit_gate_is_closed(&gate) && !is_exiting_thread;
}

static void shut_down(void) {
    ab_exit_gate_close(&gate);
    is_exiting_thread = true;
}

// It registers only once. A later one would get ahead of handlers of the program's that still use a model.
void ab_cuda_watch_exit(void) {
    static atomic_flag is_registered = ATOMIC_FLAG_INIT; // relaxed: it publishes nothing
    if (!atomic_flag_test_and_set_explicit(&is_registered, memory_order_relaxed) && atexit(shut_down) != 0)
        atomic_flag_clear_explicit(&is_registered, memory_order_relaxed);
}

static void start_afresh(void) {
    ab_exit_gate_reset(&gate);
}

__attribute__((constructor)) static void watch_forks(void) {
    ab_fork_watch(NULL, NULL, start_afresh);
}
