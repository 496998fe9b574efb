// The library's side of `ab_tensor`.
#ifndef AB_DEVICE_MEMORY_TENSOR_H
#define AB_DEVICE_MEMORY_TENSOR_H

#include <abreast/memory.h>

#include "device/device.h"

// A tensor's fields are immutable, except for `ref` and `tracked`.
struct ab_tensor {
    ab_dtype dtype;
    int rank;
    int64_t shape[AB_MAX_RANK];
    size_t bytes;
    ab_memory memory;
    ab_device *device; // kept open by `block`, or else retained; NULL for ordinary memory
    ab_place place;
    ab_block block;  // its id is 0 for ordinary memory, and for wrapped memory
    ab_tensor *base; // a view retains the tensor that owns its memory, device and block; otherwise NULL
    ab_tracked tracked;
    ab_ref ref; // last, to keep its writes off the cache line that workers read
};

// Declares that a stream which the caller has entered will have work on a pinned or device tensor, so that
// the tensor may be released before that work is done. Refuses any other tensor, and another device's.
ab_status ab_tensor_record_use(const ab_tensor *tensor, ab_stream_state *state);

// Gives the tensor itself if the host can read it, and otherwise a copy in ordinary memory. The caller
// releases
// `*readable`, even after a failure.
ab_status ab_tensor_on_host(ab_tensor *tensor, ab_tensor **readable);

#endif
