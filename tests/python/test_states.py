"""States from Python: their names, their inputs and outputs, and their lives."""

import asyncio
import copy
import gc
import pickle
import threading

import numpy as np
import pytest

import abreast
from merging import report_line
from onnx_models import doubler, make_model, node, reference, relative_error

HEADS, WIDTH = 2, 16
PASTS = {"past_key_values.0.key": "present.0.key", "past_key_values.0.value": "present.0.value"}


def counter(given="state", kept="stateN"):
    """The state doubles and gains x, so it tells the order of the steps. y is the new state, and z is -x."""
    row = (np.float32, ["batch", 2])
    nodes = [
        node("Sum", [given, given, "x"], [kept]),
        node("Identity", [kept], "y"),
        node("Neg", "x", "z"),
    ]
    return make_model(nodes, {"x": row, given: row}, {"y": row, kept: row, "z": row})


def x(value):
    return {"x": np.full((1, 2), value, np.float32)}


def attender():
    """One attention with a KV cache. Each token sees all the keys."""
    nodes = [
        node("Transpose", "x", "q", perm=[0, 2, 1, 3]),
        node("Tanh", "q", "v"),
        node("Concat", "past_key_values.0.key q", "present.0.key", axis=2),
        node("Concat", "past_key_values.0.value v", "present.0.value", axis=2),
        node("Transpose", "present.0.key", "keys", perm=[0, 1, 3, 2]),
        node("MatMul", "q keys", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights present.0.value", "attended"),
        node("Transpose", "attended", "y", perm=[0, 2, 1, 3]),
    ]
    by_token = (np.float32, ["batch", "sequence", HEADS, WIDTH])
    pasts = dict.fromkeys(PASTS, (np.float32, ["batch", HEADS, "past", WIDTH]))
    presents = dict.fromkeys(PASTS.values(), (np.float32, ["batch", HEADS, "total", WIDTH]))
    return make_model(nodes, {"x": by_token} | pasts, {"y": by_token} | presents)


def tokens(count):
    return {"x": np.random.default_rng(count).normal(size=(1, count, HEADS, WIDTH)).astype(np.float32)}


def test_a_state_starts_as_zeros_and_keeps_its_outputs(device):
    model = abreast.load(counter(), device)
    with model.new_state() as state:
        assert state.read() == {}
        assert list(model.run(x(1), state=state)) == ["y", "z"]
        assert model.submit(x(3), state=state).result()["y"].tolist() == [[5, 5]]
        assert model.run({"x": [[1, 2]]}, state=state)["y"].tolist() == [[11, 12]]  # these need converting
        assert {name: array.tolist() for name, array in state.read().items()} == {"state": [[11, 12]]}
        assert state.length == 0


@pytest.mark.parametrize(
    ("given", "kept"),
    [("h", "hn"), ("c0", "cn"), ("state_in", "state_out"), ("cache", "new_cache"), ("past_0", "present_0")],
)
def test_usual_names_make_a_pair(given, kept):
    assert report_line(abreast.load(counter(given, kept), "cpu"), "state") == given


def test_carry_names_any_other_pair_and_is_pickled(device, saved):
    path = saved(counter("audio_in", "audio_out"))
    with pytest.raises(abreast.Error, match="carries no state"):
        abreast.load(path, device).new_state()
    model = pickle.loads(pickle.dumps(abreast.load(path, device, carry={"audio_out": "audio_in"})))
    state = model.new_state()
    assert [model.run(x(1), state=state)["y"][0, 0] for _ in range(3)] == [1, 3, 7]


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        (["stateN"], "must be a dict"),
        ({"stateN": 1}, "not a valid name"),
        ({"nothing": "state"}, "nothing"),
        ({"y": "nothing"}, "nothing"),
        ({"y": "state", "z": "state"}, "named twice"),
    ],
)
def test_a_wrong_carry_is_refused(carry, message):
    with pytest.raises(abreast.Error, match=message):
        abreast.load(counter(), "cpu", carry=carry)


def test_a_given_input_replaces_what_the_state_held(device):
    model = abreast.load(counter(), device)
    state = model.new_state()
    model.run(x(1), state=state)
    assert model.run(x(1) | {"state": np.float32([[10, 20]])}, state=state)["y"].tolist() == [[21, 41]]


def test_a_merged_files_flag_says_whether_there_is_a_past(device):
    row, flag = (np.float32, ["batch", 2]), (np.bool_, [1])
    nodes = [node("Concat", "past x", "present", axis=1), node("Not", "use_cache_branch", "is_first")]
    inputs = {"x": row, "past": (np.float32, ["batch", "length"]), "use_cache_branch": flag}
    outputs = {"is_first": flag, "present": (np.float32, ["batch", "total"])}
    model = abreast.load(make_model(nodes, inputs, outputs), device)
    state = model.new_state()
    empty, full = ({"past": np.ones((1, length), np.float32)} for length in (0, 3))
    firsts = [model.run(x(1) | given, state=state)["is_first"][0] for given in ({}, {}, empty, {}, full)]
    assert firsts == [True, False, True, False, False]


def test_a_refused_step_names_its_fault_and_changes_nothing(device):
    model = abreast.load(counter(), device)
    state = model.new_state()
    model.run(x(1), state=state)
    for inputs, message in [
        ({}, "missing input 'x'"),
        (x(1) | {"w": x(1)["x"]}, "unknown input 'w'"),
        ({"x": np.ones((3, 2), np.float32)}, "does not suit its state"),
    ]:
        for call in (model.run, model.submit):
            with pytest.raises(abreast.Error, match=message):
                call(inputs, state=state)
    with pytest.raises(abreast.Error, match=r"must be an abreast\.State"):
        model.run(x(1), state={})
    with pytest.raises(abreast.Error, match="carries none"):
        abreast.load(doubler(shape=["batch", 2]), device).run(x(1), state=state)
    assert model.run(x(1), state=state)["y"].tolist() == [[3, 3]]


def test_chosen_outputs_still_advance_the_state(device):
    model = abreast.load(counter(), device)
    state = model.new_state()
    assert list(model.run(x(1), outputs=["z"], state=state)) == ["z"]
    assert list(model.submit(x(1), outputs=["z"], state=state).result()) == ["z"]
    assert state.read()["state"].tolist() == [[3, 3]]
    with pytest.raises(abreast.Error, match="the state keeps output 'stateN'"):
        model.run(x(1), outputs=["stateN"], state=state)


def test_steps_take_and_give_tensors_on_the_device(device):
    model = abreast.load(counter(), device)
    state = model.new_state()
    first = model.run(x(1), state=state, on_device=True)
    second = model.submit({"x": first["y"]}, state=state).result()
    assert list(second) == ["y", "z"]
    assert isinstance(second["y"], abreast.Tensor)
    assert np.asarray(second["y"]).tolist() == [[3, 3]]


def test_awaited_steps_run_in_the_order_of_their_submission(device):
    model = abreast.load(counter(), device)
    bits = [1, 0, 1, 1, 0, 0, 1, 0, 1, 1, 1, 0]

    async def submit_all():
        with model.new_state() as state:  # it is closed while its steps still wait
            futures = [model.submit(x(bit), state=state) for bit in bits]
        return [(await future)["y"][0, 0] for future in futures]

    assert asyncio.run(submit_all()) == [int("".join(map(str, bits[:n])), 2) for n in range(1, 13)]


def test_copies_go_their_own_ways_and_reset_starts_again(device):
    model = abreast.load(counter(), device)
    state = model.new_state()
    model.run(x(1), state=state)
    copies = [state.copy(), copy.copy(state), copy.deepcopy(state)]
    state.reset()
    assert [model.run(x(n), state=each)["y"][0, 0] for n, each in enumerate([state, *copies])] == [0, 3, 4, 5]
    with pytest.raises(TypeError, match=r"state\.read\(\)"):
        pickle.dumps(state)


def test_a_closed_state_refuses_all_use():
    model = abreast.load(counter(), "cpu")
    with model.new_state() as state:
        assert repr(state) == "<abreast.State of length 0>"
    assert repr(state) == "<abreast.State closed>"
    for use in (state.read, state.copy, state.reset, lambda: model.run(x(1), state=state)):
        with pytest.raises(abreast.Error, match="the state is closed"):
            use()


def test_long_presents_share_a_block_and_outlive_each_other(device):
    generator = np.random.default_rng(0)
    past = {name: generator.normal(size=(1, HEADS, 20_001, WIDTH)).astype(np.float32) for name in PASTS}
    wanted, got = (
        reference(attender(), tokens(1) | past),
        abreast.load(attender(), device).run(tokens(1) | past),
    )
    assert relative_error(got["y"], wanted["y"]) < 1e-4
    for name in PASTS.values():
        present = got.pop(name)
        assert relative_error(present, wanted[name]) < 1e-6
        present[:] = np.nan
        del present
        gc.collect()


def test_a_kv_cache_gives_what_passing_the_past_gives(device):
    model = abreast.load(attender(), device)
    state, past = model.new_state(), dict.fromkeys(PASTS, np.zeros((1, HEADS, 0, WIDTH), np.float32))
    assert report_line(model, "paging").startswith("no" if device.startswith("vulkan") else "yes")
    for count in (15, 1, 1, 20, 1):
        wanted, plain = reference(attender(), tokens(count) | past), model.run(tokens(count) | past)
        assert max(relative_error(plain[name], wanted[name]) for name in wanted) < 1e-5
        assert relative_error(model.run(tokens(count), state=state)["y"], wanted["y"]) < 1e-5
        past = {name: wanted[present] for name, present in PASTS.items()}
    assert state.length == 38
    saved, restored = state.read(), model.new_state()
    assert max(relative_error(saved[name], past[name]) for name in PASTS) < 1e-6
    again = model.run(tokens(1) | saved, state=restored)["y"]
    assert relative_error(again, model.run(tokens(1), state=state)["y"]) < 1e-6
    assert restored.length == 39


def test_a_thread_that_exits_gives_its_pages_back(device):
    model = abreast.load(attender(), device)
    own, while_held = threading.local(), []

    def in_use():
        stats = abreast.memory_stats(model)["device"]
        return stats["reserved"] - stats["cached"]

    def converse():
        own.state = model.new_state()
        model.run(tokens(512), state=own.state)
        while_held.append(in_use())

    gc.collect()
    for _ in range(3):
        thread = threading.Thread(target=converse)
        thread.start()
        thread.join()
    assert while_held[1] == while_held[2]
    assert while_held[2] - in_use() >= 512 * len(PASTS) * HEADS * WIDTH * 4
