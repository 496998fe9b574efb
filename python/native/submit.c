// Requests that are completed on a thread of the library's: those in a model's queue, and those on a stream.
// The owner of each is its Future.
#include "delivery.h"

enum { STREAM_ALIGNMENT = 256 }; // see `ab_tensor_wrap_on`

enum { REFUSE, WAIT, OVERFILL }; // what to do about a full queue; see _admission.py

typedef struct submission {
    const ab_py_request *request;
    ab_submit_options options;
    ab_stream stream;        // for `enqueue`
    ab_timeout start_within; // measured from `began`
    int64_t began;
    ab_future *future;
} submission;

static ab_status attempt_submit(void *context, ab_timeout timeout) {
    submission *self = context;
    if (self->start_within != AB_FOREVER)
        self->options.start_within = ab_py_time_left(self->start_within, self->began);
    self->options.wait_for_room = timeout;
    return ab_model_submit(self->request->model->model, self->request->inputs, self->request->input_count,
                           NULL, 0, &self->options, &self->future);
}

// Takes over `request`.
static bool submit(ab_py_request *request, ab_state *state, bool on_device, ab_timeout timeout,
                   int64_t priority, int when_full) {
    submission self = {request, AB_SUBMIT_OPTIONS_INIT, .start_within = timeout, .began = ab_py_now()};
    self.options.output_memory = ab_py_request_output_memory(request, on_device);
    self.options.priority = priority;
    self.options.state = state;
    if (when_full == OVERFILL) { // the library queues a request with `run_here` even if there is no room
        self.options.run_here = self.options.only_if_brief = true;
        self.start_within = AB_FOREVER;
    }
    ab_py_delivery *delivery = ab_py_delivery_create(request, on_device, &self.options);
    if (!delivery)
        return false;
    if (ab_py_wait_and_spin(attempt_submit, &self, when_full == WAIT ? timeout : AB_NO_WAIT,
                            request->model->is_on_gpu))
        return ab_py_delivery_start(delivery, self.future);
    ab_py_delivery_abandon(delivery);
    return false;
}

PyObject *ab_py_submit(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *model, *operands, *ports, *owner;
    long long timeout, priority;
    int on_device, when_full;
    ab_state *state;
    if (!PyArg_ParseTuple(arguments, "OO&OOpLLOi", &model, ab_py_to_state, &state, &operands, &ports,
                          &on_device, &timeout, &priority, &owner, &when_full))
        return NULL;
    ab_py_request *request = ab_py_request_create(model, operands, ports, owner);
    return request && submit(request, state, on_device, timeout, priority, when_full) ? Py_NewRef(Py_None)
                                                                                      : NULL;
}

PyObject *ab_py_try_submit(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *model, *given, *input_ports, *output_ports, *owner;
    long long timeout, priority;
    int lend;
    ab_state *state;
    if (!PyArg_ParseTuple(arguments, "OO&OOpOLLO", &model, ab_py_to_state, &state, &given, &input_ports,
                          &lend, &output_ports, &timeout, &priority, &owner))
        return NULL;
    int flags = (lend ? 0 : AB_PY_SNAPSHOT) | (state ? AB_PY_MAY_OMIT : 0);
    ab_py_request *request = ab_py_request_from_dict(model, given, input_ports, flags, output_ports, owner);
    bool accepted = request && submit(request, state, false, timeout, priority, REFUSE);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(accepted);
}

// To a stream, the pinned memory of another member of its group is ordinary memory. The request keeps the
// array that owns it.
static ab_status copy_to_stream(const ab_device *device, ab_stream stream, ab_tensor *from, ab_tensor *to) {
    if (ab_tensor_memory(from) != AB_MEMORY_PINNED || ab_tensor_device(from) == device)
        return ab_stream_copy(stream, from, to);
    ab_tensor *ordinary;
    ab_status status = ab_tensor_wrap(ab_tensor_dtype(from), ab_tensor_rank(from), ab_tensor_shape(from),
                                      ab_tensor_data(from), &ordinary);
    if (status == AB_OK)
        status = ab_stream_copy(stream, ordinary, to);
    ab_tensor_release(ordinary);
    return status;
}

// Replaces an input with one that a stream can run a model on: the same memory if possible, else a copy.
static ab_status place_on_stream(ab_device *device, ab_stream stream, ab_tensor **input) {
    ab_tensor *given = *input, *placed;
    void *data = ab_tensor_data(given);
    bool in_place = !ab_py_is_gpu(device) ||
                    (ab_tensor_memory(given) == AB_MEMORY_DEVICE && (uintptr_t)data % STREAM_ALIGNMENT == 0);
    ab_dtype dtype = ab_tensor_dtype(given);
    int rank = ab_tensor_rank(given);
    const int64_t *shape = ab_tensor_shape(given);
    ab_status status =
        in_place ? ab_tensor_wrap_on(device, dtype, rank, shape, data, &placed)
                 : ab_tensor_create_on_stream(stream, AB_MEMORY_DEVICE, dtype, rank, shape, &placed);
    if (status != AB_OK)
        return status;
    *input = placed;
    status = in_place ? AB_OK : copy_to_stream(device, stream, given, placed);
    ab_tensor_release(given);
    return status;
}

static bool place_inputs_on_stream(ab_py_request *request, Py_ssize_t member, ab_stream stream) {
    ab_device *device = ab_py_member(ab_model_device(request->model->model), member);
    if (!device)
        return false;
    ab_status status = AB_OK;
    PyThreadState *thread = PyEval_SaveThread();
    for (size_t i = 0; status == AB_OK && i < request->input_count; i++)
        status = place_on_stream(device, stream, &request->inputs[i].tensor);
    PyEval_RestoreThread(thread);
    return ab_py_check(status);
}

static ab_status attempt_enqueue(void *context, ab_timeout timeout) {
    submission *self = context;
    const ab_py_request *request = self->request;
    self->options.wait_for_room = timeout;
    return ab_model_enqueue(request->model->model, self->stream, request->inputs, request->input_count, NULL,
                            0, &self->options, &self->future);
}

static void release_refused(ab_status status, void *request) {
    (void)status;
    ab_py_request_release_without_gil(request);
}

// A refused request may have left copies of its inputs on the stream. If no callback can be added behind
// those, the inputs are leaked, because freeing them would be unsafe.
static void release_after_stream(ab_py_request *request, ab_stream stream) {
    PyThreadState *thread = PyEval_SaveThread();
    (void)ab_stream_add_callback(stream, release_refused, request);
    PyEval_RestoreThread(thread);
}

PyObject *ab_py_enqueue(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_stream stream;
    PyObject *model, *operands, *ports, *owner;
    Py_ssize_t member;
    if (!PyArg_ParseTuple(arguments, "OnO&OOO", &model, &member, ab_py_to_stream, &stream, &operands, &ports,
                          &owner))
        return NULL;
    ab_py_request *request = ab_py_request_create(model, operands, ports, owner);
    submission self = {request, AB_SUBMIT_OPTIONS_INIT, .stream = stream};
    self.options.output_memory = AB_MEMORY_DEVICE;
    ab_py_delivery *delivery = request ? ab_py_delivery_create(request, true, &self.options) : NULL;
    if (!delivery)
        return NULL;
    if (!place_inputs_on_stream(request, member, stream) || !ab_py_wait(attempt_enqueue, &self, AB_FOREVER)) {
        ab_py_request_retain(request);
        ab_py_delivery_abandon(delivery);
        release_after_stream(request, stream);
        return NULL;
    }
    ab_py_request_retain(request); // the delivery may end at once
    ab_future_retain(self.future);
    PyObject *outputs =
        ab_py_delivery_start(delivery, self.future) ? ab_py_request_outputs(request, self.future) : NULL;
    ab_future_release(self.future);
    ab_py_request_release(request);
    return outputs;
}
