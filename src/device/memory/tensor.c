// Creates and releases tensors, and answers the public API's queries about them.
#include "device/memory/tensor.h"

#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/dtype.h"
#include "base/scope.h"
#include "device/memory/allocator.h"
#include "device/stream/event.h"
#include "device/stream/pool.h"

static ab_status measure(ab_dtype dtype, int rank, const int64_t *shape, size_t *bytes) {
    if (ab_dtype_size(dtype) == 0)
        return AB_FAIL(AB_INVALID_ARGUMENT, "%d is not an element type", (int)dtype);
    if (rank < 0 || rank > AB_MAX_RANK)
        return AB_FAIL(AB_INVALID_ARGUMENT, "rank %d is not from 0 to %d", rank, AB_MAX_RANK);
    if (rank > 0 && !shape)
        return AB_FAIL(AB_INVALID_ARGUMENT, "`shape` is NULL");
    if (!ab_dense_bytes(dtype, rank, shape, bytes))
        return AB_FAIL(AB_INVALID_ARGUMENT,
                       "shape %s has a negative size, or is past the limit of %lld bytes",
                       ab_shape_text(rank, shape).text, (long long)AB_MAX_TENSOR_BYTES);
    return AB_OK;
}

// Makes a tensor in ordinary memory. If `with_elements`, they follow it in the same allocation; otherwise the
// caller attaches them.
static ab_status make(ab_dtype dtype, int rank, const int64_t *shape, bool with_elements,
                      ab_tensor **tensor) {
    AB_TRY(AB_CHECK_GIVEN(tensor));
    *tensor = NULL;
    size_t bytes = 0, header = ab_align(sizeof(ab_tensor), AB_CACHE_LINE);
    AB_TRY(measure(dtype, rank, shape, &bytes));
    ab_tensor *made = with_elements ? ab_alloc_aligned(header + bytes) : AB_NEW(ab_tensor);
    if (!made)
        return AB_FAIL_NO_MEMORY();
    *made = (ab_tensor){.dtype = dtype, .rank = rank, .bytes = bytes, .memory = AB_MEMORY_HOST};
    ab_ref_init(&made->ref);
    if (rank > 0)
        memcpy(made->shape, shape, (size_t)rank * sizeof(*shape));
    if (with_elements)
        made->place.host = (char *)made + header;
    *tensor = made;
    return AB_OK;
}

// Ends a constructor: tracks the new tensor if `status` is AB_OK, and otherwise frees it.
static ab_status finish(ab_status status, const void *site, ab_tensor **tensor) {
    if (status == AB_OK) {
        ab_track(&(*tensor)->tracked, "tensor", site);
    } else {
        ab_free(*tensor);
        *tensor = NULL;
    }
    return status;
}

static ab_status allocate(ab_stream_state *state, ab_memory memory, ab_tensor *tensor) {
    ab_chunk *chunk;
    AB_TRY(ab_allocate(state, memory, tensor->bytes, &chunk));
    tensor->memory = memory;
    tensor->device = state->device;
    tensor->place = ab_buffer_place(&chunk->buffer, 0);
    tensor->block = ab_chunk_block(chunk);
    return AB_OK;
}

static ab_status allocate_on_device(ab_device *device, ab_memory memory, ab_tensor *tensor) {
    if (memory == AB_MEMORY_PINNED && device && device->group)
        AB_TRY(ab_device_working_member(device, &device));
    AB_TRY(ab_device_check(device));
    ab_stream_state *state;
    AB_TRY(ab_streamless_state(device, &state));
    ab_stream_state_lock_and_hold(state);
    return allocate(state, memory, tensor);
}

static ab_status allocate_on_stream(ab_stream stream, ab_memory memory, ab_tensor *tensor) {
    ab_stream_state *state;
    AB_TRY(ab_stream_lock_and_hold(stream, &state));
    return allocate(state, memory, tensor);
}

static ab_status borrow(void *data, ab_tensor *tensor) {
    if (tensor->bytes > 0)
        AB_TRY(AB_CHECK_GIVEN(data));
    if ((uintptr_t)data % ab_dtype_size(tensor->dtype) != 0)
        return AB_FAIL(AB_INVALID_ARGUMENT, "`data` is not aligned for %s", ab_dtype_name(tensor->dtype));
    tensor->place.host = data;
    return AB_OK;
}

static ab_status borrow_on_device(ab_device *device, void *data, ab_tensor *tensor) {
    AB_TRY(ab_device_check(device));
    AB_TRY(borrow(data, tensor));
    tensor->memory = AB_MEMORY_DEVICE;
    tensor->place = (ab_place){.handle = (uintptr_t)data, .host = device->info.unified_memory ? data : NULL};
    ab_device_retain(tensor->device = device);
    return AB_OK;
}

static ab_status share(ab_tensor *base, size_t offset, ab_tensor *tensor) {
    AB_TRY(AB_CHECK_GIVEN(base));
    if (offset > base->bytes || tensor->bytes > base->bytes - offset)
        return AB_FAIL(AB_INVALID_ARGUMENT, "%zu bytes at offset %zu do not lie within a tensor of %zu",
                       tensor->bytes, offset, base->bytes);
    if (((uintptr_t)ab_tensor_data(base) + offset) % ab_dtype_size(tensor->dtype) != 0)
        return AB_FAIL(AB_INVALID_ARGUMENT, "offset %zu is not aligned for %s", offset,
                       ab_dtype_name(tensor->dtype));
    tensor->memory = base->memory;
    tensor->device = base->device;
    tensor->place = ab_place_advance(base->place, offset);
    tensor->block = base->block;
    ab_tensor_retain(tensor->base = base->base ? base->base : base);
    return AB_OK;
}

static bool is_borrowed_on_device(const ab_tensor *tensor) {
    return tensor->device && tensor->block.id == 0;
}

ab_status ab_tensor_create(ab_dtype dtype, int rank, const int64_t *shape, ab_tensor **tensor) {
    AB_TRY(make(dtype, rank, shape, true, tensor));
    return finish(AB_OK, AB_CALLER, tensor);
}

ab_status ab_tensor_create_on(ab_device *device, ab_memory memory, ab_dtype dtype, int rank,
                              const int64_t *shape, ab_tensor **tensor) {
    bool ordinary = memory == AB_MEMORY_HOST;
    AB_TRY(make(dtype, rank, shape, ordinary, tensor));
    return finish(ordinary ? AB_OK : allocate_on_device(device, memory, *tensor), AB_CALLER, tensor);
}

ab_status ab_tensor_create_on_stream(ab_stream stream, ab_memory memory, ab_dtype dtype, int rank,
                                     const int64_t *shape, ab_tensor **tensor) {
    bool ordinary = memory == AB_MEMORY_HOST;
    AB_TRY(make(dtype, rank, shape, ordinary, tensor));
    return finish(ordinary ? AB_OK : allocate_on_stream(stream, memory, *tensor), AB_CALLER, tensor);
}

ab_status ab_tensor_wrap(ab_dtype dtype, int rank, const int64_t *shape, void *data, ab_tensor **tensor) {
    AB_TRY(make(dtype, rank, shape, false, tensor));
    return finish(borrow(data, *tensor), AB_CALLER, tensor);
}

ab_status ab_tensor_wrap_on(ab_device *device, ab_dtype dtype, int rank, const int64_t *shape, void *data,
                            ab_tensor **tensor) {
    AB_TRY(make(dtype, rank, shape, false, tensor));
    return finish(borrow_on_device(device, data, *tensor), AB_CALLER, tensor);
}

ab_status ab_tensor_view(ab_tensor *base, size_t offset, ab_dtype dtype, int rank, const int64_t *shape,
                         ab_tensor **tensor) {
    AB_TRY(make(dtype, rank, shape, false, tensor));
    return finish(share(base, offset, *tensor), AB_CALLER, tensor);
}

void ab_tensor_retain(ab_tensor *tensor) {
    ab_ref_retain(&tensor->ref);
}

void ab_tensor_release(ab_tensor *tensor) {
    if (!tensor || !ab_ref_release(&tensor->ref))
        return;
    ab_untrack(&tensor->tracked);
    if (tensor->base)
        ab_tensor_release(tensor->base);
    else if (is_borrowed_on_device(tensor))
        ab_device_release(tensor->device);
    else
        ab_block_free(tensor->block);
    ab_free(tensor);
}

static void release_from_scope(void *tensor) {
    ab_tensor_release(tensor);
}

ab_status ab_scope_add_tensor(ab_tensor *tensor) {
    return ab_scope_add_from(AB_CALLER, release_from_scope, tensor);
}

static ab_status check_cached(const ab_tensor *tensor) {
    AB_TRY(AB_CHECK_GIVEN(tensor));
    if (tensor->memory == AB_MEMORY_HOST)
        return AB_FAIL(AB_INVALID_ARGUMENT, "the tensor is in ordinary memory, not pinned or on the device");
    return AB_OK;
}

ab_status ab_tensor_record_stream(ab_tensor *tensor, ab_stream stream) {
    AB_TRY(check_cached(tensor));
    if (is_borrowed_on_device(tensor))
        return AB_FAIL(AB_INVALID_ARGUMENT, "the tensor wraps memory that is not the allocator's");
    return ab_block_record_stream(tensor->block, stream);
}

ab_status ab_tensor_record_native(ab_tensor *tensor, void *native) {
    AB_TRY(AB_CHECK_GIVEN(tensor));
    if (tensor->memory != AB_MEMORY_DEVICE || is_borrowed_on_device(tensor))
        return AB_FAIL(AB_INVALID_ARGUMENT, "the tensor is not in device memory of the allocator's");
    ab_device *device = tensor->device;
    AB_TRY(ab_device_check(device));
    AB_TRY(ab_check_has_natives(device));
    for (ab_stream_state *state = ab_newest_stream_state(device); state; state = state->older)
        if (state->backend_stream && device->backend->stream_native(state->backend_stream) == native)
            return ab_block_record_use(tensor->block, state);
    return ab_block_record_foreign_use(tensor->block);
}

ab_status ab_tensor_record_use(const ab_tensor *tensor, ab_stream_state *state) {
    AB_TRY(check_cached(tensor));
    if (!is_borrowed_on_device(tensor))
        return ab_block_record_use(tensor->block, state);
    if (tensor->device != state->device)
        return AB_FAIL(AB_INVALID_ARGUMENT, "the memory belongs to another device than the stream does");
    return AB_OK; // wrapped memory is kept alive by its owner
}

ab_dtype ab_tensor_dtype(const ab_tensor *tensor) {
    return tensor->dtype;
}

int ab_tensor_rank(const ab_tensor *tensor) {
    return tensor->rank;
}

const int64_t *ab_tensor_shape(const ab_tensor *tensor) {
    return tensor->shape;
}

size_t ab_tensor_bytes(const ab_tensor *tensor) {
    return tensor->bytes;
}

ab_memory ab_tensor_memory(const ab_tensor *tensor) {
    return tensor->memory;
}

ab_device *ab_tensor_device(const ab_tensor *tensor) {
    return tensor->device;
}

void *ab_tensor_data(const ab_tensor *tensor) {
    return ab_place_address(tensor->place);
}
