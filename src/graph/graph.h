// The intermediate representation: a list of nodes in execution order, each of which defines one value.
//
// Values are logical, row-major tensors with symbolic shapes. Views (reshape, transpose, slice, expand) move
// no data: binding turns them into strides, and copies only where a consumer cannot take the result. A graph
// is built and rewritten by one thread. After that it is only read.
#ifndef AB_GRAPH_GRAPH_H
#define AB_GRAPH_GRAPH_H

#include "base/arena.h"
#include "base/array.h"
#include "base/list.h"
#include "graph/sym.h"
#include "os/system.h"
#include "primitives/step.h"

typedef struct ab_shape {
    int rank;
    ab_sym dims[AB_MAX_RANK];
} ab_shape;

typedef struct ab_node ab_node;

// A graph input, a constant, or a node's result.
typedef struct ab_value {
    int32_t id; // below `graph->value_count`: an index for a pass's own tables
    ab_dtype dtype;
    ab_shape shape;
    ab_node *producer;      // NULL for an input or a constant
    const void *data;       // a constant's dense elements, often inside the mapped file, at any alignment
    const ab_sym *elements; // a small integer or bool tensor's elements, where they are known symbolically
} ab_value;

typedef enum ab_node_kind {
    // Operands are as in primitive.h, but for two things that binding spells out. The inputs of an
    // elementwise program, a product's leading dims and addend, a mask, a residual and indices broadcast by
    // NumPy's rule. And a product's A keeps its leading axes when B has rank 2.
    AB_NODE_PRIMITIVE,
    AB_NODE_RESHAPE,   // to the output's shape
    AB_NODE_TRANSPOSE, // output axis i is input axis permutation[i]
    AB_NODE_SLICE,     // along axis i, output position p is input position starts[i] + p * steps[i]
    AB_NODE_EXPAND,    // broadcasts to the output's shape
    AB_NODE_CONCAT,    // joins any number of inputs along `axis`
    AB_NODE_IF,        // the result of regions[0] if the size `condition` is not 0, else of regions[1]
} ab_node_kind;

// Nodes in execution order. A nested region may read the values of those around it.
typedef struct ab_region {
    ab_list nodes;
    ab_value **results;
    size_t result_count;
} ab_region;

struct ab_node {
    ab_list link; // in its region
    ab_node_kind kind;
    const char *name;  // of the node in the file that it came from, for messages
    ab_value **inputs; // NULL for an optional input that is absent
    size_t input_count;
    ab_value *output;
    ab_region *regions;
    size_t region_count;
    int segment; // see segments.h
    union {
        ab_primitive primitive;
        int permutation[AB_MAX_RANK];
        struct {
            ab_sym starts[AB_MAX_RANK];
            int64_t steps[AB_MAX_RANK];
        } slice;
        int axis;
        ab_sym condition;
    };
};

// Something that building took to be true of the inputs' sizes, and that binding checks: `a` equals `b`, or
// else is 1 if `or_one`. Kept apart from the nodes so that it outlives any rewrite.
typedef struct ab_requirement {
    ab_sym a, b;
    bool or_one;
    const char *node_name;
} ab_requirement;

// Sizes that depend on data: once a small int64 tensor has been computed, its elements give their values to
// consecutive symbols.
typedef struct ab_measurement {
    ab_value *value;
    size_t first_symbol, count;
    bool may_be_negative;
    const char *node_name; // the one that asked for them
    int segment;           // after which they are known
} ab_measurement;

typedef struct ab_graph_port {
    const char *name;
    ab_value *value;
} ab_graph_port;

typedef struct ab_graph {
    ab_arena arena;     // nodes, values and names
    ab_arena constants; // the elements of constants that are not in a file
    ab_syms *syms;
    ab_evaluator *evaluate;
    // The device's, for a lowering that has a second form; see backend.h. NULL supports everything.
    bool (*supports)(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths);
    ab_region body;                 // its results are `outputs`, so `body.results` is unused
    AB_ARRAY(ab_graph_port) inputs; // each dim is a constant or a plain symbol
    AB_ARRAY(ab_graph_port) outputs;
    AB_ARRAY(ab_requirement) requirements;
    AB_ARRAY(ab_measurement) measurements;
    AB_ARRAY(const ab_value *) handovers; // the values that one segment makes for a later one, in order
    int last_segment;
    AB_ARRAY(ab_mapping) files; // what constants point into
    int32_t value_count;
    size_t source_node_count; // nodes in the file, for the report
} ab_graph;

ab_status ab_graph_create(ab_evaluator *evaluate, ab_graph **graph);
void ab_graph_destroy(ab_graph *graph);

// Unmaps the files and frees the constants' elements, once the weights have been placed. A constant's `data`
// then still tells that it is one, but may not be read.
void ab_graph_drop_constants(ab_graph *graph);

// Checks what passes and binding rely on: order, types, shapes and operand counts. AB_INTERNAL names the
// node.
ab_status ab_graph_verify(const ab_graph *graph);
// A line for each node.
void ab_graph_print(const ab_graph *graph, ab_text *text);

#endif
