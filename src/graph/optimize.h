// Rewrites an imported graph into the few launches that a back end should run.
#ifndef AB_GRAPH_OPTIMIZE_H
#define AB_GRAPH_OPTIMIZE_H

#include "graph/graph.h"

typedef struct ab_target {
    const char *name;
    bool (*supports)(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths); // see backend.h
    ab_dtype dtype; // the float type that the user asked for, or AB_DTYPE_NONE
} ab_target;

// Afterwards the target supports every primitive, and the inputs and outputs are as they were. Half types
// that the target lacks run in float32.
ab_status ab_graph_optimize(ab_graph *graph, const ab_target *target);

#endif
