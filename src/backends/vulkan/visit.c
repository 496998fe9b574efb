#include "backends/vulkan/visit.h"

#include <stdlib.h>

#include "os/fork.h"
#include "os/thread.h"

#define PATIENCE AB_MILLISECONDS(10000) // with a GPU that hangs
#define CLOSED 0x80000000U

// Visits under way, and CLOSED. A departure releases, so that the exit handler comes after all that the visit
// did.
static atomic_uint visits;

static ab_mutex lock = AB_MUTEX_INIT(AB_LOCK_LEAF);
static ab_list residents = {&residents, &residents}; // guarded by `lock`, until the last visit has ended

bool ab_vulkan_arrive(ab_vulkan_visit *visit) {
    unsigned seen = atomic_load_explicit(&visits, memory_order_relaxed);
    do {
        if (seen & CLOSED)
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&visits, &seen, seen + 1, memory_order_relaxed,
                                                    memory_order_relaxed));
    visit->cancel = ab_thread_defer_cancel();
    ab_scope_push(&visit->scope);
    return true;
}

void ab_vulkan_depart(ab_vulkan_visit *visit) {
    ab_scope_pop(&visit->scope);
    if (atomic_fetch_sub_explicit(&visits, 1, memory_order_release) == CLOSED + 1)
        ab_word_wake_all(&visits);
    ab_thread_restore_cancel(visit->cancel);
}

void ab_vulkan_enlist(ab_vulkan_resident *resident) {
    ab_mutex_lock(&lock);
    ab_list_append(&residents, &resident->link);
    ab_mutex_unlock(&lock);
}

void ab_vulkan_delist(ab_vulkan_resident *resident) {
    ab_mutex_lock(&lock);
    ab_list_remove(&resident->link);
    ab_mutex_unlock(&lock);
}

static void close_at_exit(void) {
    if (atomic_fetch_or_explicit(&visits, CLOSED, memory_order_relaxed) & CLOSED)
        return;
    ab_time deadline = ab_clock_after(PATIENCE);
    for (unsigned seen; (seen = atomic_load_explicit(&visits, memory_order_acquire)) != CLOSED;)
        if (!ab_word_wait(&visits, seen, deadline))
            return;
    AB_LIST_FOR_EACH (link, &residents) {
        ab_vulkan_resident *resident = AB_CONTAINER_OF(link, ab_vulkan_resident, link);
        resident->api->DeviceWaitIdle(resident->device);
    }
}

// Each registration takes a little memory for good, and a driver soon has all its destructors.
void ab_vulkan_watch_exit(void) {
    enum { MOST_REGISTRATIONS = 256 };
    static atomic_int registrations; // relaxed: only a count
    if (atomic_load_explicit(&registrations, memory_order_relaxed) < MOST_REGISTRATIONS &&
        atexit(close_at_exit) == 0)
        atomic_fetch_add_explicit(&registrations, 1, memory_order_relaxed);
}

// A child has none of its parent's visitors, and must leave its devices alone.
static void start_afresh(void) {
    atomic_init(&visits, 0);
    ab_mutex_init(&lock, AB_LOCK_LEAF);
    ab_list_init(&residents);
}

__attribute__((constructor)) static void watch_forks(void) {
    ab_fork_watch(NULL, NULL, start_afresh);
}
