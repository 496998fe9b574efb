"""Checks models that carry state against ONNX Runtime, from 8 threads whose requests differ in length.

Tokens and transcripts must be equal, and Silero's probabilities within 1e-4.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from transformers import AutoTokenizer, WhisperProcessor

import abreast
import by_hand
import chat
import transcribe

CALLERS = 8
SENTENCES = Path(chat.__file__).with_name("sentences.txt").read_text().splitlines()[:CALLERS]
SILERO_CHUNK, SILERO_CONTEXT, SILERO_TOLERANCE = 512, 64, 1e-4


class TwoFiles:
    """Makes a decoder's file for the first step and its file for the later ones look like a merged file."""

    def __init__(self, first: Any, later: Any) -> None:
        self._first, self._later = first, later
        self._names = {port.name for port in later.inputs}

    def new_state(self) -> Any:
        return self._later.new_state()

    def run(self, inputs: by_hand.Arrays, state: Any, on_device: bool = False) -> Any:
        if state.length == 0:
            return self._first.run(inputs, state=state, on_device=on_device)
        later = {name: value for name, value in inputs.items() if name in self._names}
        return self._later.run(later, state=state, on_device=on_device)


def translate(encoder: Any, decoder: Any, tokenizer: Any, sentence: str) -> list[int]:
    text = dict(tokenizer(f"translate English to German: {sentence}", return_tensors="np"))
    read = {
        "encoder_hidden_states": encoder.run(text)["last_hidden_state"],
        "encoder_attention_mask": text["attention_mask"],
    }
    ids = [tokenizer.pad_token_id]
    with decoder.new_state() as state:
        while ids[-1] != tokenizer.eos_token_id and len(ids) < 100:
            logits = decoder.run(read | {"input_ids": np.array([ids[-1:]])}, state=state)["logits"]
            ids.append(int(logits[0, -1].argmax()))
    return ids


def detect_speech(model: Any, path: Path) -> list[float]:
    samples = np.pad(soxr.resample(*soundfile.read(path, dtype="float32"), transcribe.RATE), transcribe.RATE)
    windows = np.lib.stride_tricks.sliding_window_view(samples, SILERO_CONTEXT + SILERO_CHUNK)[::SILERO_CHUNK]
    with model.new_state() as state:
        steps = ({"input": window[None].copy(), "sr": np.array(transcribe.RATE)} for window in windows)
        return [model.run(step, state=state)["output"].item() for step in steps]


def compare(
    name: str,
    device: str,
    files: Sequence[Path],
    answer: Callable[..., Any],
    requests: Sequence[Any],
    tolerance: float = 0,
) -> bool:
    """`answer` takes a request and the files' models. The last one's batches are counted."""
    peers = [by_hand.Model(file) for file in files]
    expected = [answer(request, *peers) for request in requests]
    del peers
    models = [abreast.load(file, device) for file in files]
    with ThreadPoolExecutor(CALLERS) as pool:
        got = list(pool.map(lambda request: answer(request, *models), requests))
    equal = sum(
        np.allclose(a, b, 0, tolerance) if tolerance else a == b for a, b in zip(got, expected, strict=True)
    )
    stats, lengths = models[-1].stats(), sorted(map(len, expected))
    merged = stats["requests"] / stats["batches"]
    span = f"lengths {lengths[0]} to {lengths[-1]}"
    print(f"{name}: {equal} of {len(got)} equal, of {span}; {merged:.1f} steps in a batch")
    return equal == len(got)


def compare_layouts(folder: Path, device: str, answer: Callable[..., Any], requests: Sequence[Any]) -> bool:
    """Checks an encoder and its decoder, which is one file and then two. `answer` takes the request last."""
    encoder, merged, first, later = (
        folder / f"{name}.onnx"
        for name in ("encoder_model", "decoder_model_merged", "decoder_model", "decoder_with_past_model")
    )
    return all(
        [
            compare(
                f"{folder.name}, merged", device, [encoder, merged], lambda r, e, d: answer(e, d, r), requests
            ),
            compare(
                f"{folder.name}, two files",
                device,
                [encoder, first, later],
                lambda r, e, *d: answer(e, TwoFiles(*d), r),
                requests,
            ),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has optimum's exports smollm2, whisper and t5")
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    smollm2, whisper, t5 = (args.folder / name for name in ("smollm2", "whisper", "t5"))
    chat_tokenizer, t5_tokenizer = AutoTokenizer.from_pretrained(smollm2), AutoTokenizer.from_pretrained(t5)
    processor, silero = WhisperProcessor.from_pretrained(whisper), find_spec("silero_vad")
    assert silero and silero.origin
    voice_detectors = [
        Path(silero.origin).parent / "data" / f"silero_vad{end}.onnx" for end in ("", "_16k_op15")
    ]
    agreed = [
        compare(
            "smollm2",
            args.device,
            [smollm2 / "model.onnx"],
            lambda r, m: chat.reply(m, chat_tokenizer, r),
            chat.QUESTIONS,
        ),
        compare_layouts(
            whisper, args.device, lambda e, d, r: transcribe.transcribe(e, d, processor, r), args.recordings
        ),
        compare_layouts(t5, args.device, lambda e, d, r: translate(e, d, t5_tokenizer, r), SENTENCES),
        *(
            compare(
                file.stem,
                args.device,
                [file],
                lambda r, m: detect_speech(m, r),
                args.recordings,
                SILERO_TOLERANCE,
            )
            for file in voice_detectors
        ),
    ]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
