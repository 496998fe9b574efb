// Segments: a graph with sizes that depend on data runs in parts, with the sizes read in between.
//
// Each node belongs to the first segment in which its inputs exist and its sizes are known. A segment is
// bound and launched like a whole graph. It shares nothing with the others but its slots: the ports, a slot
// for each value that is handed over, and one for each measurement. The last segment writes all the outputs.
#ifndef AB_GRAPH_SEGMENTS_H
#define AB_GRAPH_SEGMENTS_H

#include "graph/weights.h"

enum { AB_MAX_SEGMENTS = 256 };

// Gives each node and measurement its segment, and lists the handovers. An uncut graph is one segment.
ab_status ab_graph_cut(ab_graph *graph, const ab_weights *weights);

// Marks the symbols that depend on data as not known, as they are before the first segment.
void ab_graph_forget_sizes(const ab_graph *graph, int64_t *symbols);
// The first segment whose measurements are not known yet, or else the last.
int ab_graph_next_segment(const ab_graph *graph, const int64_t *symbols);
// Gives a measurement's symbols their values. AB_INVALID_ARGUMENT names the node if one is not a size.
ab_status ab_measurement_read(const ab_measurement *measurement, const int64_t *elements, int64_t *symbols);

static inline size_t ab_handover_slot(const ab_graph *graph, size_t number) {
    return AB_SLOT_FIRST_IO + graph->inputs.count + graph->outputs.count + number;
}

static inline size_t ab_measurement_slot(const ab_graph *graph, size_t number) {
    return ab_handover_slot(graph, graph->handovers.count) + number;
}

static inline size_t ab_graph_slot_count(const ab_graph *graph) {
    return ab_measurement_slot(graph, graph->measurements.count);
}

#endif
