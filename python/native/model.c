// A model's capsule, its description and statistics, and closing it.
#include "native.h"

static const char capsule_name[] = "abreast.model";

int ab_py_to_model_state(PyObject *capsule, void *state) {
    ab_py_model *pointer = PyCapsule_GetPointer(capsule, capsule_name);
    *(ab_py_model **)state = pointer;
    return pointer != NULL;
}

int ab_py_to_model(PyObject *capsule, void *model) {
    ab_py_model *state;
    if (!ab_py_to_model_state(capsule, &state))
        return false;
    *(ab_model **)model = state->model;
    return true;
}

static void release_model(ab_model *model) {
    PyThreadState *thread = PyEval_SaveThread();
    ab_model_release(model);
    PyEval_RestoreThread(thread);
}

static void destroy_capsule(PyObject *capsule) {
    ab_py_model *state = PyCapsule_GetPointer(capsule, capsule_name);
    release_model(state->model);
    PyMem_Free(state);
}

PyObject *ab_py_finish_load(ab_status status, ab_model *model, bool is_function) {
    if (status != AB_OK)
        return PyErr_Occurred() ? NULL : ab_py_raise(status);
    ab_py_model *state = PyMem_Malloc(sizeof *state);
    PyObject *capsule = state ? PyCapsule_New(state, capsule_name, destroy_capsule) : PyErr_NoMemory();
    if (!state || !capsule) {
        release_model(model);
        PyMem_Free(state);
        return NULL;
    }
    *state = (ab_py_model){.model = model,
                           .is_function = is_function,
                           .is_on_gpu = !is_function && ab_py_is_gpu(ab_model_device(model))};
    return capsule;
}

typedef struct closing {
    ab_model *model;
    int cancel;
} closing;

static ab_status attempt_close(void *context, ab_timeout timeout) {
    const closing *self = context;
    return ab_model_close(self->model, self->cancel ? AB_CLOSE_CANCEL : AB_CLOSE_DRAIN, timeout);
}

PyObject *ab_py_close(PyObject *Py_UNUSED(module), PyObject *arguments) {
    closing self;
    long long timeout;
    if (!PyArg_ParseTuple(arguments, "O&pL", ab_py_to_model, &self.model, &self.cancel, &timeout))
        return NULL;
    return ab_py_wait(attempt_close, &self, timeout) ? Py_NewRef(Py_None) : NULL;
}

ab_dtype ab_py_dtype_named(const char *name) {
    ab_dtype dtype = AB_BFLOAT16;
    while (dtype != AB_DTYPE_NONE && strcmp(name, ab_dtype_name(dtype)) != 0)
        dtype--;
    return dtype;
}

// The names in an ONNX file need not be valid UTF-8.
static PyObject *decode_name(const char *name) {
    return PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "surrogateescape");
}

static PyObject *describe_port(const ab_port *port) {
    PyObject *shape = port->rank < 0 ? Py_NewRef(Py_None) : PyTuple_New(port->rank);
    for (int axis = 0; shape && axis < port->rank; axis++) {
        const char *name = port->axis_names[axis];
        PyObject *size = name ? decode_name(name) : PyLong_FromLongLong(port->shape[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size) < 0)
            Py_CLEAR(shape);
    }
    if (!shape)
        return NULL;
    return Py_BuildValue("NsN", decode_name(port->name), ab_dtype_name(port->dtype), shape);
}

static PyObject *describe_ports(const ab_model *model, const ab_port *(*port_at)(const ab_model *, size_t),
                                size_t count) {
    PyObject *ports = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; ports && i < count; i++) {
        PyObject *port = describe_port(port_at(model, i));
        if (!port || PyTuple_SetItem(ports, (Py_ssize_t)i, port) < 0)
            Py_CLEAR(ports);
    }
    return ports;
}

PyObject *ab_py_describe(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ab_model *model;
    if (!ab_py_to_model(capsule, &model))
        return NULL;
    PyObject *inputs = describe_ports(model, ab_model_input, ab_model_input_count(model));
    if (!inputs)
        return NULL;
    PyObject *outputs = describe_ports(model, ab_model_output, ab_model_output_count(model));
    ab_device *device = ab_model_device(model);
    return Py_BuildValue("NNsNO", inputs, outputs, ab_device_name(device),
                         outputs ? ab_py_describe_members(device) : NULL,
                         ab_model_batchable(model) ? Py_True : Py_False);
}

PyObject *ab_py_describe_file(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ab_model *model;
    if (!ab_py_to_model(capsule, &model))
        return NULL;
    size_t count = 0;
    while (ab_model_overridable(model, count))
        count++;
    const char *why = ab_model_needs_examples(model);
    PyObject *ports = describe_ports(model, ab_model_overridable, count);
    return ports ? Py_BuildValue("NN", ports, why ? decode_name(why) : Py_NewRef(Py_None)) : NULL;
}

PyObject *ab_py_input_shared(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_model *model;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(arguments, "O&n", ab_py_to_model, &model, &index))
        return NULL;
    return PyBool_FromLong(ab_model_input_shared(model, (size_t)index));
}

PyObject *ab_py_output_labels(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_model *model;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(arguments, "O&n", ab_py_to_model, &model, &index))
        return NULL;
    const ab_labels *labels = ab_model_output_labels(model, (size_t)index);
    PyObject *result = labels ? PyTuple_New((Py_ssize_t)labels->count) : Py_NewRef(Py_None);
    for (size_t i = 0; labels && result && i < labels->count; i++) {
        PyObject *label =
            labels->strings ? decode_name(labels->strings[i]) : PyLong_FromLongLong(labels->integers[i]);
        if (!label || PyTuple_SetItem(result, (Py_ssize_t)i, label) < 0)
            Py_CLEAR(result);
    }
    return result;
}

PyObject *ab_py_report(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ab_model *model;
    return ab_py_to_model(capsule, &model) ? decode_name(ab_model_report(model)) : NULL;
}

static PyObject *describe_properties(const ab_metadata *metadata) {
    PyObject *pairs = PyTuple_New((Py_ssize_t)metadata->property_count);
    for (size_t i = 0; pairs && i < metadata->property_count; i++) {
        const ab_property *property = &metadata->properties[i];
        PyObject *pair = Py_BuildValue("y#y#", property->key, (Py_ssize_t)property->key_length,
                                       property->value, (Py_ssize_t)property->value_length);
        if (!pair || PyTuple_SetItem(pairs, (Py_ssize_t)i, pair) < 0)
            Py_CLEAR(pairs);
    }
    return pairs;
}

PyObject *ab_py_metadata(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ab_model *model;
    if (!ab_py_to_model(capsule, &model))
        return NULL;
    const ab_metadata *metadata = ab_model_metadata(model);
    return Py_BuildValue("NL(yyyyyy)", describe_properties(metadata), (long long)metadata->version,
                         metadata->producer_name, metadata->producer_version, metadata->domain,
                         metadata->description, metadata->graph_name, metadata->graph_description);
}

static PyObject *list_of(const uint64_t *counts, int length) {
    PyObject *list = PyList_New(length);
    for (int i = 0; list && i < length; i++) {
        PyObject *count = PyLong_FromUnsignedLongLong(counts[i]);
        if (!count || PyList_SetItem(list, i, count) < 0)
            Py_CLEAR(list);
    }
    return list;
}

PyObject *ab_py_stats(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ab_model *model;
    if (!ab_py_to_model(capsule, &model))
        return NULL;
    ab_stats stats = AB_STATS_INIT;
    ab_model_stats(model, &stats);
#define ENTRY(field) #field, (unsigned long long)stats.field
    return Py_BuildValue("{sKsKsKsKsKsKsKsKsKsKsKsNsN}", ENTRY(requests), ENTRY(failures), ENTRY(batches),
                         ENTRY(overlapped_batches), ENTRY(queued), ENTRY(queued_ns), ENTRY(running_ns),
                         ENTRY(unmerged_by_model), ENTRY(unmerged_by_shape), ENTRY(unmerged_by_size),
                         ENTRY(unmerged_alone), "batch_sizes", list_of(stats.batch_sizes, AB_BATCH_SIZE_BINS),
                         "latencies", list_of(stats.latencies, AB_LATENCY_BINS));
#undef ENTRY
}
