"""Keeps a blocked done callback from holding up a device's other callbacks for ever.

A device's callbacks run one at a time, on one thread of the library's. A callback may be waiting for
something that only a later callback brings about, and an `await` is such a callback. Nothing reveals that
dependency, so once a callback has run for STALL_SECONDS, the callbacks behind it run on another thread.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures._base import LOGGER

STALL_SECONDS = 1.0
_INTERVAL = 0.1  # seconds between checks

Devices = frozenset[int]  # the identities of a model's devices, any of whose threads may run its callbacks


class Watchdog:
    """Its thread exists only while callbacks run. `run_overdue` yields before each delivery."""

    def __init__(self, run_overdue: Callable[[Devices], Iterable[None]]) -> None:
        self._run_overdue = run_overdue
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        # This maps each thread that is running callbacks to their devices and start time. A thread writes
        # only its own entry, in one atomic step.
        self._running: dict[int, tuple[Devices, float]] = {}
        self._active = threading.Lock()  # held by the watchdog's thread

    def begin(self, devices: Devices) -> None:
        """The calling thread is about to run one future's callbacks."""
        if self._running and self._is_stalled(devices):
            _warn()
        self._running[threading.get_ident()] = devices, time.monotonic()
        if not self._active.locked():
            _start(self._watch)

    def end(self) -> None:
        self._running.pop(threading.get_ident(), None)

    def _watch(self) -> None:
        while self._running and self._active.acquire(blocking=False):
            try:
                while True:
                    time.sleep(_INTERVAL)
                    if not self._running:
                        break
                    self._check()
            finally:
                self._active.release()

    def _check(self) -> None:
        for devices in {devices for devices, _ in self._running.copy().values()}:
            if self._is_stalled(devices):
                _start(functools.partial(self._deliver, devices))

    def _is_stalled(self, devices: Devices) -> bool:
        """Whether the devices have callbacks running, and all of them began too long ago."""
        starts = [began for each, began in self._running.copy().values() if each & devices]
        return bool(starts) and time.monotonic() - max(starts) > STALL_SECONDS

    def _deliver(self, devices: Devices) -> None:
        for _ in self._run_overdue(devices):
            if not self._is_stalled(devices):  # another thread is making progress
                return


def _start(target: Callable[[], None]) -> None:
    with contextlib.suppress(RuntimeError):  # the system has no thread to spare, or Python is exiting
        threading.Thread(target=target, name="abreast-watchdog", daemon=True).start()


@functools.cache
def _warn() -> None:
    """This takes a thread, since the blocked callback may hold the logger's lock."""
    message = "a done callback of an abreast.Future has run for over %g s, so later ones now run beside it"
    _start(functools.partial(LOGGER.warning, message, STALL_SECONDS))
