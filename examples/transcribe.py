"""The heart of a transcription server: many callers share one Whisper, and their steps merge."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from transformers import WhisperProcessor

import abreast

RATE, WINDOW = 16000, 30 * 16000  # Whisper hears 30 seconds at a time
PROMPT = ("<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>")
MOST_TOKENS = 224


def listen(encoder: abreast.Model, decoder: abreast.Model, processor: Any, samples: Any) -> list[int]:
    """Any number of threads may call this at once. The first step writes the state's keys for the audio."""
    features = processor(samples, sampling_rate=RATE, return_tensors="np").input_features
    heard = encoder.run({"input_features": features}, on_device=True)["last_hidden_state"]
    ids = processor.tokenizer.convert_tokens_to_ids(PROMPT)
    text: list[int] = []
    with decoder.new_state() as state:
        while len(text) < MOST_TOKENS and processor.tokenizer.eos_token_id not in text[-1:]:
            step: dict[str, Any] = {"input_ids": np.array([ids]), "encoder_hidden_states": heard}
            ids = [int(decoder.run(step, state=state, on_device=False)["logits"][0, -1].argmax())]
            text += ids
    return text


def transcribe(encoder: abreast.Model, decoder: abreast.Model, processor: Any, path: Path) -> str:
    channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    samples = soxr.resample(channels.mean(axis=1), rate, RATE)
    parts = (
        listen(encoder, decoder, processor, samples[at : at + WINDOW])
        for at in range(0, len(samples), WINDOW)
    )
    ids = [token for part in parts for token in part]
    return str(processor.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Whisper with a past, as optimum exports it")
    parser.add_argument("recordings", nargs="+", type=Path, help="English speech, as WAV, FLAC, Ogg or MP3")
    parser.add_argument("--callers", type=int, default=8)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    encoder = abreast.load(args.folder / "encoder_model.onnx", args.device)
    decoder = abreast.load(args.folder / "decoder_model_merged.onnx", args.device)
    processor = WhisperProcessor.from_pretrained(args.folder)

    start = time.perf_counter()
    with ThreadPoolExecutor(args.callers) as pool:
        texts = list(pool.map(lambda path: transcribe(encoder, decoder, processor, path), args.recordings))
    seconds, stats = time.perf_counter() - start, decoder.stats()
    for path, text in zip(args.recordings, texts, strict=True):
        print(f"{path.name}: {text}")
    merged = stats["requests"] / max(stats["batches"], 1)
    print(f"That took {seconds:.1f} s on {decoder.device}, with {merged:.1f} steps in a batch.")


if __name__ == "__main__":
    try:
        main()
    except (abreast.Error, OSError, ValueError, soundfile.SoundFileError) as error:
        raise SystemExit(f"transcribe: {error}") from None
