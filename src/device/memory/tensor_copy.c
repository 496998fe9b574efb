// Copies between tensors.
#include <string.h>

#include "base/dtype.h"
#include "device/memory/copier.h"
#include "device/memory/tensor.h"
#include "device/stream/callback.h"

static ab_status check_alike(const ab_tensor *from, const ab_tensor *to) {
    if (!from || !to)
        return AB_FAIL(AB_INVALID_ARGUMENT, "a tensor to copy is NULL");
    if (from->dtype != to->dtype || from->rank != to->rank ||
        memcmp(from->shape, to->shape, (size_t)from->rank * sizeof(*from->shape)) != 0)
        return AB_FAIL(AB_INVALID_ARGUMENT, "cannot copy %s %s to %s %s", ab_dtype_name(from->dtype),
                       ab_shape_text(from->rank, from->shape).text, ab_dtype_name(to->dtype),
                       ab_shape_text(to->rank, to->shape).text);
    return AB_OK;
}

// In a forked child a GPU's pinned pages are missing, or else are still the parent's.
static ab_status check_reachable(const ab_tensor *tensor) {
    return tensor->device && !tensor->device->info.survives_fork ? ab_device_check(tensor->device) : AB_OK;
}

// To `device`, another device's pinned memory is ordinary memory.
static ab_place place_for(const ab_device *device, const ab_tensor *tensor) {
    return tensor->device == device ? tensor->place : (ab_place){.host = tensor->place.host};
}

// Copies in one transfer. The host must see one of the tensors, or they must share a device.
static ab_status copy_directly(const ab_tensor *from, const ab_tensor *to) {
    ab_device *device = from->place.host ? to->device : from->device;
    ab_transfer transfer = {place_for(device, from), place_for(device, to), from->bytes};
    return ab_device_copy(device, &transfer);
}

static ab_status copy_through_host(const ab_tensor *from, const ab_tensor *to) {
    ab_tensor *staging;
    AB_TRY(ab_tensor_create(from->dtype, from->rank, from->shape, &staging));
    ab_status status = copy_directly(from, staging);
    if (status == AB_OK)
        status = copy_directly(staging, to);
    ab_tensor_release(staging);
    return status;
}

ab_status ab_tensor_copy(const ab_tensor *from, ab_tensor *to) {
    AB_TRY(check_alike(from, to));
    AB_TRY(check_reachable(from));
    AB_TRY(check_reachable(to));
    if (from == to)
        return AB_OK;
    if (!from->place.host && !to->place.host && from->device != to->device)
        return copy_through_host(from, to);
    return copy_directly(from, to);
}

ab_status ab_tensor_on_host(ab_tensor *tensor, ab_tensor **readable) {
    if (tensor->place.host) {
        ab_tensor_retain(*readable = tensor);
        return AB_OK;
    }
    AB_TRY(ab_tensor_create(tensor->dtype, tensor->rank, tensor->shape, readable));
    return ab_tensor_copy(tensor, *readable);
}

static void release_after_copy(ab_status status, void *tensor) {
    (void)status;
    ab_tensor_release(tensor);
}

// Keeps the tensor's memory valid until the copy is done. For pinned and device memory the allocator does
// that. For ordinary memory this prepares a callback, which will hold a reference to the tensor.
static ab_status protect(ab_stream_state *state, const ab_tensor *tensor, ab_event **callback) {
    return tensor->memory == AB_MEMORY_HOST ? ab_callback_prepare(state, callback)
                                            : ab_tensor_record_use(tensor, state);
}

static ab_status enqueue_copy(ab_stream_state *state, ab_tensor *from, ab_tensor *to) {
    ab_tensor *ends[] = {from, to};
    ab_event *callbacks[] = {NULL, NULL};
    ab_status status = protect(state, from, &callbacks[0]);
    if (status == AB_OK)
        status = protect(state, to, &callbacks[1]);
    if (status == AB_OK && from != to && from->bytes > 0) {
        ab_transfer transfer = {from->place, to->place, from->bytes};
        status = state->device->backend->stream_copy(state->device->driver, state->backend_stream, &transfer);
    }
    for (size_t i = 0; i < AB_COUNT_OF(ends); i++) {
        if (status == AB_OK && callbacks[i]) {
            ab_tensor_retain(ends[i]);
            ab_callback_post(callbacks[i], release_after_copy, ends[i]);
        } else {
            ab_event_release(callbacks[i]);
        }
    }
    return status;
}

ab_status ab_stream_copy(ab_stream stream, ab_tensor *from, ab_tensor *to) {
    AB_TRY(check_alike(from, to));
    ab_stream_state *state;
    AB_TRY(ab_stream_enter(stream, &state));
    ab_status status = enqueue_copy(state, from, to);
    ab_stream_leave(state);
    return status;
}
