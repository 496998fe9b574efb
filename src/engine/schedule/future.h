// A future is a request together with its place in the queue and the means to wait for it. A blocking run
// keeps one on its stack; any other is on the heap, and counted.
#ifndef AB_ENGINE_SCHEDULE_FUTURE_H
#define AB_ENGINE_SCHEDULE_FUTURE_H

#include <abreast/future.h>

#include "engine/request/update.h"

// The struct starts and ends with what only the submitter touches. So the cache lines that it shares with
// malloc's own records, at either end, stay in the submitter's cache.
struct ab_future {
    ab_tracked tracked;

    // Immutable once admitted, except that failover changes `has_bounced_outputs` and `queue`.
    int64_t priority;
    void *context;
    struct ab_scheduler *scheduler; // retained if counted: cancelling needs its lock, even after the model
    unsigned generation;
    bool is_counted;
    bool is_routed; // its model is on a group, so it counts in a scheduler's `routed` until it ends
    bool has_bounced_outputs;
    struct ab_model_queue *queue; // if counted, it retains the model until it has been delivered
    ab_future_callback *callback;
    ab_update *update;                   // NULL unless it continues a state
    void (*end_step)(ab_future *future); // set with `update`; completion calls it first (ordering.h)

    // NULL, or the scheduler that failover has handed it to, which is retained if it is counted. It is set
    // once, under the lock of `scheduler`.
    struct ab_scheduler *moved_to;
    // Whichever of the two has its callback, or NULL. It is set before the future is published.
    struct ab_scheduler *callback_scheduler;

    // The lock of `moved_to`, or else of `scheduler`, guards these five.
    ab_list link;     // in the queue, among the blocked, or among the pending callbacks
    ab_time sort_key; // the time of queueing, brought forward by priority
    ab_time deadline; // it is not launched after this
    bool is_queued;
    bool is_blocked; // it is queued, but waits for an earlier step of its state

    // Set under the scheduler's lock when the request stops counting as active, which is a moment before it
    // is published. Relaxed: whoever must see it, a closer, has taken that lock since.
    atomic_bool is_ending;
    // Completion's release, and a waiter's acquire, publish the outcome and the outputs.
    atomic_uint state;
    ab_ref ref; // the users', and one for the library until delivery

    ab_request request;
};

// Frees what the future holds, whether or not it was accepted.
void ab_future_deinit(ab_future *future);

// Lets the waiters go. After this a blocking run's future may be gone.
void ab_future_publish(ab_future *future);

// Whether the future is complete. If its outputs are still in bounce buffers, the first thread to ask copies
// them out, and for the others it is complete only after that.
bool ab_future_poll(ab_future *future);
// Sleeps until it is complete, or until `deadline`, and returns which.
bool ab_future_sleep(ab_future *future, ab_time deadline);

#endif
