// Outputs reach Python without a copy, as objects that own a tensor. One is the base of each NumPy array, and
// the memory of each abreast.Tensor.
#include "native.h"

// These are set once, on import.
static PyTypeObject *memory_type;
static PyObject *ndarray, *dtype_name;

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    const ab_py_memory *memory = (ab_py_memory *)self;
    if (memory->gpu) {
        view->obj = PyErr_Format(PyExc_BufferError, "the host cannot read a GPU's memory");
        return -1;
    }
    return PyBuffer_FillInfo(view, self, ab_tensor_data(memory->tensor),
                             (Py_ssize_t)ab_tensor_bytes(memory->tensor), 0, flags);
}

static void destroy_memory(PyObject *self) {
    ab_tensor_release(((ab_py_memory *)self)->tensor);
    PyObject_Free(self);
    Py_DECREF((PyObject *)memory_type);
}

bool ab_py_output_init(void) {
    // Slots hold functions as `void *`, which POSIX allows and ISO C does not.
    PyType_Slot slots[] = {
        {Py_bf_getbuffer, __extension__(void *) get_buffer},
        {Py_tp_dealloc, __extension__(void *) destroy_memory},
        {0, NULL},
    };
    PyType_Spec spec = {
        .name = "abreast._native.Memory",
        .basicsize = sizeof(ab_py_memory),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    memory_type = (PyTypeObject *)PyType_FromSpec(&spec);
    PyObject *numpy = memory_type ? PyImport_ImportModule("numpy") : NULL;
    if (!numpy)
        return false;
    ndarray = PyObject_GetAttrString(numpy, "ndarray");
    Py_DECREF(numpy);
    dtype_name = ndarray ? PyUnicode_InternFromString("dtype") : NULL;
    return dtype_name != NULL;
}

bool ab_py_is_array(PyObject *object) {
    return PyObject_TypeCheck(object, (PyTypeObject *)ndarray);
}

bool ab_py_is_array_of(PyObject *object, PyObject *dtype) {
    PyObject *found =
        Py_IS_TYPE(object, (PyTypeObject *)ndarray) ? PyObject_GetAttr(object, dtype_name) : NULL;
    bool matches = found && found == dtype;
    Py_XDECREF(found);
    return matches;
}

ab_py_memory *ab_py_as_memory(PyObject *object) {
    return Py_IS_TYPE(object, memory_type) ? (ab_py_memory *)object : NULL;
}

int ab_py_to_memory(PyObject *object, void *memory) {
    *(ab_py_memory **)memory = ab_py_as_memory(object);
    return *(ab_py_memory **)memory || PyErr_BadArgument();
}

PyObject *ab_py_integers(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (!value || PyTuple_SetItem(tuple, i, value) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *ab_py_shape(const ab_tensor *tensor) {
    return ab_py_integers(ab_tensor_shape(tensor), ab_tensor_rank(tensor));
}

PyObject *ab_py_wrap_tensor(ab_tensor *tensor, PyObject *dtype) {
    ab_py_memory *memory = PyObject_New(ab_py_memory, memory_type);
    if (!memory)
        return NULL;
    ab_tensor_retain(memory->tensor = tensor);
    ab_device *device = ab_tensor_device(tensor);
    memory->gpu = ab_tensor_memory(tensor) == AB_MEMORY_DEVICE && ab_py_is_gpu(device) ? device : NULL;
    PyObject *shape = ab_py_shape(tensor), *object = NULL;
    if (shape && dtype == Py_None)
        object = Py_BuildValue("NOO", PyLong_FromVoidPtr(ab_tensor_data(tensor)), shape, memory);
    else if (shape)
        object = PyObject_CallFunctionObjArgs(ndarray, shape, dtype, memory, NULL);
    Py_XDECREF(shape);
    Py_DECREF((PyObject *)memory);
    return object;
}

bool ab_py_add_output(PyObject *outputs, PyObject *port, ab_tensor *tensor) {
    PyObject *name, *dtype;
    if (!PyArg_UnpackTuple(port, "port", 2, 2, &name, &dtype))
        return false;
    PyObject *output = ab_py_wrap_tensor(tensor, dtype);
    bool added = output && PyDict_SetItem(outputs, name, output) == 0;
    Py_XDECREF(output);
    return added;
}

// Copies a tensor into the memory of `gpu`, or into host memory if `gpu` is NULL.
static PyObject *copy_of(const ab_tensor *from, ab_device *gpu) {
    ab_tensor *to;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status =
        ab_tensor_create_on(gpu, gpu ? AB_MEMORY_DEVICE : AB_MEMORY_HOST, ab_tensor_dtype(from),
                            ab_tensor_rank(from), ab_tensor_shape(from), &to);
    if (status == AB_OK)
        status = ab_tensor_copy(from, to);
    PyEval_RestoreThread(thread);
    PyObject *copy = ab_py_check(status) ? ab_py_wrap_tensor(to, Py_None) : NULL;
    ab_tensor_release(to);
    return copy;
}

PyObject *ab_py_copy(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const ab_py_memory *memory;
    int to_host;
    if (!PyArg_ParseTuple(arguments, "O&p", ab_py_to_memory, &memory, &to_host))
        return NULL;
    return copy_of(memory->tensor, to_host ? NULL : memory->gpu);
}

PyObject *ab_py_copy_on_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_model *model;
    Py_ssize_t member;
    ab_stream stream;
    void *address;
    long long size;
    if (!PyArg_ParseTuple(arguments, "O&nO&O&L", ab_py_to_model, &model, &member, ab_py_to_stream, &stream,
                          ab_py_to_address, &address, &size))
        return NULL;
    ab_device *device = ab_py_member(ab_model_device(model), member);
    if (!device)
        return NULL;
    int64_t shape[] = {size};
    ab_tensor *from, *to = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ab_status status = ab_tensor_wrap_on(device, AB_UINT8, 1, shape, address, &from);
    if (status == AB_OK)
        status = ab_tensor_create_on_stream(stream, AB_MEMORY_DEVICE, AB_UINT8, 1, shape, &to);
    if (status == AB_OK)
        status = ab_stream_copy(stream, from, to);
    PyEval_RestoreThread(thread);
    PyObject *copy = ab_py_check(status) ? ab_py_wrap_tensor(to, Py_None) : NULL;
    ab_tensor_release(from);
    ab_tensor_release(to);
    return copy;
}

PyObject *ab_py_same_bytes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer a, b;
    if (!PyArg_ParseTuple(arguments, "y*y*", &a, &b))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool same = a.len == b.len && memcmp(a.buf, b.buf, (size_t)a.len) == 0;
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&a);
    PyBuffer_Release(&b);
    return PyBool_FromLong(same);
}

PyObject *ab_py_gpu_of(PyObject *Py_UNUSED(module), PyObject *object) {
    const ab_py_memory *memory;
    if (!ab_py_to_memory(object, (void *)&memory))
        return NULL;
    return memory->gpu ? ab_py_describe_device(memory->gpu) : Py_NewRef(Py_None);
}

PyObject *ab_py_download(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ab_model *model;
    Py_ssize_t member;
    void *address;
    long long size;
    if (!PyArg_ParseTuple(arguments, "O&nO&L", ab_py_to_model, &model, &member, ab_py_to_address, &address,
                          &size))
        return NULL;
    ab_device *device = ab_py_member(ab_model_device(model), member);
    ab_tensor *bytes;
    if (!device || !ab_py_check(ab_tensor_wrap_on(device, AB_UINT8, 1, &(int64_t){size}, address, &bytes)))
        return NULL;
    PyObject *copy = copy_of(bytes, NULL);
    ab_tensor_release(bytes);
    return copy;
}
