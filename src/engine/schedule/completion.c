#include "engine/schedule/completion.h"

#include <stdio.h>

#include "base/checked.h"
#include "engine/function/user_code.h"
#include "engine/observe/trace.h"
#include "engine/request/token_request.h"
#include "engine/schedule/stats.h"
#include "os/fork.h"

// A lane keeps a large request's memory for this long, so that a run of such requests allocates only once.
#define SHRINK_DELAY AB_MILLISECONDS(1000)
// A sweep for expired requests walks all queues under the lock, so sweeps are at least this far apart. A
// batch checks each request that it takes, so none is launched late.
#define SWEEP_INTERVAL AB_MILLISECONDS(1)

static void record_locked(ab_scheduler *scheduler, ab_future *future, ab_time ended) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    assert(!future->is_queued && !atomic_load_explicit(&future->is_ending, memory_order_relaxed));
    ab_model_queue *queue = future->queue;
    ab_request *request = &future->request;
    // Whoever cancels a step takes its state to be unchanged, even if the launch was too far along to stop.
    if (future->update && request->outcome.status == AB_OK &&
        atomic_load_explicit(&request->is_cancelled, memory_order_relaxed))
        ab_error_capture(AB_FAIL(AB_CANCELLED, "the step was cancelled"), &request->outcome);
    ab_request_refund_outputs(request);
    ab_stats_count_request(&queue->stats, request->outcome.status != AB_OK, request->arrival,
                           request->started ? request->started : ended, ended);
    if (future->callback)
        queue->pending_callbacks++;
    if (future->is_routed)
        ab_count_routed(scheduler, -1);
    if (future->is_routed && request->outcome.status == AB_OUT_OF_MEMORY)
        ab_replica_avoid(ab_replica_of(queue));
    atomic_store_explicit(&future->is_ending, true, memory_order_relaxed);
}

void ab_record_outcome_locked(ab_scheduler *scheduler, ab_future *future, ab_time ended) {
    record_locked(scheduler, future, ended);
    if (--future->queue->traffic.active == 0 && future->queue->is_closed)
        ab_cond_broadcast(&scheduler->capacity_cv);
}

void ab_record_streamed_locked(ab_scheduler *scheduler, ab_future *future, ab_time ended) {
    ab_batch_stats launch = {0};
    ab_batch_stats_count(&launch, 1);
    ab_stats_add_batches(&future->queue->stats, &launch);
    future->request.started = future->request.arrival;
    record_locked(scheduler, future, ended);
    future->queue->on_streams--;
    ab_cond_broadcast(&scheduler->capacity_cv);
}

void ab_future_destroy(ab_future *future) {
    ab_untrack(&future->tracked);
    ab_future_deinit(future);
    ab_scheduler_release(future->scheduler);
    if (future->moved_to)
        ab_scheduler_release(future->moved_to);
    ab_free(future);
}

void ab_future_retain(ab_future *future) {
    ab_ref_retain(&future->ref);
}

// A future from before a fork is left alone, since what it holds belongs to the parent's device.
void ab_future_release(ab_future *future) {
    if (future && ab_ref_release(&future->ref) && future->generation == ab_fork_generation())
        ab_future_destroy(future);
}

// The reference to the model goes first, so that a caller who waits and then releases the model is the one to
// free it. But if that falls to this thread, waiters are not kept waiting for it. A group must outlast the
// future, whose tensors may hold another member, so that the members still close in the group's order.
static void publish_and_release(ab_future *future) {
    ab_replica_set *model = ab_replica_of(future->queue)->set;
    ab_device *group = model->group;
    if (group)
        ab_device_retain(group);
    bool released = ab_ref_release_unless_last(&model->ref);
    ab_future_publish(future);
    ab_future_release(future);
    if (!released)
        ab_replica_set_release(model);
    ab_device_release(group);
}

void ab_complete(ab_scheduler *scheduler, ab_future *future) {
    if (future->end_step)
        future->end_step(future);
    if (future->request.tokens) // a future may be kept for long, and must not keep pages
        ab_holdings_clear(&future->request.tokens->holdings);
    if (!future->is_counted) {
        ab_future_publish(future);
    } else if (!future->callback) {
        publish_and_release(future);
    } else {
        future->callback_scheduler = scheduler;
        ab_future_publish(future);
        ab_mutex_lock(&scheduler->lock);
        ab_list_append(&scheduler->pending_callbacks, &future->link);
        ab_cond_signal(&scheduler->completion_cv);
        ab_mutex_unlock(&scheduler->lock);
    }
}

void ab_fail_unlaunched_locked(ab_scheduler *scheduler, ab_list *futures, ab_status status, const char *why) {
    AB_LIST_FOR_EACH (link, futures) {
        ab_request *request = &ab_future_at(link)->request;
        request->outcome.status = status;
        snprintf(request->outcome.message, AB_MESSAGE_SIZE, "%s", why);
        ab_time now = ab_clock_now();
        ab_trace_unlaunched(request, now);
        ab_record_outcome_locked(scheduler, ab_future_at(link), now);
    }
}

void ab_complete_all(ab_scheduler *scheduler, ab_list *futures) {
    for (ab_list *link; (link = ab_list_pop(futures));)
        ab_complete(scheduler, ab_future_at(link));
}

void ab_withdraw_locked(ab_scheduler *scheduler, ab_list *futures, ab_status status, const char *why) {
    ab_fail_unlaunched_locked(scheduler, futures, status, why);
    ab_cond_broadcast(&scheduler->capacity_cv); // submitters may be waiting for the room that these leave
    ab_wake_worker_locked(scheduler);           // another request now leads the queue, and may be due
    ab_mutex_unlock(&scheduler->lock);
    ab_complete_all(scheduler, futures);
    ab_mutex_lock(&scheduler->lock);
}

void ab_set_timer_locked(ab_scheduler *scheduler, ab_time when) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    if (when < scheduler->next_timer) {
        scheduler->next_timer = when;
        ab_cond_signal(&scheduler->completion_cv);
    }
}

// Without the completion thread, the memory still goes back at the lane's next batch.
static void shrink_later_locked(ab_scheduler *scheduler, ab_lane_slot *slot, ab_time when) {
    slot->shrink_at = when;
    if (ab_start_completion_thread_locked(scheduler) == AB_OK)
        ab_set_timer_locked(scheduler, when);
}

// Buffers grow by half at a time, and a GPU's lane mirrors its ports, so an ordinary batch may leave two
// slices' worth. Beyond that, a batch makes use of the memory if it needs a quarter of it.
void ab_schedule_shrink_locked(ab_scheduler *scheduler, ab_lane_slot *slot, size_t used_bytes, ab_time now) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    size_t bytes = slot->lane.bytes;
    if (bytes <= 2 * scheduler->device->info.slice_bytes || bytes <= slot->warmed_bytes)
        slot->shrink_at = AB_NEVER;
    else if (slot->shrink_at == AB_NEVER || used_bytes >= bytes / 4)
        shrink_later_locked(scheduler, slot, now + SHRINK_DELAY);
}

void ab_keep_warm(ab_scheduler *scheduler, const ab_lane *held, const ab_instance *instance) {
    ab_lane_slot *slot = &scheduler->slots[held->index];
    ab_mutex_lock(&scheduler->lock);
    if (held->bytes > slot->warmed_bytes) {
        slot->warmed_bytes = held->bytes;
        slot->warmed_for = instance;
        slot->shrink_at = AB_NEVER;
    }
    ab_mutex_unlock(&scheduler->lock);
}

void ab_forget_instance(ab_scheduler *scheduler, const ab_instance *instance) {
    ab_mutex_lock(&scheduler->lock);
    for (ab_lane_slot *slot = scheduler->slots; slot < scheduler->slots + scheduler->lane_count; slot++) {
        if (slot->warmed_for != instance)
            continue;
        slot->warmed_for = NULL;
        slot->warmed_bytes = 0;
        if (!slot->is_held) // otherwise its holder sees to it
            ab_schedule_shrink_locked(scheduler, slot, 0, ab_clock_now());
    }
    ab_mutex_unlock(&scheduler->lock);
}

// A lane that is held is looked at again later. If it is always held, its next batch frees the memory. No
// lane is taken during a retry for want of memory, since the retry could then not trim it.
static void shrink_idle_lanes_locked(ab_scheduler *scheduler, ab_time now) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    for (ab_lane_slot *slot = scheduler->slots; slot < scheduler->slots + scheduler->lane_count; slot++) {
        if (slot->shrink_at > now || slot->is_held || scheduler->oom_retry_running) {
            ab_set_timer_locked(scheduler, slot->shrink_at > now ? slot->shrink_at : now + SHRINK_DELAY);
            continue;
        }
        slot->shrink_at = AB_NEVER;
        ab_hold_lane_locked(scheduler, slot);
        ab_mutex_unlock(&scheduler->lock);
        ab_lane_trim(&slot->lane);
        ab_mutex_lock(&scheduler->lock);
        ab_release_lane_locked(scheduler, slot);
        ab_wake_worker_locked(scheduler);
    }
}

// Completing a request may close the device, and the lanes with it, so that comes last.
static void run_timers_locked(ab_scheduler *scheduler) {
    ab_time now = ab_clock_now();
    scheduler->next_timer = AB_NEVER;
    shrink_idle_lanes_locked(scheduler, now);
    ab_list expired;
    ab_list_init(&expired);
    ab_set_timer_locked(scheduler,
                        ab_max(ab_batcher_expire(&scheduler->batcher, now, &expired), now + SWEEP_INTERVAL));
    ab_withdraw_locked(scheduler, &expired, AB_TIMED_OUT, AB_TOO_LATE);
}

bool ab_run_callback_locked(ab_scheduler *scheduler) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    if (ab_list_empty(&scheduler->pending_callbacks))
        return false;
    ab_future *future = ab_future_at(ab_list_pop(&scheduler->pending_callbacks));
    ab_model_queue *queue = future->queue;
    queue->pending_callbacks--;
    ab_cond_broadcast(&scheduler->capacity_cv);
    ab_mutex_unlock(&scheduler->lock);
    ab_user_call call;
    ab_user_call_begin(&call, NULL);
    future->callback(future, future->context);
    ab_user_call_end(&call);
    ab_future_release(future);
    ab_replica_set_release(ab_replica_of(queue)->set);
    ab_mutex_lock(&scheduler->lock);
    return true;
}

static void completion_main(void *argument) {
    ab_scheduler *scheduler = argument;
    ab_mutex_lock(&scheduler->lock);
    while (!scheduler->is_stopping) {
        if (scheduler->next_timer != AB_NEVER && scheduler->next_timer <= ab_clock_now())
            run_timers_locked(scheduler);
        else if (!ab_run_callback_locked(scheduler))
            ab_cond_wait(&scheduler->completion_cv, &scheduler->lock, scheduler->next_timer);
    }
    ab_mutex_unlock(&scheduler->lock);
    ab_scheduler_release(scheduler);
}

ab_status ab_start_completion_thread_locked(ab_scheduler *scheduler) {
    if (!scheduler->has_completion_thread)
        AB_TRY(ab_scheduler_spawn_locked(scheduler, "abreast-done", completion_main,
                                         &scheduler->completion_thread));
    scheduler->has_completion_thread = true;
    return AB_OK;
}
