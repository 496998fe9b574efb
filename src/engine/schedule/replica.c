#include "engine/schedule/replica.h"

#include <limits.h>

void ab_replica_set_release(ab_replica_set *set) {
    if (ab_ref_release(&set->ref))
        set->destroy_model(set);
}

ab_replica *ab_replica_on(const ab_replica_set *set, const ab_device *device) {
    for (ab_replica *replica = set->items; replica < set->items + set->count; replica++)
        if (replica->instance->device == device)
            return replica;
    return NULL;
}

// Two threads may pick the same replica at once. Those that follow make up for it, so this takes no lock.
static ab_replica *least_loaded(const ab_replica_set *set, long (*load_of)(const ab_replica *)) {
    ab_replica *best = NULL;
    long least = LONG_MAX;
    for (ab_replica *replica = set->items; least > 0 && replica < set->items + set->count; replica++) {
        long load = load_of(replica);
        if (load < least && !ab_device_is_lost(replica->instance->device)) {
            best = replica;
            least = load;
        }
    }
    return best;
}

static bool is_avoided(const ab_replica *replica) {
    ab_time until = atomic_load_explicit(&replica->avoided_until, memory_order_relaxed);
    return until != 0 && ab_clock_now() < until;
}

bool ab_replica_avoid(ab_replica *replica) {
    if (is_avoided(replica))
        return false;
    atomic_store_explicit(&replica->avoided_until, ab_clock_after(AB_MILLISECONDS(1000)),
                          memory_order_relaxed);
    return true;
}

// Below its fill a device counts as less loaded than even an idle one.
static long load_of_requests(const ab_replica *replica) {
    long outstanding = atomic_load_explicit(&replica->scheduler->routed, memory_order_relaxed);
    if (is_avoided(replica))
        return LONG_MAX / 2 + outstanding;
    return outstanding < atomic_load_explicit(&replica->fill, memory_order_relaxed) ? 0 : outstanding + 1;
}

static long live_states(const ab_replica *replica) {
    return atomic_load_explicit(&replica->instance->device->states, memory_order_relaxed);
}

// When a batch ends its device has the fewest, so its callers come back to that device and merge again.
ab_replica *ab_replica_for_request(const ab_replica_set *set) {
    return least_loaded(set, load_of_requests);
}

ab_replica *ab_replica_for_state(const ab_replica_set *set) {
    return least_loaded(set, live_states);
}
