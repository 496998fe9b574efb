"""Checks public models against ONNX Runtime on real requests, alone and from 8 threads, and compares speed.

The error is the worst relative L2 error of any output. The speed is one caller's, as a share of ONNX
Runtime's on the CPU with a thread for each core, from the quickest of interleaved calls.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import abreast
import exports
from agreement import BOUNDS, relative_error

Request = dict[str, NDArray[Any]]

PUBLISHED = ("minilm", "minilm_int8", "piper", "kokoro")  # as ONNX files; the others are exported here
NAMES = (
    *("distilbert", "roberta", "cross_encoder", "t5_encoder", "gpt2_step"),
    *("resnet50", "vit", "detr", "mobilenet", "whisper_encoder", "wav2vec2"),
    *PUBLISHED,
)
# These magnify rounding so much that they miss the bound, as ONNX Runtime does against itself at another
# level of optimisation. They are run only when named.
UNSTABLE = ("minilm_int8", "kokoro")
THREADS = 8


def prepare(root: Path, name: str, exporter: str) -> Path:
    """The model's folder. An interrupted export leaves nothing."""
    folder = root / "real" / f"{name}-{exporter}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            script, made = Path(__file__).with_name("real_models.py"), Path(scratch, name)
            made.mkdir()
            exports.run_child(sys.executable, script, made, name, exporter, timeout=900)
            made.rename(folder)
    return folder


def quickest(calls: list[Callable[[], object]], seconds: float) -> list[float]:
    best, end = [np.inf] * len(calls), time.perf_counter() + seconds
    while time.perf_counter() < end:
        for i, call in enumerate(calls):
            time.sleep(0.05)  # for the other side's workers to stop spinning
            for _ in range(3):
                start = time.perf_counter()
                call()
                best[i] = min(best[i], time.perf_counter() - start)
    return best


def check(folder: Path, args: argparse.Namespace) -> list[object]:
    model = abreast.load(folder / "model.onnx", args.device)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = exports.CORES, 3
    peer = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    requests: list[Request] = [dict(np.load(path)) for path in sorted(folder.glob("request-*.npz"))]
    wanted = [peer.run(None, request) for request in requests]

    def error_of(turn: int) -> float:
        got = model.run(requests[turn % len(requests)]).values()
        return float(np.max(list(map(relative_error, got, wanted[turn % len(requests)]))))

    errors = list(map(error_of, range(len(requests))))
    with ThreadPoolExecutor(THREADS) as pool:
        errors += pool.map(error_of, range(THREADS))
    if not np.max(errors) < BOUNDS["float32"]:
        raise exports.Failure(f"the outputs differ by {np.max(errors):.1e}")
    own, theirs = quickest(
        [lambda: model.run(requests[1]), lambda: peer.run(None, requests[1])], args.seconds
    )
    return [
        f"{max(errors):.1e}",
        "yes" if model.batchable else "no",
        f"{own * 1e3:.1f}",
        f"{theirs / own:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    stable = [name for name in NAMES if name not in UNSTABLE]
    parser.add_argument("names", nargs="*", default=stable, metavar="MODEL", help=", ".join(NAMES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where exports are kept")
    parser.add_argument("--exporter", choices=exports.EXPORTERS, default="dynamo")
    parser.add_argument("--seconds", type=float, default=3, help="of timing, for each model")
    args = parser.parse_intermixed_args()
    exports.print_header("model", "error", "merged", "ms", "speed")
    faults = []
    for name in args.names:
        try:
            folder = prepare(args.models, name, "published" if name in PUBLISHED else args.exporter)
            exports.print_row(name, *check(folder, args))
        except (abreast.Error, exports.Failure) as error:
            faults.append(f"FAILED: {name}: {error}")
    if faults:
        sys.exit("\n".join(["", *faults]))


if __name__ == "__main__":
    main()
