#include "engine/schedule/spinning.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "os/fork.h"

// Relaxed: they only count.
static _Alignas(AB_CACHE_LINE) atomic_int waiters;
static _Alignas(AB_CACHE_LINE) atomic_int busy_lanes;

// A child has none of the threads that were counted.
static void reset_in_child(void) {
    atomic_init(&waiters, 0);
    atomic_init(&busy_lanes, 0);
}

__attribute__((constructor)) static void watch_forks(void) {
    ab_fork_watch(NULL, NULL, reset_in_child);
}

int ab_add_gpu_waiters(int count) {
    return atomic_fetch_add_explicit(&waiters, count, memory_order_relaxed);
}

int ab_gpu_waiters(void) {
    return atomic_load_explicit(&waiters, memory_order_relaxed);
}

void ab_add_busy_gpu_lanes(int count) {
    atomic_fetch_add_explicit(&busy_lanes, count, memory_order_relaxed);
}

int ab_most_spinners(int cores, int own_lanes) {
    return (cores - (int)ab_max(own_lanes, atomic_load_explicit(&busy_lanes, memory_order_relaxed))) / 2;
}
