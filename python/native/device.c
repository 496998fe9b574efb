// Devices and their memory.
#include "native.h"

#include <stdatomic.h>

bool ab_py_warn_of_fallback(const char *device_name) {
    enum { CALLER_OF_THE_PACKAGE = 2 };
    static atomic_bool warned; // relaxed, since it publishes nothing
    const char *reason = ab_device_fallback_reason();
    if (!reason || strcmp(device_name, "auto") != 0 ||
        atomic_exchange_explicit(&warned, true, memory_order_relaxed))
        return true;
    if (PyErr_WarnFormat(PyExc_RuntimeWarning, CALLER_OF_THE_PACKAGE,
                         "Abreast is using the CPU, because the NVIDIA GPU did not open: %s", reason) == 0)
        return true;
    // A program that makes the warning an error must not get the CPU by trying again.
    atomic_store_explicit(&warned, false, memory_order_relaxed);
    return false;
}

ab_device *ab_py_open_device(PyObject *name_or_model) {
    ab_device *device = NULL;
    ab_model *model;
    if (PyBytes_Check(name_or_model)) {
        const char *name = PyBytes_AsString(name_or_model);
        PyThreadState *thread = PyEval_SaveThread();
        ab_status status = ab_device_open(name, NULL, &device);
        PyEval_RestoreThread(thread);
        if (ab_py_check(status) && !ab_py_warn_of_fallback(name)) {
            ab_py_release_device(device);
            return NULL;
        }
    } else if (ab_py_to_model(name_or_model, &model)) {
        ab_device_retain(device = ab_model_device(model));
    }
    return device;
}

void ab_py_release_device(ab_device *device) {
    PyThreadState *thread = PyEval_SaveThread();
    ab_device_release(device);
    PyEval_RestoreThread(thread);
}

static PyObject *stats_of(ab_device *device, ab_memory memory) {
    ab_memory_stats stats = AB_MEMORY_STATS_INIT;
    ab_device_memory_stats(device, memory, &stats);
#define ENTRY(field) #field, (unsigned long long)stats.field
    return Py_BuildValue("{sKsKsKsKsK}", ENTRY(reserved), ENTRY(peak_reserved), ENTRY(cached),
                         ENTRY(allocations), ENTRY(driver_allocations));
#undef ENTRY
}

PyObject *ab_py_memory_stats(PyObject *Py_UNUSED(module), PyObject *name_or_model) {
    ab_device *device = ab_py_open_device(name_or_model);
    if (!device)
        return NULL;
    PyObject *own = stats_of(device, AB_MEMORY_DEVICE);
    PyObject *stats =
        own ? Py_BuildValue("{sNsN}", "device", own, "pinned", stats_of(device, AB_MEMORY_PINNED)) : NULL;
    ab_py_release_device(device);
    return stats;
}

PyObject *ab_py_trim_memory(PyObject *Py_UNUSED(module), PyObject *name_or_model) {
    ab_device *device = ab_py_open_device(name_or_model);
    if (!device)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    size_t bytes = ab_memory_trim(device, AB_NO_WAIT);
    ab_device_release(device);
    PyEval_RestoreThread(thread);
    return PyLong_FromSize_t(bytes);
}
