#include "device/stream/state.h"

#include <string.h>

static ab_table states = {.lock = AB_MUTEX_INIT(AB_LOCK_LEAF)};

static void reset_in_child(void) {
    ab_table_disown(&states);
}

__attribute__((constructor)) static void watch_forks(void) {
    ab_fork_watch(NULL, NULL, reset_in_child);
}

// Sets up a new record. Its lock is never destroyed, because a caller with a stale id may still take it.
static void prepare(ab_record *record) {
    ab_stream_state *state = (ab_stream_state *)record;
    ab_mutex_init_spinning(&state->lock, AB_LOCK_ALLOCATOR_SHARD);
    ab_list_init(&state->idle_events[0]);
    ab_list_init(&state->idle_events[1]);
}

static ab_status create_backend_stream(ab_stream_state *state) {
    const ab_backend *backend = state->device->backend;
    ab_driver *driver = state->device->driver;
    AB_TRY(backend->event_create(driver, false, &state->probe));
    ab_status status = backend->stream_create(driver, (int)state->priority, &state->backend_stream);
    if (status != AB_OK)
        backend->event_destroy(driver, state->probe);
    return status;
}

ab_status ab_stream_state_create(ab_device *device, bool with_stream, ab_stream_priority priority,
                                 ab_stream_state **state) {
    ab_record *record;
    AB_TRY(ab_table_take(&states, sizeof(ab_stream_state), prepare, &record));
    ab_stream_state *made = (ab_stream_state *)record;
    made->device = device;
    made->priority = priority;
    made->backend_stream = NULL;
    made->probe_fence = 0;
    made->lease = AB_NOT_LEASED;
    memset(&made->shard, 0, sizeof(made->shard));
    memset(&made->progress, 0, sizeof(made->progress));
    ab_status status = with_stream ? create_backend_stream(made) : AB_OK;
    if (status != AB_OK) {
        ab_table_put(&states, record);
        return status;
    }
    *state = made;
    return AB_OK;
}

void ab_stream_state_stop(ab_stream_state *state) {
    if (state->backend_stream)
        state->device->backend->stream_destroy(state->device->driver, state->backend_stream);
}

void ab_stream_state_destroy(ab_stream_state *state) {
    assert(state->holds == 0 && ab_record_id(&state->record) == 0);
    if (state->backend_stream)
        state->device->backend->event_destroy(state->device->driver, state->probe);
    ab_table_put(&states, &state->record);
}

const ab_device *ab_stream_device(ab_stream stream) {
    ab_stream_state *state = ab_stream_lock(stream);
    if (!state)
        return NULL;
    const ab_device *device = state->device;
    ab_mutex_unlock(&state->lock);
    return device;
}

bool ab_stream_inherited(ab_stream stream) {
    return ab_table_inherited(&states, stream.id);
}

ab_stream_state *ab_stream_lock(ab_stream stream) {
    ab_stream_state *state = (ab_stream_state *)ab_table_find(&states, stream.id);
    if (!state)
        return NULL;
    ab_mutex_lock(&state->lock);
    if (ab_record_id(&state->record) == stream.id)
        return state;
    ab_mutex_unlock(&state->lock);
    return NULL;
}

__attribute__((flatten)) ab_status ab_stream_lock_and_hold(ab_stream stream, ab_stream_state **state) {
    ab_stream_state *found = ab_stream_lock(stream);
    if (!found)
        return AB_FAIL_STALE_STREAM(stream);
    // The device may be in the middle of its destruction, and then refuses the reference. It has not been
    // freed, because it must first revoke this id, under the lock that is held here.
    if (found->holds == 0 && !ab_ref_try_retain(&found->device->ref)) {
        ab_mutex_unlock(&found->lock);
        return AB_FAIL_STALE_STREAM(stream);
    }
    found->holds++;
    *state = found;
    return AB_OK;
}

void ab_stream_state_lock_and_hold(ab_stream_state *state) {
    ab_mutex_lock(&state->lock);
    if (state->holds++ == 0)
        ab_device_retain(state->device);
}

void ab_stream_state_unlock_and_drop(ab_stream_state *state) {
    AB_ASSERT_LOCKED(&state->lock);
    assert(state->holds > 0);
    ab_device *device = --state->holds == 0 ? state->device : NULL;
    ab_mutex_unlock(&state->lock);
    if (device)
        ab_device_release(device);
}

void ab_stream_state_drop(ab_stream_state *state) {
    ab_mutex_lock(&state->lock);
    ab_stream_state_unlock_and_drop(state);
}

ab_status ab_stream_enter(ab_stream stream, ab_stream_state **state) {
    AB_TRY(ab_stream_lock_and_hold(stream, state));
    ab_mutex_unlock(&(*state)->lock);
    ab_timed_mutex_lock(&(*state)->submit_lock, AB_NEVER);
    if (ab_record_id(&(*state)->record) == stream.id)
        return AB_OK;
    ab_stream_leave(*state); // the lease ended during the wait, and another may have begun
    return AB_FAIL_STALE_STREAM(stream);
}

void ab_stream_leave(ab_stream_state *state) {
    ab_timed_mutex_unlock(&state->submit_lock);
    ab_stream_state_drop(state);
}
