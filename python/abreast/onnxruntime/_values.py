"""OrtValue: a tensor on the host or on a GPU, in memory of its own or at a caller's address."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _arguments, _native
from .._error import Error
from .._ports import DTYPE_NAMES, Array, numpy_dtype
from .._tensor import Tensor
from ._description import tensor_type

ElementType = DTypeLike | int  # NumPy's, or ONNX's number
_ONNX_NUMBERS = {"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7}
_ONNX_NUMBERS |= {"bool": 9, "float16": 10, "float64": 11, "uint32": 12, "uint64": 13, "bfloat16": 16}
_TYPE_NAMES = {number: name for name, number in _ONNX_NUMBERS.items()}


def device_named(device_type: str, device_id: int | None) -> str:
    """PyTorch's index of the CPU is None, and callers pass that on."""
    if device_type == "cpu":
        return "cpu"
    if device_type not in ("cuda", "gpu"):
        raise Error(f"device_type must be 'cpu' or 'cuda', but {device_type!r} was given", "unsupported")
    return f"cuda:{device_id or 0}"


def _dtype_of(element_type: ElementType) -> np.dtype[Any]:
    name = _TYPE_NAMES.get(element_type) if isinstance(element_type, int) else np.dtype(element_type).name
    if name not in DTYPE_NAMES:
        raise Error(f"the element type {element_type!r} is not supported", "unsupported")
    return numpy_dtype("the value", name)


def value_at(device: str, element_type: ElementType, shape: Sequence[int], address: int | None) -> OrtValue:
    """Borrows the memory at `address`. Without an address, it allocates."""
    dtype, gpu = _dtype_of(element_type), None if device == "cpu" else device.encode()
    sizes = tuple(_arguments.integer("a size", size, 0, sys.maxsize) for size in shape)
    if address is not None:
        address = _arguments.integer("buffer_ptr", address, 0, 2**64 - 1)
    if address == 0 and 0 in sizes:  # PyTorch gives an empty tensor no address
        address = None
    tensor = Tensor(_native.tensor_at(gpu, dtype.name, sizes, address), dtype)
    return OrtValue(tensor if gpu else np.asarray(tensor))


class OrtValue:
    """Make one with `ortvalue_from_numpy` or `ortvalue_from_shape_and_type`."""

    def __init__(self, data: Array | Tensor) -> None:
        self._data = data  # a Tensor only on a GPU

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """On the CPU, the value shares the array's memory."""
        return OrtValue(np.asarray(numpy_obj, order="C"))._on(device_named(device_type, device_id))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: ElementType, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return value_at(device_named(device_type, device_id), element_type, shape, None)

    @property
    def _device(self) -> str:
        return self._data.device if isinstance(self._data, Tensor) else "cpu"

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._data._dtype if isinstance(self._data, Tensor) else self._data.dtype

    def _on(self, device: str) -> OrtValue:
        """The value itself if it is there, and otherwise a copy."""
        if device == self._device:
            return self
        copy = value_at(device, self._dtype, self.shape(), None)
        copy.update_inplace(self)
        return copy

    def _memory(self) -> _native._Memory:
        if isinstance(self._data, Tensor):
            return self._data._storage[2]
        return _native.tensor_at(None, self._dtype.name, self._data.shape, self.data_ptr())[2]

    def update_inplace(self, data: Array | OrtValue) -> None:
        source = data if isinstance(data, OrtValue) else OrtValue.ortvalue_from_numpy(data)
        if (source._dtype, source.shape()) != (self._dtype, self.shape()):
            wanted, given = (f"{value._dtype} {value.shape()}" for value in (self, source))
            raise Error(f"{given} cannot be written to a value that is {wanted}")
        if isinstance(self._data, Tensor) or isinstance(source._data, Tensor):
            if not isinstance(self._data, Tensor) and not self._data.flags.writeable:
                raise Error("the value's array is read-only")
            _native.copy_into(source._memory(), self._memory())
        else:
            np.copyto(self._data, source._data)

    def numpy(self) -> Array:
        """On the CPU this is the value's own memory, and from a GPU it is a copy."""
        return np.asarray(self._data)

    def shape(self) -> list[int]:
        return list(self._data.shape)

    def data_ptr(self) -> int:
        return self._data._storage[0] if isinstance(self._data, Tensor) else self._data.ctypes.data

    def device_name(self) -> str:
        return self._device.partition(":")[0]

    def data_type(self) -> str:
        return tensor_type("string" if self._dtype.kind in "OSU" else self._dtype.name)

    def element_type(self) -> int:
        return _ONNX_NUMBERS[_dtype_of(self._dtype).name]

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._data, dtype) if copy else np.asarray(self._data, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()


def operand_for(device: str, value: object) -> Any:
    """What a model on `device` can take for one entry of a feed."""
    if not isinstance(value, OrtValue):
        return value
    return value._data if value._device == device else value.numpy()
