// Streams: queues of work that a device does in order, while the host goes on. The rules shared by all
// declarations are in abreast.h.
//
// A stream is a handle, not a counted reference. Once its lease has ended or its device has closed, every
// call refuses it with AB_INVALID_ARGUMENT, and touches nothing. Any number of threads may use one stream.
#ifndef ABREAST_STREAM_H
#define ABREAST_STREAM_H

#include <abreast/tensor.h>

typedef struct ab_stream {
    uint64_t id; // 0 for no stream
} ab_stream;

typedef enum ab_stream_priority {
    AB_STREAM_NORMAL = 0,
    AB_STREAM_URGENT = 1, // a hint that the device should prefer this stream's work
} ab_stream_priority;

// Leases a stream from the device's pool. If all are leased it waits its turn for up to `timeout`, and then
// fails with AB_EXHAUSTED. The caller owns the lease, which keeps the device open. Work that an earlier
// holder left on the stream still comes first.
AB_API ab_status ab_stream_acquire(ab_device *device, ab_stream_priority priority, ab_timeout timeout,
                                   ab_stream *stream);

// Ends a lease, from any thread, without waiting for the stream's work unless that closes the device. It
// never allocates, accepts an id of 0, and fails only for a stream that is not leased.
AB_API ab_status ab_stream_release(ab_stream stream);

// The one stream that all the device's users share. It needs no release, and lasts as long as the device.
AB_API ab_status ab_stream_default(ab_device *device, ab_stream *stream);

// The calling thread's stream on `device`: the one that it last set, if that is still valid, else one leased
// for it now or before, as by `ab_stream_acquire`. That lease belongs to the thread, and does not keep the
// device open. It ends when the thread exits, or sooner by `ab_stream_release`.
AB_API ab_status ab_stream_current(ab_device *device, ab_timeout timeout, ab_stream *stream);

// Makes `stream` the calling thread's on its device. The stream is borrowed: its lease stays where it is.
AB_API ab_status ab_stream_set_current(ab_stream stream);

// The driver's own stream, for launching other kernels: a CUstream on CUDA, and NULL elsewhere. It is
// borrowed for as long as `stream` is valid, and must not be destroyed or captured.
AB_API ab_status ab_stream_native(ab_stream stream, void **native);

// Wait for the work and the callbacks enqueued so far, on one stream or on all of a device's, or fail with
// AB_TIMED_OUT. Inside a callback they wait for the work only. To poll, use an event. A group waits for all
// its members, and fails if any of them does.
AB_API ab_status ab_stream_synchronize(ab_stream stream, ab_timeout timeout);
AB_API ab_status ab_device_synchronize(ab_device *device, ab_timeout timeout);

// Enqueues a copy between tensors of one type and shape, each in ordinary memory or on the stream's device.
// Both may be released at once, but their elements are in use until the stream has passed the copy. Ordinary
// memory may make the call block; pinned memory does not.
AB_API ab_status ab_stream_copy(ab_stream stream, ab_tensor *from, ab_tensor *to);

// `status` is AB_OK, or the error that lost the device, with its message in `ab_error_message`. A callback
// may call the library, and must return: no C++ exception and no longjmp may leave it.
typedef void ab_stream_callback(ab_status status, void *context);

// Has `callback` run exactly once, after the work enqueued so far, on a thread of the library's, with no lock
// held and inside a release scope. A stream's callbacks run one at a time, in order; its later work and other
// streams' callbacks do not wait for them. If this fails, the callback never runs. `context` stays the
// caller's. Until it has run, the callback keeps the device open.
AB_API ab_status ab_stream_add_callback(ab_stream stream, ab_stream_callback *callback, void *context);

#endif
