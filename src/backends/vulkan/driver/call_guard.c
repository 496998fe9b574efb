#include "backends/vulkan/driver/call_guard.h"

#include "backends/gpu/exit_gate.h"
#include "os/fork.h"
#include "os/thread.h"

static ab_exit_gate gate;
static _Thread_local unsigned guards_held;

bool ab_vulkan_call_enter(ab_vulkan_call_guard *guard) {
    if (!ab_exit_gate_enter(&gate))
        return false;
    guards_held++;
    guard->cancel = ab_thread_defer_cancel();
    ab_scope_push(&guard->scope);
    return true;
}

void ab_vulkan_call_leave(ab_vulkan_call_guard *guard) {
    ab_scope_pop(&guard->scope);
    guards_held--;
    ab_exit_gate_leave(&gate);
    ab_thread_restore_cancel(guard->cancel);
}

bool ab_vulkan_is_in_call(void) {
    return guards_held > 0;
}

bool ab_vulkan_stop_calls(void) {
    return ab_exit_gate_close(&gate);
}

bool ab_vulkan_calls_have_stopped(void) {
    return ab_exit_gate_is_closed(&gate);
}

static void start_afresh(void) {
    ab_exit_gate_reset(&gate);
}

__attribute__((constructor)) static void watch_forks(void) {
    ab_fork_watch(NULL, NULL, start_afresh);
}
