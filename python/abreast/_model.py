"""Loading and running a model."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from . import _arguments, _native
from ._error import Error
from ._future import Future, wait_for_futures_of
from ._ports import Array, Port, Signature


class Model:
    """A loaded model, made by `load` or `from_function`. Any number of threads may use it at once."""

    def __init__(self, handle: _native._Model, function: object = None) -> None:
        self._function = function  # the library only borrows it
        self._handle = handle
        inputs, outputs, self._device, self._batchable = _native.describe(handle)
        self._input_ports = tuple(Port(*port) for port in inputs)
        self._output_ports = tuple(Port(*port) for port in outputs)
        self._inputs = Signature("input", self._input_ports)
        self._outputs = Signature("output", self._output_ports).pairs

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._input_ports

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._output_ports

    @property
    def device(self) -> str:
        """Where the model runs: "cpu" or "cuda:N"."""
        return self._device

    @property
    def batchable(self) -> bool:
        """Whether the model's rows are proven independent, so that concurrent requests can be merged."""
        return self._batchable

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Runs one request, and returns its outputs by name."""
        return _native.run(self._handle, self._inputs.arrays(inputs), self._outputs)

    def submit(
        self,
        inputs: Mapping[str, ArrayLike],
        *,
        timeout: float | None = None,
        priority: int = 0,
        block: bool = True,
    ) -> Future:
        """Queues one request. Its arrays are not copied: leave them unchanged until the future is done.

        A request still queued after `timeout` seconds fails without running. Higher priorities go first.
        If the queue is full this waits for room, or without `block` raises at once.
        """
        nanoseconds = _arguments.nanoseconds(timeout)
        future = Future(self)
        request = _native.submit(
            self._handle,
            self._inputs.arrays(inputs),
            self._outputs,
            0 if nanoseconds == _arguments.FOREVER else nanoseconds,
            nanoseconds if block else 0,
            _arguments.integer("priority", priority, -_arguments.INT_MAX, _arguments.INT_MAX),
            future._complete,
        )
        future._attach(request)
        return future

    def warmup(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Does ahead of time what the first requests of these shapes would otherwise do."""
        _native.warmup(self._handle, self._inputs.zeros(shapes))

    def stats(self) -> dict[str, Any]:
        """Counts, times and histograms since loading, and how many requests are queued now."""
        return _native.stats(self._handle)

    def close(self, cancel: bool = False, timeout: float | None = None) -> None:
        """Refuses new requests, and waits for the accepted ones. With `cancel`, queued ones never run."""
        nanoseconds = _arguments.nanoseconds(timeout)
        deadline = time.monotonic() + nanoseconds / 1e9
        _native.close(self._handle, cancel, nanoseconds)
        wait_for_futures_of(self, deadline)

    def __enter__(self) -> Model:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self.close(cancel=exception_type is not None)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (self.inputs, self.outputs))
        return f"<abreast.Model ({inputs}) -> ({outputs}) on {self.device}>"


def load(
    path: str | os.PathLike[str] | bytes | bytearray | memoryview,
    device: str = "auto",
    *,
    dtype: str | None = None,
    batching: bool = True,
    max_batch: int | None = None,
    pad: Mapping[str, float] | None = None,
    reproducible: bool = False,
    memory_limit: int | None = None,
    threads: int | None = None,
    tf32: bool = False,
) -> Model:
    """Loads an ONNX model from a path, or from the bytes of a file.

    device        "cpu", "cuda", "cuda:N", or "auto": the first GPU that works, else the CPU
    dtype         compute in "float32", "float16" or "bfloat16"; inputs and outputs keep the file's types
    batching      merge concurrent requests, where that is proven to be safe
    max_batch     the most rows that merging puts in one batch
    pad           input name to fill value; lets requests of different lengths merge
    reproducible  a request's bits do not depend on what it was merged with
    memory_limit  bytes of weights, activations and caches together
    threads       CPU cores to use
    tf32          let a GPU round the factors of float32 products to 10 bits of mantissa
    """
    if not isinstance(device, str) or not device.isprintable():
        raise Error(f"device must be a name such as 'cpu' or 'cuda:0', but {device!r} was given")
    handle = _native.load(
        *_arguments.path_and_content(path),
        device,
        _arguments.limit("memory_limit", memory_limit, sys.maxsize),
        _arguments.limit("threads", threads),
        _arguments.model_options(batching, max_batch, pad, dtype, reproducible, tf32),
    )
    return Model(handle)
