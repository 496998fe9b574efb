"""DLPack's structs in ctypes, for a producer that may say anything, and a consumer that sees it all."""

import ctypes as c

import numpy as np

CPU, CUDA = 1, 2
DELETER = c.CFUNCTYPE(None, c.c_void_p)  # ctypes drops the interpreter lock to call one
_new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
_pointer_of = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))
_rename = c.PYFUNCTYPE(c.c_int, c.py_object, c.c_char_p)(("PyCapsule_SetName", c.pythonapi))
name_of = c.PYFUNCTYPE(c.c_char_p, c.py_object)(("PyCapsule_GetName", c.pythonapi))


class Description(c.Structure):
    _fields_ = (
        ("data", c.c_uint64),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("rank", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Legacy(c.Structure):
    _fields_ = (("tensor", Description), ("context", c.c_void_p), ("deleter", DELETER))


class Versioned(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", DELETER),
        ("flags", c.c_uint64),
        ("tensor", Description),
    )


NAMES = {Legacy: b"dltensor", Versioned: b"dltensor_versioned"}
USED_NAMES = {form: b"used_" + name for form, name in NAMES.items()}


def sizes(values):
    return (c.c_int64 * len(values))(*values)


class Producer:
    """Lends `array` through DLPack alone, with any `changes` to its description."""

    def __init__(self, array, form=Versioned, on_lending=None, **changes):
        self.array, self.deletions, self.streams, self._on_lending = array, 0, [], on_lending
        fields = {
            "data": array.ctypes.data,
            "device_type": CPU,
            "rank": array.ndim,
            "code": {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}[array.dtype.kind],
            "bits": 8 * array.itemsize,
            "lanes": 1,
            "shape": sizes(array.shape),
            "strides": sizes([stride // array.itemsize for stride in array.strides]),
        }
        self.managed = form(tensor=Description(**fields | changes), deleter=DELETER(self._delete))
        if form is Versioned:
            self.managed.major, self.managed.flags = 1, 1  # read-only

    def _delete(self, _):
        self.deletions += 1

    def __dlpack_device__(self):
        return self.managed.tensor.device_type, self.managed.tensor.device_id

    def __dlpack__(self, stream=None, **since_version_1):
        if since_version_1 and isinstance(self.managed, Legacy):
            raise TypeError("unexpected keyword")
        self.streams.append(stream)
        if self._on_lending:
            self._on_lending(stream)
        self.capsule = _new_capsule(c.addressof(self.managed), NAMES[type(self.managed)], None)
        return self.capsule


def consume(capsule):
    """The struct in a capsule, whose deleter is now the caller's to call."""
    form = Versioned if name_of(capsule) == NAMES[Versioned] else Legacy
    managed = form.from_address(_pointer_of(capsule, NAMES[form]))
    _rename(capsule, USED_NAMES[form])
    return managed


def delete(managed):
    managed.deleter(c.addressof(managed))


def floats_at(address, count):
    return np.ctypeslib.as_array((c.c_float * count).from_address(address))
