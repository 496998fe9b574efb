#include "request.h"

// A larger copy would keep the interpreter lock for longer than it takes to hand it over.
enum { LARGEST_SNAPSHOT = 64 << 10 };

void ab_py_request_retain(ab_py_request *self) {
    atomic_fetch_add_explicit(&self->references, 1, memory_order_relaxed); // the caller's keeps it alive
}

void ab_py_request_release(ab_py_request *self) {
    if (atomic_fetch_sub_explicit(&self->references, 1, memory_order_acq_rel) > 1)
        return;
    for (size_t i = 0; i < self->input_count; i++) {
        ab_tensor_release(self->inputs[i].tensor);
        PyBuffer_Release(&self->views[i]);
    }
    Py_XDECREF(self->operands);
    Py_DECREF(self->output_ports);
    Py_DECREF(self->owner);
    Py_DECREF(self->capsule);
    PyMem_Free(self);
}

void ab_py_request_release_without_gil(ab_py_request *self) {
    if (!ab_py_begin_callback())
        return;
    PyGILState_STATE state = PyGILState_Ensure();
    ab_py_request_release(self);
    PyGILState_Release(state);
    ab_py_end_callback();
}

// Pinned elements stay part of their own tensor, so that the device reads them directly.
static ab_status borrow(ab_tensor *pinned, ab_dtype dtype, int rank, const int64_t *shape, void *data,
                        ab_tensor **tensor) {
    if (!pinned)
        return ab_tensor_wrap(dtype, rank, shape, data, tensor);
    return ab_tensor_view(pinned, (uintptr_t)data - (uintptr_t)ab_tensor_data(pinned), dtype, rank, shape,
                          tensor);
}

// Adds the model's input `index` to the request, and returns where its tensor belongs.
static ab_tensor **add_input(ab_py_request *self, size_t index) {
    ab_input *input = &self->inputs[self->input_count++];
    input->name = ab_model_input(self->model->model, index)->name;
    return &input->tensor;
}

// Adds an input with the elements of an array, or a copy of them.
static bool take_array(ab_py_request *self, size_t index, PyObject *array, bool snapshot) {
    Py_buffer *view = &self->views[self->input_count];
    ab_tensor **tensor = add_input(self, index);
    if (PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS) < 0)
        return false;
    ab_dtype dtype = ab_model_input(self->model->model, index)->dtype;
    if ((size_t)view->itemsize != ab_dtype_size(dtype) || view->ndim > AB_MAX_RANK) {
        PyErr_BadInternalCall();
        return false;
    }
    int64_t shape[AB_MAX_RANK];
    for (int axis = 0; axis < view->ndim; axis++)
        shape[axis] = view->shape[axis];
    if (!snapshot) {
        ab_tensor *pinned = ab_py_pinned_tensor(array, ab_model_device(self->model->model));
        pinned = view->len > 0 ? pinned : NULL; // an empty view may have any address
        return !PyErr_Occurred() && ab_py_check(borrow(pinned, dtype, view->ndim, shape, view->buf, tensor));
    }
    if (view->len > LARGEST_SNAPSHOT || !ab_py_check(ab_tensor_create(dtype, view->ndim, shape, tensor)))
        return false;
    memcpy(ab_tensor_data(*tensor), view->buf, (size_t)view->len);
    PyBuffer_Release(view);
    return true;
}

// The host's memory is ordinary memory to the library, so that it ties the request to no member of a group.
static bool wrap_address(const ab_device *device, ab_dtype dtype, PyObject *operand, ab_tensor **tensor) {
    void *address;
    PyObject *sizes, *owner;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(operand, "O&O!On", ab_py_to_address, &address, &PyTuple_Type, &sizes, &owner,
                          &index))
        return false;
    ab_device *member = ab_py_member(device, index);
    if (!member)
        return false;
    int rank = (int)PyTuple_Size(sizes);
    int64_t shape[AB_MAX_RANK];
    for (int axis = 0; axis < rank && axis < AB_MAX_RANK; axis++)
        shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(sizes, axis));
    return !PyErr_Occurred() &&
           ab_py_check(ab_py_is_gpu(member) ? ab_tensor_wrap_on(member, dtype, rank, shape, address, tensor)
                                            : ab_tensor_wrap(dtype, rank, shape, address, tensor));
}

static bool take_operand(ab_py_request *self, size_t index) {
    ab_model *model = self->model->model;
    PyObject *operand = PyList_GetItem(self->operands, (Py_ssize_t)index);
    if (operand && PyTuple_CheckExact(operand))
        return wrap_address(ab_model_device(model), ab_model_input(model, index)->dtype, operand,
                            add_input(self, index));
    return operand == Py_None || (operand && take_array(self, index, operand, false));
}

static bool take_from_dict(ab_py_request *self, size_t index, PyObject *given, PyObject *input_ports,
                           int flags) {
    PyObject *port = PyTuple_GetItem(input_ports, (Py_ssize_t)index);
    if (port && (flags & AB_PY_MAY_OMIT) && PyDict_Contains(given, PyTuple_GetItem(port, 0)) == 0)
        return true;
    PyObject *value = port ? PyObject_GetItem(given, PyTuple_GetItem(port, 0)) : NULL;
    bool taken = value && ab_py_is_array_of(value, PyTuple_GetItem(port, 1)) &&
                 take_array(self, index, value, flags & AB_PY_SNAPSHOT);
    Py_XDECREF(value);
    return taken;
}

// Makes a request with room for all the inputs, and none yet.
static ab_py_request *allocate(PyObject *capsule, PyObject *output_ports, PyObject *owner) {
    ab_py_model *model;
    if (!ab_py_to_model_state(capsule, &model))
        return NULL;
    size_t count = ab_model_input_count(model->model);
    ab_py_request *self = PyMem_Calloc(1, sizeof *self + count * (sizeof(Py_buffer) + sizeof(ab_input)));
    if (!self) {
        PyErr_NoMemory();
        return NULL;
    }
    atomic_init(&self->references, 1);
    self->model = model;
    self->views = (Py_buffer *)(self + 1);
    self->inputs = (ab_input *)(self->views + count);
    self->capsule = Py_NewRef(capsule);
    self->owner = Py_NewRef(owner);
    self->output_ports = Py_NewRef(output_ports);
    return self;
}

ab_py_request *ab_py_request_create(PyObject *capsule, PyObject *operands, PyObject *output_ports,
                                    PyObject *owner) {
    ab_py_request *self = allocate(capsule, output_ports, owner);
    if (!self)
        return NULL;
    self->operands = Py_NewRef(operands);
    for (size_t i = 0; i < ab_model_input_count(self->model->model); i++) {
        if (!take_operand(self, i)) {
            ab_py_request_release(self);
            return NULL;
        }
    }
    return self;
}

ab_py_request *ab_py_request_from_dict(PyObject *capsule, PyObject *given, PyObject *input_ports, int flags,
                                       PyObject *output_ports, PyObject *owner) {
    ab_py_request *self = PyDict_CheckExact(given) ? allocate(capsule, output_ports, owner) : NULL;
    if (!self)
        return NULL;
    bool taken = true;
    for (size_t i = 0; taken && i < ab_model_input_count(self->model->model); i++)
        taken = take_from_dict(self, i, given, input_ports, flags);
    if (taken && (size_t)PyDict_Size(given) == self->input_count)
        return self;
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) // Ctrl-C is not one
        PyErr_Clear();
    ab_py_request_release(self);
    return NULL;
}

// On the CPU, device memory is allocated in whole pages, which would be wasteful for small results.
ab_memory ab_py_request_output_memory(const ab_py_request *self, bool on_device) {
    return on_device && self->model->is_on_gpu ? AB_MEMORY_DEVICE : AB_MEMORY_HOST;
}

PyObject *ab_py_request_outputs(const ab_py_request *self, ab_future *future) {
    PyObject *outputs = PyDict_New();
    for (Py_ssize_t i = 0; outputs && i < PyTuple_Size(self->output_ports); i++) {
        ab_tensor *output = ab_future_output(future, (size_t)i);
        if (output && !ab_py_add_output(outputs, PyTuple_GetItem(self->output_ports, i), output))
            Py_CLEAR(outputs);
    }
    return outputs;
}
