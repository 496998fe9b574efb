"""The heart of a speech server: many callers share one Piper voice, and each gets a WAV file.

Needs espeak-ng, which turns text into the phonemes that the voice was trained on.
"""

import argparse
import json
import re
import shutil
import subprocess
import time
import unicodedata
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import abreast

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
CLAUSE = re.compile(r"(.+?)(?:([,.;:!?])(?:\s+|$)|$)")


def fetch_voice() -> Path:
    """Downloads the voice and the settings beside it, unless they are in the cache."""
    from huggingface_hub import hf_hub_download

    print(f"Fetching a voice from {REPOSITORY} (64 MB, once).", flush=True)
    try:
        hf_hub_download(REPOSITORY, f"{VOICE}.json")
        return Path(hf_hub_download(REPOSITORY, VOICE))
    except Exception as error:  # the hub's client raises many kinds
        raise SystemExit(f"speech: no voice could be fetched ({type(error).__name__}); see --voice") from None


def pronounce(words: str, language: str) -> str:
    # espeak-ng would take control characters as commands, and what follows "[[" as phonemes.
    plain = re.sub(r"[\x00-\x1f\[\]]", " ", words)
    command = ["espeak-ng", "-q", "--ipa", "-b", "1", "-v", language, "--stdin"]
    answer = subprocess.run(command, input=plain, capture_output=True, encoding="utf-8", check=True).stdout
    return " ".join(re.sub(r"\(.*?\)", "", answer).split())  # it names a change of language in brackets


class Voice:
    """Any number of threads may call `speak` at once."""

    def __init__(self, path: Path, device: str) -> None:
        self.settings = json.loads(Path(f"{path}.json").read_text(encoding="utf-8"))
        self.rate: int = self.settings["audio"]["sample_rate"]
        self.model = abreast.load(path, device)

    def phoneme_ids(self, text: str) -> list[int]:
        """espeak-ng drops the punctuation that gives the voice its pauses, so it gets a clause at a time."""
        language, table = self.settings["espeak"]["voice"], self.settings["phoneme_id_map"]
        phonemes = " ".join(pronounce(words, language) + mark for words, mark in CLAUSE.findall(text))
        known = [symbol for symbol in unicodedata.normalize("NFD", phonemes) if symbol in table]
        return [number for symbol in "_".join(["^", *known, "$"]) for number in table[symbol]]

    def speak(self, text: str) -> NDArray[np.int16]:
        ids = self.phoneme_ids(text)
        scales = [self.settings["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
        request = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.array(scales),
        }
        if self.settings["num_speakers"] > 1:
            request["sid"] = np.array([0])
        samples = self.model.run(request)["output"].ravel()
        return np.array(samples.clip(-1, 1) * 32767, np.int16)


def write_wav(path: Path, samples: NDArray[np.int16], rate: int) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, samples.itemsize, rate, len(samples), "NONE", ""))
        file.writeframes(samples.tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sentences = Path(__file__).with_name("sentences.txt")
    parser.add_argument("text", nargs="?", type=Path, default=sentences, help="a file: each line is a call")
    parser.add_argument("--output-dir", type=Path, default=Path("speech"), help="gets 1.wav, 2.wav and so on")
    parser.add_argument("--voice", type=Path, help="a Piper .onnx file, with its .onnx.json beside it")
    parser.add_argument("--callers", type=int, default=8)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if args.callers < 1:
        parser.error("--callers must be at least 1")
    if not shutil.which("espeak-ng"):
        raise SystemExit("speech: espeak-ng is not installed")

    lines = [line for line in args.text.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    voice = Voice(args.voice or fetch_voice(), args.device)
    args.output_dir.mkdir(parents=True, exist_ok=True)

    def answer(number: int, line: str) -> float:
        samples = voice.speak(line)
        write_wav(args.output_dir / f"{number}.wav", samples, voice.rate)
        return len(samples) / voice.rate

    start = time.perf_counter()
    with ThreadPoolExecutor(args.callers) as pool:
        spoken = sum(pool.map(answer, range(1, len(lines) + 1), lines))
    print(f"Answered {len(lines)} calls from {args.callers} threads on {voice.model.device}.")
    print(f"{spoken:.1f} s of speech took {time.perf_counter() - start:.1f} s, and is in {args.output_dir}.")


if __name__ == "__main__":
    try:
        main()
    except (abreast.Error, OSError, ValueError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"speech: {error}") from None
