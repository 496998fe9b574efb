// Starting and stopping a trace.
#include "native.h"

PyObject *ab_py_trace_start(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    Py_ssize_t memory_limit;
    if (!PyArg_ParseTuple(arguments, "yn", &path, &memory_limit))
        return NULL;
    ab_trace_options options = {.size = sizeof options, .memory_limit = (size_t)memory_limit};
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_trace_start(path, &options);
    PyEval_RestoreThread(thread);
    return status == AB_OK ? Py_NewRef(Py_None) : ab_py_raise(status);
}

PyObject *ab_py_trace_stop(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    uint64_t dropped;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_trace_stop(&dropped);
    PyEval_RestoreThread(thread);
    return status == AB_OK ? PyLong_FromUnsignedLongLong(dropped) : ab_py_raise(status);
}
