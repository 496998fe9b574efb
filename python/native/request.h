// A request's inputs, held in place for as long as the library may read them.
#ifndef ABREAST_PYTHON_REQUEST_H
#define ABREAST_PYTHON_REQUEST_H

#include "native.h"

#include <stdatomic.h>

// Only the submitting thread uses `inputs`. The other fields do not change once the request is made.
typedef struct ab_py_request {
    // Dropping one acquires and releases, so the last holder frees the request after every other's use of it.
    atomic_int references;
    const ab_py_model *model;
    size_t input_count; // those that are given, since a state may hold the rest
    ab_input *inputs;
    Py_buffer *views;   // keep the arrays' memory in place
    PyObject *operands; // keeps the inputs in device memory alive; NULL if there can be none
    PyObject *capsule;  // keeps `model` alive
    PyObject *owner;    // a Model or a Future; either keeps a batch function alive
    PyObject *output_ports;
} ab_py_request;

// `capsule` is a model's. `operands` is a list with one entry of the right type for each of its inputs, in
// order: a dense array, a tuple of an address on the model's device, a shape and the memory's owner, or None
// for an input that is left out.
ab_py_request *ab_py_request_create(PyObject *capsule, PyObject *operands, PyObject *output_ports,
                                    PyObject *owner);

enum { AB_PY_SNAPSHOT = 1, AB_PY_MAY_OMIT = 2 };

// The same from what the caller gave, in the common case: a dict of arrays that need no conversion, and that
// are small if they need a snapshot. `input_ports` has a (name, dtype) pair for each input. In any other
// case this returns NULL with no exception, since the package has the conversions and the error messages.
ab_py_request *ab_py_request_from_dict(PyObject *capsule, PyObject *given, PyObject *input_ports, int flags,
                                       PyObject *output_ports, PyObject *owner);
void ab_py_request_retain(ab_py_request *self);
void ab_py_request_release(ab_py_request *self);
// Releases the request from a thread that does not hold the interpreter lock.
void ab_py_request_release_without_gil(ab_py_request *self);

// Returns the kind of memory for the outputs of a request that is not on a stream.
ab_memory ab_py_request_output_memory(const ab_py_request *self, bool on_device);
// Returns the dict of outputs, less those that a state has kept. The future must have them.
PyObject *ab_py_request_outputs(const ab_py_request *self, ab_future *future);

#endif
