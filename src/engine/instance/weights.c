#include "engine/instance/weights.h"

#include "base/alloc.h"
#include "base/checked.h"
#include "base/interrupt.h"
#include "base/parallel.h"
#include "device/memory/copier.h"
#include "device/memory/reserve.h"

enum { BYTES_PER_THREAD = 32 << 20 };

static size_t packed_size(void *context, const ab_primitive *primitive, int input, const ab_layout *layout) {
    const ab_device *device = context;
    return device->backend->packed_size(device->driver, primitive, input, layout);
}

static void pack(void *context, const ab_primitive *primitive, int input, const ab_layout *layout,
                 const void *data, void *packed) {
    const ab_device *device = context;
    device->backend->pack(device->driver, primitive, input, layout, data, packed);
}

static ab_packer packer_of(ab_device *device) {
    return (ab_packer){device, packed_size, pack};
}

static ab_status upload_piece(void *context, size_t piece) {
    AB_TRY(ab_interrupt_poll());
    const ab_device_weights *weights = context;
    ab_packer packer = packer_of(weights->device);
    ab_extent extent = ab_weights_piece(weights->layout, piece);
    ab_transfer upload = {.to = ab_buffer_place(&weights->memory, extent.offset), .bytes = extent.bytes};
    if (upload.bytes == 0)
        return AB_OK;
    if (upload.to.host)
        return ab_weights_write(weights->layout, &packer, piece, upload.to.host);
    upload.from.host = ab_alloc_aligned(upload.bytes);
    if (!upload.from.host)
        return AB_FAIL_NO_MEMORY();
    ab_status status = ab_weights_write(weights->layout, &packer, piece, upload.from.host);
    if (status == AB_OK)
        status = ab_device_copy(weights->device, &upload);
    ab_free(upload.from.host);
    return status;
}

static ab_status create_memory(ab_device_weights *weights, size_t bytes) {
    ab_device *device = weights->device;
    if (!device->backend->buffer_create_in_parts || bytes <= device->info.largest_buffer)
        return ab_device_buffer_create(device, AB_MEMORY_DEVICE, bytes, &weights->memory);
    size_t *part_ends = AB_NEW_ARRAY(size_t, ab_weights_piece_count(weights->layout));
    if (!part_ends)
        return AB_FAIL_NO_MEMORY();
    ab_weights_cut(weights->layout, device->info.largest_buffer, part_ends);
    ab_status status = ab_device_buffer_create_in_parts(device, bytes, part_ends, &weights->memory);
    ab_free(part_ends);
    return status;
}

ab_status ab_device_weights_upload(ab_device_weights *weights, const ab_compiled *compiled, bool for_host) {
    if (compiled->function.run) { // its back end only reads this, and a buffer of no size is never freed
        weights->memory.host = (void *)&compiled->function;
        return AB_OK;
    }
    ab_packer packer = packer_of(weights->device);
    AB_TRY((for_host ? ab_weights_create_for_host : ab_weights_create)(compiled->graph, &packer,
                                                                       &weights->layout));
    size_t bytes = ab_weights_bytes(weights->layout);
    ab_status status = create_memory(weights, bytes);
    if (status != AB_OK)
        return AB_FAIL_WITHIN(status, "placing the weights");
    // In host memory most of the time goes to faulting in pages, which the device's cores can share.
    int cores = weights->memory.host ? weights->device->info.lanes : 1;
    int threads = (int)ab_min(cores, (int64_t)(bytes / BYTES_PER_THREAD));
    return ab_parallel_for(ab_weights_piece_count(weights->layout), threads, upload_piece, weights);
}

ab_status ab_device_weights_select(ab_device_weights *weights, const ab_device_weights *whole,
                                   const ab_compiled *selection) {
    ab_packer packer = packer_of(weights->device);
    weights->memory = whole->memory;
    weights->borrows_memory = true;
    return ab_weights_select(whole->layout, selection->graph, &packer, &weights->layout);
}

void ab_device_weights_destroy(ab_device_weights *weights) {
    if (weights->device && !weights->borrows_memory)
        ab_device_buffer_destroy(weights->device, AB_MEMORY_DEVICE, &weights->memory);
    ab_weights_destroy(weights->layout);
}
