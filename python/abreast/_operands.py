"""Turns a request's values, on the host or on the model's GPU, into operands that the library can read."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _dlpack, _native
from ._error import Error
from ._ports import MAX_RANK, Signature, numpy_dtype
from ._snapshots import Snapshots
from ._stream import Stream
from ._tensor import Tensor


class OperandBuilder:
    """Makes a request's operands. Unless they are lent, what the caller can overwrite is copied."""

    def __init__(self, inputs: Signature, snapshots: Snapshots, model: _native._Model, device: str) -> None:
        self._inputs, self._snapshots, self._model, self._device = inputs, snapshots, model, device

    def for_queue(
        self, values: Mapping[str, object], lend: bool, may_omit: bool = False
    ) -> tuple[list[_native._Operand], bool]:
        """Returns operands that are ready for any lane, and whether any of them was given on a device."""
        self._inputs.check_names(values, may_omit)
        foreign = self._foreign_on_gpu(values)
        tensors = [value for value in values.values() if isinstance(value, Tensor)]
        for tensor in tensors:
            tensor._wait()
        # Other libraries can write to a Tensor on CUDA through DLPack, but not to one on Vulkan.
        if not foreign and (lend or not any(tensor.device.startswith("cuda") for tensor in tensors)):
            return self._gather(values, {}, lend), bool(tensors)
        with Stream._borrow(self._model) as stream:
            operands = self._gather(values, self._borrow_all(values, foreign, stream), lend)
            if not lend:
                operands = [
                    self._snapshot_on_gpu(name, operand, stream) if isinstance(operand, tuple) else operand
                    for name, operand in zip(self._inputs.dtypes, operands, strict=True)
                ]
            stream.record().wait()
        return operands, True

    def for_stream(self, values: Mapping[str, object], stream: Stream, lend: bool) -> list[_native._Operand]:
        """Returns operands that are ready for the stream's later work."""
        if stream.device != self._device:
            raise Error(f"the stream is on {stream.device}, but the model is on {self._device}")
        self._inputs.check_names(values)
        foreign = self._foreign_on_gpu(values)
        for value in values.values():
            if isinstance(value, Tensor):
                _order_after_writer(stream, value)
        return self._gather(values, self._borrow_all(values, foreign, stream), lend)

    def _foreign_on_gpu(self, values: Mapping[str, object]) -> list[str]:
        """The names of the values that other libraries hold on the model's GPU."""
        names = []
        for name, value in values.items():
            device = value.device if isinstance(value, Tensor) else _dlpack.cuda_device_of(value)
            if device not in (None, "cpu", self._device):
                raise Error(f"input {name!r} is on {device}, but the model is on {self._device}")
            if device and not isinstance(value, Tensor):
                names.append(name)
        return names

    def _borrow_all(
        self, values: Mapping[str, object], foreign: list[str], stream: Stream
    ) -> dict[str, _native._Operand]:
        return {name: self._foreign(name, values[name], stream) for name in foreign}

    def _gather(
        self, values: Mapping[str, object], borrowed: dict[str, _native._Operand], lend: bool
    ) -> list[_native._Operand]:
        return [
            self._host_or_tensor(name, values[name], lend)
            if name in values and name not in borrowed
            else borrowed.get(name)
            for name in self._inputs.dtypes
        ]

    def _host_or_tensor(self, name: str, value: object, lend: bool) -> _native._Operand:
        snapshot = None if lend else self._snapshots.take
        if not isinstance(value, Tensor):
            return self._inputs.array(name, value, snapshot)
        on_host = value.device == "cpu"
        # A Tensor that a stream has yet to fill is read in that stream's order.
        needs_snapshot = on_host and not lend and not value._pending()
        if self._is_addressable(value) and value._dtype == self._inputs.dtypes[name] and not needs_snapshot:
            return value._storage
        return self._inputs.array(name, value.__array__(), snapshot if on_host else None)

    def _snapshot_on_gpu(
        self, name: str, storage: _native._DeviceOperand, stream: Stream
    ) -> _native._Operand:
        """Unbatched inputs go to the host, where those of different requests can be compared."""
        address, shape, owner = storage
        dtype = self._inputs.dtypes[name]
        size = math.prod(shape) * dtype.itemsize
        if size == 0:
            return storage
        if name in self._snapshots.unbatched:
            stream.record().wait()
            memory: Any = _native.download(self._model, address, size)[2]
            return self._snapshots.adopt(name, address, np.ndarray(shape, dtype, memory))
        address, _, copy = _native.copy_on_stream(self._model, stream._handle, address, size)
        return address, shape, (copy, owner)  # the original must last until the stream has copied it

    def _is_addressable(self, tensor: Tensor) -> bool:
        """Whether the model can read the tensor in place. On Vulkan, both must share a device instance."""
        if tensor.__dlpack_device__()[0] == _dlpack.VULKAN:
            return _native.shares_gpu(tensor._storage[2], self._model)
        return tensor.device == self._device

    def _foreign(self, name: str, value: object, stream: Stream) -> _native._Operand:
        try:
            tensor = _dlpack.borrow(value, stream.native)
            dtype = numpy_dtype(name, tensor.dtype)
        except (BufferError, TypeError, ValueError, RuntimeError) as error:
            raise Error(f"input {name!r} cannot be borrowed: {error}") from error
        usable = tensor.is_dense and tensor.address % dtype.itemsize == 0 and len(tensor.shape) <= MAX_RANK
        if usable and dtype == self._inputs.dtypes[name]:
            return tensor.address, tensor.shape, tensor.owner
        stream.record().wait()
        return self._inputs.array(name, tensor.download(dtype, self._model))


def _order_after_writer(stream: Stream, tensor: Tensor) -> None:
    if event := tensor._pending():
        try:
            stream.wait(event)
        except Error:  # an event orders only the streams of its own instance of a device
            tensor._wait()
