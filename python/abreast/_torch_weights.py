"""Notices when PyTorch's weights stop being those that a model was loaded with.

Nothing short of reading them can tell. A NumPy array, a pointer, a replayed CUDA graph or another process
writes to a tensor's memory without PyTorch's knowledge. To make that affordable, calls share their readings:
a call is served by any reading that began after the call did. It asks once its request has run, so the first
caller out of a batch reads for all the others.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence

import torch

from ._torch_digest import digest, words_of


def moment(gpus: Sequence[torch.device]) -> int:
    """A time by which the calling thread's writes have happened, even those that it queued on these GPUs."""
    for gpu in gpus:
        torch.cuda.current_stream(gpu).synchronize()
    return time.monotonic_ns()


class Watch:
    """Remembers the values of `copies`, which were made from the weights after the moment `copied`."""

    def __init__(self, copies: Sequence[torch.Tensor], copied: int, threads: int) -> None:
        self._threads = threads
        self._orders = [sorted(range(copy.dim()), key=copy.stride, reverse=True) for copy in copies]
        self._digest = digest([self._words_of(copy, i) for i, copy in enumerate(copies)], threads)
        self._locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy one that is held
        # These three are written under the lock. Only `_views` needs it for reading.
        self._views: list[torch.Tensor | None] = [None] * len(copies)  # kept because they are slow to make
        self._confirmed = copied  # when the latest reading that found the same values began
        self._has_changed = False

    def holds(self, weights: Sequence[torch.Tensor], since: int) -> bool:
        """Whether the weights have had the remembered values at some time after the moment `since`."""
        if self._confirmed > since:
            return True
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._confirmed <= since and not self._has_changed:
                began = time.monotonic_ns()
                vectors = [self._current_words(weight, i) for i, weight in enumerate(weights)]
                if digest(vectors, self._threads) == self._digest:
                    self._confirmed = began
                else:
                    self._has_changed = True
            return self._confirmed > since

    def _current_words(self, weight: torch.Tensor, index: int) -> torch.Tensor:
        """A view keeps its memory alive, so a weight at the same address is still in that memory.

        TorchDynamo gives a weight with another shape, layout or type to another graph.
        """
        words = self._views[index]
        if words is None or words.data_ptr() != weight.data_ptr():
            words = self._words_of(weight, index)
            self._views[index] = words if words.data_ptr() == weight.data_ptr() else None
        return words

    def _words_of(self, tensor: torch.Tensor, index: int) -> torch.Tensor:
        """Takes the axes in the order of memory, so that a transposed weight needs no copy."""
        return words_of(tensor.detach().permute(self._orders[index]))
