"""Sessions of one file share one model, so that their calls merge and the weights are held once."""

import hashlib
import os
import stat
import threading
import weakref
from collections.abc import Hashable
from typing import Any

from .._model import Model, load

# A file's times are coarse, so one that is quick to write and load can be replaced without changing them.
_LARGEST_HASHED = 4 << 20


class _Slot:
    """Holds a model for as long as any session holds the slot."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # held while loading, so that sessions made at once load once
        self.model: Model | None = None  # guarded by `lock`


_lock = threading.Lock()
_slots: weakref.WeakValueDictionary[Hashable, _Slot] = weakref.WeakValueDictionary()  # guarded by `_lock`


def _forget_all() -> None:
    """In a forked child, the locks' holders are gone, and so is any GPU."""
    global _lock, _slots
    _lock, _slots = threading.Lock(), weakref.WeakValueDictionary()


os.register_at_fork(after_in_child=_forget_all)


def _identify(source: str | bytes) -> Hashable:
    if isinstance(source, bytes):
        return hashlib.sha256(source).digest()
    status, digest = os.stat(source), None
    if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_HASHED:
        with open(source, "rb") as file:
            digest = hashlib.sha256(file.read()).digest()
    folder = os.path.realpath(os.path.dirname(source))  # links to one file may have other external data
    return folder, status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns, digest


def shared_model(source: str | bytes, device: str, **options: Any) -> tuple[Model, object]:
    """The model, and a claim. Later calls get the same model for as long as any of its claims is alive."""
    try:
        key = _identify(source), device, frozenset(options.items())
    except (OSError, ValueError):  # `load` says what is wrong
        return load(source, device, **options), None
    with _lock:
        slot = _slots.setdefault(key, _Slot())
    with slot.lock:
        if slot.model is None:
            slot.model = load(source, device, **options)
        return slot.model, slot
