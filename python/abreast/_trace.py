"""Recording a timeline."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator

from . import _arguments, _native
from ._error import Error


@contextlib.contextmanager
def trace(path: str | os.PathLike[str], *, memory_limit: int | None = None) -> Iterator[None]:
    """Records what all models do during a `with` block, and then writes it to `path` for Perfetto to open.

    memory_limit  bytes for events, past which each new one replaces the oldest; 32 MiB by default
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"a trace is written to a path, but {type(path).__name__} was given")
    process = os.getpid()
    _native.trace_start(
        _arguments.c_string("path", os.fsdecode(path)),
        _arguments.limit("memory_limit", memory_limit, sys.maxsize),
    )
    try:
        yield
    finally:
        # A child that was forked inside the block leaves the trace to its parent.
        if os.getpid() == process and (dropped := _native.trace_stop()):
            message = f"the trace lacks its first {dropped} events; a larger memory_limit would keep them"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
