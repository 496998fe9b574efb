"""ONNX Runtime behind the calls of a model with states. It passes the past in every step."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
CACHE_FLAG = "use_cache_branch"


class State:
    def __init__(self, tensors: Arrays | None = None) -> None:
        self.tensors = dict(tensors or {})

    @property
    def length(self) -> int:
        return next((t.shape[2] for name, t in self.tensors.items() if ".encoder." not in name), 0)

    def copy(self) -> State:
        return State(self.tensors)

    def __enter__(self) -> State:
        return self

    def __exit__(self, *_: object) -> None:
        self.tensors = {}


class Model:
    """For Hugging Face's names of KV caches, and Silero's name for its state."""

    def __init__(self, path: Path, intra_op_threads: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = intra_op_threads
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.inputs = self._session.get_inputs()
        self._outputs = [port.name for port in self._session.get_outputs()]

    def new_state(self) -> State:
        return State()

    def run(self, inputs: Arrays, state: State | None = None, on_device: bool = False) -> Arrays:
        feed = inputs if state is None else {port.name: _value(port, inputs, state) for port in self.inputs}
        outputs = dict(zip(self._outputs, self._session.run(None, feed), strict=True))
        for name in self._outputs if state else ():
            if state and (name.startswith("present") or name == "stateN"):
                kept = outputs.pop(name)
                if kept.size:  # a merged file's later steps give nothing for the encoder's keys
                    state.tensors[name.replace("present", "past_key_values").removesuffix("N")] = kept
        return outputs


def _value(port: Any, inputs: Arrays, state: State) -> NDArray[Any]:
    if port.name in inputs:
        return inputs[port.name]
    if port.name in state.tensors:
        return state.tensors[port.name]
    if port.name == CACHE_FLAG:
        return np.array([bool(state.tensors)])
    shape = (2, 1, 128) if port.name == "state" else (1, port.shape[1], 0, port.shape[3])
    return np.zeros(shape, np.float16 if port.type == "tensor(float16)" else np.float32)
