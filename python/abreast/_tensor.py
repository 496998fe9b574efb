"""Outputs that stay on their device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _dlpack, _native
from ._future import Future
from ._ports import Array
from ._stream import Event

_HOST = (_dlpack.CPU, 0)


class Tensor:
    """An output on a model's device. Hand it to a model, to any `from_dlpack`, or to `numpy.asarray`.

    Vulkan's memory cannot be lent to another library, but only copied to the host.
    """

    def __init__(
        self,
        storage: _native._Storage,
        dtype: np.dtype[Any],
        writer: tuple[Future, Event] | None = None,
    ) -> None:
        self._storage, self._dtype, self._gpu = storage, dtype, _native.gpu_of(storage[2])
        self._device = self._gpu[0] if self._gpu else "cpu"
        self._writer = writer  # the request on a stream that fills it, and an event after that

    @property
    def shape(self) -> tuple[int, ...]:
        return self._storage[1]

    @property
    def dtype(self) -> str:
        return self._dtype.name

    @property
    def device(self) -> str:
        return self._device

    def _wait(self) -> None:
        """Waits until the host may use the tensor. Raises the error of its request."""
        if self._writer:
            self._writer[0].result()

    def _pending(self) -> Event | None:
        """Returns the event that a stream must wait for to use the tensor. Raises if its request failed."""
        if self._writer and not self._writer[0].done():
            return self._writer[1]
        self._wait()
        return None

    def _copy(self, to_host: bool) -> Tensor:
        self._wait()
        return Tensor(_native.copy(self._storage[2], to_host), self._dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        must_copy = self._device != "cpu"
        if copy is False and (must_copy or (dtype is not None and np.dtype(dtype) != self._dtype)):
            raise ValueError(f"{self!r} cannot become that array without a copy")
        self._wait()
        memory: Any = (self._copy(to_host=True) if copy or must_copy else self)._storage[2]
        return np.asarray(np.ndarray(self.shape, self._dtype, memory), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_code(self._device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        here = self.__dlpack_device__()
        there = here if dl_device is None else (dl_device[0], dl_device[1])
        if there != here and (there != _HOST or copy is False):
            raise BufferError(f"{self!r} cannot be lent to the device {there}")
        if there[0] == _dlpack.VULKAN:  # its address means something only to Abreast
            raise BufferError(f"{self!r} cannot be lent; numpy.asarray copies it to the host")
        lent = self._copy(to_host=there == _HOST) if copy or there != here else self
        consumer = lent._hand_to_host(stream) if there == _HOST else lent._hand_to_gpu(stream)
        versioned = max_version is not None and max_version[0] >= 1
        code = _dlpack.type_code(self.dtype)
        return _native.dlpack_out(lent._storage[2], code, there, consumer, versioned, lent is not self)

    def _hand_to_host(self, stream: int | None) -> int:
        if stream not in (None, _dlpack.NO_ORDERING):
            raise ValueError(f"stream must be None on the CPU, but {stream!r} was given")
        self._wait()
        return 0

    def _hand_to_gpu(self, stream: int | None) -> int:
        """Orders the consumer's stream after the writer. Returns that stream, or 0 if it is unknown."""
        stream = _dlpack.LEGACY_STREAM if stream is None else stream
        if not isinstance(stream, int) or not (stream > 0 or stream == _dlpack.NO_ORDERING):
            raise ValueError(f"stream must be None, -1, 1, 2 or a CUDA stream, but {stream!r} was given")
        event = self._pending()
        if stream == _dlpack.NO_ORDERING:
            return 0
        if event:
            _native.native_wait(stream, event._handle)
        # The deleter may run on another thread. The legacy stream comes after every thread's own.
        return stream if stream > _dlpack.PER_THREAD_STREAM else _dlpack.LEGACY_STREAM

    def __reduce__(self) -> tuple[Callable[[Array], Array], tuple[Array]]:
        return np.array, (np.asarray(self),)

    def __repr__(self) -> str:
        return f"<abreast.Tensor {self.dtype} {list(self.shape)} on {self.device}>"
