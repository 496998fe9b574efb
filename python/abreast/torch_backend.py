"""The backend behind torch.compile(module, backend="abreast").

TorchDynamo hands over graphs whose weights are arguments, and gives one graph to every module of a class. So
a graph is exported once, with its weights as inputs, and loaded once for each set of weights, with those as
constants. Both happen at a call, because the exporter cannot run inside TorchDynamo's trace.
"""

from __future__ import annotations

import os
import tempfile
import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from . import _torch_export, _torch_module
from . import _torch_structure as structure
from ._error import Error
from ._gate import usable_cores
from ._model import Model
from ._torch_graph import Partition, fingerprint
from ._torch_weights import Watch, moment

__all__ = ["compile_graph", "models"]

_MOST_EXPORTS = 8  # of one graph, for different values of its Python numbers
_REFUSALS = ("unsupported", "invalid model")

_graphs: weakref.WeakValueDictionary[Hashable, _Graph] = (
    weakref.WeakValueDictionary()
)  # under the export lock


# On a machine with no GPU, PyTorch 2.11's CUDA build makes a stand-in for one when it first traces. That is
# freed when the tracing thread ends, and the next trace crashes. So the importing thread makes it, which is
# the one that calls torch.compile, and not one of a pool.
if torch.cuda.device_count() == 0:
    with _torch_export.exclusively(), torch._subclasses.FakeTensorMode():
        pass


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[object],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What torch.compile calls for each graph. `mode` and `name` are for Inductor, and are ignored.

    `options` has keywords of `abreast.load`, and these:

    fallback  with False, a graph that Abreast cannot run is an error, and does not run in PyTorch
    freezing  with True, the caller promises not to write to the weights, so calls do not read them
    """
    options = dict(options or {})
    _torch_module.check_options(options.keys() - {"device", "fallback", "freezing"})
    key = fingerprint(module), repr(sorted(options.items()))
    with _torch_export.exclusively():
        if graph := _graphs.get(key):
            _allow_another_recompilation()
        else:
            graph = _graphs[key] = _Graph(module, options)
    return graph.run


def models() -> list[Model]:
    """The models that compiled graphs are using now, for their statistics and reports."""
    with _torch_export.exclusively():
        exports = [export for graph in _graphs.values() for export in graph.exports.values() if export]
        return [loaded.model for export in exports for loaded in export.loaded.copy().values()]


def _allow_another_recompilation() -> None:
    """Threads that meet a new shape together each trace it, and would use up TorchDynamo's 8 recompilations.

    The repeats share one model, so they are given back. Setting the limit would affect this thread alone.
    """
    torch._dynamo.config._config["recompile_limit"].default += 1


class _LoadRefusedError(Error):
    """Abreast cannot load an export. Unlike the failure of a request, this calls for the fallback."""


class _Loaded(NamedTuple):
    model: Model
    watch: Watch | None  # None with `freezing`
    owners: list[weakref.ref[torch.Tensor]]  # their callbacks drop the model with its weights


class _Export:
    """A graph in ONNX, and its models."""

    def __init__(
        self, parts: Partition, arguments: Sequence[Any], numbers: Sequence[object], is_frozen: bool
    ) -> None:
        tensors = {name: arguments[i] for i, name in parts.names.items()}
        self._export = _torch_export.export(
            parts.body(numbers), structure.builder(((), tensors)), tensors, parts.axes
        )
        if changed := self._export.changed_inputs:
            raise Error(f"it changes {changed[0]} in place", "unsupported")
        self.sizes = self._export.sizes
        self._parts, self._is_frozen = parts, is_frozen or not parts.weights
        watched = () if self._is_frozen else parts.weights
        self._gpus = list({arguments[i].device for i in watched if arguments[i].is_cuda})
        self._weights = _torch_export.make_initializers(self._export, [parts.names[i] for i in parts.weights])
        self.loaded: dict[
            tuple[int, ...], _Loaded
        ] = {}  # by the weights' ids; added to under the export lock

    def run(
        self, inputs: Mapping[str, torch.Tensor], weights: list[torch.Tensor], options: Mapping[str, Any]
    ) -> list[torch.Tensor]:
        """Runs the model that is loaded, and then a new one if the weights turn out to have changed."""
        key, began = tuple(map(id, weights)), moment(self._gpus)
        while True:
            model, watch, _ = self.loaded.get(key) or self._load_once(key, weights, options)
            try:
                outputs = _torch_module.run(model, inputs)
            except Error:  # the old values may be at fault, if they are indices
                if not watch or watch.holds(weights, began):
                    raise
            else:
                if not watch or watch.holds(weights, began):
                    return outputs
            del model  # or it would stay in memory beside its successor
            with _torch_export.exclusively():
                if key in self.loaded and self.loaded[key].watch is watch:
                    del self.loaded[key]

    def _load_once(
        self, key: tuple[int, ...], weights: list[torch.Tensor], options: Mapping[str, Any]
    ) -> _Loaded:
        with _torch_export.exclusively():
            if key not in self.loaded:
                table = self.loaded
                owners = [weakref.ref(weight, lambda _: table.pop(key, None)) for weight in weights]
                try:
                    self.loaded[key] = _Loaded(*self._load(weights, options), owners)
                except Error as error:
                    if error.status in _REFUSALS:
                        raise _LoadRefusedError(str(error), error.status) from None
                    raise
            return self.loaded[key]

    def _load(self, weights: list[torch.Tensor], options: Mapping[str, Any]) -> tuple[Model, Watch | None]:
        with tempfile.TemporaryDirectory(prefix="abreast-") as folder:
            path = os.path.join(folder, "graph.onnx")
            threads = options.get("threads_per_request") or options.get("threads") or usable_cores()
            watch = self._save(weights, path, threads)
            model = _torch_module.load_export(path, **options)
        for port, dtype in zip(model.outputs, self._parts.output_types, strict=True):
            if getattr(torch, port.dtype) != dtype:
                raise Error(f"its export gives {port.dtype} where PyTorch gives {dtype}", "unsupported")
        return model, watch

    def _save(self, weights: list[torch.Tensor], path: str, threads: int) -> Watch | None:
        """The file and the watch come from one copy, so they agree even while the weights are written."""
        watch = None
        if not self._is_frozen:
            copied = moment(self._gpus)
            weights = [weight.detach().clone() for weight in weights]
            watch = Watch(weights, copied, threads)
        with _torch_export.holding(self._weights, weights):
            _torch_export.save(self._export, path)
        return watch


class _Graph:
    def __init__(self, module: fx.GraphModule, options: dict[str, Any]) -> None:
        self._module = module
        self._may_fall_back = options.pop("fallback", True)
        self._is_frozen = options.pop("freezing", False)
        self._options = options
        self._warned = False
        # By the values of the graph's numbers, and None where it was refused. Written under the export lock.
        self.exports: dict[tuple[object, ...], _Export | None] = {}
        self._parts: (
            Partition | str
        )  # or the cause of its refusal, which TorchDynamo would wrap if raised here
        try:
            self._parts = Partition(module)
        except Error as error:
            self._parts = str(error)
        else:
            gpus = (device for device in self._parts.output_devices if device.type == "cuda")
            options["device"] = str(options.get("device") or next(gpus, "cpu"))

    def run(self, *arguments: Any) -> Any:
        parts = self._parts
        if isinstance(parts, str):
            self._refuse(Error(parts))
        if (
            isinstance(parts, str) or not parts.output_types
        ):  # the second has no result for a model to compute
            return self._module.forward(*arguments)
        inputs = {parts.names[i]: arguments[i] for i in parts.inputs}
        computed = self._compute(parts, arguments, inputs)
        if computed is None:
            return self._module.forward(*arguments)
        outputs = zip(computed, parts.output_devices, strict=True)
        return parts.epilogue(arguments, [tensor.to(device) for tensor, device in outputs])

    def _compute(
        self, parts: Partition, arguments: Sequence[Any], inputs: Mapping[str, torch.Tensor]
    ) -> list[torch.Tensor] | None:
        """Returns None if PyTorch is to run this call."""
        numbers = tuple(_number(arguments[i]) for i in parts.numbers)
        export = self.exports[numbers] if numbers in self.exports else self._export(parts, arguments, numbers)
        if not export:
            return None
        try:
            export.sizes.check(inputs)
        except Error as error:
            self._refuse(error)
            return None
        try:
            return export.run(inputs, [arguments[i] for i in parts.weights], self._options)
        except _LoadRefusedError as error:
            self._refuse(error)
            with _torch_export.exclusively():
                self.exports[numbers] = None
            return None

    def _export(
        self, parts: Partition, arguments: Sequence[Any], numbers: tuple[object, ...]
    ) -> _Export | None:
        with _torch_export.exclusively():
            if numbers in self.exports:
                return self.exports[numbers]
            if len(self.exports) == _MOST_EXPORTS:
                cause = f"its Python numbers have had over {_MOST_EXPORTS} values. Pass them as tensors"
                self._refuse(Error(cause, "unsupported"))
                return None
            try:
                self.exports[numbers] = _Export(parts, arguments, numbers, self._is_frozen)
            except Error as error:
                self._refuse(error)
                self.exports[numbers] = None
            return self.exports[numbers]

    def _refuse(self, error: Error) -> None:
        if not self._may_fall_back:
            raise Error(f"Abreast cannot run a compiled graph: {error}", "unsupported") from error
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"PyTorch, not Abreast, runs a compiled graph: {error}", RuntimeWarning, stacklevel=1
            )


def _number(argument: Any) -> object:
    return argument.item() if isinstance(argument, torch.Tensor) else argument
