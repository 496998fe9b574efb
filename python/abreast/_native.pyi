from typing import Any, NewType, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Model = NewType("_Model", object)
_State = NewType("_State", object)
_Request = NewType("_Request", object)
_Mailbox = NewType("_Mailbox", object)
_Stream = NewType("_Stream", object)  # its lease ends with it
_Event = NewType("_Event", object)
_Memory = NewType("_Memory", object)  # owns an output; a buffer, unless it is on a GPU
_Storage: TypeAlias = tuple[int, tuple[int, ...], _Memory]  # an address, a shape, and their owner
_Ports: TypeAlias = tuple[tuple[str, str, tuple[int | str, ...]], ...]
_Device: TypeAlias = tuple[str, int]  # a single device's name, and the identity of its instance
# This is like a _Storage, for any memory of one member of the model's device, whose number comes last.
_DeviceOperand: TypeAlias = tuple[int, tuple[int, ...], object, int]
# It is dense, aligned and of the right type. None leaves the input out.
_Operand: TypeAlias = NDArray[Any] | _DeviceOperand | None
# Each output's name, and its type if it is to be an array rather than a _Storage.
_OutputPorts: TypeAlias = tuple[tuple[str, np.dtype[Any] | None], ...]
_InputPorts: TypeAlias = tuple[tuple[str, np.dtype[Any]], ...]
_Outputs: TypeAlias = dict[str, Any]
# The outputs, a failure's message and status, or the exception that kept the outputs from being made.
_Outcome: TypeAlias = _Outputs | tuple[str, str] | BaseException
_DeclaredPorts: TypeAlias = tuple[tuple[bytes, str, tuple[int | bytes, ...]], ...]
# dtype, batching, max_batch, reproducible, tf32, threads_per_request, pad, carry
_Options: TypeAlias = tuple[
    int, bool, int, bool, bool, int, tuple[tuple[bytes, float], ...], tuple[tuple[bytes, bytes], ...]
]
# The name, the shape, and the elements or None.
_Examples: TypeAlias = tuple[tuple[bytes, tuple[int, ...], bytes | None], ...]

VERSION: str
pending: dict[Any, _Request]  # maps each Future to its request, until that has been delivered

def load(
    path: bytes | None,
    content: bytes | bytearray | memoryview,
    device: str,
    memory_limit: int,
    request_memory_limit: int,
    threads: int,
    options: _Options,
    /,
) -> _Model: ...
def load_variant(
    general: _Model,
    path: bytes | None,
    content: bytes,
    examples: _Examples,
    request_memory_limit: int,
    options: _Options,
    /,
) -> _Model:
    """Loads on the device of `general`."""

def fits(model: _Model, examples: _Examples, /) -> bool: ...
def select_outputs(model: _Model, names: tuple[bytes, ...], /) -> _Model: ...
def from_function(
    context: object, inputs: _DeclaredPorts, outputs: _DeclaredPorts, concurrency: int, options: _Options, /
) -> _Model:
    """The model borrows `context`, which function.c describes."""

def running_functions() -> list[object]:
    """The contexts of the batch functions that the calling thread is inside."""

def close(model: _Model, cancel: bool, timeout_nanoseconds: int, /) -> None: ...
def describe(model: _Model, /) -> tuple[_Ports, _Ports, str, list[_Device], bool]:
    """Inputs, outputs, the device's name and members, and whether requests can be merged."""

def describe_file(model: _Model, /) -> tuple[_Ports, str | None]:
    """The inputs that have defaults, and why the model needs examples, if it does."""

def input_shared(model: _Model, index: int, /) -> bool:
    """Whether a merged batch has one value of this input for all its requests."""

def output_labels(model: _Model, index: int, /) -> tuple[str, ...] | tuple[int, ...] | None:
    """What the output's indices or columns stand for, if it is a classifier's."""

def report(model: _Model, /) -> str:
    """What `abreast inspect` prints."""

def metadata(model: _Model, /) -> tuple[tuple[tuple[bytes, bytes], ...], int, tuple[bytes, ...]]:
    """The properties, the model's version, and the strings of `ab_metadata` in their order."""

def stats(model: _Model, /) -> dict[str, Any]: ...
def new_state(model: _Model, /) -> _State: ...
def output_carried(model: _Model, index: int, /) -> bool: ...
def state_device(state: _State, /) -> _Device: ...
def state_length(state: _State, /) -> int: ...
def read_state(state: _State, /) -> list[tuple[bytes, str, _Storage]]:
    """The name, the type and a copy of each tensor that the state holds."""

def copy_state(state: _State, /) -> _State: ...
def reset_state(state: _State, /) -> None: ...
def run(
    model: _Model,
    state: _State | None,
    inputs: list[_Operand],
    outputs: _OutputPorts,
    on_device: bool,
    owner: object,
    /,
) -> _Outputs:
    """`owner` is kept alive until the request ends. After Ctrl-C, that is later than the call's return."""

def try_run(
    model: _Model,
    state: _State | None,
    given: object,
    inputs: _InputPorts,
    outputs: _OutputPorts,
    owner: object,
    /,
) -> _Outputs | None:
    """None, with nothing done, unless `given` is a dict of arrays that need no conversion."""

def profile(model: _Model, inputs: list[_Operand], rounds: int, /) -> list[dict[str, Any]]: ...
def warmup(model: _Model, inputs: list[NDArray[Any]], /) -> None: ...
def submit(
    model: _Model,
    state: _State | None,
    inputs: list[_Operand],
    outputs: _OutputPorts,
    on_device: bool,
    timeout_nanoseconds: int,
    priority: int,
    future: object,
    when_full: int,
    /,
) -> None: ...
def try_submit(
    model: _Model,
    state: _State | None,
    given: object,
    inputs: _InputPorts,
    lend: bool,
    outputs: _OutputPorts,
    timeout_nanoseconds: int,
    priority: int,
    future: object,
    /,
) -> bool:
    """False, with nothing done, as for `try_run` or if a snapshot would be large. A full queue raises."""

def enqueue(
    model: _Model,
    member: int,
    stream: _Stream,
    inputs: list[_Operand],
    outputs: _OutputPorts,
    future: object,
    /,
) -> _Outputs: ...
def in_completion() -> bool:
    """Whether the calling thread is the library's, and is delivering a request."""

def outcome(request: _Request, timeout_nanoseconds: int, /) -> _Outcome | None:
    """None if the request is not done in time, or if this call has delivered it to its future."""

def watch(request: _Request, /) -> None:
    """After this, the future either has been delivered or will get a call of `_complete`."""

def notify(request: _Request, mailbox: _Mailbox, token: int, /) -> None:
    """Has `token` posted when the request has ended. It may then stay undelivered until a call of `watch`."""

def open_mailbox() -> tuple[_Mailbox, int]:
    """The mailbox, and its file descriptor, which is readable when there are tokens to collect."""

def collect(mailbox: _Mailbox, /) -> list[int]: ...
def cancel(request: _Request, /) -> bool: ...
def queued(request: _Request, /) -> bool: ...
def run_next_callback(blocked: _Request, /) -> bool: ...
def copy(memory: _Memory, to_host: bool, /) -> _Storage: ...
def copy_on_stream(model: _Model, member: int, stream: _Stream, address: int, size: int, /) -> _Storage:
    """Enqueues a copy of bytes within a member of the model's device."""

def same_bytes(a: NDArray[Any], b: NDArray[Any], /) -> bool: ...
def gpu_of(memory: _Memory, /) -> _Device | None:
    """The GPU that holds the memory, unless the host can read it."""

def download(model: _Model, member: int, address: int, size: int, /) -> _Storage:
    """Copies bytes from a member of the model's device to the host."""

def tensor_at(gpu: bytes | None, dtype_name: str, shape: tuple[int, ...], address: int | None, /) -> _Storage:
    """Borrows the memory at `address`, on the GPU or else the host. Without an address, it allocates."""

def copy_into(source: _Memory, target: _Memory, /) -> None: ...
def dlpack_in(
    capsule: object, /
) -> tuple[int, tuple[int, ...], tuple[int, ...] | None, tuple[int, int, int], int, object]:
    """The address, shape, strides, (code, bits, lanes), device type, and the owner that calls the deleter."""

def dlpack_out(
    memory: _Memory, type_code: int, device: tuple[int, int], consumer: int, versioned: bool, copied: bool, /
) -> object:
    """On a GPU, the memory is not reused under the work that `consumer` has when the deleter is called."""

def pinned_empty(
    device: bytes | _Model, dtype: np.dtype[Any], dtype_name: str, shape: tuple[int, ...], /
) -> NDArray[Any]: ...
def memory_stats(device: bytes | _Model, /) -> dict[str, dict[str, int]]: ...
def trim_memory(device: bytes | _Model, /) -> int: ...
def acquire_stream(
    device: bytes | _Model, urgent: bool, timeout_nanoseconds: int, /
) -> tuple[_Stream, int, _Device]:
    """The stream, the driver's handle for it, and its device."""

def borrow_stream(device: bytes | _Model, member: int, /) -> tuple[_Stream, int, _Device]:
    """Leases a stream without waiting. If all are leased, it returns the default stream.

    The caller keeps the device open, by a model or a tensor.
    """

def record_event(stream: _Stream, timed: bool, /) -> _Event: ...
def host_wait(event: _Event, timeout_nanoseconds: int, /) -> None: ...
def stream_wait(stream: _Stream, event: _Event, /) -> None: ...
def native_wait(native_stream: int, event: _Event, /) -> None: ...
def stream_wait_native(stream: _Stream, native_stream: int, /) -> None: ...
def elapsed(earlier: _Event, later: _Event, /) -> int: ...
def allow_spinners(count: int, /) -> int:
    """Sets how many threads may spin for the interpreter lock, and returns the number before."""

def refuse_callbacks() -> bool:
    """Stops new callbacks and calls of batch functions. Returns whether any are still under way."""

def digest(spans: tuple[tuple[int, int], ...], keys: bytes, threads: int, /) -> bytes:
    """Each span is an address on the host and a number of bytes. The caller keeps that memory alive."""

def trace_start(path: bytes, memory_limit: int, /) -> None: ...
def trace_stop() -> int:
    """Returns how many events were dropped."""
