"""Measures Abreast and its peer in one run, in requests per second, and writes a Markdown table and a plot.

On the CPU both sides run the float32 exports from Python threads, in interleaved rounds, and the peer is the
best of the modes of ONNX Runtime and OpenVINO in cpu_peers.py. With `--dtype bfloat16`, both compute in that
type. On a GPU native threads run the exports of `--dtype`, and the peer is the best of PyTorch's modes in
torch_peer.py. Every figure is the median of its rounds, and each model's output is first checked against the
peer's.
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
from pathlib import Path
from typing import Any

import torch

import abreast
import cpu_peers
import exports
import torch_peer
from agreement import BOUNDS, relative_error
from closed_loop import Call, one_round
from comparison import Cell, Comparison
from cpu_peers import Request, Runner
from torch_relay import Relay
from workloads import make_inputs

BFLOAT16_BOUND = 0.05  # the peer rounds its activations too

Measure = Callable[[exports.Export], Iterator[Cell]]


def check(dtype: str, own: Any, theirs: Any) -> None:
    error = relative_error(own, theirs)
    if not error < min(BOUNDS[dtype], BFLOAT16_BOUND):
        raise exports.Failure(f"the outputs differ by {error:.1e}")


def make_request(export: exports.Export) -> Request:
    inputs = make_inputs(export.name, 1, getattr(torch, export.dtype))
    return {name: value.numpy() for name, value in inputs.items()}


def cycling_client(new_runner: Callable[[], Runner], requests: list[Request]) -> Call:
    run, turns = new_runner(), itertools.cycle(requests)
    return lambda: run(next(turns))


def measure_cpu(args: argparse.Namespace, export: exports.Export) -> Iterator[Cell]:
    requests = [make_request(export) for _ in range(4)]
    model = abreast.load(export.path, "cpu", dtype=args.dtype)
    peers = cpu_peers.modes(export.path, requests[0], args.dtype)
    output = model.run(requests[0])["y"]
    for new_runner in peers.values():
        check(args.dtype, output, new_runner()(requests[0]))

    def rate(new_runner: Callable[[], Runner], clients: int) -> float:
        time.sleep(0.05)  # for the other side's workers to stop spinning
        return one_round([functools.partial(cycling_client, new_runner, requests)] * clients, args.seconds)

    sides: list[Callable[[], Runner]] = [lambda: model.run, *peers.values()]
    for clients in args.clients:
        rounds = [[rate(side, clients) for side in sides] for _ in range(args.rounds)]
        own, *theirs = map(statistics.median, zip(*rounds, strict=True))
        yield Cell(export, clients, *max(zip(theirs, peers, strict=True)), [own])


def native_rates(export: exports.Export, args: argparse.Namespace, pattern: str, *flags: str) -> list[float]:
    """A count's rounds follow each other, as the peer's do, so both meet a GPU's power limit alike."""
    program = args.build / ("bin/abreast" if pattern == "bench" else "bench/bench_traffic")
    clients = ",".join(str(count) for count in args.clients for _ in range(args.rounds))
    line = [program, pattern, export.path, "--json", "--device", args.device, "--clients", clients]
    answer = exports.run_child(
        *line, "--seconds", args.seconds, export.shape_flag(), *flags, timeout=args.timeout
    )
    rates = [json.loads(row)["rps"] for row in answer.splitlines()]
    return [statistics.median(rates[i : i + args.rounds]) for i in range(0, len(rates), args.rounds)]


GPU_SIDES: dict[str, tuple[str, ...]] = {
    "Abreast, pinned": ("bench", "--pinned"),
    "ordinary memory": ("bench",),
    "one thread submitting": ("window", "--pinned"),
}


def gpu_sides(args: argparse.Namespace) -> dict[str, tuple[str, ...]]:
    sides = dict(itertools.islice(GPU_SIDES.items(), 1 if args.pinned_only else None))
    if args.float8:
        sides["in float8"] = ("bench", "--pinned", "--dtype=float8")
    return sides | ({"with tf32": ("bench", "--pinned", "--tf32")} if args.dtype == "float32" else {})


def measure_gpu(args: argparse.Namespace, relay: Relay, export: exports.Export) -> Iterator[Cell]:
    request = make_request(export)
    own = abreast.load(export.path, args.device).run(request)
    peer = torch_peer.peer_model(export.name, getattr(torch, export.dtype))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # which errs by more than the bound
        theirs = peer(*(torch.from_numpy(value).cuda() for value in request.values()))
    check(export.dtype, own["y"], theirs.cpu().numpy())
    sides = [native_rates(export, args, *how) for how in gpu_sides(args).values()]
    for clients, *rates in zip(args.clients, *sides, strict=True):
        yield Cell(export, clients, *relay.best(export.name, clients), rates)


def make_all(chosen: list[exports.Export]) -> None:
    """A failure is left for the export's own row to meet again."""
    with ThreadPoolExecutor(exports.CORES) as pool:
        for export in exports.slowest_first(chosen):
            pool.submit(export.make)


def schedule(args: argparse.Namespace) -> Iterator[tuple[exports.Export, Measure]]:
    """Each export with the way to measure it, at a time when nothing else is running."""
    chosen = exports.selected(args, ["float32" if args.device == "cpu" else args.dtype])
    if args.device == "cpu":
        make_all(chosen)
        yield from ((export, functools.partial(measure_cpu, args)) for export in chosen)
        return
    all_names = list(dict.fromkeys(export.name for export in chosen))
    for first in range(0, len(all_names), args.at_once):
        names = all_names[first : first + args.at_once]
        with Relay(names, args.dtype, args.modes, args.clients) as relay:
            make_all(chosen)
            relay.await_readiness()
            measure = functools.partial(measure_gpu, args, relay)
            yield from ((export, measure) for export in chosen if export.name in names)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    exports.add_arguments(parser)
    parser.set_defaults(names=list(exports.GROUPS))
    torch_peer.add_arguments(parser)
    parser.add_argument("--seconds", type=float, help="of one round; default: 1 on the CPU, 0.3 on a GPU")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--at-once", type=int, default=1, help="workloads that PyTorch compiles together, in 16 GB each"
    )
    parser.add_argument(
        "--pinned-only", action="store_true", help="skip Abreast's other ways of calling a GPU"
    )
    parser.add_argument("--float8", action="store_true", help="also measure Abreast in FP8, on a GPU")
    parser.add_argument("--peak", type=float, help="the device's GFLOP/s, to give the share of its ceiling")
    parser.add_argument("--bus", type=float, help="the GB/s of a copy to a GPU, which may lower that ceiling")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the CMake build directory")
    parser.add_argument("--plot", type=Path, help="default: throughput.png in that directory")
    args = parser.parse_intermixed_args()
    if args.device != "cpu" and args.dtype == "bfloat16":
        parser.error("bfloat16 is compared on the CPU only")
    if args.device == "cpu" and args.dtype == "float16":
        args.dtype = "float32"
    args.seconds = args.seconds or (1.0 if args.device == "cpu" else torch_peer.SECONDS)
    args.plot = args.plot or args.build / "throughput.png"
    return args


def describe(args: argparse.Namespace) -> Comparison:
    if args.device == "cpu":
        title = f"Requests per second on {exports.CORES} CPU cores, {args.dtype}"
        return Comparison(title, "best peer", ["Abreast"], args.peak, None)
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU to run the peer on")
    title = (
        f"Requests per second on {torch.cuda.get_device_name()}, {args.dtype}, PyTorch {torch.__version__}"
    )
    peer = "best PyTorch" if set(args.modes) == set(torch_peer.MODES) else f"PyTorch {'/'.join(args.modes)}"
    return Comparison(title, peer, list(gpu_sides(args)), args.peak, args.bus)


def main() -> None:
    args = parse_arguments()
    comparison = describe(args)
    comparison.print_heading()
    cells, faults = [], []
    for export, measure in schedule(args):
        try:
            export.make()
            for cell in measure(export):
                comparison.print_cell(cell)
                cells.append(cell)
        except Exception as error:  # whichever side failed, the other rows are still worth having
            faults.append(f"FAILED: {export.name}, {export.exporter}: {error}")
    if cells:
        comparison.print_summary(cells)
        comparison.plot(cells, args.plot)
        print(f"\nThe plot is in {args.plot}")
    if faults:
        sys.exit("\n".join(["", *faults]))


if __name__ == "__main__":
    main()
