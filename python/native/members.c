// The members of a device, which may be a group.
#include "native.h"

bool ab_py_is_gpu(const ab_device *device) {
    return strcmp(ab_device_name(ab_device_member(device, 0)), "cpu") != 0;
}

ab_device *ab_py_member(const ab_device *device, Py_ssize_t index) {
    ab_device *member = ab_device_member(device, (size_t)index);
    if (!member)
        PyErr_BadInternalCall();
    return member;
}

PyObject *ab_py_describe_device(const ab_device *device) {
    return Py_BuildValue("sN", ab_device_name(device), PyLong_FromVoidPtr((void *)device));
}

PyObject *ab_py_describe_members(const ab_device *device) {
    PyObject *members = PyList_New(0);
    for (size_t i = 0; members && ab_device_member(device, i); i++) {
        PyObject *member = ab_py_describe_device(ab_device_member(device, i));
        if (!member || PyList_Append(members, member) < 0)
            Py_CLEAR(members);
        Py_XDECREF(member);
    }
    return members;
}
