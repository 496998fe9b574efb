"""Exports a module to ONNX, and leaves it as it was."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from . import _torch_structure as structure
from ._error import Error
from ._torch_axes import Axes

_one_at_a_time = threading.Lock()  # the exporter, and `_in_eval_mode`, change what threads share


def _forget_holder() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.Lock()


os.register_at_fork(after_in_child=_forget_holder)


@dataclass(frozen=True)
class Bound:
    """The sizes of an axis for which the module's Python code takes the branches that were exported."""

    path: str
    axis: int
    least: int
    most: float


@dataclass(frozen=True)
class Export:
    build_result: structure.Builder
    bounds: list[Bound]


@contextlib.contextmanager
def _in_eval_mode(module: torch.nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    fused_attention = torch.backends.mha.get_fastpath_enabled()
    try:
        torch.backends.mha.set_fastpath_enabled(False)  # the fused layers have no ONNX form
        module.eval()
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused_attention)
        for part, training in modes:  # parents first; some layers do more in `train` than set their flag
            if part.training != training:
                part.train(training)
        for part, training in modes:  # a part with two parents has just been set twice
            part.training = training


def _flattened(module: torch.nn.Module, call: structure.Builder, builders: list[structure.Builder]) -> Any:
    """`module` from a list of tensors to another. Tracing it adds its result's builder to `builders`."""

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
            args, kwargs = call(iter(tensors))
            result = self.module(*args, **kwargs)
            outputs, _ = structure.split(result, "result")
            if not outputs:
                raise Error("it returns no tensor")
            builders.append(structure.builder(result))
            return list(outputs.values())

    return Flat()


def _stand_in(tensor: torch.Tensor, axes: Mapping[int, str]) -> torch.Tensor:
    """Only shapes matter. Sizes of 0 and 1 would be taken as fixed, and a repeated tensor as one input."""
    return tensor.new_zeros(
        [max(size, 2) if axis in axes else size for axis, size in enumerate(tensor.shape)]
    )


def _first_cause(error: BaseException) -> str:
    """The exporter wraps the cause in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    line = str(error).strip().partition("\n")[0]
    return line if isinstance(error, Error) else f"{type(error).__name__}: {line}"


def _bounds(program: Any, axes: Axes) -> Iterator[Bound]:
    """ONNX has no place for these. Also checks that each axis has stayed dynamic."""
    nodes = {node.name: node for node in program.graph.nodes}
    for (path, named), node in zip(axes.items(), program.graph_signature.user_inputs, strict=True):
        for axis, name in named.items():
            size = nodes[node].meta["val"].shape[axis]
            if isinstance(size, int) or size.node.expr.is_number:
                raise Error(
                    f"the module works only with {name} = {size} on axis {axis} of {path!r}. Fix that "
                    f"axis with dynamic_axes={{{path!r}: {{{axis}: None}}}}",
                    "unsupported",
                )
            if (allowed := program.range_constraints.get(size.node.expr)) is None:
                continue
            least = int(allowed.lower) if allowed.lower > 2 else 0  # the exporter supposes 2 by itself
            if least > 0 or float(allowed.upper) < float("inf"):
                yield Bound(path, axis, least, float(allowed.upper))


def _name_axes(inputs: Any, axes: Axes) -> None:
    """Axes with one name have one size, whether or not the exporter has found that out."""
    for value, named in zip(inputs, axes.values(), strict=True):
        value.shape = type(value.shape)([named.get(axis, size) for axis, size in enumerate(value.shape)])


def export(
    module: torch.nn.Module,
    call: structure.Builder,
    tensors: Mapping[str, torch.Tensor],
    axes: Axes,
    path: str,
) -> Export:
    """`call` makes the positional and keyword arguments from `tensors`. The weights go beside `path`."""
    builders: list[structure.Builder] = []
    flat = _flattened(module, call, builders)
    try:
        with _one_at_a_time, _in_eval_mode(flat), torch.inference_mode(False), torch.no_grad():
            program = torch.onnx.export(
                flat,
                ([_stand_in(tensor, axes[name]) for name, tensor in tensors.items()],),
                input_names=list(tensors),
                dynamic_shapes=(
                    [dict.fromkeys(axes[name], torch.export.Dim.AUTO) or None for name in tensors],
                ),
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        raise Error(f"cannot export the module: {_first_cause(error)}", "unsupported") from error
    if changed := program.exported_program.graph_signature.buffers_to_mutate:
        name = next(iter(changed.values())).removeprefix("module.")
        raise Error(f"cannot export the module: each call changes its buffer {name!r}", "unsupported")
    bounds = list(_bounds(program.exported_program, axes))
    _name_axes(program.model.graph.inputs, axes)
    try:
        program.save(path, external_data=True)  # one file cannot pass 2 GB
    except OSError as error:
        raise Error(
            f"cannot save the export; TMPDIR says where it goes: {error}", "input/output error"
        ) from error
    return Export(builders[-1], bounds)
