"""Digests every byte of some tensors, on the devices where they are.

The hashes are universal, and their keys are drawn in each process. So any change of the bytes, even one that
only moves values or flips their signs, keeps the digest with a probability of at most 2^-32.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence

import torch

from . import _native

_ROW_WORDS = 1 << 14  # on a GPU, each row of this many words has a digest
_GROUP_WORDS = 1 << 24  # are digested at once, which takes three times their 64 MB for a moment
_KEYS = os.urandom(8 * _ROW_WORDS)


def words_of(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor's bytes, padded with zeros, as a vector of int32. This is a view if it can be."""
    data = tensor.contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8)
    if len(data) % 4 or data.storage_offset() % 4 or data.data_ptr() % 4:
        data = torch.cat([data, data.new_zeros(-len(data) % 4)])
    return data.view(torch.int32)


def digest(vectors: Sequence[torch.Tensor], threads: int) -> list[bytes]:
    """The vectors are from `words_of`. Those on a GPU are read on its current stream, which is waited for."""
    by_device: dict[torch.device, list[torch.Tensor]] = {}
    for words in vectors:
        by_device.setdefault(words.device, []).append(words)
    return [
        on_host(own, threads) if device.type == "cpu" else with_operators(own)
        for device, own in by_device.items()
    ]


def on_host(vectors: Sequence[torch.Tensor], threads: int) -> bytes:
    return _native.digest(tuple([(words.data_ptr(), words.nbytes) for words in vectors]), _KEYS, threads)


def with_operators(vectors: Sequence[torch.Tensor]) -> bytes:
    """Multiplies each word by a 64-bit key, and sums each row. Joining the vectors saves launches."""
    keys, zeros = _keys_and_zeros(vectors[0].device)
    sums = [
        (torch.cat([*group, zeros[: -length % _ROW_WORDS]]).view(-1, _ROW_WORDS) * keys).sum(1)
        for group, length in _groups(vectors)
    ]
    joined: bytes = torch.cat(sums).cpu().numpy().tobytes()
    return joined


@functools.cache
def _keys_and_zeros(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Both are copied from the host, which is waited for, so that any stream may read them."""
    keys = torch.frombuffer(bytearray(_KEYS), dtype=torch.int64)
    return keys.to(device), torch.zeros_like(keys, dtype=torch.int32).to(device)


def _groups(vectors: Sequence[torch.Tensor]) -> Iterator[tuple[list[torch.Tensor], int]]:
    """Yields vectors, or parts of them, with their total length."""
    group: list[torch.Tensor] = []
    length = 0
    for words in vectors:
        for part in words.split(_GROUP_WORDS) if words.numel() > _GROUP_WORDS else [words]:
            if length + part.numel() > _GROUP_WORDS:
                yield group, length
                group, length = [], 0
            group.append(part)
            length += part.numel()
    yield group, length
