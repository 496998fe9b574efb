// A model's replicas: one on each of its devices. A replica is an instance with its queue in that device's
// scheduler, which treats it as it would a whole model.
#ifndef AB_ENGINE_SCHEDULE_REPLICA_H
#define AB_ENGINE_SCHEDULE_REPLICA_H

#include "engine/schedule/scheduler.h"

typedef struct ab_replica {
    // Immutable once loaded.
    struct ab_replica_set *set;
    ab_instance *instance;
    ab_scheduler *scheduler; // the instance's device's

    // What `ab_policy_fill` gave at its latest batch, if it is on a group. Relaxed: any recent value will do.
    _Atomic(int64_t) fill;
    _Atomic(ab_time) avoided_until; // see `ab_replica_avoid`; 0 if it never was. Relaxed, for the same reason

    char gap[AB_CACHE_LINE]; // every request reads what is above, and writes what is below
    ab_model_queue queue;    // the scheduler's lock
    char last_gap[AB_CACHE_LINE];
} ab_replica;

// The part of a model that the scheduler knows.
typedef struct ab_replica_set {
    // Immutable once loaded.
    ab_replica *items;
    size_t count;
    void (*destroy_model)(struct ab_replica_set *set);
    ab_device *group; // this and the next are NULL unless the model is on a group
    bool (*fail_over_and_unlock)(ab_replica *replica); // see failover.h

    char gap[AB_CACHE_LINE]; // every submit writes the count
    ab_ref ref; // the model's own, so that a future can retain a model that it knows nothing about
    char last_gap[AB_CACHE_LINE];
} ab_replica_set;

static inline ab_replica *ab_replica_of(ab_model_queue *queue) {
    return AB_CONTAINER_OF(queue, ab_replica, queue);
}

void ab_replica_set_release(ab_replica_set *set);

// The replica on `device`, which is only compared; or NULL.
ab_replica *ab_replica_on(const ab_replica_set *set, const ab_device *device);

// These give the replica whose device has the fewest outstanding requests, or the fewest states. A request
// goes sooner to one that is below its `fill`. They pass over lost devices, and give NULL if all are lost. A
// tie goes to the first, so that light traffic stays on one warm device.
ab_replica *ab_replica_for_request(const ab_replica_set *set);
ab_replica *ab_replica_for_state(const ab_replica_set *set);

// A device that is out of memory fails its requests quickly, and so would seem to be the least loaded. This
// makes it the last choice for a second. It returns false if it was that already.
bool ab_replica_avoid(ab_replica *replica);

// Whether a request that has this tensor must run on the tensor's device. NULL does not tie it.
static inline bool ab_tensor_ties_request(const ab_tensor *tensor) {
    return tensor && tensor->memory == AB_MEMORY_DEVICE && tensor->bytes > 0;
}

#endif
