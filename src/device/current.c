// Each thread's current streams.
#include "base/alloc.h"
#include "base/array.h"
#include "device/pool.h"
#include "os/thread_exit.h"

typedef struct choice {
    const ab_device *device; // only compared: it may have closed, and then both streams are stale
    ab_stream set, leased;
} choice;

static _Thread_local AB_ARRAY(choice) choices;
static _Thread_local ab_exit_hook exit_hook; // registered while `run` is set

// NULL if the stream is stale.
static const ab_device *device_of(ab_stream stream) {
    ab_channel *channel = ab_stream_lock(stream);
    if (!channel)
        return NULL;
    const ab_device *device = channel->device;
    ab_mutex_unlock(&channel->lock);
    return device;
}

static void end_leases(void) {
    for (size_t i = 0; i < choices.count; i++)
        ab_stream_end_lease(choices.items[i].leased);
    ab_free(choices.items);
    choices.items = NULL;
    choices.count = choices.capacity = 0;
    exit_hook.run = NULL;
}

static ab_status watch_exit(void) {
    if (exit_hook.run)
        return AB_OK;
    if (!ab_thread_at_exit(&exit_hook))
        return AB_FAIL(AB_EXHAUSTED, "the system has no thread-specific key to spare");
    exit_hook.run = end_leases;
    return AB_OK;
}

static ab_status find_choice(const ab_device *device, choice **found) {
    for (size_t i = 0; i < choices.count; i++) {
        *found = &choices.items[i];
        if ((*found)->device == device)
            return AB_OK;
    }
    for (size_t i = 0; i < choices.count; i++) { // so that devices which come and go leave nothing behind
        *found = &choices.items[i];
        if (!device_of((*found)->set) && !device_of((*found)->leased)) {
            (*found)->device = device;
            return AB_OK;
        }
    }
    AB_TRY(watch_exit());
    AB_TRY(AB_ARRAY_PUSH(&choices, (choice){.device = device}));
    *found = &choices.items[choices.count - 1];
    return AB_OK;
}

ab_status ab_stream_current(ab_device *device, ab_timeout timeout, ab_stream *stream) {
    AB_TRY(AB_CHECK_GIVEN(stream));
    stream->id = 0;
    AB_TRY(ab_device_check(device));
    choice *mine;
    AB_TRY(find_choice(device, &mine));
    if (device_of(mine->set)) {
        *stream = mine->set;
        return AB_OK;
    }
    if (!device_of(mine->leased))
        AB_TRY(ab_stream_lease_to_thread(device, timeout, &mine->leased));
    *stream = mine->leased;
    return AB_OK;
}

ab_status ab_stream_set_current(ab_stream stream) {
    const ab_device *device = device_of(stream);
    if (!device)
        return AB_FAIL_STALE_STREAM(stream);
    choice *mine;
    AB_TRY(find_choice(device, &mine));
    mine->set = stream;
    return AB_OK;
}
