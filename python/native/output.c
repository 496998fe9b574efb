// Outputs become NumPy arrays without a copy: each array's base object owns the tensor.
#include "native.h"

typedef struct tensor_owner {
    PyObject base;
    ab_tensor *tensor;
} tensor_owner;

// Both set once, on import.
static PyTypeObject *owner_type;
static PyObject *ndarray;

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    ab_tensor *tensor = ((tensor_owner *)self)->tensor;
    return PyBuffer_FillInfo(view, self, ab_tensor_data(tensor), (Py_ssize_t)ab_tensor_bytes(tensor), 0,
                             flags);
}

static void destroy_owner(PyObject *self) {
    ab_tensor_release(((tensor_owner *)self)->tensor);
    PyObject_Free(self);
    Py_DECREF((PyObject *)owner_type);
}

bool ab_py_output_init(void) {
    // Slots hold functions as `void *`, which POSIX allows and ISO C does not.
    PyType_Slot slots[] = {
        {Py_bf_getbuffer, __extension__(void *) get_buffer},
        {Py_tp_dealloc, __extension__(void *) destroy_owner},
        {0, NULL},
    };
    PyType_Spec spec = {
        .name = "abreast._native.Tensor",
        .basicsize = sizeof(tensor_owner),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    owner_type = (PyTypeObject *)PyType_FromSpec(&spec);
    PyObject *numpy = owner_type ? PyImport_ImportModule("numpy") : NULL;
    if (!numpy)
        return false;
    ndarray = PyObject_GetAttrString(numpy, "ndarray");
    Py_DECREF(numpy);
    return ndarray != NULL;
}

PyObject *ab_py_shape(const ab_tensor *tensor) {
    int rank = ab_tensor_rank(tensor);
    PyObject *shape = PyTuple_New(rank);
    for (int axis = 0; shape && axis < rank; axis++) {
        PyObject *size = PyLong_FromLongLong(ab_tensor_shape(tensor)[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size) < 0)
            Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *array_over(ab_tensor *tensor, PyObject *dtype) {
    tensor_owner *owner = PyObject_New(tensor_owner, owner_type);
    if (!owner)
        return NULL;
    ab_tensor_retain(tensor);
    owner->tensor = tensor;
    PyObject *shape = ab_py_shape(tensor);
    PyObject *array = shape ? PyObject_CallFunctionObjArgs(ndarray, shape, dtype, owner, NULL) : NULL;
    Py_XDECREF(shape);
    Py_DECREF((PyObject *)owner);
    return array;
}

static bool add_output(PyObject *outputs, PyObject *port, ab_tensor *tensor) {
    PyObject *name, *dtype;
    if (!PyArg_UnpackTuple(port, "port", 2, 2, &name, &dtype))
        return false;
    PyObject *array = array_over(tensor, dtype);
    bool added = array && PyDict_SetItem(outputs, name, array) == 0;
    Py_XDECREF(array);
    return added;
}

PyObject *ab_py_output_dict(PyObject *ports, ab_tensor *const *tensors) {
    PyObject *outputs = PyDict_New();
    for (Py_ssize_t i = 0; outputs && i < PyTuple_Size(ports); i++) {
        if (!add_output(outputs, PyTuple_GetItem(ports, i), tensors[i]))
            Py_CLEAR(outputs);
    }
    return outputs;
}
