"""Compares an export with its module, on the example and at the sizes that the exporter does not consider."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from . import _torch_structure as structure
from ._error import Error
from ._torch_axes import Axes
from ._torch_export import as_exported, attributes_restored
from ._torch_sizes import Named, Sizes

Tensors = dict[str, torch.Tensor]

_Noise = Callable[[torch.Tensor], torch.Tensor]

_NOISES = (torch.randn_like, torch.rand_like, None)  # the second is for modules that need positive values
_NOISY_TRIES = 4  # at each combination of sizes
_DRAWS = 16  # of a result that differs, to tell randomness from a fault
_FLOAT32_TOLERANCE, _FLOAT32_LIMIT = 1e-4, 0.02  # relative errors that are surely rounding, and surely not


class _Result(NamedTuple):
    tensors: Tensors
    constants: dict[str, Any]


class _Allowance(NamedTuple):
    """How far one output may be from the module's."""

    tolerance: float  # relative to the output's root mean square
    least_scale: float = 0  # stands in for that where the output cancels to nearly nothing


def compare(
    module: torch.nn.Module,
    run_export: Callable[[Tensors], object],
    call: structure.Builder,
    examples: Tensors,
    axes: Axes,
    sizes: Sizes,
    options: Mapping[str, Any],
) -> list[Named]:
    """Raises if the export is wrong at the traced sizes, and tells `sizes` how it does at others.

    Returns those others at which both sides had a result, and agreed.
    """
    traced = {name: max(examples[path].shape[axis], 2) for path in axes for axis, name in axes[path].items()}
    gpus = {tensor.device for tensor in examples.values() if tensor.is_cuda}
    with as_exported(module), torch.random.fork_rng(gpus):
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[gpu.index] for gpu in gpus),
        ):
            generator.manual_seed(0)
        trial = _Trial(module, run_export, call, examples, axes, _epsilon(module, examples, options))
        if difference := trial.calibrate(traced):
            raise Error(f"cannot export the module: on the example, {difference}", "unsupported")
        for named in sizes.to_try(traced):
            sizes.record_trial(named, trial.difference_at(named))
    return trial.agreed


def _epsilon(module: torch.nn.Module, examples: Tensors, options: Mapping[str, Any]) -> float:
    """The machine epsilon of the narrowest type in which either side computes."""
    types = {tensor.dtype for tensor in (*module.parameters(), *examples.values())}
    types.add(getattr(torch, options.get("dtype") or "float32"))
    if options.get("tf32") or any(tensor.is_cuda for tensor in examples.values()):  # cuDNN's default is TF32
        types.add(torch.float16)  # float16 has TF32's precision
    return float(max(torch.finfo(dtype).eps for dtype in types if dtype.is_floating_point))


class _Trial:
    def __init__(
        self,
        module: torch.nn.Module,
        run_export: Callable[[Tensors], object],
        call: structure.Builder,
        examples: Tensors,
        axes: Axes,
        epsilon: float,
    ) -> None:
        self._module, self._run_export, self._call = module, run_export, call
        self._examples, self._axes = examples, axes
        self._tolerance = max(_FLOAT32_TOLERANCE, 8 * epsilon)
        self._limit = _Allowance(min(max(_FLOAT32_LIMIT, 256 * epsilon), 0.5))
        self._allowances: dict[str, _Allowance] = {}
        self._noise: _Noise | None = None
        self.agreed: list[Named] = []

    def calibrate(self, traced: Named) -> str | None:
        """Learns how far apart rounding puts the two sides where they take the same branches.

        Noise is added to the examples, since zeros or ones would hide most differences, and make ties that
        the two sides may break differently. A module that can take no noise gets the examples as they are.
        """
        difference = None
        for self._noise in _NOISES:
            inputs = self._inputs(traced)
            if results := self._results(inputs):
                difference = self._difference(inputs, *results)
                if not difference and (not self._noise or _is_finite(results[1])):
                    self._allowances = {
                        path: self._allowance(got, results[1].tensors[path])
                        for path, got in results[0].tensors.items()
                    }
                    return None
        self._noise = _NOISES[0]  # the export may still run at a size of 1, as one that squeezes an axis does
        return difference

    def difference_at(self, named: Named) -> str | None:
        """None if the two sides agree, or if either has no result at these sizes."""
        differences, has_agreed = [], False
        for _ in range(_NOISY_TRIES if self._noise else 1):
            inputs = self._inputs(named)
            results = self._results(inputs)
            if not results:  # an index or a length may be out of range at these sizes
                inputs = {path: _within_any_range(tensor) for path, tensor in inputs.items()}
                results = self._results(inputs)
            if results and (difference := self._difference(inputs, *results)):
                differences.append(difference)
                if len(differences) == 2 or not self._noise:  # rounding may tip a near tie, but hardly twice
                    return difference
            elif results:
                has_agreed = True
        if has_agreed:
            self.agreed.append(named)
        return None

    def _allowance(self, got: torch.Tensor, wanted: torch.Tensor) -> _Allowance:
        scale, error = _root_mean_square(wanted), _distance(got, wanted)
        tolerance = max(self._tolerance, 10 * error / scale if scale else 0)
        return _Allowance(min(tolerance, self._limit.tolerance), scale / 10)

    def _inputs(self, named: Named) -> Tensors:
        inputs = {}
        for path, example in self._examples.items():
            tensor = example.detach()
            for axis, name in self._axes[path].items():
                tensor = _resized(tensor, axis, named[name])
            if self._noise and tensor.is_floating_point():  # the bound keeps a mask's huge values as they are
                tensor = tensor + self._noise(tensor) * tensor.abs().clamp(1, 100)
            inputs[path] = tensor
        return inputs

    def _results(self, inputs: Tensors) -> tuple[_Result, _Result] | None:
        """Runs the export before the module, because a bad index would ruin PyTorch's CUDA context."""
        try:
            return self._from_export(inputs), self._from_module(inputs)
        except Exception:  # the module may raise anything
            return None

    def _from_export(self, inputs: Tensors) -> _Result:
        return _on_host(self._run_export(inputs))

    def _from_module(self, inputs: Tensors) -> _Result:
        args, kwargs = self._call(tensor.clone() for tensor in inputs.values())  # it may change them
        with attributes_restored(self._module):
            return _on_host(self._module(*args, **kwargs))

    def _difference(self, inputs: Tensors, got: _Result, wanted: _Result) -> str | None:
        if _outline(got) != _outline(wanted):
            if any(_outline(self._from_module(inputs)) != _outline(wanted) for _ in range(_DRAWS)):
                return None  # the shapes are random
            return f"the module returns {_outline(wanted)}, but the export returns {_outline(got)}"
        margins = {}
        for path, tensor in wanted.tensors.items():
            tolerance, least_scale = self._allowances.get(path, self._limit)
            margins[path] = tolerance * max(_root_mean_square(tensor), least_scale)
        far = [path for path in margins if _distance(got.tensors[path], wanted.tensors[path]) > margins[path]]
        if not far:
            return None
        # A random output is right if it comes about as near to the module's as another of the module's does.
        repeats = [(self._from_export(inputs), self._from_module(inputs)) for _ in range(_DRAWS)]
        for path in far:
            error = min(_distance(export.tensors[path], wanted.tensors[path]) for export, _ in repeats)
            spread = max(_distance(module.tensors[path], wanted.tensors[path]) for _, module in repeats)
            if error > margins[path] + 2 * spread:
                return f"the export's {path!r} differs from the module's by {error:.3g} (root mean square)"
        return None


def _resized(tensor: torch.Tensor, axis: int, size: int) -> torch.Tensor:
    """Cuts or repeats the example along an axis, so that its values stay ones that the module expects."""
    if tensor.shape[axis] == 0:
        return tensor.new_zeros([*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]])
    return tensor.index_select(axis, torch.arange(size, device=tensor.device) % tensor.shape[axis])


def _within_any_range(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.is_floating_point() or tensor.dtype == torch.bool else torch.zeros_like(tensor)


def _on_host(result: object) -> _Result:
    tensors, constants = structure.split(result, "result")
    return _Result(
        {path: tensor.to("cpu", torch.float64, copy=True) for path, tensor in tensors.items()}, constants
    )


def _outline(result: _Result) -> dict[str, object]:
    shapes = {path: list(tensor.shape) for path, tensor in result.tensors.items()}
    return {**shapes, **{path: repr(constant) for path, constant in result.constants.items()}}


def _is_finite(result: _Result) -> bool:
    return all(tensor.isfinite().all() for tensor in result.tensors.values())


def _root_mean_square(tensor: torch.Tensor) -> float:
    return float(tensor.nan_to_num(0, 0, 0).norm()) / math.sqrt(max(tensor.numel(), 1))


def _distance(got: torch.Tensor, wanted: torch.Tensor) -> float:
    """The root mean square of the difference, over the elements for which the module has a number."""
    if got.shape != wanted.shape or (wanted.isfinite() & ~got.isfinite()).any():
        return math.inf
    return _root_mean_square(got - wanted)
