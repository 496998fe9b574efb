"""Submitted requests as concurrent.futures.Future objects."""

from __future__ import annotations

import atexit
import concurrent.futures
import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable
from typing import Any

from . import _native
from ._error import Error, at_exit

_Outputs = dict[str, Any]  # arrays, or tensors

# The library's side of each future that is not done yet.
_pending: dict[Future, _native._Request] = {}
_this_thread = threading.local()  # has `runs_callbacks` if it is the library's
_exiting = False


class Future(concurrent.futures.Future[_Outputs]):
    """What `Model.submit` returns. It can also be awaited under asyncio."""

    def __init__(self, model: object, finish: Callable[[_Outputs], _Outputs] | None = None) -> None:
        if _exiting:
            error = Error("cannot submit a request while the interpreter is exiting", "unavailable")
            raise error if hasattr(_this_thread, "runs_callbacks") else at_exit(error)
        super().__init__()
        self._model = model  # kept alive until the request is complete
        self._finish = finish  # turns the library's outputs into the result

    def __await__(self) -> Generator[Any, None, _Outputs]:
        import asyncio  # slow to import, and already there for anyone who awaits

        return asyncio.wrap_future(self).__await__()

    def result(self, timeout: float | None = None) -> _Outputs:
        try:
            return super().result(timeout)
        except concurrent.futures.CancelledError as error:
            if _exiting and not hasattr(_this_thread, "runs_callbacks"):
                raise at_exit(error) from None
            raise

    def cancel(self) -> bool:
        """Cancels the request unless it has been launched; only the library knows which."""
        request = _pending.get(self)
        if request is not None and _native.cancel(request):
            return super().cancel()
        return self.cancelled()

    def running(self) -> bool:
        """Whether the request has been launched, and is not done yet."""
        request = _pending.get(self)
        return request is not None and not _native.queued(request) and not self.done()

    def _attach(self, request: _native._Request) -> None:
        _pending[self] = request
        self.add_done_callback(_forget)

    def _complete(self, outcome: _Outputs | BaseException | None) -> None:
        _this_thread.runs_callbacks = True
        if outcome is None:
            super().cancel()
            self.set_running_or_notify_cancel()  # wakes wait() and as_completed()
        elif isinstance(outcome, BaseException):
            self.set_exception(outcome)
        else:
            self.set_result(self._finish(outcome) if self._finish else outcome)
        self._model = self._finish = None


def _forget(future: concurrent.futures.Future[_Outputs]) -> None:
    assert isinstance(future, Future)
    _pending.pop(future, None)


def futures_of(model: object) -> list[Future]:
    return [future for future in _pending.copy() if future._model is model]


def wait_for(futures: Iterable[concurrent.futures.Future[Any]], deadline: float) -> None:
    """A future is done a little after its request. A callback must not wait for that: it is in the way."""
    if hasattr(_this_thread, "runs_callbacks"):
        return
    seconds = min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
    if late := concurrent.futures.wait(futures, seconds).not_done:
        raise Error(f"{len(late)} futures are still held up behind a done callback", "timed out")


@atexit.register
def _settle() -> None:
    """Cancels what is queued, and waits for the rest unless the program is ending for Ctrl-C."""
    global _exiting
    _exiting = True
    try:
        launched = [future for future in _pending.copy() if not future.cancel()]
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            concurrent.futures.wait(launched)
    finally:  # no thread of the library's may meet a dying interpreter
        while _native.shut_gate():
            time.sleep(0.001)


def _fail_inherited() -> None:
    """No thread will complete these in a forked child. Their locks and callbacks were the parent's."""
    while _pending:
        future, _ = _pending.popitem()
        future._condition = threading.Condition()
        if not future.done():
            concurrent.futures.Future.__init__(future)
            message = "the request was submitted before a fork, and completes only in the parent"
            future.set_exception(Error(message, "unavailable"))


os.register_at_fork(after_in_child=_fail_inherited)
