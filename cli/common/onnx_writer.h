// Writes small ONNX models in memory, so that the self-test and the C tests need neither files nor Python.
// It aborts if memory runs out.
#ifndef ABREAST_CLI_ONNX_WRITER_H
#define ABREAST_CLI_ONNX_WRITER_H

#include <abreast/tensor.h>

// An encoded protobuf message. Free it with `free(message.bytes)`.
typedef struct onnx_message {
    unsigned char *bytes;
    size_t size;
} onnx_message;

// All zero is an empty graph. Lists in the arguments below are separated by commas.
typedef struct onnx_writer {
    onnx_message graph;
    uint64_t random_state;
} onnx_writer;

// `dims` holds numbers and names, such as "batch,16".
void onnx_input(onnx_writer *writer, const char *name, ab_dtype dtype, const char *dims);
void onnx_output(onnx_writer *writer, const char *name);
// A float32 initialiser of seeded values between -scale and scale.
void onnx_weights(onnx_writer *writer, const char *name, const char *dims, float scale);
// An int64 initialiser of rank 1.
void onnx_integers(onnx_writer *writer, const char *name, const char *values);
// The node is named after its outputs. `op_type` may begin with a domain and a dot. `attributes` is like
// "axis=1 mode=edge perm=[0,2,1] scale=[0.5,2]": integers or words, or lists of integers, floats or words.
void onnx_node(onnx_writer *writer, const char *op_type, const char *inputs, const char *outputs,
               const char *attributes);
// Leaves `body` empty.
void onnx_loop(onnx_writer *writer, const char *inputs, const char *outputs, onnx_writer *body);

// Wraps the graph in a model, and leaves the writer empty.
onnx_message onnx_finish(onnx_writer *writer, int opset);

// The next of a seeded sequence between -1 and 1.
float random_unit(uint64_t *state);

#endif
