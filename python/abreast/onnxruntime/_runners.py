"""What a session runs on: an Abreast model, or as a fallback a session of the real ONNX Runtime."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._error import Error
from .._gate import usable_cores
from .._model import Model
from ._description import ModelMetadata, NodeArg, describe_model, describe_port, labeller
from ._options import RunOptions, SessionOptions
from ._providers import Wishes, providers_of
from ._sharing import shared_model
from ._values import OrtValue, operand_for


class RealPackage(NamedTuple):
    """What the real package had before `install` replaced it."""

    session_class: Any
    options_class: Any
    providers: list[str]


def _thread_limits(options: Any, device: str) -> dict[str, int]:
    """ONNX Runtime computes on each calling thread, and on a pool of one thread fewer than its number.

    So with 1, each call has a core of its own. A larger number is mostly the pool, which all calls share.
    """
    threads: int = options.intra_op_num_threads
    if threads == 1:
        return {"threads_per_request": 1}
    return {"threads": threads} if device == "cpu" and 1 < threads < usable_cores() else {}


def _check_options(options: Any) -> None:
    """Options can ask for things that it would be wrong to ignore."""
    asked = [
        name for name in ("optimized_model_filepath", "enable_profiling") if getattr(options, name, None)
    ]
    asked += [name for name, _ in getattr(options, "_initializer_calls", ())]
    if asked:
        raise Error(f"the session option {asked[0]} is not supported", "unsupported")


def _check_outputs(model: Model) -> None:
    """Such an output may stand for labels, and nothing would tell its indices from plain numbers."""
    for port in model.outputs:
        if port.dtype == "unknown":
            raise Error(f"the type of output {port.name!r} is not known before a run", "unsupported")


class ModelRunner:
    def __init__(self, source: str | bytes, options: Any, device: str) -> None:
        _check_options(options)
        self.model, self._claim = shared_model(
            source, device, reproducible=options.use_deterministic_compute, **_thread_limits(options, device)
        )
        _check_outputs(self.model)
        self.providers = providers_of(self.model.device)
        self._names = [port.name for port in self.model.outputs]
        self._labellers = {port.name: label for port in self.model.outputs if (label := labeller(port))}

    def get_inputs(self) -> list[NodeArg]:
        return list(map(describe_port, self.model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(describe_port, self.model.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(describe_port, self.model.overridable))

    def get_modelmeta(self) -> ModelMetadata:
        return describe_model(self.model)

    def run(
        self, names: Sequence[str] | None, feed: Mapping[str, Any], run_options: object, on_gpu: bool
    ) -> list[Any]:
        model = self.model
        if OrtValue in map(type, feed.values()):
            feed = {name: operand_for(model.device, value) for name, value in feed.items()}
        selection = names if names and names != self._names else None
        outputs: dict[str, Any] = model.run(
            feed, outputs=selection, on_device=on_gpu and model.device != "cpu"
        )
        for name, label in self._labellers.items():
            if name in outputs:
                outputs[name] = label(np.asarray(outputs[name]))
        return [outputs[name] for name in names or self._names]


class FallbackRunner:
    """Bound tensors on a GPU pass through the host, since the two runtimes do not share their values."""

    model = None

    def __init__(
        self, real: RealPackage, source: str | bytes, options: Any, wishes: Wishes, extras: Mapping[str, Any]
    ) -> None:
        if isinstance(options, SessionOptions):
            options = _to_real_options(options, real.options_class())
        providers = [wish for wish in wishes.items() if wish[0] in real.providers]
        self.session = real.session_class(source, options, providers or None, **extras)
        known = self.session.get_provider_options()
        self.providers: Wishes = {name: known.get(name, {}) for name in self.session.get_providers()}

    def get_inputs(self) -> list[NodeArg]:
        return list(self.session.get_inputs())

    def get_outputs(self) -> list[NodeArg]:
        return list(self.session.get_outputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self.session.get_overridable_initializers())

    def get_modelmeta(self) -> ModelMetadata:
        metadata: ModelMetadata = self.session.get_modelmeta()
        return metadata

    def run(
        self, names: Sequence[str] | None, feed: Mapping[str, Any], run_options: object, on_gpu: bool
    ) -> list[Any]:
        feed = {name: operand_for("cpu", value) for name, value in feed.items()}
        return list(
            self.session.run(names, feed, None if isinstance(run_options, RunOptions) else run_options)
        )


def _to_real_options(options: SessionOptions, real: Any) -> Any:
    for name in (field.name for field in dataclasses.fields(options) if field.name != "_entries"):
        value, real_type = getattr(options, name), type(getattr(real, name))
        setattr(real, name, real_type(int(value) if isinstance(value, int) else value))
    for key, value in options._entries.items():
        real.add_session_config_entry(key, value)
    return real
