// The state of an open device. The folders here build on it: stream/ has streams, events and callbacks,
// memory/ has buffers, the allocator and tensors, and lifetime/ opens and destroys devices.
#ifndef AB_DEVICE_DEVICE_H
#define AB_DEVICE_DEVICE_H

#include <abreast/device.h>

#include "base/list.h"
#include "base/ref.h"
#include "base/tracker.h"
#include "device/budget.h"
#include "os/fork.h"
#include "os/timed_mutex.h"

// The device's link to the engine's state for it, through which the device calls up without depending on the
// engine. That state is the first thing to be destroyed when the device's last reference goes.
typedef struct ab_engine_hooks {
    void (*destroy)(struct ab_engine_hooks *engine);
    size_t (*trim)(struct ab_engine_hooks *engine); // frees its idle memory, and says how many bytes
} ab_engine_hooks;

// Statistics for one kind of memory that the device has taken from the driver. Relaxed: they only count.
typedef struct ab_memory_counters {
    atomic_size_t reserved, peak;
    _Atomic(uint64_t) buffers_created;
} ab_memory_counters;

// A stream and an event for blocking copies (memory/copier.h), made at first use. `lock` guards both.
typedef struct ab_copier {
    ab_timed_mutex lock;
    ab_backend_stream *stream;
    ab_backend_event *event;
} ab_copier;

enum { AB_COPIERS = 4, AB_STREAMLESS_STATES = 8, AB_DEVICE_MEMORIES = 2, AB_STREAM_PRIORITIES = 2 };

typedef struct ab_stream_state ab_stream_state;

// A device's streams (stream/pool.h). Each is made at first use, and kept until the device closes. The fields
// are written only under `pools_lock` in stream/pool.c.
typedef struct ab_stream_pool {
    int streams;                        // immutable: the most streams, the default one included
    int leases;                         // granted and not yet ended
    ab_list waiters;                    // oldest first; empty unless every lease is out
    ab_list idle[AB_STREAM_PRIORITIES]; // streams that are not leased, most recently used first

    // These are read without the lock. A release store publishes a new state to the readers' acquire loads.
    _Atomic(ab_stream_state *) newest; // heads the list of all states, linked by `older`
    _Atomic(ab_stream_state *) default_state;
    // States without a back-end stream, which cache the memory that is allocated on no stream.
    _Atomic(ab_stream_state *) streamless[AB_STREAMLESS_STATES];
} ab_stream_pool;

// Several devices of one back end behind one handle (lifetime/group.h). It is immutable.
typedef struct ab_device_group {
    size_t count;
    ab_device *members[AB_MAX_MEMBERS]; // retained; none is a group
    char *name, *description;
} ab_device_group;

// A group's handle has only `ref`, `destroy`, `group`, `backend`, `generation` and `tracked`.
struct ab_device {
    ab_ref ref;

    // Immutable once open.
    // Called by the last `ab_device_release`. It is a pointer so that streams and memory, which release the
    // device, do not depend on the code that tears them down.
    void (*destroy)(ab_device *device);
    ab_device_group *group; // NULL for a single device
    const ab_backend *backend;
    int ordinal;
    ab_driver *driver;
    ab_driver_info info; // with the user's `lanes`, if any
    int lane_count;      // `info.lanes` plus the spare lanes
    char name[24];
    ab_device_options options; // as it was opened
    unsigned generation;       // of the process that opened it

    _Atomic(ab_engine_hooks *) engine; // set once; release publishes its contents to whoever acquires it

    ab_device *next_shared; // guarded by the registry's lock
    bool shared;            // set before anyone else sees the device, as is the next
    int repetition;         // of a shared device: how often its name came earlier in the list that opened it
    atomic_long states;     // those that live on it, which new ones are spread by. Relaxed: it only counts.
    ab_budget budget;
    ab_memory_counters counters[AB_DEVICE_MEMORIES];
    atomic_size_t
        page_bytes; // of the allocator's memory that is in KV caches' pages. Relaxed: it only counts.
    ab_copier copiers[AB_COPIERS];
    ab_stream_pool pool;
    ab_timed_mutex trim_lock; // held while cached chunks go back to the driver
    ab_tracked tracked;
};

// Returns whether the device was opened before a fork that made this process. Such a device has locks that
// may be held, and no threads or driver. Every call on it, or on what belongs to it, fails, and releasing
// does nothing.
static inline bool ab_device_inherited(const ab_device *device) {
    return device->generation != ab_fork_generation();
}
#define AB_FAIL_INHERITED()                                                                                  \
    AB_FAIL(AB_UNAVAILABLE,                                                                                  \
            "the device was opened before this process was forked. Open it after the fork; for a GPU, fork " \
            "before any use of a GPU, or start the process with exec (\"spawn\" in Python)")

// Refuses NULL, and an inherited device.
static inline ab_status ab_device_or_group_check(const ab_device *device) {
    if (!device)
        return AB_FAIL(AB_INVALID_ARGUMENT, "`device` is NULL");
    return ab_device_inherited(device) ? AB_FAIL_INHERITED() : AB_OK;
}

// Refuses those, and a group.
static inline ab_status ab_device_check(const ab_device *device) {
    AB_TRY(ab_device_or_group_check(device));
    if (device->group)
        return AB_FAIL(AB_INVALID_ARGUMENT,
                       "%s is a group of devices, and a stream or device memory belongs to just one: pick a "
                       "member",
                       device->group->name);
    return AB_OK;
}

static inline size_t ab_device_member_count(const ab_device *device) {
    return device->group ? device->group->count : 1;
}

// Whether a single device has been lost. If so, this sets the thread's message. It never blocks.
static inline bool ab_device_is_lost(const ab_device *device) {
    return device->backend->health(device->driver) != AB_OK;
}

// Gives the first member that has not been lost. If there is none, it fails with the first member's error.
ab_status ab_device_working_member(const ab_device *device, ab_device **member);

// Converts a timeout to the deadline that back ends take, where 0 means to poll.
static inline ab_time ab_deadline(ab_timeout timeout) {
    return timeout > 0 ? ab_clock_after(timeout) : 0;
}

// Returns the index of pinned or device memory in an array of AB_DEVICE_MEMORIES elements.
static inline int ab_memory_index(ab_memory memory) {
    return memory == AB_MEMORY_DEVICE;
}

// The address that the public API gives for a place: the host's if it has one, else the device's.
static inline void *ab_place_address(ab_place place) {
    return place.host ? place.host : (void *)(uintptr_t)(place.handle + place.offset);
}

// Returns a small number that is fixed for the calling thread, by which threads are spread over copiers and
// streamless states.
unsigned ab_thread_number(void);

#endif
