// Buffers straight from the driver, charged to the device's budget and counted in its statistics.
#ifndef AB_DEVICE_MEMORY_BUFFER_H
#define AB_DEVICE_MEMORY_BUFFER_H

#include "device/device.h"

static inline ab_footprint ab_footprint_of(ab_memory memory, size_t size) {
    return memory == AB_MEMORY_DEVICE ? (ab_footprint){.device = size} : (ab_footprint){.host = size};
}

// Makes one attempt to create a pinned or device buffer, whose `size` is not 0. Most callers want
// `ab_device_buffer_create` (reserve.h), which frees cached memory and tries again. `part_ends` may be NULL.
ab_status ab_device_buffer_try_create(ab_device *device, ab_memory memory, size_t size,
                                      const size_t *part_ends, ab_buffer *buffer);
// Leaves `*buffer` all zero, and does nothing to a buffer that is all zero already.
void ab_device_buffer_destroy(ab_device *device, ab_memory memory, ab_buffer *buffer);

#endif
