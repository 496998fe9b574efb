"""Checks quantised files against ONNX Runtime by stages (see stages.py), on any device.

A stage that ends in floats must meet float32's bound, and one that ends in bytes may differ by one step. A
quantised LSTM rounds its state at every time step, where no cut can be made, so it has a bound of its own.
Merged requests must have the bits of lone ones, and a GPU may leave no product to the CPU.
"""

import argparse
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

import abreast
import exports
import stages
from agreement import BOUNDS, relative_error
from real_agreement import Request, open_peer, read_requests

NAMES = ("minilm", "resnet50", "ddddocr")
LIMITS = {"floats": BOUNDS["float32"], "bytes": 1, "LSTM": 0.05}


def prepare(models: Path, name: str) -> Path:
    folder = models / "quantized" / name
    if not folder.exists():
        exports.run_child(
            sys.executable, Path(__file__).with_name("quantized_files.py"), models, name, timeout=900
        )
    return folder / "model.onnx"


def check_merging(path: Path, requests: list[Request], device: str) -> None:
    # Without max_batch, the CPU would merge only where that pays.
    with abreast.load(path, device, max_batch=8, reproducible=True) as model, ThreadPoolExecutor(16) as pool:
        alone = [model.run(request) for request in requests]
        for merged, wanted in zip(pool.map(model.run, 16 * requests), 16 * alone, strict=True):
            if any(
                np.asarray(got).tobytes() != np.asarray(wanted[name]).tobytes()
                for name, got in merged.items()
            ):
                raise exports.Failure("a merged request differs from its lone run")
        if not any(model.stats()["batch_sizes"][1:]):
            raise exports.Failure("its requests shared no batch")


def stage_errors(path: Path, requests: list[Request], device: str) -> dict[str, list[float]]:
    """The errors of every stage for every request, under the keys of LIMITS."""
    tapped, cut = stages.tapped_and_cut(path, stages.quantized_cuts)
    model, whole = abreast.load(tapped, device), abreast.load(path, device)
    peer = open_peer(cut, exports.CORES, exact_sums=True)
    given = [port.name for port in peer.get_inputs() if port.name.startswith(stages.GIVEN)]
    of_lstms = {node.output[0] for node in stages.quantized_lstms(onnx.load(path).graph)}
    errors: dict[str, list[float]] = {kind: [] for kind in LIMITS}
    for request in requests:
        got = model.run(request)
        wanted = peer.run(None, request | {port: got[port.removeprefix(stages.GIVEN)] for port in given})
        for (name, own), theirs in zip(got.items(), wanted, strict=True):
            if theirs.dtype.itemsize == 1:
                errors["bytes"].append(np.abs(own.astype(int) - theirs).max())
            else:
                errors["LSTM" if name in of_lstms else "floats"].append(relative_error(own, theirs))
        if errors["bytes"]:  # the cuts keep steps from being fused, which must change no rounding
            errors["floats"] += [relative_error(own, got[name]) for name, own in whole.run(request).items()]
    return errors


def check(path: Path, device: str) -> list[str]:
    requests = read_requests(path)
    check_merging(path, requests, device)
    fallback = re.search(r"^fallback +\d+ .*(matmul|conv).*", abreast.load(path, device).report, re.MULTILINE)
    if fallback:
        raise exports.Failure(fallback[0])
    cells = []
    for kind, errors in stage_errors(path, requests, device).items():
        if errors and not np.max(errors) <= LIMITS[kind]:
            raise exports.Failure(f"a stage that ends in {kind} differs by {np.max(errors):.2g}")
        cells.append(f"{np.max(errors):.2g}" if errors else "")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--models", type=Path, default=Path("build/models"))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    exports.print_header("File", "Floats, relative error", "Bytes, in steps", "LSTM, relative error")
    for name in args.names:
        exports.print_row(name, *check(prepare(args.models, name), args.device))


if __name__ == "__main__":
    main()
