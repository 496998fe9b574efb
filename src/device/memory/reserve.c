#include "device/memory/reserve.h"

#include "device/memory/cache.h"

// Other threads may take what a trim frees, so the number of retries needs a bound.
enum { MOST_TRIMS = 8 };
#define TRIM_TIMEOUT AB_MILLISECONDS(1000)

// A charge to the budget, and the buffer that it is for, if there is one.
typedef struct reservation {
    ab_memory memory;
    size_t size;
    ab_buffer *buffer;
    const size_t *part_ends;
} reservation;

static ab_status try_to_reserve(ab_device *device, reservation wanted) {
    return wanted.buffer ? ab_device_buffer_try_create(device, wanted.memory, wanted.size, wanted.part_ends,
                                                       wanted.buffer)
                         : ab_budget_charge(&device->budget, ab_footprint_of(wanted.memory, wanted.size));
}

// Has the engine, if the device has one, free its idle memory. Returns the bytes freed.
static size_t trim_engine(ab_device *device) {
    ab_engine_hooks *engine = atomic_load_explicit(&device->engine, memory_order_acquire);
    ab_race_acquire(&device->engine);
    return engine ? engine->trim(engine) : 0;
}

// Both kinds of memory count against one limit, so trimming either cache may make room.
static size_t trim_caches(ab_device *device, ab_time deadline) {
    return ab_cache_trim(device, AB_MEMORY_DEVICE, deadline) +
           ab_cache_trim(device, AB_MEMORY_PINNED, deadline);
}

static ab_status reserve(ab_device *device, reservation wanted) {
    ab_status status = try_to_reserve(device, wanted);
    if (status != AB_OUT_OF_MEMORY ||
        ab_budget_share(&device->budget, ab_footprint_of(wanted.memory, wanted.size)) > 1)
        return status;

    ab_time deadline = ab_clock_after(TRIM_TIMEOUT);
    for (int trims = 0; trims < MOST_TRIMS; trims++) {
        bool freed = trim_caches(device, 0) || trim_engine(device) || trim_caches(device, deadline);
        // This is worth trying even if nothing was freed, since another thread may have trimmed.
        status = try_to_reserve(device, wanted);
        if (status != AB_OUT_OF_MEMORY || !freed)
            break;
    }
    return status;
}

ab_status ab_device_charge(ab_device *device, size_t bytes) {
    return bytes > 0 ? reserve(device, (reservation){.memory = AB_MEMORY_HOST, .size = bytes}) : AB_OK;
}

void ab_device_refund(ab_device *device, size_t bytes) {
    if (bytes > 0)
        ab_budget_refund(&device->budget, ab_footprint_of(AB_MEMORY_HOST, bytes));
}

static ab_status create(ab_device *device, reservation wanted) {
    *wanted.buffer = (ab_buffer){0};
    AB_TRY(ab_device_check(device));
    return wanted.size > 0 ? reserve(device, wanted) : AB_OK;
}

ab_status ab_device_buffer_create(ab_device *device, ab_memory memory, size_t size, ab_buffer *buffer) {
    return create(device, (reservation){memory, size, buffer, NULL});
}

ab_status ab_device_buffer_create_in_parts(ab_device *device, size_t size, const size_t *part_ends,
                                           ab_buffer *buffer) {
    return create(device, (reservation){AB_MEMORY_DEVICE, size, buffer, part_ends});
}

size_t ab_memory_trim(ab_device *device, ab_timeout timeout) {
    if (ab_device_inherited(device))
        return 0;
    ab_error before; // a call that cannot fail leaves the thread's message alone
    ab_error_capture(AB_INTERNAL, &before);
    ab_time deadline = ab_deadline(timeout);
    size_t bytes = 0;
    for (size_t i = 0; i < ab_device_member_count(device); i++) {
        ab_device *member = ab_device_member(device, i);
        bytes += ab_cache_trim(member, AB_MEMORY_DEVICE, deadline);
        bytes += ab_cache_trim(member, AB_MEMORY_PINNED, deadline);
        bytes += trim_engine(member);
    }
    ab_error_raise(&before);
    return bytes;
}
