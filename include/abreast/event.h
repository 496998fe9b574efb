// Events: points in a stream's work. The rules shared by all declarations are in abreast.h.
//
// An event is recorded once, as it is made, so a wait can never run ahead of its record. Events are pooled:
// make one for each point.
#ifndef ABREAST_EVENT_H
#define ABREAST_EVENT_H

#include <abreast/stream.h>

typedef struct ab_event ab_event;

// Makes an event after everything enqueued on `stream` so far. A `timed` one costs more, and can be given to
// `ab_event_elapsed`. The caller owns `*event`, which outlives the stream's lease.
AB_API ab_status ab_event_record(ab_stream stream, bool timed, ab_event **event);

// The caller must hold a reference. An event may be released while it, or a wait for it, is pending.
AB_API void ab_event_retain(ab_event *event);
AB_API void ab_event_release(ab_event *event);

// Waits for the work and the callbacks before the event, or fails with AB_TIMED_OUT; AB_NO_WAIT polls. Inside
// a callback it waits for the work only. Any number of threads at once.
AB_API ab_status ab_event_wait(ab_event *event, ab_timeout timeout);

// Makes later work on `stream` wait for the work before `event`, which is borrowed and of the same device.
// The caller does not wait.
AB_API ab_status ab_stream_wait_event(ab_stream stream, ab_event *event);

// Ordering against a stream of the driver's that Abreast did not make: a CUstream of the same GPU, borrowed
// for the call. The first makes later work on `stream` wait for the work so far on `native`, and the second
// makes later work on `native` wait for the work before `event`. Both are AB_UNSUPPORTED on the CPU, and for
// a stream that is being captured into a graph.
AB_API ab_status ab_stream_wait_native(ab_stream stream, void *native);
AB_API ab_status ab_native_wait_event(void *native, ab_event *event);

// The device's time from one timed event to another. AB_TIMED_OUT if either has not been reached yet.
AB_API ab_status ab_event_elapsed(ab_event *from, ab_event *to, int64_t *nanoseconds);

#endif
