"""Times single steps of many seeded shapes beside PyTorch's eager kernels, to find the shapes that are slow.

Both times leave out the cost of a call, and are the least of many. Abreast's is the total of its profile. On
a GPU, PyTorch's comes from a CUDA graph. Each result is also checked against PyTorch's. The command fails if
one is wrong, or runs at under half of PyTorch's speed.
"""

import argparse
import math
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx
import torch

import abreast
import exports
from agreement import BOUNDS, relative_error
from sweep_cases import KINDS, Case

LEAST_SPEED = 0.5
CALLS_IN_A_GRAPH = 20
Tensors = dict[str, torch.Tensor]


def save(case: Case, weights: Tensors, dtype: str, output: torch.Tensor, path: Path) -> None:
    element = "float" if dtype == "float32" else dtype
    ports = ", ".join(f"{element}{list(shape)} {name}" for name, shape in case.inputs.items())
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 23]>
        step ({ports}) => ({element}{list(output.shape)} y) {{ {case.nodes} }}"""
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(w.numpy(), name) for name, w in weights.items()
    )
    onnx.save(model, path)


def least_seconds(call: Callable[[], object], budget: float) -> float:
    least, end = math.inf, time.perf_counter() + budget
    while (start := time.perf_counter()) < end:
        call()
        least = min(least, time.perf_counter() - start)
    return least


def peer_seconds(call: Callable[[], object], args: argparse.Namespace) -> float:
    if args.device == "cpu":
        return least_seconds(call, args.seconds)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_IN_A_GRAPH):
            call()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return least_seconds(replay, args.seconds) / CALLS_IN_A_GRAPH


def measure(case: Case, path: Path, args: argparse.Namespace) -> tuple[float, float]:
    """Returns PyTorch's seconds and Abreast's."""
    dtype = getattr(torch, args.dtype)
    inputs = {name: torch.randn(shape).to(dtype) for name, shape in case.inputs.items()}
    weights = {
        name: (torch.randn(shape) / math.sqrt(math.prod(shape[1:]))).to(dtype)
        for name, shape in case.weights.items()
    }
    place = "cpu" if args.device == "cpu" else "cuda"
    operands = [value.to(place) for value in inputs.values()] + [
        value.to(place, memory_format=torch.channels_last if value.dim() == 4 else torch.preserve_format)
        for value in weights.values()
    ]
    wanted = case.peer(*operands).cpu()
    save(case, weights, args.dtype, wanted, path)
    model, request = abreast.load(path, args.device), {name: value.numpy() for name, value in inputs.items()}
    got = model.run(request)["y"]
    if not (error := relative_error(got, wanted.numpy())) < BOUNDS[args.dtype]:
        raise exports.Failure(f"the outputs differ by {error:.1e}")
    theirs = own = math.inf
    for _ in range(args.rounds):
        own = min(own, sum(step["seconds"] for step in model.profile(request)))
        theirs = min(theirs, peer_seconds(lambda: case.peer(*operands), args))
        time.sleep(0.02)  # for PyTorch's workers to stop spinning
    return theirs, own


def sweep(kind: str, path: Path, args: argparse.Namespace) -> list[float]:
    """Returns each case's speed as a multiple of PyTorch's, or 0 if it failed."""
    pick, speeds = random.Random(f"{kind} {args.seed}"), []
    for case in (KINDS[kind](pick) for _ in range(args.count)):
        try:
            theirs, own = measure(case, path, args)
            speeds.append(theirs / own)
            cells = [f"{theirs * 1e6:,.1f}", f"{own * 1e6:,.1f}", f"{speeds[-1]:.2f}"]
        except (abreast.Error, exports.Failure) as failure:
            speeds.append(0)
            cells = ["", "", f"FAILED: {failure}"]
        if speeds[-1] < args.show_below:
            exports.print_row(kind, case.title, *cells)
    return speeds


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), metavar="KIND", help=", ".join(KINDS))
    parser.add_argument(
        "--device", choices=["cpu", "cuda", "vulkan"], default="cpu", help="PyTorch takes CUDA for both GPUs"
    )
    parser.add_argument("--dtype", choices=["float32", "float16"], help="default: float16 only on a GPU")
    parser.add_argument("--count", type=int, default=30, help="cases of each kind; default: 30")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3, help="in which the two sides take turns; default: 3")
    parser.add_argument("--seconds", type=float, default=0.04, help="of PyTorch's turn; default: 0.04")
    parser.add_argument(
        "--show-below", type=float, default=1, help="list the cases under this speed; default: 1"
    )
    args = parser.parse_intermixed_args()
    if unknown := set(args.kinds) - set(KINDS):
        parser.error(f"there is no kind {min(unknown)!r}")
    args.dtype = args.dtype or ("float32" if args.device == "cpu" else "float16")
    return args


def main() -> None:
    args = parse_arguments()
    torch.manual_seed(args.seed)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    exports.print_header("kind", "case", "PyTorch, us", "Abreast, us", "speed")
    with tempfile.TemporaryDirectory() as scratch:
        results = {kind: sweep(kind, Path(scratch, "step.onnx"), args) for kind in args.kinds}
    print()
    exports.print_header("kind", "median speed", "least speed")
    for kind, speeds in results.items():
        exports.print_row(kind, f"{statistics.median(speeds):.2f}", f"{min(speeds):.2f}")
    sys.exit(min(map(min, results.values())) < LEAST_SPEED)


if __name__ == "__main__":
    main()
