#include "engine/schedule/dispatch.h"

#include "base/checked.h"
#include "engine/execute/launch.h"
#include "engine/observe/trace.h"
#include "engine/schedule/completion.h"
#include "engine/schedule/recovery.h"

enum { WORKER_SPIN_NANOSECONDS = 50000 }; // about what waking a sleeping worker would cost

// A batch on a lane.
typedef struct dispatched {
    ab_scheduler *scheduler;
    ab_model_queue *queue;
    ab_lane_slot *slot;
    ab_future *futures[AB_MAX_MERGED];
    size_t count;
    double work, work_in_flight; // its own, and that of all its model's batches when it started
    ab_time shrink_at, started, ended;
    ab_lane_turn turn;
    ab_merge_bounds bounds; // from its price, worked out before the lock is taken
} dispatched;

static void update_fill_locked(const dispatched *batch) {
    ab_model_queue *queue = batch->queue;
    int64_t fill = ab_policy_fill(&queue->device_cost, batch->work / (double)batch->count,
                                  ab_most_merged(&batch->futures[0]->request, queue->bounds));
    atomic_store_explicit(&ab_replica_of(queue)->fill, fill, memory_order_relaxed);
}

static void acquire_lane_locked(dispatched *batch) {
    ab_model_queue *queue = batch->queue;
    batch->slot = ab_free_lane_locked(batch->scheduler, queue);
    assert(batch->slot);
    ab_hold_lane_locked(batch->scheduler, batch->slot);
    batch->shrink_at = batch->slot->shrink_at;
    batch->turn =
        (ab_lane_turn){.scheduler = batch->scheduler,
                       .lane = &batch->slot->lane,
                       .packs_lone_rows = batch->scheduler->device->info.prefers_buckets &&
                                          queue->lengths_vary && queue->traffic.recent_concurrency > 1};
    batch->work = 0;
    for (size_t i = 0; i < batch->count; i++)
        batch->work += batch->futures[i]->request.row_bytes * (double)batch->futures[i]->request.rows;
    queue->traffic.running += (int64_t)batch->count;
    batch->work_in_flight = queue->work_in_flight += batch->work;
    if (batch->futures[0]->is_routed)
        update_fill_locked(batch);
}

static void worker_main(void *argument);

static ab_status start_worker_locked(ab_scheduler *scheduler) {
    AB_TRY(ab_scheduler_spawn_locked(scheduler, "abreast-worker", worker_main,
                                     ab_worker_at(scheduler, scheduler->worker_count)));
    scheduler->worker_count++;
    return AB_OK;
}

// A request that yields is resumed by a worker. There is one if any request is queued, but a thread that
// waits to borrow the lane has started none.
static bool should_yield(const dispatched *batch) {
    ab_scheduler *scheduler = batch->scheduler;
    ab_mutex_lock(&scheduler->lock);
    bool yields = batch->slot->reservations > 0
                      ? scheduler->worker_count > 0 || start_worker_locked(scheduler) == AB_OK
                      : ab_batcher_should_yield(&scheduler->batcher, batch->futures[0],
                                                ab_has_ordinary_lane_locked(scheduler));
    ab_mutex_unlock(&scheduler->lock);
    return yields;
}

// On return every request is done, unless a lone one has yielded the lane between two slices.
static void run(dispatched *batch) {
    ab_lane *lane = &batch->slot->lane;
    ab_request *requests[AB_MAX_MERGED];
    batch->started = ab_clock_now();
    for (size_t i = 0; i < batch->count; i++) {
        requests[i] = &batch->futures[i]->request;
        if (requests[i]->started == 0)
            requests[i]->started = batch->started;
    }
    if (batch->shrink_at <= batch->started)
        ab_lane_trim(lane);
    do
        ab_run_requests(&batch->turn, requests, batch->count);
    while (!requests[0]->is_done && !should_yield(batch));
    batch->ended = ab_clock_now();
    ab_trace_batch(lane->index, requests, batch->count, batch->started, batch->ended);
}

static bool overlaps_another_lane_locked(const ab_scheduler *scheduler, const ab_lane_slot *own) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    for (const ab_lane_slot *other = scheduler->slots; other < scheduler->slots + scheduler->lane_count;
         other++)
        if (other != own && other->latest.begin < own->latest.end && own->latest.begin < other->latest.end)
            return true;
    return false;
}

// `brief_work` grows with each request that ends briefly. One slow request within it resets it, since the
// model's time then does not follow from size alone.
static void learn_what_is_brief(ab_model_queue *queue, const ab_request *request, ab_time ended) {
    bool was_brief = ended - request->started < AB_BRIEF;
    if (was_brief && request->is_done && request->outcome.status == AB_OK)
        queue->brief_work = ab_max_real(queue->brief_work, request->bytes);
    else if (!was_brief && request->bytes <= queue->brief_work)
        queue->brief_work = 0;
}

// The cost is fitted only to batches that ran in one piece, since the work of the others is not known.
static void account_locked(dispatched *batch) {
    ab_scheduler *scheduler = batch->scheduler;
    ab_model_queue *queue = batch->queue;
    const ab_lane_turn *turn = &batch->turn;
    const ab_request *first = &batch->futures[0]->request;
    ab_traffic_end_batch(&queue->traffic, (int64_t)batch->count, batch->ended);
    queue->work_in_flight = queue->traffic.running > 0 ? queue->work_in_flight - batch->work : 0;
    ab_schedule_shrink_locked(scheduler, batch->slot, turn->latest.lane_bytes, batch->ended);
    learn_what_is_brief(queue, first, batch->ended);
    if (turn->launches.batches == 0)
        return;
    ab_stats_add_batches(&queue->stats, &turn->launches);
    batch->slot->latest = turn->latest.interval;
    queue->stats.overlapped_batches += overlaps_another_lane_locked(scheduler, batch->slot);
    if (turn->latest.price.rows > 0)
        queue->bounds = batch->bounds;
    if (turn->launches.batches != 1 || !first->is_done || first->started != batch->started)
        return;
    ab_cost_observe(&queue->traffic.cost, batch->work_in_flight, (double)(batch->ended - batch->started));
    int64_t device_time = turn->latest.interval.end - turn->latest.interval.begin;
    if (batch->futures[0]->is_routed && device_time > 0) // a clock that has not ticked says nothing
        ab_cost_observe(&queue->device_cost, batch->work_in_flight, (double)device_time);
}

// A canceller sets its flag before it takes the lock. So either it finds the request back in the queue, or
// the flag is seen here. The request must not be queued then, since it could wait long for a lane just to
// end.
static void end_if_cancelled_locked(ab_request *request, ab_time now) {
    if (request->is_done || ab_request_is_wanted(request))
        return;
    ab_error_capture(AB_FAIL_STOPPED(), &request->outcome);
    request->is_done = true;
    ab_trace_unlaunched(request, now);
}

static void finish(dispatched *batch, bool by_worker) {
    ab_scheduler *scheduler = batch->scheduler;
    batch->bounds = ab_merge_bounds_of(&batch->turn.latest.price, &scheduler->device->info);
    ab_scheduler_lock_promptly(scheduler);
    account_locked(batch);
    end_if_cancelled_locked(&batch->futures[0]->request, batch->ended);
    size_t done = batch->futures[0]->request.is_done ? batch->count : 0;
    for (size_t i = 0; i < done; i++)
        ab_record_outcome_locked(scheduler, batch->futures[i], batch->ended);
    ab_release_lane_locked(scheduler, batch->slot);
    if (done == 0) {
        // A request that is short of memory waits only for those on lanes, so one that is on none holds none.
        ab_request_refund_outputs(&batch->futures[0]->request);
        ab_batcher_requeue(&scheduler->batcher, batch->futures[0]);
        ab_provide_worker_locked(scheduler);
    }
    // A worker with at most one caller to wake is back for the next batch sooner than another could be.
    if (!by_worker || done > 1)
        ab_wake_worker_locked(scheduler);
    ab_mutex_unlock(&scheduler->lock);
    for (size_t i = 0; i < done; i++)
        ab_complete(scheduler, batch->futures[i]);
}

void ab_dispatch_and_unlock(ab_scheduler *scheduler, ab_model_queue *queue, bool by_worker) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    ab_replica *replica = ab_replica_of(queue);
    if (replica->set->fail_over_and_unlock && replica->set->fail_over_and_unlock(replica))
        return;
    dispatched batch; // it is large, and on the path of the smallest requests, so it is not cleared
    batch.scheduler = scheduler;
    batch.queue = queue;
    ab_list expired;
    ab_list_init(&expired);
    batch.count = ab_batcher_take(&scheduler->batcher, queue, batch.futures, &expired);
    ab_fail_unlaunched_locked(scheduler, &expired, AB_TIMED_OUT, AB_TOO_LATE);
    if (batch.count > 0)
        acquire_lane_locked(&batch);
    ab_provide_worker_locked(scheduler);
    // Submitters may be waiting for the room that the batch leaves, and what is left may be due too.
    ab_cond_broadcast(&scheduler->capacity_cv);
    ab_wake_worker_locked(scheduler);
    ab_mutex_unlock(&scheduler->lock);
    ab_complete_all(scheduler, &expired);
    if (batch.count > 0) {
        run(&batch);
        finish(&batch, by_worker);
    }
}

static void worker_main(void *argument) {
    ab_scheduler *scheduler = argument;
    ab_mutex_lock(&scheduler->lock);
    for (ab_time spin_until = 0; !scheduler->is_stopping;) {
        ab_time due;
        ab_model_queue *queue = ab_dispatchable_locked(scheduler, &due);
        if (queue) {
            ab_dispatch_and_unlock(scheduler, queue, true);
            spin_until =
                ab_scheduler_has_spare_cores(scheduler) ? ab_clock_after(WORKER_SPIN_NANOSECONDS) : 0;
            ab_scheduler_lock_promptly(scheduler);
        } else {
            ab_await_work_locked(scheduler, due, spin_until);
        }
    }
    ab_mutex_unlock(&scheduler->lock);
    ab_scheduler_release(scheduler);
}

// Any worker may end up on a spare lane, so each spare lane that is in use adds one, and so does the one that
// an idle model is about to need. Thus a lane that a queued request can take always has a worker to go with
// it.
static int workers_wanted_locked(ab_scheduler *scheduler) {
    int wanted = scheduler->ordinary_lane_count, spares = scheduler->held_spare_lanes;
    if (!scheduler->device->info.computes_on_caller)
        wanted *= AB_WORKERS_PER_GPU_LANE;
    spares += !ab_has_ordinary_lane_locked(scheduler) && ab_batcher_has_idle_model(&scheduler->batcher);
    return wanted + ab_min(spares, scheduler->lane_count - scheduler->ordinary_lane_count);
}

// One worker is started at a time, since that one comes here again when it takes a lane. If the system
// refuses a thread, one worker is enough to go on with.
ab_status ab_provide_worker_locked(ab_scheduler *scheduler) {
    if (ab_list_empty(&scheduler->batcher.round_robin) ||
        scheduler->worker_count >= workers_wanted_locked(scheduler))
        return AB_OK;
    ab_status status = start_worker_locked(scheduler);
    return scheduler->worker_count > 0 ? AB_OK : status;
}
