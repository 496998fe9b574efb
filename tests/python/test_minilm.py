"""The real MiniLM, on real sentences. Skipped where it cannot be fetched."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import abreast
import demo
from merging import report_line
from onnx_models import assert_agrees, reference, relative_error, slow_request


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-4), ("float16", 1e-2)])
def test_a_ragged_batch_agrees_with_onnx_runtime(minilm, device, dtype, tolerance):
    path, tokenizer = minilm
    (request,) = demo.tokenize(tokenizer, [demo.SENTENCES[:7]])
    assert len(set(request["attention_mask"].sum(axis=1))) > 1
    assert_agrees(path, request, device, tolerance, dtype=dtype)


def test_float8_keeps_the_embeddings(minilm, device):
    path, tokenizer = minilm
    model = abreast.load(path, device, dtype="float8")
    if "products  float8" not in model.report:
        pytest.skip("this device does not multiply in FP8")
    (request,) = demo.tokenize(tokenizer, [demo.SENTENCES])
    mask = request["attention_mask"][..., None]
    got, wanted = (
        (outputs["last_hidden_state"] * mask).sum(1)
        for outputs in (model.run(request), reference(path, request))
    )
    cosines = (got * wanted).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(wanted, axis=1)
    assert 0.99 < cosines.min() < 0.9999  # float16 would be closer


def test_eight_threads_agree_with_onnx_runtime(minilm, device):
    path, tokenizer = minilm
    *requests, together = demo.tokenize(tokenizer, [[text] for text in demo.SENTENCES] + [demo.SENTENCES])
    model = abreast.load(path, device)
    assert report_line(model, "packing").startswith("yes")
    with ThreadPoolExecutor(8) as pool:
        results = [outputs["last_hidden_state"][0] for outputs in pool.map(model.run, requests)]
    assert [len(got) for got in results] == together["attention_mask"].sum(axis=1).tolist()
    for got, padded in zip(results, reference(path, together)["last_hidden_state"], strict=True):
        assert relative_error(got, padded[: len(got)]) < 1e-4


def test_a_token_id_past_the_vocabulary_is_refused(minilm, device):
    model = abreast.load(minilm[0], device)
    rest = {"attention_mask": [[1, 1]], "token_type_ids": [[0, 0]]}
    with pytest.raises(abreast.Error, match=r"out of range.*30522"):
        model.run({"input_ids": [[101, 30522]], **rest})
    assert model.run({"input_ids": [[101, 30521]], **rest})["last_hidden_state"].shape == (1, 2, 384)


def test_stress_passes(minilm, device, command):
    is_fast = len(slow_request(device)["x"]) > 256  # neither the CPU, nor a driver that computes on it
    iterations = 500 if is_fast else 5 if device == "cpu" else 1
    assert "PASSED" in command("stress", minilm[0], "--device", device, "--iterations", iterations).stdout
