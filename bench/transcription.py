"""Listens to the speech example: wav2vec2, on ONNX Runtime, must hear each file say its own sentence."""

import difflib
import json
import re
import sys
import tempfile
import wave
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import exports

EXAMPLES = Path(__file__).parents[1] / "examples"
LISTENER = "facebook/wav2vec2-base-960h"
LISTENER_RATE = 16000
LEAST_LIKENESS = 0.8  # of the letters, since it spells by ear. Two different sentences stay under 0.5


def transcribe(path: Path, listener: Any, letters: list[str]) -> str:
    with wave.open(str(path)) as file:
        samples, rate = np.frombuffer(file.readframes(file.getnframes()), np.int16), file.getframerate()
    samples = np.pad(samples, rate // 4)  # without some silence, it misses the first word
    count = len(samples) * LISTENER_RATE // rate
    heard = np.fft.irfft(np.fft.rfft(samples), count)  # which drops the frequencies that no longer fit
    best = listener.run(None, {"samples": np.array([heard / heard.std()], np.float32)})[0][0].argmax(axis=-1)
    return "".join(letters[i] for i in best[np.diff(best, prepend=0) != 0] if i != 0).replace("|", " ")


def likeness(a: str, b: str) -> float:
    a, b = (re.sub("[^a-z]", "", text.lower()) for text in (a, b))
    return difflib.SequenceMatcher(None, a, b).ratio()


def check_speech(listener: Any, device: str) -> str:
    numbers = json.loads(Path(hf_hub_download(LISTENER, "vocab.json")).read_text())
    letters, scores = sorted(numbers, key=numbers.get), []
    with tempfile.TemporaryDirectory() as folder:
        options = ["--output-dir", folder, "--device", device]
        exports.run_child(sys.executable, EXAMPLES / "speech.py", *options, timeout=600)
        for number, sentence in enumerate((EXAMPLES / "sentences.txt").read_text().splitlines(), 1):
            heard = transcribe(Path(folder, f"{number}.wav"), listener, letters)
            scores.append(likeness(sentence, heard))
            if scores[-1] < LEAST_LIKENESS:
                raise exports.Failure(f"{sentence!r} was heard as {heard!r}")
    return (
        f"The speech example said all {len(scores)} sentences, with a likeness of at least {min(scores):.2f}."
    )
