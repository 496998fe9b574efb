"""Measures quantised files beside ONNX Runtime on the CPU, from Python threads, and prints a Markdown table.

The rates are requests a second, or a decoder's tokens. The peer has the better of one intra-op thread and one
for each core. The error is the relative L2 error of the first output. A last bit can flip a step, so beside
it stands that of the peer against itself with its optimisations off. Merged requests must have the bits of
lone ones.
"""

import argparse
import functools
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import abreast
import by_hand
import decoding
import exports
from agreement import relative_error
from closed_loop import Client, one_round
from quantized_agreement import check_merging, prepare
from real_agreement import Request, open_peer, read_requests

NAMES = ("minilm", "resnet50", "smollm2", "ddddocr")
PAST = 128


def prompts(model: abreast.Model) -> list[Request]:
    state = decoding.after_prompt(model, decoding.text, PAST)
    return [decoding.text(PAST, count) | state.read() for count in (1, 1, 3)]


def describe_errors(path: Path, model: abreast.Model, requests: list[Request]) -> str:
    peer, plain = open_peer(path, exports.CORES), open_peer(path, exports.CORES, optimized=False)
    errors = []
    for request in requests:
        wanted = peer.run(None, request)[0]
        own = next(iter(model.run(request).values()))
        errors.append([relative_error(own, wanted), relative_error(plain.run(None, request)[0], wanted)])
    return "{:.0e} ({:.0e})".format(*np.max(errors, axis=0))


def clients_of(name: str, model: abreast.Model, path: Path, request: Request) -> list[Client]:
    """Abreast's, and then one for each of the peer's modes."""
    peers = [by_hand.Model(path, threads) for threads in sorted({1, exports.CORES})]
    sides: list[Any] = [model, *peers]
    make: Callable[[Any], Client] = functools.partial(decoding.with_tensors, inputs=request)
    if name == "smollm2":
        make = functools.partial(decoding.with_state, request=decoding.text, past=PAST)
    return list(map(make, sides))


def measure(name: str, args: argparse.Namespace) -> list[object]:
    path = prepare(args.models, name)
    model = abreast.load(path, "cpu")
    requests = read_requests(path) or prompts(model)
    check_merging(path, requests, "cpu")
    megabytes = float(re.findall(r"^weights +([\d.]+)", model.report, re.MULTILINE)[0])
    cells: list[object] = [
        describe_errors(path, model, requests),
        f"{megabytes * 1e6 / path.stat().st_size:.2f}",
    ]
    sides = clients_of(name, model, path, requests[0])

    def rate(side: Client, clients: int) -> float:
        time.sleep(0.05)  # for the other side's workers to stop spinning
        return one_round([side] * clients, args.seconds)

    for clients in (1, 32):
        rounds = [[rate(side, clients) for side in sides] for _ in range(args.rounds)]
        own, *theirs = map(statistics.median, zip(*rounds, strict=True))
        cells += [exports.format_rate(max(theirs)), exports.format_rate(own), f"{own / max(theirs):.2f}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--models", type=Path, default=Path("build/models"))
    parser.add_argument("--seconds", type=float, default=1, help="of each round")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    rates = [title for clients in (1, 32) for title in (f"ONNX Runtime, {clients}", "Abreast", "Ratio")]
    exports.print_header("File", "Error (the peer's own)", "Weights / file", *rates)
    for name in args.names:
        exports.print_row(name, *measure(name, args))


if __name__ == "__main__":
    main()
