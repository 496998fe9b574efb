// The Vulkan back end's table. Each call that can fail runs under a call guard, on a device that is not lost.
#include "backends/vulkan/driver/event.h"
#include "backends/vulkan/driver/memory.h"
#include "backends/vulkan/driver/open.h"
#include "backends/vulkan/launch.h"

#define RETURN_GUARDED(call)                                                                                 \
    do {                                                                                                     \
        ab_vulkan_call_guard guard_;                                                                         \
        if (!ab_vulkan_call_enter(&guard_))                                                                  \
            return AB_VULKAN_FAIL_EXITING();                                                                 \
        ab_status status_ = (call);                                                                          \
        ab_vulkan_call_leave(&guard_);                                                                       \
        return status_;                                                                                      \
    } while (0)

#define RETURN_CALL(function, driver, ...)                                                                   \
    do {                                                                                                     \
        AB_TRY(ab_vulkan_health(driver));                                                                    \
        RETURN_GUARDED(ab_vulkan_##function((ab_vulkan *)(driver), __VA_ARGS__));                            \
    } while (0)

static ab_status open_device(int ordinal, int threads, ab_driver_info *info, ab_driver **driver) {
    (void)threads;
    RETURN_GUARDED(ab_vulkan_open(ordinal, info, driver));
}

// Once the process is exiting, a device is as good as lost, and its waiters must give up.
static ab_status health(ab_driver *driver) {
    RETURN_GUARDED(ab_vulkan_health(driver));
}

static ab_status buffer_create(ab_driver *driver, ab_memory memory, size_t size, ab_buffer *buffer) {
    RETURN_CALL(buffer_create, driver, memory, size, buffer);
}

static ab_status buffer_create_in_parts(ab_driver *driver, size_t size, const size_t *part_ends,
                                        ab_buffer *buffer) {
    RETURN_CALL(buffer_create_in_parts, driver, size, part_ends, buffer);
}

// Vulkan fixes its queues' priorities when the device is made, and most drivers ignore them.
static ab_status stream_create(ab_driver *driver, int priority, ab_backend_stream **stream) {
    (void)priority;
    RETURN_CALL(stream_create, driver, stream);
}

// There is no native stream to give out: a VkQueue is shared, under a lock that other code could not take.
static void *stream_native(ab_backend_stream *stream) {
    (void)stream;
    return NULL;
}

static ab_status stream_copy(ab_driver *driver, ab_backend_stream *stream, const ab_transfer *transfer) {
    RETURN_CALL(stream_copy, driver, (ab_vulkan_stream *)stream, transfer);
}

static ab_status stream_wait(ab_driver *driver, ab_backend_stream *stream, ab_backend_event *event) {
    RETURN_CALL(stream_wait, driver, (ab_vulkan_stream *)stream, (ab_vulkan_event *)event);
}

static ab_status event_create(ab_driver *driver, bool timed, ab_backend_event **event) {
    RETURN_CALL(event_create, driver, timed, event);
}

static ab_status event_record(ab_driver *driver, ab_backend_event *event, ab_backend_stream *stream) {
    RETURN_CALL(event_record, driver, (ab_vulkan_event *)event, (ab_vulkan_stream *)stream);
}

static ab_status event_wait(ab_driver *driver, ab_backend_event *event, ab_time deadline) {
    RETURN_CALL(event_wait, driver, (ab_vulkan_event *)event, deadline);
}

static ab_status event_elapsed(ab_driver *driver, ab_backend_event *from, ab_backend_event *to,
                               int64_t *nanoseconds) {
    RETURN_CALL(event_elapsed, driver, (ab_vulkan_event *)from, (ab_vulkan_event *)to, nanoseconds);
}

static ab_status program_create(ab_driver *driver, const ab_step *steps, size_t step_count,
                                const ab_program_options *options, size_t *scratch_bytes,
                                ab_program **program) {
    RETURN_CALL(program_create, driver, steps, step_count, options, scratch_bytes, program);
}

static ab_status executable_create(ab_driver *driver, ab_backend_stream *stream, const ab_program *program,
                                   const ab_place *slots, size_t slot_count, bool for_blocking,
                                   ab_executable **executable) {
    (void)stream, (void)slot_count, (void)for_blocking;
    RETURN_CALL(executable_create, driver, program, slots, executable);
}

static ab_status launch(ab_driver *driver, ab_backend_stream *stream, const ab_launch *work) {
    RETURN_CALL(launch, driver, (ab_vulkan_stream *)stream, work);
}

const ab_backend ab_vulkan_backend = {
    .name = "vulkan",
    .open = open_device,
    .close = ab_vulkan_close,
    .health = health,
    .buffer_create = buffer_create,
    .buffer_destroy = ab_vulkan_buffer_destroy,
    .buffer_create_in_parts = buffer_create_in_parts,
    .stream_create = stream_create,
    .stream_destroy = ab_vulkan_stream_destroy,
    .stream_native = stream_native,
    .stream_copy = stream_copy,
    .stream_wait = stream_wait,
    .event_create = event_create,
    .event_destroy = ab_vulkan_event_destroy,
    .event_record = event_record,
    .event_wait = event_wait,
    .event_elapsed = event_elapsed,
    .supports = ab_vulkan_supports,
    .packed_size = ab_vulkan_packed_size,
    .pack = ab_vulkan_pack,
    .program_create = program_create,
    .program_destroy = ab_vulkan_program_destroy,
    .executable_create = executable_create,
    .executable_destroy = ab_vulkan_executable_destroy,
    .launch = launch,
};
