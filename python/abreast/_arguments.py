"""Checks the caller's arguments, and puts them in the library's terms."""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping

from . import _native
from ._error import Error

INT_MAX = 2**31 - 1
FOREVER = 2**63 - 1
_REAL = (float, int, numbers.Real)  # the check for the last is slow
_COMPUTE_TYPES = {None: 0, "float32": 1, "float16": 10, "bfloat16": 16, "float8": 17}  # ab_dtype's values


def integer(name: str, value: object, least: int, most: int) -> int:
    if type(value) is int and least <= value <= most:  # the check for any other type is slow
        return value
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        raise Error(f"{name} must be an integer from {least} to {most}, but {value!r} was given")
    return int(value)


def limit(name: str, value: int | None, most: int = INT_MAX) -> int:
    """Converts None to zero, which selects the library's default."""
    return 0 if value is None else integer(name, value, 1, most)


def nanoseconds(timeout: object) -> int:
    """Converts a timeout. The result is never zero, which some of the library's options take as no limit."""
    if timeout is None:
        return FOREVER
    if not isinstance(timeout, _REAL) or not float(timeout) >= 0:
        raise Error(f"timeout must be None, or zero or more seconds, but {timeout!r} was given")
    return max(1, int(min(float(timeout) * 1e9, FOREVER)))


def c_string(what: str, text: object) -> bytes:
    try:
        if isinstance(text, str) and "\0" not in text:
            return os.fsencode(text) if what == "path" else text.encode(errors="surrogateescape")
    except UnicodeError:
        pass
    raise Error(f"{text!r} is not a valid {what}")


def device_name(device: object) -> str:
    if not isinstance(device, str) or not device.isprintable():
        raise Error(f"device must be a name such as 'cpu' or 'cuda:0', but {device!r} was given")
    return device


def path_and_content(source: object) -> tuple[bytes | None, bytes | bytearray | memoryview]:
    if isinstance(source, bytes | bytearray):
        return None, source
    if isinstance(source, memoryview):
        return None, source if source.c_contiguous else source.tobytes()
    if not isinstance(source, str | os.PathLike):
        raise Error(f"a model is loaded from a path or from bytes, but {type(source).__name__} was given")
    return c_string("path", os.fsdecode(source)), b""


def model_options(
    batching: bool,
    max_batch: int | None,
    pad: Mapping[str, float] | None,
    dtype: str | None = None,
    reproducible: bool = False,
    tf32: bool = False,
    threads_per_request: int | None = None,
    carry: Mapping[str, str] | None = None,
) -> _native._Options:
    if not isinstance(dtype, str | None) or dtype not in _COMPUTE_TYPES:
        raise Error(f"dtype must be 'float32', 'float16', 'bfloat16' or 'float8', but {dtype!r} was given")
    pad = {} if pad is None else pad
    if not isinstance(pad, Mapping) or not all(isinstance(value, numbers.Real) for value in pad.values()):
        raise Error(f"pad must be a dict of input name to fill value, but {pad!r} was given")
    fills = tuple((c_string("name in pad", name), float(value)) for name, value in pad.items())
    if not isinstance(carry, Mapping | None):
        raise Error(f"carry must be a dict of output name to input name, but {carry!r} was given")
    pairs = tuple(
        (c_string("name in carry", a), c_string("name in carry", b)) for a, b in (carry or {}).items()
    )
    rows, cores = limit("max_batch", max_batch), limit("threads_per_request", threads_per_request)
    return _COMPUTE_TYPES[dtype], batching, rows, reproducible, tf32, cores, fills, pairs
