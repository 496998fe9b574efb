"""Records how a module's Python code branches on sizes while it is traced.

The exporter's guards cannot tell that. They mix such branches with the many by which operators choose their
strides, and leave out any that asks whether a size is 0.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch

Decisions = dict[Any, bool]  # each condition on the exporter's symbols, and whether it held

_COMPARISONS = {"__eq__": "==", "__ne__": "!=", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}


@contextlib.contextmanager
def recording() -> Iterator[Decisions]:
    """This replaces methods of PyTorch's symbolic numbers for a while, so it needs the export lock."""
    decisions: Decisions = {}
    decide = torch.SymBool.__bool__

    def __bool__(self: Any) -> bool:
        outcome: bool = decide(self)
        if _is_the_modules_code(sys._getframe(1)):
            decisions[_condition(self)] = outcome
        return outcome

    with contextlib.ExitStack() as undo:

        def replace(kind: type, name: str, method: object) -> None:
            undo.callback(setattr, kind, name, getattr(kind, name))
            setattr(kind, name, method)

        replace(torch.SymBool, "__bool__", __bool__)
        for name, sign in _COMPARISONS.items():
            replace(torch.SymInt, name, _keeping_operands(getattr(torch.SymInt, name), sign))
        yield decisions


def _keeping_operands(compare: Callable[[Any, Any], Any], sign: str) -> Callable[[Any, Any], Any]:
    """SymPy takes sizes to be positive, and so turns a comparison with 0 into a constant at once."""

    def method(left: Any, right: Any) -> Any:
        result = compare(left, right)
        if isinstance(result, torch.SymBool) and isinstance(right, int | torch.SymInt):
            vars(result)["comparison"] = left, right, sign
        return result

    return method


def _condition(truth: Any) -> Any:
    if "comparison" not in vars(truth):
        return truth.node.expr
    *sides, sign = truth.comparison
    left, right = (int(side) if isinstance(side, int) else side.node.expr for side in sides)
    return sympy.Rel(left, right, sign, evaluate=False)


def _is_the_modules_code(frame: Any) -> bool:
    """The layers in torch.nn count as such. The rest of PyTorch is the operators and the tracer."""
    while frame.f_code.co_name == "__bool__":
        frame = frame.f_back
    package, *inner = str(frame.f_globals.get("__name__")).split(".")
    return package != "torch" or inner[:1] == ["nn"]
