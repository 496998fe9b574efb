// Blocking requests.
//
// A lone caller is fastest if it launches its request itself, but a thread that does so cannot answer Ctrl-C.
// So the main thread asks for that only where the engine knows the request to be brief. The others go to the
// library's threads, which costs little beside such a request, while the main thread waits and checks for
// signals.
#include "request.h"

typedef struct call {
    ab_py_request *request;
    ab_submit_options options;
    ab_future *future; // NULL until the request is accepted
} call;

static ab_status attempt_run(void *context, ab_timeout timeout) {
    call *self = context;
    const ab_py_request *request = self->request;
    if (!self->future) {
        ab_status status = ab_model_submit(request->model->model, request->inputs, request->input_count, NULL,
                                           0, &self->options, &self->future);
        if (status != AB_OK)
            return status;
    }
    return ab_future_wait(self->future, timeout) ? ab_future_status(self->future) : AB_TIMED_OUT;
}

static void release_when_done(void *context) {
    call *self = context;
    ab_future_wait(self->future, AB_FOREVER);
    ab_future_release(self->future);
    ab_py_request_release_without_gil(self->request);
    free(self);
}

// A launched request takes a moment to stop, so a new thread keeps its inputs until it ends. If that thread
// cannot start, the inputs are leaked, because freeing them would be unsafe.
static void release_in_background(const call *interrupted) {
    call *kept = malloc(sizeof *kept);
    if (!kept)
        return;
    *kept = *interrupted;
    if (PyThread_start_new_thread(release_when_done, kept) == (unsigned long)-1)
        free(kept);
}

// A request that is not complete has been interrupted, and is cancelled.
static void end_call(const call *self) {
    if (self->future && !ab_future_wait(self->future, AB_NO_WAIT) && !ab_future_cancel(self->future)) {
        release_in_background(self);
        return;
    }
    ab_future_release(self->future);
    ab_py_request_release(self->request);
}

// Takes over `request`.
static PyObject *run(ab_py_request *request, ab_state *state, bool on_device) {
    call self = {request, AB_SUBMIT_OPTIONS_INIT, NULL};
    self.options.state = state;
    self.options.output_memory = ab_py_request_output_memory(request, on_device);
    self.options.run_here = true;
    // A Python function answers Ctrl-C by itself, provided that it runs on the main thread.
    self.options.only_if_brief = ab_py_handles_signals() && !request->model->is_function;
    bool succeeded = ab_py_wait_and_spin(attempt_run, &self, AB_FOREVER, request->model->is_on_gpu);
    PyObject *outputs = succeeded ? ab_py_request_outputs(self.request, self.future) : NULL;
    end_call(&self);
    return outputs;
}

PyObject *ab_py_run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *model, *operands, *ports, *owner;
    ab_state *state;
    int on_device;
    if (!PyArg_ParseTuple(arguments, "OO&OOpO", &model, ab_py_to_state, &state, &operands, &ports, &on_device,
                          &owner))
        return NULL;
    ab_py_request *request = ab_py_request_create(model, operands, ports, owner);
    return request ? run(request, state, on_device) : NULL;
}

PyObject *ab_py_try_run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *model, *capsule, *given, *input_ports, *output_ports, *owner;
    ab_state *state;
    if (!PyArg_UnpackTuple(arguments, "try_run", 6, 6, &model, &capsule, &given, &input_ports, &output_ports,
                           &owner) ||
        !ab_py_to_state(capsule, &state))
        return NULL;
    ab_py_request *request =
        ab_py_request_from_dict(model, given, input_ports, state ? AB_PY_MAY_OMIT : 0, output_ports, owner);
    return request ? run(request, state, false) : PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *ab_py_warmup(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *model, *arrays;
    if (!PyArg_ParseTuple(arguments, "OO", &model, &arrays))
        return NULL;
    ab_py_request *request = ab_py_request_create(model, arrays, Py_None, Py_None);
    if (!request)
        return NULL;
    ab_interrupt interrupt = ab_py_interrupt();
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_model_warmup_interruptible(request->model->model, request->inputs,
                                                     request->input_count, interrupt);
    PyEval_RestoreThread(thread);
    PyObject *result = PyErr_Occurred() ? NULL : ab_py_none_or_raise(status);
    ab_py_request_release(request);
    return result;
}
