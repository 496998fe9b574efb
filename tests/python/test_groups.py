"""One model on a list of devices, which here are two instances of one. The C tests lose a device."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import abreast
from dlpack_capsules import CUDA, Producer
from gated_model import PATIENCE, row
from onnx_models import doubler, make_model, node


@pytest.fixture
def twice(device):
    return f"{device}, {device}"


@pytest.fixture
def member(device):
    return abreast.load(doubler(), device).device


def summer():
    """The state gains x. y is the new state, and z is -x."""
    port = (np.float32, ["batch", 4])
    nodes = [node("Add", "state x", "stateN"), node("Identity", "stateN", "y"), node("Neg", "x", "z")]
    return make_model(nodes, {"x": port, "state": port}, {"y": port, "stateN": port, "z": port})


def test_threads_get_their_own_answers_and_the_figures_are_sums(twice, member):
    model = abreast.load(doubler(), twice, memory_limit=1 << 28)
    assert model.device == f"{member},{member}"
    model.warmup({"x": (1, 4)})
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda value: model.run(row(value))["y"][0, 0], range(200)))
    assert answers == list(range(0, 400, 2)) and model.stats()["requests"] == 200
    alone = abreast.load(doubler(), member, memory_limit=1 << 28)
    alone.warmup({"x": (1, 4)})
    reserved = [abreast.memory_stats(each)["device"]["reserved"] for each in (model, alone)]
    assert reserved[0] >= 2 * reserved[1]


@pytest.mark.parametrize("lend", [False, True])
def test_a_tensor_follows_its_state_to_either_member(twice, member, lend):
    model = abreast.load(summer(), twice)
    states = [model.new_state(), model.new_state()]
    ones = model.run(row(1), state=states[0], on_device=True)["y"]
    assert ones.device == states[1].device == member
    assert (
        ones.__dlpack_device__() == abreast.load(doubler(), member).run({"x": ones})["y"].__dlpack_device__()
    )
    for state, wanted in zip(states, [2, 1], strict=True):
        outputs = model.submit({"x": ones}, outputs=["y"], state=state, lend=lend).result(PATIENCE)
        assert list(outputs) == ["y"] and np.asarray(outputs["y"])[0, 0] == wanted


def test_a_pinned_array_serves_every_member_and_a_stream(twice, device):
    model = abreast.load(summer(), twice)
    x = abreast.pinned_empty((1, 4), np.float32, model)
    x[:] = 3
    for state in [model.new_state(), model.new_state()]:
        assert model.run({"x": x}, state=state)["z"][0, 0] == -3
    with abreast.Stream(device) as stream:
        assert np.asarray(model.enqueue({"x": x, "state": x}, stream, lend=True)["y"])[0, 0] == 6
    with pytest.raises(abreast.Error, match="pick a member"):
        abreast.Stream(model)


def test_tensors_choose_between_two_gpus(cuda):
    try:
        model = abreast.load(summer(), "cuda:0,cuda:1")
    except abreast.Error as error:
        assert error.status == "unavailable"
        pytest.skip("needs two GPUs, or the mock GPU of `make test-fallback`")
    first, second = (abreast.load(doubler(), f"cuda:{n}").run(row(1), on_device=True)["y"] for n in range(2))
    foreign = Producer(row(0)["x"], data=second._storage[0], device_type=CUDA, device_id=1)
    for x in (second, foreign):
        y = model.submit({"x": x, "state": second}).result(PATIENCE)["y"]
        assert y.device == "cuda:1" and y.__dlpack_device__() == (CUDA, 1) and np.asarray(y)[0, 0] == 4
    with pytest.raises(abreast.Error, match="input 'x' is on cuda:0, but input 'state' is on cuda:1"):
        model.run({"x": first, "state": second})
    pinned = abreast.pinned_empty((1, 4), np.float32, model)
    pinned[:] = 1
    with abreast.Stream("cuda:1") as stream:
        y = model.enqueue({"x": pinned, "state": second}, stream, lend=True)["y"]
        assert y.device == "cuda:1" and np.asarray(y)[0, 0] == 3


def test_a_variant_is_loaded_on_every_member(twice):
    ports = {"x": (np.float32, ["batch", 4]), "axes": (np.int64, [1])}
    file = make_model([node("ReduceSum", "x axes", "y", keepdims=0)], ports, {"y": (np.float32, None)})
    model = abreast.load(file, twice)
    for axis in range(2):
        np.testing.assert_array_equal(
            model.run(row(1) | {"axes": np.array([axis])})["y"], row(1)["x"].sum(axis)
        )


def test_the_command_takes_a_list(command, saved, twice, member):
    report = command("inspect", saved(doubler()), "--device", twice).stdout
    assert report.count(f"device    {member} (") == 2


@pytest.mark.parametrize("limits", [{}, {"memory_limit": 1 << 26}])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_the_group_again(limits):
    model = abreast.load(summer(), "cpu,cpu", **limits)
    if (child := os.fork()) == 0:
        try:
            states = [model.new_state(), model.new_state()]
            sums = [model.run(row(2), state=state)["y"][0, 0] for state in 2 * states]
            os._exit(0 if sums == [2, 2, 4, 4] and model.stats()["requests"] == 4 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
