"""Measures Abreast and its peer in one run, in requests per second, and prints a Markdown table.

On the CPU both sides run the float32 exports from Python threads, in interleaved rounds, and the peer is the
better of ONNX Runtime with one intra-op thread and with one for each core. On a GPU `abreast bench` runs the
float16 exports, and the peer is PyTorch's "graphs" mode. Every figure is the median of its rounds.
"""

import argparse
import functools
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

import abreast
import exports
from agreement import BOUNDS, relative_error
from closed_loop import Call, calls_per_second, one_round
from ort_peer import Request, make_request, make_sessions
from torch_peer import DTYPE, Replay, peer_model
from workloads import make_inputs

Row = tuple[int, float, list[float]]  # clients, the peer's rate, Abreast's rates
Runner = Callable[[Request], Any]


def cycling_client(run: Runner, requests: list[Request]) -> Call:
    turns = itertools.cycle(requests)
    return lambda: run(next(turns))


def measure_cpu(export: exports.Export, args: argparse.Namespace) -> Iterator[Row]:
    requests = [make_request(export.name, 1) for _ in range(4)]
    model = abreast.load(export.path, "cpu")
    model.warmup({name: array.shape for name, array in requests[0].items()})
    peers: list[Runner] = [functools.partial(session.run, None) for session in make_sessions(export.path)]
    error = relative_error(model.run(requests[0])["y"], peers[-1](requests[0])[0])
    if not error < BOUNDS["float32"]:
        raise exports.Failure(f"the outputs differ by {error:.1e}")

    def rate(run: Runner, clients: int) -> float:
        time.sleep(0.05)  # for the other side's workers to stop spinning
        return one_round([functools.partial(cycling_client, run, requests)] * clients, args.seconds)

    for clients in args.clients:
        rounds = [[rate(run, clients) for run in (model.run, *peers)] for _ in range(args.rounds)]
        own, *theirs = map(statistics.median, zip(*rounds, strict=True))
        yield clients, max(theirs), [own]


@functools.cache
def pytorch_rates(name: str, counts: tuple[int, ...], seconds: float, rounds: int) -> list[float]:
    model = peer_model(name)
    return [
        calls_per_second([Replay(model, name, 1).client for _ in range(count)], seconds, rounds)
        for count in counts
    ]


def native_rates(export: exports.Export, args: argparse.Namespace, *flags: str) -> list[float]:
    inputs = make_inputs(export.name, 1, DTYPE)
    shapes = [f"--shape={name}={'x'.join(map(str, value.shape))}" for name, value in inputs.items()]
    clients = ",".join(map(str, args.clients * args.rounds))
    line = [args.command, "bench", export.path, "--json", "--device", args.device, "--clients", clients]
    answer = exports.run_child(*line, "--seconds", args.seconds, *shapes, *flags, timeout=args.timeout)
    rates = [json.loads(row)["rps"] for row in answer.splitlines()]
    return [statistics.median(rates[i :: len(args.clients)]) for i in range(len(args.clients))]


def measure_gpu(export: exports.Export, args: argparse.Namespace) -> Iterator[Row]:
    pinned, ordinary = native_rates(export, args, "--pinned"), native_rates(export, args)
    peer = pytorch_rates(export.name, args.clients, args.seconds, args.rounds)
    for clients, theirs, *own in zip(args.clients, peer, pinned, ordinary, strict=True):
        yield clients, theirs, own


def client_counts(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    exports.add_arguments(parser)
    parser.add_argument("--clients", type=client_counts, default=(1,), help="such as 1,8,32")
    parser.add_argument("--seconds", type=float, help="of one round; default: 1 on the CPU, 0.2 on a GPU")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--command", default="abreast", help="the path of the abreast command")
    args = parser.parse_intermixed_args()
    args.seconds = args.seconds or (1.0 if args.device == "cpu" else 0.2)
    return args


def print_heading(device: str) -> None:
    if device == "cpu":
        print(f"Requests per second on {exports.CORES} CPU cores, float32\n")
        exports.print_header("workload", "exporter", "clients", "best ONNX Runtime", "Abreast", "ratio")
    else:
        print(
            f"Requests per second on {torch.cuda.get_device_name()}, float16, PyTorch {torch.__version__}\n"
        )
        own = ("Abreast, pinned", "ratio", "Abreast, ordinary memory", "ratio")
        exports.print_header("workload", "exporter", "clients", "PyTorch graphs", *own)


def main() -> None:
    args = parse_arguments()
    on_cpu = args.device == "cpu"
    if not on_cpu and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU to run the peer on")
    chosen = exports.selected(args, ["float32" if on_cpu else "float16"])
    with ThreadPoolExecutor(exports.CORES) as pool:  # all of them end before any timing starts
        made = {export: pool.submit(export.make) for export in exports.slowest_first(chosen)}

    print_heading(args.device)
    faults = []
    for export in chosen:
        try:
            made[export].result()
            for clients, peer, own in (measure_cpu if on_cpu else measure_gpu)(export, args):
                cells = [cell for rate in own for cell in (exports.format_rate(rate), f"{rate / peer:.2f}")]
                exports.print_row(export.name, export.exporter, clients, exports.format_rate(peer), *cells)
        except Exception as error:  # whichever side failed, the other rows are still worth having
            faults.append(f"FAILED: {export.name}, {export.exporter}: {error}")
    if faults:
        sys.exit("\n".join(["", *faults]))


if __name__ == "__main__":
    main()
