"""The sizes for which a module's Python code takes the branches that were exported.

ONNX has no place for these, so they are read from the exporter and checked at each call. The exporter also
assumes that no size is 0 or 1, which mostly does no harm. Trials against the module tell where it does.
Where the module's own code branches at such a size, that branch must also have been examined.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import sympy
import torch

from ._error import Error
from ._torch_axes import Axes
from ._torch_decisions import Decisions

Place = tuple[str, int]  # an input and one of its axes
Named = dict[str, int]  # a size for each name of a dynamic axis

_MOST_COMBINATIONS = 81  # of sizes of 0 and 1, which covers all those of four names
_LARGEST_SEARCHED = 64  # in the search for sizes at which a size that the module computes is 1


class Sizes:
    """Refuses the sizes at which an export may not compute what its module does."""

    def __init__(self, program: Any, axes: Axes, decisions: Decisions) -> None:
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
        self._decisions = {
            c: held
            for c, held in decisions.items()
            if c.free_symbols and c.free_symbols <= set(self._symbols)
        }
        # The small sizes at which other branches were traced, each with its own limits or with its fault.
        self._branches: list[tuple[Named, Sizes | str]] = []
        self._trials: dict[frozenset[object], str | None] = {}  # what went wrong, by the assumptions broken
        self._fault = functools.lru_cache(4096)(self._find_fault)  # SymPy is slow

    def check(self, tensors: Mapping[str, torch.Tensor]) -> None:
        try:
            sizes = tuple([tensors[path].shape[axis] for path, axis in self._ranges])
        except (KeyError, IndexError):  # the model will name what is missing
            return
        if fault := self._fault(sizes):
            raise Error(fault)

    def to_try(self, traced: Named) -> Iterator[Named]:
        """Yields sizes to try: one choice for each set of the exporter's assumptions that can be broken."""
        seen: set[frozenset[object]] = {frozenset()}
        for named in itertools.chain(_combinations(traced), _sweeps(traced)):
            sizes = self._in_order(named)
            if not self._outside_export(sizes) and (broken := self._broken(sizes)) not in seen:
                seen.add(broken)
                yield named

    def record_trial(self, named: Named, difference: str | None) -> None:
        fault = difference and f"in a trial with {named}, {difference}"
        self._trials[self._broken(self._in_order(named))] = fault

    def takes_unknown_branch(self, named: Named) -> bool:
        """Whether the module's code goes a way that neither the export nor a harmless branch went."""
        return self._other_decision(named) is not None and not any(
            isinstance(limits, Sizes) and fixed.items() <= named.items() and limits._went_this_way(named)
            for fixed, limits in self._branches
        )

    def record_branch(self, fixed: Named, limits_or_fault: Sizes | str) -> None:
        self._branches.append((fixed, limits_or_fault))

    def symbols_at(self, named: Named) -> dict[Any, Any]:
        return {s: sympy.Integer(named[name]) for s, name in zip(self._symbols, self._names, strict=True)}

    def _went_this_way(self, named: Named) -> bool:
        return self._other_decision(named) is None and not self._outside_export(self._in_order(named))

    def _other_decision(self, named: Named) -> Any:
        """A condition of the module's code whose outcome at these sizes is not the traced one, or None."""
        values = self.symbols_at(named)
        return next((c for c, held in self._decisions.items() if _holds(c, values) != held), None)

    def _branch_fault(self, named: Named) -> str:
        faults = (
            why for fixed, why in self._branches if isinstance(why, str) and fixed.items() <= named.items()
        )
        return (
            f"the export does not hold for the sizes {named}, since the module branches on whether "
            f"{self._in_words(self._other_decision(named))}, and {next(faults, 'no trace went that way')}. "
            "Export those sizes separately, with their axes fixed in dynamic_axes"
        )

    def _in_order(self, named: Named) -> tuple[int, ...]:
        return tuple(named[name] for name in self._names)

    def _broken(self, sizes: tuple[int, ...]) -> frozenset[object]:
        """The exporter's conditions that fail at these sizes, and the sizes that are 0 or 1."""
        values = {s: sympy.Integer(size) for s, size in zip(self._symbols, sizes, strict=True)}
        failed = [c for c in self._conditions if c.free_symbols <= values.keys() and not _holds(c, values)]
        return frozenset([*failed, *(pair for pair in zip(self._names, sizes, strict=True) if pair[1] < 2)])

    def _find_fault(self, sizes: tuple[int, ...]) -> str | None:
        named = dict(zip(self._names, sizes, strict=True))
        if self._in_order(named) != sizes:  # the model will say which differ
            return None
        if fault := self._outside_export(sizes):
            return fault
        broken = self._broken(sizes)
        tried = [broken] if broken in self._trials else [each for each in self._trials if each <= broken]
        if fault := next(filter(None, map(self._trials.get, tried)), None):
            return (
                f"the export does not hold for the sizes {named}, since the module treats a size of 0 or 1 "
                f"differently: {fault}. Export those sizes separately, with their axes fixed in dynamic_axes"
            )
        for condition in self._conditions:  # one that no trial has shown to be harmless
            if (
                condition in broken
                and not _denies_a_size_of_one(condition)
                and not any(condition in each for each in tried)
            ):
                return self._unmet(condition, named)
        return self._branch_fault(named) if self.takes_unknown_branch(named) else None

    def _outside_export(self, sizes: tuple[int, ...]) -> str | None:
        """What rules the sizes out, apart from the exporter's assumptions about sizes of 0 and 1."""
        for ((path, axis), (least, most)), size in zip(self._ranges.items(), sizes, strict=True):
            if not least <= size <= most:
                allowed = f"from {least} " + (f"to {most:.0f}" if most < math.inf else "up")
                return (
                    f"the export holds for sizes {allowed} on axis {axis} of {path!r}, but {size} was given"
                )
        values = {s: sympy.Integer(size) for s, size in zip(self._symbols, sizes, strict=True) if size > 1}
        for condition in self._conditions:
            applies = condition.free_symbols <= values.keys() and not _denies_a_size_of_one(condition)
            if applies and not _holds(condition, values):
                return self._unmet(condition, dict(zip(self._names, sizes, strict=True)))
        return None

    def _unmet(self, condition: Any, named: Named) -> str:
        return f"the export holds only if {self._in_words(condition)}, but the sizes are {named}"

    def _in_words(self, condition: Any) -> str:
        names = dict(zip(map(str, self._symbols), self._names, strict=True))
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(condition))


def _combinations(traced: Named) -> Iterator[Named]:
    """The traced sizes with some of them at 1 or 0, those with the fewest changes first."""
    changes = (
        dict(zip(names, sizes, strict=True))
        for count in range(1, len(traced) + 1)
        for sizes in itertools.product((1, 0), repeat=count)
        for names in itertools.combinations(traced, count)
    )
    return (traced | change for change in itertools.islice(changes, _MOST_COMBINATIONS))


def _sweeps(traced: Named) -> Iterator[Named]:
    """Each name at each small size, with the others as traced or at 1."""
    for others, name in itertools.product((traced, dict.fromkeys(traced, 1)), traced):
        yield from (others | {name: size} for size in range(1, _LARGEST_SEARCHED + 1))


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
    return least if least > 2 or least == most else 0, most  # a minimum of 2 is the exporter's default


def _conditions(sizes: list[Any]) -> list[Any]:
    """Returns the exporter's guards: the conditions on sizes that held during tracing."""
    if not sizes:
        return []
    environment = sizes[0].node.shape_env
    deferred = [fact for facts in environment.deferred_runtime_asserts.values() for fact in facts]
    return list(dict.fromkeys(fact.expr for fact in (*environment.guards, *deferred)))


@functools.lru_cache(1024)  # printing is slow
def _denies_a_size_of_one(condition: Any) -> bool:
    """Whether a guard says that a size is not 1. Most operators add one, only to choose their strides."""
    return isinstance(condition, sympy.Ne) and 1 in condition.args and "Mod" not in str(condition)


def _holds(condition: Any, values: Mapping[Any, Any]) -> bool:
    try:
        return bool(condition.xreplace(values))
    except ZeroDivisionError:
        return False
