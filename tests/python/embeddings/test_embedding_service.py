"""examples/embedding_service.py, called by OpenAI's client and compared with sentence-transformers.

RERANKER names the folder of the cross-encoder's export, which `make test-embedding-service` makes.
"""

import asyncio
import base64
import http.client
import itertools
import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import openai
import pytest
import torch
from fastapi.testclient import TestClient
from sentence_transformers import CrossEncoder, SentenceTransformer

import abreast
import demo
import embedding_service as example

MINILM, CROSS_ENCODER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
PATIENCE = 120  # seconds
QUERY = "How do I bake bread?"
WORDS = " ".join(demo.SENTENCES * 20).split()
TEXTS = [
    *demo.SENTENCES,
    *(" ".join(WORDS[:count]) for count in (150, 300, 700)),  # past 128, 256 and 512 tokens
    *(" ", "  Spaces\tand\nlines ", "a\0b", "\0", "Ünïcödé 面包 🍞", "[SEP] inside [PAD]", "x" * 500),
]


def call(port, path, body=None):
    """The status and the reply. Unlike OpenAI's client, this can send what is not valid."""
    content = body if body is None or isinstance(body, bytes) else json.dumps(body)
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request(
            "GET" if body is None else "POST", path, content, {"Content-Type": "application/json"}
        )
        reply = connection.getresponse()
        is_json = reply.getheader("Content-Type") == "application/json"
        return reply.status, json.load(reply) if is_json else reply.read()


@pytest.fixture(scope="session")
def port(device, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--reranker", os.environ["RERANKER"], "--device", device, "--port", str(port)]
    log = tmp_path_factory.mktemp("service") / "log"
    with log.open("w") as file:
        server = subprocess.Popen([sys.executable, example.__file__, *options], stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + PATIENCE
        while "running on http://127.0.0.1:" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield port
        server.terminate()
        server.wait(PATIENCE)
    finally:
        server.kill()
    assert "Traceback" not in log.read_text() and "never retrieved" not in log.read_text(), log.read_text()


@pytest.fixture(scope="session")
def embed(port):
    direct = openai.DefaultHttpxClient(trust_env=False)  # whatever proxy the environment names
    url = f"http://127.0.0.1:{port}/v1"
    with openai.OpenAI(base_url=url, api_key="unused", max_retries=0, http_client=direct) as client:
        yield lambda given, **options: client.embeddings.create(model=MINILM, input=given, **options)


@pytest.fixture(scope="session")
def reference():
    return SentenceTransformer(MINILM, device="cpu")


def worst_error(vectors, wanted):
    vectors = np.array(vectors)
    assert vectors.shape == wanted.shape
    return (np.linalg.norm(vectors - wanted, axis=1) / np.linalg.norm(wanted, axis=1)).max()


def vectors_of(reply):
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    return [item.embedding for item in reply.data]


@pytest.mark.parametrize("form", ["default", "float", "base64"])
def test_embeddings_agree(embed, reference, form):
    reply = embed(TEXTS) if form == "default" else embed(TEXTS, encoding_format=form)
    vectors = vectors_of(reply)
    if form == "base64":  # the client decodes only what it asked for by itself
        vectors = [np.frombuffer(base64.b64decode(text), "<f4") for text in vectors]
    error = worst_error(vectors, reference.encode(TEXTS))
    print(f"\n{len(TEXTS)} embeddings, {form}: worst relative L2 error {error:.1e}")
    assert error < 1e-4
    tokens = sum(map(len, reference.tokenizer(TEXTS, truncation=True)["input_ids"]))
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.total_tokens) == (MINILM, tokens, tokens)


def test_every_form_of_input(embed, reference):
    texts = TEXTS[:2]
    tokens, wanted = reference.tokenizer(texts)["input_ids"], reference.encode(texts)
    for given, count in (texts[0], 1), (tokens[0], 1), (tokens, 2):
        assert worst_error(vectors_of(embed(given, dimensions=384)), wanted[:count]) < 1e-4


def test_the_limits_themselves_are_allowed(embed):
    assert len(embed(["a"] * example.MOST_TEXTS).data) == example.MOST_TEXTS
    assert embed("a " * (example.MOST_CHARACTERS // 2)).usage.total_tokens == 256


def test_concurrent_texts_of_different_lengths_merge(port, embed, reference):
    """No two texts are equally long, and each is a call of its own, so any batch of two shows it."""
    words = [word for word in WORDS if len(reference.tokenizer.tokenize(word)) == 1]
    texts = [" ".join(words[count : 2 * count]) for count in range(1, 65)]
    before = call(port, "/stats")[1]["embedder"]
    with ThreadPoolExecutor(32) as pool:
        replies = list(pool.map(embed, texts))
    after = call(port, "/stats")[1]["embedder"]
    requests, batches = (after[key] - before[key] for key in ("requests", "batches"))
    error = worst_error([vectors_of(reply)[0] for reply in replies], reference.encode(texts))
    print(f"\n{requests} texts from 32 callers ran in {batches} batches: worst relative L2 error {error:.1e}")
    assert len({reply.usage.total_tokens for reply in replies}) == len(texts) == requests
    assert batches < requests and after["unmerged_by_shape"] == before["unmerged_by_shape"]
    assert error < 1e-4


@pytest.mark.parametrize("query", [QUERY, " ".join(WORDS[50:450])], ids=["short", "long"])
def test_scores_agree(port, query):
    wanted = CrossEncoder(CROSS_ENCODER, device="cpu").predict([(query, text) for text in TEXTS])
    status, reply = call(port, "/v1/rerank", {"model": CROSS_ENCODER, "query": query, "documents": TEXTS})
    assert status == 200
    order, scores = ([result[key] for result in reply["results"]] for key in ("index", "relevance_score"))
    assert sorted(order) == list(range(len(TEXTS))) and scores == sorted(scores, reverse=True)
    error = np.abs(scores - wanted[order]).max()
    print(f"\n{len(scores)} scores from {scores[-1]:.1f} to {scores[0]:.1f}: worst difference {error:.1e}")
    assert error < 1e-4


def test_pairs_are_cut_as_the_cross_encoder_cuts_them():
    reranker = example.Reranker([os.environ["RERANKER"]], "cpu")
    tokenizer = CrossEncoder(CROSS_ENCODER, device="cpu").tokenizer
    for first, second in itertools.product([1, 100, 254, 255, 256, 409, 410, 508, 509, 510, 700], repeat=2):
        pair = "a " * first, "b " * second
        given = {name: row[0].tolist() for name, row in reranker.tokenize(pair).items()}
        assert given == dict(tokenizer(*pair, truncation="longest_first")), (first, second)


def test_the_longest_pairs_are_cheap(port):
    """Each comma is a token. With the tokenizer's own truncation, one such pair takes over 5 GB."""
    body = {"query": "," * example.MOST_QUERY_CHARACTERS, "documents": ["," * example.MOST_CHARACTERS]}
    start = time.monotonic()
    assert call(port, "/v1/rerank", body)[1]["usage"]["total_tokens"] == 512
    assert time.monotonic() - start < 3


@pytest.mark.parametrize(("top_n", "count"), [(2, 2), (100, 5), (None, 5)])
def test_top_n_keeps_the_best(port, top_n, count):
    body = {"query": QUERY, "documents": TEXTS[:5]}
    every, best = (call(port, "/v1/rerank", body | more)[1]["results"] for more in ({}, {"top_n": top_n}))
    assert [result["index"] for result in best] == [result["index"] for result in every[:count]]


BAD_EMBEDDINGS = [
    ({}, "input: Field required"),
    ({"input": None}, "valid string"),
    ({"input": ""}, "at least 1 character"),
    ({"input": []}, "at least 1 item"),
    ({"input": [[]]}, "input.0: List should have at least 1 item"),
    ({"input": ["a", ""]}, "input.1: String should have at least 1 character"),
    ({"input": ["a", 1]}, "valid string"),
    ({"input": "\ud800"}, "unicode"),
    ({"input": ["a", "b\udfff"]}, "unicode"),
    ({"input": ["a"] * (example.MOST_TEXTS + 1)}, "at most 2048 items"),
    ({"input": "a" * (example.MOST_CHARACTERS + 1)}, "at most 100000 characters"),
    ({"input": [101, -1, 102]}, "greater than or equal to 0"),
    ({"input": [101, 30522, 102]}, "tokens must be those of"),
    ({"input": [101, 2**70, 102]}, "tokens must be those of"),
    ({"input": [[9906, 1917]]}, "tokens must be those of"),
    ({"input": [101, *[2000] * 255, 102]}, "256 tokens at most"),
    ({"input": "a", "dimensions": 128}, "gives 384"),
    ({"input": "a", "encoding_format": "int8"}, "encoding_format"),
    (b'{"input": ', "JSON"),
    (b'{"input": "\xff"}', "parsing"),
    (b"[" * 100_000, "parsing"),
]
BAD_RERANKS = [
    ({"query": "", "documents": ["a"]}, "query"),
    ({"query": "\ud800", "documents": ["a"]}, "unicode"),
    ({"query": "a" * (example.MOST_QUERY_CHARACTERS + 1), "documents": ["a"]}, "at most 10000 characters"),
    ({"query": "a", "documents": []}, "documents"),
    ({"query": "a", "documents": ["\ud800"]}, "unicode"),
    ({"query": "a", "documents": ["a"], "top_n": 0}, "top_n"),
]
BAD = [("embeddings", *case) for case in BAD_EMBEDDINGS] + [("rerank", *case) for case in BAD_RERANKS]


@pytest.mark.parametrize(("route", "body", "cause"), BAD, ids=[cause for *_, cause in BAD])
def test_a_bad_request_is_told_why(port, route, body, cause):
    status, reply = call(port, f"/v1/{route}", body)
    assert (status, reply["error"]["type"]) == (400, "invalid_request_error")
    assert cause in reply["error"]["message"]


def test_the_client_understands_errors(embed):
    with pytest.raises(openai.BadRequestError) as caught:
        embed("")
    assert caught.value.type == "invalid_request_error"
    with pytest.raises(openai.APIStatusError) as caught:
        embed(["a" * example.MOST_CHARACTERS] * (example.MOST_BYTES // example.MOST_CHARACTERS + 1))
    assert caught.value.status_code == 413


def test_others_are_answered_while_long_texts_are_tokenised(port, embed):
    text, waits = " ".join(WORDS * 20)[: example.MOST_CHARACTERS], []
    with ThreadPoolExecutor(1) as pool:
        began, long_call = time.monotonic(), pool.submit(embed, [text] * 100)
        while not long_call.done():
            start = time.monotonic()
            assert call(port, "/stats")[0] == 200
            waits.append(time.monotonic() - start)
            time.sleep(0.01)
    took = time.monotonic() - began
    print(f"\nDuring a call of {took:.1f} s with 10 MB of text, others waited {max(waits):.2f} s at most")
    assert len(long_call.result().data) == 100 and max(waits) < took / 4


def test_a_full_queue_gives_503_and_cancels_the_other_texts(minilm):
    """The model is a function that waits for the test, so the queue stays as it is filled."""
    embedder = example.Embedder([MINILM, demo.REPOSITORY], "cpu")
    entered, released, seen = threading.Event(), threading.Event(), set()

    def wait(batch):
        entered.set()
        released.wait(PATIENCE)
        seen.update(batch["input_ids"].ravel().tolist())
        return {embedder.output: np.ones((*batch["input_ids"].shape, 384), np.float32)}

    ids = abreast.Port("input_ids", "int64", ("n", "length"))
    states = abreast.Port(embedder.output, "float32", ("n", "length", 384))
    model = embedder.model = abreast.from_function(wait, inputs=[ids], outputs=[states])
    with model, TestClient(example.create_app(embedder)) as client:
        try:
            fillers = [model.submit({"input_ids": [[0]]})]
            assert entered.wait(PATIENCE)
            fillers += [model.submit({"input_ids": [[0]]}, block=False) for _ in range(4000)]
            reply = client.post("/v1/embeddings", json={"input": ["a"] * 200})
        finally:
            released.set()
        assert (reply.status_code, reply.json()["error"]["type"]) == (503, "server_error")
        for filler in fillers:
            filler.result(PATIENCE)
        assert client.post("/v1/embeddings", json={"input": [101, 7, 102]}).status_code == 200
    assert seen == {0, 101, 7, 102} and 90 < model.stats()["failures"] < 100


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def folder(reference, minilm, tmp_path):
    """MiniLM as the installed sentence-transformers saves it, with the ONNX file beside it."""
    reference.save(str(tmp_path), create_model_card=False)
    (tmp_path / "model.onnx").symlink_to(minilm[0])
    return tmp_path


def test_another_models_settings_are_followed(folder):
    edit(folder / "1_Pooling/config.json", pooling_mode="cls")
    edit(folder / "tokenizer_config.json", model_max_length=12)
    (folder / "modules.json").write_text(json.dumps(json.loads((folder / "modules.json").read_text())[:2]))
    with TestClient(example.create_app(example.Embedder([str(folder)], "cpu"))) as client:
        data = client.post("/v1/embeddings", json={"input": TEXTS}).json()["data"]
        assert client.post("/v1/rerank", json={"query": "a", "documents": ["b"]}).status_code == 404
    wanted = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    assert np.linalg.norm(wanted[0]) > 2 and worst_error([item["embedding"] for item in data], wanted) < 1e-4


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "max"}, "pooling by max"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "pooling by"),
        ("config_sentence_transformers.json", {"default_prompt_name": "query"}, "prompt"),
        ("sentence_bert_config.json", {"do_lower_case": True}, "case"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "end of a long text"),
    ],
)
def test_settings_that_are_not_followed_are_refused(folder, file, changes, cause):
    edit(folder / file, **changes)
    with pytest.raises(ValueError, match=cause):
        example.Embedder([str(folder)], "cpu")


def test_a_further_module_is_refused(folder):
    modules = json.loads((folder / "modules.json").read_text())
    modules.insert(2, {"type": "sentence_transformers.models.Dense"})
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(ValueError, match="Dense"):
        example.Embedder([str(folder)], "cpu")


def test_a_model_that_does_not_say_how_it_pools_is_refused():
    with pytest.raises(FileNotFoundError, match=r"modules\.json"):
        example.Embedder([demo.REPOSITORY], "cpu")


def test_a_cross_encoder_with_a_sigmoid(tmp_path):
    model = CrossEncoder(CROSS_ENCODER, device="cpu", activation_fn=torch.nn.Sigmoid())
    model.save(str(tmp_path), create_model_card=False)
    reranker = example.Reranker([str(tmp_path), os.environ["RERANKER"]], "cpu")
    pairs = [(QUERY, text) for text in demo.SENTENCES]
    scores, _ = asyncio.run(reranker.run(pairs, reranker.score))
    np.testing.assert_allclose(scores, model.predict(pairs), rtol=1e-3)
    assert all(0 < score < 1 for score in scores)


def test_a_file_of_the_other_kind_is_refused():
    with pytest.raises(ValueError, match="a vector for each token"):
        example.Embedder([MINILM, os.environ["RERANKER"]], "cpu")
    with pytest.raises(ValueError, match="one score for a pair"):
        example.Reranker([demo.REPOSITORY], "cpu")
