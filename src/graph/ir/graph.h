// The intermediate representation: a list of nodes in execution order, each of which defines one value.
//
// Values are logical, row-major tensors with symbolic shapes. Views (reshape, transpose, slice, expand) move
// no data: binding turns them into strides, and copies only where a consumer cannot take the result. A graph
// is built and rewritten by one thread. After that it is only read.
#ifndef AB_GRAPH_IR_GRAPH_H
#define AB_GRAPH_IR_GRAPH_H

#include <abreast/model.h>

#include "base/arena.h"
#include "base/array.h"
#include "base/list.h"
#include "graph/sym/sym.h"
#include "os/system.h"
#include "primitives/descriptor.h"
#include "primitives/step.h"

typedef struct ab_shape {
    int rank;
    ab_sym dims[AB_MAX_RANK];
} ab_shape;

typedef struct ab_node ab_node;
typedef struct ab_loop ab_loop;
typedef struct ab_packing ab_packing;
typedef struct ab_decoder ab_decoder;

// An SSA value: a graph input, a constant, a loop's variable, or a node's result.
typedef struct ab_value {
    int32_t id; // below `graph->value_count`: an index for a pass's own tables
    ab_dtype dtype;
    ab_shape shape;
    ab_node *producer;      // NULL unless it is a node's result
    const void *data;       // a constant's dense elements, often inside the mapped file, at any alignment
    const ab_sym *elements; // a small integer or bool tensor's elements, where they are known symbolically
} ab_value;

typedef enum ab_node_kind {
    // Its operands are as in primitive.h, with two differences that binding removes. Inputs may broadcast, as
    // descriptor.h says. And a matmul's A keeps its leading axes when B has rank 2.
    AB_NODE_PRIMITIVE,
    AB_NODE_RESHAPE,   // to the output's shape
    AB_NODE_TRANSPOSE, // output axis i is input axis permutation[i]
    AB_NODE_SLICE,     // along axis i, output position p is input position starts[i] + p * steps[i]
    AB_NODE_EXPAND,    // broadcasts to the output's shape
    AB_NODE_CONCAT,    // concatenates any number of inputs along `axis`
    // The result of regions[0] if the size `condition` is not 0, else of regions[1]. Branches with several
    // results become one If that holds their nodes, and one more for each result. Those take the holder's
    // output as their only input, and their regions may read the values of the holder's same region.
    AB_NODE_IF,
    // It repeats regions[0]; see ab_loop. Its output is never read, and it is never inside an If. Its inputs
    // are the initial states, followed by the earlier results that the body captures. Listing those gives
    // each a second use, which keeps passes from fusing their work into the body.
    AB_NODE_LOOP,
} ab_node_kind;

// Where a node may run. The host's CPU is the fallback for a primitive that the device lacks.
typedef enum ab_side { AB_DEVICE_ONLY, AB_HOST_ONLY, AB_EITHER_SIDE } ab_side;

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
    ab_side side; // set by the last pass
    int segment;  // the one that runs it; see segments.h
    // Set by partitioning: it is a constant expression, or a view of one, so no live-out carries it.
    bool of_weights;
    union {
        ab_primitive primitive;
        int permutation[AB_MAX_RANK];
        struct {
            ab_sym starts[AB_MAX_RANK];
            int64_t steps[AB_MAX_RANK];
        } slice;
        int axis;
        ab_sym condition;
        ab_loop *loop;
    };
};

// The limit on the iterations of all the loops of one request, not counting the first of each loop. The
// fuzzers' build sets a lower one.
#ifndef AB_MAX_LOOP_ITERATIONS
#define AB_MAX_LOOP_ITERATIONS (1 << 20)
#endif

// A loop that the host drives, one iteration at a time. The body's results are the next states (ONNX's
// loop-carried dependencies), followed by one entry for each list (ONNX's scan outputs). A state's variable
// holds the value with which an iteration starts, and after the loop its final value. A list's variable is
// read only after the loop, and has the entries stacked along its first axis.
struct ab_loop {
    const ab_node *node;
    const ab_loop *outer; // NULL unless it is in another's body
    ab_region body;
    ab_value *iteration;  // the iteration's number: an int64 scalar that counts from 0
    ab_value **variables; // one for each of the body's results
    size_t state_count;
    ab_sym max_iterations;  // known before the loop starts, and not negative
    ab_sym condition;       // known at the end of each iteration; 0 ends the loop
    ab_sym iteration_count; // how many iterations ran; known after the loop
    // The loop owns three consecutive ranges of symbols, which these four numbers bound: the dims of states
    // that change between iterations, the data-dependent dims of the body, and the dims of lists that are
    // known only after the loop.
    size_t first_symbol, first_body_symbol, end_body_symbol, end_symbol;
    int last_segment;      // of the body
    int32_t *result_slots; // the slots in which `last_segment` stores the body's results
};

// A shape guard is an assumption about dynamic sizes that was made while building, and that is checked for
// each request: `a` equals `b`, or else is 1 if `or_one`. Guards are kept apart from the nodes, so that they
// survive any rewrite.
typedef struct ab_shape_guard {
    ab_sym a, b;
    bool or_one;
    const char *node_name;
    const ab_loop *within; // the loop in whose iterations it is checked, or NULL
    ab_sym slack;          // if not AB_SYM_ZERO, the guard is equivalent to slack >= 0
    // If not AB_SYM_ZERO, the guard refuses a 0 in Reshape's target that would copy the input's dim `a`, and
    // `b` is 0. It applies only where this size is 0, so it says nothing about the usual sizes.
    ab_sym unless;
} ab_shape_guard;

// Data-dependent dims are sizes that only running the model can tell, such as the length of NonZero's result.
// Once the small int64 tensor `value` has been computed, the host reads it back, and its elements become the
// values of `count` consecutive symbols.
typedef struct ab_data_dependent_dims {
    ab_value *value;
    size_t first_symbol, count;
    bool may_be_negative;
    bool are_conditions;   // each is 0 or 1
    const char *node_name; // of the node that needs them, for messages
    const ab_loop *within; // the loop that reads them back in every iteration, or NULL
    int segment;           // they are read back when this segment has run
} ab_data_dependent_dims;

// The data-dependent dims that the host computes from a request's inputs before it is launched, rather than
// reading them back; see lower/specialize.h. All of it lives in the graph's arena.
typedef struct ab_specialization {
    ab_data_dependent_dims *dims; // their values are no longer a part of the graph
    size_t count;
    // By input port: the value through which the dims read that input, or NULL if none of them does.
    const ab_value **inputs;
    // A size may be new in every request, and each needs a new plan. So if there is heavy work that does not
    // depend on the sizes, it forms a first segment that does not know them, and whose plan serves them all.
    bool defers_sizes;
} ab_specialization;

// A part of the graph that is bound and launched as a unit; see segments.h.
typedef struct ab_segment {
    const ab_loop *within; // the loop whose body it is a part of, or NULL
    const ab_loop *starts; // the loop that comes next, whose first states it writes; or NULL
    bool on_host;
    bool is_last; // of the graph, whose outputs it writes, or of a body, whose results it writes
} ab_segment;

// A live-out is a value that a later segment reads. This says how it gets there.
typedef struct ab_live_out {
    int32_t slot; // 0 if the value is not live-out
    bool to_host; // a segment that reads it runs on the host
} ab_live_out;

// The type of a back end's `supports`; see backend.h.
typedef bool ab_support(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths);

typedef struct ab_graph_port {
    const char *name;
    ab_value *value;
    const struct ab_labels *labels; // of a classifier's output, in the graph's arena; else NULL
} ab_graph_port;

// Ports as the file declares them, in the graph's arena.
typedef struct ab_declared_ports {
    ab_port *ports; // the inputs, then the outputs, and then the inputs that have initializers
    size_t input_count, output_count, overridable_count;
} ab_declared_ports;

typedef struct ab_graph {
    ab_arena arena;     // nodes, values and names
    ab_arena constants; // the elements of constants that are not in a file
    ab_syms *syms;
    ab_evaluator *evaluate;
    ab_support *supports; // the device's, for operators that have two lowerings; NULL supports everything
    ab_support *host_supports;      // NULL if there is no CPU fallback
    ab_region body;                 // its results are `outputs`, so `body.results` is unused
    AB_ARRAY(ab_graph_port) inputs; // each dim is a constant or a plain symbol
    // NULL, or the shapes that the file gives its inputs, if axes that must be equal now share a symbol.
    const ab_shape *declared_shapes;
    bool has_request_axis; // every port has a first axis that callers do not see; see passes/vmap.h
    // The last of the inputs, or NULL: a uint64 scalar behind the random operators that have no seed of their
    // own. Callers do not see it. The engine draws one for each request.
    ab_value *seed;
    bool is_reproducible; // if set before importing, random operators get a fixed seed instead
    AB_ARRAY(ab_graph_port) outputs;
    ab_declared_ports declared;
    AB_ARRAY(ab_shape_guard) shape_guards;
    AB_ARRAY(ab_data_dependent_dims) data_dependent_dims;
    ab_specialization specialization;
    AB_ARRAY(ab_loop *) loops;
    AB_ARRAY(ab_segment) segments;
    ab_live_out *live_outs; // by value id; NULL unless the graph is partitioned
    size_t live_out_slot_count;
    const ab_packing *packing;    // a second body, for rows of different lengths (packing.h); or NULL
    const char *packing_obstacle; // why there is none, if the graph has a length
    const ab_decoder *decoder;    // a second form, for steps with a KV cache (decoder.h); or NULL
    const char *decoder_obstacle; // why there is none, if the graph has a state that grows
    ab_value *page_table; // in a decoder's token graph, an input in the slot after the ports; else NULL
    // The graphs that share this one's sizes, and are destroyed with it. `is_part` marks such a graph.
    AB_ARRAY(struct ab_graph *) parts;
    bool is_part;
    AB_ARRAY(ab_mapping) files; // what constants point into
    int32_t value_count;
    size_t source_node_count; // the file's nodes that its outputs need, for the report
    ab_metadata metadata;     // its strings are in `arena`
    // Not NULL if this is a selection of that graph's outputs. It then owns only its arena and `outputs`. Its
    // bodies are empty, since a list's nodes link to its head: walk those of `ab_graph_whole` instead.
    const struct ab_graph *whole;
} ab_graph;

ab_status ab_graph_create(ab_evaluator *evaluate, ab_graph **graph);
// A selection with no outputs yet, of a finished graph that must outlive it.
ab_status ab_graph_create_selection(const ab_graph *whole, ab_graph **graph);
// An empty graph that shares the sizes of `owner`, which destroys it.
ab_status ab_graph_create_part(ab_graph *owner, ab_graph **part);
void ab_graph_destroy(ab_graph *graph);

static inline const ab_graph *ab_graph_whole(const ab_graph *graph) {
    return graph->whole ? graph->whole : graph;
}

// Whether any size, or the number of a loop's iterations, is known only once a part of the graph has run.
static inline bool ab_graph_has_data_dependent_dims(const ab_graph *graph) {
    return graph->data_dependent_dims.count > 0 || graph->loops.count > 0;
}

// Drops all the nodes and ports of a graph whose building failed. What it says of its file stays.
void ab_graph_clear(ab_graph *graph);

// Unmaps the files and frees the constants' elements, once the weights have been placed. A constant's `data`
// then still tells that it is one, but may not be read.
void ab_graph_drop_constants(ab_graph *graph);

// Appends the graph as text, with a line for each node.
void ab_graph_print(const ab_graph *graph, ab_text *text);

#endif
