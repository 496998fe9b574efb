"""Submitted requests as concurrent.futures.Future objects.

Two rules shape this module. Ctrl-C can stop the main thread between any two bytecodes, even with a lock held,
so a future has no lock: each change to it is one atomic operation. And the library's thread that completes
futures also runs their callbacks, which may wait for other futures, so a waiter can complete one by itself.

A success that no callback or listener watches is delivered by delivery.c, which sets the future's fields.
"""

from __future__ import annotations

import atexit
import concurrent.futures
import importlib
import os
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, LOGGER, PENDING
from typing import Any, NoReturn

from . import _native
from ._error import Error, at_exit, describe_failure, forget_cause
from ._mailbox import mailbox_of
from ._waiting import (
    POLL,
    POLL_IN_CALLBACK,
    Notifications,
    Outcome,
    Selector,
    StdlibWaitAdapter,
    this_thread,
    time_left,
)
from ._watchdog import Watchdog

_Outputs = dict[str, Any]  # arrays, or tensors
_Callback = Callable[["Future"], object]
_pending: dict[Future, _native._Request] = _native.pending
_CANCELLED = ("the request was cancelled", "cancelled")
_CALLBACKS_IN_A_TURN = 4096  # so that callbacks which resubmit cannot starve those behind another blocked one
_exiting = False


class Future(concurrent.futures.Future[_Outputs]):
    """What `Model.submit` returns. It can also be awaited under asyncio."""

    _outcome: Outcome = PENDING  # `_set_outcome` hides this with the instance's own
    _delivered = False  # true once the request has ended, and any callbacks have begun

    def __init__(self, model: Any, finish: Callable[[_Outputs], _Outputs] | None = None) -> None:
        if _exiting:
            error = Error("cannot submit a request while the interpreter is exiting", "unavailable")
            raise error if this_thread.runs_callbacks else at_exit(error)
        self._model = model  # kept alive until the request is delivered
        self._devices: frozenset[int] = model._device_ids
        self._finish = finish  # turns the library's outputs into the result
        self._callbacks: list[list[_Callback]] = []  # whoever pops one from its inner list calls it
        self._listeners: set[Notifications] = set()  # each is sent the future when it is done
        # Python 3.11 makes an instance's dict on first use, and may switch threads in a garbage collection
        # while it does. Two threads in `_set_outcome` would then make a dict each, over the same memory.
        vars(self)

    def __await__(self) -> Generator[Any, None, _Outputs]:
        asyncio = sys.modules.get("asyncio") or importlib.import_module("asyncio")  # it is slow to import
        while this_thread.runs_callbacks and not self.done():  # this thread cannot also deliver it
            yield from asyncio.sleep(POLL_IN_CALLBACK).__await__()
        if _native.running_functions():
            self._refuse_own_function()
        if self._outcome is PENDING and (request := _pending.get(self)):
            try:
                yield from mailbox_of(asyncio.get_running_loop()).expect(self, request)
            except asyncio.CancelledError:
                self.cancel()
                raise
            finally:
                _native.watch(request)
                del request  # a traceback keeps this frame, and the request keeps its inputs
        try:
            return self.result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None
        finally:
            del self  # as in `result`

    def result(self, timeout: float | None = None) -> _Outputs:
        if self._outcome is PENDING:
            self._wait(timeout)
        if isinstance(self._outcome, dict):
            return self._outcome
        try:
            raise self.exception()  # type: ignore[misc]
        finally:
            del self  # the traceback keeps this frame, and the future keeps the traceback

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._outcome is PENDING:
            self._wait(timeout)
        if self._outcome is CANCELLED_AND_NOTIFIED:
            error = concurrent.futures.CancelledError()
            raise at_exit(error) if _exiting and not this_thread.runs_callbacks else error
        return self._outcome if isinstance(self._outcome, BaseException) else None

    def done(self) -> bool:
        return self._poll(0)

    def cancelled(self) -> bool:
        return self.done() and self._outcome is CANCELLED_AND_NOTIFIED

    def cancel(self) -> bool:
        """Cancels the request, and returns whether it is cancelled. After False, its outcome is unaffected.

        A running request stops at its next slice, segment or loop iteration, and its inputs are kept alive
        until then. A running batch function cannot be stopped, so that gives False.
        """
        runs_function = getattr(self._model, "_function", None) is not None and self.running()
        if not runs_function and not self.done():
            self._abort(_CANCELLED)
        return self.cancelled()

    def running(self) -> bool:
        """Whether the request has been launched, and is not done yet."""
        request = _pending.get(self)
        return request is not None and not _native.queued(request) and not self.done()

    def add_done_callback(self, fn: _Callback) -> None:
        entry = [fn]
        self._watch()
        if self._outcome is PENDING:
            self._callbacks.append(entry)
        if self._outcome is not PENDING:  # then `_complete` may have missed the entry
            self._call(entry)

    def set_result(self, *_: object) -> NoReturn:
        raise concurrent.futures.InvalidStateError("only its request can complete an abreast.Future")

    set_exception = set_running_or_notify_cancel = set_result  # type: ignore[assignment]

    # The standard library's functions read these five attributes.
    _condition = _waiters = property(StdlibWaitAdapter)
    _state = property(lambda self: StdlibWaitAdapter(self).state())
    _result = property(lambda self: self._outcome if isinstance(self._outcome, dict) else None)
    _exception = property(lambda self: self._outcome if isinstance(self._outcome, BaseException) else None)

    def _wait(self, timeout: float | None) -> None:
        """Most requests end during the first wait, which is in the library and needs no other thread."""
        first = POLL if timeout is None else min(POLL, max(timeout, 0))
        if self._poll(first):
            return
        selector = Selector()
        selector.watch(self)
        if not selector.select(None if timeout is None else timeout - first):
            selector.ignore(self)
            raise concurrent.futures.TimeoutError

    def _watch(self) -> None:
        """Makes sure that `_complete` will be called, unless the future has been delivered by now."""
        if request := _pending.get(self):
            _native.watch(request)

    def _poll(self, seconds: float) -> bool:
        """Asks the library itself whether the request is done. Ctrl-C does not interrupt the wait."""
        if self._outcome is PENDING and (request := _pending.get(self)):
            outcome = _native.outcome(request, int(seconds * 1e9))
            if outcome is not None:
                self._set_outcome(outcome)
        return self._outcome is not PENDING

    def _set_outcome(self, given: _native._Outcome) -> None:
        """Gives the future its outcome. Several threads may do so at once, and the first one wins."""
        outcome: Outcome
        if isinstance(given, tuple):
            outcome = CANCELLED_AND_NOTIFIED if given[1] == "cancelled" else describe_failure(*given)
        else:
            finish = self._finish
            outcome = finish(given) if finish and isinstance(given, dict) else given
        vars(self).setdefault("_outcome", outcome)

    def _abort(self, failure: tuple[str, str]) -> None:
        """Ends the future now, unless it is done, and asks the library to stop its request.

        The outcome is set first, so the library's own cancellation can never be the one that a caller sees.
        """
        self._set_outcome(failure)
        if request := _pending.get(self):
            _native.cancel(request)
        self._notify()

    def _notify(self) -> None:
        for listener in self._listeners.copy():
            listener.put(self)

    def _complete(self, outcome: _native._Outcome) -> None:
        """Delivers a request that has ended. The library calls this, and the watchdog may do so again."""
        this_thread.runs_callbacks = True
        self._set_outcome(outcome)
        if isinstance(outcome, tuple):
            forget_cause(outcome[0])
        self._model = self._finish = None
        self._delivered = True
        self._notify()
        self._listeners.clear()  # an interrupted waiter's listener would make a reference cycle
        if any(self._callbacks):
            _watchdog.begin(self._devices)
            try:
                for entry in self._callbacks:
                    self._call(entry)
            finally:
                _watchdog.end()

    def _call(self, entry: list[_Callback]) -> None:
        try:
            callback = entry.pop()
        except IndexError:
            return
        try:
            callback(self)
        except BaseException as error:
            if not isinstance(error, Exception) and not this_thread.runs_callbacks:
                raise
            LOGGER.exception("exception calling callback for %r", self)

    def _refuse_own_function(self) -> None:
        function = getattr(self._model, "_function", None)
        if any(function is running for running in _native.running_functions()) and not self.done():
            raise Error("a batch function cannot wait for its own model")


def _run_overdue(devices: frozenset[int]) -> Iterator[None]:
    """Runs the callbacks that are behind the devices' blocked ones, and yields before each future's."""
    for future, request in _pending.copy().items():
        is_being_completed = future._model is None
        if is_being_completed and not future._devices.isdisjoint(devices):
            if any(future._callbacks):
                yield
                future._complete({})
            for _ in range(_CALLBACKS_IN_A_TURN):
                yield
                if not _native.run_next_callback(request):
                    break


_watchdog = Watchdog(_run_overdue)


def futures_of(model: object) -> list[Future]:
    return [future for future in _pending.copy() if future._model is model]


def await_delivery(futures: Iterable[Future], deadline: float | None) -> None:
    """Waits until these futures' callbacks have begun. A callback does not wait, since they are behind it."""
    for future in [] if this_thread.runs_callbacks else futures:
        listener = Notifications()
        future._watch()
        future._listeners.add(listener)
        while not future._delivered and listener.take(time_left(deadline)):
            pass  # `cancel` notifies too, before the request has stopped
        future._listeners.discard(listener)
        if not future._delivered:
            raise Error("some futures are still held up behind a done callback", "timed out")


@atexit.register
def _shut_down() -> None:
    """Cancels the queued requests. It waits for the running ones, or after Ctrl-C asks them to stop."""
    global _exiting
    _exiting = True
    try:
        interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
        awaited = []
        for future, request in _pending.copy().items():
            is_queued = _native.queued(request)
            if is_queued or interrupted:
                _native.cancel(request)
            if is_queued or not interrupted:
                awaited.append(future)
        await_delivery(awaited, None)
    finally:  # no thread of the library's may enter the interpreter while it is being finalised
        while _native.refuse_callbacks():
            time.sleep(0.001)


def _fail_inherited() -> None:
    """Fails the pending futures in a forked child, where no thread will complete them. No callbacks run."""
    while _pending:
        future, _ = _pending.popitem()
        future._set_outcome(
            ("the request was submitted before a fork, and completes only in the parent", "unavailable")
        )


os.register_at_fork(after_in_child=_fail_inherited)
