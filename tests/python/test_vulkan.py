"""What is particular to Vulkan. These run only with `--device vulkan`."""

import os

import numpy as np
import pytest

import abreast
from onnx_models import assert_agrees, doubler, make_model, node, normal, relative_error

F32 = np.float32


@pytest.fixture(autouse=True)
def vulkan_only(device):
    if not device.startswith("vulkan"):
        pytest.skip("needs --device vulkan")


def softmax(x):
    weights = np.exp(x.astype(np.float64))
    return weights / weights.sum(-1, keepdims=True)


def product(rows):
    ports = {"a": (F32, [rows, "n"]), "b": (F32, ["n", rows])}
    model = make_model([node("MatMul", "a b", "y")], ports, {"y": (F32, [rows, rows])})
    return (
        model,
        lambda n: {"a": normal(rows, n), "b": normal(n, rows, seed=1)},
        lambda a, b: a @ b.astype(float),
    )


def row():
    model = make_model([node("Softmax", "x", "y")], {"x": (F32, [1, "n"])}, {"y": (F32, [1, "n"])})
    return model, lambda n: {"x": normal(1, n)}, softmax


def attention():
    query, keys = (F32, [1, 1, 2, 128]), (F32, [1, 1, "n", 128])
    nodes = [node("Attention", "q k k", "y", scale=0.05)]
    model = make_model(nodes, {"q": query, "k": keys}, {"y": query}, opset=23)
    return (
        model,
        lambda n: {"q": normal(1, 1, 2, 128, seed=1), "k": normal(1, 1, n, 128)},
        lambda q, k: softmax(0.05 * q @ k.swapaxes(2, 3)) @ k,
    )


@pytest.mark.parametrize(
    ("case", "longest"),
    [(product(1), 1 << 19), (product(9), 1 << 18), (row(), 1 << 21), (attention(), 1 << 16)],
    ids=["dots", "tiles", "rows", "attention"],
)
def test_the_longest_loop_that_is_accepted_is_right(device, case, longest):
    """Mesa's software driver silently cuts loops short, so the back end must refuse first."""
    content, make_inputs, reference = case
    model = abreast.load(content, device)
    length = longest
    while True:
        inputs = make_inputs(length)
        try:
            got = model.run(inputs)["y"]
            break
        except abreast.Error as error:
            assert error.status == "unsupported" and "too often" in str(error)
            length -= length // 32
    assert length > longest // 8
    assert relative_error(got, reference(*inputs.values())) < 1e-4


def test_a_sum_of_millions_is_folded_in_slices(device):
    model = make_model([node("ReduceMean", "x", "y")], {"x": (F32, ["n"])}, {"y": (F32, [1])})
    x = normal(5_000_001) + 1
    assert relative_error(abreast.load(model, device).run({"x": x})["y"], [x.mean(dtype=float)]) < 1e-6


def test_float64_is_left_to_the_cpu(device, command, saved):
    assert_agrees(doubler(np.float64), {"x": np.full((2, 4), 1 + 2.0**-40)}, device, tolerance=1e-15)
    assert "on the CPU" in command("inspect", saved(doubler(np.float64)), "--device", device).stdout


def test_auto_does_not_choose_it(device):
    assert not abreast.load(doubler()).device.startswith("vulkan")


def test_doctor_names_a_missing_driver(device, command):
    hidden = {"VK_DRIVER_FILES": "missing.json", "VK_ICD_FILENAMES": "missing.json"}
    (line,) = (
        line for line in command("doctor", env=hidden).stdout.splitlines() if line.startswith("vulkan")
    )
    assert "unavailable" in line and "no Vulkan driver starts" in line


def test_doctor_suggests_a_gpu_but_no_software_driver(device, command, build_directory):
    no_cuda = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    lines = command("doctor", env=no_cuda).stdout.splitlines()
    working = [line for line in lines if line.startswith("vulkan") and line.split()[1] == "ok"]
    assert ("--check vulkan" in lines[-1]) == any("llvmpipe" not in line for line in working)
    program = build_directory / "tests/abreast_with_faulty_driver"
    advice = command("doctor", program=program, env=no_cuda | {"FAULT": "false_name"}).stdout
    assert "abreast doctor --check vulkan:0" in advice
