// Streams and events. A stream's lease lasts as long as its capsule, so no call can use an expired lease.
#include "native.h"

static const char stream_name[] = "abreast.stream", event_name[] = "abreast.event";

_Static_assert(sizeof(ab_stream) <= sizeof(void *), "a capsule holds a stream's id as its pointer");

int ab_py_to_stream(PyObject *capsule, void *stream) {
    void *id = PyCapsule_GetPointer(capsule, stream_name);
    *(ab_stream *)stream = (ab_stream){(uintptr_t)id};
    return id != NULL;
}

static void end_lease(ab_stream stream) {
    PyThreadState *thread = PyEval_SaveThread();
    (void)ab_stream_release(stream);
    PyEval_RestoreThread(thread);
}

static void destroy_lease(PyObject *capsule) {
    ab_stream stream;
    if (ab_py_to_stream(capsule, &stream))
        end_lease(stream);
}

static PyObject *describe_stream(const ab_device *device, ab_stream stream, bool leased) {
    PyObject *capsule =
        PyCapsule_New((void *)(uintptr_t)stream.id, stream_name, leased ? destroy_lease : NULL);
    if (!capsule && leased)
        end_lease(stream);
    void *native;
    if (capsule && !ab_py_check(ab_stream_native(stream, &native)))
        Py_CLEAR(capsule);
    return capsule ? Py_BuildValue("NNN", capsule, PyLong_FromVoidPtr(native), ab_py_describe_device(device))
                   : NULL;
}

typedef struct lease {
    ab_device *device;
    ab_stream_priority priority;
    ab_stream stream;
} lease;

static ab_status attempt_lease(void *context, ab_timeout timeout) {
    lease *self = context;
    return ab_stream_acquire(self->device, self->priority, timeout, &self->stream);
}

PyObject *ab_py_acquire_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *name_or_model;
    int urgent;
    long long timeout;
    if (!PyArg_ParseTuple(arguments, "OpL", &name_or_model, &urgent, &timeout))
        return NULL;
    lease self = {ab_py_open_device(name_or_model), urgent ? AB_STREAM_URGENT : AB_STREAM_NORMAL, {0}};
    if (!self.device)
        return NULL;
    bool granted = ab_py_wait(attempt_lease, &self, timeout);
    PyObject *described = granted ? describe_stream(self.device, self.stream, true) : NULL;
    ab_py_release_device(self.device);
    return described;
}

static PyObject *borrow_stream(ab_device *device) {
    ab_stream stream;
    PyThreadState *thread = PyEval_SaveThread();
    bool leased = ab_stream_acquire(device, AB_STREAM_NORMAL, AB_NO_WAIT, &stream) == AB_OK;
    ab_status status = leased ? AB_OK : ab_stream_default(device, &stream);
    PyEval_RestoreThread(thread);
    return ab_py_check(status) ? describe_stream(device, stream, leased) : NULL;
}

PyObject *ab_py_borrow_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *name_or_model;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(arguments, "On", &name_or_model, &index))
        return NULL;
    ab_device *device = ab_py_open_device(name_or_model);
    ab_device *member = device ? ab_py_member(device, index) : NULL;
    PyObject *described = member ? borrow_stream(member) : NULL;
    ab_py_release_device(device);
    return described;
}

static int to_event(PyObject *capsule, void *event) {
    ab_event *pointer = PyCapsule_GetPointer(capsule, event_name);
    *(ab_event **)event = pointer;
    return pointer != NULL;
}

static void destroy_event(PyObject *capsule) {
    ab_event_release(PyCapsule_GetPointer(capsule, event_name));
}

PyObject *ab_py_record_event(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_stream stream;
    int timed;
    if (!PyArg_ParseTuple(arguments, "O&p", ab_py_to_stream, &stream, &timed))
        return NULL;
    ab_event *event;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_event_record(stream, timed, &event);
    PyEval_RestoreThread(thread);
    if (!ab_py_check(status))
        return NULL;
    PyObject *capsule = PyCapsule_New(event, event_name, destroy_event);
    if (!capsule)
        ab_event_release(event);
    return capsule;
}

static ab_status attempt_event(void *event, ab_timeout timeout) {
    return ab_event_wait(event, timeout);
}

PyObject *ab_py_host_wait(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_event *event;
    long long timeout;
    if (!PyArg_ParseTuple(arguments, "O&L", to_event, &event, &timeout))
        return NULL;
    return ab_py_wait(attempt_event, event, timeout) ? Py_NewRef(Py_None) : NULL;
}

PyObject *ab_py_stream_wait(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_stream stream;
    ab_event *event;
    if (!PyArg_ParseTuple(arguments, "O&O&", ab_py_to_stream, &stream, to_event, &event))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_stream_wait_event(stream, event);
    PyEval_RestoreThread(thread);
    return ab_py_none_or_raise(status);
}

PyObject *ab_py_native_wait(PyObject *Py_UNUSED(module), PyObject *arguments) {
    void *native;
    ab_event *event;
    if (!PyArg_ParseTuple(arguments, "O&O&", ab_py_to_address, &native, to_event, &event))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_native_wait_event(native, event);
    PyEval_RestoreThread(thread);
    return ab_py_none_or_raise(status);
}

PyObject *ab_py_stream_wait_native(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_stream stream;
    void *native;
    if (!PyArg_ParseTuple(arguments, "O&O&", ab_py_to_stream, &stream, ab_py_to_address, &native))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_stream_wait_native(stream, native);
    PyEval_RestoreThread(thread);
    return ab_py_none_or_raise(status);
}

PyObject *ab_py_elapsed(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_event *from, *to;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_event, &from, to_event, &to))
        return NULL;
    int64_t nanoseconds;
    return ab_py_check(ab_event_elapsed(from, to, &nanoseconds)) ? PyLong_FromLongLong(nanoseconds) : NULL;
}
