"""Runs torch_peer.py in several processes, which compile at once and then have the GPU one at a time.

Compiling is most of the peer's time, and takes only a core. Whatever PyTorch decides by timing, it decides in
its process's turn.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import exports
import torch_peer

Figure = dict[str, Any]
TURN_SECONDS = 600


class Runner:
    def __init__(self, stack: ExitStack, name: str, modes: Sequence[str], counts: Sequence[int]) -> None:
        options = ["--modes", ",".join(modes), "--clients", ",".join(map(str, counts)), "--await-turn"]
        self.name = name
        self.errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        self.process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, torch_peer.__file__, name, *options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.errors,
                text=True,
                env=os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
            )
        )
        stack.callback(self.process.kill)

    def await_readiness(self) -> None:
        """Also returns if the process has failed, which its turn then reports."""
        assert self.process.stdout
        for line in self.process.stdout:
            if line.strip() == torch_peer.READY:
                return

    def take_turn(self) -> list[Figure]:
        try:
            answer, _ = self.process.communicate("\n", timeout=TURN_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise exports.Failure(f"PyTorch gave no result in {TURN_SECONDS} s") from None
        if self.process.returncode != 0:
            self.errors.seek(0)
            raise exports.Failure("PyTorch failed: " + self.errors.read().strip().rpartition("\n")[2])
        return [json.loads(line) for line in answer.splitlines() if '"rps"' in line]


class Relay(ExitStack):
    """A process for each compiled figure of each workload, and one for the rest of a workload's figures."""

    def __init__(self, names: Sequence[str], modes: Sequence[str], counts: Sequence[int]) -> None:
        super().__init__()
        legs: list[tuple[Sequence[str], Sequence[int]]] = [
            ([mode], [count])
            for mode, count in torch_peer.cases(modes, counts)
            if mode in torch_peer.COMPILED_MODES
        ]
        if plain := [mode for mode in modes if mode not in torch_peer.COMPILED_MODES]:
            legs.append((plain, counts))
        self.runners = [Runner(self, name, *leg) for name in names for leg in legs]
        self.figures: dict[str, list[Figure]] = {}

    def await_readiness(self) -> None:
        """From here on the machine is quiet."""
        for runner in self.runners:
            runner.await_readiness()

    def best(self, name: str, count: int) -> tuple[float, str]:
        """The best rate, and its mode."""
        if name not in self.figures:
            turns = [runner.take_turn() for runner in self.runners if runner.name == name]
            self.figures[name] = [figure for turn in turns for figure in turn]
        return max((row["rps"], row["mode"]) for row in self.figures[name] if row["clients"] == count)
