"""Streams and events."""

from __future__ import annotations

from typing import NoReturn

from . import _arguments, _native
from ._device import ModelBase, native_device
from ._error import Error
from ._future import Future


class Event:
    """A point in a stream's work, made by `Stream.record`."""

    def __init__(self, handle: _native._Event) -> None:
        self._handle = handle

    def wait(self, timeout: float | None = None) -> None:
        """Waits for the work before this point."""
        _native.host_wait(self._handle, _arguments.nanoseconds(timeout))

    def done(self) -> bool:
        try:
            self.wait(0)
        except Error as error:
            if error.status != "timed out":
                raise
            return False
        return True

    def seconds_since(self, earlier: Event) -> float:
        """The device's time between two timed events that are done."""
        return _native.elapsed(_handle_of(earlier), self._handle) / 1e9


def _handle_of(event: Event) -> _native._Event:
    if not isinstance(event, Event):
        raise Error(f"an abreast.Event is needed, but {type(event).__name__} was given")
    return event._handle


class Stream:
    """A queue of work that a device does in order, while the host goes on. Any thread may use it.

    `device` is a name, as for `load`, or a model whose device is meant. A device has 31 streams to lease; if
    all are taken, this waits for up to `timeout` seconds. `urgent` asks a GPU to prefer this stream's work.
    """

    def __init__(
        self, device: str | ModelBase = "auto", *, urgent: bool = False, timeout: float | None = 0
    ) -> None:
        self._adopt(*_native.acquire_stream(native_device(device), urgent, _arguments.nanoseconds(timeout)))

    @classmethod
    def _borrow(cls, device: bytes | _native._Model, member: int = 0) -> Stream:
        """Leases a stream without waiting. If all are leased, this gives the device's default stream."""
        stream = cls.__new__(cls)
        stream._adopt(*_native.borrow_stream(device, member))
        return stream

    def _adopt(self, lease: _native._Stream, native: int, device: _native._Device) -> None:
        self._lease: _native._Stream | None = lease
        self._native, self._device = native, device
        self._unreported: dict[Future, bool] = {}  # failed and unfinished requests, oldest first

    @property
    def _handle(self) -> _native._Stream:
        lease = self._lease
        if lease is None:
            raise Error("the stream has been closed", "closed")
        return lease

    @property
    def device(self) -> str:
        return self._device[0]

    @property
    def native(self) -> int:
        """CUDA's own stream, as `torch.cuda.ExternalStream` takes it; 0 on any other device."""
        _ = self._handle  # raises if the stream is closed, since another lease may have it by now
        return self._native

    def __cuda_stream__(self) -> tuple[int, int]:
        if not self.native:
            raise Error(f"a stream of {self.device} is not a CUDA stream", "unsupported")
        return 0, self.native

    def record(self, *, timed: bool = False) -> Event:
        """Records an event after the work so far. A `timed` one costs more, and has `seconds_since`."""
        return Event(_native.record_event(self._handle, timed))

    def wait(self, event: Event) -> None:
        """Makes later work on this stream wait for `event`. The caller does not wait."""
        _native.stream_wait(self._handle, _handle_of(event))

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for the work so far, and raises the first error of the requests since it last did."""
        requests = list(self._unreported.copy())
        self.record().wait(timeout)
        unreported = [request for request in requests if self._unreported.pop(request, False)]
        for request in unreported:
            request.result()

    def _watch(self, request: Future) -> None:
        unreported = self._unreported
        unreported[request] = True
        request.add_done_callback(lambda done: done.exception() or unreported.pop(done, None))

    def close(self) -> None:
        """Gives the stream back, as dropping it does. Its work goes on."""
        self._lease = None

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise Error("a stream belongs to its process, and cannot be pickled or copied", "unsupported")

    def __repr__(self) -> str:
        return f"<abreast.Stream on {self.device}{'' if self._lease else ', closed'}>"
