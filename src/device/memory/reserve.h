// Takes memory within the device's budget. When memory is short, these functions free what the allocator has
// cached and what the engine has idle, and try again. So the caller must hold no lock.
#ifndef AB_DEVICE_MEMORY_RESERVE_H
#define AB_DEVICE_MEMORY_RESERVE_H

#include "device/memory/buffer.h"

// Creates a long-lived pinned or device buffer, which bypasses the allocator's cache. A size of 0 gives an
// all-zero buffer. `ab_device_buffer_destroy` frees it.
ab_status ab_device_buffer_create(ab_device *device, ab_memory memory, size_t size, ab_buffer *buffer);
// The same through the back end's `buffer_create_in_parts`.
ab_status ab_device_buffer_create_in_parts(ab_device *device, size_t size, const size_t *part_ends,
                                           ab_buffer *buffer);

// Charges the budget for ordinary host memory that the caller allocates itself, and refunds that charge.
ab_status ab_device_charge(ab_device *device, size_t bytes);
void ab_device_refund(ab_device *device, size_t bytes);

#endif
