#include "device/stream/pool.h"

#include "device/stream/callback.h"

// A thread that waits for a lease checks the device's health this often, since nothing wakes it if the device
// is lost.
#define HEALTH_PERIOD AB_MILLISECONDS(50)

// All pools share one lock. A thread's lease does not keep the device open, so at the thread's exit a lock
// inside the device might be gone.
static ab_mutex pools_lock = AB_MUTEX_INIT(AB_LOCK_STREAM_POOL);

static void reset_in_child(void) {
    ab_mutex_init(&pools_lock, AB_LOCK_STREAM_POOL);
}

__attribute__((constructor)) static void watch_forks(void) {
    ab_fork_watch(NULL, NULL, reset_in_child);
}

// A thread that waits for a lease. It lies on that thread's stack, and is guarded by `pools_lock`.
typedef struct waiter {
    ab_list link;
    ab_cond wake;
    bool granted;
} waiter;

void ab_stream_pool_init(ab_stream_pool *pool, int streams) {
    pool->streams = streams;
    ab_list_init(&pool->waiters);
    for (int i = 0; i < AB_STREAM_PRIORITIES; i++)
        ab_list_init(&pool->idle[i]);
}

static ab_status create_state(ab_device *device, bool with_stream, ab_stream_priority priority,
                              ab_stream_state **state) {
    AB_TRY(ab_stream_state_create(device, with_stream, priority, state));
    ab_callback_thread_init(&(*state)->callback_thread);
    return AB_OK;
}

static void stop_state(ab_stream_state *state) {
    ab_callback_thread_deinit(&state->callback_thread);
    ab_stream_state_stop(state);
}

void ab_stream_pool_stop(ab_stream_pool *pool) {
    ab_mutex_lock(&pools_lock);
    ab_stream_state *newest = atomic_load_explicit(&pool->newest, memory_order_relaxed); // the lock orders it
    for (ab_stream_state *state = newest; state; state = state->older) {
        ab_mutex_lock(&state->lock);
        ab_record_revoke_id(&state->record);
        ab_mutex_unlock(&state->lock);
    }
    ab_mutex_unlock(&pools_lock);

    for (ab_stream_state *state = newest; state; state = state->older)
        stop_state(state);
}

void ab_stream_pool_deinit(ab_stream_pool *pool) {
    assert(ab_list_empty(&pool->waiters));
    // Relaxed: this thread has stopped the pool, under the lock that orders every change to it.
    ab_stream_state *newest = atomic_load_explicit(&pool->newest, memory_order_relaxed);
    for (ab_stream_state *state = newest, *older; state; state = older) {
        older = state->older;
        ab_events_destroy_idle(state);
        ab_stream_state_destroy(state);
    }
}

static void publish_locked(ab_stream_pool *pool, ab_stream_state *state) {
    AB_ASSERT_LOCKED(&pools_lock);
    state->older = atomic_load_explicit(&pool->newest, memory_order_relaxed);
    ab_race_release(pool);
    atomic_store_explicit(&pool->newest, state, memory_order_release);
}

static ab_stream assign_id_locked(ab_stream_state *state) {
    AB_ASSERT_LOCKED(&pools_lock);
    ab_mutex_lock(&state->lock);
    ab_stream stream = {ab_record_assign_id(&state->record)};
    ab_mutex_unlock(&state->lock);
    return stream;
}

// Gives up a reserved lease. It goes straight to the oldest waiter, so that no newcomer can overtake that
// thread.
static void pass_lease_on_locked(ab_stream_pool *pool) {
    AB_ASSERT_LOCKED(&pools_lock);
    assert(pool->leases > 0 && pool->leases < pool->streams);
    ab_list *oldest = ab_list_pop(&pool->waiters);
    if (!oldest) {
        pool->leases--;
        return;
    }
    waiter *next = AB_CONTAINER_OF(oldest, waiter, link);
    next->granted = true;
    ab_cond_signal(&next->wake);
}

static ab_status exhausted(const ab_device *device) {
    return AB_FAIL(AB_EXHAUSTED,
                   "all %d streams that %s can lease are taken. Release one, wait with a timeout, share the "
                   "default stream, or raise `streams` (now %d) in ab_device_options",
                   device->pool.streams - 1, device->name, device->pool.streams);
}

// Waits until another thread passes a lease on. It unlocks `pools_lock` meanwhile.
static ab_status wait_for_lease_locked(ab_device *device, ab_time deadline) {
    AB_ASSERT_LOCKED(&pools_lock);
    waiter self = {.granted = false};
    ab_cond_init(&self.wake);
    ab_list_append(&device->pool.waiters, &self.link);
    ab_status status = AB_OK;
    while (!self.granted && status == AB_OK) {
        ab_time look = ab_clock_after(HEALTH_PERIOD);
        if (ab_cond_wait(&self.wake, &pools_lock, look < deadline ? look : deadline))
            continue;
        ab_mutex_unlock(&pools_lock);
        status = look < deadline ? ab_device_health(device) : exhausted(device);
        ab_mutex_lock(&pools_lock);
    }
    ab_list_remove(&self.link);
    ab_cond_deinit(&self.wake);
    return self.granted ? AB_OK : status;
}

// Reserves one of the pool's leases, which may mean waiting with `pools_lock` unlocked.
static ab_status reserve_lease_locked(ab_device *device, ab_timeout timeout) {
    AB_ASSERT_LOCKED(&pools_lock);
    ab_stream_pool *pool = &device->pool;
    if (pool->leases < pool->streams - 1) {
        assert(ab_list_empty(&pool->waiters));
        pool->leases++;
        return AB_OK;
    }
    if (timeout <= 0 || pool->streams == 1)
        return exhausted(device);
    return wait_for_lease_locked(device, ab_clock_after(timeout));
}

// Finds or creates a stream for a lease that the caller has reserved, and passes the lease on if that fails.
// It unlocks `pools_lock` while it calls the driver.
static ab_status find_state_locked(ab_device *device, ab_stream_priority priority, ab_stream_state **state) {
    AB_ASSERT_LOCKED(&pools_lock);
    ab_list *idle = ab_list_pop(&device->pool.idle[priority]);
    if (idle) {
        *state = AB_CONTAINER_OF(idle, ab_stream_state, idle_link);
        return AB_OK;
    }
    ab_mutex_unlock(&pools_lock);
    ab_status status = create_state(device, true, priority, state);
    ab_mutex_lock(&pools_lock);
    if (status == AB_OK)
        publish_locked(&device->pool, *state);
    else
        pass_lease_on_locked(&device->pool);
    return status;
}

// `site` is the caller's place for the object tracker, or NULL for a thread's current stream.
static ab_status lease(ab_device *device, ab_stream_priority priority, ab_timeout timeout, const void *site,
                       ab_stream *stream) {
    AB_TRY(ab_device_check(device));
    AB_TRY(ab_device_health(device));
    ab_stream_state *state = NULL;
    ab_mutex_lock(&pools_lock);
    ab_status status = reserve_lease_locked(device, timeout);
    if (status == AB_OK)
        status = find_state_locked(device, priority, &state);
    if (status == AB_OK) {
        state->lease = site ? AB_LEASED : AB_LEASED_TO_THREAD;
        if (site) {
            ab_stream_state_lock_and_hold(state);
            ab_mutex_unlock(&state->lock);
            ab_track(&state->tracked, "stream", site);
        }
        *stream = assign_id_locked(state);
    }
    ab_mutex_unlock(&pools_lock);
    return status;
}

ab_status ab_stream_acquire(ab_device *device, ab_stream_priority priority, ab_timeout timeout,
                            ab_stream *stream) {
    AB_TRY(AB_CHECK_GIVEN(stream));
    stream->id = 0;
    if (priority != AB_STREAM_NORMAL && priority != AB_STREAM_URGENT)
        return AB_FAIL(AB_INVALID_ARGUMENT, "%d is not a stream priority", (int)priority);
    return lease(device, priority, timeout, AB_CALLER, stream);
}

ab_status ab_stream_lease_to_thread(ab_device *device, ab_timeout timeout, ab_stream *stream) {
    return lease(device, AB_STREAM_NORMAL, timeout, NULL, stream);
}

bool ab_stream_end_lease(ab_stream stream) {
    ab_mutex_lock(&pools_lock);
    ab_stream_state *state = ab_stream_lock(stream);
    bool leased = state && state->lease != AB_NOT_LEASED;
    bool held = leased && state->lease == AB_LEASED;
    if (leased) {
        ab_stream_pool *pool = &state->device->pool;
        ab_record_revoke_id(&state->record);
        ab_untrack(&state->tracked);
        state->lease = AB_NOT_LEASED;
        ab_list_insert_before(pool->idle[state->priority].next, &state->idle_link);
        pass_lease_on_locked(pool);
    }
    if (state)
        ab_mutex_unlock(&state->lock);
    ab_mutex_unlock(&pools_lock);
    if (held)
        ab_stream_state_drop(state);
    return leased;
}

ab_status ab_stream_release(ab_stream stream) {
    if (stream.id == 0 || ab_stream_inherited(stream) || ab_stream_end_lease(stream))
        return AB_OK;
    ab_track_misuse("release of a stream that was not leased", AB_CALLER);
    return AB_FAIL(AB_INVALID_ARGUMENT,
                   "the stream is not leased: it was released already, or is the default");
}

// Gives the state in `*place`, creating it on first use. If two threads race to do that, the loser destroys
// its own.
static ab_status fixed_state(ab_device *device, _Atomic(ab_stream_state *) *place, bool with_stream,
                             ab_stream_state **state) {
    *state = atomic_load_explicit(place, memory_order_acquire);
    if (*state) {
        ab_race_acquire(&device->pool);
        return AB_OK;
    }
    ab_stream_state *made;
    AB_TRY(create_state(device, with_stream, AB_STREAM_NORMAL, &made));
    ab_mutex_lock(&pools_lock);
    *state = atomic_load_explicit(place, memory_order_relaxed); // the lock orders it
    if (!*state) {
        if (with_stream)
            assign_id_locked(made);
        publish_locked(&device->pool, made);
        atomic_store_explicit(place, made, memory_order_release);
        *state = made;
    }
    ab_mutex_unlock(&pools_lock);
    if (*state != made) {
        stop_state(made);
        ab_stream_state_destroy(made);
    }
    return AB_OK;
}

ab_status ab_stream_default(ab_device *device, ab_stream *stream) {
    AB_TRY(AB_CHECK_GIVEN(stream));
    stream->id = 0;
    AB_TRY(ab_device_check(device));
    ab_stream_state *state;
    AB_TRY(fixed_state(device, &device->pool.default_state, true, &state));
    stream->id = ab_record_id(&state->record);
    return AB_OK;
}

ab_status ab_streamless_state(ab_device *device, ab_stream_state **state) {
    return fixed_state(device, &device->pool.streamless[ab_thread_number() % AB_STREAMLESS_STATES], false,
                       state);
}

ab_status ab_stream_native(ab_stream stream, void **native) {
    AB_TRY(AB_CHECK_GIVEN(native));
    *native = NULL;
    ab_stream_state *state;
    AB_TRY(ab_stream_lock_and_hold(stream, &state));
    *native = state->device->backend->stream_native(state->backend_stream);
    ab_stream_state_unlock_and_drop(state);
    return AB_OK;
}
