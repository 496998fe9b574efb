"""examples/ray_embed.py, on a Ray cluster of the test's own that stays on loopback."""

import os
import signal
import site
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

import demo
from onnx_models import reference

ROWS, BATCH = 1024, 32
PATIENCE = 280  # seconds


@pytest.fixture
def ray(minilm, monkeypatch):
    with tempfile.TemporaryDirectory() as home:  # a short path, since it will hold sockets
        # Without this file, Ray asks the clouds' metadata addresses where it is, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        monkeypatch.setenv("PYTHONUSERBASE", site.getuserbase())
        monkeypatch.setenv("HOME", home)
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this means loopback
        import ray

        options = {"include_dashboard": False, "object_store_memory": 400 << 20, "_temp_dir": home}
        context = ray.init("local", num_cpus=3, num_gpus=0, **options)
        try:
            address = context.address_info["gcs_address"]
            assert address.startswith("127.0.0.1:")
            monkeypatch.setenv("RAY_ADDRESS", address)
            yield ray
        finally:
            ray.shutdown()


def text_of(row):
    """Every text differs from its neighbours, in words and in length."""
    special = {5: None, 6: "", 7: "word " * 1000}
    return special.get(row, " ".join([demo.SENTENCES[row % len(demo.SENTENCES)]] * (4 + row % 2)))


def embedders(ray):
    return [actor for actor in ray._private.state.actors().values() if "Embedder" in actor["ActorClassName"]]


def test_no_row_is_lost_when_a_worker_is_killed_midway(ray, minilm, tmp_path):
    source, target, ids = tmp_path / "source", tmp_path / "target", range(ROWS)
    table = pa.table({"id": ids, "body": [text_of(row) for row in ids]})
    pq.write_to_dataset(table, source, max_rows_per_file=ROWS // 2, row_group_size=ROWS // 2)
    options = ["--column=body", "--actors=2", f"--batch-size={BATCH}", "--files", *minilm]
    job = subprocess.Popen(
        [sys.executable, Path(demo.__file__).with_name("ray_embed.py"), source, target, *options]
    )
    try:
        deadline = time.monotonic() + PATIENCE
        while not any(target.glob("*.parquet")):
            assert job.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        victims = [actor["Pid"] for actor in embedders(ray) if actor["State"] == "ALIVE"]
        os.kill(victims[0], signal.SIGKILL)
        written_by_then = len(list(target.glob("*.parquet")))
        assert job.wait(PATIENCE) == 0
    finally:
        job.kill()
    assert written_by_then < len(list(target.glob("*.parquet")))
    assert sorted(int(actor["NumRestarts"]) for actor in embedders(ray)) == [0, 1]

    result = pq.read_table(target).sort_by("id")
    assert result.select(["id", "body"]).to_pydict() == table.to_pydict()
    wanted = expected_embeddings(minilm, set(table["body"].to_pylist()) - {None})
    for row in result.to_pylist():
        if row["body"] is None:
            assert row["embedding"] is None
        else:
            np.testing.assert_allclose(row["embedding"], wanted[row["body"]], atol=1e-5)


def expected_embeddings(minilm, texts):
    """By ONNX Runtime, in one padded batch."""
    texts = sorted(texts)
    cut = [" ".join(text.split()[:254]) for text in texts]  # two more tokens begin and end each
    tokenizer = Tokenizer.from_file(minilm[1])
    tokenizer.no_truncation()
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(cut)
    ids, mask = np.array([row.ids for row in rows]), np.array([row.attention_mask for row in rows])
    request = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    sums = (reference(minilm[0], request)["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return dict(zip(texts, sums / np.linalg.norm(sums, axis=1, keepdims=True), strict=True))
