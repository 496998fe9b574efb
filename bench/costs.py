"""Measures what Abreast costs apart from its throughput, and prints Markdown tables.

    start      seconds from loading to the first answer, and peak memory, beside ONNX Runtime on the CPU
    shapes     the extra time of a request whose shape is new
    nodes      load time against the number of nodes
    attention  the memory of one attention node against the length of the sequence
    python     what a call from Python adds to one from C

Whatever involves loading is measured in a process of its own, and the median of the rounds is given.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import abreast
import exports

Request = dict[str, NDArray[Any]]
Rows = Iterator[list[object]]
VARIED_REQUESTS = 20


def make_request(shape: tuple[int, ...], text: bool, dtype: str = "float32") -> Request:
    if text:
        return {"input_ids": np.full(shape, 1000), "attention_mask": np.full(shape, 1)}
    return {"x": np.ones(shape, dtype)}


def seconds_of(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def peak_megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024e-6


def first_answer(runtime: str, path: str, request: Request) -> list[float]:
    """Seconds, and the growth of the peak memory in MB: then, and after a text model has met varied tokens.

    `runtime` is a device of Abreast's, or "peer".
    """
    import onnxruntime

    before, started = peak_megabytes(), time.perf_counter()
    run: Callable[[Request], object]
    if runtime == "peer":
        run = partial(onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run, None)
    else:
        run = abreast.load(path, runtime).run
    run(request)
    figures = [time.perf_counter() - started, peak_megabytes() - before]
    if "input_ids" in request:
        for ids in np.random.default_rng(0).integers(
            1000, 30000, (VARIED_REQUESTS, *request["input_ids"].shape)
        ):
            run(request | {"input_ids": ids})
    return [*figures, peak_megabytes() - before]


def in_children(args: argparse.Namespace, runtime: str, path: Path, *request: object) -> list[float]:
    line = [sys.executable, __file__, "--child", json.dumps([runtime, str(path), request])]
    rounds = [json.loads(exports.run_child(*line, timeout=args.timeout)) for _ in range(args.rounds)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def start(args: argparse.Namespace) -> Rows:
    for export in exports.selected(args, [args.dtype]):
        request = export.shape, export.takes_text, export.dtype
        cells = []
        for runtime in [args.device, "peer"][: 2 if args.device == "cpu" else 1]:
            seconds, first, later = in_children(args, runtime, export.make(), *request)
            cells += [f"{seconds:.3f}", f"{first:.0f}", f"{later:.0f}"]
        yield [export.name, export.exporter, *cells]


def shapes(args: argparse.Namespace) -> Rows:
    for export in (export for export in exports.selected(args, [args.dtype]) if export.takes_text):
        model = abreast.load(export.make(), args.device)
        model.run(make_request((1, 32), True))
        requests = [make_request((1, length), True) for length in range(1, 32)]
        runs = [[seconds_of(model.run, request) for _ in range(4)] for request in requests]
        extras = [statistics.median(run[turn] - run[-1] for run in runs) for turn in (0, 1)]
        yield [export.name, export.exporter, *(f"{extra * 1e3:.2f}" for extra in extras)]


def save_model(path: Path, nodes: list[Any], shape: list[int | str]) -> Path:
    """The nodes lead from "x" to "y", which have this shape."""
    from onnx import TensorProto, helper, save

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    graph = helper.make_graph(nodes, "costs", [x], [y])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def chain(path: Path, count: int) -> Path:
    from onnx.helper import make_node

    names = ["x", *map(str, range(1, count)), "y"]
    steps = [("Softmax", []), ("Add", ["x"]), ("Tanh", []), ("Mul", ["x"])] * count
    nodes = [make_node(steps[i][0], [names[i], *steps[i][1]], [names[i + 1]]) for i in range(count)]
    return save_model(path, nodes, ["batch", 4])


def nodes(args: argparse.Namespace) -> Rows:
    for count in (1_000, 10_000, 100_000):
        seconds, *_ = in_children(args, args.device, chain(args.scratch, count), (1, 4), False)
        yield [f"{count:,}", f"{seconds:.3f}"]


def attention(args: argparse.Namespace) -> Rows:
    from onnx.helper import make_node

    steps = [
        make_node("Transpose", ["x"], ["keys"], perm=[0, 1, 3, 2]),
        make_node("MatMul", ["x", "keys"], ["scores"]),
        make_node("Softmax", ["scores"], ["weights"]),
        make_node("MatMul", ["weights", "x"], ["y"]),
    ]
    path = save_model(args.scratch, steps, ["batch", 8, "length", 64])
    for length in (1024, 2048, 4096, 8192):
        *_, megabytes = in_children(args, args.device, path, (1, 8, length, 64), False)
        yield [f"{length:,}", f"{megabytes:.0f}"]


def python(args: argparse.Namespace) -> Rows:
    path, request = chain(args.scratch, 1), make_request((1, 4), False)
    line = [args.command, "bench", path, "--json", "--device", args.device, "--clients=1", "--seconds=0.5"]
    native = json.loads(exports.run_child(*line, timeout=args.timeout))["p50_ms"] * 1e3
    model = abreast.load(path, args.device)
    own = statistics.median(seconds_of(model.run, request) for _ in range(100_000)) * 1e6
    yield [f"{native:.1f}", f"{own:.1f}"]


PARTS = {
    start: "workload|exporter|seconds|MB|MB later|ONNX Runtime, seconds|MB|MB later",
    shapes: "workload|exporter|extra ms for a new length|for its second use, when a GPU records it",
    nodes: "nodes|seconds to the first answer",
    attention: "length|MB",
    python: "us from C|us from Python",
}


def main() -> None:
    if sys.argv[1:2] == ["--child"]:
        runtime, path, request = json.loads(sys.argv[2])
        print(json.dumps(first_answer(runtime, path, make_request(*request))))
        return
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    exports.add_arguments(parser)
    parser.add_argument("--part", action="append", choices=[part.__name__ for part in PARTS])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--command", default="abreast", help="the path of the abreast command")
    args = parser.parse_intermixed_args()
    args.dtype = "float32" if args.device == "cpu" else "float16"
    with tempfile.TemporaryDirectory() as folder:
        args.scratch = Path(folder, "model.onnx")
        for part, columns in PARTS.items():
            if not args.part or part.__name__ in args.part:
                print()
                exports.print_header(*columns.split("|"))
                for row in part(args):
                    exports.print_row(*row)


if __name__ == "__main__":
    main()
