"""The workloads' ONNX files, exported when first needed. Importing this does not import PyTorch."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

NAMES = ("linear", "mlp", "block", "minilm", "bert", "resnet50")  # the keys of workloads.WORKLOADS
EXPORTERS = ("torchscript", "dynamo")
CORES = len(os.sched_getaffinity(0))

# One request's first input, as in workloads.py. A mask takes its shape from the ids.
SHAPES = {
    "linear": (64, 2048),
    "mlp": (1, 512),
    "block": (1, 128, 512),
    "minilm": (1, 128),
    "bert": (1, 128),
    "resnet50": (1, 3, 224, 224),
}
TEXT_MODELS = ("minilm", "bert")


class Failure(Exception):
    """One measurement could not be made; the others go on."""


def run_child(*line: object, timeout: float, **environment: str) -> str:
    """Returns the program's standard output."""
    arguments = [str(part) for part in line]
    try:
        child = subprocess.run(
            arguments, capture_output=True, text=True, timeout=timeout, env=os.environ | environment
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"no result in {timeout:g} s") from None
    if child.returncode != 0:
        last_line = child.stderr.strip().rpartition("\n")[2]
        raise Failure(f"exit status {child.returncode}: {last_line}")
    return child.stdout


@dataclass(frozen=True)
class Export:
    name: str
    exporter: str
    dtype: str
    root: Path

    @property
    def path(self) -> Path:
        return self.root / (self.exporter + ("_f16" if self.dtype == "float16" else "")) / f"{self.name}.onnx"

    @property
    def shape(self) -> tuple[int, ...]:
        return SHAPES[self.name]

    @property
    def takes_text(self) -> bool:
        return self.name in TEXT_MODELS

    def shape_flag(self, shape: Sequence[int] = ()) -> str:
        """For the command: one request's shape, unless another is given."""
        return f"--shape={'input_ids' if self.takes_text else 'x'}={'x'.join(map(str, shape or self.shape))}"

    def make(self) -> Path:
        """Exports in a process of its own, unless the file is there. An interrupted export leaves nothing."""
        if self.path.exists():
            return self.path
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.path.parent) as scratch:
            line = [sys.executable, Path(__file__).with_name("workloads.py"), scratch, self.name]
            options = ["--dtype", self.dtype, "--exporter", self.exporter]
            run_child(*line, *options, timeout=900, OMP_NUM_THREADS="1")
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == self.path.name):
                file.replace(self.path.with_name(file.name))
        return self.path


def add_arguments(parser: argparse.ArgumentParser, exporter: str | None = None) -> None:
    parser.add_argument("names", nargs="*", default=NAMES, metavar="WORKLOAD", help=", ".join(NAMES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where exports are kept")
    parser.add_argument(
        "--exporter", choices=EXPORTERS, default=exporter, help=f"default: {exporter or 'both'}"
    )
    parser.add_argument("--timeout", type=float, default=300, help="seconds before a child is given up")


def selected(args: argparse.Namespace, dtypes: Iterable[str]) -> list[Export]:
    if unknown := set(args.names) - set(NAMES):
        raise SystemExit(f"there is no workload {min(unknown)!r}; there are {', '.join(NAMES)}")
    exporters = [args.exporter] if args.exporter else EXPORTERS
    return [
        Export(name, by, dtype, args.models) for dtype in dtypes for name in args.names for by in exporters
    ]


def slowest_first(exports: Iterable[Export]) -> list[Export]:
    """The order in which parallel work ends soonest."""
    return sorted(exports, key=lambda export: (-NAMES.index(export.name), export.exporter))


def format_rate(rate: float) -> str:
    return f"{rate:,.1f}" if rate < 100 else f"{rate:,.0f}"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")
