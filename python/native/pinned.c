// NumPy arrays in pinned memory: making them, and recognising them among a request's inputs.
#include "native.h"

static PyObject *base_name; // set once, on import

bool ab_py_pinned_init(void) {
    base_name = PyUnicode_InternFromString("base");
    return base_name != NULL;
}

PyObject *ab_py_pinned_empty(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *name_or_model, *dtype, *sizes;
    const char *dtype_name;
    if (!PyArg_ParseTuple(arguments, "OOsO!", &name_or_model, &dtype, &dtype_name, &PyTuple_Type, &sizes))
        return NULL;
    int rank = (int)PyTuple_Size(sizes);
    int64_t shape[AB_MAX_RANK];
    for (int axis = 0; axis < rank && axis < AB_MAX_RANK; axis++)
        shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(sizes, axis));
    ab_device *device = PyErr_Occurred() ? NULL : ab_py_open_device(name_or_model);
    if (!device)
        return NULL;
    ab_tensor *tensor;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status =
        ab_tensor_create_on(device, AB_MEMORY_PINNED, ab_py_dtype_named(dtype_name), rank, shape, &tensor);
    PyEval_RestoreThread(thread);
    PyObject *array = ab_py_check(status) ? ab_py_wrap_tensor(tensor, dtype) : NULL;
    ab_tensor_release(tensor);
    ab_py_release_device(device);
    return array;
}

static bool is_pinned_for(const ab_tensor *tensor, const ab_device *device) {
    for (size_t i = 0; ab_tensor_memory(tensor) == AB_MEMORY_PINNED && ab_device_member(device, i); i++)
        if (ab_device_member(device, i) == ab_tensor_device(tensor))
            return true;
    return false;
}

// An array's base is its memory, and a view's base is an array.
ab_tensor *ab_py_pinned_tensor(PyObject *array, const ab_device *device) {
    PyObject *owner = Py_NewRef(array);
    while (owner && ab_py_is_array(owner)) {
        PyObject *base = PyObject_GetAttr(owner, base_name);
        Py_DECREF(owner);
        owner = base;
    }
    const ab_py_memory *memory = owner ? ab_py_as_memory(owner) : NULL;
    ab_tensor *tensor = memory && is_pinned_for(memory->tensor, device) ? memory->tensor : NULL;
    Py_XDECREF(owner);
    return tensor;
}
