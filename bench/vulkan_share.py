"""Measures the Vulkan back end and the CUDA one on the same GPU, in requests per second.

Native threads run the float16 exports with pinned tensors. Every figure is the median of its rounds.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

import exports


def rates(export: exports.Export, device: str, args: argparse.Namespace) -> list[float]:
    """One for each number of clients."""
    line = [
        args.command,
        "bench",
        export.make(),
        export.shape_flag(),
        "--json",
        "--pinned",
        "--device",
        device,
    ]
    rounds = "--clients", ",".join(args.clients * args.rounds), "--seconds", args.seconds
    answer = exports.run_child(*line, *rounds, timeout=args.timeout)
    figures = [json.loads(row)["rps"] for row in answer.splitlines()]
    return [statistics.median(figures[i :: len(args.clients)]) for i in range(len(args.clients))]


def format_cell(cuda: float, vulkan: float) -> str:
    return f"{exports.format_rate(cuda)}, {exports.format_rate(vulkan)}: **{vulkan / cuda:.0%}**"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    exports.add_arguments(parser, exporter="dynamo")
    parser.set_defaults(device="vulkan")
    parser.add_argument("--peer", default="cuda", help="CUDA's name for the same GPU")
    parser.add_argument("--command", type=Path, default=Path("build/bin/abreast"))
    parser.add_argument("--clients", type=lambda text: text.split(","), default="1,8,32")
    parser.add_argument("--seconds", type=float, default=0.2, help="of one round")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_intermixed_args()

    print(f"Requests per second on {args.peer} and on {args.device}, and the second's share\n")
    exports.print_header("Workload", *(f"{count} client{'s' * (count != '1')}" for count in args.clients))
    faults = []
    for export in exports.selected(args, ["float16"]):
        try:
            sides = [rates(export, device, args) for device in (args.peer, args.device)]
            exports.print_row(export.name, *map(format_cell, *sides))
        except exports.Failure as failure:
            faults.append(f"FAILED: {export.name}: {failure}")
    if faults:
        sys.exit("\n".join(["", *faults]))


if __name__ == "__main__":
    main()
