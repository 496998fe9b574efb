#include "engine/schedule/admission.h"

#include "device/stream/callback.h"
#include "engine/function/user_code.h"
#include "engine/schedule/completion.h"
#include "engine/schedule/dispatch.h"

// A request whose callback is still to come keeps its tensors, and so its place. But the user's callbacks and
// batch functions do not wait for those places, because the callback that is due next may be waiting for
// them.
static bool is_full(const ab_model_queue *queue, bool on_stream) {
    int64_t count = on_stream ? queue->on_streams : queue->queued + queue->blocked;
    return count + (ab_in_user_call() || ab_in_stream_callback() ? 0 : queue->pending_callbacks) >=
           AB_MAX_QUEUED;
}

// Requests on streams complete on the streams' callback threads. So one of those threads has to run the
// completions itself while it waits, since they may be behind its own callback.
static bool await_capacity_locked(ab_scheduler *scheduler, ab_time deadline) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    if (!ab_in_stream_callback())
        return ab_cond_wait(&scheduler->capacity_cv, &scheduler->lock, deadline);
    ab_mutex_unlock(&scheduler->lock);
    ab_time until = ab_run_ready_completions(scheduler->device, deadline);
    ab_mutex_lock(&scheduler->lock);
    return ab_cond_wait(&scheduler->capacity_cv, &scheduler->lock, until) || until < deadline;
}

static ab_status await_room_locked(const ab_future *future, bool on_stream, ab_time deadline) {
    ab_scheduler *scheduler = future->scheduler;
    for (bool in_time = deadline != 0; is_full(future->queue, on_stream) && !future->queue->is_closed;) {
        if (!in_time || ab_holds_lane_of(scheduler->driver))
            return AB_FAIL(
                AB_EXHAUSTED,
                "the model's queue is full, with %d requests: submit fewer at once, or wait for room",
                AB_MAX_QUEUED);
        in_time = await_capacity_locked(scheduler, deadline);
    }
    return AB_OK;
}

static ab_status check_open_locked(ab_scheduler *scheduler, const ab_future *future) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    if (future->queue->is_closed)
        return AB_FAIL(AB_CLOSED, "the model has been closed");
    bool needs_thread = future->callback || future->deadline != AB_NEVER;
    return needs_thread ? ab_start_completion_thread_locked(scheduler) : AB_OK;
}

// Where sizes or a loop's length depend on data, no earlier request shows that the next will be brief.
static bool is_known_to_be_brief(const ab_future *future) {
    return future->request.bytes <= future->queue->brief_work &&
           !ab_graph_has_data_dependent_dims(ab_request_compiled(&future->request)->graph);
}

// The caller whose request completes a batch is awake, and would only wait for it, so a worker would be
// slower. On the CPU it runs only a batch of one. With more it would keep its core from the callers that were
// woken with it, and they would come back too late for the next batch.
static bool runs_own_batch(const ab_future *future, const ab_submit_options *options) {
    if (!options->run_here || (options->only_if_brief && !is_known_to_be_brief(future)))
        return false;
    return future->scheduler->device->info.computes_on_caller ? future->queue->queued == 1
                                                              : ab_batcher_is_in_next_batch(future);
}

// This takes back a request that has just been pushed, if no thread can be started to run it.
static ab_status leave_to_workers_locked(ab_scheduler *scheduler, ab_future *future) {
    ab_status status = ab_provide_worker_locked(scheduler);
    if (status == AB_OK) {
        ab_set_timer_locked(scheduler, future->deadline);
        return AB_OK;
    }
    ab_list refused;
    ab_list_init(&refused);
    ab_batcher_move(future, &refused);
    ab_list_remove(&future->link);
    future->queue->traffic.active--;
    return status;
}

// A caller that waits needs no room in the queue, since there cannot be more of those than threads.
ab_status ab_check_in_and_lock(const ab_future *future, const ab_submit_options *options) {
    ab_scheduler *scheduler = future->scheduler;
    if (options->run_here && ab_holds_lane_of(scheduler->driver))
        return AB_FAIL_REENTERED();
    if (options->run_here)
        ab_mutex_lock(&scheduler->lock);
    else
        ab_scheduler_lock_promptly(scheduler);
    ab_status status =
        options->run_here ? AB_OK : await_room_locked(future, false, ab_deadline(options->wait_for_room));
    if (status == AB_OK)
        status = check_open_locked(scheduler, future);
    if (status != AB_OK)
        ab_mutex_unlock(&scheduler->lock);
    return status;
}

ab_status ab_admit(ab_future *future, const ab_submit_options *options) {
    AB_TRY(ab_check_in_and_lock(future, options));
    ab_status status = ab_queue_and_unlock(future, options);
    if (status != AB_OK)
        ab_mutex_unlock(&future->scheduler->lock);
    return status;
}

ab_status ab_queue_and_unlock(ab_future *future, const ab_submit_options *options) {
    ab_scheduler *scheduler = future->scheduler;
    ab_batcher_push(&scheduler->batcher, future);
    ab_time due;
    ab_model_queue *dispatchable = ab_dispatchable_locked(scheduler, &due);
    if (dispatchable == future->queue && runs_own_batch(future, options)) {
        ab_dispatch_and_unlock(scheduler, dispatchable, false);
        return AB_OK;
    }
    AB_TRY(leave_to_workers_locked(scheduler, future));
    ab_wake_worker_for_locked(scheduler, dispatchable, due);
    ab_mutex_unlock(&scheduler->lock);
    return AB_OK;
}

static void assign(ab_future *future, ab_replica *replica) {
    future->queue = &replica->queue;
    future->request.instance = replica->instance;
}

static void cancel_queued_locked(ab_scheduler *scheduler, ab_future *future) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    ab_list cancelled;
    ab_list_init(&cancelled);
    ab_batcher_move(future, &cancelled);
    ab_withdraw_locked(scheduler, &cancelled, AB_CANCELLED, "the request was cancelled");
}

ab_status ab_readmit(ab_future *future, ab_replica *replica) {
    ab_scheduler *scheduler = replica->scheduler;
    ab_replica *former = ab_replica_of(future->queue);
    ab_mutex_lock(&scheduler->lock);
    assign(future, replica);
    ab_status status = check_open_locked(scheduler, future);
    if (status == AB_OK) {
        ab_batcher_push(&scheduler->batcher, future);
        status = leave_to_workers_locked(scheduler, future);
    }
    // Whoever cancelled it while it was in neither queue could only set the flag.
    if (status != AB_OK)
        assign(future, former);
    else if (atomic_load_explicit(&future->request.is_cancelled, memory_order_relaxed))
        cancel_queued_locked(scheduler, future);
    else
        ab_wake_worker_locked(scheduler);
    ab_mutex_unlock(&scheduler->lock);
    return status;
}

ab_status ab_admit_to_stream(ab_future *future, ab_timeout wait_for_room) {
    ab_scheduler *scheduler = future->scheduler;
    ab_mutex_lock(&scheduler->lock);
    ab_status status = await_room_locked(future, true, ab_deadline(wait_for_room));
    if (status == AB_OK)
        status = check_open_locked(scheduler, future);
    future->queue->on_streams += status == AB_OK;
    ab_mutex_unlock(&scheduler->lock);
    return status;
}

void ab_retract_from_stream(ab_future *future) {
    ab_scheduler *scheduler = future->scheduler;
    ab_mutex_lock(&scheduler->lock);
    future->queue->on_streams--;
    ab_cond_broadcast(&scheduler->capacity_cv);
    ab_mutex_unlock(&scheduler->lock);
}

void ab_end_on_stream(ab_future *future) {
    ab_scheduler *scheduler = future->scheduler;
    ab_mutex_lock(&scheduler->lock);
    ab_record_streamed_locked(scheduler, future, ab_clock_now());
    ab_mutex_unlock(&scheduler->lock);
    ab_complete(scheduler, future);
}

// Locks the scheduler that has the request now, and returns it.
static ab_scheduler *lock_scheduler_of(const ab_future *future) {
    ab_mutex_lock(&future->scheduler->lock);
    ab_scheduler *moved_to = future->moved_to;
    if (!moved_to)
        return future->scheduler;
    ab_mutex_unlock(&future->scheduler->lock);
    ab_mutex_lock(&moved_to->lock);
    return moved_to;
}

// `started` may be read only while the request is queued, since otherwise a lane's holder owns it.
static bool is_unlaunched_locked(const ab_future *future) {
    AB_ASSERT_LOCKED(&(future->moved_to ? future->moved_to : future->scheduler)->lock);
    return future->is_queued && future->request.started == 0;
}

bool ab_is_unlaunched(ab_future *future) {
    ab_scheduler *scheduler = lock_scheduler_of(future);
    bool unlaunched = is_unlaunched_locked(future);
    ab_mutex_unlock(&scheduler->lock);
    return unlaunched;
}

bool ab_cancel(ab_future *future) {
    atomic_store_explicit(&future->request.is_cancelled, true, memory_order_relaxed);
    ab_scheduler *scheduler = lock_scheduler_of(future);
    bool unlaunched = is_unlaunched_locked(future);
    if (future->is_queued)
        cancel_queued_locked(scheduler, future);
    else if (scheduler->oom_waiters > 0)
        ab_cond_broadcast(&scheduler->capacity_cv); // the request may be waiting for memory
    ab_mutex_unlock(&scheduler->lock);
    return unlaunched;
}

static int64_t outstanding(const ab_model_queue *queue) {
    return queue->traffic.active + queue->blocked + queue->on_streams;
}

static void close_queue(ab_replica *replica, bool cancel) {
    ab_scheduler *scheduler = replica->scheduler;
    ab_model_queue *queue = &replica->queue;
    ab_list cancelled;
    ab_list_init(&cancelled);
    ab_mutex_lock(&scheduler->lock);
    queue->is_closed = true;
    for (ab_instance *instance = replica->instance; cancel && instance; instance = instance->tokens)
        atomic_store_explicit(&instance->is_cancelled, true, memory_order_relaxed);
    AB_LIST_FOR_EACH (link, &scheduler->batcher.blocked)
        if (cancel && ab_future_at(link)->queue == queue)
            ab_batcher_move(ab_future_at(link), &cancelled);
    while (cancel && !ab_list_empty(&queue->futures))
        ab_batcher_move(ab_future_at(queue->futures.next), &cancelled);
    // Even with none to cancel, this wakes whoever waits for room or for memory, and ends any gathering.
    ab_withdraw_locked(scheduler, &cancelled, AB_CANCELLED,
                       "the model was closed while the request was queued");
    ab_mutex_unlock(&scheduler->lock);
}

// Every queue is closed before any is waited for, so that failover cannot refill one that has drained.
ab_status ab_close_replicas(const ab_replica_set *set, bool cancel, ab_time deadline) {
    for (size_t i = 0; i < set->count; i++)
        close_queue(&set->items[i], cancel);
    bool reentered = ab_holds_lane_of(set->items[0].scheduler->driver); // a batch function has one replica
    long long left = 0, queued = 0;
    for (const ab_replica *replica = set->items; replica < set->items + set->count; replica++) {
        ab_mutex_lock(&replica->scheduler->lock);
        for (bool in_time = !reentered; in_time && outstanding(&replica->queue) > 0;)
            in_time = await_capacity_locked(replica->scheduler, deadline);
        left += outstanding(&replica->queue);
        queued += replica->queue.queued + replica->queue.blocked;
        ab_mutex_unlock(&replica->scheduler->lock);
    }
    if (left == 0)
        return AB_OK;
    if (reentered && deadline != 0)
        return AB_FAIL_REENTERED();
    return AB_FAIL(
        AB_TIMED_OUT,
        "the model is closed, but %lld of its requests are still on the device and %lld are queued",
        left - queued, queued);
}
