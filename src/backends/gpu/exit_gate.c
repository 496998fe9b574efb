#include "backends/gpu/exit_gate.h"

#include "base/status.h"
#include "os/clock.h"
#include "os/thread.h"

#define EXIT_TIMEOUT AB_MILLISECONDS(10000) // so that a hung GPU cannot block the exit for good
#define CLOSED 0x80000000U

bool ab_exit_gate_enter(ab_exit_gate *gate) {
    unsigned seen = atomic_load_explicit(&gate->word, memory_order_relaxed);
    do {
        if (seen & CLOSED)
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&gate->word, &seen, seen + 1, memory_order_relaxed,
                                                    memory_order_relaxed));
    return true;
}

void ab_exit_gate_leave(ab_exit_gate *gate) {
    if (atomic_fetch_sub_explicit(&gate->word, 1, memory_order_release) == CLOSED + 1)
        ab_word_wake_all(&gate->word);
}

bool ab_exit_gate_close(ab_exit_gate *gate) {
    if (atomic_fetch_or_explicit(&gate->word, CLOSED, memory_order_relaxed) & CLOSED)
        return false;
    ab_time deadline = ab_clock_after(EXIT_TIMEOUT);
    for (unsigned seen; (seen = atomic_load_explicit(&gate->word, memory_order_acquire)) != CLOSED;)
        if (!ab_word_wait(&gate->word, seen, deadline))
            return false;
    return true;
}

bool ab_exit_gate_is_closed(ab_exit_gate *gate) {
    return atomic_load_explicit(&gate->word, memory_order_relaxed) & CLOSED;
}

void ab_exit_gate_reset(ab_exit_gate *gate) {
    atomic_init(&gate->word, 0);
}
