// The current stream of each thread, for each device: the one that it has set, or else one leased to it until
// it exits.
#include "base/alloc.h"
#include "base/array.h"
#include "base/list.h"
#include "device/stream/pool.h"
#include "os/thread_exit.h"

typedef struct choice {
    const ab_device *device; // only compared, never followed: the device may have closed
    ab_stream set, leased;
} choice;

typedef struct thread_record {
    ab_exit_hook exit_hook;
    AB_ARRAY(choice) choices;
} thread_record;

static _Thread_local thread_record *this_thread; // NULL until the thread first needs a current stream

static void end_leases(ab_exit_hook *hook) {
    thread_record *record = AB_CONTAINER_OF(hook, thread_record, exit_hook);
    this_thread = NULL;
    for (size_t i = 0; i < record->choices.count; i++)
        ab_stream_end_lease(record->choices.items[i].leased);
    ab_free(record->choices.items);
    ab_free(record);
}

static ab_status register_thread(void) {
    thread_record *record = AB_NEW(thread_record);
    if (!record)
        return AB_FAIL_NO_MEMORY();
    record->exit_hook.run = end_leases;
    if (!ab_thread_at_exit(&record->exit_hook)) {
        ab_free(record);
        return AB_FAIL(AB_EXHAUSTED, "the system has no thread-specific key to spare");
    }
    this_thread = record;
    return AB_OK;
}

static ab_status find_choice(const ab_device *device, choice **found) {
    if (!this_thread)
        AB_TRY(register_thread());
    thread_record *record = this_thread;
    for (size_t i = 0; i < record->choices.count; i++) {
        *found = &record->choices.items[i];
        if ((*found)->device == device)
            return AB_OK;
    }
    // An entry whose streams are both stale is reused, so that closed devices do not make the array grow.
    for (size_t i = 0; i < record->choices.count; i++) {
        *found = &record->choices.items[i];
        if (!ab_stream_device((*found)->set) && !ab_stream_device((*found)->leased)) {
            (*found)->device = device;
            return AB_OK;
        }
    }
    AB_TRY(AB_ARRAY_PUSH(&record->choices, (choice){.device = device}));
    *found = &record->choices.items[record->choices.count - 1];
    return AB_OK;
}

ab_status ab_stream_current(ab_device *device, ab_timeout timeout, ab_stream *stream) {
    AB_TRY(AB_CHECK_GIVEN(stream));
    stream->id = 0;
    AB_TRY(ab_device_check(device));
    choice *mine;
    AB_TRY(find_choice(device, &mine));
    if (ab_stream_device(mine->set)) {
        *stream = mine->set;
        return AB_OK;
    }
    if (!ab_stream_device(mine->leased))
        AB_TRY(ab_stream_lease_to_thread(device, timeout, &mine->leased));
    *stream = mine->leased;
    return AB_OK;
}

ab_status ab_stream_set_current(ab_stream stream) {
    const ab_device *device = ab_stream_device(stream);
    if (!device)
        return AB_FAIL_STALE_STREAM(stream);
    choice *mine;
    AB_TRY(find_choice(device, &mine));
    mine->set = stream;
    return AB_OK;
}
