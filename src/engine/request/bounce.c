#include "engine/request/bounce.h"

#include <string.h>

#include "base/streaming_copy.h"

// Below the first, a copy takes less time than getting a buffer for it. The second bounds the pinned memory
// that each caller leaves in the cache.
enum { LEAST_BYTES = 32 << 10, MOST_BYTES = 2 << 20 };

static bool is_worth_bouncing(const ab_request *request, size_t port) {
    const ab_device *device = request->instance->device;
    const ab_tensor *tensor = request->ports[port].tensor;
    const ab_packing *packing = ab_request_compiled(request)->graph->packing;
    bool may_be_padded = request->is_padded || (packing && packing->ports[port].form == AB_PORT_PADDED);
    return tensor && tensor->bytes >= LEAST_BYTES && tensor->bytes <= MOST_BYTES &&
           tensor->device != device && !device->info.unified_memory && !may_be_padded &&
           ab_port_has_rows(ab_request_compiled(request), port);
}

// Its size is a power of two, because the allocator keeps the most blocks ever used of each size.
static bool add_bounce(ab_request *request, size_t port) {
    if (!is_worth_bouncing(request, port))
        return false;
    ab_port_io *io = &request->ports[port];
    int64_t size = LEAST_BYTES;
    while ((size_t)size < io->tensor->bytes)
        size *= 2;
    return ab_tensor_create_on(request->instance->device, AB_MEMORY_PINNED, AB_UINT8, 1, &size,
                               &io->bounce) == AB_OK;
}

// Among few callers, each one's latency sets the rate. Among many the bus does, and then streaming pays.
void ab_bounce_inputs(ab_request *request, int waiting_callers) {
    enum { MANY_CALLERS = 8 };
    for (size_t port = 0; port < request->input_count; port++) {
        const ab_port_io *io = &request->ports[port];
        if (!add_bounce(request, port))
            continue;
        if (waiting_callers >= MANY_CALLERS)
            ab_streaming_copy(io->bounce->place.host, io->tensor->place.host, io->tensor->bytes);
        else
            memcpy(io->bounce->place.host, io->tensor->place.host, io->tensor->bytes);
    }
}

bool ab_bounce_outputs(ab_request *request) {
    bool any = false;
    for (size_t port = request->input_count; port < request->port_count; port++)
        any |= add_bounce(request, port);
    return any;
}

void ab_fetch_outputs(ab_request *request) {
    for (size_t port = request->input_count; port < request->port_count; port++) {
        const ab_port_io *io = &request->ports[port];
        if (io->bounce)
            memcpy(io->tensor->place.host, io->bounce->place.host, io->tensor->bytes);
    }
    ab_release_bounces(request);
}

void ab_release_bounces(ab_request *request) {
    for (size_t port = 0; port < request->port_count; port++) {
        ab_tensor_release(request->ports[port].bounce);
        request->ports[port].bounce = NULL;
    }
}
