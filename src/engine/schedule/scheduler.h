// A device's scheduler: its lanes, its models' queues and the one lock that guards them. This unit has the
// state, lends the lanes and wakes the threads. The folder's other units, from the bottom up:
//
//   future.h      is a request with its place in the queue, and the means to wait for it
//   policy.h      decides how many requests a batch waits for
//   batcher.h     has the queues, and forms batches from them
//   spinning.h    has the process's budget of spinning threads
//   (this unit)
//   replica.h     has a model's queue and instance on each of its devices, and picks among them
//   completion.h  ends requests, and has the thread for callbacks and timers
//   recovery.h    runs requests on a lane, and tries again in smaller pieces where that may help
//   dispatch.h    takes a batch from the queue to a lane, and has the worker threads
//   admission.h   accepts, cancels and closes
//   ordering.h    gives the steps of one state their turns
//   failover.h    moves a lost device's queued requests to other replicas
#ifndef AB_ENGINE_SCHEDULE_SCHEDULER_H
#define AB_ENGINE_SCHEDULE_SCHEDULER_H

#include "engine/execute/lane.h"
#include "engine/schedule/batcher.h"
#include "engine/schedule/spinning.h"

// Waking a batch's callers can take longer than a GPU took to run it, so a second worker keeps the lane busy
// meanwhile. On the CPU it would only take the core that those callers need.
enum { AB_WORKERS_PER_GPU_LANE = 2 };

// A lane, and what the scheduler knows about it.
typedef struct ab_lane_slot {
    ab_lane lane;            // its holder's
    char gap[AB_CACHE_LINE]; // submitters read what follows, while the holder writes to the lane
    bool is_held;            // the scheduler's lock, as are the rest
    int reservations;        // threads waiting for this very lane, which ordinary work then leaves alone
    ab_interval latest;      // of its latest launch
    ab_time shrink_at;       // when to free its memory, which a large request has grown; else AB_NEVER
    size_t warmed_bytes;     // what warming up has given it, which it may keep
    const ab_instance *warmed_for;              // the instance that it was warmed for; only compared
    ab_thread workers[AB_WORKERS_PER_GPU_LANE]; // only stored here: any worker uses any lane
} ab_lane_slot;

typedef struct ab_scheduler {
    ab_engine_hooks hooks;
    ab_ref ref; // the device's, each thread's and each counted future's

    char first_gap[AB_CACHE_LINE]; // every submit writes `ref`, and every thread reads what follows
    // Immutable. The device may close before the scheduler's last reference goes, and is then only compared.
    ab_device *device;
    const ab_driver *driver;
    int lane_count, ordinary_lane_count; // the spare lanes come after the ordinary ones
    int cores_to_spin_on;                // the process's, or 0 if this device has work for them to do

    char second_gap[AB_CACHE_LINE];
    // The requests that models on groups have sent here, and that have not ended. Relaxed: it only counts.
    atomic_long routed;

    char third_gap[AB_CACHE_LINE]; // the lock's cache line is contended
    ab_mutex lock;                 // guards everything below, and every model's queue
    // Every request reads these under the lock, so they lie together.
    ab_batcher batcher;
    ab_list spinning_workers; // those that wait for work by spinning
    ab_time alarm;            // when a waiting worker will look at the queues unasked
    ab_time next_timer;       // when the completion thread should look for expired requests and idle memory
    int held_lanes, held_spare_lanes, reservations; // totals over the slots, which are a cache line each
    int oom_waiters; // held lanes that are short of memory; while there are any, no batch starts
    int worker_count;
    bool wake_pending;      // a spinning worker has been called, and will call the next if it leaves work
    bool oom_retry_running; // one of `oom_waiters` has the device to itself
    bool has_completion_thread, is_stopping;

    ab_cond work_cv;       // for workers: there is a batch and a lane for it, or it is time to stop
    ab_cond completion_cv; // for the completion thread: a callback is due, a timer is nearer, or it must stop
    ab_cond capacity_cv;   // for submitters, closers and borrowers: a queue has shrunk, or a lane is back
    ab_list pending_callbacks; // published futures whose callbacks are due
    ab_thread completion_thread;
    ab_lane_slot slots[];
} ab_scheduler;

// The device's scheduler, made on first use. It stops with the device.
ab_status ab_scheduler_of(ab_device *device, ab_scheduler **scheduler);

// These keep its memory, and so its lock, for whatever may outlive the device.
void ab_scheduler_retain(ab_scheduler *scheduler);
void ab_scheduler_release(ab_scheduler *scheduler);

// Starts one of the scheduler's threads, which must release the scheduler as it ends.
ab_status ab_scheduler_spawn_locked(ab_scheduler *scheduler, const char *name, void (*body)(void *),
                                    ab_thread *thread);
ab_thread *ab_worker_at(ab_scheduler *scheduler, int index);

static inline void ab_count_routed(ab_scheduler *scheduler, long requests) {
    atomic_fetch_add_explicit(&scheduler->routed, requests, memory_order_relaxed);
}

// Lanes.

// A free lane for the model, or NULL. A model that has nothing running gets a spare one if the ordinary ones
// are taken, so no model waits behind another's long batches.
ab_lane_slot *ab_free_lane_locked(ab_scheduler *scheduler, const ab_model_queue *queue);
bool ab_has_ordinary_lane_locked(ab_scheduler *scheduler);
void ab_hold_lane_locked(ab_scheduler *scheduler, ab_lane_slot *slot);
void ab_release_lane_locked(ab_scheduler *scheduler, ab_lane_slot *slot);

// Waits for one particular lane, ahead of queued work and of its holder's next slice.
ab_lane *ab_scheduler_borrow(ab_scheduler *scheduler, int index);
void ab_scheduler_give_back(ab_scheduler *scheduler, ab_lane *lane);

// Between these, a lane's holder has the device to itself: the other lanes have finished, and no batch
// starts. The first gives up, and returns false, if the holder's request is cancelled while it waits.
bool ab_begin_exclusive(ab_scheduler *scheduler, const ab_request *request);
void ab_end_exclusive(ab_scheduler *scheduler);

// Workers.

// The next queue that is due and has a lane to go to. Else it gives NULL, and `*due` is when to ask again.
ab_model_queue *ab_dispatchable_locked(ab_scheduler *scheduler, ab_time *due);
// Both wake a worker if there is a batch to take, or a time to watch for. `ab_wake_worker_for_locked` takes
// the answer that `ab_dispatchable_locked` has just given, to save asking again.
void ab_wake_worker_locked(ab_scheduler *scheduler);
void ab_wake_worker_for_locked(ab_scheduler *scheduler, const ab_model_queue *dispatchable, ab_time due);
// A worker waits here to be woken, or until `due`. Before `spin_until` it spins instead of sleeping.
void ab_await_work_locked(ab_scheduler *scheduler, ab_time due, ab_time spin_until);

// Spinning pays only while few threads wait for futures: among many, spinners hold the cores that woken
// threads are sent to.
static inline bool ab_scheduler_has_spare_cores(const ab_scheduler *scheduler) {
    return scheduler->cores_to_spin_on > 0 &&
           ab_gpu_waiters() < ab_most_spinners(scheduler->cores_to_spin_on, scheduler->ordinary_lane_count);
}

// Takes the lock for a worker or a submitter. Those set the pace of small requests, so with cores to spare
// they spin for it rather than sleep.
void ab_scheduler_lock_promptly(ab_scheduler *scheduler);

#endif
