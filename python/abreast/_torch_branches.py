"""Decides whether an export may stand in for a branch that its module takes only at sizes of 0 or 1.

Most such branches just save a copy or a mask, and a batch of 1 is too common to refuse for that. But agreeing
in a trial proves little: the branch may branch again, on values or on other sizes, or may treat only rare
values differently. So the branch is traced too, and must do the same arithmetic.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import fx

from . import _torch_export
from . import _torch_structure as structure
from ._error import Error
from ._torch_axes import Axes
from ._torch_sizes import Named, Sizes

# Like views, these treat all values alike. So a trial shows any difference that they make.
_MOVES = frozenset("cat clone copy flip repeat roll stack tile tril triu".split())  # noqa: SIM905


def examine(
    module: torch.nn.Module,
    call: structure.Builder,
    examples: Mapping[str, torch.Tensor],
    axes: Axes,
    sizes: Sizes,
    agreed: Iterable[Named],
) -> None:
    """Tells `sizes` about the branches taken at `agreed`, where a trial has found no difference."""
    exported = None  # the export's own graph has been decomposed, so it cannot be compared
    for named in filter(sizes.takes_unknown_branch, agreed):
        fixed = {name: size for name, size in named.items() if size < 2}
        varying = {
            path: {axis: name for axis, name in axes[path].items() if name not in fixed} for path in axes
        }
        tensors = {path: _sized(tensor, axes[path], named) for path, tensor in examples.items()}
        try:
            exported = exported or _torch_export.trace(module, call, examples, axes)
            branch = _torch_export.trace(module, call, tensors, varying)
        except Error as error:
            sizes.record_branch(fixed, f"that branch cannot be traced: {error}")
            continue
        ours, theirs = _arithmetic(exported, named), _arithmetic(branch, named)
        if odd := (theirs - ours) or (ours - theirs):
            sizes.record_branch(fixed, f"that branch differs in its use of {next(iter(odd))[0]}")
        else:
            sizes.record_branch(fixed, branch.sizes)


def _sized(example: torch.Tensor, axes: Mapping[int, str], named: Named) -> torch.Tensor:
    return example.new_empty([named[axes[i]] if i in axes else size for i, size in enumerate(example.shape)])


def _arithmetic(trace: _torch_export.Trace, named: Named) -> collections.Counter[tuple[Any, ...]]:
    """Counts the operators that compute tensors, each with the numbers that it takes at these sizes."""
    graphs = [part.graph for part in trace.graph.modules() if isinstance(part, fx.GraphModule)]
    values = trace.sizes.symbols_at(named)
    return collections.Counter(
        (
            _name(node),
            *filter(None, (_number(given, values) for given in (*node.args, *node.kwargs.values()))),
        )
        for graph in graphs
        for node in graph.nodes
        if hasattr(node.target, "is_view")
        and isinstance(node.meta.get("val"), torch.Tensor | tuple | list)
        and (node.target.__name__.partition(".")[0].endswith("_") or not node.target.is_view)
        and _name(node) not in _MOVES
    )


def _name(node: Any) -> str:
    return str(node.target.__name__).partition(".")[0].rstrip("_")


def _number(argument: object, values: Mapping[Any, Any]) -> object:
    """None for anything else. A flag, such as `is_causal`, treats all values alike."""
    if isinstance(argument, fx.Node):
        argument = argument.meta.get("val")
    if isinstance(argument, torch.SymInt | torch.SymFloat):
        number = argument.node.expr.xreplace(values)
        return float(number) if number.is_number else None
    return argument if type(argument) in (int, float) else None
