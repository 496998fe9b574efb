"""Measures decoders' tokens a second, and prints a Markdown table.

On the CPU, trained models run beside ONNX Runtime, in alternating rounds. On a GPU, decoder.py's model runs
beside its PyTorch peer.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import abreast
import by_hand
import exports
from closed_loop import Client, one_round

Request = Callable[[int, int], by_hand.Arrays]  # from the past's length and the number of new tokens
Row = tuple[str, float, float]  # what was measured, the peer's rate and Abreast's

STEPS = 32  # a client then goes back to its prompt, so that the past stays near its length
PROMPT_PART = 256  # tokens; a whole long prompt's logits would be large
ROUNDS = 5
HEARD = np.random.default_rng(0).normal(size=(1, 1500, 384)).astype(np.float32)


def text(past: int, count: int) -> by_hand.Arrays:
    positions = np.arange(past, past + count)[None]
    return {
        "input_ids": positions,
        "position_ids": positions,
        "attention_mask": np.ones((1, past + count), np.int64),
    }


def speech(past: int, count: int) -> by_hand.Arrays:
    return {"input_ids": np.arange(past, past + count)[None], "encoder_hidden_states": HEARD}


def after_prompt(model: Any, request: Request, length: int) -> Any:
    state = model.new_state()
    while state.length < length:
        model.run(request(state.length, min(PROMPT_PART, length - state.length)), state=state)
    return state


def with_state(model: Any, request: Request, past: int) -> Client:
    """The steps' pasts average `past`."""
    first = max(1, past - STEPS // 2)
    prompt, requests = after_prompt(model, request, first), [request(first + i, 1) for i in range(STEPS)]

    def steps() -> Iterator[object]:
        while True:
            state = prompt.copy()
            for each in requests:
                yield model.run(each, state=state)

    return lambda: steps().__next__


def with_tensors(model: Any, inputs: by_hand.Arrays) -> Client:
    return lambda: lambda: model.run(inputs)


def compare(name: str, sides: list[list[Client]], seconds: float) -> Row:
    theirs, ours = zip(*([one_round(side, seconds) for side in sides] for _ in range(ROUNDS)), strict=True)
    return name, statistics.median(theirs), statistics.median(ours)


def cpu_rows(folder: Path, seconds: float) -> Iterator[Row]:
    path = folder / "smollm2" / "model.onnx"
    models: list[Any] = [by_hand.Model(path), abreast.load(path, "cpu")]
    sides = [[with_state(model, text, 64 + 32 * i) for i in range(8)] for model in models]
    yield compare("SmolLM2, 8 threads, pasts of 64 to 288", sides, seconds)
    for past in (16, 512, 2048):
        yield compare(
            f"SmolLM2, past of {past:,}", [[with_state(model, text, past)] for model in models], seconds
        )
    for past in (16, 512, 2048):
        inputs = text(past, 1) | after_prompt(models[1], text, past).read()
        sides = [[with_tensors(model, inputs)] for model in models]
        yield compare(f"SmolLM2, past of {past:,} as plain tensors", sides, seconds)
    path = folder / "whisper" / "decoder_model_merged.onnx"
    sides = [[with_state(model, speech, 32)] for model in (by_hand.Model(path), abreast.load(path, "cpu"))]
    yield compare("Whisper-tiny's decoder, past of 32", sides, seconds)


def gpu_rows(folder: Path, build: Path, device: str, seconds: float) -> Iterator[Row]:
    script = Path(__file__).with_name("decoder.py")
    if not (folder / "tokens.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        exports.run_child(sys.executable, script, "export", folder, timeout=900)
    for clients in (1, 32):
        peer = float(exports.run_child(sys.executable, script, "peer", clients, timeout=900))
        for name in ("tokens", "logits"):
            path, options = (
                folder / f"{name}.onnx",
                ["--device", device, "--clients", clients, "--seconds", seconds],
            )
            native = json.loads(
                exports.run_child(build / "bench" / "bench_steps", path, *options, timeout=300)
            )
            yield f"{clients} native threads, {name}", peer, native["tokens_per_second"]
            with abreast.load(path, device) as model:
                threads = [
                    with_state(model, text, 448 + 128 * (2 * i + 1) // (2 * clients)) for i in range(clients)
                ]
                rate = statistics.median(one_round(threads, seconds) for _ in range(3))
            yield f"{clients} Python threads, {name}", peer, rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("build/models"))
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=1, help="of each round")
    args = parser.parse_args()
    if args.device == "cpu":
        peer, rows = "ONNX Runtime", cpu_rows(args.models / "optimum", args.seconds)
    else:
        peer, rows = "PyTorch", gpu_rows(args.models / "decoder", args.build, args.device, args.seconds)
    print(f"| Tokens a second | {peer} | Abreast | Ratio |\n|---|--:|--:|--:|")
    for name, theirs, ours in rows:
        print(f"| {name} | {theirs:,.1f} | {ours:,.1f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
