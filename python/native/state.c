// A state's capsule, and reading, copying and resetting it.
#include "native.h"

static const char capsule_name[] = "abreast.state";

int ab_py_to_state(PyObject *capsule_or_none, void *state) {
    ab_state **into = state;
    *into = capsule_or_none == Py_None ? NULL : PyCapsule_GetPointer(capsule_or_none, capsule_name);
    return *into || capsule_or_none == Py_None;
}

static void release_state(ab_state *state) {
    PyThreadState *thread = PyEval_SaveThread();
    ab_state_release(state);
    PyEval_RestoreThread(thread);
}

static void destroy_capsule(PyObject *capsule) {
    release_state(PyCapsule_GetPointer(capsule, capsule_name));
}

static PyObject *own_or_raise(ab_status status, ab_state *state) {
    if (status != AB_OK)
        return ab_py_raise(status);
    PyObject *capsule = PyCapsule_New(state, capsule_name, destroy_capsule);
    if (!capsule)
        release_state(state);
    return capsule;
}

PyObject *ab_py_new_state(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ab_model *model;
    ab_state *state;
    if (!ab_py_to_model(capsule, &model))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_model_new_state(model, &state);
    PyEval_RestoreThread(thread);
    return own_or_raise(status, state);
}

PyObject *ab_py_output_carried(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_model *model;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(arguments, "O&n", ab_py_to_model, &model, &index))
        return NULL;
    return PyBool_FromLong(ab_model_output_carried(model, (size_t)index));
}

PyObject *ab_py_state_device(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const ab_state *state = PyCapsule_GetPointer(capsule, capsule_name);
    return state ? ab_py_describe_device(ab_state_device(state)) : NULL;
}

PyObject *ab_py_state_length(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ab_state *state;
    return ab_py_to_state(capsule, &state) ? PyLong_FromLongLong(ab_state_length(state)) : NULL;
}

PyObject *ab_py_copy_state(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ab_state *state, *copy;
    if (!ab_py_to_state(capsule, &state))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_state_copy(state, &copy);
    PyEval_RestoreThread(thread);
    return own_or_raise(status, copy);
}

PyObject *ab_py_reset_state(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ab_state *state;
    if (!ab_py_to_state(capsule, &state))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_state_reset(state);
    PyEval_RestoreThread(thread);
    return ab_py_none_or_raise(status);
}

static bool append_tensor(PyObject *list, const char *name, ab_tensor *tensor) {
    PyObject *entry = Py_BuildValue("ysN", name, ab_dtype_name(ab_tensor_dtype(tensor)),
                                    ab_py_wrap_tensor(tensor, Py_None));
    bool added = entry && PyList_Append(list, entry) == 0;
    Py_XDECREF(entry);
    return added;
}

PyObject *ab_py_read_state(PyObject *Py_UNUSED(module), PyObject *capsule) {
    ab_state *state;
    if (!ab_py_to_state(capsule, &state))
        return NULL;
    size_t count = ab_state_count(state);
    ab_tensor **tensors = (ab_tensor **)PyMem_Calloc(count + 1, sizeof(ab_tensor *));
    if (!tensors)
        return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_state_read(state, tensors, count);
    PyEval_RestoreThread(thread);
    PyObject *list = ab_py_check(status) ? PyList_New(0) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (list && tensors[i] && !append_tensor(list, ab_state_name(state, i), tensors[i]))
            Py_CLEAR(list);
        ab_tensor_release(tensors[i]);
    }
    PyMem_Free((void *)tensors);
    return list;
}
