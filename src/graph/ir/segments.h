// Segments: a graph runs in parts wherever the host must step in. It does so to read back data-dependent
// dims, to run a primitive that the device lacks, and to repeat a loop's body. lower/partition.h makes them.
//
// A segment is bound and launched like a whole graph, on the device or on the host's CPU. Segments share only
// their slots: the ports, one slot for each ab_data_dependent_dims, and the slots of live-out values. They
// are numbered in the order in which they first run, so a body's segments follow the one that starts its
// loop. These always run on the device: the first segment, any that starts a loop, and the last of the graph
// and of each body.
#ifndef AB_GRAPH_IR_SEGMENTS_H
#define AB_GRAPH_IR_SEGMENTS_H

#include <assert.h>

#include "graph/ir/graph.h"

static inline bool ab_graph_is_partitioned(const ab_graph *graph) {
    return graph->segments.count > 0;
}

static inline size_t ab_graph_segment_count(const ab_graph *graph) {
    return ab_graph_is_partitioned(graph) ? graph->segments.count : 1;
}

static inline const ab_segment *ab_graph_segment(const ab_graph *graph, int number) {
    static const ab_segment whole = {.is_last = true};
    assert(number == 0 || (size_t)number < graph->segments.count);
    return ab_graph_is_partitioned(graph) ? &graph->segments.items[number] : &whole;
}

static inline bool ab_segment_writes_outputs(const ab_segment *segment) {
    return segment->is_last && !segment->within;
}

static inline size_t ab_data_dependent_dims_slot(const ab_graph *graph, size_t number) {
    return AB_SLOT_FIRST_IO + graph->inputs.count + ab_graph_whole(graph)->outputs.count + number;
}

// A graph that has a packed body or a page table has one slot after its ports, for that table, and no others.
static inline size_t ab_graph_slot_count(const ab_graph *graph) {
    return ab_data_dependent_dims_slot(graph, graph->data_dependent_dims.count) + graph->live_out_slot_count +
           (graph->packing || graph->page_table);
}

#endif
