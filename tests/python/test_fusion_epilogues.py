"""Activations, gates and scales join the matmul or convolution before them, and near misses do not."""

import numpy as np
import pytest

import abreast
from onnx_models import assert_agrees, make_model, node, normal, reference, relative_error

NUMBERS = {"zero": 0, "three": 3, "five": 5, "six": 6, "fifth": 0.2, "low": -0.5, "high": 0.75}
SHAPES = {"MatMul": ((5, 16), (16, 24)), "Conv": ((16, 5, 3), (24, 16, 1, 1))}


def layers(op, nodes, dtype=np.float32, outputs="y"):
    """`nodes` follow two layers of x, whose results are `a` and `b`."""
    row, weights = SHAPES[op]
    constants = {"wa": normal(*weights, seed=1) / 2, "wb": normal(*weights, seed=2) / 4} | NUMBERS
    constants = {name: np.asarray(value, dtype) for name, value in constants.items()}
    nodes = [node(op, "x wa", "a"), node(op, "x wb", "b"), *nodes]
    ports = {"x": (dtype, ["batch", *row])}, dict.fromkeys(outputs.split(), (dtype, None))
    return make_model(nodes, *ports, constants), {"x": normal(3, *row).astype(dtype)}


def tolerance(dtype):
    return 1e-5 if dtype == np.float32 else 3e-3


RELU6_OF_SHIFTED = [node("Add", "a three", "shifted"), node("Clip", "shifted zero six", "ramp")]
ACTIVATIONS = {
    "sigmoid": [node("Sigmoid", "a", "y")],
    "silu": [node("Sigmoid", "a", "s"), node("Mul", "s a", "y")],
    "leaky_relu 0.1": [node("LeakyRelu", "a", "y", alpha=0.1)],
    "leaky_relu 0.": [node("Mul", "a fifth", "less"), node("Max", "less a", "y")],
    "clip -0.5 0.75": [node("Clip", "a low high", "y")],
    "clip 0 0.75": [node("Relu", "a", "positive"), node("Min", "high positive", "y")],
    "clip -0.5 inf": [node("Max", "a low", "y")],
    "hard_swish 0.166667 0.5": [node("HardSwish", "a", "y")],
    "hard_swish 0.3 0.5": [node("HardSigmoid", "a", "s", alpha=0.3), node("Mul", "a s", "y")],
    "hard_swish 0.16": [*RELU6_OF_SHIFTED, node("Mul", "a ramp", "p"), node("Div", "p six", "y")],
    # In float32 the line folds into the weights and the bias, which leaves a clip.
    "": [node("HardSigmoid", "a", "y")],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("op", SHAPES)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_joins_its_layer(name, op, dtype, device):
    model, inputs = layers(op, ACTIVATIONS[name], dtype)
    report = abreast.load(model, device).report
    assert f") {name}" in report
    assert not any(opcode in report for opcode in ("MUL", "MAX", "MIN", "SIGMOID"))
    assert_agrees(model, inputs, device, tolerance(dtype))


NEAR_MISSES = {
    "another divisor": ([*RELU6_OF_SHIFTED, node("Mul", "a ramp", "p"), node("Div", "p five", "y")], "y"),
    "the ramp is an output": ([node("HardSigmoid", "a", "s"), node("Mul", "a s", "y")], "y s"),
    "the argument is an output": ([node("LeakyRelu", "a", "y")], "y a"),
    "a slope above 1": ([node("Mul", "a three", "more"), node("Max", "more a", "y")], "y"),
    "another's sign": (
        [node("Less", "b zero", "c"), node("Mul", "a fifth", "less"), node("Where", "c less a", "y")],
        "y",
    ),
    "a clip after a gate": (
        [node("Relu", "a", "r"), node("Mul", "r b", "p"), node("Clip", "p low high", "y")],
        "y",
    ),
    "a gate after a residual": (
        [node("Add", "a b", "sum"), node("Relu", "sum", "r"), node("Mul", "r b", "y")],
        "y",
    ),
    "two gates": ([node("Relu", "a", "r"), node("Mul", "r b", "p"), node("Mul", "p b", "y")], "y"),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays_a_step_of_its_own(name, launches, device):
    nodes, outputs = NEAR_MISSES[name]
    model, inputs = layers("MatMul", nodes, outputs=outputs)
    assert "elementwise" in launches(model)
    assert_agrees(model, inputs, device)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("op", SHAPES)
@pytest.mark.parametrize("halves", ["", "first second", "second first"])
def test_a_gated_unit_is_two_products(halves, op, dtype, device):
    argument, gate = halves.split() or ("a", "b")
    nodes = [node("Split", "a", "first second", axis=1 if op == "Conv" else -1)] if halves else []
    nodes += [
        node("Sigmoid", argument, "s"),
        node("Mul", f"{argument} s", "t"),
        node("Mul", f"{gate} t", "y"),
    ]
    model, inputs = layers(op, nodes, dtype)
    report = abreast.load(model, device).report
    assert "silu gated" in report and "MUL" not in report
    assert_agrees(model, inputs, device, tolerance(dtype))


@pytest.mark.parametrize("size", [3, 5, 7])
def test_depthwise_rows_take_a_residual_at_every_length(size, device):
    """The CPU's last tile of a row overlaps the one before it, and must not add the residual twice."""
    nodes = [
        node("Conv", "x filters", "filtered", group=16, pads=[size // 2] * 4),
        node("Add", "filtered x", "sum"),
        node("HardSwish", "sum", "y"),
    ]
    port = (np.float32, ["batch", 16, 8, "width"])
    model = make_model(nodes, {"x": port}, {"y": port}, {"filters": normal(16, 1, size, size) / size})
    for width in range(size + 2, size + 13):
        assert_agrees(model, {"x": normal(1, 16, 8, width, seed=1)}, device, 1e-5)


def test_a_half_that_is_also_an_output_is_not_split_off(launches, device):
    nodes = [node("Split", "a", "u v", axis=-1), node("Sigmoid", "u", "s"), node("Mul", "s v", "y")]
    model, inputs = layers("MatMul", nodes, outputs="y u")
    assert launches(model) == {"matmul": 1, "elementwise": 1}
    assert_agrees(model, inputs, device)


def test_a_layer_scale_too_small_for_half_weights_is_still_folded(device):
    x, weights, bias = normal(3, 16), normal(16, 8, seed=1), normal(8, seed=2)
    factors = 2e-4 * (1 + normal(8, seed=3) ** 2)
    constants = {"w": np.float16(weights / 20), "bias": np.float16(bias), "factors": np.float16(factors)}
    nodes = [node("MatMul", "x w", "p"), node("Add", "p bias", "sum"), node("Mul", "factors sum", "y")]
    model = make_model(nodes, {"x": (np.float16, ["batch", 16])}, {"y": (np.float16, None)}, constants)
    loaded, x = abreast.load(model, device), np.float16(100 * x)
    assert "MUL" not in loaded.report
    exact = (np.float64(x) @ constants["w"] + constants["bias"]) * constants["factors"]
    assert relative_error(loaded.run({"x": x})["y"], exact) < 1e-3


def test_an_epsilon_survives_half_precision(device):
    nodes = [node("MatMul", "x w", "p"), node("Max", "p epsilon", "positive"), node("Log", "positive", "y")]
    constants = {"w": normal(16, 8), "epsilon": np.float32(1e-12)}
    model = make_model(nodes, {"x": (np.float32, ["batch", 16])}, {"y": (np.float32, None)}, constants)
    inputs = {"x": normal(3, 16, seed=1)}
    got = abreast.load(model, device, dtype="float16").run(inputs)["y"]
    assert relative_error(got, reference(model, inputs)["y"]) < 1e-2
