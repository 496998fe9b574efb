// Holds threads until all have come, once. macOS has no pthread_barrier_t.
#ifndef AB_TESTS_STARTING_LINE_H
#define AB_TESTS_STARTING_LINE_H

#include "os/thread.h"

// `missing` begins as the number of threads. Relaxed: it only paces them, and so hides no race.
static inline void wait_at_starting_line(atomic_uint *missing) {
    if (atomic_fetch_sub_explicit(missing, 1, memory_order_relaxed) == 1)
        ab_word_wake_all(missing);
    for (unsigned seen; (seen = atomic_load_explicit(missing, memory_order_relaxed)) != 0;)
        ab_word_wait(missing, seen, AB_NEVER);
}

#endif
