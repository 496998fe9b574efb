"""Exports a module to ONNX, and leaves it as it was."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from onnxscript import ir
from torch._dynamo.convert_frame import compile_lock
from torch.fx.experimental import _config as shape_config

from . import _torch_decisions, _torch_encoder
from . import _torch_structure as structure
from ._error import Error
from ._torch_axes import Axes
from ._torch_sizes import Sizes

# A forked child would otherwise inherit a lock that none of its threads holds.
os.register_at_fork(after_in_child=compile_lock._at_fork_reinit)


def exclusively() -> contextlib.AbstractContextManager[object]:
    """The export lock, which is reentrant.

    The exporter and `_in_eval_mode` change what threads share, and so does TorchDynamo while it traces. So
    this is TorchDynamo's own lock.
    """
    lock: contextlib.AbstractContextManager[object] = compile_lock
    return lock


@dataclass(frozen=True)
class Export:
    model: ir.Model
    build_result: structure.Builder
    sizes: Sizes
    changed_inputs: list[str]  # those that the module writes in place, as the export does not


class Trace(NamedTuple):
    graph: torch.fx.GraphModule
    sizes: Sizes


class _Call(NamedTuple):
    """What tracing has learnt about a call of the module."""

    output_paths: list[str]
    build_result: structure.Builder
    decisions: _torch_decisions.Decisions


@contextlib.contextmanager
def _in_eval_mode(module: torch.nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        yield
    finally:
        for part, training in modes:  # parents first; some layers do more in `train` than set their flag
            if part.training != training:
                part.train(training)
        for part, training in modes:  # a part with two parents has just been set twice
            part.training = training


@contextlib.contextmanager
def attributes_restored(module: torch.nn.Module) -> Iterator[None]:
    """Restores the module's attributes and buffers, in which a call may have cached something."""
    saved = [(state, dict(state)) for part in module.modules() for state in (vars(part), part._buffers)]
    try:
        yield
    finally:
        for state, before in saved:
            for added in state.keys() - before.keys():
                del state[added]
            state.update(before)


@contextlib.contextmanager
def as_exported(module: torch.nn.Module) -> Iterator[None]:
    """Puts the module and the thread in the modes in which the module is exported."""
    with (
        exclusively(),
        _in_eval_mode(module),
        _torch_encoder.unfused(module),
        torch.inference_mode(False),
        torch.no_grad(),
    ):
        yield


@contextlib.contextmanager
def _recurrence_as_loops(module: torch.nn.Module, axes: Axes) -> Iterator[None]:
    """Keeps tracing from unrolling an LSTM or a GRU, which would fix its length. Later exporters do this."""
    layers = [part for part in module.modules() if isinstance(part, torch.nn.RNNBase)]
    with contextlib.ExitStack() as undo:
        if layers and any(name != "batch" for named in axes.values() for name in named.values()):
            with contextlib.suppress(ImportError, AttributeError):
                from torch.export import _patches

                undo.enter_context(_patches.register_lstm_while_loop_decomposition())
                undo.enter_context(_patches.register_gru_while_loop_decomposition())
            # On a GPU a layer's weights are views of one buffer, which a loop may not capture.
            for weight in (weight for layer in layers for weight in layer.parameters()):
                undo.callback(setattr, weight, "data", weight.data)
                weight.data = weight.data.clone()
        yield


def _flattened(module: torch.nn.Module, call: structure.Builder, calls: list[_Call]) -> Any:
    """Wraps `module` to take and return lists of tensors. Tracing adds to `calls`."""

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
            if torch.compiler.is_dynamo_compiling():  # the exporter's second try, which would add nothing
                raise Error("it cannot be traced")
            args, kwargs = call(iter(tensors))
            with _torch_decisions.recording() as decisions:
                result = self.module(*args, **kwargs)
            outputs, _ = structure.split(result, "result")
            if not outputs:
                raise Error("it returns no tensor")
            calls.append(_Call(list(outputs), structure.builder(result), decisions))
            return list(outputs.values())

    return Flat()


def _stand_in(tensor: torch.Tensor, axes: Mapping[int, str]) -> torch.Tensor:
    """Makes a tensor to trace with. The exporter would fix sizes of 0 and 1, and merge repeated tensors."""
    return tensor.new_empty(
        [max(size, 2) if axis in axes else size for axis, size in enumerate(tensor.shape)]
    )


def _tracing_arguments(tensors: Mapping[str, torch.Tensor], axes: Axes) -> dict[str, Any]:
    return {
        "args": ([_stand_in(tensor, axes[name]) for name, tensor in tensors.items()],),
        "dynamic_shapes": ([dict.fromkeys(axes[name], torch.export.Dim.AUTO) or None for name in tensors],),
    }


def _first_cause(error: BaseException) -> str:
    """Extracts the cause, which the exporter wraps in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    line, _, rest = str(error).strip().partition("\n")
    if line.endswith(":"):
        line += " " + rest.strip().partition("\n")[0]
    return line if isinstance(error, Error) else f"{type(error).__name__}: {line}"


def _output_name(path: str, axes: Axes) -> str:
    """A field or a key keeps its name unless an input has it. Others are "result", "result.0" and so on."""
    name = path.removeprefix("result.")
    if not name[:1].isalpha() or name in axes or name.partition(".")[0] == "result":
        name = path
    while name in axes:
        name += " (output)"
    return name


def _name_ports(graph: Any, axes: Axes, paths: list[str]) -> None:
    """Names the graph's inputs, axes and outputs, and renames any inner value that has one of those names.

    Axes with one name have one size, whether or not the exporter has found that out.
    """
    outputs = [_output_name(path, axes) for path in paths]
    for value in [*graph.initializers.values(), *(v for node in graph.all_nodes() for v in node.outputs)]:
        if value.name in axes or value.name in outputs:
            value.name += " (inner)"
    for value, (path, named) in zip(graph.inputs, axes.items(), strict=True):
        value.name = path
        value.shape = type(value.shape)([named.get(axis, size) for axis, size in enumerate(value.shape)])
    for index, (value, name) in enumerate(zip(list(graph.outputs), outputs, strict=True)):
        named_value = ir.Value(name=name, type=value.type, shape=value.shape)  # a value may be returned twice
        graph.append(ir.node("Identity", [value], outputs=[named_value]))
        graph.outputs[index] = named_value


def _has_bfloat16(module: torch.nn.Module) -> bool:
    return any(weight.dtype == torch.bfloat16 for weight in module.parameters())


def _grown_axes(tensors: Mapping[str, torch.Tensor], axes: Axes) -> str:
    """Explains, for an error message, that tracing used larger sizes than the examples have."""
    if all(tensors[path].shape[axis] >= 2 for path, named in axes.items() for axis in named):
        return ""
    return f". It was traced with sizes of 2 or more on the axes {axes}; dynamic_axes can name or fix others"


def export(
    module: torch.nn.Module,
    call: structure.Builder,
    tensors: Mapping[str, torch.Tensor],
    axes: Axes,
) -> Export:
    """`call` makes the positional and keyword arguments from `tensors`."""
    calls: list[_Call] = []
    flat = _flattened(module, call, calls)
    try:
        with as_exported(flat), attributes_restored(flat), _recurrence_as_loops(flat, axes):
            program = torch.onnx.export(
                flat,
                **_tracing_arguments(tensors, axes),
                dynamo=True,
                optimize=not _has_bfloat16(
                    module
                ),  # the optimizer would fold normalizations into float32 weights
                verbose=False,
            )
    except Exception as error:
        cause = _first_cause(error) + _grown_axes(tensors, axes)
        raise Error(f"cannot export the module: {cause}", "unsupported") from error
    signature = program.exported_program.graph_signature
    if changed := signature.buffers_to_mutate:
        name = next(iter(changed.values())).removeprefix("module.")
        raise Error(f"cannot export the module: each call changes its buffer {name!r}", "unsupported")
    paths, build_result, decisions = calls[-1]
    sizes = Sizes(program.exported_program, axes, decisions)
    _name_ports(program.model.graph, axes, paths)
    inputs = zip(tensors, signature.user_inputs, strict=True)
    written = [path for path, node in inputs if node in signature.user_inputs_to_mutate.values()]
    return Export(program.model, build_result, sizes, written)


def trace(
    module: torch.nn.Module, call: structure.Builder, tensors: Mapping[str, torch.Tensor], axes: Axes
) -> Trace:
    """Takes only the first step of `export`, which captures the module's operators."""
    calls: list[_Call] = []
    flat = _flattened(module, call, calls)
    try:
        with (
            as_exported(flat),
            attributes_restored(flat),
            _recurrence_as_loops(flat, axes),
            shape_config.patch(backed_size_oblivious=True),  # as the ONNX exporter sets it
        ):
            program = torch.export.export(flat, **_tracing_arguments(tensors, axes), strict=False)
    except Exception as error:
        raise Error(_first_cause(error), "unsupported") from error
    return Trace(program.graph_module, Sizes(program, axes, calls[-1].decisions))


def make_initializers(exported: Export, names: Sequence[str]) -> list[ir.Value]:
    """Turns these inputs into initializers, which `holding` fills."""
    graph = exported.model.graph
    inputs = {value.name: value for value in graph.inputs}
    for name in names:
        graph.inputs.remove(inputs[name])
        graph.initializers[name] = inputs[name]
    return [inputs[name] for name in names]


@contextlib.contextmanager
def holding(initializers: Sequence[ir.Value], tensors: Sequence[torch.Tensor]) -> Iterator[None]:
    """Gives the initializers values for a while, so that an export keeps no module's weights alive."""
    try:
        for value, tensor in zip(initializers, tensors, strict=True):
            value.const_value = ir.tensor(tensor.detach(), name=value.name)
        yield
    finally:
        for value in initializers:
            value.const_value = None


def save(exported: Export, path: str) -> None:
    """The weights go beside `path`, since one file cannot pass 2 GB."""
    try:
        ir.save(exported.model, path, external_data=f"{os.path.basename(path)}.data")
    except OSError as error:
        raise Error(
            f"cannot save the export; TMPDIR says where it goes: {error}", "input/output error"
        ) from error
