"""Quantised files keep their weights narrow, fuse what follows their products and agree with ONNX Runtime."""

import re

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import quantize_dynamic

import abreast
from merging import assert_merges_exactly, assert_packs_exactly, report_line
from onnx_models import assert_agrees, make_model, node, normal, reference, relative_error, transformer_block

F, U8, I8 = np.float32, np.uint8, np.int8
MICROSOFT = "com.microsoft"


def steps(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape, mean=0.01):
    return np.random.default_rng(1).uniform(mean / 2, mean * 2, shape).astype(F)


def as_written(model, inputs):
    """ONNX Runtime's y in floats. Its own integer kernels saturate on a processor without VNNI."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(
        ["y"], inputs
    )[0]


def launches(model):
    return {
        name: int(count)
        for count, name in re.findall(r"(\d+) ([^,]+)", report_line(model, "launches").split(": ")[1])
    }


def multiplies_integers(device):
    return not device.startswith("vulkan")


def megabytes(model):
    return float(report_line(model, "weights").split()[0])


def assert_within_a_step(got, wanted):
    """A sum that falls within a last bit of a tie may round either way."""
    assert got.dtype == wanted.dtype
    assert len(np.unique(wanted)) > 20
    difference = np.abs(got.astype(int) - wanted)
    assert difference.max() <= 1
    assert difference.mean() < 0.002


def qdq_layer(op, x, w, axis, activation=None, per_channel=True, symmetric=True, **attributes):
    """Bytes x to bytes y, through one layer with a bias."""
    each = (w.shape[axis],) if per_channel else ()
    middle = 128 if w.dtype == U8 else 0
    weights = {
        "w": w,
        "w_scale": scales(*each, mean=0.02 / np.sqrt(w.size / w.shape[axis])),
        "w_zero": (np.full(each, middle) + (0 if symmetric else steps(I8, *each) // 16)).astype(w.dtype),
        "x_scale": F(0.021),
        "x_zero": x.dtype.type(100 if x.dtype == U8 else -20),
        "bias": normal(w.shape[axis]),
        "y_scale": F(0.037),
        "low": F(-1),
        "high": F(2.5),
    }
    nodes = [
        node("DequantizeLinear", "x x_scale x_zero", "real"),
        node("DequantizeLinear", "w w_scale w_zero", "weights", axis=axis),
        *(
            [node(op, "real weights", "product"), node("Add", "product bias", "sum")]
            if op == "MatMul"
            else [node(op, "real weights bias", "sum", **attributes)]
        ),
        node(activation or "Identity", "sum low high" if activation == "Clip" else "sum", "activated"),
        node("QuantizeLinear", "activated y_scale x_zero", "y"),
    ]
    return make_model(nodes, {"x": (x.dtype, ["batch", *x.shape[1:]])}, {"y": (x.dtype, None)}, weights)


LAYERS = {
    "matmul": ("MatMul", (3, 50, 70), (70, 90), 1, {}),
    "gemm": ("Gemm", (150, 64), (40, 64), 0, {"transB": 1}),
    "conv": ("Conv", (2, 5, 13, 11), (24, 5, 3, 3), 0, {"pads": [1, 2, 1, 0], "strides": [1, 2]}),
    "pointwise": ("Conv", (2, 64, 9, 9), (64, 64, 1, 1), 0, {}),
    "groups": ("Conv", (2, 12, 9, 9), (32, 6, 3, 3), 0, {"group": 2, "dilations": [2, 1]}),
    "signal": ("Conv", (2, 8, 99), (20, 8, 5), 0, {"pads": [2, 2]}),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    "x_type, w_type, options",
    [
        (U8, I8, {"activation": "Relu"}),
        (I8, I8, {"activation": "Clip", "per_channel": False}),
        (U8, U8, {"activation": "LeakyRelu", "symmetric": False}),
        (I8, U8, {}),
    ],
)
def test_a_qdq_layer_is_one_product_of_integers(device, layer, x_type, w_type, options):
    op, x_shape, w_shape, axis, attributes = LAYERS[layer]
    x = steps(x_type, *x_shape, seed=2)
    file = qdq_layer(op, x, steps(w_type, *w_shape), axis, **options, **attributes)
    model = abreast.load(file, device)
    assert_within_a_step(model.run({"x": x})["y"], as_written(file, {"x": x}))
    assert report_line(model, "fallback") is None
    if multiplies_integers(device):
        assert launches(model) == {"integer conv" if op == "Conv" else "integer matmul": 1}


def residual_network(dtype, rectified):
    """A stem, a max pool and a skip connection. After a ReLU, the zero point is the type's least value."""
    least = np.iinfo(dtype).min
    weights = {"least": dtype(least), "middle": dtype(least + 131)}

    def quantized(name, scale, zero):
        weights[f"{name}_scale"] = F(scale)
        return [
            node("QuantizeLinear", f"{name} {name}_scale {zero}", f"{name}_steps"),
            node("DequantizeLinear", f"{name}_steps {name}_scale {zero}", f"{name}_real"),
        ]

    def conv(x, y, channels):
        weights[f"{y}_w"], weights[f"{y}_w_scale"] = steps(I8, 32, channels, 3, 3), scales(32) / F(channels)
        return [
            node("DequantizeLinear", f"{y}_w {y}_w_scale", f"{y}_weights", axis=0),
            node("Conv", f"{x}_real {y}_weights", y, pads=[1] * 4),
        ]

    nodes = [
        *quantized("x", 0.03, "middle"),
        *conv("x", "stem", 3),
        *quantized("stem", 0.0213, "least"),
        node("MaxPool", "stem_real", "pool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        *quantized("pool", 0.0213, "least"),
        *conv("pool", "branch", 32),
        *quantized("branch", 0.0171, "middle"),
        node("Add", "branch_real pool_real", "sum"),
        node("Relu" if rectified else "Identity", "sum", "activated"),
        *quantized("activated", 0.0247, "least"),
        node("Identity", "activated_real", "y"),
    ]
    return make_model(nodes, {"x": (F, ["batch", 3, 21, 30])}, {"y": (F, None)}, weights)


@pytest.mark.parametrize("dtype, rectified", [(U8, False), (U8, True), (I8, True)])
def test_a_residual_network_stays_in_bytes(device, dtype, rectified):
    file = residual_network(dtype, rectified)
    model = abreast.load(file, device, max_batch=16, reproducible=True)
    requests = [{"x": normal(1, 3, 21, 30, seed=seed)} for seed in range(8)]
    got = np.concatenate([answer["y"] for answer in assert_merges_exactly(model, requests)])
    wanted = np.concatenate([as_written(file, request) for request in requests])
    assert_within_a_step(np.rint(got / F(0.0247)), np.rint(wanted / F(0.0247)))
    if multiplies_integers(device):
        assert launches(model) == {"elementwise": 2, "pool": 1, "integer conv": 2}
        assert re.search(r"pool\(.*-> uint8", model.report)


@pytest.mark.parametrize(
    "activation, filters, group", [("Sigmoid", 16, 1), ("HardSwish", 16, 1), ("Relu", 8, 8)]
)
def test_other_activations_and_depthwise_layers_are_finished_in_floats(device, activation, filters, group):
    x = steps(U8, 2, 8, 20, 20)
    file = qdq_layer("Conv", x, steps(I8, filters, 8 // group, 3, 3), 0, activation, group=group)
    assert_within_a_step(abreast.load(file, device).run({"x": x})["y"], as_written(file, {"x": x}))


def test_a_qdq_sum_that_would_overflow_stays_in_floats():
    x, w = np.full((2, 120_000), 255, U8), np.full((120_000, 2), 127, I8)
    file = qdq_layer("MatMul", x, w, 1)
    assert (abreast.load(file, "cpu").run({"x": x})["y"] == 255).all()


def test_scales_along_the_depth_stay_in_floats():
    weights = {"w": steps(I8, 32, 32), "scale": scales(32), "x_scale": F(0.1)}
    nodes = [
        node("DequantizeLinear", "x x_scale", "real"),
        node("DequantizeLinear", "w scale", "weights", axis=0),
        node("MatMul", "real weights", "y"),
    ]
    file, x = make_model(nodes, {"x": (U8, [4, 32])}, {"y": (F, None)}, weights), {"x": steps(U8, 4, 32)}
    assert relative_error(abreast.load(file, "cpu").run(x)["y"], as_written(file, x)) < 1e-6


def test_an_integer_formula_keeps_its_own_roundings(device):
    """Its division by the result's scale is not folded into the others, as a QDQ layer's is."""
    weights = {"w": steps(I8, 3, 4096) // 32, "scale": F(0.1), "step": F(0.6), "zero": U8(128)}
    nodes = [
        node("MatMulInteger", "x w", "sums"),
        node("Cast", "sums", "floats", to=onnx.TensorProto.FLOAT),
        node("Mul", "floats scale", "real"),
        node("QuantizeLinear", "real step zero", "y"),
    ]
    x = steps(U8, 64, 3) // 2
    real = (x.astype(int) @ weights["w"]).astype(F) * weights["scale"]
    wanted = np.clip(np.rint(real / weights["step"]) + 128, 0, 255)
    assert (
        wanted != np.clip(np.rint((x.astype(int) @ weights["w"]).astype(F) * (F(0.1) / F(0.6))) + 128, 0, 255)
    ).any()
    file = make_model(nodes, {"x": (U8, ["batch", 3])}, {"y": (U8, None)}, weights)
    np.testing.assert_array_equal(abreast.load(file, device).run({"x": x})["y"], wanted)


@pytest.mark.parametrize("group", [1, 4])
def test_padding_that_depends_on_the_size_is_the_zero_point(device, group):
    weights = {"w": steps(U8, 4, 4 // group, 3, 3), "x_zero": U8(77), "w_zero": U8(120)}
    layer = node("ConvInteger", "x w x_zero w_zero", "y", auto_pad="SAME_UPPER", strides=[2, 2], group=group)
    file = make_model([layer], {"x": (U8, [1, 4, "height", "width"])}, {"y": (np.int32, None)}, weights)
    for size in (7, 8):
        assert_agrees(file, {"x": steps(U8, 1, 4, size, size + 3)}, device)


@pytest.mark.parametrize("group", [1, 4])
def test_the_zero_points_of_filters_may_have_the_rank_of_the_weights(device, group):
    def run(zero):
        layer = node("ConvInteger", ["x", "w", "", "zero"], "y", group=group)
        weights = {"w": steps(U8, 4, 4 // group, 3, 3), "zero": zero}
        file = make_model([layer], {"x": (U8, [1, 4, 5, 5])}, {"y": (np.int32, None)}, weights)
        return abreast.load(file, device).run({"x": steps(U8, 1, 4, 5, 5)})["y"]

    np.testing.assert_array_equal(run(steps(U8, 4, 1, 1, 1)), run(steps(U8, 4)))


@pytest.mark.parametrize(
    "dtype, block, has_zero",
    [
        (I8, 0, False),
        (U8, 0, False),
        (U8, 64, True),
        (I8, 32, True),
        (ml_dtypes.int4, 32, False),
        (ml_dtypes.uint4, 16, True),
    ],
)
def test_dequantised_weights_stay_narrow(device, dtype, block, has_zero):
    depth, columns = 1024, 1000
    each = (depth // block, columns) if block else (columns,)
    weights = {"w": steps(dtype, depth, columns), "scale": scales(*each)}
    weights |= {"zero": steps(dtype, *each, seed=3)} if has_zero else {}
    attributes = {"axis": 0, "block_size": block} if block else {"axis": 1}
    nodes = [node("DequantizeLinear", list(weights), "real", **attributes), node("MatMul", "x real", "y")]
    file = make_model(nodes, {"x": (F, ["batch", depth])}, {"y": (F, None)}, weights, opset=21)
    model, x = abreast.load(file, device), {"x": normal(5, depth)}
    assert relative_error(model.run(x)["y"], as_written(file, x)) < 1e-5
    assert launches(model) == {"weight-only matmul": 1}
    assert megabytes(model) < 1.2 * len(file) / 1e6


def test_a_quantised_table_is_dequantised_after_the_lookup(device):
    weights = {"table": steps(I8, 4000, 256), "scale": F(0.03), "zero": I8(5)}
    nodes = [node("DequantizeLinear", "table scale zero", "real"), node("Gather", "real ids", "y")]
    file = make_model(nodes, {"ids": (np.int64, ["batch", 3])}, {"y": (F, None)}, weights)
    assert_agrees(file, {"ids": np.array([[0, 3999, -7]])}, device, 1e-7)
    assert megabytes(abreast.load(file, device)) < 1.2


def n_bits(output, numbers, bits, block, zeros=None):
    """A MatMulNBits of x by numbers[columns, depth], its tensors, and the weights that they stand for."""

    def packed(fields, count):
        fields = np.pad(fields, [(0, 0), (0, -fields.shape[1] % count)]).reshape(len(fields), -1, 8 // bits)
        return (fields << np.arange(0, 8, bits)).sum(-1).astype(U8)

    columns, depth = numbers.shape
    scale = scales(columns, -(-depth // block), mean=1 / 2**bits / np.sqrt(depth))
    tensors = {f"{output}_b": packed(numbers, block).reshape(*scale.shape, -1), f"{output}_scale": scale}
    if zeros is not None:
        tensors[f"{output}_zero"] = packed(zeros, 8 // bits)
    zeros = np.full(scale.shape, 2 ** (bits - 1)) if zeros is None else zeros
    real = (numbers - zeros.repeat(block, 1)[:, :depth]).astype(F) * scale.repeat(block, 1)[:, :depth]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return node("MatMulNBits", ["x", *tensors], [output], domain=MICROSOFT, **attributes), tensors, real.T


@pytest.mark.parametrize(
    "bits, block, depth, has_zeros",
    [(4, 32, 576, False), (4, 16, 203, True), (8, 128, 130, True), (2, 64, 100, False)],
)
def test_matmul_n_bits_has_the_bits_of_the_unpacked_weights(bits, block, depth, has_zeros):
    """The unit is gated, and its two products are all that runs."""
    random, columns = np.random.default_rng(0), 150
    zeros = random.integers(0, 2**bits, (columns, -(-depth // block))) if has_zeros else None
    gate, up = (
        n_bits(name, random.integers(0, 2**bits, (columns, depth)), bits, block, zeros)
        for name in ("gate", "up")
    )
    unit = [node("Sigmoid", "gate", "s"), node("Mul", "gate s", "silu"), node("Mul", "silu up", "y")]
    ports = {"x": (F, ["batch", "length", depth])}, {"y": (F, None)}
    narrow = abreast.load(make_model([gate[0], up[0], *unit], *ports, gate[1] | up[1]), "cpu")
    products = [node("MatMul", "x g", "gate"), node("MatMul", "x u", "up")]
    plain = abreast.load(make_model(products + unit, *ports, {"g": gate[2], "u": up[2]}), "cpu")
    assert launches(narrow) == {"weight-only matmul": 2}
    requests = [{"x": normal(1, length, depth, seed=length)} for length in (1, 2, 3, 7, 40, 300)]
    for request in requests:
        np.testing.assert_array_equal(narrow.run(request)["y"], plain.run(request)["y"])


@pytest.mark.parametrize(
    "stored, dtype, bound", [(F, None, 1e-6), (F, "float16", 2e-3), (np.float16, None, 2e-3)]
)
def test_matmul_n_bits_agrees_on_every_device(device, stored, dtype, bound):
    random, columns, depth = np.random.default_rng(0), 1500, 1000
    zeros = random.integers(0, 16, (columns, -(-depth // 32)))
    product, tensors, real = n_bits("y", random.integers(0, 16, (columns, depth)), 4, 32, zeros)
    tensors["y_scale"] = tensors["y_scale"].astype(stored)
    file = make_model([product], {"x": (stored, ["batch", "length", depth])}, {"y": (stored, None)}, tensors)
    model = abreast.load(file, device, dtype=dtype)
    assert launches(model)["weight-only matmul"] == 1 and megabytes(model) < 1.2
    for length in (1, 70):
        x = normal(2, length, depth).astype(stored)
        assert relative_error(model.run({"x": x})["y"], x.astype(float) @ real) < bound


@pytest.fixture
def quantized_block(tmp_path):
    path = tmp_path / "block.onnx"
    quantize_dynamic(onnx.load_from_string(transformer_block()), path, per_channel=True, reduce_range=True)
    return path


def test_dynamic_quantisation_fuses_its_scales_biases_and_activation(quantized_block, device):
    if not multiplies_integers(device):
        pytest.skip("needs integer products")
    model = abreast.load(quantized_block, device, max_batch=64, reproducible=True)
    assert report_line(model, "fallback") is None
    assert not re.search(r"integer matmul\(.*-> int32", model.report)
    assert re.search(r"integer matmul\(.*\) gelu -> float32", model.report)
    requests = [
        {"x": normal(1, length, 64, seed=length) * length} for length in (3, 8, 17, 30, 41, 64, 90, 200)
    ]
    assert_packs_exactly(model, requests)


@pytest.mark.parametrize(
    "units, per_channel, weight_type", [(4, False, "QInt8"), (70, True, "QInt8"), (300, False, "QUInt8")]
)
def test_a_quantised_lstm_rounds_as_onnx_runtime_does(tmp_path, units, per_channel, weight_type):
    weights = {
        "w": normal(2, 4 * units, 5) / 2,
        "r": normal(2, 4 * units, units, seed=1) / F(np.sqrt(units)),
        "b": normal(2, 8 * units, seed=2),
    }
    layer = node("LSTM", "x w r b", "y", hidden_size=units, direction="bidirectional")
    plain, path = (
        make_model([layer], {"x": (F, [3, 1, 5])}, {"y": (F, None)}, weights),
        tmp_path / "lstm.onnx",
    )
    quantize_dynamic(
        onnx.load_from_string(plain),
        path,
        per_channel=per_channel,
        reduce_range=True,
        weight_type=onnxruntime.quantization.QuantType[weight_type],
    )
    model = abreast.load(path, "cpu", max_batch=16)
    requests = [{"x": normal(3, 1, 5, seed=seed)} for seed in range(9)]
    # A last bit can flip one of a state's steps, which a few of the requests may meet.
    errors = [
        relative_error(got["y"], reference(path, x)["y"])
        for x, got in zip(requests, assert_merges_exactly(model, requests), strict=True)
    ]
    assert np.median(errors) < 1e-6
    assert max(errors) < 2e-3


def test_a_quantised_addition_is_exact(device):
    weights = {
        "s": F(0.094),
        "t": F(0.039),
        "u": F(0.041),
        "a_zero": U8(184),
        "b_zero": I8(-3),
        "zero": I8(9),
    }
    nodes = [
        node("DequantizeLinear", "a s a_zero", "p"),
        node("DequantizeLinear", "b t b_zero", "q"),
        node("Add", "p q", "sum"),
        node("QuantizeLinear", "sum u zero", "y"),
    ]
    file = make_model(nodes, {"a": (U8, [256, 1]), "b": (I8, [1, 259])}, {"y": (I8, None)}, weights)
    inputs = {"a": np.arange(256, dtype=U8)[:, None], "b": np.arange(259).astype(I8)[None]}
    total = (inputs["a"] - F(184)) * weights["s"] + (inputs["b"] + F(3)) * weights["t"]
    wanted = np.clip(np.rint(total / weights["u"]) + 9, -128, 127)
    got = abreast.load(file, device).run(inputs)["y"]
    if device == "cpu":
        np.testing.assert_array_equal(got, wanted)
    assert_within_a_step(got, wanted.astype(I8))


@pytest.mark.parametrize("op, find", [("ReduceMin", np.min), ("ReduceMax", np.max)])
def test_the_extreme_of_a_long_row_is_the_same_alone_and_merged(op, find):
    """Alone, the cores share the row."""
    model = abreast.load(
        make_model([node(op, "x", "y", axes=[1])], {"x": (F, ["batch", 20_011])}, {"y": (F, None)}), "cpu"
    )
    rows = normal(8, 20_011)
    rows[1, -1], rows[2, 9000], rows[3, [5, 17_000]], rows[4, -2] = 50, np.nan, (np.inf, -np.inf), -50
    rows[5], rows[6] = np.abs(rows[5]), -np.abs(rows[6])
    rows[5:7, [3, 12_000]] = [0.0, -0.0]
    rows[7] = 0
    together = model.run({"x": rows})["y"]
    np.testing.assert_array_equal(together[:, 0], find(rows, axis=1))
    assert b"".join(model.run({"x": row[None]})["y"].tobytes() for row in rows) == together.tobytes()


def test_bfloat16_on_the_cpu_rounds_the_factors_where_the_processor_can():
    w, x = normal(512, 1000), normal(70, 512, seed=1)
    file = make_model([node("MatMul", "x w", "y")], {"x": (F, ["batch", 512])}, {"y": (F, None)}, {"w": w})
    model = abreast.load(file, "cpu", dtype="bfloat16")
    rounds = "bfloat16" in report_line(model, "products")
    assert megabytes(model) == pytest.approx(1 if rounds else 2, abs=0.1)
    factors = [each.astype(ml_dtypes.bfloat16 if rounds else F).astype(float) for each in (x, w)]
    assert relative_error(model.run({"x": x})["y"], factors[0] @ factors[1]) < 1e-6
    assert "bfloat16" not in report_line(abreast.load(file, "cpu"), "products")


@pytest.mark.parametrize("outputs", ["y", "y skip"])
def test_a_value_is_stored_in_bfloat16_only_if_products_alone_read_it(outputs):
    weights = {name: normal(48, 48, seed=seed) / 7 for seed, name in enumerate("uvw")}
    nodes = [
        node("MatMul", "x u", "skip"),
        node("MatMul", "skip v", "product"),
        node("Relu", "product", "hidden"),
        node("MatMul", "hidden w", "branch"),
        node("Add", "branch skip", "y"),
    ]
    file = make_model(nodes, {"x": (F, ["batch", 9, 48])}, dict.fromkeys(outputs.split(), (F, None)), weights)
    model, x = abreast.load(file, "cpu", dtype="bfloat16"), normal(2, 9, 48, seed=3)
    rounds = "bfloat16" in report_line(model, "products")

    def rounded(array):
        return array.astype(F).astype(ml_dtypes.bfloat16 if rounds else F).astype(float)

    u, v, w = map(rounded, weights.values())
    skip = rounded(x) @ u
    branch = rounded(np.maximum(rounded(skip) @ v, 0)) @ w
    wanted = branch + (skip if "skip" in outputs else rounded(skip))
    # A sum within a last bit of a tie may be rounded the other way, which changes its own row.
    assert np.median(np.abs(model.run({"x": x})["y"] - wanted)) < 1e-6
    assert report_line(model, "launches").endswith(": 3 matmul")


def exact_in_bfloat16(*shape, seed):
    return normal(*shape, seed=seed).astype(ml_dtypes.bfloat16).astype(F)


def test_a_3d_convolution_keeps_its_partial_sums_in_float32():
    x, w = exact_in_bfloat16(1, 4, 6, 6, 6, seed=0), exact_in_bfloat16(16, 4, 3, 3, 3, seed=1)
    file = make_model([node("Conv", "x w", "y")], {"x": (F, x.shape)}, {"y": (F, None)}, {"w": w})
    narrow, wide = (abreast.load(file, "cpu", dtype=dtype).run({"x": x})["y"] for dtype in ("bfloat16", None))
    assert relative_error(narrow, wide) < 1e-6


@pytest.mark.parametrize("queries, is_rounded", [("keys", True), (20, True), (1, False), ("queries", False)])
def test_attention_is_rounded_to_bfloat16_unless_it_may_be_a_decoders_step(queries, is_rounded):
    nodes = [
        node("Transpose", "k", "turned", perm=[0, 1, 3, 2]),
        node("MatMul", "q turned", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights k", "y"),
    ]
    ports = {"q": (F, ["batch", 2, queries, 16]), "k": (F, ["batch", 2, "keys", 16])}
    file = make_model(nodes, ports, {"y": (F, None)})
    request = {"q": normal(1, 2, 1 if queries == 1 else 20, 16) / 4, "k": normal(1, 2, 20, 16, seed=1)}
    narrow, wide = (abreast.load(file, "cpu", dtype=dtype).run(request)["y"] for dtype in ("bfloat16", None))
    can_round = "bfloat16" in report_line(
        abreast.load(transformer_block(), "cpu", dtype="bfloat16"), "products"
    )
    least, most = (1e-4, 1e-2) if is_rounded and can_round else (0, 1e-6)
    assert least <= relative_error(narrow, wide) < most


def test_bfloat16_is_float32_on_other_processors(monkeypatch):
    monkeypatch.setenv("ABREAST_CPU_ISA", "avx2")
    model = abreast.load(transformer_block(), "cpu", dtype="bfloat16", threads=1)
    assert report_line(model, "products") == "float32"


def rounded_to_float8(rows):
    rows = rows.astype(np.float16).astype(float)
    scale = 2 ** np.ceil(np.log2(np.abs(rows).max(-1, keepdims=True) / 448))
    return (rows / scale).astype(ml_dtypes.float8_e4m3fn).astype(float) * scale


def test_float8_rounds_the_factors_of_large_matmuls_where_the_device_can(device):
    w, small, x = normal(512, 2000), normal(512, 100, seed=2), normal(70, 512, seed=1) * scales(70, 1, mean=1)
    nodes = [node("MatMul", "x w", "y"), node("Neg", "x", "other"), node("MatMul", "other small", "z")]
    outputs = {"y": (F, None), "z": (F, None)}
    file = make_model(nodes, {"x": (F, ["batch", 512])}, outputs, {"w": w, "small": small})
    model = abreast.load(file, device, dtype="float8")
    rounds = "products  float8" in model.report
    assert not rounds or (device.startswith("cuda") and megabytes(model) < 1.2)
    got = model.run({"x": x})
    wanted = rounded_to_float8(x) @ rounded_to_float8(w.T).T if rounds else x @ w
    assert relative_error(got["y"], wanted) < 1e-3
    assert relative_error(got["z"], -x @ small) < 1e-3
    assert "float8" not in abreast.load(file, device, dtype="float16").report


def test_no_float8_scale_is_taken_across_requests(device):
    up, down = normal(128, 512) / F(10), normal(512, 128, seed=1) / F(20)
    nodes = [
        node("MatMul", "x up", "wide"),
        node("Relu", "wide", "hidden"),
        node("MatMul", "hidden down", "y"),
    ]
    file = make_model(nodes, {"x": (F, ["batch", 128])}, {"y": (F, None)}, {"up": up, "down": down})
    model = abreast.load(file, device, dtype="float8", max_batch=64, reproducible=True)
    requests = [{"x": normal(2, 128, seed=seed) * F(3.0 ** (seed - 5))} for seed in range(11)]
    for request, got in zip(requests, assert_merges_exactly(model, requests), strict=True):
        assert relative_error(got["y"], np.maximum(request["x"] @ up, 0) @ down) < 0.08


def test_a_bias_that_turns_a_unit_off_leaves_the_others_their_float8_digits(device):
    x, up, down = normal(70, 128), normal(128, 512, seed=1) / F(10), normal(512, 128, seed=2) / F(20)
    bias = np.where(np.arange(512) == 7, -65504, 0).astype(F)
    nodes = [
        node("Gemm", "x up bias", "wide"),
        node("Relu", "wide", "hidden"),
        node("MatMul", "hidden down", "y"),
    ]
    file = make_model(nodes, {"x": (F, [70, 128])}, {"y": (F, None)}, {"up": up, "down": down, "bias": bias})
    got = abreast.load(file, device, dtype="float8").run({"x": x})["y"]
    assert relative_error(got, np.maximum(x @ up + bias, 0) @ down) < 0.07


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8"])
def test_an_integer_product_may_feed_a_matmul_of_a_narrower_type(device, dtype):
    x, w, last = steps(U8, 9, 64), steps(I8, 64, 48), normal(48, 16)
    nodes = [
        node("DequantizeLinear", "x scale", "real"),
        node("DequantizeLinear", "w scale", "weights"),
        node("MatMul", "real weights", "product"),
        node("MatMul", "product last", "y"),
    ]
    file = make_model(nodes, {"x": (U8, [9, 64])}, {"y": (F, None)}, {"w": w, "scale": F(0.01), "last": last})
    got = abreast.load(file, device, dtype=dtype).run({"x": x})["y"]
    assert relative_error(got, (x * 0.01) @ (w * 0.01) @ last) < 1e-2
