"""The peers on the CPU: ONNX Runtime and OpenVINO, each set up for latency and for throughput."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

import exports

# OpenVINO's converter reports each import to its makers. The runtime reads ONNX without it.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

Request = dict[str, NDArray[Any]]
Runner = Callable[[Request], Any]
Mode = Callable[[], Runner]  # makes the runner of one client, which returns the model's first output


def onnx_runtime(path: Path, intra_op_threads: int) -> Mode:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = intra_op_threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: lambda request: session.run(None, request)[0]


def openvino_runner(compiled: Any) -> Runner:
    own = compiled.create_infer_request()
    return lambda request: own.infer(request, share_inputs=True, share_outputs=True)[0]


def open_vino(path: Path, example: Request, hint: str, precision: str) -> Mode:
    """OpenVINO is fastest with fixed shapes. Unless told, it would compute in bfloat16 on AMX."""
    import openvino  # here, since a comparison on a GPU does without it

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in example.items()})
    options = {"PERFORMANCE_HINT": hint, "INFERENCE_PRECISION_HINT": precision}
    return functools.partial(openvino_runner, core.compile_model(model, "CPU", options))


def modes(path: Path, example: Request, dtype: str = "float32") -> dict[str, Mode]:
    """ONNX Runtime has no bfloat16 on x86-64."""
    counts = sorted({1, exports.CORES}) if dtype == "float32" else []
    precision = {"float32": "f32", "bfloat16": "bf16"}[dtype]
    return {f"ONNX Runtime, intra-op {count}": onnx_runtime(path, count) for count in counts} | {
        f"OpenVINO, {hint.lower()}": open_vino(path, example, hint, precision)
        for hint in ("LATENCY", "THROUGHPUT")
    }
