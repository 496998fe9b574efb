"""Loading and running a model."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, overload

from numpy.typing import ArrayLike

from . import _admission, _arguments, _native, _pickling
from ._device import ModelBase
from ._dlpack import SupportsDLPack
from ._error import Error
from ._family import Compiler, Family
from ._future import Future, await_delivery, futures_of
from ._metadata import Origin, origin_of, properties_of
from ._operands import OperandBuilder
from ._ports import Array, Port, Signature
from ._snapshots import Snapshots
from ._state import State, handle_of
from ._stream import Event, Stream
from ._tensor import Tensor
from ._variants import Declaration

Inputs = Mapping[str, ArrayLike | SupportsDLPack]
Names = Collection[str] | None


class Model(ModelBase):
    """A loaded model, made by `load` or `from_function`. Any number of threads may use it at once."""

    def __init__(
        self,
        handle: _native._Model,
        remake: Callable[[], Model],
        function: object = None,
        compiler: Compiler | None = None,
    ) -> None:
        self._remake = remake  # the call that made the model, which is what gets pickled
        self._function = function  # the library only borrows it
        self._handle = handle
        inputs, outputs, self._device, members, self._batchable = _native.describe(handle)
        self._device_ids = frozenset(identity for _, identity in members)
        self._input_ports = tuple(Port(*port) for port in inputs)
        self._output_ports = tuple(
            Port(*port, labels=_native.output_labels(handle, i)) for i, port in enumerate(outputs)
        )
        overridable, self._why_needs_examples = _native.describe_file(handle)
        self._overridable = tuple(Port(*port) for port in overridable)
        self._inputs = Signature("input", [port for port in self._input_ports if port.dtype != "unknown"])
        self._outputs = Signature("output", () if self._why_needs_examples else self._output_ports).pairs
        self._untyped_outputs = tuple((name, None) for name, _ in self._outputs)  # these give no NumPy arrays
        self._carried = [
            name for i, (name, _) in enumerate(self._outputs) if _native.output_carried(handle, i)
        ]
        unbatched = [port.name for i, port in enumerate(self._input_ports) if _native.input_shared(handle, i)]
        self._snapshots = Snapshots(self._inputs.dtypes, unbatched)
        self._operands = OperandBuilder(self._inputs, self._snapshots, handle, members)
        # The extension takes a dict of ready arrays by itself, unless some need `copy_small_unbatched`.
        self._ready_inputs = None if unbatched or self._why_needs_examples else self._inputs.pairs
        self._family = Family(
            handle,
            (port.name for port in self._output_ports),
            Declaration(self._input_ports, self._overridable, bool(self._why_needs_examples)),
            compiler,
            functools.partial(Model, remake=remake),
        )

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._input_ports

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._output_ports

    @property
    def overridable(self) -> tuple[Port, ...]:
        """The inputs that have a default in the file. A request may give them too."""
        return self._overridable

    @property
    def device(self) -> str:
        """Where the model runs: "cpu", "cuda:N", "vulkan:N", or a list such as "cuda:0,cuda:1"."""
        return self._device

    @property
    def batchable(self) -> bool:
        """Whether the model's rows are proven independent, so that concurrent requests can be merged."""
        return self._batchable

    @property
    def metadata(self) -> dict[str, str]:
        """The file's `metadata_props`, as a new dict."""
        return properties_of(self._handle)

    @property
    def origin(self) -> Origin:
        """What made the file, and its version and descriptions."""
        return origin_of(self._handle)

    @property
    def report(self) -> str:
        """What `abreast inspect` prints: the ports, how requests merge, and the optimised graph."""
        return _native.report(self._handle)

    def new_state(self) -> State:
        """Makes a state that holds nothing yet, for `run` and `submit` to carry from step to step."""
        return State(_native.new_state(self._handle))

    @overload
    def run(  # type: ignore[overload-overlap]
        self, inputs: Inputs, *, outputs: Names = None, state: State | None = None, on_device: Literal[True]
    ) -> dict[str, Tensor]: ...
    @overload
    def run(
        self,
        inputs: Inputs,
        *,
        outputs: Names = None,
        state: State | None = None,
        on_device: bool | None = None,
    ) -> dict[str, Array]: ...
    def run(
        self,
        inputs: Inputs,
        *,
        outputs: Names = None,
        state: State | None = None,
        on_device: bool | None = None,
    ) -> dict[str, Any]:
        """Runs one request, and returns its outputs by name.

        They are NumPy arrays, or with `on_device`, Tensors on the model's device. By default they are Tensors
        if an input is one, or is on a GPU. If `outputs` names some, only those are computed.
        A `state` gives the inputs that it holds, and keeps the outputs that renew them.
        """
        held = None if state is None else handle_of(state)
        try:
            if outputs is not None and (selection := self._selection(outputs, held)):
                return selection.run(inputs, state=state, on_device=on_device)
            if self._ready_inputs and not on_device:
                results = _native.try_run(self._handle, held, inputs, self._ready_inputs, self._outputs, self)
                if results is not None:
                    return results
            operands = None if held else self._inputs.as_given(inputs)
            if operands is None:
                operands, resident = self._operands.for_queue(inputs, lend=True, state=held)
                on_device = resident if on_device is None else on_device
            if self._snapshots.unbatched:
                self._snapshots.copy_small_unbatched(operands)
            if on_device:
                return self._tensors(
                    _native.run(self._handle, held, operands, self._untyped_outputs, True, self)
                )
            return _native.run(self._handle, held, operands, self._outputs, False, self)
        except Error:
            if held:
                raise
            variant, inputs = self._family.variant_or_reraise(inputs)
        return variant.run(inputs, outputs=outputs, on_device=on_device)

    def _selection(self, outputs: Collection[str], held: _native._State | None) -> Model | None:
        return self._family.selection(outputs, self._carried if held else ())

    def submit(
        self,
        inputs: Inputs,
        *,
        outputs: Names = None,
        state: State | None = None,
        timeout: float | None = None,
        priority: int = 0,
        block: bool = True,
        on_device: bool | None = None,
        lend: bool = False,
    ) -> Future:
        """Queues one request, on a snapshot of its inputs.

        A request still queued after `timeout` seconds fails without running. Higher priorities go first.
        If the queue is full this waits for room, or without `block` raises at once. An asyncio task that
        awaits its requests does not wait for room, so its event loop keeps running.
        With `lend` the inputs are read in place: leave them unchanged until the future is done.
        """
        nanoseconds = _arguments.nanoseconds(timeout)
        priority = _arguments.integer("priority", priority, -_arguments.INT_MAX, _arguments.INT_MAX)
        held = None if state is None else handle_of(state)
        try:
            model = self if outputs is None else self._selection(outputs, held) or self
            if model._ready_inputs and not on_device:
                future = Future(model)
                try:
                    if _native.try_submit(
                        model._handle,
                        held,
                        inputs,
                        model._ready_inputs,
                        lend,
                        model._outputs,
                        nanoseconds,
                        priority,
                        future,
                    ):
                        return future
                except Error as error:
                    if error.status != "exhausted" or not block:
                        raise
            return model._convert_and_submit(inputs, held, nanoseconds, priority, block, on_device, lend)
        except Error:
            if held:
                raise
            variant, inputs = self._family.variant_or_reraise(inputs)
        return variant.submit(
            inputs,
            outputs=outputs,
            timeout=timeout,
            priority=priority,
            block=block,
            on_device=on_device,
            lend=lend,
        )

    def _convert_and_submit(
        self,
        inputs: Inputs,
        held: _native._State | None,
        nanoseconds: int,
        priority: int,
        block: bool,
        on_device: bool | None,
        lend: bool,
    ) -> Future:
        operands = None if held else self._inputs.as_given(inputs)
        if operands is None:
            operands, resident = self._operands.for_queue(inputs, lend, held)
            on_device = resident if on_device is None else on_device
        elif not lend:
            operands = self._snapshots.take_all(operands)
        if lend and self._snapshots.unbatched:
            self._snapshots.copy_small_unbatched(operands)
        future = Future(self, self._tensors if on_device else None)
        ports = self._untyped_outputs if on_device else self._outputs
        request = self._handle, held, operands, ports, bool(on_device), nanoseconds, priority, future
        if block and (task := _admission.current_task()):
            _admission.submit_from_task(
                task, functools.partial(_native.submit, *request), future, nanoseconds
            )
        else:
            _native.submit(*request, _admission.WAIT if block else _admission.REFUSE)
        return future

    def enqueue(
        self, inputs: Inputs, stream: Stream, *, outputs: Names = None, lend: bool = False
    ) -> dict[str, Tensor]:
        """Puts one request on `stream`, unmerged, and returns the Tensors that it will fill.

        It waits only if 4,096 of the model's requests are already on streams.
        It takes a snapshot of inputs on the host, unless `lend` is set. Any others are read when the stream
        comes to the request. A failure while it runs is raised by `stream.synchronize`, and by reading an
        output.
        """
        if not isinstance(stream, Stream):
            raise Error(f"stream must be an abreast.Stream, but {type(stream).__name__} was given")
        try:
            if outputs is not None and (selection := self._family.selection(outputs)):
                return selection.enqueue(inputs, stream, lend=lend)
            lease = stream._handle
            operands, member = self._operands.for_stream(inputs, stream, lend)
            future = Future(self, lambda _: {})  # an empty result, or each output would keep the others alive
            storages = _native.enqueue(self._handle, member, lease, operands, self._untyped_outputs, future)
            stream._watch(future)
            return self._tensors(storages, (future, Event(_native.record_event(lease, False))))
        except Error:
            variant, inputs = self._family.variant_or_reraise(inputs)
        return variant.enqueue(inputs, stream, outputs=outputs, lend=lend)

    def _tensors(
        self, storages: dict[str, Any], writer: tuple[Future, Event] | None = None
    ) -> dict[str, Tensor]:
        return {
            name: Tensor(storages[name], dtype, writer) for name, dtype in self._outputs if name in storages
        }

    def warmup(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Does ahead of time what the first requests of these shapes would otherwise do."""
        zeros = self._inputs.zeros(shapes)
        try:
            return _native.warmup(self._handle, zeros)
        except Error:
            variant, inputs = self._family.variant_or_reraise(
                dict(zip(self._inputs.dtypes, zeros, strict=True))
            )
        variant.warmup({name: array.shape for name, array in inputs.items()})

    def profile(self, inputs: Inputs, rounds: int = 20) -> list[dict[str, Any]]:
        """Times one request's fused steps, each by the least of `rounds` runs, and lists them in order."""
        rounds = _arguments.integer("rounds", rounds, 1, _arguments.INT_MAX)
        try:
            operands, _ = self._operands.for_queue(inputs, True)
            return _native.profile(self._handle, operands, rounds)
        except Error:
            variant, inputs = self._family.variant_or_reraise(inputs)
        return variant.profile(inputs, rounds)

    def stats(self) -> dict[str, Any]:
        """Counts, times and histograms since loading, and how many requests are queued now."""
        totals = _native.stats(self._handle)
        for member in self._family.members():
            for key, count in member.stats().items():
                total = totals[key]
                totals[key] = (
                    list(map(operator.add, total, count)) if isinstance(count, list) else total + count
                )
        return totals

    def close(self, cancel: bool = False, timeout: float | None = None) -> None:
        """Refuses new requests, and waits for the accepted ones. With `cancel`, it stops them first."""
        nanoseconds = _arguments.nanoseconds(timeout)
        deadline = time.monotonic() + nanoseconds / 1e9
        models = self._end_family()
        for model in models if len(models) > 1 else ():
            with contextlib.suppress(Error):  # all of them refuse requests before any is waited for
                _native.close(model._handle, cancel, 0)
        for model in models:
            _native.close(model._handle, cancel, nanoseconds)
            if timeout is not None:
                nanoseconds = _arguments.nanoseconds(max(0, deadline - time.monotonic()))
        await_delivery([future for model in models for future in futures_of(model)], deadline)

    def _end_family(self) -> list[Model]:
        return [self, *(model for member in self._family.close() for model in member._end_family())]

    def __enter__(self) -> Model:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if exception_type is not None and issubclass(exception_type, KeyboardInterrupt):
            with contextlib.suppress(Error):  # running requests stop in the background
                self.close(cancel=True, timeout=0)
        else:
            self.close(cancel=exception_type is not None)

    def __reduce__(self) -> tuple[Callable[[], Model], tuple[()]]:
        return self._remake, ()

    def __copy__(self) -> Model:
        return self

    def __deepcopy__(self, _: object) -> Model:
        return self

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
    carry: Mapping[str, str] | None = None,
    reproducible: bool = False,
    memory_limit: int | None = None,
    request_memory_limit: int | None = None,
    threads: int | None = None,
    threads_per_request: int | None = None,
    tf32: bool = False,
) -> Model:
    """Loads an ONNX model from a path, or from the bytes of a file.

    device        "cpu", "cuda", "cuda:N", "vulkan", "vulkan:N", or "auto": the first CUDA device that
                  works, else the CPU. A list such as "cuda:0,cuda:1" spreads the requests over those devices
    dtype         compute in "float32", "float16", "bfloat16" or "float8"; ports keep the file's types
    batching      merge concurrent requests, where that is proven to be safe
    max_batch     the most rows that merging puts in one batch
    pad           input name to fill value; lets requests of different lengths merge
    carry         output name to input name, for state that the usual names do not tell
    reproducible  a request's bits do not depend on what it was merged with
    memory_limit  bytes of weights, activations, caches, pinned memory and outputs in flight together
    request_memory_limit
                  bytes of activations and outputs that one request may take; a larger one is refused
    threads       CPU cores to use
    threads_per_request
                  CPU cores that each running request may keep busy; a batch has those of all its requests
    tf32          let a GPU round the operands of float32 GEMMs to 10 bits of mantissa
    """
    file, content = _arguments.path_and_content(path)
    source: Any = _pickling.source(file, content)
    request_bytes = _arguments.limit("request_memory_limit", request_memory_limit, sys.maxsize)
    options = _arguments.model_options(
        batching, max_batch, pad, dtype, reproducible, tf32, threads_per_request, carry
    )
    handle = _native.load(
        file,
        content,
        _arguments.device_name(device),
        _arguments.limit("memory_limit", memory_limit, sys.maxsize),
        request_bytes,
        _arguments.limit("threads", threads),
        options,
    )

    def compile_variant(general: _native._Model, examples: _native._Examples) -> _native._Model:
        return _native.load_variant(general, *_pickling.reopen(source), examples, request_bytes, options)

    remake = functools.partial(
        load,
        source,
        device,
        dtype=dtype,
        batching=batching,
        max_batch=max_batch,
        pad=dict(pad or {}),
        carry=dict(carry or {}),
        reproducible=reproducible,
        memory_limit=memory_limit,
        request_memory_limit=request_memory_limit,
        threads=threads,
        threads_per_request=threads_per_request,
        tf32=tf32,
    )
    return Model(handle, remake, compiler=compile_variant)


def load_general(path: str | os.PathLike[str] | bytes, device: str, **options: Any) -> Model:
    """Like `load`, but refuses a file that would have to be compiled again for each kind of request."""
    model = load(path, device, **options)
    if model._why_needs_examples:
        raise Error(model._why_needs_examples, "unsupported")
    return model
