#include "engine/schedule/scheduler.h"

#include "base/checked.h"
#include "os/system.h"

// A worker spins for a moment after a batch, with this on its stack. Waking a sleeping worker takes longer
// than a small batch does on a GPU, and holds up the thread that submits.
typedef struct spinning_worker {
    ab_list link;          // the scheduler's lock
    atomic_bool is_called; // set under that lock, which the worker takes before it acts; so relaxed
} spinning_worker;

// The lowest free lane is taken, so that light traffic stays on one warm lane and the others take no memory.
static ab_lane_slot *first_free_locked(ab_scheduler *scheduler, int end) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    for (ab_lane_slot *slot = scheduler->slots; scheduler->oom_waiters == 0 && slot < scheduler->slots + end;
         slot++)
        if (!slot->is_held && slot->reservations == 0)
            return slot;
    return NULL;
}

ab_lane_slot *ab_free_lane_locked(ab_scheduler *scheduler, const ab_model_queue *queue) {
    bool is_idle = queue->traffic.running == 0;
    return first_free_locked(scheduler, is_idle ? scheduler->lane_count : scheduler->ordinary_lane_count);
}

bool ab_has_ordinary_lane_locked(ab_scheduler *scheduler) {
    int taken = scheduler->held_lanes - scheduler->held_spare_lanes;
    if (scheduler->reservations == 0)
        return scheduler->oom_waiters == 0 && taken < scheduler->ordinary_lane_count;
    return first_free_locked(scheduler, scheduler->ordinary_lane_count) != NULL;
}

static void set_held_locked(ab_scheduler *scheduler, ab_lane_slot *slot, bool is_held) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    assert(slot->is_held != is_held);
    slot->is_held = is_held;
    scheduler->held_lanes += is_held ? 1 : -1;
    if (slot >= scheduler->slots + scheduler->ordinary_lane_count)
        scheduler->held_spare_lanes += is_held ? 1 : -1;
    // Only the first lane to be taken and the last to be released count, so a busy GPU never writes there.
    if (scheduler->cores_to_spin_on > 0 && scheduler->held_lanes == (is_held ? 1 : 0))
        ab_add_busy_gpu_lanes(is_held ? scheduler->ordinary_lane_count : -scheduler->ordinary_lane_count);
}

void ab_hold_lane_locked(ab_scheduler *scheduler, ab_lane_slot *slot) {
    set_held_locked(scheduler, slot, true);
}

void ab_release_lane_locked(ab_scheduler *scheduler, ab_lane_slot *slot) {
    set_held_locked(scheduler, slot, false);
    if (slot->reservations > 0 || scheduler->oom_waiters > 0)
        ab_cond_broadcast(&scheduler->capacity_cv);
}

ab_lane *ab_scheduler_borrow(ab_scheduler *scheduler, int index) {
    ab_lane_slot *slot = &scheduler->slots[index];
    ab_mutex_lock(&scheduler->lock);
    slot->reservations++;
    scheduler->reservations++;
    while (slot->is_held || scheduler->oom_retry_running)
        ab_cond_wait(&scheduler->capacity_cv, &scheduler->lock, AB_NEVER);
    slot->reservations--;
    scheduler->reservations--;
    ab_hold_lane_locked(scheduler, slot);
    ab_mutex_unlock(&scheduler->lock);
    return &slot->lane;
}

void ab_scheduler_give_back(ab_scheduler *scheduler, ab_lane *lane) {
    ab_mutex_lock(&scheduler->lock);
    ab_release_lane_locked(scheduler, &scheduler->slots[lane->index]);
    ab_wake_worker_locked(scheduler);
    ab_mutex_unlock(&scheduler->lock);
}

static void stop_waiting_for_memory_locked(ab_scheduler *scheduler) {
    scheduler->oom_waiters--;
    ab_wake_worker_locked(scheduler); // batches may start again
}

// Several holders may be short of memory at once. They keep their lanes, and take turns.
bool ab_begin_exclusive(ab_scheduler *scheduler, const ab_request *request) {
    ab_mutex_lock(&scheduler->lock);
    scheduler->oom_waiters++;
    ab_cond_broadcast(&scheduler->capacity_cv);
    bool is_wanted;
    while ((is_wanted = ab_request_is_wanted(request)) &&
           (scheduler->oom_retry_running || scheduler->held_lanes > scheduler->oom_waiters))
        ab_cond_wait(&scheduler->capacity_cv, &scheduler->lock, AB_NEVER);
    if (is_wanted)
        scheduler->oom_retry_running = true;
    else
        stop_waiting_for_memory_locked(scheduler);
    ab_mutex_unlock(&scheduler->lock);
    return is_wanted;
}

// The next holder that waits goes on only when this lane is released, or is short of memory again. So a
// request in slices keeps the memory to its end, instead of trading it with the others at every slice.
void ab_end_exclusive(ab_scheduler *scheduler) {
    ab_mutex_lock(&scheduler->lock);
    scheduler->oom_retry_running = false;
    ab_cond_broadcast(&scheduler->capacity_cv); // for borrowers
    stop_waiting_for_memory_locked(scheduler);
    ab_mutex_unlock(&scheduler->lock);
}

ab_model_queue *ab_dispatchable_locked(ab_scheduler *scheduler, ab_time *due) {
    *due = AB_NEVER;
    if (ab_list_empty(&scheduler->batcher.round_robin))
        return NULL;
    bool only_spare = !ab_has_ordinary_lane_locked(scheduler);
    if (only_spare && (!ab_batcher_has_idle_model(&scheduler->batcher) ||
                       !first_free_locked(scheduler, scheduler->lane_count)))
        return NULL;
    return ab_batcher_next(&scheduler->batcher, only_spare, due);
}

void ab_wake_worker_for_locked(ab_scheduler *scheduler, const ab_model_queue *dispatchable, ab_time due) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    if (scheduler->wake_pending || (!dispatchable && due >= scheduler->alarm))
        return;
    ab_list *link = ab_list_pop(&scheduler->spinning_workers);
    scheduler->wake_pending = link != NULL;
    if (link)
        atomic_store_explicit(&AB_CONTAINER_OF(link, spinning_worker, link)->is_called, true,
                              memory_order_relaxed);
    else
        ab_cond_signal(&scheduler->work_cv);
}

void ab_wake_worker_locked(ab_scheduler *scheduler) {
    ab_time due;
    const ab_model_queue *dispatchable = ab_dispatchable_locked(scheduler, &due);
    ab_wake_worker_for_locked(scheduler, dispatchable, due);
}

static void spin_for_work_locked(ab_scheduler *scheduler, ab_time until) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    spinning_worker self = {.is_called = false};
    ab_list_append(&scheduler->spinning_workers, &self.link);
    ab_mutex_unlock(&scheduler->lock);
    while (!atomic_load_explicit(&self.is_called, memory_order_relaxed) && ab_clock_now() < until)
        ab_thread_relax();
    ab_scheduler_lock_promptly(scheduler);
    if (atomic_load_explicit(&self.is_called, memory_order_relaxed))
        scheduler->wake_pending = false;
    else
        ab_list_remove(&self.link);
}

// Only the worker that has set `alarm` waits with a timeout, so a batch that falls due wakes one thread.
void ab_await_work_locked(ab_scheduler *scheduler, ab_time due, ab_time spin_until) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    bool watches = due < scheduler->alarm;
    ab_time until = watches ? due : AB_NEVER;
    if (watches)
        scheduler->alarm = due;
    if (ab_clock_now() < spin_until)
        spin_for_work_locked(scheduler, ab_min(until, spin_until));
    else
        ab_cond_wait(&scheduler->work_cv, &scheduler->lock, until);
    if (watches && scheduler->alarm == due)
        scheduler->alarm = AB_NEVER;
}

void ab_scheduler_lock_promptly(ab_scheduler *scheduler) {
    (ab_scheduler_has_spare_cores(scheduler) ? ab_mutex_lock_eagerly : ab_mutex_lock)(&scheduler->lock);
}

// The thread cannot release the scheduler before it is retained here, since its first act is to take the
// lock.
ab_status ab_scheduler_spawn_locked(ab_scheduler *scheduler, const char *name, void (*body)(void *),
                                    ab_thread *thread) {
    AB_ASSERT_LOCKED(&scheduler->lock);
    AB_TRY(ab_spawn(name, body, scheduler, thread));
    ab_scheduler_retain(scheduler);
    return AB_OK;
}

ab_thread *ab_worker_at(ab_scheduler *scheduler, int index) {
    assert(index < scheduler->lane_count * AB_WORKERS_PER_GPU_LANE);
    return &scheduler->slots[index % scheduler->lane_count].workers[index / scheduler->lane_count];
}

void ab_scheduler_retain(ab_scheduler *scheduler) {
    ab_ref_retain(&scheduler->ref);
}

void ab_scheduler_release(ab_scheduler *scheduler) {
    if (!ab_ref_release(&scheduler->ref))
        return;
    ab_cond_deinit(&scheduler->work_cv);
    ab_cond_deinit(&scheduler->completion_cv);
    ab_cond_deinit(&scheduler->capacity_cv);
    ab_mutex_deinit(&scheduler->lock);
    ab_free(scheduler);
}

static size_t trim_idle_lanes(ab_engine_hooks *hooks) {
    ab_scheduler *scheduler = AB_CONTAINER_OF(hooks, ab_scheduler, hooks);
    size_t freed = 0;
    for (ab_lane_slot *slot = scheduler->slots; slot < scheduler->slots + scheduler->lane_count; slot++) {
        ab_mutex_lock(&scheduler->lock);
        bool is_idle = !slot->is_held;
        if (is_idle)
            ab_hold_lane_locked(scheduler, slot);
        ab_mutex_unlock(&scheduler->lock);
        if (is_idle) {
            freed += ab_lane_trim(&slot->lane);
            ab_scheduler_give_back(scheduler, &slot->lane);
        }
    }
    return freed;
}

// The device's last reference may have been a request's, dropped by one of these very threads.
static void end_thread(ab_thread *thread) {
    if (ab_thread_is_current(thread))
        ab_thread_detach(thread);
    else
        ab_thread_join(thread);
}

// Every request holds its model and so the device, so nothing is queued or running now.
static void stop(ab_engine_hooks *hooks) {
    ab_scheduler *scheduler = AB_CONTAINER_OF(hooks, ab_scheduler, hooks);
    ab_mutex_lock(&scheduler->lock);
    assert(ab_list_empty(&scheduler->batcher.round_robin));
    scheduler->is_stopping = true;
    ab_cond_broadcast(&scheduler->work_cv);
    ab_cond_broadcast(&scheduler->completion_cv);
    ab_mutex_unlock(&scheduler->lock);
    for (int i = 0; i < scheduler->worker_count; i++)
        end_thread(ab_worker_at(scheduler, i));
    if (scheduler->has_completion_thread)
        end_thread(&scheduler->completion_thread);
    for (int i = 0; i < scheduler->lane_count; i++)
        ab_lane_deinit(&scheduler->slots[i].lane);
    ab_scheduler_release(scheduler);
}

static ab_scheduler *create(ab_device *device) {
    ab_scheduler *scheduler =
        ab_alloc(1, sizeof *scheduler + (size_t)device->lane_count * sizeof(ab_lane_slot));
    if (!scheduler)
        return NULL;
    int ordinary = device->info.lanes;
    scheduler->hooks = (ab_engine_hooks){stop, trim_idle_lanes};
    ab_ref_init(&scheduler->ref);
    scheduler->device = device;
    scheduler->driver = device->driver;
    scheduler->lane_count = device->lane_count;
    scheduler->ordinary_lane_count = ordinary;
    scheduler->cores_to_spin_on = device->info.computes_on_caller ? 0 : ab_usable_cores();
    atomic_init(&scheduler->routed, 0);
    ab_mutex_init(&scheduler->lock, AB_LOCK_SCHEDULER);
    ab_cond_init(&scheduler->work_cv);
    ab_cond_init(&scheduler->completion_cv);
    ab_cond_init(&scheduler->capacity_cv);
    ab_list_init(&scheduler->batcher.round_robin);
    ab_list_init(&scheduler->batcher.blocked);
    ab_list_init(&scheduler->spinning_workers);
    ab_list_init(&scheduler->pending_callbacks);
    scheduler->next_timer = scheduler->alarm = AB_NEVER;
    for (int i = 0; i < device->lane_count; i++) {
        scheduler->slots[i].lane = (ab_lane){.device = device, .index = i, .is_spare = i >= ordinary};
        scheduler->slots[i].shrink_at = AB_NEVER;
    }
    return scheduler;
}

ab_status ab_scheduler_of(ab_device *device, ab_scheduler **scheduler) {
    // Acquire here, and on losing the race below, shows the winner's scheduler, which its release published.
    ab_engine_hooks *hooks = atomic_load_explicit(&device->engine, memory_order_acquire);
    if (!hooks) {
        ab_scheduler *made = create(device);
        if (!made)
            return AB_FAIL_NO_MEMORY();
        ab_race_release(&device->engine);
        if (atomic_compare_exchange_strong_explicit(&device->engine, &hooks, &made->hooks,
                                                    memory_order_acq_rel, memory_order_acquire))
            hooks = &made->hooks;
        else
            stop(&made->hooks);
    }
    ab_race_acquire(&device->engine);
    *scheduler = AB_CONTAINER_OF(hooks, ab_scheduler, hooks);
    return AB_OK;
}
