#include "backends/vulkan/driver/call_guard.h"

#include "os/fork.h"
#include "os/thread.h"

#define EXIT_TIMEOUT AB_MILLISECONDS(10000) // so that a hung GPU cannot block the exit for good
#define CLOSED 0x80000000U

// The number of calls under way, plus the CLOSED bit. Leaving releases and the exit handler acquires, so that
// the handler comes after all that the calls did. Entering and looking publish nothing, and are relaxed.
static atomic_uint calls;
static _Thread_local unsigned guards_held;

bool ab_vulkan_call_enter(ab_vulkan_call_guard *guard) {
    unsigned seen = atomic_load_explicit(&calls, memory_order_relaxed);
    do {
        if (seen & CLOSED)
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&calls, &seen, seen + 1, memory_order_relaxed,
                                                    memory_order_relaxed));
    guards_held++;
    guard->cancel = ab_thread_defer_cancel();
    ab_scope_push(&guard->scope);
    return true;
}

void ab_vulkan_call_leave(ab_vulkan_call_guard *guard) {
    ab_scope_pop(&guard->scope);
    guards_held--;
    if (atomic_fetch_sub_explicit(&calls, 1, memory_order_release) == CLOSED + 1)
        ab_word_wake_all(&calls);
    ab_thread_restore_cancel(guard->cancel);
}

bool ab_vulkan_is_in_call(void) {
    return guards_held > 0;
}

bool ab_vulkan_stop_calls(void) {
    if (atomic_fetch_or_explicit(&calls, CLOSED, memory_order_relaxed) & CLOSED)
        return false;
    ab_time deadline = ab_clock_after(EXIT_TIMEOUT);
    for (unsigned seen; (seen = atomic_load_explicit(&calls, memory_order_acquire)) != CLOSED;)
        if (!ab_word_wait(&calls, seen, deadline))
            return false;
    return true;
}

bool ab_vulkan_calls_have_stopped(void) {
    return atomic_load_explicit(&calls, memory_order_relaxed) & CLOSED;
}

// A forked child has none of the threads that were inside calls.
static void start_afresh(void) {
    atomic_init(&calls, 0);
}

__attribute__((constructor)) static void watch_forks(void) {
    ab_fork_watch(NULL, NULL, start_afresh);
}
