"""What PyTorch reaches on the workloads, in requests per second on one GPU.

    python torch_peer.py [--modes MODE,...] [--clients 1,8,32] [--dtype float32] [NAME ...]

Every figure is a closed loop from host memory to host memory with T requests in flight.

    eager      T threads call one model, each on its own stream: what most users write.
    graphs     T threads, each replaying its own CUDA graph on its own stream, between pinned buffers.
    batched    one thread replays a CUDA graph of batch T: a batcher that costs nothing.
    compiled   the same, over torch.compile.
    pipelined  two compiled graphs of batch T/2 on two streams, so that copies overlap arithmetic.

The best mode at a given T is "best PyTorch". One JSON line is printed per figure. In float32, PyTorch
keeps its default of TF32 for convolutions.
"""

import argparse
import functools
import json
import os
from collections.abc import Callable, Iterator, Sequence

import torch

from architectures import WORKLOADS, Inputs
from closed_loop import Call, Client, calls_per_second
from workloads import make_inputs, make_model

CLIENTS = (1, 8, 32)
MODES = ("eager", "graphs", "batched", "compiled", "pipelined")
COMPILED_MODES = ("compiled", "pipelined")
SECONDS = 0.3
READY = "ready"
Model = Callable[..., torch.Tensor]


class Replay:
    """Upload, model and download as one CUDA graph on a stream of its own."""

    def __init__(self, model: Model, inputs: Inputs) -> None:
        self.host = [value.pin_memory() for value in inputs.values()]
        self.device = [value.cuda() for value in self.host]
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for _ in range(3):
                wanted = model(*self.device).cpu()
        self.result = torch.zeros_like(wanted).pin_memory()
        with torch.cuda.graph(self.graph, stream=self.stream):
            for target, source in zip(self.device, self.host, strict=True):
                target.copy_(source, non_blocking=True)
            self.result.copy_(model(*self.device), non_blocking=True)
        self.graph.replay()
        torch.cuda.synchronize()
        torch.testing.assert_close(self.result, wanted, rtol=1e-2, atol=1e-2)

    def client(self) -> Call:
        torch.cuda.set_stream(self.stream)

        def call() -> None:
            self.graph.replay()
            self.stream.synchronize()

        return call


def eager_client(model: Model, inputs: Inputs) -> Client:
    stream = torch.cuda.Stream()

    def client() -> Call:
        torch.set_grad_enabled(False)
        torch.cuda.set_stream(stream)
        return lambda: model(*(value.cuda() for value in inputs.values())).cpu()

    return client


def pipelined_client(halves: list[Replay]) -> Client:
    def call() -> None:
        for half in halves:
            half.stream.synchronize()
            torch.cuda.set_stream(half.stream)
            half.graph.replay()

    return lambda: call


@functools.cache
def await_turn() -> None:
    print(READY, flush=True)
    input()


def compile_model(model: Model, pause: Call) -> Model:
    """`pause` is called once the code is made, and before it first runs and is tuned."""
    torch.compiler.reset()
    torch._dynamo.on_compile_end(lambda _: pause())
    compiled: Model = torch.compile(model, dynamic=False, options={"freezing": True})
    return compiled


def peer_model(name: str, dtype: torch.dtype) -> Model:
    """The workload on the GPU, with PyTorch set up to run it as fast as it can."""
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    module = make_model(name, dtype, "cuda")
    model: Model = (
        module.to(memory_format=torch.channels_last) if WORKLOADS[name].convolves_images else module
    )
    return model


def clients_of(
    mode: str, model: Model, batch: Callable[[int], Inputs], count: int, pause: Call
) -> list[Client]:
    """The threads that keep `count` requests in flight. `batch` makes the inputs of so many requests."""
    # The compiler cannot see into the fused encoder layer.
    torch.backends.mha.set_fastpath_enabled(mode not in COMPILED_MODES)
    if mode in COMPILED_MODES:
        model = compile_model(model, pause)
    else:
        pause()
    if mode == "eager":
        return [eager_client(model, batch(1)) for _ in range(count)]
    if mode == "graphs":
        return [Replay(model, batch(1)).client for _ in range(count)]
    if mode == "pipelined":
        return [pipelined_client([Replay(model, batch(count // 2)) for _ in range(2)])]
    return [Replay(model, batch(count)).client]


def cases(modes: Sequence[str], counts: Sequence[int]) -> list[tuple[str, int]]:
    return [(mode, count) for mode in modes for count in counts if mode != "pipelined" or count % 2 == 0]


def measure(
    name: str, dtype: torch.dtype, wanted: list[tuple[str, int]], pause: Call
) -> Iterator[dict[str, object]]:
    model = peer_model(name, dtype)
    for mode, count in wanted:
        clients = clients_of(mode, model, lambda n: make_inputs(name, n, dtype), count, pause)
        rate = calls_per_second(clients, SECONDS) * count / len(clients)
        torch.cuda.synchronize()
        yield {"workload": name, "mode": mode, "clients": count, "rps": round(rate)}


def mode_list(text: str) -> tuple[str, ...]:
    if unknown := set(text.split(",")) - set(MODES):
        raise argparse.ArgumentTypeError(f"there is no mode {min(unknown)!r}; there are {', '.join(MODES)}")
    return tuple(text.split(","))


def count_list(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--modes", type=mode_list, default=MODES, help="PyTorch's; default: all five")
    parser.add_argument("--clients", type=count_list, default=CLIENTS, help="default: 1,8,32")
    parser.add_argument(
        "--dtype",
        choices=["float16", "float32", "bfloat16"],
        default="float16",
        help="the last is for the CPU, which otherwise has float32",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    add_arguments(parser)
    parser.add_argument("--await-turn", action="store_true", help="read a line before the first timing")
    args = parser.parse_intermixed_args()
    pause = await_turn if args.await_turn else lambda: None
    print(json.dumps({"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}))
    for name in args.names:
        for figure in measure(name, getattr(torch, args.dtype), cases(args.modes, args.clients), pause):
            print(json.dumps(figure), flush=True)
    if args.await_turn:
        os._exit(0)  # others are waiting, and PyTorch takes seconds to shut down


if __name__ == "__main__":
    main()
