"""Checks that Abreast agrees with ONNX Runtime on every export of the workloads, and on the real MiniLM.

Batch and sequence sizes differ from the exported ones, and masks are ragged. A figure is the worst relative
L2 error over those requests. Each file is checked in a process of its own, so that a crash costs one row.
"""

import argparse
import json
import math
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import abreast
import exports

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import demo

BOUNDS = {"float32": 1e-4, "float16": 1e-2, "bfloat16": math.inf}  # bfloat16 need only be finite
SIZES = ((1, 19), (3, 77), (5, 150))  # batch and sequence; the exports were made with 2 and 128
Outcomes = dict[str, float | str]  # for each type computed in, the error or why there is none


@dataclass(frozen=True)
class Subject:
    name: str
    source: str
    dtype: str
    path: Callable[[], Path]
    tokenizer: Path | None = None


def random_request(ports: list[Any], batch: int, sequence: int) -> demo.Request:
    random = np.random.default_rng(batch)
    if ports[0].name == "x":
        rows = batch**3 if len(ports[0].shape) == 2 else batch  # single rows are cheap, so take many
        dtype = np.float16 if ports[0].type == "tensor(float16)" else np.float32
        return {"x": random.normal(size=(rows, *ports[0].shape[1:])).astype(dtype)}
    lengths = np.linspace(sequence - 2, 1, batch).astype(np.int64)
    mask = np.arange(sequence) < lengths[:, None]
    return {"input_ids": random.integers(1000, 30000, mask.shape), "attention_mask": mask.astype(np.int64)}


def relative_error(got: NDArray[Any], wanted: NDArray[Any]) -> float:
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        raise exports.Failure(f"got {got.dtype} {got.shape}, wanted {wanted.dtype} {wanted.shape}")
    exact = wanted.astype(np.float64).ravel()
    return float(np.linalg.norm(got.ravel() - exact) / np.linalg.norm(exact))


def compare(path: str, file_dtype: str, device: str, tokenizer: str | None = None) -> Outcomes:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(4, exports.CORES)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    if tokenizer:
        requests = demo.tokenize(tokenizer, [demo.SENTENCES[:1], demo.SENTENCES[1:4], demo.SENTENCES])
    else:
        requests = [random_request(session.get_inputs(), *size) for size in SIZES]
    output = session.get_outputs()[0].name
    cases = [(request, session.run([output], request)[0]) for request in requests]

    def worst_error(dtype: str) -> float | str:
        try:
            model = abreast.load(path, device, dtype=None if dtype == file_dtype else dtype)
            # Each goes thrice, since a GPU changes how it launches a shape that recurs.
            rounds = 1 if model.device == "cpu" else 3
            errors = [
                relative_error(model.run(request)[output], wanted) for request, wanted in cases * rounds
            ]
        except (abreast.Error, exports.Failure) as error:
            return str(error)
        return float(np.max(errors))  # unlike max(), this keeps a NaN

    return {dtype: worst_error(dtype) for dtype in (BOUNDS if file_dtype == "float32" else [file_dtype])}


def check(subject: Subject, args: argparse.Namespace) -> Outcomes:
    try:
        job = [subject.path(), subject.dtype, args.device, *filter(None, [subject.tokenizer])]
        answer = exports.run_child(sys.executable, __file__, "--child", *job, timeout=args.timeout)
        outcomes: Outcomes = json.loads(answer.splitlines()[-1])
    except exports.Failure as failure:
        outcomes = {subject.dtype: str(failure)}
    print(f"{subject.name} {subject.source} {subject.dtype}: {outcomes}", file=sys.stderr, flush=True)
    return outcomes


def real_subjects(args: argparse.Namespace) -> list[Subject]:
    if not (args.minilm or args.minilm_f16):
        if args.names != exports.NAMES:
            return []
        try:
            args.minilm, args.tokenizer = map(Path, demo.fetch_minilm())
        except Exception as error:  # the hub's client raises many kinds
            print(f"The real MiniLM is NOT checked: it could not be fetched ({type(error).__name__}).\n")
    files = {"float32": args.minilm, "float16": args.minilm_f16}
    return [
        Subject("MiniLM", "Xenova", dtype, path.absolute, args.tokenizer)
        for dtype, path in files.items()
        if path
    ]


def print_table(results: dict[Subject, Outcomes]) -> bool:
    """Returns whether all passed."""
    faults = []
    exports.print_header("model", "exporter", "file", *(f"in {dtype}" for dtype in BOUNDS))
    for subject, outcomes in results.items():
        cells = dict.fromkeys(BOUNDS, "")
        for dtype, outcome in outcomes.items():
            cells[dtype] = "" if isinstance(outcome, str) else f"{outcome:.1e}"
            if isinstance(outcome, str) or not outcome < BOUNDS[dtype]:
                cells[dtype] += " FAILED"
                faults.append(f"{subject.name}, {subject.source}, {subject.dtype} in {dtype}: {outcome}")
        exports.print_row(subject.name, subject.source, subject.dtype, *cells.values())
    print("", *faults, f"{len(faults)} failed" if faults else "All agree.", sep="\n")
    return not faults


def main() -> None:
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(compare(*sys.argv[2:])))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    exports.add_arguments(parser)
    parser.add_argument("--dtype", choices=["float32", "float16"], help="of the exports; default: both")
    parser.add_argument("--minilm", type=Path, help="Xenova's model.onnx; fetched if no workload is named")
    parser.add_argument("--minilm-f16", type=Path, help="Xenova's model_fp16.onnx")
    parser.add_argument("--tokenizer", type=Path, help="their tokenizer.json")
    parser.add_argument("--jobs", type=int, default=exports.CORES)
    args = parser.parse_intermixed_args()
    if (args.minilm or args.minilm_f16) and not args.tokenizer:
        parser.error("the real MiniLM needs --tokenizer")

    chosen = exports.selected(args, [args.dtype] if args.dtype else ["float32", "float16"])
    subjects = {export: Subject(export.name, export.exporter, export.dtype, export.make) for export in chosen}
    real = real_subjects(args)
    with ThreadPoolExecutor(args.jobs) as pool:
        order = [subjects[export] for export in exports.slowest_first(chosen)] + real
        futures = {subject: pool.submit(check, subject, args) for subject in order}
    print(f"Relative L2 error against ONNX Runtime, on {args.device}\n")
    sys.exit(not print_table({subject: futures[subject].result() for subject in [*subjects.values(), *real]}))


if __name__ == "__main__":
    main()
