"""Traces and profiles, from Python and from the command."""

import collections
import itertools
import json
import os
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pytest

import abreast
from gated_model import PATIENCE, GatedModel, row
from onnx_models import doubler, embedding, make_model, node, normal, transformer_block
from test_loops import counter, counting

FLOATS = (np.float32, ["batch", 4])
AWKWARD = b'a"b\\c\n\x1b[2J\xff\xed\xa0\x80\xc3\xa9'
NESTINGS = {("request", "queue"), ("batch", "launch")}
MENDED = 'a"b\\c??[2J????é'


def read_timeline(path):
    """The slices by category. Checks what viewers rely on, and gives each request its arrow's `target`."""
    events = json.loads(path.read_bytes().decode(), parse_float=Decimal)["traceEvents"]
    names = {(e["name"], e["tid"]): e["args"]["name"] for e in events if e["name"].endswith("_name")}
    tracks, slices = collections.defaultdict(list), collections.defaultdict(list)
    for event in (SimpleNamespace(**e) for e in events if e["ph"] == "X"):
        assert event.dur >= 0
        event.end, event.target = event.ts + event.dur, None
        event.process, event.track = names["process_name", event.pid], names["thread_name", event.tid]
        tracks[event.tid].append(event)
        slices[event.cat].append(event)
    for track in tracks.values():
        around = []
        for event in sorted(track, key=lambda e: (e.ts, -e.dur)):
            around = [outer for outer in around if outer.end > event.ts]
            assert all(event.end <= outer.end for outer in around), "slices on a track must nest"
            assert all((outer.cat, event.cat) in NESTINGS for outer in around)
            around.append(event)

    def outermost(point):
        return max((e for e in tracks[point["tid"]] if e.ts <= point["ts"] < e.end), key=lambda e: e.dur)

    starts, finishes = ({e["id"]: e for e in events if e["ph"] == phase} for phase in "sf")
    assert starts.keys() == finishes.keys()
    for key, start in starts.items():
        assert start["ts"] < finishes[key]["ts"]
        outermost(start).target = outermost(finishes[key])
    return slices


def test_a_trace_links_requests_to_their_batch_and_names_failures(tmp_path):
    with abreast.trace(tmp_path / "t.json"), GatedModel() as gated:
        merged = [gated.model.submit(row(value)) for value in (1, 2, -5)]
        assert gated.model.submit(row(3)).cancel()
        assert gated.model.submit(row(4), timeout=0).exception(PATIENCE).status == "timed out"
    assert [future.exception() is None for future in merged] == [True, True, False]

    slices = read_timeline(tmp_path / "t.json")
    requests = sorted(slices["request"], key=lambda e: e.ts)
    alone, together = slices["batch"]
    assert [(e.name, e.target) for e in requests] == [
        ("request", alone),
        ("request", together),
        ("request", together),
        ("batch function failed", together),
        ("cancelled", None),
        ("timed out", None),
    ]
    assert together.args == {"batch": 2, "requests": 3, "rows": 3}
    assert (together.process, together.track, requests[0].process) == (
        "device cpu",
        "lane 0",
        "model function",
    )
    waits = sorted(slices["queue"], key=lambda e: e.ts)
    assert [e.end for e in waits] == [e.target.ts if e.target else e.end for e in requests]


def test_the_command_traces_every_request(command, saved, device, tmp_path):
    flags = ["--threads", 6, "--iterations", 20, "--batching", "--trace", tmp_path / "t.json"]
    command("stress", saved(transformer_block(), "block.onnx"), "--device", device, *flags)
    slices = read_timeline(tmp_path / "t.json")
    assert len(slices["request"]) >= 2 * 6 * 20  # each alone, and then all at once
    assert {e.process for e in slices["request"]} == {"model block.onnx"}
    assert len({e.tid for e in slices["request"]}) <= 6
    assert all(e.target.args["batch"] == e.args["batch"] for e in slices["request"])
    sizes = collections.Counter(e.args["batch"] for e in slices["request"])
    assert sizes == {e.args["batch"]: e.args["requests"] for e in slices["batch"]}
    assert len(slices["launch"]) == len(slices["batch"])
    assert all(e.args["device_us"] > 0 for e in slices["launch"])


def test_names_stay_text_and_models_stay_apart(saved, tmp_path):
    names = [os.fsdecode(AWKWARD), "é" * 100, "twin", "twin"]
    models = [abreast.load(saved(doubler(), name), "cpu") for name in names]
    with abreast.trace(tmp_path / "t.json"):
        for model in models:
            model.run(row(1))
        models.clear()
    slices = read_timeline(tmp_path / "t.json")
    assert sorted(e.name for e in slices["batch"]) == [MENDED, "twin", "twin", "é" * 31 + "?"]
    assert len({e.pid for e in slices["request"]}) == 4


def test_a_trace_past_its_limit_warns_and_stays_whole(tmp_path):
    model = abreast.load(doubler(), "cpu")
    with pytest.warns(RuntimeWarning, match="lacks"), abreast.trace(tmp_path / "t.json", memory_limit=10000):
        for future in [model.submit(row(i)) for i in range(200)]:
            future.result(PATIENCE)
    requests = read_timeline(tmp_path / "t.json")["request"]
    assert 0 < len(requests) < 100 and all(e.target for e in requests)


def test_a_forked_child_leaves_the_block_without_writing(python, saved, tmp_path):
    script = """if True:
        import os, numpy, abreast
        model = abreast.load("model.onnx", "cpu")
        with abreast.trace("t.json"):
            child = os.fork()
            model.run({"x": numpy.ones((1 if child else 2, 4), "float32")})
            assert not child or os.wait()[1] == 0
        """
    saved(doubler())
    python("-c", script)
    assert [e.args["rows"] for e in read_timeline(tmp_path / "t.json")["request"]] == [1]


def test_a_bad_path_fails_before_the_work(command, saved, tmp_path):
    for path, cause in ((tmp_path / "no" / "t.json", "No such file"), ("/dev/full", "No space left")):
        result = command("bench", saved(doubler()), "--trace", path, status=1)
        assert f"cannot write the trace to {path}: {cause}" in result.stderr and not result.stdout
        with pytest.raises(abreast.Error, match=cause), abreast.trace(path):
            pytest.fail("the block was entered")


def test_a_failed_command_still_writes_its_trace(command, saved, tmp_path):
    np.save(tmp_path / "ids.npy", np.array([[99]]))
    flags = ["--input", f"ids={tmp_path}/ids.npy", "--output-dir", tmp_path, "--trace", tmp_path / "t.json"]
    command("run", saved(embedding()), *flags, status=1)
    assert [e.name for e in read_timeline(tmp_path / "t.json")["request"]] == ["invalid argument"]


def profile(command, *arguments):
    result = command("bench", *arguments, "--profile", "--json", "--seconds", 0.05)
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_profile_puts_the_time_where_the_work_is(command, saved, device):
    nodes = [
        node("MatMul", "x narrow", "a", name="widen"),
        node("Softmax", "a", "b", name="weigh"),
        node("MatMul", "b square", "c", name="heavy"),
        node("Relu", "c", "y", name="heavy"),
    ]
    weights = {"narrow": normal(4, 1024), "square": normal(1024, 1024)}
    path = saved(make_model(nodes, {"x": FLOATS}, {"y": (np.float32, ["batch", 1024])}, weights))
    steps = profile(command, path, "--device", device, "--cores", 1, "--shape", "x=64x4")
    assert [(step["node"], step["kind"], step["shapes"], step["runs"]) for step in steps] == [
        ("widen", "matmul", "64x4, 4x1024 -> float32 64x1024", 1),
        ("weigh", "softmax", "64x1024 -> float32 64x1024", 1),
        ("heavy", "matmul", "64x1024, 1024x1024 -> float32 64x1024", 1),
    ]
    total = sum(step["us"] for step in steps)
    assert [step["share"] for step in steps] == pytest.approx([s["us"] / total for s in steps], abs=1e-3)
    assert steps[2]["us"] > steps[0]["us"] > 0  # 256 times the arithmetic


def test_a_profile_covers_every_segment_and_keeps_names_as_text(command, saved):
    placeholder = "#" * len(AWKWARD)
    nodes = [
        node("NonZero", "x", "places", name="find"),
        node("Cast", "places", "reals", to=1),
        node("Softmax", "reals", "y", name=placeholder),
    ]
    content = make_model(nodes, {"x": FLOATS}, {"y": (np.float32, [2, "count"])})
    steps = profile(command, saved(content.replace(placeholder.encode(), AWKWARD)), "--device", "cpu")
    assert steps[0]["node"] == "find"
    assert (steps[-1]["node"], steps[-1]["shapes"]) == (MENDED, "2x4 -> float32 2x4")


def test_a_profile_prints_steps_and_kinds_after_any_timing_asked_for(command, saved, device):
    flags = ["--device", device, "--profile", "--clients", 2, "--seconds", 0.05]
    lines = command("bench", saved(transformer_block()), *flags).stdout.splitlines()
    assert lines[1].split()[0] == "2" and lines[2].split()[:5] == ["step", "us", "share", "runs", "kind"]
    steps = [line.split() for line in itertools.takewhile(bool, lines[3:])]
    *kinds, total = (line.split() for line in lines[4 + len(steps) :])
    times = [float(step[1]) for step in steps]
    assert times == sorted(times, reverse=True)
    assert {kind[3]: int(kind[2]) for kind in kinds} == collections.Counter(step[4] for step in steps)
    for parts in (times, [float(kind[0]) for kind in kinds]):
        assert sum(parts) == pytest.approx(float(total[1]), abs=0.1 * len(parts))


def test_a_profile_counts_a_loops_trips(command, saved, device, tmp_path):
    inputs = []
    for name, value in counting(7).items():
        np.save(tmp_path / f"{name}.npy", value)
        inputs += ["--input", f"{name}={tmp_path / name}.npy"]
    steps = profile(command, saved(counter()), "--device", device, *inputs)
    assert [step["runs"] for step in steps if step["kind"] == "reduce"] == [7]
