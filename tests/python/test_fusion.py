"""Patterns as exporters write them: each must end as few launches, and agree with ONNX Runtime."""

import numpy as np
import pytest

import abreast
from merging import way_of_merging
from onnx_models import assert_agrees, make_model, node, normal, transformer_block

FLOATS, INTEGERS = np.float32, np.int64


def test_an_encoder_layer_is_seven_launches(launches, device):
    model = transformer_block()
    assert launches(model) == {"matmul": 4, "attention": 1, "norm": 2}
    assert_agrees(model, {"x": normal(3, 11, 64)}, device)


def sequence_first_attention():
    """As torch.nn.MultiheadAttention exports: the batch moves to the second axis, and heads fold into it."""
    nodes = [
        node("Transpose", "x", "moved", perm=[1, 0, 2]),
        node("MatMul", "moved in_weights", "packed"),
        node("Reshape", "packed thirds", "split"),
        node("Transpose", "split", "qkv", perm=[2, 0, 1, 3]),
    ]
    for name in "qkv":
        nodes += [
            node("Gather", f"qkv at_{name}", f"{name}_rows"),
            node("Reshape", f"{name}_rows by_head", f"{name}_heads"),
            node("Transpose", f"{name}_heads", name, perm=[1, 2, 0] if name == "k" else [1, 0, 2]),
        ]
    nodes += [
        node("MatMul", "q k", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights v", "mixed"),
        node("Transpose", "mixed", "by_position", perm=[1, 0, 2]),
        node("Reshape", "by_position flat", "rows"),
        node("Gemm", "rows out_weights bias", "projected", transB=1),
        node("Reshape", "projected unflat", "restored"),
        node("Transpose", "restored", "batch_first", perm=[1, 0, 2]),
        node("Add", "x batch_first", "y"),
    ]
    weights = {"in_weights": normal(64, 192) / 16, "out_weights": normal(64, 64), "bias": normal(64)}
    weights |= {"thirds": [6, -1, 3, 64], "by_head": [6, -1, 32], "flat": [-1, 64], "unflat": [6, -1, 64]}
    weights |= {"at_q": 0, "at_k": 1, "at_v": 2}
    port = (FLOATS, ["batch", 6, 64])
    return make_model(nodes, {"x": port}, {"y": port}, weights)


def test_moving_and_folding_the_batch_costs_no_copy(launches, device):
    model = sequence_first_attention()
    assert launches(model) == {"matmul": 2, "attention": 1}
    assert way_of_merging(abreast.load(model, device)) == "rows"
    assert_agrees(model, {"x": normal(3, 6, 64)}, device)


BY_FLAT_INDEX = [
    node("Flatten", "mask", "flat", axis=2),
    node("Mul", "rows length", "row_starts"),
    node("Add", "columns row_starts", "indices"),
    node("Gather", "flat indices", "gathered"),
    node("Squeeze", "gathered last", "picked"),
]
BY_PAIRS = [
    node("Expand", "rows shape", "all_rows"),
    node("Expand", "columns shape", "all_columns"),
    node("Unsqueeze", "all_rows last", "first"),
    node("Unsqueeze", "all_columns last", "second"),
    node("Concat", "first second", "indices", axis=-1),
    node("GatherND", "mask indices", "picked"),
]


@pytest.mark.parametrize("lookup", [BY_FLAT_INDEX, BY_PAIRS], ids=["torchscript", "dynamo"])
def test_a_mask_indexed_by_ranges_is_read_in_place(lookup, launches, device):
    nodes = [
        node("Shape", "mask", "shape"),
        node("Gather", "shape zero", "batch"),
        node("Gather", "shape one", "length"),
        node("Range", "zero batch one", "row_numbers"),
        node("Unsqueeze", "row_numbers last", "rows"),
        node("Range", "zero length one", "columns"),
        *lookup,
        node("Cast", "picked", "y", to=1),
    ]
    shape = ["batch", "length"]
    model = make_model(
        nodes, {"mask": (INTEGERS, shape)}, {"y": (FLOATS, shape)}, {"zero": 0, "one": 1, "last": [-1]}
    )
    assert launches(model) == {"elementwise": 1}
    assert way_of_merging(abreast.load(model, device)) == "rows"
    assert_agrees(model, {"mask": np.arange(15).reshape(3, 5)}, device)


def test_a_mask_with_a_width_of_its_own_still_merges(device):
    """As TorchScript exports a decoder's step: nothing says that the mask is as long as the keys."""
    nodes = [
        node("Shape", "keys", "shape"),
        node("Shape", "mask", "mask_shape"),
        node("Gather", "shape zero", "batch"),
        node("Gather", "shape one", "count"),
        node("Gather", "mask_shape one", "length"),
        node("Range", "zero batch one", "row_numbers"),
        node("Unsqueeze", "row_numbers last", "rows"),
        node("Range", "zero count one", "columns"),
        *BY_FLAT_INDEX,
        node("Mul", "picked keys", "y"),
    ]
    port = (FLOATS, ["batch", "count"])
    inputs = {"keys": port, "mask": (FLOATS, ["batch", "length"])}
    model = make_model(nodes, inputs, {"y": port}, {"zero": 0, "one": 1, "last": [-1]})
    assert way_of_merging(abreast.load(model, device)) == "rows"
    for length in (5, 7):
        assert_agrees(model, {"keys": normal(3, 5), "mask": normal(3, length, seed=1)}, device)
    with pytest.raises(abreast.Error, match="index"):
        abreast.load(model, device).run({"keys": normal(3, 5), "mask": normal(3, 4)})


def residual_network():
    nodes, weights = [], {"head": normal(10, 16)}
    for i, (source, channels) in enumerate([("x", 3), ("stem", 16), ("inner", 16)]):
        weights |= {f"w{i}": normal(16, channels, 3, 3, seed=i) / 8, f"v{i}": 1 + normal(16, seed=i) ** 2}
        weights |= {f"{name}{i}": normal(16, seed=10 * i + j) for j, name in enumerate("gbm")}
        nodes += [
            node("Conv", f"{source} w{i}", f"c{i}", pads=[1] * 4),
            node("BatchNormalization", f"c{i} g{i} b{i} m{i} v{i}", f"n{i}"),
        ]
        if i < 2:
            nodes.append(node("Relu", f"n{i}", ["stem", "inner"][i]))
    nodes += [
        node("Add", "n2 stem", "sum"),
        node("Relu", "sum", "block"),
        node("MaxPool", "block", "small", kernel_shape=[2, 2], strides=[2, 2]),
        node("GlobalAveragePool", "small", "pooled"),
        node("Flatten", "pooled", "features"),
        node("Gemm", "features head", "y", transB=1),
    ]
    return make_model(nodes, {"x": (FLOATS, ["batch", 3, 12, 12])}, {"y": (FLOATS, ["batch", 10])}, weights)


def sized_before_its_layer():
    """As PyTorch exports `conv(x).flatten(2)`: the length comes first, by divisions that round towards 0."""
    nodes = [
        node("Shape", "x", "batch", end=1),
        node("Shape", "x", "image", start=2),
        node("Sub", "image reach", "room"),
        node("Div", "room stride", "moves"),
        node("Add", "moves one", "places"),
        node("ReduceProd", "places", "area"),
        node("Mul", "batch area", "all"),
        node("Div", "all batch", "length"),
        node("Concat", "batch channels length", "target", axis=0),
        node("Conv", "x filters", "features", strides=[2, 2]),
        node("Reshape", "features target", "y", allowzero=1),
    ]
    weights = {"filters": normal(4, 3, 3, 3), "reach": [3], "stride": [2], "one": [1], "channels": [4]}
    return make_model(nodes, {"x": (FLOATS, ["batch", 3, "h", "w"])}, {"y": (FLOATS, None)}, weights)


def test_a_strided_layers_size_spelled_out_is_that_layers_size(device):
    model = sized_before_its_layer()
    assert way_of_merging(abreast.load(model, device)) == "rows"
    for size in [(3, 3), (8, 11)]:
        assert_agrees(model, {"x": normal(2, 3, *size)}, device)
    with pytest.raises(abreast.Error):
        abreast.load(model, device).run({"x": normal(2, 3, 2, 5)})


def test_windows_folded_into_the_batch_merge_though_their_number_might_be_negative(device):
    nodes = [
        node("Shape", "x", "batch", end=1),
        node("Shape", "x", "length", start=1),
        node("Sub", "length two", "inner"),
        node("Mul", "batch inner", "windows"),
        node("Concat", "batch inner", "unfolded", axis=0),
        node("Unsqueeze", "x one", "image"),
        node("Conv", "image taps", "features"),
        node("Reshape", "features windows", "folded"),
        node("Tanh", "folded", "bent"),
        node("Reshape", "bent unfolded", "y"),
    ]
    weights = {"taps": normal(1, 1, 3), "one": [1], "two": [2]}
    model = make_model(nodes, {"x": (FLOATS, ["batch", "n"])}, {"y": (FLOATS, None)}, weights)
    assert way_of_merging(abreast.load(model, device)) == "rows"
    assert_agrees(model, {"x": normal(3, 7)}, device)


@pytest.mark.parametrize(("first", "merges"), [(0, True), (1, False)])
def test_a_scatter_by_a_range_over_the_batch_merges(first, merges, device):
    """mask[arange(batch) - first, ends] = 1, which the speech encoders use to shorten their masks."""
    nodes = [
        node("Shape", "mask", "count", end=1),
        node("Squeeze", "count", "batch"),
        node("Range", "zero batch one", "positions"),
        node("Sub", "positions first", "rows"),
        node("Unsqueeze", "rows last", "row_column"),
        node("Unsqueeze", "ends last", "end_column"),
        node("Concat", "row_column end_column", "places", axis=-1),
        node("Expand", "mark count", "marks"),
        node("ScatterND", "mask places marks", "y"),
    ]
    inputs = {"mask": (FLOATS, ["batch", 5]), "ends": (INTEGERS, ["batch"])}
    weights = {"zero": 0, "one": 1, "first": first, "last": [-1], "mark": FLOATS(1)}
    model = make_model(nodes, inputs, {"y": inputs["mask"]}, weights)
    loaded = abreast.load(model, device)
    assert way_of_merging(loaded) == ("rows" if merges else "request axis")
    assert_agrees(model, {"mask": normal(3, 5), "ends": np.array([4, 0, -2])}, device)
    with pytest.raises(abreast.Error, match="out of range"):
        loaded.run({"mask": normal(2, 5), "ends": np.array([1, 5])})


def test_a_residual_network_is_its_convolutions(launches, device):
    model = residual_network()
    assert launches(model) == {"conv": 3, "pool": 1, "reduce": 1, "matmul": 1}
    assert_agrees(model, {"x": normal(2, 3, 12, 12)}, device)


@pytest.mark.parametrize(("low", "high"), [(0, 6), (-1, 5), (2, 1)])
def test_a_clip_joins_its_layer(low, high, launches, device):
    nodes = [
        node("Conv", "x wide", "expanded"),
        node("Clip", "expanded low high", "first"),
        node("Conv", "first deep", "filtered", group=20, pads=[1] * 4),
        node("Clip", "filtered low high", "second"),
        node("Flatten", "second", "features"),
        node("MatMul", "features head", "scores"),
        node("Clip", "scores low high", "y"),
    ]
    weights = {"wide": 3 * normal(20, 4, 1, 1), "deep": normal(20, 1, 3, 3), "head": normal(20 * 63, 40) / 20}
    weights |= {"low": FLOATS(low), "high": FLOATS(high)}
    model = make_model(nodes, {"x": (FLOATS, ["batch", 4, 7, 9])}, {"y": (FLOATS, ["batch", 40])}, weights)
    assert "elementwise" not in launches(model)
    assert_agrees(model, {"x": normal(2, 4, 7, 9)}, device)


def test_a_log_softmax_is_one_launch_on_the_cpu(launches, device):
    port = (FLOATS, ["batch", 50])
    model = make_model([node("LogSoftmax", "x", "y")], {"x": port}, {"y": port})
    assert (launches(model) == {"softmax": 1}) == (device == "cpu")
    assert_agrees(model, {"x": 9 * normal(3, 50)}, device)


def test_a_half_log_of_a_sum_of_exponentials_keeps_its_digits_and_its_range(device):
    nodes = [node("Exp", "x", "terms"), node("ReduceSum", "terms axis", "total"), node("Log", "total", "y")]
    ports = {"x": (np.float16, ["batch", 2])}, {"y": (np.float16, ["batch", 1])}
    model = abreast.load(make_model(nodes, *ports, {"axis": [1]}), device)
    x = np.float16([[0, -9], [12, 12]])
    np.testing.assert_allclose(model.run({"x": x})["y"][:, 0], np.logaddexp(*np.float64(x).T), 2e-3)


def masked_pooling(fill):
    """Attention pooling and a clamped mean: the constants that half precision is apt to ruin."""
    nodes = [
        node("MatMul", "x square", "h"),
        node("MatMul", "h column", "scores"),
        node("Cast", "mask", "keep", to=9),
        node("Where", "keep scores fill", "masked"),
        node("Softmax", "masked", "shares", axis=1),
        node("Mul", "h shares", "weighted"),
        node("ReduceSum", "weighted axis", "attended"),
        node("Mul", "h mask", "kept"),
        node("ReduceSum", "kept axis", "total"),
        node("ReduceSum", "mask axis", "count"),
        node("Max", "count least", "divisor"),
        node("Div", "total divisor", "mean"),
        node("Add", "attended mean", "y"),
    ]
    weights = {"square": normal(32, 32) / 6, "column": normal(32, 1) / 6, "axis": [1]}
    weights |= {"fill": FLOATS(fill), "least": FLOATS(1e-9)}
    inputs = {"x": (FLOATS, ["batch", 7, 32]), "mask": (FLOATS, ["batch", 7, 1])}
    return make_model(nodes, inputs, {"y": (FLOATS, ["batch", 1, 32])}, weights)


@pytest.mark.parametrize("fill", [-1e9, np.finfo(FLOATS).min])
def test_half_precision_keeps_masks_and_clamps(fill, device):
    mask = (np.arange(7) < np.array([[7], [3], [0]])).astype(FLOATS)[..., None]
    inputs = {"x": normal(3, 7, 32), "mask": mask}
    assert_agrees(masked_pooling(fill), inputs, device, tolerance=1e-2, dtype="float16")


@pytest.mark.parametrize(("size", "factor"), [(1e-2, 5000), (100, 2e-6)])
def test_half_weights_do_not_take_on_scales_that_push_them_out_of_range(size, factor, device):
    x, weights = (
        np.float16(size * normal(2, 16)),
        np.float16(normal(16, 4, seed=1) * (30 if size < 1 else 0.03)),
    )
    factors = np.float16(factor * np.array([1, 2, 3, 4]) / 2)
    nodes = [node("MatMul", "x weights", "product"), node("Mul", "product factors", "y")]
    ports = {"x": (np.float16, ["batch", 16])}, {"y": (np.float16, ["batch", 4])}
    assert_agrees(make_model(nodes, *ports, {"weights": weights, "factors": factors}), {"x": x}, device, 1e-2)


def test_an_image_stays_channels_last_through_a_conv_transpose(device):
    nodes = [
        node("ConvTranspose", "x up", "large", strides=[2, 2]),
        node("Relu", "large", "active"),
        node("Conv", "active down", "y", pads=[1, 1, 1, 1]),
    ]
    weights = {"up": normal(8, 24, 2, 2) / 3, "down": normal(5, 24, 3, 3, seed=1) / 9}
    model = make_model(
        nodes, {"x": (FLOATS, ["batch", 8, 6, 7])}, {"y": (FLOATS, ["batch", 5, 12, 14])}, weights
    )
    report = abreast.load(model, device).report
    assert "float32[batch, 12, 14, 24]" in report
    assert "float32[batch, 24, 12, 14]" not in report
    assert_agrees(model, {"x": normal(2, 8, 6, 7)}, device)
