// The state of one import. Failures are kept in the builder, as builder.h describes.
#ifndef AB_ONNX_IMPORTER_H
#define AB_ONNX_IMPORTER_H

#include <abreast/model.h>

#include "base/map.h"
#include "graph/build/builder.h"
#include "onnx/onnx.h"
#include "onnx/reader/messages.h"
#include "onnx/small_types.h"

enum { AB_OLDEST_OPSET = 7, AB_NEWEST_OPSET = 29 };

// One of the model's own functions.
typedef struct ab_import_function {
    const ab_onnx_function *source;
    enum { AB_UNCALLED, AB_MEASURING, AB_MEASURED } state;
    size_t node_count; // with its own calls inlined
    int depth;         // of those calls
} ab_import_function;

typedef struct ab_importer {
    ab_builder builder;
    ab_arena scratch; // freed when the import ends
    int opset;        // of the model, or of the function being lowered
    const char *path; // of the model; NULL if it is in memory
    ab_examples *examples;
    size_t input_symbol_count;     // the inputs' sizes are the first symbols
    ab_map external_files;         // location to ab_mapping
    ab_import_function *functions; // sorted by name
    size_t function_count;
    const ab_onnx_node *call, *defaults; // what attributes refer to inside a function; else NULL
    int64_t tabulated; // elements of the large tables that have been computed while building
    size_t nodes_left; // a rolled body is lowered several times, so nested ones could multiply without end
} ab_importer;

// Zeroed scratch memory, or NULL after any failure.
void *ab_import_alloc(ab_importer *importer, size_t count, size_t size);
// A copy that lives as long as the graph; empty after any failure.
const char *ab_import_name(ab_importer *importer, const char *name);

// Fails unless the opset is supported. `user` names what imports it.
void ab_import_check_opset(ab_importer *importer, int64_t opset, const char *user);

// Maps a file for as long as the graph's constants live. External data must lie beside `model_path`, which is
// NULL for the model itself.
ab_status ab_import_map_file(ab_graph *graph, const char *path, const char *model_path, ab_mapping *mapping);

// Fails, with the type's name, unless tensors of this ONNX type are supported.
ab_dtype ab_import_dtype(ab_importer *importer, int64_t element_type);
// A constant from a TensorProto.
ab_value *ab_import_tensor(ab_importer *importer, ab_bytes message);
// The same for a small type. For any other it gives NULL without failing.
ab_small_tensor ab_import_small_tensor(ab_importer *importer, ab_bytes message);
// Whether this input of the node may be of a small type. It may where the node only reads the numbers, or
// declares its result to be of that type.
bool ab_import_takes_small_type(const ab_onnx_node *node, size_t input);

// The size along one of an input's axes: a number, or the symbol for the axis's name.
ab_sym ab_import_dim(ab_builder *builder, const char *input, size_t axis, const struct ab_onnx_dim *dim);
// Records the model's ports in the graph, as the file declares them. Before IR version 4 every initializer
// had to be listed as an input, without being one, so this removes those from the model's inputs.
void ab_import_declare_ports(ab_importer *importer, ab_onnx_model *model);

// During the import, a sequence is represented by a value with no type. Such a value must never reach the
// builder.
static inline bool ab_import_is_sequence(const ab_value *value) {
    return value && value->dtype == AB_DTYPE_NONE;
}

// Strings and maps are represented by a tensor with labels, as `ab_labels` describes. During the import, a
// stand-in takes the place of that tensor, so that no operator can mistake its indices for numbers. A
// stand-in must never reach the builder either.
typedef struct ab_labelled {
    ab_value stand_in; // of the type AB_ONNX_STRING
    ab_value *tensor;
    const ab_labels *labels; // in the graph's arena
} ab_labelled;

enum { AB_ONNX_STRING = 8 }; // ONNX's number for that type

// NULL unless the value is a stand-in.
static inline const ab_labelled *ab_import_labelled(const ab_value *value) {
    return value && (int)value->dtype == AB_ONNX_STRING ? (const ab_labelled *)value : NULL;
}

// Makes a stand-in, or returns NULL after any failure.
ab_value *ab_import_label(ab_importer *importer, ab_value *tensor, const ab_labels *labels);
// Copies the labels into the graph's arena. It returns NULL on failure.
const ab_labels *ab_import_keep_labels(ab_importer *importer, ab_labels labels);
// Makes a stand-in for a constant that holds these strings, in order.
ab_value *ab_import_strings(ab_importer *importer, const char *const *strings, size_t count);
// As `ab_import_tensor`, but a tensor of strings gives a stand-in.
ab_value *ab_import_tensor_or_strings(ab_importer *importer, ab_bytes message);

// The names that one graph defines.
typedef struct ab_scope ab_scope;

// These get and set the small type behind a name, which is NULL for any other tensor.
const ab_small_type *ab_import_small_type_of(const ab_scope *scope, const char *name);
void ab_import_declare_small(ab_scope *scope, const char *name, const ab_small_type *type);

// Lowers a graph's nodes, in an order that works, and gives the value of each of its outputs. `outer` is NULL
// for the model's own graph, whose inputs become those of the builder's. It returns NULL on failure.
ab_value **ab_import_graph(ab_importer *importer, const ab_onnx_graph *graph, ab_scope *outer);
// The same for a graph that takes inputs, such as a loop's body: `arguments` has an entry for each, NULL if
// it is absent. `outer` is NULL if it sees no other names.
ab_value **ab_import_body(ab_importer *importer, const ab_onnx_graph *graph, ab_scope *outer,
                          ab_value *const *arguments);

// Removes from the model's graph, its branches and its functions the nodes that their outputs do not need. To
// import a part of a model, shorten the graph's list of outputs first. Inputs and initializers all stay.
void ab_import_prune(ab_importer *importer, ab_onnx_model *model);

// Registers the model's functions, and returns its number of nodes once all calls are inlined. It fails if
// they are recursive, or exceed the limits.
size_t ab_import_functions(ab_importer *importer, const ab_onnx_model *model);
// The function that the node calls, or NULL.
ab_import_function *ab_import_find_function(const ab_importer *importer, const ab_onnx_node *node);
// The node, with its references to the attributes of the current call replaced by their values.
const ab_onnx_node *ab_import_bind_attributes(ab_importer *importer, const ab_onnx_node *node);
// Lowers the function's body in the node's place, and gives the value of each output. It returns NULL on
// failure.
ab_value **ab_import_call(ab_importer *importer, const ab_onnx_function *function, const ab_onnx_node *node,
                          ab_value **inputs);

// Fails, naming them all, if the graph or one that it uses has operators that are not supported.
void ab_import_check_operators(ab_importer *importer, const ab_onnx_graph *graph);
// Gives the value of each of the node's outputs that has a name. It returns NULL on failure.
ab_value **ab_import_node(ab_importer *importer, ab_scope *scope, const ab_onnx_node *node,
                          ab_value **inputs);

#endif
