// Loading a model from an ONNX file, and the options that it shares with a batch function.
#include "native.h"

void ab_py_free_options(const ab_model_options *options) {
    PyMem_Free((void *)options->pad);
    PyMem_Free((void *)options->carry);
}

// The names are borrowed from the tuples.
static bool read_pairs(PyObject *fills, PyObject *carried, ab_model_options *into) {
    into->pad_count = (size_t)PyTuple_Size(fills);
    into->carry_count = (size_t)PyTuple_Size(carried);
    ab_pad *pad = PyMem_Calloc(into->pad_count, sizeof *pad);
    ab_carry *carry = PyMem_Calloc(into->carry_count, sizeof *carry);
    into->pad = pad;
    into->carry = carry;
    if (!pad || !carry)
        return PyErr_NoMemory() != NULL;
    for (size_t i = 0; i < into->pad_count; i++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(fills, (Py_ssize_t)i), "yd", &pad[i].name, &pad[i].value))
            return false;
    for (size_t i = 0; i < into->carry_count; i++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(carried, (Py_ssize_t)i), "yy", &carry[i].output,
                              &carry[i].input))
            return false;
    return true;
}

int ab_py_to_options(PyObject *tuple, void *options) {
    ab_model_options *into = options;
    int dtype, batching, reproducible, tf32;
    PyObject *fills, *carried;
    if (!PyArg_ParseTuple(tuple, "ipippiO!O!", &dtype, &batching, &into->max_batch, &reproducible, &tf32,
                          &into->threads_per_request, &PyTuple_Type, &fills, &PyTuple_Type, &carried))
        return false;
    into->dtype = (ab_dtype)dtype;
    into->no_batching = !batching;
    into->reproducible = reproducible;
    into->tf32 = tf32;
    into->interrupt = ab_py_interrupt();
    if (read_pairs(fills, carried, into))
        return true;
    ab_py_free_options(into);
    return false;
}

typedef struct load_arguments {
    const char *path; // NULL to load `bytes`
    Py_buffer bytes;
    const char *device;
    ab_device_options device_options;
    ab_model_options options;
} load_arguments;

static ab_status load(const load_arguments *from, ab_model **model) {
    ab_device *device;
    ab_status status = ab_device_open(from->device, &from->device_options, &device);
    if (status != AB_OK)
        return status;
    if (from->path)
        status = ab_model_load(device, from->path, &from->options, model);
    else
        status = ab_model_load_memory(device, from->bytes.buf, from->bytes.len, &from->options, model);
    ab_device_release(device);
    return status;
}

static int to_path(PyObject *bytes_or_none, void *path) {
    return bytes_or_none == Py_None || PyBytes_AsStringAndSize(bytes_or_none, path, NULL) == 0;
}

PyObject *ab_py_load(PyObject *Py_UNUSED(module), PyObject *arguments) {
    load_arguments from = {.device_options = AB_DEVICE_OPTIONS_INIT, .options = AB_MODEL_OPTIONS_INIT};
    Py_ssize_t memory_limit, request_memory_limit;
    if (!PyArg_ParseTuple(arguments, "O&y*snniO&", to_path, &from.path, &from.bytes, &from.device,
                          &memory_limit, &request_memory_limit, &from.device_options.threads,
                          ab_py_to_options, &from.options))
        return NULL;
    from.device_options.memory_limit = (size_t)memory_limit;
    from.options.may_need_examples = true;
    from.options.request_memory_limit = (size_t)request_memory_limit;

    ab_model *model = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = load(&from, &model);
    PyEval_RestoreThread(thread);

    PyObject *capsule = ab_py_finish_load(status, model, false);
    if (capsule && !ab_py_warn_of_fallback(from.device))
        Py_CLEAR(capsule);
    ab_py_free_options(&from.options);
    PyBuffer_Release(&from.bytes);
    return capsule;
}
