// A model made from a Python function.
//
// The context is a borrowed tuple: the package's adapter, the (name, dtype) pairs of the inputs, and the
// number of outputs. The Model owns it and every request in flight holds the Model, so the library never has
// to release a Python object, and the collector can free a function that refers to its own model.
#include "native.h"

#include <stdio.h>

// The function gets copies, because it may keep its arguments and the library's tensors are only borrowed.
static PyObject *copy_inputs(PyObject *ports, ab_tensor *const *inputs) {
    size_t count = (size_t)PyTuple_Size(ports);
    ab_tensor **copies = PyMem_Calloc(count, sizeof(ab_tensor *));
    if (!copies)
        return PyErr_NoMemory();
    ab_status status = AB_OK;
    PyThreadState *thread = PyEval_SaveThread();
    for (size_t i = 0; status == AB_OK && i < count; i++) {
        const ab_tensor *input = inputs[i];
        status = ab_tensor_create(ab_tensor_dtype(input), ab_tensor_rank(input), ab_tensor_shape(input),
                                  &copies[i]);
        if (status == AB_OK)
            status = ab_tensor_copy(input, copies[i]);
    }
    PyEval_RestoreThread(thread);
    PyObject *arrays = status == AB_OK ? PyDict_New() : ab_py_raise(status);
    for (size_t i = 0; i < count; i++) {
        if (arrays && !ab_py_add_output(arrays, PyTuple_GetItem(ports, (Py_ssize_t)i), copies[i]))
            Py_CLEAR(arrays);
        ab_tensor_release(copies[i]);
    }
    PyMem_Free(copies);
    return arrays;
}

static PyObject *shapes_of(ab_tensor *const *tensors, Py_ssize_t count) {
    PyObject *shapes = PyTuple_New(count);
    for (Py_ssize_t i = 0; shapes && i < count; i++) {
        PyObject *shape = ab_py_shape(tensors[i]);
        if (!shape || PyTuple_SetItem(shapes, i, shape) < 0)
            Py_CLEAR(shapes);
    }
    return shapes;
}

static bool store_output(PyObject *array, ab_tensor *tensor) {
    Py_buffer view;
    if (!array || PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS) < 0)
        return false;
    bool fits = (size_t)view.len == ab_tensor_bytes(tensor);
    if (!fits)
        PyErr_BadInternalCall();
    else if (view.len > 0)
        memcpy(ab_tensor_data(tensor), view.buf, (size_t)view.len);
    PyBuffer_Release(&view);
    return fits;
}

// Returns the adapter's answer: a list of arrays, by now stored in `outputs`, or the bytes of a message.
static PyObject *call_adapter(PyObject *context, ab_tensor *const *inputs, ab_tensor *const *outputs) {
    PyObject *adapter, *ports;
    Py_ssize_t output_count;
    if (!PyArg_ParseTuple(context, "OO!n", &adapter, &PyTuple_Type, &ports, &output_count))
        return NULL;
    PyObject *arrays = copy_inputs(ports, inputs);
    if (!arrays)
        return NULL;
    PyObject *answer = PyObject_CallFunction(adapter, "NN", arrays, shapes_of(outputs, output_count));
    for (Py_ssize_t i = 0; answer && PyList_Check(answer) && i < output_count; i++) {
        if (!store_output(PyList_GetItem(answer, i), outputs[i]))
            Py_CLEAR(answer);
    }
    return answer;
}

// A call that is under way on this thread. Calls nest, since a function may run another model.
typedef struct running_call {
    PyObject *context;
    const struct running_call *outer;
} running_call;

static _Thread_local const running_call *innermost_call;

PyObject *ab_py_running_functions(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *contexts = PyList_New(0);
    for (const running_call *call = innermost_call; contexts && call; call = call->outer) {
        if (PyList_Append(contexts, call->context) < 0)
            Py_CLEAR(contexts);
    }
    return contexts;
}

static bool run_batch(void *context, ab_tensor *const *inputs, ab_tensor *const *outputs, char *message,
                      size_t message_size) {
    if (!ab_py_begin_callback()) {
        snprintf(message, message_size, "the interpreter is exiting");
        return false;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    running_call call = {context, innermost_call};
    innermost_call = &call;
    PyObject *answer = call_adapter(context, inputs, outputs);
    innermost_call = call.outer;
    bool succeeded = answer && PyList_Check(answer);
    const char *cause = answer && !succeeded ? PyBytes_AsString(answer) : NULL;
    if (!succeeded)
        snprintf(message, message_size, "%s", cause ? cause : "the Python function could not be called");
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(NULL);
    Py_XDECREF(answer);
    PyGILState_Release(state);
    ab_py_end_callback();
    return succeeded;
}

// The port borrows its names from `described`.
static bool parse_port(PyObject *described, ab_port *port) {
    const char *dtype;
    PyObject *shape;
    if (!PyArg_ParseTuple(described, "ysO!", &port->name, &dtype, &PyTuple_Type, &shape))
        return false;
    port->dtype = ab_py_dtype_named(dtype);
    port->rank = (int)PyTuple_Size(shape);
    for (int axis = 0; axis < port->rank && axis < AB_MAX_RANK; axis++) {
        PyObject *size = PyTuple_GetItem(shape, axis);
        port->axis_names[axis] = PyBytes_Check(size) ? PyBytes_AsString(size) : NULL;
        port->shape[axis] = port->axis_names[axis] ? -1 : PyLong_AsLongLong(size);
    }
    return !PyErr_Occurred();
}

static ab_port *parse_ports(PyObject *tuple) {
    ab_port *ports = PyMem_Calloc((size_t)PyTuple_Size(tuple), sizeof *ports);
    if (!ports)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; ports && i < PyTuple_Size(tuple); i++) {
        if (!parse_port(PyTuple_GetItem(tuple, i), &ports[i])) {
            PyMem_Free(ports);
            ports = NULL;
        }
    }
    return ports;
}

PyObject *ab_py_from_function(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *context, *inputs, *outputs;
    Py_ssize_t concurrency;
    ab_model_options options = AB_MODEL_OPTIONS_INIT;
    if (!PyArg_ParseTuple(arguments, "OO!O!nO&", &context, &PyTuple_Type, &inputs, &PyTuple_Type, &outputs,
                          &concurrency, ab_py_to_options, &options))
        return NULL;
    ab_function function = AB_FUNCTION_INIT;
    function.run = run_batch;
    function.context = context;
    function.concurrency = (size_t)concurrency;
    function.input_count = (size_t)PyTuple_Size(inputs);
    function.output_count = (size_t)PyTuple_Size(outputs);
    function.inputs = parse_ports(inputs);
    function.outputs = function.inputs ? parse_ports(outputs) : NULL;

    PyObject *capsule = NULL;
    if (function.outputs) {
        ab_model *model;
        PyThreadState *thread = PyEval_SaveThread();
        ab_status status = ab_model_from_function(&function, &options, &model);
        PyEval_RestoreThread(thread);
        capsule = ab_py_finish_load(status, model, true);
    }
    PyMem_Free((void *)function.inputs);
    PyMem_Free((void *)function.outputs);
    ab_py_free_options(&options);
    return capsule;
}
