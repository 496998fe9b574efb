// A back end that wraps a real one and misbehaves on request. Each of its calls that can fail, but `health`,
// is an `ab_fault_point`: `buffer_create` then gives AB_OUT_OF_MEMORY, and the others AB_DEVICE_ERROR.
#ifndef AB_TESTS_FAULTY_BACKEND_H
#define AB_TESTS_FAULTY_BACKEND_H

#include <abreast/stream.h>

#include "device/device.h"

// Opens a private device on the wrapped back end of that name. One thread at a time; the rest is for any
// thread.
ab_status faulty_open(const char *name, const ab_device_options *options, ab_device **device);
// The same over the mock GPU.
ab_status faulty_open_mock(const ab_device_options *options, ab_device **device);

// Hides the host's view of device memory, as a GPU does, in buffers made from now on. For copies only.
void faulty_hide_device_memory(ab_device *device);

// Refuses every buffer from now on, as if another process had filled the device.
void faulty_exhaust_memory(ab_device *device);

// Ruins the device for good: held work never runs, and every wait and call fails with AB_DEVICE_ERROR and
// this.
#define FAULTY_RUIN_MESSAGE "the device was ruined on purpose"
void faulty_ruin(ab_device *device);
// For a device with no work: it seems healthy until its next call that can fail, and is ruined by that.
void faulty_doom(ab_device *device);

// Holds back what is enqueued on a stream from now on, and on streams that come to wait for it. The calls
// that enqueue still return at once.
void faulty_hold_stream(ab_stream stream);
// Stops every caller of `launch` at a gate, inside the call.
void faulty_hold_launches(ab_device *device);
// Lets all of both go on.
void faulty_resume(ab_device *device);

// Whether at least `count` launches are at the gate, after waiting up to `timeout` for that.
bool faulty_await_launches(ab_device *device, int count, ab_timeout timeout);
// The most calls that have been inside `launch` at once.
int faulty_peak_launches(ab_device *device);

// For the whole process: drivers, buffers, streams, events, programs and executables that are alive; and
// calls made.
long faulty_live_objects(void);
long faulty_calls(void);

#endif
