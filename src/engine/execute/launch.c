#include "engine/execute/launch.h"

#include <string.h>

#include "base/checked.h"
#include "engine/execute/faults.h"
#include "engine/execute/page_table.h"
#include "engine/execute/staging.h"
#include "engine/observe/trace.h"
#include "engine/request/tokens.h"
#include "graph/ir/segments.h"

enum { PAGE_BYTES = 4096 };

static bool is_on_host(const ab_plan *plan) {
    return ab_graph_segment(plan->compiled->graph, plan->segment)->on_host;
}

static size_t workspace_bytes(const ab_plan *plan, const ab_batch *batch) {
    return ab_runs_in_place(plan, batch) ? plan->ports_offset : plan->end_offset;
}

static size_t staging_bytes(const ab_plan *plan) {
    return ab_plan_device(plan)->info.unified_memory ? 0 : plan->end_offset - plan->ports_offset;
}

ab_footprint ab_launch_footprint(const ab_plan *plan, const ab_batch *batch) {
    size_t workspace = workspace_bytes(plan, batch);
    return is_on_host(plan) ? (ab_footprint){.host = workspace}
                            : (ab_footprint){.device = workspace, .host = staging_bytes(plan)};
}

static ab_buffer *workspace_of(ab_lane *lane, const ab_plan *plan) {
    return is_on_host(plan) ? &lane->host_memory : &lane->memory;
}

static ab_backend_stream *stream_of(const ab_lane *lane, const ab_plan *plan, const ab_batch *batch) {
    return is_on_host(plan) ? batch->requests[0]->instance->host_streams[lane->index] : lane->stream;
}

// No buffer is empty, so that every slot has an address.
static ab_status make_room(ab_lane *lane, const ab_plan *plan, const ab_batch *batch) {
    const ab_device *device = lane->device;
    if (!lane->stream)
        AB_TRY(device->backend->stream_create(device->driver, lane->is_spare, &lane->stream));
    AB_TRY(ab_lane_reserve(lane, is_on_host(plan) ? AB_MEMORY_PINNED : AB_MEMORY_DEVICE,
                           workspace_bytes(plan, batch) + 1, 0, workspace_of(lane, plan)));
    AB_TRY(ab_lane_reserve(lane, AB_MEMORY_PINNED,
                           ab_align(plan->flag_count * sizeof(uint32_t) + 1, PAGE_BYTES), 0, &lane->flags));
    return ab_lane_reserve(lane, AB_MEMORY_PINNED, staging_bytes(plan), 0, &lane->staging);
}

// Inputs that later segments read too are in segment buffers, and their slots point there already.
static void point_slots(ab_lane *lane, const ab_plan *plan, const ab_batch *batch) {
    const ab_compiled *compiled = plan->compiled;
    ab_place workspace = ab_buffer_place(workspace_of(lane, plan), 0);
    ab_plan_point_slots(plan, workspace, ab_buffer_place(&lane->flags, 0), lane->slots.items);
    bool in_place = ab_runs_in_place(plan, batch);
    for (size_t port = ab_graph_is_partitioned(compiled->graph) ? compiled->input_count : 0;
         port < plan->end_port + (plan->packing != NULL); port++)
        lane->slots.items[AB_SLOT_FIRST_IO + port] =
            in_place ? ab_place_in_tensor(batch, port)
                     : ab_place_advance(workspace, plan->ports[port].offset);
}

// An executable only saves time, so the launch goes on without one that cannot be made. There is none where
// the addresses change from launch to launch, as those of a loop's states and of a caller's tensors do.
static ab_executable *executable_for(ab_lane *lane, const ab_plan *plan, const ab_batch *batch, bool is_hot) {
    const ab_device *device = ab_plan_device(plan);
    if (!device->backend->executable_create || plan->compiled->graph->loops.count > 0 ||
        ab_runs_in_place(plan, batch))
        return NULL;
    ab_plan_use *use = &plan->lane_uses[lane->index];
    if (use->executable && use->addresses != lane->epoch) {
        device->backend->executable_destroy(device->driver, use->executable);
        use->executable = NULL;
    }
    if (!use->executable && (is_hot || use->launched)) {
        use->addresses = lane->epoch;
        if (device->backend->executable_create(device->driver, stream_of(lane, plan, batch), plan->program,
                                               lane->slots.items, lane->slots.count, true,
                                               &use->executable) != AB_OK)
            use->executable = NULL;
    }
    if (!use->launched) // the lanes' uses share a cache line
        use->launched = true;
    return use->executable;
}

ab_status ab_prepare_launch(ab_lane *lane, const ab_plan *plan, const ab_batch *batch) {
    AB_TRY(make_room(lane, plan, batch));
    if (plan->compiled->graph->page_table)
        AB_TRY(ab_place_page_table(lane, plan, 0));
    if (!ab_runs_in_place(plan, batch) && !ab_graph_is_partitioned(plan->compiled->graph)) {
        point_slots(lane, plan, batch);
        executable_for(lane, plan, batch, true);
    }
    return AB_OK;
}

bool ab_batch_is_wanted(const ab_batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        if (ab_request_is_wanted(batch->requests[i]))
            return true;
    return false;
}

static bool is_wanted(const void *batch) {
    return ab_batch_is_wanted(batch);
}

static ab_status launch_and_wait(ab_lane *lane, const ab_plan *plan, const ab_batch *batch,
                                 ab_interval *interval) {
    memset(lane->flags.host, 0, plan->flag_count * sizeof(uint32_t));
    ab_launch launch = {
        .program = plan->program,
        .executable = executable_for(lane, plan, batch, false),
        .slots = lane->slots.items,
        .slot_count = lane->slots.count,
        .uploads = lane->uploads.items,
        .upload_count = lane->uploads.count,
        .downloads = lane->downloads.items,
        .download_count = lane->downloads.count,
        .finished = interval,
        .is_wanted = is_wanted,
        .context = batch,
        .most_cores = (int64_t)batch->count * plan->compiled->options.threads_per_request,
    };
    const ab_device *device = ab_plan_device(plan);
    ab_status status = device->backend->launch(device->driver, stream_of(lane, plan, batch), &launch);
    lane->uploads.count = lane->downloads.count = 0;
    return status == AB_CANCELLED ? AB_FAIL_STOPPED() : status;
}

ab_status ab_launch_plan(ab_lane *lane, const ab_plan *plan, const ab_batch *batch, ab_interval *interval) {
    bool is_staged = !ab_runs_in_place(plan, batch);
    AB_TRY(make_room(lane, plan, batch));
    point_slots(lane, plan, batch);
    if (is_staged)
        AB_TRY(ab_stage_batch(lane, plan, batch));
    if (plan->compiled->graph->page_table)
        AB_TRY(ab_stage_page_table(lane, plan, batch));
    ab_time started = ab_trace_clock();
    AB_TRY(launch_and_wait(lane, plan, batch, interval));
    ab_trace_launch(lane->index, batch->requests[0]->instance, plan->rows, started, *interval);
    if (lane->observer)
        AB_TRY(lane->observer(lane->observer_context, plan, stream_of(lane, plan, batch), lane->slots.items,
                              lane->slots.count));
    if (is_staged)
        ab_unstage_batch(lane, plan, batch);
    for (size_t i = 0; plan->compiled->graph->page_table && i < batch->count; i++)
        AB_TRY(ab_tokens_deliver(batch->requests[i], batch->first_row + ab_batch_rows_of(batch, i)));
    return ab_attribute_faults(plan, lane->flags.host, batch);
}
