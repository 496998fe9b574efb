// The state behind a public `ab_stream`, which is only an id: a back-end stream, with the memory cached for
// it, its spare events and its callback thread. A state serves one lease after another, under a new id each
// time, so that the handle of an ended lease is refused.
#ifndef AB_DEVICE_STREAM_STATE_H
#define AB_DEVICE_STREAM_STATE_H

#include <abreast/stream.h>

#include "device/device.h"
#include "device/table.h"

// The allocator has eight size classes for each power of two, from 512 bytes to past the largest tensor.
enum { AB_SIZE_CLASSES = 8 * 35 + 1 };

// One stream's part of the allocator's cache (memory/cache.h): the freed chunks that were allocated on it.
typedef struct ab_shard {
    struct ab_chunk *bins[AB_DEVICE_MEMORIES][AB_SIZE_CLASSES]; // reusable on this stream, newest first
    struct ab_chunk *pending;          // freed, but a stream has yet to pass the free
    struct ab_chunk *quarantined;      // freed, but perhaps in use on another library's stream
    size_t cached[AB_DEVICE_MEMORIES]; // bytes in all three
    uint64_t allocations[AB_DEVICE_MEMORIES];
} ab_shard;

// The thread that runs a stream's host callbacks (callback.h). The first callback starts it.
typedef struct ab_callback_thread {
    ab_mutex lock;
    ab_cond posted_one, finished_one;
    ab_list pending;   // guarded by `lock`: events that carry callbacks
    uint64_t finished; // guarded by `lock`
    bool stopping;     // guarded by `lock`
    _Atomic(uint64_t)
        // Changed under the stream's `submit_lock`. Relaxed: it is only compared with `finished`.
        posted;
    bool started; // guarded by the stream's `submit_lock`
    ab_thread handle;
} ab_callback_thread;

static inline uint64_t ab_callback_thread_posted(const ab_callback_thread *thread) {
    return atomic_load_explicit(&thread->posted, memory_order_relaxed);
}

// How far a stream has got (fence.h). Each event that is recorded on it takes the next number, its fence.
// Work that was enqueued while `issued` was n is done once `passed` is more than n. The operations are
// sequentially consistent, so a fence that a read of `issued` missed is recorded after the reader's work.
typedef struct ab_progress {
    _Atomic(uint64_t) issued, passed;
    _Atomic(uint64_t) wanted; // the latest fence that cached memory waits for
} ab_progress;

struct ab_stream_state {
    ab_record record; // its id changes only with both `lock` and `pools_lock` held
    ab_mutex lock;

    // These are immutable from when the pool publishes the state until the device closes.
    ab_device *device;
    ab_backend_stream *backend_stream; // NULL in a streamless state, which serves only as a shard
    ab_stream_priority priority;
    ab_stream_state *older;

    // Guarded by `lock`.
    // Counts the lease, blocks, events and calls that use this state. While it is above 0, the state has one
    // reference to the device, so allocations need not touch the device's shared reference count.
    long holds;
    ab_list idle_events[2]; // untimed, timed
    ab_shard shard;

    // Guarded by `pools_lock` in pool.c.
    enum { AB_NOT_LEASED, AB_LEASED, AB_LEASED_TO_THREAD } lease;
    ab_list idle_link;
    ab_tracked tracked;

    ab_timed_mutex submit_lock; // held to put work on `backend_stream`
    ab_backend_event *probe;    // guarded by `submit_lock`: the event with which the allocator polls
    uint64_t probe_fence;       // guarded by `submit_lock`
    ab_progress progress;
    ab_callback_thread callback_thread;
};

// Makes a state that has no id yet, and no back-end stream unless `with_stream`. The pool sets up its
// callback thread.
ab_status ab_stream_state_create(ab_device *device, bool with_stream, ab_stream_priority priority,
                                 ab_stream_state **state);
// Stopping waits for the stream's work and destroys the back-end stream. No state may be destroyed until all
// of the device's have stopped, since one stream's memory may be in use on another.
void ab_stream_state_stop(ab_stream_state *state);
void ab_stream_state_destroy(ab_stream_state *state);

// Returns the first of a device's states. The rest follow through `older`, and the walk needs no lock.
static inline ab_stream_state *ab_newest_stream_state(ab_device *device) {
    ab_stream_state *newest = atomic_load_explicit(&device->pool.newest, memory_order_acquire);
    ab_race_acquire(&device->pool);
    return newest;
}

// Returns the state of `stream` with its `lock` held, or NULL if the id is stale.
ab_stream_state *ab_stream_lock(ab_stream stream);
// Returns the stream's device, or NULL if the id is stale. The device may close at once, so only compare it.
const ab_device *ab_stream_device(ab_stream stream);
bool ab_stream_inherited(ab_stream stream);
#define AB_FAIL_STALE_STREAM(stream)                                                                         \
    (ab_stream_inherited(stream)                                                                             \
         ? AB_FAIL_INHERITED()                                                                               \
         : AB_FAIL(AB_INVALID_ARGUMENT,                                                                      \
                   "the stream is not valid: its lease has ended, or its device has closed"))

// Both take the state's `lock` and add a hold, which keeps the device open. The second is for a caller that
// has a reference to the device already.
ab_status ab_stream_lock_and_hold(ab_stream stream, ab_stream_state **state);
void ab_stream_state_lock_and_hold(ab_stream_state *state);
// Both drop a hold, which may destroy the device. So the caller must have no other lock, and may have the
// `submit_lock` only if something else keeps the device open.
void ab_stream_state_unlock_and_drop(ab_stream_state *state);
void ab_stream_state_drop(ab_stream_state *state);

// Between these two calls the caller has the `submit_lock`: it alone may put work on `state->backend_stream`,
// and `state->device` stays open. It must run no user code, and enter no other stream. Allocate before
// entering, because a shortage of memory cannot trim this stream's cache meanwhile.
ab_status ab_stream_enter(ab_stream stream, ab_stream_state **state);
void ab_stream_leave(ab_stream_state *state);

#endif
