"""Which sizes of a module's inputs may vary."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from ._error import Error

BATCH = "batch"
Axes = dict[str, dict[int, str]]  # for each input, the names of its dynamic axes


def choose(tensors: Mapping[str, torch.Tensor], asked: Mapping[Any, Any] | None) -> Axes:
    """Reads `dynamic_axes`, and adds the batch."""
    named = _read(tensors, {} if asked is None else asked)
    sizes = _sizes(tensors, named)
    for path, tensor in tensors.items():
        is_open = tensor.dim() > 0 and 0 not in named[path] and BATCH not in named[path].values()
        if is_open and sizes.setdefault(BATCH, tensor.shape[0]) == tensor.shape[0]:
            named[path][0] = BATCH
    return {path: {axis: name for axis, name in axes.items() if name} for path, axes in named.items()}


def _read(tensors: Mapping[str, torch.Tensor], asked: Mapping[Any, Any]) -> dict[str, dict[int, str | None]]:
    if not isinstance(asked, Mapping):
        raise Error(f"dynamic_axes must be a dict such as {{1: 'sequence'}}, but {asked!r} was given")
    if unknown := [key for key in asked if not isinstance(key, int) and key not in tensors]:
        raise Error(f"dynamic_axes names {unknown[0]!r}, but the module's inputs are {list(tensors)}")
    shared = {axis: name for axis, name in asked.items() if isinstance(axis, int)}
    if unused := [axis for axis in shared if not any(_has(tensor, axis) for tensor in tensors.values())]:
        raise Error(f"dynamic_axes names the axis {unused[0]}, which no input has")
    named = {}
    for path, tensor in tensors.items():
        own = asked.get(path, {})
        if not isinstance(own, Mapping) or not all(_has(tensor, axis) for axis in own):
            raise Error(
                f"dynamic_axes must name some of the {tensor.dim()} axes of {path!r}, but has {own!r}"
            )
        pairs = [*shared.items(), *own.items()]
        named[path] = {axis % tensor.dim(): name for axis, name in pairs if _has(tensor, axis)}
    return named


def _has(tensor: torch.Tensor, axis: object) -> bool:
    return isinstance(axis, int) and bool(-tensor.dim() <= axis < tensor.dim())


def _sizes(tensors: Mapping[str, torch.Tensor], named: Mapping[str, Mapping[int, object]]) -> dict[str, int]:
    """Each name's size in the examples."""
    sizes: dict[str, int] = {}
    for path, axes in named.items():
        for axis, name in axes.items():
            if name is None:
                continue
            if not isinstance(name, str) or not name.isidentifier():
                raise Error(f"an axis needs a name such as 'sequence', or None, but {name!r} was given")
            size = tensors[path].shape[axis]
            if sizes.setdefault(name, size) != size:
                raise Error(f"{name!r} is {size} long in the example {path!r}, but {sizes[name]} elsewhere")
    return sizes
