// The least helpful device: it does a piece of work only when somebody waits for it, or, if the search so
// chooses, polls for it. It fails the schedule on any breach of backend.h's rules for callers.
#ifndef AB_VERIFY_LAZY_BACKEND_H
#define AB_VERIFY_LAZY_BACKEND_H

#include <abreast/abreast.h>

#include "../explorer/explorer.h"

// One device in each schedule, or two that have no streams or buffers.
ab_device *lazy_open(ab_device_options options);
// Waits for every other thread, and requires that the device has closed and left nothing.
void lazy_require_closed(void);
void lazy_ruin(void);
void lazy_ruin_one(ab_device *device);

// Launches a kernel on `memory` through the stream's native handle, as a program would.
void lazy_launch(ab_stream stream, const void *memory);
// Whether a kernel on `memory` is still to run on any stream but `except`, which may have an id of 0.
bool lazy_is_busy(const void *memory, ab_stream except);

#endif
