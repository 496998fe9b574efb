"""Serves a sentence-transformers model as OpenAI's /v1/embeddings, and a cross-encoder as /v1/rerank.

There is no batching code here: each text is its own request, and Abreast merges those that wait together.
"""

import argparse
import asyncio
import json
from base64 import b64encode
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from tokenizers import Tokenizer

import abreast

MOST_TEXTS, MOST_CHARACTERS, MOST_QUERY_CHARACTERS, MOST_BYTES = 2048, 100_000, 10_000, 16 << 20

T = TypeVar("T")
Some = Annotated[list[T], Field(min_length=1, max_length=MOST_TEXTS, fail_fast=True)]
Text = Annotated[str, Field(min_length=1, max_length=MOST_CHARACTERS)]
Tokens = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1, fail_fast=True)]
Item = str | tuple[str, str] | list[int]
Array = NDArray[Any]


class EmbeddingRequest(BaseModel, strict=True):
    input: Text | Some[Text] | Tokens | Some[Tokens]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


class RerankRequest(BaseModel, strict=True):
    query: str = Field(min_length=1, max_length=MOST_QUERY_CHARACTERS)  # each document repeats it
    documents: Some[Text]
    top_n: int | None = Field(None, ge=1)


def fetch(source: str, *patterns: str) -> Path:
    return Path(source if Path(source).is_dir() else snapshot_download(source, allow_patterns=list(patterns)))


def truncate(owners: list[int | None], most: int) -> Array:
    """Which tokens to keep, given the text that each is from. The longer text of a pair is cut first.

    The tokenizer's own truncation also pairs up all that it cuts off, which can take gigabytes.
    """
    first, second = (np.array(owners, float) == text for text in (0, 1))
    room = most - owners.count(None)
    share = min(first.sum(), max(room - second.sum(), (room + (first.sum() > second.sum())) // 2))
    return np.flatnonzero(~(first & (first.cumsum() > share) | second & (second.cumsum() > room - share)))


class Encoder:
    """A transformer. The first source has its tokenizer and settings, and the last has its ONNX file."""

    def __init__(self, sources: list[str], device: str) -> None:
        self.name, self.folder = sources[0], fetch(sources[0], "*.json")
        files = fetch(sources[-1], "model.onnx*", "onnx/model.onnx*")
        self.model = abreast.load(next(files.glob("onnx/model.onnx"), files / "model.onnx"), device)
        self.output, self.shape = self.model.outputs[0].name, self.model.outputs[0].shape or ()
        self.tokenizer = Tokenizer.from_str((self.folder / "tokenizer.json").read_text("utf-8"))
        own = self.settings("sentence_bert_config.json", "config_sentence_transformers.json")
        self.config = self.settings("config.json", "tokenizer_config.json") | own
        if own.get("do_lower_case") or own.get("default_prompt_name"):
            raise ValueError(f"{self.name} lowers the case of its texts or adds a prompt, and this does not")
        if self.config.get("truncation_side", "right") != "right":
            raise ValueError(f"{self.name} keeps the end of a long text, and this keeps the start")
        self.most_tokens = own.get("max_seq_length") or min(
            self.config["model_max_length"], self.config["max_position_embeddings"]
        )
        self.tokenizer.no_padding()  # tokenizer.json has settings for these two that are not the model's
        self.tokenizer.no_truncation()
        self.marks, self.vocabulary = set(self.tokenizer.encode("").ids), self.tokenizer.get_vocab_size()

    def settings(self, *names: str) -> dict[str, Any]:
        files = [self.folder / name for name in names if (self.folder / name).exists()]
        return {key: value for file in files for key, value in json.loads(file.read_bytes()).items()}

    def tokenize(self, item: Item) -> dict[str, Array]:
        if not isinstance(item, list):
            (encoding,) = self.tokenizer.encode_batch([item])  # unlike `encode`, it releases the GIL
            kept = truncate(encoding.sequence_ids, self.most_tokens)
            ids, types = np.array(encoding.ids)[kept].tolist(), np.array(encoding.type_ids)[kept].tolist()
        elif len(item) > self.most_tokens:
            raise HTTPException(400, f"input: a token array may have {self.most_tokens} tokens at most")
        elif max(item) >= self.vocabulary or not self.marks <= {item[0], item[-1]}:
            # Some clients send the tokens of OpenAI's own models, whose embedding here would be nonsense.
            raise HTTPException(400, f"input: tokens must be those of {self.name}, with its special ones")
        else:
            ids, types = item, [0] * len(item)
        rows = {"input_ids": ids, "token_type_ids": types, "attention_mask": [1] * len(ids)}
        return {port.name: np.array([rows[port.name]]) for port in self.model.inputs}

    async def run(self, items: Sequence[Item], finish: Callable[[Array], T]) -> tuple[list[T], int]:
        """What `finish` makes of each item's first output, and the number of tokens in them all."""
        requests = await asyncio.to_thread(lambda: [self.tokenize(item) for item in items])

        async def one(request: dict[str, Array]) -> T:
            outputs = await self.model.submit(request, block=False)  # a full queue raises at once
            return finish(outputs[self.output][0])

        tasks = [asyncio.create_task(one(request)) for request in requests]
        try:
            return await asyncio.gather(*tasks), sum(request["input_ids"].size for request in requests)
        finally:
            for task in tasks:  # after one has failed, nobody wants the others
                task.cancel()


class Embedder(Encoder):
    def __init__(self, sources: list[str], device: str) -> None:
        super().__init__(sources, device)
        modules = json.loads((self.folder / "modules.json").read_bytes())
        steps = [module["type"].split(".")[-1] for module in modules]
        pooling = self.settings("1_Pooling/config.json")
        older = [key.split("_", 2)[2] for key, on in pooling.items() if on and "pooling_mode_" in key]
        mode = pooling.get("pooling_mode", "+".join(older))
        self.averages, self.normalizes = mode in ("mean", "mean_tokens"), steps[2:] == ["Normalize"]
        if len(steps) != 2 + self.normalizes or not (self.averages or mode in ("cls", "cls_token")):
            raise ValueError(f"{self.name} needs {steps} with pooling by {mode}, which this does not do")
        if len(self.shape) != 3:
            raise ValueError(f"the output {self.output} must have a vector for each token")
        self.dimensions = pooling.get("embedding_dimension") or pooling["word_embedding_dimension"]

    def pool(self, states: Array) -> Array:
        vector: Array = (states.mean(axis=0) if self.averages else states[0]).astype("<f4")
        return vector / np.linalg.norm(vector) if self.normalizes else vector


class Reranker(Encoder):
    def __init__(self, sources: list[str], device: str) -> None:
        super().__init__(sources, device)
        config = self.config.get("sentence_transformers", {}) | self.config
        activation = config.get("activation_fn") or config.get("sbert_ce_default_activation_function")
        self.activation = (activation or "Sigmoid").split(".")[-1]
        if self.activation not in ("Identity", "Sigmoid") or self.shape[1:] != (1,):
            raise ValueError(f"{self.name} must give one score for a pair, as it is or through a sigmoid")

    def score(self, logits: Array) -> float:
        return float(logits[0] if self.activation == "Identity" else np.exp(-np.logaddexp(0, -logits[0])))


def error_reply(_: Request, error: Exception) -> JSONResponse:
    status, message = 500, str(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        # Of the forms that `input` may take, the one that was meant got furthest. Its name is left out.
        fault = max(error.errors(), key=lambda e: (not e["type"].endswith("_type"), len(e["loc"])))
        place = [str(part) for part in fault["loc"] if str(part).replace("_", "").isalnum()]
        status, message = 400, f"{'.'.join(place)}: {fault['msg']}"
    elif isinstance(error, abreast.Error) and error.status == "exhausted":
        status = 503
    kind = "invalid_request_error" if status < 500 else "server_error"
    return JSONResponse({"error": {"message": message, "type": kind, "param": None, "code": None}}, status)


def create_app(embedder: Embedder, reranker: Reranker | None = None) -> FastAPI:
    app = FastAPI()
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MOST_BYTES)
    for kind in (HTTPException, RequestValidationError, abreast.Error):
        app.add_exception_handler(kind, error_reply)

    @app.post("/v1/embeddings")
    async def embeddings(body: EmbeddingRequest) -> dict[str, Any]:
        if body.dimensions not in (None, embedder.dimensions):
            raise HTTPException(400, f"dimensions: this model gives {embedder.dimensions}")

        def finish(states: Array) -> Any:
            vector = embedder.pool(states)
            return vector.tolist() if body.encoding_format == "float" else b64encode(vector.data).decode()

        is_one = isinstance(body.input, str) or isinstance(body.input[0], int)
        items: Any = [body.input] if is_one else body.input
        vectors, tokens = await embedder.run(items, finish)
        data = [{"object": "embedding", "index": i, "embedding": vector} for i, vector in enumerate(vectors)]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "model": embedder.name, "data": data, "usage": usage}

    @app.post("/v1/rerank")
    async def rerank(body: RerankRequest) -> dict[str, Any]:
        if reranker is None:
            raise HTTPException(404, "the service was started without --reranker")
        scores, tokens = await reranker.run([(body.query, text) for text in body.documents], reranker.score)
        best = sorted(range(len(scores)), key=lambda i: -scores[i])[: body.top_n]
        results = [{"index": i, "relevance_score": scores[i]} for i in best]
        return {"model": reranker.name, "results": results, "usage": {"total_tokens": tokens}}

    @app.get("/stats")
    async def stats() -> dict[str, Any]:
        return {"embedder": embedder.model.stats(), "reranker": reranker and reranker.model.stats()}

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    minilm = ["sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"]
    where = "a folder or a hub name, and then another for the ONNX file if the first has none"
    parser.add_argument("--embedder", nargs="+", default=minilm, metavar="SOURCE", help=where)
    parser.add_argument("--reranker", nargs="+", metavar="SOURCE", help=where)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    reranker = Reranker(args.reranker, args.device) if args.reranker else None
    uvicorn.run(create_app(Embedder(args.embedder, args.device), reranker), host=args.host, port=args.port)


if __name__ == "__main__":
    try:
        main()
    except (abreast.Error, OSError, ValueError) as error:
        raise SystemExit(f"embedding_service: {error}") from None
