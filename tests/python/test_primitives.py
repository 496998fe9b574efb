"""Scatters, sorts, scans, integer products and recurrent layers."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import abreast
from merging import way_of_merging
from onnx_models import assert_agrees, make_model, node, normal, reference

F, I = np.float32, np.int64  # noqa: E741


def single(op, inputs, outputs, fixed=(), batch=(), opset=18, **attributes):
    """A model of one node, and its inputs. Those in `fixed` are weights; those in `batch` have one."""
    present = {name: np.asarray(x) for name, x in inputs.items() if x is not None}
    given = {name: x for name, x in present.items() if name not in fixed}
    ports = {
        name: (x.dtype, ["batch", *x.shape[1:]] if name in batch else x.shape) for name, x in given.items()
    }
    nodes = [node(op, [name if name in present else "" for name in inputs], list(outputs), **attributes)]
    weights = {name: x for name, x in present.items() if name in fixed}
    return make_model(
        nodes, ports, {name: (dtype, None) for name, dtype in outputs.items()}, weights, opset
    ), given


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def indices(size, *shape):
    return np.random.default_rng(0).integers(-size, size, shape)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize("dtype", [F, np.int32])
def test_scatters_fold_updates_that_meet(device, reduction, dtype):
    x, updates = (3 * normal(3, 4, 5)).astype(dtype), (3 * normal(2, 6, 5, seed=1)).astype(dtype)
    for op, at, axis in [
        ("ScatterElements", indices(4, 2, 6, 5), {"axis": 1}),
        ("ScatterND", indices(3, 2, 6, 2), {}),
    ]:
        assert_agrees(
            *single(op, {"x": x, "at": at, "u": updates}, {"y": dtype}, reduction=reduction, **axis), device
        )


def test_a_scattered_mean_of_integers_neither_wraps_nor_rounds_up(device):
    inputs = {"x": np.int8([100, -3, 7]), "at": [0, 1, 0], "u": np.int8([120, 0, 127])}
    model, given = single("ScatterElements", inputs, {"y": np.int8}, opset=29, reduction="mean")
    assert abreast.load(model, device).run(given)["y"].tolist() == [115, -2, 7]


def test_a_bad_index_of_a_scatter_fails_its_own_request(device):
    inputs = {"x": normal(1, 4), "at": np.array([[3, -4]]), "u": normal(1, 2, seed=1)}
    model, _ = single("ScatterElements", inputs, {"y": F}, batch=inputs, axis=1)
    loaded, wanted = abreast.load(model, device), reference(model, inputs)["y"]
    futures = [loaded.submit(inputs | {"at": np.array([[3, 4 if i % 3 else -4]])}) for i in range(60)]
    for i, future in enumerate(futures):
        if i % 3:
            assert "element 1 of input 'at' is 4" in str(future.exception())
        else:
            np.testing.assert_array_equal(future.result()["y"], wanted)


SCATTERED = {"x": normal(4, 4), "at": indices(4, 4, 1), "u": normal(4, 1)}
SHARED_UPDATES = {"x": normal(4, 4), "at": indices(4, 1, 1), "u": normal(1, 1)}
STEPS = {"a": integers(np.uint8, 4, 4), "b": integers(np.int8, 4, 3)}
LAYER = {"x": normal(4, 4, 2), "w": normal(1, 9, 2), "r": normal(1, 9, 3)}


@pytest.mark.parametrize(
    "op, inputs, outputs, batch, attributes, independent",
    [
        ("ScatterElements", SCATTERED, {"y": F}, ["x", "at", "u"], {"axis": 1}, True),
        ("ScatterElements", SCATTERED, {"y": F}, ["x", "at", "u"], {"axis": 0}, False),
        ("ScatterElements", SHARED_UPDATES, {"y": F}, ["x"], {"axis": 1}, False),
        ("ScatterND", SCATTERED | {"u": normal(4, 4)}, {"y": F}, ["x", "at", "u"], {}, False),
        ("TopK", {"x": normal(4, 4), "k": [2]}, {"y": F, "at": I}, ["x"], {"axis": 1}, True),
        ("TopK", {"x": normal(4, 4), "k": [2]}, {"y": F, "at": I}, ["x"], {"axis": 0}, False),
        ("CumSum", {"x": normal(4, 4), "axis": 1}, {"y": F}, ["x"], {}, True),
        ("CumSum", {"x": normal(4, 4), "axis": 0}, {"y": F}, ["x"], {}, False),
        ("MatMulInteger", STEPS, {"y": np.int32}, ["a"], {}, True),
        ("Det", {"x": normal(4, 3, 3)}, {"y": F}, ["x"], {}, True),
        ("GRU", LAYER, {"y": F}, ["x"], {"hidden_size": 3, "layout": 1}, True),
        ("GRU", LAYER, {"y": F}, ["x"], {"hidden_size": 3}, False),
        ("RandomUniformLike", {"x": normal(4, 4)}, {"y": F}, ["x"], {}, False),
    ],
)
def test_rows_merge_only_where_they_are_independent(
    device, op, inputs, outputs, batch, attributes, independent
):
    model, given = single(op, inputs, outputs, set(inputs) - set(batch), batch, **attributes)
    loaded = abreast.load(model, device)
    assert way_of_merging(loaded) == ("rows" if independent else "request axis")
    together = loaded.run(given)["y"]
    for row in range(4 * independent):
        alone = loaded.run({name: x[row : row + 1] for name, x in given.items()})
        np.testing.assert_array_equal(alone["y"][0], together[row])


@pytest.mark.parametrize("dtype", [F, np.float16, np.float64, np.int32, I])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_takes_the_first_of_equals(device, dtype, largest):
    inputs = {"x": (4 * normal(2, 300, 3)).round().astype(dtype) + dtype(0), "k": [40]}
    assert_agrees(*single("TopK", inputs, {"y": dtype, "at": I}, ["k"], axis=1, largest=largest), device)


@pytest.mark.parametrize("length", [5, 1500])
@pytest.mark.parametrize("fixed", [["axis"], ["axis", "x"]])  # small constants are folded
def test_running_products(device, length, fixed):
    x = 1 + normal(2, length, 3) / 50
    model, given = single("CumProd", {"x": x, "axis": 1}, {"y": F}, fixed, opset=26, reverse=1)
    wanted = np.cumprod(x[:, ::-1], 1, np.float64)[:, ::-1]
    np.testing.assert_allclose(abreast.load(model, device).run(given)["y"], wanted, 1e-4)


@pytest.mark.parametrize("dtype", [np.int32, I, np.uint64, np.float64])
def test_products_of_other_types(device, dtype):
    scale = 2**28 if np.dtype(dtype).itemsize == 8 else 2**12  # past what a float of that size holds
    a, b = (abs(scale * np.float64(x)).astype(dtype) for x in (normal(2, 3, 5), normal(5, 600, seed=1)))
    nodes = [node("MatMul", "a b", "p"), node("Div", "p seven", "q"), node("Add", "q seven", "y")]
    model = make_model(nodes, {"a": (dtype, a.shape)}, {"y": (dtype, None)}, {"b": b, "seven": dtype(7)})
    divide = np.divide if a.dtype.kind == "f" else np.floor_divide  # ONNX Runtime 1.30 rounds 1/7 to float32
    got, wanted = abreast.load(model, device).run({"a": a})["y"], divide(a @ b, dtype(7)) + dtype(7)
    assert got.dtype == dtype and got.shape == wanted.shape
    assert np.all(np.maximum(got, wanted) - np.minimum(got, wanted) <= (a.dtype.kind == "f") * 1e-14 * wanted)


@pytest.mark.parametrize("a_type", [np.uint8, np.int8])
@pytest.mark.parametrize("b_type", [np.uint8, np.int8])
@pytest.mark.parametrize("fixed", [[], ["b", "b0"]])
def test_matmul_integer_is_exact(device, a_type, b_type, fixed):
    a, b = integers(a_type, 2, 7, 1001), integers(b_type, 1001, 35, seed=1)
    for a0, b0 in [(None, None), (a_type(9), integers(b_type, 35)), (integers(a_type, 2, 7, 1), b_type(3))]:
        model, given = single("MatMulInteger", {"a": a, "b": b, "a0": a0, "b0": b0}, {"y": np.int32}, fixed)
        wanted = (I(a) - (0 if a0 is None else a0)) @ (I(b) - (0 if b0 is None else b0))
        np.testing.assert_array_equal(abreast.load(model, device).run(given)["y"], wanted)


@pytest.mark.parametrize("zero", ["a0", "b0"])
def test_matmul_integer_refuses_a_zero_point_for_each_element(zero):
    steps = integers(np.uint8, 4, 4)
    inputs = {"a": steps, "b": steps, "a0": np.uint8(0), "b0": np.uint8(0), zero: steps}
    with pytest.raises(abreast.Error, match="MatMulInteger"):
        abreast.load(single("MatMulInteger", inputs, {"y": np.int32})[0], "cpu")


@pytest.mark.parametrize(
    "x_shape, w_shape, attributes",
    [
        ((2, 3, 9, 8), (5, 3, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ((1, 4, 9, 8), (6, 2, 2, 3), {"group": 2, "dilations": [2, 1]}),
        ((2, 4, 7, 6), (4, 1, 3, 4), {"group": 4, "auto_pad": "SAME_LOWER", "strides": [2, 3]}),
        ((2, 3, 11), (4, 3, 4), {"auto_pad": "SAME_UPPER", "kernel_shape": [4]}),
        ((3, 8, 2, 2), (17, 8, 1, 1), {}),
    ],
)
def test_integer_convolutions(device, x_shape, w_shape, attributes):
    x, w, filters = integers(np.uint8, *x_shape), integers(np.uint8, *w_shape, seed=1), w_shape[0]
    inputs = {"x": x, "w": w, "x0": np.uint8(120), "w0": np.uint8(131)}
    model, given = single("ConvInteger", inputs, {"y": np.int32}, ["w", "x0", "w0"], ["x"], **attributes)
    assert_agrees(model, given, device)
    assert way_of_merging(abreast.load(model, device)) == "rows"
    inputs = {"x": x, "xs": F(0.02), "x0": np.uint8(120), "w": w, "ws": abs(normal(filters)) / 100}
    inputs |= {"w0": np.full(filters, 131, np.uint8), "ys": F(0.07), "y0": np.uint8(99)}
    inputs["bias"] = np.int32(integers(np.int16, filters))
    assert_agrees(
        *single("QLinearConv", inputs, {"y": np.uint8}, list(inputs)[1:], ["x"], **attributes), device
    )


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    "op, gates, attributes",
    [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {})],
)
@pytest.mark.parametrize("complete", [False, True])
def test_recurrent_layers(device, op, gates, attributes, direction, complete):
    ways, units, rows = 1 + (direction == "bidirectional"), 21, 8
    weights = {"w": normal(ways, gates * units, 5) / 2, "r": normal(ways, gates * units, units, seed=1) / 5}
    if complete:
        weights |= {
            "b": normal(ways, 2 * gates * units, seed=2),
            "lengths": np.int32([6, 1, 3, 0, 6, 2, 5, 4]),
        }
        weights["h"] = normal(ways, rows, units, seed=3)
    if complete and op == "LSTM":
        weights |= {"c": normal(ways, rows, units, seed=4), "p": normal(ways, 3 * units, seed=5)}
    outputs = dict.fromkeys(["y", "last", "cells"][: 2 + (op == "LSTM")], (F, None))
    layer = node(op, ["x", *weights], list(outputs), hidden_size=units, direction=direction, **attributes)
    model = make_model([layer], {"x": (F, ["time", rows, 5])}, outputs, weights)
    for time in (6, 11):
        assert_agrees(model, {"x": normal(time, rows, 5)}, device, 1e-5)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantized_lstm_is_the_plain_one_with_its_rounded_weights_on_a_gpu(device, per_channel, tmp_path):
    def lstm(w, r):
        inputs = {"x": normal(6, 3, 5), "w": w, "r": r, "b": normal(2, 32, seed=2)}
        return single("LSTM", inputs, {"y": F}, "wrb", hidden_size=4, direction="bidirectional")

    path, (plain, given) = tmp_path / "lstm.onnx", lstm(normal(2, 16, 5) / 2, normal(2, 16, 4, seed=1) / 2)
    # With weights of a full 8 bits, ONNX Runtime's sums saturate on processors that have AVX2 and no VNNI.
    quantize_dynamic(onnx.load_from_string(plain), path, per_channel=per_channel, reduce_range=True)
    graph = onnx.load(path).graph
    assert [each.op_type for each in graph.node] == ["DynamicQuantizeLSTM"]
    held = {each.name: F(onnx.numpy_helper.to_array(each)) for each in graph.initializer}

    def rounded(name):
        zero, scale = (held[f"{name}_{part}"].reshape(2, 1, -1) for part in ("zero_point", "scale"))
        return ((held[f"{name}_quantized"] - zero) * scale).transpose(0, 2, 1)

    got = abreast.load(path, device).run(given)["y"]
    np.testing.assert_allclose(got, reference(path.read_bytes(), given)["y"], atol=0.03)
    if device != "cpu":
        np.testing.assert_allclose(got, reference(*lstm(rounded("w"), rounded("r")))["y"], atol=1e-5)


@pytest.mark.parametrize("dtype, tolerance", [(F, 1e-5), (np.float16, 2e-3)])
def test_recurrent_activations(device, dtype, tolerance):
    inputs = {"x": normal(4, 2, 5), "w": normal(2, 12, 5), "r": normal(2, 12, 3, seed=1) / 3}
    inputs = {name: dtype(x) for name, x in inputs.items()}

    def layer(last):
        names = ["Sigmoid", "Relu", "Tanh", "Tanh", "Sigmoid", last]
        return single(
            "LSTM", inputs, {"y": dtype}, hidden_size=3, direction="bidirectional", activations=names
        )

    assert_agrees(*layer("Relu"), device, tolerance)
    with pytest.raises(abreast.Error, match='activation "Gelu" is not supported'):
        abreast.load(layer("Gelu")[0], device)
    with pytest.raises(abreast.Error, match="ScaledTanh needs a finite activation_alpha"):
        abreast.load(layer("ScaledTanh")[0], device)


def check_cells(op, device, **attributes):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    inputs = {
        "x": normal(4, 2, 5),
        "w": normal(2, gates * 7, 5) / 2,
        "r": normal(2, gates * 7, 7, seed=1) / 4,
    }
    inputs["b"] = normal(2, 2 * gates * 7, seed=2) / 2
    if op == "LSTM":
        inputs |= {"lengths": None, "h": None, "c": normal(2, 2, 7, seed=3), "p": normal(2, 21, seed=4) / 4}
    layer = single(op, inputs, {"y": F}, hidden_size=7, direction="bidirectional", **attributes)
    assert_agrees(*layer, device, 1e-5)


PARAMETER_COUNTS = {"Affine": 2, "Elu": 1, "HardSigmoid": 2, "LeakyRelu": 1, "ScaledTanh": 2}
PARAMETER_COUNTS |= {"Softplus": 0, "Softsign": 0, "ThresholdedRelu": 1}


@pytest.mark.parametrize("name", PARAMETER_COUNTS)
def test_each_activation_takes_the_next_alpha_and_beta(device, name):
    for op, names in (
        ("RNN", [name, name]),
        ("GRU", ["Sigmoid", name, "HardSigmoid", name]),
        ("LSTM", ["HardSigmoid", name, "Tanh", name, "Tanh", name]),
    ):
        counts = [PARAMETER_COUNTS.get(each, 0) for each in names]
        alphas = [0.3 + i / 16 for i, count in enumerate(counts) if count > 0]
        betas = [0.6 - i / 16 for i, count in enumerate(counts) if count > 1]
        check_cells(
            op, device, activations=names, activation_alpha=alphas or None, activation_beta=betas or None
        )


@pytest.mark.parametrize(
    "op, attributes",
    [
        ("RNN", {"clip": 0.4}),
        ("RNN", {"activations": ["Tanh", "LeakyRelu"], "activation_alpha": [0.3]}),
        ("RNN", {"activations": ["Elu", "HardSigmoid"]}),
        ("GRU", {"clip": 0.4}),
        ("GRU", {"clip": 0.4, "linear_before_reset": 1}),
        ("LSTM", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"activations": ["hardsigmoid", "Elu", "LeakyRelu"] * 2}),
    ],
    ids=str,
)
def test_a_cell_s_other_attributes(device, op, attributes):
    check_cells(op, device, **attributes)
