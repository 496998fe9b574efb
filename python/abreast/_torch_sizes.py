"""The sizes for which a module's Python code takes the branches that were exported.

ONNX has no place for these, so they are read from the exporter and checked at each call.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Mapping
from typing import Any

import sympy
import torch

from ._error import Error
from ._torch_axes import Axes

Place = tuple[str, int]  # an input and one of its axes


class Sizes:
    """Sizes of 0 and 1 are taken to follow the code for larger ones, as the exporter supposes."""

    def __init__(self, program: Any, axes: Axes) -> None:
        traced = _traced_sizes(program, axes)
        self._ranges = {place: _range_of(size, program) for place, size in traced.items()}
        for (path, axis), (least, most) in self._ranges.items():
            if least == most:
                raise Error(
                    f"the module works only with {axes[path][axis]} = {least} on axis {axis} of {path!r}. "
                    f"Fix that axis with dynamic_axes={{{path!r}: {{{axis}: None}}}}, or name the axes that "
                    "vary with it",
                    "unsupported",
                )
        self._symbols = [size.node._expr for size in traced.values()]
        self._names = [axes[path][axis] for path, axis in traced]
        self._conditions = _conditions(list(traced.values()))
        self._fault = functools.lru_cache(4096)(self._find_fault)  # SymPy is slow

    def check(self, tensors: Mapping[str, torch.Tensor]) -> None:
        try:
            sizes = tuple([tensors[path].shape[axis] for path, axis in self._ranges])
        except (KeyError, IndexError):  # the model will name what is missing
            return
        if fault := self._fault(sizes):
            raise Error(fault)

    def _find_fault(self, sizes: tuple[int, ...]) -> str | None:
        named = dict(zip(self._names, sizes, strict=True))
        if tuple(named[name] for name in self._names) != sizes:  # the model will say which differ
            return None
        for ((path, axis), (least, most)), size in zip(self._ranges.items(), sizes, strict=True):
            if not least <= size <= most:
                allowed = f"from {least} " + (f"to {most:.0f}" if most < math.inf else "up")
                return (
                    f"the export holds for sizes {allowed} on axis {axis} of {path!r}, but {size} was given"
                )
        values = {s: sympy.Integer(size) for s, size in zip(self._symbols, sizes, strict=True) if size > 1}
        for condition in self._conditions:
            if condition.free_symbols <= values.keys() and not _holds(condition, values):
                return f"the export holds only if {self._in_words(condition)}, but the sizes are {named}"
        return None

    def _in_words(self, condition: Any) -> str:
        names = dict(zip(map(str, self._symbols), self._names, strict=True))
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(condition))


def _traced_sizes(program: Any, axes: Axes) -> dict[Place, Any]:
    nodes = {node.name: node for node in program.graph.nodes}
    inputs = zip(axes, program.graph_signature.user_inputs, strict=True)
    return {(path, axis): nodes[node].meta["val"].shape[axis] for path, node in inputs for axis in axes[path]}


def _range_of(size: Any, program: Any) -> tuple[int, float]:
    if isinstance(size, int) or size.node.expr.is_number:
        return int(size), int(size)
    allowed = program.range_constraints.get(size.node.expr)
    if allowed is None:
        return 0, math.inf
    least, most = int(allowed.lower), float(allowed.upper)
    return least if least > 2 or least == most else 0, most  # the exporter supposes 2 by itself


def _conditions(sizes: list[Any]) -> list[Any]:
    """What tracing took for granted."""
    if not sizes:
        return []
    environment = sizes[0].node.shape_env
    deferred = [fact for facts in environment.deferred_runtime_asserts.values() for fact in facts]
    conditions = [fact.expr for fact in (*environment.guards, *deferred)]
    return [each for each in conditions if not _denies_a_size_of_one(each)]


def _denies_a_size_of_one(condition: Any) -> bool:
    """Nearly every operator asks that, only to choose strides. A remainder is not a size."""
    return isinstance(condition, sympy.Ne) and 1 in condition.args and "Mod" not in str(condition)


def _holds(condition: Any, values: Mapping[Any, Any]) -> bool:
    try:
        return bool(condition.xreplace(values))
    except ZeroDivisionError:
        return False
