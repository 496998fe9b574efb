"""Triton's sequences, which are states."""

import json
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import abreast
from onnx_models import make_model, node, normal
from served import Server, eventually, head, put, receive, row, scaler

triton = pytest.importorskip("tritonclient.http")


def accumulator(factor=1, names=("state", "new_state")):
    """y is `factor` times the sum of all x so far."""
    before, after = names
    port = (np.float32, ["batch", 4])
    nodes = [node("Add", [before, "x"], [after]), node("Mul", [after, "factor"], "y")]
    return make_model(
        nodes, {"x": port, before: port}, {after: port, "y": port}, {"factor": np.float32(factor)}
    )


@pytest.fixture
def models(tmp_path):
    put(tmp_path / "sum/1/model.onnx", accumulator())
    return tmp_path


@pytest.fixture
def serve(command, models):
    return lambda *more: Server(command, models, "--device", "cpu", "--allow-loading", *more, token="s3cret")


def step(server, sequence, value, start=False, end=False, model="sum", **more):
    parameters = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
    return server.infer(model, row(value, parameters=parameters, **more))


def test_sequences_are_kept_apart_by_id_and_model(serve, models):
    put(models / "other/1/model.onnx", accumulator())
    ids = [1, 2**63 - 1, 2**63, 2**64 - 1, "a", "é\n" + "x" * 125]
    keys = [(sequence, model) for sequence in ids for model in ("sum", "other")]
    with serve() as server:
        for turn in (1, 2, 3):
            for value, (sequence, model) in enumerate(keys):
                assert step(server, sequence, value, turn == 1, turn == 3, model).data() == [turn * value] * 4
            assert server.metric("sequences") == (len(keys) if turn < 3 else 0)
        step(server, 2**64 - 1, 1).assert_error(400, f"the sequence '{2**64 - 1}' has not started")


def test_a_start_begins_anew_and_a_failed_step_changes_nothing(serve):
    with serve() as server:
        step(server, 1, "text", start=True).assert_error(400, "element 0")
        assert server.metric("sequences") == 0
        assert [step(server, 1, value, start=True).data()[0] for value in (5, 1)] == [5, 1]
        step(server, 1, "text", end=True).assert_error(400, "element 0")
        step(server, 1, 1, start=True, inputs=[]).assert_error(400, "missing input 'x'")
        step(server, 1, 1, outputs=[{"name": "new_state"}]).assert_error(400, "stays in the server")
        step(server, 1, 1, inputs=[]).assert_error(400, "missing input 'x'")
        assert step(server, 1, 2).data() == [3] * 4
        assert step(server, 2, 7, start=True, end=True).data() == [7] * 4 and server.metric("sequences") == 1


def test_a_step_whose_reply_is_lost_ends_its_sequence(serve, models):
    """Otherwise the client would send it again, and have it counted twice."""
    put(models / "sum/config.pbtxt", 'output { name: "y" dims: [8] reshape { shape: [2, 4] } }')
    with serve() as server:
        x = {"name": "x", "datatype": "FP32", "shape": [2, 4], "data": [1] * 8}
        assert step(server, 1, 0, start=True, inputs=[x]).status == 200
        state = {"name": "state", "datatype": "FP32", "shape": [1, 4], "data": [0] * 4}
        step(server, 1, 0, inputs=[*json.loads(row(1))["inputs"], state]).assert_error(500, "'reshape'")
        step(server, 1, 0, inputs=[x]).assert_error(400, "has ended")


def test_their_number_and_idle_time_are_limited(serve, models):
    put(models / "brief/1/model.onnx", accumulator())
    put(models / "brief/config.pbtxt", "sequence_batching { max_sequence_idle_microseconds: 1000 }")
    with serve("--max-sequences", 2) as server:
        assert [step(server, sequence, 1, start=True).status for sequence in (1, 2, 2)] == [200] * 3
        step(server, 3, 1, start=True).assert_error(503, "--max-sequences")
        assert step(server, 2, 1, end=True).status == step(server, 3, 1, True, model="brief").status == 200
        server.await_metric("sequences", 1)
        step(server, 3, 1, model="brief").assert_error(400, "idle for too long")
        assert step(server, 1, 1).data() == [2] * 4
    with serve("--sequence-timeout", 1) as server:
        assert step(server, 1, 1, start=True).status == 200
        server.await_metric("sequences", 0)


def test_a_sequence_stays_with_its_model_through_a_reload(serve, models):
    with serve() as server:
        assert step(server, 1, 1, start=True).data() == [1] * 4
        put(models / "sum/2/model.onnx", accumulator(10, ("h", "hn")))
        assert server.order("sum").status == 200
        old, new = step(server, 1, 1), step(server, 2, 1, start=True)
        assert [(reply.json()["model_version"], reply.data()[0]) for reply in (old, new)] == [
            ("1", 2),
            ("2", 10),
        ]
        step(server, 1, 1, model="sum/versions/2").assert_error(400, "began on version 1")
        assert server.metric("model_versions", state="replaced") == 1
        step(server, 3, 1, start=True, model="sum/versions/1").assert_error(404, "its latest is 2")
        assert step(server, 1, 1, end=True, model="sum/versions/1").data() == [3] * 4
        server.await_metric("model_versions", 1)
        assert server.order("sum", "unload").status == 200 and server.metric("sequences") == 0
        server.await_metric("model_versions", 0)


def test_a_config_or_an_option_names_the_state(serve, models):
    for name in ("configured", "flagged"):
        put(models / name / "1/model.onnx", accumulator(names=("a", "b")))
    state = 'input_name: "a" output_name: "b" dims: [4] initial_state { zero_data: true }'
    put(models / "configured/config.pbtxt", f"sequence_batching {{ direct {{}} state [{{ {state} }}] }}")
    with serve("--for", "flagged", "--carry", "b=a") as server:
        for name in ("configured", "flagged"):
            assert [step(server, 1, 2, start, model=name).data()[0] for start in (True, False)] == [2, 4]


def test_an_initial_state_gives_a_growing_one_its_first_size(serve, models):
    ports = [
        {name: (np.float32, ["batch", size]) for name, size in sizes}
        for sizes in ([("x", 4), ("past", "seen")], [("present", "total"), ("y", "total")])
    ]
    nodes = [node("Concat", "past x", "present", axis=1), node("Neg", "present", "y")]
    put(models / "sum/1/model.onnx", make_model(nodes, *ports))
    state = 'input_name: "past" output_name: "present" dims: [-1] initial_state { dims: [2] zero_data: true }'
    put(models / "sum/config.pbtxt", f"max_batch_size: 8 sequence_batching {{ state {{ {state} }} }}")
    with serve() as server:
        assert step(server, 1, 1, start=True).data() == [0] * 2 + [-1] * 4
        assert step(server, 1, 2).data() == [0] * 2 + [-1] * 4 + [-2] * 4


def test_a_model_with_no_state_takes_steps_as_ordinary_requests(serve, models):
    put(models / "sum/1/model.onnx", scaler(2))
    with serve() as server:
        assert [step(server, 1, 1, start).data()[0] for start in (False, True, False)] == [2] * 3
        assert server.metric("sequences") == 0


def test_a_start_that_an_unload_overtakes_leaves_no_sequence(serve):
    body = row(1, parameters={"sequence_id": 1, "sequence_start": True})
    with serve() as server:
        lines = f"Content-Length: {len(body)}", "Authorization: Bearer s3cret", "Expect: 100-continue"
        begun = server.send(head("/v2/models/sum/infer", *lines))
        assert b" 100 " in begun.recv(100)
        assert server.order("sum", "unload").status == server.order("sum").status == 200
        begun.sendall(body)
        assert receive(begun).status == 200
        step(server, 1, 1).assert_error(400, "has ended")


def test_starts_ends_reloads_and_expiry_all_at_once(serve, models):
    """Clients share ids, so the only wrong answer is one that no count of steps explains."""
    put(models / "sum/config.pbtxt", "sequence_batching { max_sequence_idle_microseconds: 1 }")

    def pester(seed):
        random, answered = np.random.default_rng(seed), 0
        for _ in range(60):
            start, end = (random.random(2) < 0.3).tolist()
            reply = step(server, int(random.integers(1, 4)), 1, start, end)
            assert b"has not started" in reply.body or 1 <= reply.data()[0] <= 480
            answered += reply.status == 200
        return answered

    with serve() as server, ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(pester, seed) for seed in range(8)]
        eventually(lambda: server.order("sum").status != 200 or all(client.done() for client in clients))
        assert (
            min(client.result() for client in clients) > 0 == server.metric("loads_total", outcome="failed")
        )
        server.await_metric("sequences", 0)
        server.await_metric("model_versions", 1)


def test_tritons_client_streams_silero_with_the_answers_of_a_lone_run(command):
    package = find_spec("silero_vad") or pytest.skip("needs silero_vad, as `make test-states` has it")
    path = Path(package.origin).parent / "data" / "silero_vad.onnx"
    rate, model = np.array(16000), abreast.load(path, "cpu")
    tone = np.sin(np.arange(576) / 10, dtype=np.float32)
    streams = [normal(20 + 5 * seed, 1, 576, seed=seed) / 20 + tone * (seed / 16) for seed in range(8)]

    def alone(chunks):
        state = np.zeros((2, 1, 128), np.float32)
        for chunk in chunks:
            outputs = model.run({"input": chunk, "sr": rate, "state": state})
            state = outputs["stateN"]
            yield outputs["output"].item()

    def served(number):
        with triton.InferenceServerClient(server.url) as client:
            for turn, chunk in enumerate(streams[number]):
                audio = triton.InferInput("input", chunk.shape, "FP32").set_data_from_numpy(chunk)
                sr = triton.InferInput("sr", [], "INT64").set_data_from_numpy(rate)
                ends = turn == len(streams[number]) - 1
                yield (
                    client.infer(
                        "vad",
                        [audio, sr],
                        sequence_id=number + 1,
                        sequence_start=turn == 0,
                        sequence_end=ends,
                    )
                    .as_numpy("output")
                    .item()
                )

    with Server(command, f"vad={path}", "--device", "cpu") as server, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda number: list(served(number)), range(8)))
        assert server.metric("sequences") == 0
    assert answers == [list(alone(chunks)) for chunks in streams] and len(set(answers[7])) > 40
