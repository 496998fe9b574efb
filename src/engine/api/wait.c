// What a user does with a future: waits for it, reads it, cancels it, and gets past its callback.
#include "base/checked.h"
#include "device/stream/callback.h"
#include "engine/function/user_code.h"
#include "engine/request/tokens.h"
#include "engine/schedule/admission.h"
#include "engine/schedule/completion.h"
#include "os/fork.h"

// A wake-up costs some 30 us, which is a whole request for a small model on a GPU.
enum { SPIN_NANOSECONDS = 100000 };

// Whether it was made before a fork, so that the threads which would complete it are in another process.
static bool is_inherited(const ab_future *future) {
    return future->generation != ab_fork_generation();
}

static bool spin(ab_future *future, ab_time deadline) {
    for (ab_time until = ab_min(ab_clock_after(SPIN_NANOSECONDS), deadline); ab_clock_now() < until;) {
        if (ab_future_poll(future))
            return true;
        ab_thread_relax();
    }
    return false;
}

// A request that is ending is waited for whatever the deadline. It is only a moment from being published, and
// a caller whose `ab_model_close` has returned must find it complete.
static bool wait_until(ab_future *future, ab_time deadline) {
    ab_scheduler *scheduler = future->scheduler;
    if (atomic_load_explicit(&future->is_ending, memory_order_relaxed))
        deadline = AB_NEVER;
    else if (deadline == 0 || ab_holds_lane_of(scheduler->driver))
        return false;
    if (scheduler->cores_to_spin_on == 0)
        return ab_future_sleep(future, deadline);
    bool may_spin =
        ab_add_gpu_waiters(1) < ab_most_spinners(scheduler->cores_to_spin_on, scheduler->ordinary_lane_count);
    bool is_done = (may_spin && spin(future, deadline)) || ab_future_sleep(future, deadline);
    ab_add_gpu_waiters(-1);
    return is_done;
}

// The request's completion may be behind the caller's own callback. Every tensor of a request on a stream
// belongs to the stream's device, and keeps it open.
static bool wait_in_stream_callback(ab_future *future, ab_time deadline) {
    for (;;) {
        ab_time until = ab_run_ready_completions(future->scheduler->device, deadline);
        if (wait_until(future, until) || until == deadline)
            return ab_future_poll(future);
    }
}

bool ab_future_wait(ab_future *future, ab_timeout timeout) {
    if (ab_future_poll(future) || is_inherited(future))
        return true;
    bool may_be_behind_caller = future->request.home.stream.id != 0 && ab_in_stream_callback();
    return (may_be_behind_caller ? wait_in_stream_callback : wait_until)(future, ab_deadline(timeout));
}

ab_status ab_future_status(ab_future *future) {
    if (!ab_future_wait(future, AB_FOREVER))
        return AB_FAIL_REENTERED();
    if (!ab_future_poll(future))
        return AB_FAIL(AB_UNAVAILABLE,
                       "the request was submitted before a fork, and completes only in the parent");
    return ab_error_raise(&future->request.outcome);
}

// A request on a stream never changes its tensors once it is accepted.
static bool has_outputs(ab_future *future) {
    ab_output_home home = future->request.home;
    if (home.stream.id != 0 && home.memory != AB_MEMORY_HOST)
        return true;
    return ab_future_wait(future, AB_NO_WAIT) && ab_future_poll(future) &&
           future->request.outcome.status == AB_OK;
}

ab_tensor *ab_future_output(const ab_future *future, size_t index) {
    const ab_request *request = &future->request;
    // Polling changes nothing that a caller can see.
    if (!has_outputs((ab_future *)future))
        return NULL;
    if (request->tokens)
        return index < request->tokens->output_count ? request->tokens->outputs[index] : NULL;
    return index < request->port_count - request->input_count
               ? request->ports[request->input_count + index].tensor
               : NULL;
}

bool ab_future_queued(ab_future *future) {
    return !is_inherited(future) && ab_is_unlaunched(future);
}

bool ab_future_cancel(ab_future *future) {
    return !is_inherited(future) && ab_cancel(future);
}

bool ab_future_run_next_callback(ab_future *blocked) {
    ab_scheduler *scheduler =
        !is_inherited(blocked) && ab_future_poll(blocked) ? blocked->callback_scheduler : NULL;
    if (!scheduler || ab_holds_lane_of(scheduler->driver))
        return false;
    const int cancel_state = ab_thread_defer_cancel();
    ab_mutex_lock(&scheduler->lock);
    bool was_due = ab_run_callback_locked(scheduler);
    ab_mutex_unlock(&scheduler->lock);
    ab_thread_restore_cancel(cancel_state);
    return was_due;
}
