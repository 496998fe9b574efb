"""Embeds sentences with MiniLM from 8 threads, finds the nearest to a query, and measures throughput."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import abreast

Request = dict[str, NDArray[Any]]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = Path(__file__).with_name("sentences.txt").read_text().splitlines()


def fetch_minilm(file: str = "onnx/model.onnx") -> tuple[str, str]:
    """The paths of the model and of its tokenizer, downloaded unless they are in the cache."""
    from huggingface_hub import hf_hub_download

    return hf_hub_download(REPOSITORY, file), hf_hub_download(REPOSITORY, "tokenizer.json")


def tokenize(tokenizer_path: str, batches: list[list[str]]) -> list[Request]:
    """A request for each batch of sentences, padded to its longest."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_path)
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return [
        {name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()}
        for rows in map(tokenizer.encode_batch, batches)
    ]


def generated_model(width: int = 512, layers: int = 4) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(layers):
        matrix = random.normal(0, width**-0.5, (width, width)).astype(np.float32)
        weights.append(numpy_helper.from_array(matrix, f"w{i}"))
        nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"h{i}"]))
        nodes.append(helper.make_node("Tanh", [f"h{i}"], [f"x{i + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["batch", width]) for i in (0, layers))
    graph = helper.make_graph(nodes, "demo", [x], [y], weights)
    return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())


def print_nearest(model: abreast.Model, requests: list[Request], query: str) -> None:
    """The last request is the query's."""

    def embed(request: Request) -> NDArray[np.float32]:
        mean: NDArray[np.float32] = model.run(request)["last_hidden_state"][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    with ThreadPoolExecutor(8) as pool:
        *embeddings, wanted = pool.map(embed, requests)
    similarities = np.stack(embeddings) @ wanted
    print(f"Embedded {len(embeddings)} sentences from 8 threads on {model.device}.\n")
    print(f"Query:   {query}")
    print(f"Nearest: {SENTENCES[similarities.argmax()]} (cosine {similarities.max():.2f})")


def requests_per_second(model: abreast.Model, requests: list[Request], threads: int, seconds: float) -> float:
    start = time.perf_counter()

    def client(first: int) -> int:
        count = 0
        while time.perf_counter() < start + seconds:
            model.run(requests[(first + count) % len(requests)])
            count += 1
        return count

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(client, range(threads))) / (time.perf_counter() - start)


def print_throughput(model: abreast.Model, requests: list[Request], seconds: float) -> None:
    requests_per_second(model, requests, 8, seconds / 2)  # warms up
    print("\nthreads  requests/s  speed-up")
    rates = []
    for threads in (1, 2, 4, 8, 16):
        rates.append(requests_per_second(model, requests, threads, seconds))
        print(f"{threads:7}  {rates[-1]:10,.0f}  {rates[-1] / rates[0]:7.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each row of the table")
    args = parser.parse_args()

    print(f"Fetching {REPOSITORY} (90 MB, once).", flush=True)
    try:
        model_path, tokenizer_path = fetch_minilm()
    except Exception as error:  # the hub's client raises many kinds
        print(f"MiniLM could not be fetched ({type(error).__name__}); this machine may be offline.")
        model = abreast.load(generated_model(), args.device)
        print(f"Running a generated model on {model.device} instead.")
        requests = [{"x0": x} for x in np.random.default_rng(1).random((16, 1, 512), np.float32)]
    else:
        model = abreast.load(model_path, args.device)
        requests = tokenize(tokenizer_path, [[text] for text in (*SENTENCES, args.query)])
        print_nearest(model, requests, args.query)
    print_throughput(model, requests, args.seconds)


if __name__ == "__main__":
    try:
        main()
    except abreast.Error as error:
        raise SystemExit(f"demo: {error}") from None
