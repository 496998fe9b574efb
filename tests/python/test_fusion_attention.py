"""Attention reads grouped heads and masks in place, and a rotary embedding is one step."""

import re

import numpy as np
import pytest

import abreast
from merging import assert_packs_exactly, way_of_merging
from onnx_models import assert_agrees, make_model, node, normal

HEADS, WIDTH = 6, 32


def operands_of_attention(report):
    """The type of each of the attention's operands, as the report prints it."""
    operands = re.search(r"= attention\((.*?)\) ", report)[1]
    return [
        re.search(rf"{name} (?:= .*)?-> (.*?\])", report)[1] if name.startswith("%") else name
        for name in re.findall(r"%\d+|constant .*?\]", operands)
    ]


def grouped_attention(key_heads, *, new_axis=2, dtype=np.float32, mask=None):
    """As Hugging Face's repeat_kv exports. With `new_axis` 1 the heads are tiled, which is no grouping."""
    nodes = [node("Transpose", "q", "queries", perm=[0, 2, 1, 3])]
    for name in "kv":
        nodes += [
            node("Transpose", name, f"{name}_heads", perm=[0, 2, 1, 3]),
            node("Unsqueeze", f"{name}_heads new_axis", f"{name}_single"),
            node("Expand", f"{name}_single copies", f"{name}_copies"),
            node("Shape", "queries", f"{name}_shape"),
            node("Reshape", f"{name}_copies {name}_shape", f"{name}_all"),
        ]
    nodes += [
        node("Transpose", "k_all", "keys", perm=[0, 1, 3, 2]),
        node("MatMul", "queries keys", "scores"),
        *(mask or [node("Add", "scores zeros", "masked")]),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights v_all", "y"),
    ]
    copies = [HEADS // key_heads if axis == new_axis else 1 for axis in range(5)]
    constants = {"new_axis": [new_axis], "copies": copies, "zeros": np.zeros((1, 1), dtype)}
    counts = {"q": HEADS, "k": key_heads, "v": key_heads}
    ports = {name: (dtype, ["batch", "length", count, WIDTH]) for name, count in counts.items()}
    inputs = {
        name: (normal(2, 9, count, WIDTH, seed=ord(name)) / 2).astype(dtype) for name, count in counts.items()
    }
    if mask:
        ports["mask"], inputs["mask"] = (dtype, ["batch", 1, 1, "length"]), normal(2, 1, 1, 9).astype(dtype)
    return make_model(nodes, ports, {"y": (dtype, None)}, constants), inputs


@pytest.mark.parametrize(("key_heads", "new_axis", "kept"), [(2, 2, 2), (3, 2, 3), (1, 2, 1), (2, 1, HEADS)])
def test_repeated_heads_are_read_in_place_and_a_mask_of_zeros_is_dropped(key_heads, new_axis, kept, device):
    model, inputs = grouped_attention(key_heads, new_axis=new_axis)
    loaded = abreast.load(model, device)
    assert operands_of_attention(loaded.report)[1:] == [f"float32[batch, length, {kept}, {WIDTH}]"] * 2
    assert way_of_merging(loaded) == "rows"
    assert_agrees(model, inputs, device)


def test_grouped_heads_of_different_lengths_share_a_batch(device):
    model, inputs = grouped_attention(2)
    requests = [{name: x[:1, :length].copy() for name, x in inputs.items()} for length in range(1, 10)]
    assert_packs_exactly(abreast.load(model, device, reproducible=True), requests)


def test_the_attention_operator_keeps_its_heads_grouped(device):
    counts = {"q": HEADS, "k": 2, "v": 2}
    ports = {name: (np.float32, ["batch", count, "length", WIDTH]) for name, count in counts.items()}
    nodes = [node("Attention", "q k v", "y", is_causal=1)]
    model = make_model(nodes, ports, {"y": (np.float32, None)}, opset=23)
    assert operands_of_attention(abreast.load(model, device).report)[1].endswith(f"2, {WIDTH}]")
    assert_agrees(model, {name: normal(2, n, 7, WIDTH, seed=ord(name)) for name, n in counts.items()}, device)


def test_a_half_mask_has_the_attentions_type(device):
    model, inputs = grouped_attention(2, dtype=np.float16, mask=[node("Add", "scores mask", "masked")])
    queries, _, _, mask = operands_of_attention(abreast.load(model, device).report)
    assert mask == queries[: len("float16")] + "[batch, 1, 1, length]"
    assert_agrees(model, inputs, device, 3e-3)


@pytest.mark.parametrize("bias_rows", [1, 4])
def test_windows_take_a_shared_bias_and_a_mask_each(bias_rows, launches, device):
    """As Swin exports. A bias that differs along the folded batch does not suit the windows' shape."""
    nodes = [
        node("Transpose", "x", "keys", perm=[0, 1, 3, 2]),
        node("MatMul", "x keys", "scores"),
        node("Add", "scores bias", "biased"),
        node("Reshape", "biased by_window", "windows"),
        node("Add", "windows mask", "masked"),
        node("Reshape", "masked folded", "logits"),
        node("Softmax", "logits", "weights"),
        node("MatMul", "weights x", "y"),
    ]
    constants = {"bias": normal(bias_rows, 3, 5, 5), "mask": 3 * normal(1, 2, 1, 5, 5, seed=1)}
    constants |= {"by_window": [2, 2, 3, 5, 5], "folded": [4, 3, 5, 5]}
    model = make_model(nodes, {"x": (np.float32, [4, 3, 5, WIDTH])}, {"y": (np.float32, None)}, constants)
    assert ("attention" in launches(model)) == (bias_rows == 1)
    assert_agrees(model, {"x": normal(4, 3, 5, WIDTH, seed=2) / 4}, device)


def rotary(dtype, *, second=(0, 16), widened=False, table=(1, 1)):
    """x * cos + rotate_half(x) * sin, where the rotation ends with the range `second` of x."""
    own = {name: f"wide_{name}" if widened else name for name in ("x", "cos", "sin")}
    nodes = [node("Cos", "angles", "cos"), node("Sin", "angles", "sin")]
    nodes += [node("Cast", name, wide, to=1) for name, wide in own.items() if widened]
    nodes += [
        node("Slice", f"{own['x']} half end last", "upper"),
        node("Slice", f"{own['x']} start stop last", "lower"),
        node("Neg", "upper", "negated"),
        node("Concat", "negated lower", "rotated", axis=-1),
        node("Mul", f"{own['x']} {own['cos']}", "straight"),
        node("Mul", f"rotated {own['sin']}", "crossed"),
        node("Add", "straight crossed", "sum"),
        node("Cast", "sum", "y", to=10 if dtype == np.float16 else 1),
    ]
    constants = {"half": [16], "end": [32], "start": [second[0]], "stop": [second[1]], "last": [-1]}
    ports = {"x": (dtype, ["batch", 3, "length", 32]), "angles": (dtype, [*table, "length", 32])}
    inputs = {"x": normal(2, 3, 5, 32).astype(dtype), "angles": normal(1, 1, 5, 32, seed=1).astype(dtype)}
    if table != (1, 1):
        inputs["angles"] = normal(2, 3, 5, 32, seed=1).astype(dtype)
    return make_model(nodes, ports, {"y": (dtype, None)}, constants), inputs


def steps_over_x(report):
    return re.findall(r"= (elementwise|concat)\(.*\[batch, 3, ", report)


@pytest.mark.parametrize("table", [(1, 1), ("batch", 3)])
@pytest.mark.parametrize(("dtype", "widened"), [(np.float32, False), (np.float16, False), (np.float16, True)])
def test_a_rotation_is_one_step(dtype, widened, table, device):
    model, inputs = rotary(dtype, widened=widened, table=table)
    assert steps_over_x(abreast.load(model, device).report) == ["elementwise"]
    assert_agrees(model, inputs, device, 1e-5 if dtype == np.float32 else 2e-3)


@pytest.mark.parametrize(("order", "fuses"), [("negated even", True), ("even negated", False)])
def test_an_interleaved_rotation_is_one_step(order, fuses, device):
    first, second = order.split()
    nodes = [
        node("Slice", "x zero end last two", "even"),
        node("Slice", "x one end last two", "odd"),
        node("Neg", "odd", "negated"),
        node("Unsqueeze", f"{first} last", "left"),
        node("Unsqueeze", f"{second} last", "right"),
        node("Concat", "left right", "pairs", axis=-1),
        node("Reshape", "pairs flat", "rotated"),
        node("Mul", "x cos", "straight"),
        node("Mul", "rotated sin", "crossed"),
        node("Add", "straight crossed", "y"),
    ]
    constants = {"zero": [0], "one": [1], "two": [2], "end": [32], "last": [-1], "flat": [0, 3, 5, 32]}
    constants |= {"cos": normal(5, 32), "sin": normal(5, 32, seed=1)}
    model = make_model(nodes, {"x": (np.float32, ["batch", 3, 5, 32])}, {"y": (np.float32, None)}, constants)
    assert (steps_over_x(abreast.load(model, device).report) == ["elementwise"]) == fuses
    assert_agrees(model, {"x": normal(2, 3, 5, 32, seed=2)}, device)


def test_overlapping_halves_are_no_rotation(device):
    model, inputs = rotary(np.float32, second=(1, 17))
    assert "concat" in steps_over_x(abreast.load(model, device).report)
    assert_agrees(model, inputs, device)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turning", [32, 16])
def test_the_rotary_operator_is_one_step(turning, interleaved, device):
    nodes = [
        node("RotaryEmbedding", "x cos sin at", "y", interleaved=interleaved, rotary_embedding_dim=turning)
    ]
    constants = {"cos": normal(9, turning // 2), "sin": normal(9, turning // 2, seed=1)}
    ports = {"x": (np.float32, ["batch", 3, "length", 32]), "at": (np.int64, ["batch", "length"])}
    model = make_model(nodes, ports, {"y": (np.float32, None)}, constants, opset=23)
    steps = re.findall(r"= (elementwise|concat)\(.*\[batch, .*\b3, ", abreast.load(model, device).report)
    assert steps == ["elementwise"] + ["concat"] * (turning < 32)
    assert_agrees(model, {"x": normal(2, 3, 4, 32), "at": np.arange(8).reshape(2, 4)}, device)
