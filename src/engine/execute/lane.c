#include "engine/execute/lane.h"

#include <string.h>

#include "device/memory/copier.h"
#include "device/memory/reserve.h"

static void free_buffer(ab_lane *lane, ab_memory memory, ab_buffer *buffer) {
    lane->bytes -= buffer->size;
    ab_device_buffer_destroy(lane->device, memory, buffer);
}

// A buffer grows by half at least, where memory allows, so that slowly rising sizes move it only a few times.
ab_status ab_lane_reserve(ab_lane *lane, ab_memory memory, size_t size, size_t kept, ab_buffer *buffer) {
    if (size <= buffer->size)
        return AB_OK;
    assert(kept <= buffer->size);
    size_t generous = buffer->size + buffer->size / 2;
    lane->epoch += buffer != &lane->staging && buffer != &lane->page_table_mirror;
    if (kept == 0)
        free_buffer(lane, memory, buffer);
    ab_buffer larger;
    if (generous <= size || ab_device_buffer_create(lane->device, memory, generous, &larger) != AB_OK)
        AB_TRY(ab_device_buffer_create(lane->device, memory, size, &larger));
    ab_transfer move = {ab_buffer_place(buffer, 0), ab_buffer_place(&larger, 0), kept};
    ab_status status = kept > 0 ? ab_device_copy(lane->device, &move) : AB_OK;
    free_buffer(lane, memory, buffer);
    *buffer = larger;
    lane->bytes += larger.size;
    return status;
}

ab_status ab_lane_set_symbols(ab_lane *lane, const ab_request *request, int64_t rows) {
    const ab_compiled *compiled = ab_request_compiled(request);
    AB_TRY(AB_ARRAY_RESERVE(&lane->symbols, 2 * compiled->symbol_count + 1));
    memcpy(lane->symbols.items, request->symbols, compiled->symbol_count * sizeof *request->symbols);
    if (compiled->batching.proven)
        lane->symbols.items[compiled->batching.symbol] = ab_instance_bucket(request->instance, rows);
    return AB_OK;
}

size_t ab_lane_trim(ab_lane *lane) {
    size_t bytes = lane->bytes;
    free_buffer(lane, AB_MEMORY_DEVICE, &lane->memory);
    free_buffer(lane, AB_MEMORY_DEVICE, &lane->page_table);
    ab_buffer *pinned[] = {&lane->host_memory, &lane->flags, &lane->staging, &lane->sizes,
                           &lane->page_table_mirror};
    for (size_t i = 0; i < AB_COUNT_OF(pinned); i++)
        free_buffer(lane, AB_MEMORY_PINNED, pinned[i]);
    for (size_t slot = 0; slot < lane->segment_buffers.count; slot++) {
        ab_buffer *sides = lane->segment_buffers.items[slot].sides;
        free_buffer(lane, AB_MEMORY_PINNED, &sides[ab_memory_index(AB_MEMORY_PINNED)]);
        free_buffer(lane, AB_MEMORY_DEVICE, &sides[ab_memory_index(AB_MEMORY_DEVICE)]);
    }
    assert(lane->bytes == 0);
    return bytes;
}

void ab_lane_deinit(ab_lane *lane) {
    if (lane->stream)
        lane->device->backend->stream_destroy(lane->device->driver, lane->stream);
    ab_lane_trim(lane);
    ab_free(lane->segment_buffers.items);
    ab_free(lane->segment_values.items);
    ab_free(lane->symbols.items);
    ab_free(lane->slots.items);
    ab_free(lane->uploads.items);
    ab_free(lane->downloads.items);
}
