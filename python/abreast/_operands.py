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

    def __init__(
        self, inputs: Signature, snapshots: Snapshots, model: _native._Model, members: list[_native._Device]
    ) -> None:
        self._inputs, self._snapshots, self._model, self._members = inputs, snapshots, model, members
        self._names = [name for name, _ in members]

    def for_queue(
        self, values: Mapping[str, object], lend: bool, state: _native._State | None = None
    ) -> tuple[list[_native._Operand], bool]:
        """Returns operands that are ready for any lane, and whether any of them was given on a device."""
        self._inputs.check_names(values, state is not None)
        foreign, member = self._locate(values, "the state", _native.state_device(state) if state else None)
        tensors = [value for value in values.values() if isinstance(value, Tensor)]
        for tensor in tensors:
            tensor._wait()
        # Other libraries can write to a Tensor on CUDA through DLPack, but not to one on Vulkan.
        if not foreign and (lend or not any(tensor.device.startswith("cuda") for tensor in tensors)):
            return self._gather(values, {}, lend, member), bool(tensors)
        with Stream._borrow(self._model, member) as stream:
            operands = self._gather(values, self._borrow_all(values, foreign, stream, member), lend, member)
            if not lend:
                operands = [
                    self._snapshot_on_gpu(name, operand, stream) if isinstance(operand, tuple) else operand
                    for name, operand in zip(self._inputs.dtypes, operands, strict=True)
                ]
            stream.record().wait()
        return operands, True

    def for_stream(
        self, values: Mapping[str, object], stream: Stream, lend: bool
    ) -> tuple[list[_native._Operand], int]:
        """Returns operands that are ready for the stream's later work, and the stream's member."""
        if stream.device not in self._names:
            raise Error(f"the stream is on {stream.device}, but the model is on {','.join(self._names)}")
        self._inputs.check_names(values)
        foreign, member = self._locate(values, "the stream", stream._device)
        for value in values.values():
            if isinstance(value, Tensor):
                _order_after_writer(stream, value)
        return self._gather(values, self._borrow_all(values, foreign, stream, member), lend, member), member

    def _member_for(self, device: _native._Device) -> int:
        """That very instance if it is one of the model's, and otherwise the first of the same name."""
        return self._members.index(device) if device in self._members else self._names.index(device[0])

    def _locate(
        self, values: Mapping[str, object], tie: str, tied_to: _native._Device | None
    ) -> tuple[list[str], int]:
        """The names of the values that other libraries hold on a GPU, and the member for all that are on one.

        `tie` says what has tied the request to a device already, if anything has.
        """
        member = self._member_for(tied_to) if tied_to and tied_to[0] in self._names else None
        foreign = []
        for name, value in values.items():
            gpu = value._gpu if isinstance(value, Tensor) else _foreign_gpu(value)
            if gpu is None:
                continue
            if gpu[0] not in self._names:
                raise Error(f"input {name!r} is on {gpu[0]}, but the model is on {','.join(self._names)}")
            if member is None:
                member, tie = self._member_for(gpu), f"input {name!r}"
            if gpu[0] != self._names[member]:
                raise Error(
                    f"{tie} is on {self._names[member]}, but input {name!r} is on {gpu[0]}, "
                    "and a request runs on one device"
                )
            if not isinstance(value, Tensor):
                foreign.append(name)
        return foreign, member or 0

    def _borrow_all(
        self, values: Mapping[str, object], foreign: list[str], stream: Stream, member: int
    ) -> dict[str, _native._Operand]:
        return {name: self._foreign(name, values[name], stream, member) for name in foreign}

    def _gather(
        self, values: Mapping[str, object], borrowed: dict[str, _native._Operand], lend: bool, member: int
    ) -> list[_native._Operand]:
        return [
            self._host_or_tensor(name, values[name], lend, member)
            if name in values and name not in borrowed
            else borrowed.get(name)
            for name in self._inputs.dtypes
        ]

    def _host_or_tensor(self, name: str, value: object, lend: bool, member: int) -> _native._Operand:
        snapshot = None if lend else self._snapshots.take
        if not isinstance(value, Tensor):
            return self._inputs.array(name, value, snapshot)
        on_host = value.device == "cpu"
        # A Tensor that a stream has yet to fill is read in that stream's order.
        needs_snapshot = on_host and not lend and not value._pending()
        is_usable = self._is_addressable(value, member) and value._dtype == self._inputs.dtypes[name]
        if is_usable and not needs_snapshot:
            return (*value._storage, member)
        return self._inputs.array(name, value.__array__(), snapshot if on_host else None)

    def _snapshot_on_gpu(
        self, name: str, storage: _native._DeviceOperand, stream: Stream
    ) -> _native._Operand:
        """Unbatched inputs go to the host, where those of different requests can be compared."""
        address, shape, owner, member = storage
        dtype = self._inputs.dtypes[name]
        size = math.prod(shape) * dtype.itemsize
        if size == 0:
            return storage
        if name in self._snapshots.unbatched:
            stream.record().wait()
            memory: Any = _native.download(self._model, member, address, size)[2]
            return self._snapshots.adopt(name, address, np.ndarray(shape, dtype, memory))
        address, _, copy = _native.copy_on_stream(self._model, member, stream._handle, address, size)
        return address, shape, (copy, owner), member  # the original must last until the stream has copied it

    def _is_addressable(self, tensor: Tensor, member: int) -> bool:
        """Whether the member can read the tensor in place. On Vulkan, both must share a device instance."""
        if tensor.__dlpack_device__()[0] == _dlpack.VULKAN:
            return tensor._gpu == self._members[member]
        return tensor.device == self._names[member]

    def _foreign(self, name: str, value: object, stream: Stream, member: int) -> _native._Operand:
        try:
            tensor = _dlpack.borrow(value, stream.native)
            dtype = numpy_dtype(name, tensor.dtype)
        except (BufferError, TypeError, ValueError, RuntimeError) as error:
            raise Error(f"input {name!r} cannot be borrowed: {error}") from error
        usable = tensor.is_dense and tensor.address % dtype.itemsize == 0 and len(tensor.shape) <= MAX_RANK
        if usable and dtype == self._inputs.dtypes[name]:
            return tensor.address, tensor.shape, tensor.owner, member
        stream.record().wait()
        return self._inputs.array(name, tensor.download(dtype, self._model, member))


def _foreign_gpu(value: object) -> _native._Device | None:
    """Another library's memory belongs to a GPU, but to none of Abreast's instances of it."""
    name = _dlpack.cuda_device_of(value)
    return (name, 0) if name else None


def _order_after_writer(stream: Stream, tensor: Tensor) -> None:
    if event := tensor._pending():
        try:
            stream.wait(event)
        except Error:  # an event orders only the streams of its own instance of a device
            tensor._wait()
