"""Submitted requests as concurrent.futures.Future objects."""

from __future__ import annotations

import atexit
import concurrent.futures
import os
import threading
import time
from collections.abc import Generator
from typing import Any

from . import _native
from ._error import Error
from ._ports import Array

# The library's side of each future that is not done yet.
_pending: dict[Future, _native._Request] = {}
_this_thread = threading.local()  # has `runs_callbacks` if it is the library's


class Future(concurrent.futures.Future[dict[str, Array]]):
    """What `Model.submit` returns. It can also be awaited under asyncio."""

    def __init__(self, model: object) -> None:
        super().__init__()
        self._model = model  # kept alive until the request is complete

    def __await__(self) -> Generator[Any, None, dict[str, Array]]:
        import asyncio  # slow to import, and already there for anyone who awaits

        return asyncio.wrap_future(self).__await__()

    def cancel(self) -> bool:
        """Cancels the request unless it has been launched; only the library knows which."""
        request = _pending.get(self)
        if request is not None and _native.cancel(request):
            return super().cancel()
        return self.cancelled()

    def _attach(self, request: _native._Request | None) -> None:
        if request is None:
            raise Error("cannot submit a request while the interpreter is exiting", "unavailable")
        _pending[self] = request
        self.add_done_callback(_forget)

    def _complete(self, outcome: dict[str, Array] | BaseException | None) -> None:
        _this_thread.runs_callbacks = True
        if outcome is None:
            super().cancel()
            self.set_running_or_notify_cancel()  # wakes wait() and as_completed()
        elif isinstance(outcome, BaseException):
            self.set_exception(outcome)
        else:
            self.set_result(outcome)
        self._model = None


def _forget(future: concurrent.futures.Future[dict[str, Array]]) -> None:
    assert isinstance(future, Future)
    _pending.pop(future, None)


def wait_for_futures_of(model: object, deadline: float) -> None:
    """A future is done a little after its request. A callback must not wait for that: it is in the way."""
    if hasattr(_this_thread, "runs_callbacks"):
        return
    futures = [future for future in _pending.copy() if future._model is model]
    seconds = min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
    if late := concurrent.futures.wait(futures, seconds).not_done:
        raise Error(f"{len(late)} futures are still held up behind a done callback", "timed out")


@atexit.register
def _settle() -> None:
    """Cancels what is queued and waits for the rest, so that no callback meets a dying interpreter."""
    while _native.shut_gate():
        for future in _pending.copy():
            future.cancel()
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
