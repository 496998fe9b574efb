#include "engine/schedule/future.h"

#include "engine/request/bounce.h"
#include "engine/request/tokens.h"

// A future's `state`. In TO_FETCH the request has succeeded, but its outputs are still in bounce buffers.
enum { PENDING, PENDING_WITH_SLEEPERS, TO_FETCH, DONE };

void ab_future_deinit(ab_future *future) {
    ab_tokens_destroy(future->request.tokens);
    if (future->update)
        ab_update_destroy(future->update);
    ab_request_deinit(&future->request);
}

static void announce(ab_future *future, unsigned news) {
    atomic_uint *state = &future->state;
    ab_race_release(state);
    if (atomic_exchange_explicit(state, news, memory_order_release) == PENDING_WITH_SLEEPERS)
        ab_word_wake_all(state);
}

void ab_future_publish(ab_future *future) {
    announce(future,
             future->has_bounced_outputs && future->request.outcome.status == AB_OK ? TO_FETCH : DONE);
}

// The thread that fetches makes the future pending again, so the others wait for it in the usual way. The
// exchange is relaxed, since it only picks that thread and the load has done the acquiring.
bool ab_future_poll(ab_future *future) {
    unsigned state = atomic_load_explicit(&future->state, memory_order_acquire);
    if (state < TO_FETCH)
        return false;
    ab_race_acquire(&future->state);
    if (state == DONE)
        return true;
    if (!atomic_compare_exchange_strong_explicit(&future->state, &state, PENDING, memory_order_relaxed,
                                                 memory_order_relaxed))
        return false;
    ab_fetch_outputs(&future->request);
    announce(future, DONE);
    return true;
}

bool ab_future_sleep(ab_future *future, ab_time deadline) {
    while (!ab_future_poll(future)) {
        // Relaxed: this only asks for a wake-up, and polling does the acquiring.
        unsigned pending = PENDING;
        atomic_compare_exchange_strong_explicit(&future->state, &pending, PENDING_WITH_SLEEPERS,
                                                memory_order_relaxed, memory_order_relaxed);
        if (!ab_word_wait(&future->state, PENDING_WITH_SLEEPERS, deadline))
            return ab_future_poll(future);
    }
    return true;
}
