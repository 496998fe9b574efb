"""DLPack's constants, and borrowing the tensors of other libraries."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from . import _native

CPU, CUDA, VULKAN = 1, 2, 7
LEGACY_STREAM, PER_THREAD_STREAM, NO_ORDERING = 1, 2, -1
_ON_HOST = (CPU, 3)  # 3 is pinned host memory
_ON_GPU = (CUDA, 13)  # 13 is CUDA's managed memory
_DEVICE_TYPES = {"cpu": CPU, "cuda": CUDA, "vulkan": VULKAN}
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_TYPE_KINDS = {code: kind for kind, code in _TYPE_CODES.items()}


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...


def device_code(device: str) -> tuple[int, int]:
    kind, _, ordinal = device.partition(":")
    return _DEVICE_TYPES[kind], int(ordinal or 0)


def type_code(dtype: str) -> int:
    return _TYPE_CODES[dtype.rstrip("0123456789")]


def _type_name(code: int, bits: int, lanes: int) -> str:
    kind = _TYPE_KINDS.get(code)
    if kind is None or lanes != 1 or bits % 8 != 0 or (kind == "bool" and bits != 8):
        raise BufferError(f"its DLPack type (code {code}, {bits} bits, {lanes} lanes) is unknown")
    return kind if kind == "bool" else f"{kind}{bits}"


def cuda_device_of(value: Any) -> str | None:
    """The name of the CUDA device that holds `value`, if one does."""
    try:
        kind, ordinal = value.__dlpack_device__()
    except Exception:  # converting the value will report what is wrong
        return None
    return f"cuda:{ordinal}" if kind in _ON_GPU else None


class Borrowed(NamedTuple):
    """Another library's tensor, which stays in place for as long as `owner` lives."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: str
    owner: object

    @property
    def is_dense(self) -> bool:
        steps = zip(self.shape, self.strides, _dense_strides(self.shape), strict=True)
        return 0 in self.shape or all(size == 1 or stride == dense for size, stride, dense in steps)

    def view(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """A read-only array over memory of the host's."""
        if 0 in self.shape:  # an empty tensor may have no address
            return np.empty(self.shape, dtype)
        return np.asarray(_Interface(self, dtype.itemsize)).view(dtype)

    def download(self, dtype: np.dtype[Any], model: _native._Model, member: int) -> NDArray[Any]:
        """An array over a copy of all that lies between the first and last elements on the model's GPU."""
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        extents = [
            (size - 1) * stride * dtype.itemsize
            for size, stride in zip(self.shape, self.strides, strict=True)
        ]
        before = -sum(extent for extent in extents if extent < 0)
        address, _, memory = _native.download(
            model, member, self.address - before, sum(map(abs, extents)) + dtype.itemsize
        )
        return self._replace(address=address + before, owner=memory).view(dtype)


class _Interface:
    """Shows NumPy untyped elements, since it has no name for bfloat16, and becomes the array's base."""

    def __init__(self, tensor: Borrowed, item_size: int) -> None:
        self.owner = tensor.owner
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, True),
            "typestr": f"|V{item_size}",
            "shape": tensor.shape,
            "strides": tuple([stride * item_size for stride in tensor.strides]),
        }


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def borrow(value: Any, stream: int | None = None) -> Borrowed:
    """Borrows a host tensor or, given a `stream`, a GPU's. The producer makes that stream wait for it."""
    if getattr(value, "requires_grad", False):  # PyTorch does not export a tensor that requires gradients
        value = value.detach()
    if hasattr(value, "resolve_neg"):  # PyTorch negates lazily, and would export the unnegated elements
        value = value.resolve_neg()
    ordering = {} if stream is None else {"stream": stream}
    try:
        capsule = value.__dlpack__(max_version=(1, 0), **ordering)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = value.__dlpack__(**ordering)
    address, shape, strides, element, kind, owner = _native.dlpack_in(capsule)
    if kind not in (_ON_HOST if stream is None else _ON_GPU):
        raise BufferError(f"it is in the memory of another device (DLPack's type {kind})")
    return Borrowed(address, shape, strides or _dense_strides(shape), _type_name(*element), owner)
