"""Checks public models against ONNX Runtime on real requests, alone and from 8 threads, and compares speed.

The error is the worst relative L2 error of any output. Where it is taken by stages (see stages.py), two more
figures show why: the whole model's error, and that of the peer against itself with its optimisations off.
The speed is one caller's, as a share of ONNX Runtime's on the CPU, from the medians of interleaved rounds.
A text model must pack: requests of mixed lengths must share batches, and have the bits of their lone runs.
The fallback counts the launches that a GPU leaves to the CPU. Float text and image models may have none.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import abreast
import exports
import stages
import transcription
from agreement import BOUNDS, relative_error

Request = dict[str, NDArray[Any]]
Outputs = list[NDArray[Any]]

PUBLISHED = ("minilm", "minilm_float16", "minilm_int8", "piper", "kokoro")  # as ONNX; the rest are exported
NAMES = (
    *("distilbert", "roberta", "mpnet", "cross_encoder", "t5_encoder", "gpt2_step"),
    *("resnet50", "vit", "detr", "mobilenet", "whisper_encoder", "wav2vec2"),
    *PUBLISHED,
)
VOICES = ("piper", "kokoro")  # only their files have their architectures, so --seeded cannot make them
MAY_FALL_BACK = ("minilm_int8", "whisper_encoder", "wav2vec2", *VOICES)
MUST_PACK = (
    "distilbert",
    "roberta",
    "mpnet",
    "cross_encoder",
    "t5_encoder",
    "minilm",
    "minilm_float16",
    "minilm_int8",
)
LENGTHS = (21, 8, 60, 13, 33, 47)  # they all differ, so requests that share a batch have been packed
MOST_BURSTS = 10
SPEECH = "speech"  # the example, which has no row
THREADS = 8
ROUNDS = 5


def prepare(name: str, args: argparse.Namespace) -> Path:
    """The model's file, with its requests beside it. An interrupted export leaves nothing."""
    exporter = "published" if name in PUBLISHED else args.exporter
    folder: Path = args.models / ("seeded" if args.seeded else "real") / f"{name}-{exporter}"
    if not folder.exists():
        if args.seeded and name in VOICES:
            raise exports.Failure("it is published only as ONNX, so --seeded cannot make it")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            script, made = Path(__file__).with_name("real_models.py"), Path(scratch, name)
            made.mkdir()
            line = [sys.executable, script, made, name, exporter, *["--seeded"] * args.seeded]
            exports.run_child(*line, timeout=900, OMP_NUM_THREADS="1")
            made.rename(folder)
    return folder / "model.onnx"


def read_requests(model: Path) -> list[Request]:
    return [dict(np.load(file)) for file in sorted(model.parent.glob("request-*.npz"))]


def open_peer(model: Path | bytes, cores: int, optimized: bool = True, exact_sums: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cores, 3
    if exact_sums:  # with AVX2 alone, its sums of bytes otherwise saturate
        options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def worst_error(got: Iterable[NDArray[Any]], wanted: Iterable[NDArray[Any]]) -> float:
    return float(np.max(list(map(relative_error, got, wanted))))  # unlike max(), this keeps a NaN


def expect_by_stages(
    name: str, path: Path, requests: list[Request], args: argparse.Namespace
) -> tuple[list[Outputs], list[float]]:
    """What the peer's last stage makes of each request, and the errors of all the stages."""
    tapped, cut = stages.tapped_and_cut(path, stages.CUTS[name])
    model, peer = abreast.load(tapped, args.device, threads=args.cores), open_peer(cut, args.cores)
    cuts = [port.name for port in peer.get_inputs() if port.name.startswith(stages.GIVEN)]
    wanted, errors = [], []
    for request in requests:
        got = model.run(request)
        outputs = peer.run(None, request | {port: got[port.removeprefix(stages.GIVEN)] for port in cuts})
        wanted.append(outputs[: -len(cuts)])
        errors.append(worst_error(got.values(), outputs))
    return wanted, errors


def describe_whole(path: Path, peer: Any, requests: list[Request], wanted: list[Outputs], cores: int) -> str:
    plain = open_peer(path, cores, optimized=False)
    errors = []
    for request, staged in zip(requests, wanted, strict=True):
        whole = peer.run(None, request)
        errors.append((worst_error(staged, whole), worst_error(plain.run(None, request), whole)))
    return "whole {:.0e}, peer {:.0e}".format(*np.max(errors, axis=0))


def median_times(calls: list[Callable[[], object]], seconds: float) -> list[float]:
    """The calls take turns, so that a change in the machine's speed meets them all."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, own in zip(calls, times, strict=True):
            time.sleep(0.1)  # for the other side's workers to stop spinning
            now = time.perf_counter()
            end = now + seconds / ROUNDS / len(calls)
            while now < end:
                call()
                start, now = now, time.perf_counter()
                own.append(now - start)
    return list(map(statistics.median, times))


def check(name: str, path: Path, model: abreast.Model, peer: Any, args: argparse.Namespace) -> str:
    """Gives the error, which is within the bound."""
    requests = read_requests(path)
    if name in stages.CUTS:
        wanted, errors = expect_by_stages(name, path, requests, args)
    else:
        wanted, errors = [peer.run(None, request) for request in requests], []

    def error_of(turn: int) -> float:
        return worst_error(model.run(requests[turn % len(requests)]).values(), wanted[turn % len(requests)])

    errors += map(error_of, range(len(requests)))
    with ThreadPoolExecutor(THREADS) as pool:
        errors += pool.map(error_of, range(THREADS))
    if not np.max(errors) < BOUNDS["float16" if name.endswith("float16") else "float32"]:
        raise exports.Failure(f"the outputs differ by {np.max(errors):.1e}")
    if name in stages.CUTS:
        return f"{max(errors):.1e} by stages ({describe_whole(path, peer, requests, wanted, args.cores)})"
    return f"{max(errors):.1e}"


def with_mixed_lengths(rows: Request) -> list[Request]:
    """Single rows, each cut or repeated to one of LENGTHS. Some take padding along, and so mask tokens."""
    return [
        {name: np.resize(array[i % len(array)], (1, length)) for name, array in rows.items()}
        for i, length in enumerate(LENGTHS)
    ]


def check_packing(path: Path, requests: list[Request], device: str, cores: int) -> None:
    # Without max_batch, the CPU would merge only where that pays.
    with abreast.load(path, device, threads=cores, max_batch=len(requests), reproducible=True) as model:
        line = re.search(r"^packing +(.*)", model.report, re.MULTILINE)
        if not line or not line[1].startswith("yes"):
            raise exports.Failure(f"it does not pack ({line[1] if line else 'it has no length'})")
        alone = [model.run(request) for request in requests]
        for _ in range(MOST_BURSTS):  # a request that finds a lane free runs alone
            futures = [model.submit(request) for request in requests]
            for future, wanted in zip(futures, alone, strict=True):
                if any(got.tobytes() != wanted[name].tobytes() for name, got in future.result().items()):
                    raise exports.Failure("a packed request differs from its lone run")
            if any(model.stats()["batch_sizes"][1:]):
                return
    raise exports.Failure("requests of mixed lengths shared no batch")


def count_fallback(name: str, model: abreast.Model) -> int:
    line = re.search(r"^fallback +(\d+) .*", model.report, re.MULTILINE)
    if line and name not in MAY_FALL_BACK and model.device.startswith("cuda"):
        raise exports.Failure(line[0])
    return int(line[1]) if line else 0


def measure(name: str, path: Path, args: argparse.Namespace) -> list[object]:
    model, peer = abreast.load(path, args.device, threads=args.cores), open_peer(path, args.cores)
    error = "not checked" if args.speed_only else check(name, path, model, peer, args)
    merged = "yes" if model.batchable else "no"
    if name in MUST_PACK and not args.speed_only:
        check_packing(path, with_mixed_lengths(read_requests(path)[0]), args.device, args.cores)
        merged = "packed"
    cells = [error, merged, count_fallback(name, model)]
    if not args.seconds:
        return [*cells, "", ""]
    timed = read_requests(path)[1]
    own, theirs = median_times([lambda: model.run(timed), lambda: peer.run(None, timed)], args.seconds)
    return [*cells, f"{own * 1e3:.1f}", f"{theirs / own:.2f}"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    known = (*NAMES, SPEECH)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(known))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where exports are kept")
    parser.add_argument("--exporter", choices=exports.EXPORTERS, default="dynamo")
    parser.add_argument("--seconds", type=float, default=3, help="of timing for each model, or 0")
    parser.add_argument("--cores", type=int, default=exports.CORES, help="for each side")
    parser.add_argument("--speed-only", action="store_true", help="leave out the checks")
    parser.add_argument("--seeded", action="store_true", help="seeded weights and requests; needs no network")
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - set(known):
        parser.error(f"there is no model {min(unknown)!r}")
    if args.seeded and SPEECH in args.names:
        parser.error("the speech example needs trained weights")
    usual = [name for name in NAMES if name not in VOICES] if args.seeded else known
    args.names = sorted(set(args.names or usual), key=known.index)
    return args


def main() -> None:
    args = parse_arguments()
    needs = {name: "wav2vec2" if name == SPEECH else name for name in args.names}
    with ThreadPoolExecutor(exports.CORES) as pool:  # all before any timing
        files = {name: pool.submit(prepare, name, args) for name in dict.fromkeys(needs.values())}
    exports.print_header("model", "error", "merged", "fallback", "ms", "speed")
    faults = []
    for name in args.names:
        try:
            path = files[needs[name]].result()
            if name != SPEECH:
                exports.print_row(name, *measure(name, path, args))
            elif not args.speed_only:
                print(f"\n{transcription.check_speech(open_peer(path, args.cores), args.device)}")
        except (abreast.Error, exports.Failure) as error:
            faults.append(f"FAILED: {name}: {error}")
    if faults:
        sys.exit("\n".join(["", *faults]))


if __name__ == "__main__":
    main()
