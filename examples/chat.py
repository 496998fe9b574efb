"""The heart of a chat server: many callers share one language model, and their steps merge by themselves."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer

import abreast

QUESTIONS = (
    "What is the capital of France?",
    "Explain in two sentences why the sky is blue.",
    "Write a short poem about a lighthouse in a winter storm.",
    "Name three fruits.",
    "I have flour, eggs, milk and a little butter. What could I make for breakfast, and how?",
    "What is a thread in a computer program?",
    "Give me one tip for sleeping well.",
    "Write a Python function that returns the largest number in a list.",
)


def reply(model: abreast.Model, tokenizer: Any, question: str, most_tokens: int = 64) -> list[int]:
    """Any number of threads may call this at once. Each has a state of its own, which holds its KV cache."""
    turn = [{"role": "user", "content": question}]
    ids = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_dict=True)["input_ids"]
    takes_positions = any(port.name == "position_ids" for port in model.inputs)
    answer: list[int] = []
    with model.new_state() as state:
        while len(answer) < most_tokens and tokenizer.eos_token_id not in answer[-1:]:
            total = state.length + len(ids)
            step = {
                "input_ids": np.array([ids]),
                "attention_mask": np.ones((1, total), np.int64),
            }
            if takes_positions:
                step["position_ids"] = np.arange(state.length, total)[None]
            ids = [int(model.run(step, state=state)["logits"][0, -1].argmax())]
            answer += ids
    return answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a decoder with a past, as optimum exports it")
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--callers", type=int, default=8)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_intermixed_args()
    model = abreast.load(args.folder / "model.onnx", args.device)
    tokenizer = AutoTokenizer.from_pretrained(args.folder)

    start = time.perf_counter()
    with ThreadPoolExecutor(args.callers) as pool:
        answers = list(pool.map(lambda question: reply(model, tokenizer, question), args.questions))
    rate, stats = sum(map(len, answers)) / (time.perf_counter() - start), model.stats()
    for question, answer in zip(args.questions, answers, strict=True):
        print(f"> {question}\n{tokenizer.decode(answer, skip_special_tokens=True)}\n")
    merged = stats["requests"] / stats["batches"]
    print(f"{rate:.0f} tokens a second on {model.device}, with {merged:.1f} steps in a batch.")


if __name__ == "__main__":
    try:
        main()
    except (abreast.Error, OSError, ValueError) as error:
        raise SystemExit(f"chat: {error}") from None
