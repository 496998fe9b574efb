// The extension module abreast._native. Its Python side is described in _native.pyi.
//
// Every function here is entered with the interpreter lock held, and drops it around any library call that
// can wait: a thread of the library's may need the lock before it can finish.
#ifndef ABREAST_PYTHON_NATIVE_H
#define ABREAST_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <abreast/abreast.h>
#include <string.h>

// module.c

// Raises abreast.Error with the calling thread's latest library message, and returns NULL.
PyObject *ab_py_raise(ab_status status);

// gate.c: the library's threads must not enter an interpreter that is being torn down. They hold a pass for
// as long as they may need it; at exit the package shuts the gate, and waits for the passes to come back.

bool ab_py_gate_init(void);

// False once the gate is shut. Neither needs the interpreter lock.
bool ab_py_take_pass(void);
void ab_py_return_pass(void);

PyObject *ab_py_shut_gate(PyObject *module, PyObject *unused);

// model.c

// The "O&" converter from a model's capsule to an `ab_model *`.
int ab_py_to_model(PyObject *capsule, void *model);

// The "O&" converter from the package's tuple of options to an `ab_model_options`, whose `pad` then needs
// `PyMem_Free`. It must be the last of its format.
int ab_py_to_options(PyObject *tuple, void *options);

// The capsule that owns `model`, or the exception for `status`.
PyObject *ab_py_finish_load(ab_status status, ab_model *model);

PyObject *ab_py_load(PyObject *module, PyObject *arguments);
PyObject *ab_py_describe(PyObject *module, PyObject *capsule);
PyObject *ab_py_stats(PyObject *module, PyObject *capsule);
PyObject *ab_py_close(PyObject *module, PyObject *arguments);

// function.c

PyObject *ab_py_from_function(PyObject *module, PyObject *arguments);

// output.c

bool ab_py_output_init(void);

PyObject *ab_py_shape(const ab_tensor *tensor);

// A dict of arrays over `tensors`, which it retains. `ports` is a tuple with a (name, dtype) pair for each.
PyObject *ab_py_output_dict(PyObject *ports, ab_tensor *const *tensors);

// request.c

PyObject *ab_py_run(PyObject *module, PyObject *arguments);
PyObject *ab_py_warmup(PyObject *module, PyObject *arguments);
PyObject *ab_py_submit(PyObject *module, PyObject *arguments);
PyObject *ab_py_cancel(PyObject *module, PyObject *capsule);

// trace.c

PyObject *ab_py_trace_start(PyObject *module, PyObject *arguments);
PyObject *ab_py_trace_stop(PyObject *module, PyObject *unused);

#endif
