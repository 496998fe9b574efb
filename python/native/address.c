// Tensors that a caller places itself, by an address or by naming a GPU. ONNX Runtime's IO binding needs
// them.
#include "native.h"

typedef struct placement {
    ab_device *gpu; // NULL for the host
    ab_dtype dtype;
    int rank;
    int64_t shape[AB_MAX_RANK];
    bool allocate;
    void *address;
} placement;

static ab_status place(const placement *at, ab_tensor **tensor) {
    if (at->allocate)
        return ab_tensor_create_on(at->gpu, at->gpu ? AB_MEMORY_DEVICE : AB_MEMORY_HOST, at->dtype, at->rank,
                                   at->shape, tensor);
    return at->gpu ? ab_tensor_wrap_on(at->gpu, at->dtype, at->rank, at->shape, at->address, tensor)
                   : ab_tensor_wrap(at->dtype, at->rank, at->shape, at->address, tensor);
}

PyObject *ab_py_tensor_at(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *gpu_name, *sizes, *address;
    const char *dtype_name;
    if (!PyArg_ParseTuple(arguments, "OsO!O", &gpu_name, &dtype_name, &PyTuple_Type, &sizes, &address))
        return NULL;
    placement at = {.dtype = ab_py_dtype_named(dtype_name),
                    .rank = (int)PyTuple_Size(sizes),
                    .allocate = address == Py_None};
    for (int axis = 0; axis < at.rank && axis < AB_MAX_RANK; axis++)
        at.shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(sizes, axis));
    if (PyErr_Occurred() || (!at.allocate && !ab_py_to_address(address, &at.address)))
        return NULL;
    at.gpu = gpu_name == Py_None ? NULL : ab_py_open_device(gpu_name);
    if (PyErr_Occurred())
        return NULL;
    ab_tensor *tensor;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = place(&at, &tensor);
    PyEval_RestoreThread(thread);
    PyObject *storage = ab_py_check(status) ? ab_py_wrap_tensor(tensor, Py_None) : NULL;
    ab_tensor_release(tensor);
    ab_py_release_device(at.gpu);
    return storage;
}

PyObject *ab_py_copy_into(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const ab_py_memory *from, *to;
    if (!PyArg_ParseTuple(arguments, "O&O&", ab_py_to_memory, &from, ab_py_to_memory, &to))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_tensor_copy(from->tensor, to->tensor);
    PyEval_RestoreThread(thread);
    return ab_py_none_or_raise(status);
}
