// The parts of an ONNX file that matter for running it. Tensors' elements stay in the file.
#ifndef AB_ONNX_READER_MESSAGES_H
#define AB_ONNX_READER_MESSAGES_H

#include <abreast/model.h>

#include "base/arena.h"
#include "base/status.h"
#include "onnx/reader/wire.h"

// Strings are never NULL; an absent one is empty.
typedef struct ab_onnx_names {
    const char **items;
    size_t count;
} ab_onnx_names;

typedef struct ab_onnx_tensor {
    const char *name;
    ab_bytes message;
} ab_onnx_tensor;

// A graph's input or output.
typedef struct ab_onnx_port {
    const char *name;
    bool is_tensor, has_shape;
    int64_t element_type;
    size_t rank; // may be past the limit
    struct ab_onnx_dim {
        int64_t size; // negative if dynamic
        const char *name;
    } dims[AB_MAX_RANK];
} ab_onnx_port;

// The numbers are ONNX's.
typedef enum ab_attribute_type {
    AB_ATTRIBUTE_FLOAT = 1,
    AB_ATTRIBUTE_INT = 2,
    AB_ATTRIBUTE_STRING = 3,
    AB_ATTRIBUTE_TENSOR = 4,
    AB_ATTRIBUTE_GRAPH = 5,
    AB_ATTRIBUTE_FLOATS = 6,
    AB_ATTRIBUTE_INTS = 7,
    AB_ATTRIBUTE_STRINGS = 8,
} ab_attribute_type;

typedef struct ab_onnx_attribute {
    const char *name;
    const char *reference; // inside a function: the name of the call's attribute that gives the value
    int64_t type;
    bool read; // set by the operator's lowering; an unread attribute is refused
    float real;
    int64_t integer;
    ab_bytes bytes; // a string or a tensor
    struct ab_onnx_graph *graph;
    const void *items; // floats, int64s or pointers to strings
    size_t count;
} ab_onnx_attribute;

typedef struct ab_onnx_node {
    const char *name, *op_type;
    const char *domain;   // empty for ONNX's own
    const char *overload; // tells functions of one name apart
    ab_onnx_names inputs, outputs;
    ab_onnx_attribute *attributes;
    size_t attribute_count;
} ab_onnx_node;

typedef struct ab_onnx_graph {
    ab_onnx_node *nodes;
    ab_onnx_tensor *initializers;
    ab_onnx_port *inputs, *outputs;
    size_t node_count, initializer_count, input_count, output_count;
} ab_onnx_graph;

typedef struct ab_onnx_function {
    ab_onnx_node head; // what a call looks like; its attributes are the defaults
    int64_t opset;     // 0 if it names none
    ab_onnx_graph body;
} ab_onnx_function;

typedef struct ab_onnx_model {
    int64_t ir_version;
    int64_t opset; // of ONNX's own operators; 0 if it uses none
    ab_onnx_graph *graph;
    ab_onnx_function *functions;
    size_t function_count;
} ab_onnx_model;

// The model lives in `arena`, and points into `file`. If the file is something else, the error says what.
ab_status ab_onnx_decode(ab_bytes file, ab_arena *arena, ab_onnx_model *model);

// For a file that has been decoded. The result lives in `arena`, and does not point into `file`.
ab_status ab_onnx_decode_metadata(ab_bytes file, ab_arena *arena, ab_metadata *metadata);

// If the file has a format that is often mistaken for ONNX, this returns a message that names it and says
// what to do. Otherwise it returns NULL.
const char *ab_onnx_sniff_format(ab_bytes file);
const char *ab_onnx_identify_lfs_pointer(ab_bytes file);

#endif
