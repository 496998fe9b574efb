"""What ONNX Runtime reaches on the CPU, in requests per second, float32.

    python ort_peer.py MODEL_DIR [NAME ...]        (MODEL_DIR as written by workloads.py)

T Python threads share one session, one request each at a time. "threads" is the better of one intra-op
thread and one per core: "best ONNX Runtime". "batched" is one caller with ready-made batches of T, which
shows what merging could give. Drive the other side of a comparison from Python threads too.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from numpy.typing import NDArray

from closed_loop import calls_per_second
from workloads import WORKLOADS, make_inputs

CLIENTS = (1, 8, 32)
Request = dict[str, NDArray[Any]]


def make_request(name: str, requests: int) -> Request:
    return {key: value.numpy() for key, value in make_inputs(name, requests, torch.float32).items()}


def make_sessions(path: Path) -> Iterator[onnxruntime.InferenceSession]:
    for intra_op_threads in sorted({1, len(os.sched_getaffinity(0))}):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = intra_op_threads
        yield onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def best_rate(path: Path, request: Request, clients: int, seconds: float = 2.0, rounds: int = 3) -> float:
    def rate(session: onnxruntime.InferenceSession) -> float:
        return calls_per_second([lambda: lambda: session.run(None, request)] * clients, seconds, rounds)

    return max(map(rate, make_sessions(path)))


def main() -> None:
    for name in sys.argv[2:] or WORKLOADS:
        path = Path(sys.argv[1], f"{name}.onnx")
        for clients in CLIENTS:
            threads = best_rate(path, make_request(name, 1), clients)
            batched = clients * best_rate(path, make_request(name, clients), 1)
            row = {
                "workload": name,
                "clients": clients,
                "threads": round(threads, 1),
                "batched": round(batched, 1),
            }
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
