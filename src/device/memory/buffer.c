#include "device/memory/buffer.h"

static void count_buffer(ab_memory_counters *counters, size_t size) {
    size_t total = atomic_fetch_add_explicit(&counters->reserved, size, memory_order_relaxed) + size;
    atomic_fetch_add_explicit(&counters->buffers_created, 1, memory_order_relaxed);
    size_t peak = atomic_load_explicit(&counters->peak, memory_order_relaxed);
    while (peak < total && !atomic_compare_exchange_weak_explicit(
                               &counters->peak, &peak, total, memory_order_relaxed, memory_order_relaxed)) {
    }
}

ab_status ab_device_buffer_try_create(ab_device *device, ab_memory memory, size_t size,
                                      const size_t *part_ends, ab_buffer *buffer) {
    assert(size > 0 && (memory == AB_MEMORY_PINNED || memory == AB_MEMORY_DEVICE));
    AB_TRY(ab_budget_charge(&device->budget, ab_footprint_of(memory, size)));
    ab_status status = part_ends
                           ? device->backend->buffer_create_in_parts(device->driver, size, part_ends, buffer)
                           : device->backend->buffer_create(device->driver, memory, size, buffer);
    if (status != AB_OK) {
        ab_budget_refund(&device->budget, ab_footprint_of(memory, size));
        *buffer = (ab_buffer){0};
        return status;
    }
    buffer->size = size;
    count_buffer(&device->counters[ab_memory_index(memory)], size);
    return AB_OK;
}

void ab_device_buffer_destroy(ab_device *device, ab_memory memory, ab_buffer *buffer) {
    if (buffer->size == 0 || ab_device_inherited(device))
        return;
    device->backend->buffer_destroy(device->driver, memory, buffer);
    ab_budget_refund(&device->budget, ab_footprint_of(memory, buffer->size));
    atomic_fetch_sub_explicit(&device->counters[ab_memory_index(memory)].reserved, buffer->size,
                              memory_order_relaxed);
    *buffer = (ab_buffer){0};
}
