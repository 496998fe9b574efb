#include "engine/schedule/ordering.h"

#include "engine/execute/launch.h"
#include "engine/function/user_code.h"
#include "engine/observe/trace.h"
#include "engine/schedule/admission.h"
#include "engine/schedule/completion.h"

// Checks a step that has taken its state, and queues it. Its queue counts it as blocked until then, so that
// closing waits for it. After a failure it counts as active instead, and the scheduler's lock is held.
static ab_status begin_turn(ab_future *future, const ab_submit_options *options,
                            void (*before_waiting)(ab_future *)) {
    ab_scheduler *scheduler = future->scheduler;
    ab_model_queue *queue = future->queue;
    ab_status status = ab_update_prepare(future->update);
    if (status == AB_OK && options->run_here)
        before_waiting(future);
    ab_mutex_lock(&scheduler->lock);
    if (status == AB_OK && !ab_request_is_wanted(&future->request))
        status = AB_FAIL_STOPPED();
    queue->blocked--;
    if (status == AB_OK) {
        future->update->has_turn = true;
        if ((status = ab_queue_and_unlock(future, options)) == AB_OK)
            return AB_OK;
        future->update->has_turn = false;
    }
    queue->traffic.active++;
    ab_cond_broadcast(&scheduler->capacity_cv); // submitters may be waiting for the room that it leaves
    return status;
}

// Any number of waiting steps may fail in a row, so this loops, where their completions would recurse.
void ab_pass_state_on(ab_scheduler *scheduler, ab_state *state) {
    for (;;) {
        ab_mutex_lock(&scheduler->lock);
        ab_future *next = ab_batcher_unblock(state);
        state->is_taken = next != NULL;
        if (!next && state->takers > 0)
            ab_cond_broadcast(&scheduler->capacity_cv);
        ab_mutex_unlock(&scheduler->lock);
        ab_status status = next ? begin_turn(next, &(ab_submit_options){0}, NULL) : AB_OK;
        if (status == AB_OK)
            return;
        ab_error_capture(status, &next->request.outcome);
        ab_time now = ab_clock_now();
        ab_trace_unlaunched(&next->request, now);
        ab_record_outcome_locked(scheduler, next, now);
        ab_mutex_unlock(&scheduler->lock);
        ab_complete(scheduler, next);
    }
}

// A future may be kept for long, and must not keep the state's memory.
static void end_update(ab_future *future, bool commits, bool has_turn) {
    ab_update *update = future->update;
    ab_update_end(update, commits);
    if (has_turn)
        ab_pass_state_on(future->scheduler, update->state);
    ab_state_release(update->state);
    update->state = NULL;
}

static void end_step(ab_future *future) {
    bool has_turn = future->update->has_turn;
    end_update(future, has_turn && future->request.outcome.status == AB_OK, has_turn);
}

// The step is refused, and so has no outcome to record.
static ab_status refuse_and_unlock(ab_future *future, ab_status status) {
    ab_error failure; // passing the state on may fail other steps on this thread
    ab_error_capture(status, &failure);
    future->queue->traffic.active--;
    ab_mutex_unlock(&future->scheduler->lock);
    end_update(future, false, true);
    return ab_error_raise(&failure);
}

ab_status ab_admit_step(ab_future *future, const ab_submit_options *options,
                        void (*before_waiting)(ab_future *future)) {
    ab_scheduler *scheduler = future->scheduler;
    ab_state *state = future->update->state;
    future->end_step = end_step;
    AB_TRY(ab_check_in_and_lock(future, options));
    if (state->is_taken) {
        ab_batcher_block(&scheduler->batcher, future);
        ab_set_timer_locked(scheduler, future->deadline);
        ab_mutex_unlock(&scheduler->lock);
        return AB_OK;
    }
    state->is_taken = true;
    future->queue->blocked++;
    ab_mutex_unlock(&scheduler->lock);
    ab_status status = begin_turn(future, options, before_waiting);
    return status == AB_OK ? AB_OK : refuse_and_unlock(future, status);
}

ab_status ab_take_state(ab_scheduler *scheduler, ab_state *state) {
    ab_mutex_lock(&scheduler->lock);
    bool is_stuck = state->is_taken && ab_holds_lane_of(scheduler->driver);
    for (state->takers++; state->is_taken && !is_stuck;)
        ab_cond_wait(&scheduler->capacity_cv, &scheduler->lock, AB_NEVER);
    state->takers--;
    state->is_taken = true;
    ab_mutex_unlock(&scheduler->lock);
    return is_stuck ? AB_FAIL_REENTERED() : AB_OK;
}
