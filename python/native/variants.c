// Models that are made from another: selections of its outputs, and compilations of its file for examples.
#include "native.h"

// Each tuple has a name, a shape, and the elements or None. The examples borrow from the tuples.
static bool read_example(PyObject *tuple, ab_example *example) {
    PyObject *shape;
    const char *data;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(tuple, "yO!z#", &example->name, &PyTuple_Type, &shape, &data, &size))
        return false;
    example->data = data;
    example->rank = (int)PyTuple_Size(shape);
    for (int axis = 0; axis < example->rank && axis < AB_MAX_RANK; axis++)
        example->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    return !PyErr_Occurred();
}

// The result needs `PyMem_Free`.
static ab_example *read_examples(PyObject *tuples, size_t *count) {
    *count = (size_t)PyTuple_Size(tuples);
    ab_example *examples = PyMem_Calloc(*count + 1, sizeof *examples);
    if (!examples)
        PyErr_NoMemory();
    for (size_t i = 0; examples && i < *count; i++) {
        if (!read_example(PyTuple_GetItem(tuples, (Py_ssize_t)i), &examples[i])) {
            PyMem_Free(examples);
            return NULL;
        }
    }
    return examples;
}

PyObject *ab_py_fits(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_model *model;
    PyObject *tuples;
    size_t count;
    if (!PyArg_ParseTuple(arguments, "O&O!", ab_py_to_model, &model, &PyTuple_Type, &tuples))
        return NULL;
    ab_example *examples = read_examples(tuples, &count);
    if (!examples)
        return NULL;
    bool fits = ab_model_fits(model, examples, count);
    PyMem_Free(examples);
    return PyBool_FromLong(fits);
}

PyObject *ab_py_load_variant(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_model *general, *model = NULL;
    const char *path, *bytes;
    Py_ssize_t path_size, size, request_memory_limit;
    PyObject *tuples;
    ab_model_options options = AB_MODEL_OPTIONS_INIT;
    if (!PyArg_ParseTuple(arguments, "O&z#y#O!nO&", ab_py_to_model, &general, &path, &path_size, &bytes,
                          &size, &PyTuple_Type, &tuples, &request_memory_limit, ab_py_to_options, &options))
        return NULL;
    options.request_memory_limit = (size_t)request_memory_limit;
    ab_example *examples = read_examples(tuples, &options.example_count);
    options.examples = examples;
    PyObject *capsule = NULL;
    if (examples) {
        PyThreadState *thread = PyEval_SaveThread();
        ab_device *device = ab_model_device(general);
        ab_status status = path ? ab_model_load(device, path, &options, &model)
                                : ab_model_load_memory(device, bytes, (size_t)size, &options, &model);
        PyEval_RestoreThread(thread);
        capsule = ab_py_finish_load(status, model, false);
    }
    PyMem_Free(examples);
    ab_py_free_options(&options);
    return capsule;
}

PyObject *ab_py_select_outputs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_model *whole, *model = NULL;
    PyObject *tuple;
    if (!PyArg_ParseTuple(arguments, "O&O!", ab_py_to_model, &whole, &PyTuple_Type, &tuple))
        return NULL;
    size_t count = (size_t)PyTuple_Size(tuple);
    const char **names = PyMem_Calloc(count + 1, sizeof(char *));
    if (!names)
        return PyErr_NoMemory();
    for (size_t i = 0; i < count && !PyErr_Occurred(); i++)
        names[i] = PyBytes_AsString(PyTuple_GetItem(tuple, (Py_ssize_t)i));
    PyObject *capsule = NULL;
    if (!PyErr_Occurred()) {
        PyThreadState *thread = PyEval_SaveThread();
        ab_status status = ab_model_select_outputs(whole, names, count, &model);
        PyEval_RestoreThread(thread);
        capsule = ab_py_finish_load(status, model, false);
    }
    PyMem_Free((void *)names);
    return capsule;
}
