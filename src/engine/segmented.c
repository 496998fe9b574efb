// Each segment has a buffer of its own for what it hands over, so that it can grow to sizes which have only
// just been read while the earlier ones keep what they hold.
#include "engine/segmented.h"

#include <string.h>

#include "base/checked.h"
#include "engine/model.h"
#include "graph/bind_views.h"
#include "graph/segments.h"

static size_t measurement_bytes(const ab_measurement *measurement) {
    return ab_align(measurement->count * sizeof(int64_t), AB_SLOT_ALIGNMENT);
}

// Clears the slots, and points those of the measurements at memory that the host can read.
static ab_status prepare(ab_lane *lane, const ab_graph *graph) {
    size_t bytes = 0, slot_count = ab_graph_slot_count(graph);
    for (size_t i = 0; i < graph->measurements.count; i++)
        bytes += measurement_bytes(&graph->measurements.items[i]);
    AB_TRY(ab_lane_reserve(lane, AB_MEMORY_PINNED, bytes, &lane->sizes));
    while (lane->handovers.count < (size_t)graph->last_segment)
        AB_TRY(AB_ARRAY_PUSH(&lane->handovers, (ab_buffer){0}));
    AB_TRY(AB_ARRAY_RESERVE(&lane->slots, slot_count));
    memset(lane->slots.items, 0, slot_count * sizeof(ab_place));
    for (size_t i = 0, offset = 0; i < graph->measurements.count; i++) {
        lane->slots.items[ab_measurement_slot(graph, i)] = ab_buffer_place(&lane->sizes, offset);
        offset += measurement_bytes(&graph->measurements.items[i]);
    }
    return AB_OK;
}

// Points the slots of a segment's handovers into `buffer`, and says how large that must be.
static ab_status lay_out_handovers(ab_lane *lane, const ab_request *request, int segment,
                                   const ab_buffer *buffer, size_t *bytes) {
    const ab_graph *graph = request->model->graph;
    *bytes = 0;
    for (size_t i = 0; i < graph->handovers.count; i++) {
        const ab_value *value = graph->handovers.items[i];
        if (value->producer->segment != segment)
            continue;
        ab_layout layout;
        ab_status status = ab_sizes_layout((ab_sizes){graph->syms, request->symbols}, value, &layout);
        if (status != AB_OK)
            return AB_FAIL_WITHIN(status, "node '%s'", value->producer->name);
        lane->slots.items[ab_handover_slot(graph, i)] = ab_buffer_place(buffer, *bytes);
        *bytes +=
            ab_align((size_t)ab_layout_elements(&layout) * ab_dtype_size(layout.dtype), AB_SLOT_ALIGNMENT);
        if (*bytes > AB_MAX_TENSOR_BYTES)
            return AB_FAIL(AB_OUT_OF_MEMORY, "the values between segments need more than %lld bytes",
                           (long long)AB_MAX_TENSOR_BYTES);
    }
    return AB_OK;
}

static ab_status make_room_for_handovers(ab_lane *lane, const ab_request *request, int segment) {
    ab_buffer *buffer = &lane->handovers.items[segment];
    size_t bytes;
    AB_TRY(lay_out_handovers(lane, request, segment, &(ab_buffer){0}, &bytes));
    // Never empty, so that every slot has an address.
    AB_TRY(ab_lane_reserve(lane, AB_MEMORY_DEVICE, bytes + 1, buffer));
    return lay_out_handovers(lane, request, segment, buffer, &bytes);
}

static ab_status read_sizes(const ab_lane *lane, ab_request *request, int segment) {
    const ab_graph *graph = request->model->graph;
    for (size_t i = 0; i < graph->measurements.count; i++)
        if (graph->measurements.items[i].segment == segment)
            AB_TRY(ab_measurement_read(&graph->measurements.items[i],
                                       lane->slots.items[ab_measurement_slot(graph, i)].host,
                                       request->symbols));
    return ab_graph_check_sizes(graph, request->symbols);
}

ab_status ab_run_segments(ab_lane *lane, ab_request *request, ab_lane_report *report) {
    const ab_graph *graph = request->model->graph;
    const ab_batch batch = {&request, 1};
    ab_graph_forget_sizes(graph, request->symbols);
    AB_TRY(prepare(lane, graph));
    int64_t begin = 0;
    for (int segment = 0; segment < graph->last_segment; segment++) {
        AB_TRY(make_room_for_handovers(lane, request, segment));
        AB_TRY(ab_lane_launch(lane, batch, report));
        if (request->outcome.status != AB_OK) // a bad index
            return AB_OK;
        AB_TRY(read_sizes(lane, request, segment));
        begin = segment == 0 ? report->interval.begin : begin;
    }
    AB_TRY(ab_request_complete_outputs(request));
    AB_TRY(ab_lane_launch(lane, batch, report));
    report->interval.begin = begin;
    return AB_OK;
}
