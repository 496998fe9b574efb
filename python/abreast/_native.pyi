from collections.abc import Callable
from typing import Any, NewType, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Model = NewType("_Model", object)
_Request = NewType("_Request", object)
_Ports: TypeAlias = tuple[tuple[str, str, tuple[int | str, ...]], ...]
_Arrays: TypeAlias = list[NDArray[Any]]  # dense, aligned and of the right types, in the model's order
_OutputPorts: TypeAlias = tuple[tuple[str, np.dtype[Any]], ...]
_Outputs: TypeAlias = dict[str, NDArray[Any]]
_DeclaredPorts: TypeAlias = tuple[tuple[bytes, str, tuple[int | bytes, ...]], ...]
# dtype, batching, max_batch, reproducible, tf32, pad
_Options: TypeAlias = tuple[int, bool, int, bool, bool, tuple[tuple[bytes, float], ...]]

VERSION: str

def load(
    path: bytes | None,
    content: bytes | bytearray | memoryview,
    device: str,
    memory_limit: int,
    threads: int,
    options: _Options,
    /,
) -> _Model: ...
def from_function(
    context: object, inputs: _DeclaredPorts, outputs: _DeclaredPorts, concurrency: int, options: _Options, /
) -> _Model:
    """The model borrows `context`, which function.c describes."""

def close(model: _Model, cancel: bool, timeout_nanoseconds: int, /) -> None: ...
def describe(model: _Model, /) -> tuple[_Ports, _Ports, str, bool]:
    """Inputs, outputs, the device's name, and whether requests can be merged."""

def stats(model: _Model, /) -> dict[str, Any]: ...
def run(model: _Model, inputs: _Arrays, outputs: _OutputPorts, /) -> _Outputs: ...
def warmup(model: _Model, inputs: _Arrays, /) -> None: ...
def submit(
    model: _Model,
    inputs: _Arrays,
    outputs: _OutputPorts,
    start_within_nanoseconds: int,
    wait_for_room_nanoseconds: int,
    priority: int,
    complete: Callable[[_Outputs | BaseException | None], object],
    /,
) -> _Request | None:
    """`complete` is given None for a cancelled request. Returns None once the gate is shut."""

def cancel(request: _Request, /) -> bool: ...
def shut_gate() -> bool:
    """Stops new submissions and calls of batch functions. Returns whether any are still under way."""

def trace_start(path: bytes, memory_limit: int, /) -> None: ...
def trace_stop() -> int:
    """Returns how many events were dropped."""
