// A request together with its place in the queue and the means to wait for it. A blocking run keeps one on
// its stack.
#ifndef AB_ENGINE_FUTURE_H
#define AB_ENGINE_FUTURE_H

#include <abreast/future.h>

#include "engine/request.h"
#include "os/cache.h"

// It starts with what only the submitter touches, and ends in a message that is seldom written. So the
// allocator's own records, at either end, stay in the submitter's cache.
struct ab_future {
    ab_tracked tracked;

    // Immutable once queued.
    struct ab_scheduler *scheduler; // if submitted, retained: cancelling needs its lock, even after the model
    unsigned generation;
    size_t input_count, output_count;
    bool submitted; // counted by `ref`
    ab_time arrival;
    int64_t priority;
    ab_time turn;     // queue order: the time of queueing, brought forward by priority
    ab_time deadline; // not launched after this
    ab_future_callback *callback;
    void *context;

    ab_list link; // the scheduler's lock, while in a backlog or awaiting its callback
    bool queued;  // the scheduler's lock: in a backlog

    bool holds_model; // its owner's, like the request; a submitted one does until it has been delivered

    ab_ref ref; // the users', and one for the library until delivery
    // Completion's release, and a waiter's acquire, publish the outcome and the outputs.
    atomic_uint state;
    // Set under the scheduler's lock when the request stops counting as active, which is a moment before it
    // is published. Relaxed: whoever must see it, a closer, has taken that lock since.
    atomic_bool settled;

    ab_request request;
};

// For a thread that takes a future over from another core, and would otherwise wait for its lines one by one.
static inline void ab_future_prefetch(const ab_future *future) {
    ab_cache_claim(&future->scheduler, &future->request.outcome.status);
}

// Fills in a zeroed future, for a blocking run. Its request must be deinitialised either way.
ab_status ab_future_init(ab_future *future, ab_model *model, const ab_input *inputs, size_t input_count,
                         ab_tensor *const *outputs, size_t output_count, ab_output_home home);

// Checks a caller's options (or NULL), and copies them into this version's struct.
ab_status ab_submit_options_read(const ab_submit_options *given, ab_submit_options *options);

// A future to submit. It already has the library's references, since it may complete as soon as it is
// accepted. `hand_over` then gives it to the caller, or undoes it all if it was refused, and returns
// `acceptance`. `stream` has an id of 0 unless the request is to run on it.
ab_status ab_future_create(ab_model *model, const ab_input *inputs, size_t input_count,
                           ab_tensor *const *outputs, size_t output_count, const ab_submit_options *options,
                           ab_stream stream, const void *site, ab_future **result);
ab_status ab_future_hand_over(ab_future *future, ab_status acceptance, ab_future **result);

// Lets the waiters go. After this a blocking run's future is gone.
void ab_future_publish(ab_future *future);

// For futures of one model that are about to be completed in this order, by this thread. The last that has no
// callback holds the model for the others, so that they do not each fight a submitter for its count.
void ab_futures_pool_holds(ab_future *const *futures, size_t count);

// Completes a future that has its outcome and no callback.
void ab_future_finish(ab_future *future);

// Runs the callback of a published future, and drops the library's references.
void ab_future_deliver(ab_future *future);

#endif
