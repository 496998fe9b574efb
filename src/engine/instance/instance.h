// An instance is a compiled model on one device in one process: its weights there, and its plans.
#ifndef AB_ENGINE_INSTANCE_INSTANCE_H
#define AB_ENGINE_INSTANCE_INSTANCE_H

#include "base/alloc.h"
#include "engine/instance/plan_cache.h"

typedef struct ab_instance {
    // Immutable once created.
    const ab_compiled *compiled; // which outlives its instances
    ab_device *device;           // retained
    ab_device_weights weights;
    // The CPU as a second device, for the primitives that the first lacks; all zero if there are none. It
    // runs those segments on the thread that holds the lane, in the lane's pinned memory.
    ab_device_weights host_weights;   // whose device is retained
    ab_backend_stream **host_streams; // one for each lane, used by that lane's holder
    size_t host_charge;               // its weights' size, once that is charged to the first device's budget
    bool borrows_weights;             // from the instance that this one replaces after a fork

    struct ab_instance *tokens; // of `compiled->tokens`, which reads this one's weights; or NULL

    // Set for good when the model is closed with AB_CLOSE_CANCEL, and polled by running requests. Relaxed: it
    // carries no data, and a request that sees it late only runs for longer.
    atomic_bool is_cancelled;
    // The longest sequence that a packed batch has run without a fault. Relaxed: any such length will do.
    _Atomic(int64_t) longest_packed;

    char gap[AB_CACHE_LINE]; // every request reads what is above, and every batch writes what is below
    ab_plan_cache plans;     // has its own lock
} ab_instance;

// Uploads the weights, so the graph must still have its constants. After a failure of any of these, `*result`
// may still need destroying.
ab_status ab_instance_create(const ab_compiled *compiled, ab_device *device, ab_instance **result);
// An instance of a selection of outputs, which reads the weights of `whole` and must not outlive it.
ab_status ab_instance_select(const ab_instance *whole, const ab_compiled *selection, ab_instance **result);
// In a forked child: an instance on a fresh device that reads the weights of an inherited one.
ab_status ab_instance_reopen(const ab_instance *inherited, ab_device *device, ab_instance **result);
void ab_instance_destroy(ab_instance *instance);

// The caller owns a reference to `*plan`.
ab_status ab_instance_plan(ab_instance *instance, int segment, const int64_t *symbols, ab_plan **plan);

// The number of rows that a batch of `rows` is run as.
int64_t ab_instance_bucket(const ab_instance *instance, int64_t rows);

// Refuses a request's activations and outputs if they are past `request_memory_limit`, or could not fit
// beside the weights even with everything else freed.
ab_status ab_instance_check_footprint(const ab_instance *instance, ab_footprint footprint);

#endif
