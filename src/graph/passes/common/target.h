// What the passes know about the device that a graph is compiled for.
#ifndef AB_GRAPH_PASSES_COMMON_TARGET_H
#define AB_GRAPH_PASSES_COMMON_TARGET_H

#include "graph/ir/graph.h"

typedef struct ab_compile_target {
    const char *name;
    ab_support *supports;
    ab_dtype dtype; // the float type that the user asked for, or AB_DTYPE_NONE
    bool float8;    // large matmuls may have FP8 factors, and `dtype` is float16
} ab_compile_target;

#endif
