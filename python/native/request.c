// Requests: blocking, or submitted and then completed on a thread of the library's.
#include "native.h"

// Guarded by the interpreter lock, once the library has been given it.
typedef struct request {
    int owners; // the caller, and for an accepted submission its callback
    size_t input_count, output_count;
    Py_buffer *views; // keep the arrays' memory in place
    ab_input *inputs;
    ab_tensor **outputs;
    PyObject *output_ports, *complete; // submissions only
} request;

static void request_release(request *self) {
    if (--self->owners > 0)
        return;
    for (size_t i = 0; i < self->input_count; i++) {
        ab_tensor_release(self->inputs[i].tensor);
        PyBuffer_Release(&self->views[i]);
    }
    for (size_t i = 0; i < self->output_count; i++)
        ab_tensor_release(self->outputs[i]);
    Py_XDECREF(self->output_ports);
    Py_XDECREF(self->complete);
    PyMem_Free(self);
}

static bool wrap_array(const ab_port *port, PyObject *array, Py_buffer *view, ab_input *input) {
    if (!array || PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS) < 0)
        return false;
    if ((size_t)view->itemsize != ab_dtype_size(port->dtype) || view->ndim > AB_MAX_RANK) {
        PyErr_BadInternalCall();
        return false;
    }
    int64_t shape[AB_MAX_RANK];
    for (int axis = 0; axis < view->ndim; axis++)
        shape[axis] = view->shape[axis];
    input->name = port->name;
    ab_status status = ab_tensor_wrap(port->dtype, view->ndim, shape, view->buf, &input->tensor);
    if (status != AB_OK)
        ab_py_raise(status);
    return status == AB_OK;
}

// `arrays` is a list with one dense array of the right type for each of the model's inputs, in order.
static request *request_create(const ab_model *model, PyObject *arrays) {
    size_t inputs = ab_model_input_count(model), outputs = ab_model_output_count(model);
    request *self = PyMem_Calloc(1, sizeof(request) + inputs * (sizeof(Py_buffer) + sizeof(ab_input)) +
                                        outputs * sizeof(ab_tensor *));
    if (!self) {
        PyErr_NoMemory();
        return NULL;
    }
    *self = (request){.owners = 1, .input_count = inputs, .output_count = outputs};
    self->views = (Py_buffer *)(self + 1);
    self->inputs = (ab_input *)(self->views + inputs);
    self->outputs = (ab_tensor **)(self->inputs + inputs);
    for (size_t i = 0; i < inputs; i++) {
        PyObject *array = PyList_GetItem(arrays, (Py_ssize_t)i);
        if (!wrap_array(ab_model_input(model, i), array, &self->views[i], &self->inputs[i])) {
            request_release(self);
            return NULL;
        }
    }
    return self;
}

PyObject *ab_py_run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_model *model;
    PyObject *arrays, *ports;
    if (!PyArg_ParseTuple(arguments, "O&OO", ab_py_to_model, &model, &arrays, &ports))
        return NULL;
    request *self = request_create(model, arrays);
    if (!self)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status =
        ab_model_run(model, self->inputs, self->input_count, self->outputs, self->output_count);
    PyEval_RestoreThread(thread);
    PyObject *outputs = status == AB_OK ? ab_py_output_dict(ports, self->outputs) : ab_py_raise(status);
    request_release(self);
    return outputs;
}

PyObject *ab_py_warmup(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_model *model;
    PyObject *arrays;
    if (!PyArg_ParseTuple(arguments, "O&O", ab_py_to_model, &model, &arrays))
        return NULL;
    request *self = request_create(model, arrays);
    if (!self)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_model_warmup(model, self->inputs, self->input_count);
    PyEval_RestoreThread(thread);
    PyObject *result = status == AB_OK ? Py_NewRef(Py_None) : ab_py_raise(status);
    request_release(self);
    return result;
}

static PyObject *take_exception(void) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

// The dict of outputs, the exception, or None for a cancelled request.
static PyObject *outcome_of(request *self, ab_future *future) {
    ab_status status = ab_future_status(future);
    if (status == AB_CANCELLED)
        return Py_NewRef(Py_None);
    for (size_t i = 0; status == AB_OK && i < self->output_count; i++) {
        self->outputs[i] = ab_future_output(future, i);
        ab_tensor_retain(self->outputs[i]);
    }
    PyObject *outputs =
        status == AB_OK ? ab_py_output_dict(self->output_ports, self->outputs) : ab_py_raise(status);
    return outputs ? outputs : take_exception();
}

static void on_completion(ab_future *future, void *context) {
    request *self = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *outcome = outcome_of(self, future);
    PyObject *result = PyObject_CallFunctionObjArgs(self->complete, outcome, NULL);
    if (!result)
        PyErr_WriteUnraisable(self->complete);
    Py_XDECREF(result);
    Py_XDECREF(outcome);
    request_release(self);
    PyGILState_Release(state);
    ab_py_return_pass();
}

static const char capsule_name[] = "abreast.future";

static void release_future(ab_future *future) {
    PyThreadState *thread = PyEval_SaveThread();
    ab_future_release(future);
    PyEval_RestoreThread(thread);
}

static void destroy_capsule(PyObject *capsule) {
    release_future(PyCapsule_GetPointer(capsule, capsule_name));
}

static PyObject *submit(ab_model *model, request *self, const ab_submit_options *options) {
    if (!ab_py_take_pass()) // for the callback
        return Py_NewRef(Py_None);
    self->owners++;

    ab_future *future;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status =
        ab_model_submit(model, self->inputs, self->input_count, NULL, self->output_count, options, &future);
    PyEval_RestoreThread(thread);
    if (status != AB_OK) {
        self->owners--;
        ab_py_return_pass();
        return ab_py_raise(status);
    }
    PyObject *capsule = PyCapsule_New(future, capsule_name, destroy_capsule);
    if (!capsule)
        release_future(future);
    return capsule;
}

PyObject *ab_py_submit(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_model *model;
    PyObject *arrays, *ports, *complete;
    long long start_within, wait_for_room, priority;
    if (!PyArg_ParseTuple(arguments, "O&OOLLLO", ab_py_to_model, &model, &arrays, &ports, &start_within,
                          &wait_for_room, &priority, &complete))
        return NULL;
    request *self = request_create(model, arrays);
    if (!self)
        return NULL;
    self->output_ports = Py_NewRef(ports);
    self->complete = Py_NewRef(complete);

    ab_submit_options options = AB_SUBMIT_OPTIONS_INIT;
    options.start_within = start_within;
    options.wait_for_room = wait_for_room;
    options.priority = priority;
    options.callback = on_completion;
    options.context = self;
    PyObject *capsule = submit(model, self, &options);
    request_release(self);
    return capsule;
}

PyObject *ab_py_cancel(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ab_future *future = PyCapsule_GetPointer(capsule, capsule_name);
    if (!future)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool cancelled = ab_future_cancel(future);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(cancelled);
}
