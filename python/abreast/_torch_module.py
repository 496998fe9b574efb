"""What `from_torch` returns, and the steps that make it."""

from __future__ import annotations

import contextlib
import inspect
import os
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
import torch

from . import _torch_axes, _torch_branches, _torch_export, _torch_trial
from . import _torch_structure as structure
from ._error import Error
from ._model import Model, load, load_general
from ._ports import Array


class TorchModule(torch.nn.Module):
    """Takes and returns tensors as the exported module did, without gradients. `model` is what it runs."""

    def __init__(
        self,
        model: Model,
        parameters: structure.Parameters,
        constants: dict[str, Any],
        export: _torch_export.Export,
    ) -> None:
        super().__init__()
        self.model = model
        self._signature, self._constants = parameters, constants
        self._sizes, self._build_result = export.sizes, export.build_result  # the rest holds the weights
        self.eval()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        tensors, constants = structure.split(self._signature.bind(args, kwargs))
        if constants != self._constants:
            raise Error(
                f"besides its tensors, the module was exported with {self._constants or 'no arguments'}, "
                f"but {constants or 'none'} were given"
            )
        self._sizes.check(tensors)
        return self._run(tensors)

    def _run(self, tensors: Mapping[str, torch.Tensor]) -> Any:
        return self._build_result(iter(run(self.model, tensors)))

    def extra_repr(self) -> str:
        return repr(self.model)

    def __deepcopy__(self, _: object) -> TorchModule:
        return self

    def __reduce__(self) -> NoReturn:
        raise Error(
            "the result of from_torch cannot be pickled: call from_torch in each process", "unsupported"
        )


def run(model: Model, tensors: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
    """Runs one request. Its outputs are on the GPU if an input is."""
    gpu = next((tensor.device for tensor in tensors.values() if tensor.is_cuda), None)
    if gpu is None:
        return [_from_array(array) for array in model.run(tensors).values()]
    with torch.cuda.device(gpu):  # PyTorch lends only from the current one
        outputs = model.run({name: tensor.contiguous() for name, tensor in tensors.items()}, on_device=True)
        return [torch.from_dlpack(tensor) for tensor in outputs.values()]


def _from_array(array: Array) -> torch.Tensor:
    if array.dtype.kind == "V":  # bfloat16, which NumPy cannot lend
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _as_call(example_inputs: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    return tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,), {}


def _plain_attributes(module: torch.nn.Module) -> dict[str, Any]:
    """The module's public data, such as `config`, without its weights, parts and methods."""
    stored = {name: inspect.getattr_static(module, name, torch.nn.Module) for name in dir(module)}
    attributes = {
        name: value
        for name, value in stored.items()
        if not (
            name.startswith("_") or callable(value) or hasattr(value, "__get__") or torch.is_tensor(value)
        )
    }
    for name in ("device", "dtype"):  # in transformers these are properties, which read the weights
        with contextlib.suppress(AttributeError, StopIteration):
            if isinstance(value := getattr(module, name), torch.device | torch.dtype):
                attributes[name] = value
    return attributes


def check_options(names: Iterable[str]) -> None:
    if unknown := set(names) - set(list(inspect.signature(load).parameters)[2:]):
        raise Error(f"{min(unknown)!r} is not an option of abreast.load")


def load_export(path: str, device: str, **options: Any) -> Model:
    try:
        return load_general(path, device, **options)
    except Error as error:  # the file's name would tell the caller nothing
        raise Error(str(error).replace(path, "the exported module"), error.status) from None


def convert(
    module: torch.nn.Module,
    example_inputs: object,
    dynamic_axes: Mapping[Any, Any] | None,
    device: str | torch.device | None,
    options: dict[str, Any],
) -> TorchModule:
    if not isinstance(module, torch.nn.Module):
        raise Error(f"module must be a torch.nn.Module, but {type(module).__name__} was given")
    check_options(options)  # before the slow part
    args, kwargs = _as_call(example_inputs)
    parameters = structure.Parameters(module.forward)
    tensors, constants = structure.split(parameters.bind(args, kwargs))
    if not tensors:
        raise Error("example_inputs has no tensor")
    axes = _torch_axes.choose(tensors, dynamic_axes)
    if device is None:
        device = next((tensor.device for tensor in tensors.values() if tensor.is_cuda), "cpu")
    call = structure.builder((args, kwargs))
    export = _torch_export.export(module, call, tensors, axes)
    with tempfile.TemporaryDirectory(prefix="abreast-") as folder:
        path = os.path.join(folder, "module.onnx")
        _torch_export.save(export, path)

        def loaded() -> TorchModule:
            return TorchModule(load_export(path, str(device), **options), parameters, constants, export)

        # The trials get a model of their own, so that they leave no statistics or plans in the caller's.
        agreed = _torch_trial.compare(module, loaded()._run, call, tensors, axes, export.sizes, options)
        _torch_branches.examine(module, call, tensors, axes, export.sizes, agreed)
        converted = loaded()
    for name, value in _plain_attributes(module).items():
        if not hasattr(converted, name):
            setattr(converted, name, value)
    return converted
