// Running batches on lanes, and completing their requests.
#include <stdio.h>

#include "base/checked.h"
#include "engine/model.h"
#include "engine/padding.h"
#include "engine/scheduler_state.h"
#include "engine/stats.h"
#include "engine/trace.h"

static const char too_late[] = "the request's time ran out before it could be launched";

// What a batch adds to its model's accounts.
typedef struct tally {
    ab_stats launches;
    ab_lane_report latest;
} tally;

// A runner that spins for a while before it sleeps. Waking a sleeper takes longer than a small batch does on
// a GPU, and holds up the thread that submits.
typedef struct lookout {
    ab_list link;       // the scheduler's lock
    atomic_bool called; // set under that lock, which the runner takes before it acts; so relaxed
} lookout;

enum { LOOKOUT_NANOSECONDS = 50000 };

// The lowest, so that light traffic stays on one warm lane and the others take no memory.
ab_berth *ab_free_berth_locked(ab_scheduler *scheduler) {
    if (scheduler->starving > 0)
        return NULL;
    for (ab_berth *berth = scheduler->berths; berth < scheduler->berths + scheduler->lane_count; berth++)
        if (!berth->held && berth->claims == 0)
            return berth;
    return NULL;
}

void ab_vacate_locked(ab_scheduler *scheduler, ab_berth *berth) {
    berth->held = false;
    if (berth->claims > 0 || scheduler->starving > 0)
        ab_cond_broadcast(&scheduler->relief);
}

ab_backlog *ab_dispatchable_locked(ab_scheduler *scheduler, ab_time *due) {
    *due = AB_NEVER;
    return ab_free_berth_locked(scheduler) ? ab_queue_next(&scheduler->queue, due) : NULL;
}

void ab_wake_runner_for_locked(ab_scheduler *scheduler, const ab_backlog *dispatchable, ab_time due) {
    if (scheduler->answering || (!dispatchable && due >= scheduler->alarm))
        return;
    ab_list *link = ab_list_pop(&scheduler->lookouts);
    scheduler->answering = link != NULL;
    if (link)
        atomic_store_explicit(&AB_CONTAINER_OF(link, lookout, link)->called, true, memory_order_relaxed);
    else
        ab_cond_signal(&scheduler->work);
}

void ab_wake_runner_locked(ab_scheduler *scheduler) {
    ab_time due;
    const ab_backlog *dispatchable = ab_dispatchable_locked(scheduler, &due);
    ab_wake_runner_for_locked(scheduler, dispatchable, due);
}

static void look_out_locked(ab_scheduler *scheduler, ab_time until) {
    lookout self = {.called = false};
    ab_list_append(&scheduler->lookouts, &self.link);
    ab_mutex_unlock(&scheduler->lock);
    while (!atomic_load_explicit(&self.called, memory_order_relaxed) && ab_clock_now() < until)
        ab_thread_relax();
    ab_scheduler_lock_promptly(scheduler);
    if (atomic_load_explicit(&self.called, memory_order_relaxed))
        scheduler->answering = false;
    else
        ab_list_remove(&self.link);
}

// One runner is enough to watch the clock.
static void await_work_locked(ab_scheduler *scheduler, ab_time due, ab_time spin_until) {
    bool watches = due < scheduler->alarm;
    ab_time until = watches ? due : AB_NEVER;
    if (watches)
        scheduler->alarm = due;
    if (ab_clock_now() < spin_until)
        look_out_locked(scheduler, ab_min(until, spin_until));
    else
        ab_cond_wait(&scheduler->work, &scheduler->lock, until);
    if (watches && scheduler->alarm == due)
        scheduler->alarm = AB_NEVER;
}

void ab_settle_locked(ab_scheduler *scheduler, ab_future *future, ab_time started, ab_time ended) {
    ab_backlog *backlog = &future->request.model->backlog;
    ab_stats_count_request(&backlog->stats, future->request.outcome.status != AB_OK, future->arrival, started,
                           ended);
    backlog->undelivered += future->callback != NULL;
    atomic_store_explicit(&future->settled, true, memory_order_relaxed);
    if (--backlog->active == 0 && backlog->closed)
        ab_cond_broadcast(&scheduler->relief);
}

void ab_complete(ab_scheduler *scheduler, ab_future *future) {
    if (!future->callback) {
        ab_future_finish(future);
        return;
    }
    ab_future_publish(future);
    ab_mutex_lock(&scheduler->lock);
    ab_list_append(&scheduler->deliveries, &future->link);
    ab_cond_signal(&scheduler->errand);
    ab_mutex_unlock(&scheduler->lock);
}

static void fail_unlaunched_locked(ab_scheduler *scheduler, ab_list *futures, ab_status status,
                                   const char *why) {
    AB_LIST_FOR_EACH (link, futures) {
        ab_future *future = AB_CONTAINER_OF(link, ab_future, link);
        future->request.outcome.status = status;
        snprintf(future->request.outcome.message, AB_MESSAGE_SIZE, "%s", why);
        ab_time now = ab_clock_now();
        ab_trace_unlaunched(future, now);
        ab_settle_locked(scheduler, future, now, now);
    }
    ab_cond_broadcast(&scheduler->relief);
}

static void complete_all(ab_scheduler *scheduler, ab_list *futures) {
    for (ab_list *link; (link = ab_list_pop(futures));)
        ab_complete(scheduler, AB_CONTAINER_OF(link, ab_future, link));
}

void ab_withdraw_locked(ab_scheduler *scheduler, ab_list *futures, ab_status status, const char *why) {
    fail_unlaunched_locked(scheduler, futures, status, why);
    ab_wake_runner_locked(scheduler); // another request now leads the backlog, and may not need to gather
    ab_mutex_unlock(&scheduler->lock);
    complete_all(scheduler, futures);
    ab_mutex_lock(&scheduler->lock);
}

static int count_held_locked(const ab_scheduler *scheduler) {
    int count = 0;
    for (int i = 0; i < scheduler->lane_count; i++)
        count += scheduler->berths[i].held;
    return count;
}

// A request must not fail for memory that other lanes merely happen to be using. So they finish first, and it
// has the device to itself, with their memory there for the trimming.
static ab_status run_with_all_memory(ab_scheduler *scheduler, ab_lane *lane, ab_batch batch,
                                     ab_lane_report *report) {
    ab_lane_trim(lane);
    ab_mutex_lock(&scheduler->lock);
    scheduler->starving++;
    ab_cond_broadcast(&scheduler->relief);
    while (scheduler->feeding || count_held_locked(scheduler) > scheduler->starving)
        ab_cond_wait(&scheduler->relief, &scheduler->lock, AB_NEVER);
    scheduler->feeding = true;
    ab_mutex_unlock(&scheduler->lock);

    ab_status status = ab_lane_run(lane, batch, report);

    ab_mutex_lock(&scheduler->lock);
    scheduler->feeding = false;
    scheduler->starving--; // the next one goes on when this lane is vacated
    ab_wake_runner_locked(scheduler);
    ab_mutex_unlock(&scheduler->lock);
    return status;
}

// Halves a batch that fails as a whole, so that a request fails only for a fault of its own.
static void execute(ab_scheduler *scheduler, ab_lane *lane, ab_batch batch, tally *total) {
    ab_lane_report report = {0};
    ab_status status = ab_lane_run(lane, batch, &report);
    if (status == AB_OUT_OF_MEMORY && batch.count == 1)
        status = run_with_all_memory(scheduler, lane, batch, &report);
    if (status == AB_OK) {
        ab_stats_count_batch(&total->launches, batch.count);
        total->latest = report;
    } else if (batch.count > 1 && status != AB_DEVICE_ERROR) {
        size_t half = batch.count / 2;
        execute(scheduler, lane, (ab_batch){batch.requests, half}, total);
        execute(scheduler, lane, (ab_batch){batch.requests + half, batch.count - half}, total);
    } else {
        for (size_t i = 0; i < batch.count; i++)
            ab_error_capture(status, &batch.requests[i]->outcome);
    }
}

// The filling itself may be what a padded request failed on, as with a position past the model's last. So it
// runs again as it was given, and any error is then about the caller's own tensors.
static void finish_padded(ab_scheduler *scheduler, ab_lane *lane, ab_request *request, tally *total) {
    ab_request_unpad(request);
    if (request->outcome.status != AB_INVALID_ARGUMENT && request->outcome.status != AB_OUT_OF_MEMORY)
        return;
    request->outcome.status = AB_OK;
    execute(scheduler, lane, (ab_batch){&request, 1}, total);
}

static void account_locked(ab_scheduler *scheduler, ab_berth *berth, const tally *total,
                           ab_backlog *backlog) {
    if (total->launches.batches == 0)
        return;
    ab_interval mine = berth->latest = total->latest.interval;
    bool overlapped = false;
    for (ab_berth *other = scheduler->berths; other < scheduler->berths + scheduler->lane_count; other++)
        overlapped |= other != berth && other->latest.begin < mine.end && mine.begin < other->latest.end;
    ab_stats_add_batches(&backlog->stats, &total->launches);
    backlog->stats.overlapped_batches += overlapped;
    backlog->expansion = total->latest.expansion;
}

static void run_futures(ab_scheduler *scheduler, ab_lane *lane, ab_future *const *futures, size_t count,
                        tally *total) {
    ab_request *requests[AB_MAX_MERGED];
    for (size_t i = 0; i < count; i++)
        requests[i] = &futures[i]->request;
    execute(scheduler, lane, (ab_batch){requests, count}, total);
    for (size_t i = 0; i < count; i++)
        if (ab_request_is_padded(requests[i]))
            finish_padded(scheduler, lane, requests[i], total);
}

ab_berth *ab_occupy_locked(ab_scheduler *scheduler, const ab_future *first, size_t count) {
    ab_berth *berth = ab_free_berth_locked(scheduler);
    berth->held = true;
    first->request.model->backlog.running += (int64_t)count;
    ab_wake_runner_locked(scheduler);
    return berth;
}

void ab_serve(ab_scheduler *scheduler, ab_berth *berth, ab_future *const *futures, size_t count,
              bool by_runner) {
    ab_backlog *backlog = &futures[0]->request.model->backlog;
    tally total = {0};
    ab_time started = ab_clock_now();
    run_futures(scheduler, &berth->lane, futures, count, &total);
    ab_time ended = ab_clock_now();
    ab_trace_batch(&berth->lane, futures, count, started, ended);

    ab_scheduler_lock_promptly(scheduler);
    account_locked(scheduler, berth, &total, backlog);
    ab_backlog_end_batch(backlog, count, started, ended);
    for (size_t i = 0; i < count; i++)
        ab_settle_locked(scheduler, futures[i], started, ended);
    ab_vacate_locked(scheduler, berth);
    if (!by_runner || count > 1) // a runner with only one caller to wake is back sooner than another could be
        ab_wake_runner_locked(scheduler);
    ab_mutex_unlock(&scheduler->lock);
    ab_futures_pool_holds(futures, count);
    for (size_t i = 0; i < count; i++)
        ab_complete(scheduler, futures[i]);
}

void ab_dispatch_and_unlock(ab_scheduler *scheduler, ab_backlog *backlog, bool by_runner) {
    ab_future *futures[AB_MAX_MERGED];
    ab_list expired;
    ab_list_init(&expired);
    size_t count = ab_queue_take(&scheduler->queue, backlog, futures, &expired);
    fail_unlaunched_locked(scheduler, &expired, AB_TIMED_OUT, too_late);
    ab_berth *berth = count > 0 ? ab_occupy_locked(scheduler, futures[0], count) : NULL;
    ab_mutex_unlock(&scheduler->lock);
    complete_all(scheduler, &expired);
    if (berth)
        ab_serve(scheduler, berth, futures, count, by_runner);
}

void ab_runner_main(void *argument) {
    ab_scheduler *scheduler = argument;
    ab_mutex_lock(&scheduler->lock);
    for (ab_time spin_until = 0; !scheduler->stopping;) {
        ab_time due;
        ab_backlog *backlog = ab_dispatchable_locked(scheduler, &due);
        if (backlog) {
            ab_dispatch_and_unlock(scheduler, backlog, true);
            spin_until = ab_scheduler_has_spare_cores(scheduler) ? ab_clock_after(LOOKOUT_NANOSECONDS) : 0;
            ab_scheduler_lock_promptly(scheduler);
        } else {
            await_work_locked(scheduler, due, spin_until);
        }
    }
    ab_mutex_unlock(&scheduler->lock);
    ab_scheduler_release(scheduler);
}

// A sweep walks the whole queue under the lock, so they are spaced out. Runners check each request that they
// take.
static void expire_locked(ab_scheduler *scheduler) {
    enum { SWEEP_INTERVAL = 1000000 };
    ab_list expired;
    ab_list_init(&expired);
    ab_time now = ab_clock_now();
    scheduler->next_deadline =
        ab_max(ab_queue_expire(&scheduler->queue, now, &expired), now + SWEEP_INTERVAL);
    ab_withdraw_locked(scheduler, &expired, AB_TIMED_OUT, too_late);
}

static void deliver_locked(ab_scheduler *scheduler) {
    ab_future *future = AB_CONTAINER_OF(ab_list_pop(&scheduler->deliveries), ab_future, link);
    future->request.model->backlog.undelivered--;
    ab_cond_broadcast(&scheduler->relief);
    ab_mutex_unlock(&scheduler->lock);
    ab_future_deliver(future);
    ab_mutex_lock(&scheduler->lock);
}

void ab_courier_main(void *argument) {
    ab_scheduler *scheduler = argument;
    ab_mutex_lock(&scheduler->lock);
    while (!scheduler->stopping) {
        if (scheduler->next_deadline != AB_NEVER && scheduler->next_deadline <= ab_clock_now())
            expire_locked(scheduler);
        else if (!ab_list_empty(&scheduler->deliveries))
            deliver_locked(scheduler);
        else
            ab_cond_wait(&scheduler->errand, &scheduler->lock, scheduler->next_deadline);
    }
    ab_mutex_unlock(&scheduler->lock);
    ab_scheduler_release(scheduler);
}
