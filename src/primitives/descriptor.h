// One descriptor for each primitive: the facts that shape inference, common-subexpression elimination, batch
// analysis, weight packing and binding need. The table is in descriptor.c.
//
// To add a primitive:
//   1. Specify it in primitive.h, and list its parameters in AB_PRIMITIVE_PARAMETERS.
//   2. Describe it in descriptor.c. tests/graph/test_descriptors.c fails if the descriptor is incomplete.
//   3. Give it a shape rule in graph/build/infer_primitive.c. The compiler warns until it has one.
//
// A new parameter is hashed, compared and bound with no further change. It also stops descriptor.c from
// compiling, until its author has checked the rules that the compiler cannot.
#ifndef AB_PRIMITIVES_DESCRIPTOR_H
#define AB_PRIMITIVES_DESCRIPTOR_H

#include "primitives/primitive.h"

// What a back end may assume about an input's strides. Binding copies an input that does not comply.
typedef enum ab_access {
    AB_ACCESS_ANY,
    AB_ACCESS_DENSE_ROWS, // the last axis has stride 1, and the others may have any
    AB_ACCESS_DENSE,
} ab_access;

// The dims to which an input broadcasts in a graph, by NumPy's rule. Binding turns that into strides of 0.
typedef enum ab_broadcast {
    AB_BROADCAST_NONE,
    AB_BROADCAST_OUTPUT,
    AB_BROADCAST_BATCH_AXES, // the output's, except for the input's own last two, as in a batched matmul
    AB_BROADCAST_SCORES,     // attention's [B, H, S, T]
    AB_BROADCAST_UPDATES,    // those of a scatter's updates
} ab_broadcast;

typedef struct ab_input_descriptor {
    const char *name;
    ab_access access;
    ab_broadcast broadcast;
} ab_input_descriptor;

// The ranks of a graph node's operands, before any broadcasting. An absent input's is 0.
typedef struct ab_ranks {
    int inputs[AB_MAX_INPUTS], output;
} ab_ranks;

// An axis rule is what the proof of row independence knows about a primitive. It gives the output axis to
// which an input's axis maps: position p of that output axis reads only position p of the input's, and
// computes the same function for every p. If there is no such axis, it gives AB_AXIS_CONSUMED, which is
// always safe.
enum { AB_AXIS_CONSUMED = -1 };
typedef int ab_axis_rule(const ab_primitive *primitive, const ab_ranks *ranks, int input, int axis);

// A primitive with weights takes them as this input, which its back end may have packed.
enum { AB_PACKED_INPUT = 1 };

typedef struct ab_primitive_descriptor {
    const char *name;
    ab_input_descriptor inputs[AB_MAX_INPUTS]; // those past the last have no name
    ab_axis_rule *output_axis;
    const char *mixes_rows; // completes "node 'x' ...", for a node that consumes the batch axis
    int required_inputs;    // how many leading inputs must be present; the rest are optional
    ab_dtype output_dtype;  // AB_DTYPE_NONE if it is the first input's, or the parameters give it
    int weights_rank;       // the rank at which a constant AB_PACKED_INPUT is packed; 0 if it never is
    bool is_variadic;       // the last input stands for any number of inputs, none of which may be absent
    bool can_fault;         // it checks indices or lengths, and reports a bad one through ab_fault
    bool is_compute_bound;  // it is worth running in half precision, and worth a transfer to the device
} ab_primitive_descriptor;

const ab_primitive_descriptor *ab_primitive_describe(ab_primitive_kind kind);
int ab_primitive_max_inputs(ab_primitive_kind kind);
// `input` is below `ab_primitive_max_inputs`.
const ab_input_descriptor *ab_primitive_input(ab_primitive_kind kind, int input);

// All of a primitive's parameters as bytes, for hashing. They point into the primitive.
typedef struct ab_parameter_bytes {
    const void *data;
    size_t size;
} ab_parameter_bytes;
ab_parameter_bytes ab_primitive_parameters(const ab_primitive *primitive);

// Whether the kinds and all the parameters are the same, bit for bit.
bool ab_primitives_equal(const ab_primitive *a, const ab_primitive *b);
// Whether two primitives may share one packed copy of the same weights.
bool ab_primitives_pack_alike(const ab_primitive *a, const ab_primitive *b);

#endif
