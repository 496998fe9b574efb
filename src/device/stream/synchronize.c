// The public API's waits for an event, a stream or a whole device. Each waits first for the work on the
// device, and then for the host callbacks that were added before the call.
#include "device/stream/callback.h"

// The second half of a wait: `status` is the result of waiting for the device's work, and this waits for the
// stream's first `count` callbacks. Callbacks still run on a lost device, so that error does not skip the
// wait.
static ab_status wait_for_callbacks(ab_stream_state *state, uint64_t count, ab_status status,
                                    ab_time deadline) {
    if (status == AB_TIMED_OUT)
        return AB_FAIL(AB_TIMED_OUT, "the stream has not finished its work");
    if (status != AB_OK && ab_device_health(state->device) == AB_OK)
        return status;
    if (!ab_callback_thread_wait(&state->callback_thread, count, deadline) && status == AB_OK)
        return AB_FAIL(AB_TIMED_OUT, "the stream has not finished its callbacks");
    return status;
}

static ab_status wait_until(ab_event *event, ab_time deadline) {
    ab_status status = ab_stream_state_await(event->stream, event->backend_event, event->fence, deadline);
    return wait_for_callbacks(event->stream, event->callbacks, status, deadline);
}

ab_status ab_event_wait(ab_event *event, ab_timeout timeout) {
    AB_TRY(ab_event_check(event));
    return wait_until(event, ab_deadline(timeout));
}

ab_status ab_stream_synchronize(ab_stream stream, ab_timeout timeout) {
    ab_time deadline = ab_deadline(timeout);
    ab_stream_state *state;
    AB_TRY(ab_stream_lock_and_hold(stream, &state));
    ab_mutex_unlock(&state->lock);
    uint64_t callbacks = ab_callback_thread_posted(&state->callback_thread);
    ab_status status =
        wait_for_callbacks(state, callbacks, ab_stream_state_catch_up(state, deadline), deadline);
    ab_stream_state_drop(state);
    return status;
}

// The combined result of waiting for several streams.
typedef struct outcome {
    int streams, busy;
    ab_error error; // the latest that is not a timeout
} outcome;

static void note(outcome *all, ab_status status) {
    all->streams++;
    if (status == AB_TIMED_OUT)
        all->busy++;
    else if (status != AB_OK)
        ab_error_capture(status, &all->error);
}

// This records an event on every stream before it waits for any. Otherwise one stuck stream would use up the
// timeout, and the others would be reported as busy too.
static ab_status synchronize_streams(ab_device *device, ab_time deadline) {
    outcome all = {0};
    ab_list ends;
    ab_list_init(&ends);
    for (ab_stream_state *state = ab_newest_stream_state(device); state; state = state->older) {
        if (!state->backend_stream)
            continue;
        ab_event *end;
        ab_status status = ab_event_record_end(state, deadline, &end);
        if (status == AB_OK)
            ab_list_append(&ends, &end->link);
        else
            note(&all, wait_for_callbacks(state, ab_callback_thread_posted(&state->callback_thread), status,
                                          deadline));
    }
    for (ab_list *link; (link = ab_list_pop(&ends));) {
        ab_event *end = AB_CONTAINER_OF(link, ab_event, link);
        note(&all, wait_until(end, deadline));
        ab_event_release(end);
    }
    if (all.error.status != AB_OK)
        return ab_error_raise(&all.error);
    if (all.busy)
        return AB_FAIL(AB_TIMED_OUT, "%d of %d streams still have work or callbacks", all.busy, all.streams);
    return ab_device_health(device);
}

// A member that is lost or late does not keep the others from being waited for.
static ab_status synchronize_members(const ab_device_group *group, ab_time deadline) {
    ab_error first = {AB_OK, ""};
    for (size_t i = 0; i < group->count; i++) {
        ab_status status = synchronize_streams(group->members[i], deadline);
        if (status != AB_OK && first.status == AB_OK)
            ab_error_capture(AB_FAIL_WITHIN(status, "%s", group->members[i]->name), &first);
    }
    return ab_error_raise(&first);
}

ab_status ab_device_synchronize(ab_device *device, ab_timeout timeout) {
    AB_TRY(ab_device_or_group_check(device));
    ab_time deadline = ab_deadline(timeout);
    return device->group ? synchronize_members(device->group, deadline)
                         : synchronize_streams(device, deadline);
}
