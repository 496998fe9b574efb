"""The operators that ONNX Runtime's optimiser and quantisers write, alone and in the files that they make."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization

import abreast
from merging import assert_merges_exactly
from onnx_models import assert_agrees, make_model, node, normal, reference
from test_composed_operators import MICROSOFT
from test_operators import IMAGE, assert_matches, case, each, integers, open_model, weights

F = np.float32


def steps(dtype, *shape, seed=0):
    return integers(*shape, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max + 1, dtype=dtype, seed=seed)


def small_weights(dtype, *shape):
    """Without VNNI, ONNX Runtime's sums of full-range weights saturate."""
    return list(steps(dtype, *shape, seed=7) // 2)


def fused_cases():
    layer = IMAGE, weights(6, 2, 3, 3), weights(6)
    how = {"group": 2, "pads": [1] * 4, **MICROSOFT}
    yield from (case("FusedConv", *layer, activation=name, **how) for name in each("Relu Sigmoid Tanh"))
    for name, numbers in (("LeakyRelu", [0.3]), ("Clip", [-0.5, 6.0]), ("HardSigmoid", [0.1, 0.4])):
        yield case("FusedConv", *layer, activation=name, activation_params=numbers, **how)
    yield case("FusedConv", *layer[:2], None, normal(2, 6, 7, 9), activation="Relu", **how)
    layer = normal(3, 5), weights(4, 5), weights(4)
    how = {"transB": 1, "alpha": 0.5, "beta": 2.0, **MICROSOFT}
    for name in each("Relu Sigmoid Softplus Softsign Tanh"):
        yield case("FusedGemm", *layer, activation=name, **how)
    for name in each("Elu LeakyRelu ThresholdedRelu"):
        yield case("FusedGemm", *layer, activation=name, activation_alpha=0.3, **how)
    for name in each("HardSigmoid ParametricSoftplus ScaledTanh"):
        yield case("FusedGemm", *layer, activation=name, activation_alpha=0.3, activation_beta=0.6, **how)
    yield case("FusedGemm", *layer, activation="Selu", activation_alpha=0.3, activation_gamma=2.0, **how)
    yield case("TransposeMatMul", *layer[:2], transB=1, alpha=0.5, **MICROSOFT)


def qlinear_cases():
    for dtype in (np.uint8, np.int8):

        def operand(*shape, seed=0, dtype=dtype):
            return steps(dtype, *shape, seed=seed), F(0.0317 + 0.0113 * seed), dtype(100 - 31 * seed)

        a, b, result = operand(2, 3, 5), operand(5, seed=1), (F(0.0571), dtype(17))
        for op in ("QLinearAdd", "QLinearMul"):
            yield case(op, *a, *b, *result, **MICROSOFT)
            yield case(op, *b, *a, result[0], **MICROSOFT)
        yield case("QLinearLeakyRelu", *a, *result, alpha=0.3, **MICROSOFT)
        unit = F(1 / 256), dtype(np.iinfo(dtype).min)
        yield case("QLinearSigmoid", *a, *unit, **MICROSOFT)
        for opset in (11, 13):
            subject = case("QLinearSoftmax", *a, *unit, axis=1, **MICROSOFT)
            subject.attributes["opset"] = opset
            yield subject
        yield case("QLinearWhere", normal(3, 5) > 0, *a, *b, *result, **MICROSOFT)
        yield case("QLinearConcat", *result, *a, *operand(2, 4, 5, seed=2), axis=1, **MICROSOFT)
        image, window = operand(2, 6, 7, 6), {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
        for last in (0, 1):
            how = {"channels_last": last, **MICROSOFT}
            yield case("QLinearGlobalAveragePool", *image, *result, **how)
            yield case("QLinearAveragePool", *image, *result, count_include_pad=last, **window, **how)
            kernel = small_weights(np.int8, 4, 6, 3, 2), F(0.001), np.int8(0)
            yield case(
                "QLinearConv", *image, *kernel, *result, [*np.int32([9, -900, 0, 70])], **window, **how
            )
        yield case("NhwcMaxPool", image[0], **window, **MICROSOFT)


def product_cases():
    for a_type, b_type in ((np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)):
        a, b = steps(a_type, 2, 3, 8), small_weights(b_type, 8, 6)
        a_scale, a_zero, bias = F(0.0317), a_type(100), weights(6)
        by_column = list(np.abs(normal(6)) / 100), list(integers(6, low=0, high=9, dtype=b_type))
        for b_scale, b_zero in ((F(0.0043), b_type(3)), by_column):
            yield case("MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, bias, **MICROSOFT)
            if a_type == np.uint8:
                yield case("DynamicQuantizeMatMul", normal(2, 3, 8), b, b_scale, b_zero, bias, **MICROSOFT)
            rest = b_scale, b_zero, list(integers(6, low=-999, high=999, dtype=np.int32))
            yield case("QGemm", a[0], a_scale, a_zero, b, *rest, alpha=0.5, **MICROSOFT)
            first, second, result = a[0].T.copy(), list(np.transpose(b)), (F(0.0571), a_type(17))
            yield case(
                "QGemm", first, a_scale, a_zero, second, *rest, *result, transA=1, transB=1, **MICROSOFT
            )
        yield case("MatMulIntegerToFloat", a[0, 0], b, a_scale, F(0.0043), **MICROSOFT)
    yield case("DynamicQuantizeMatMul", normal(3, 8), small_weights(np.int8, 8, 6), F(0.1), **MICROSOFT)
    for dtype in (np.uint8, np.int8):
        layer = steps(np.uint8, 2, 3, 8), small_weights(dtype, 8, 24), weights(24), F(0.01)
        zeros, mask, how = (np.uint8(120), dtype(3)), np.int32([2, 3]), {"num_heads": 2, **MICROSOFT}
        yield case("QAttention", *layer, F(0.004), mask, *zeros, **how)
        yield case("QAttention", *layer, list(np.abs(normal(24)) / 200), **how)
        past = normal(2, 2, 2, 5, 4)
        yield case("QAttention", *layer, F(0.004), None, *zeros, past, outputs=2, unidirectional=1, **how)


def table_cases():
    ids = integers(2, 3, low=-5, high=5)
    for bits in (4, 8):
        table, scales = list(steps(np.uint8, 5, 6 * bits)), weights(5, 3)
        how = {"bits": bits, "block_size": 16, **MICROSOFT}
        yield case("GatherBlockQuantized", table, ids, scales, **how)
        yield case(
            "GatherBlockQuantized", table, ids, scales, list(steps(np.uint8, 5, -(-3 * bits // 8))), **how
        )
    ids, mask = np.int32(np.abs(ids) % 5), np.int32([[1, 1, 0], [1, 0, 0]])
    shapes = (5, 8), (6, 8), (2, 8), (8,), (8,)
    tables = [list(steps(np.uint8, *shape, seed=seed)) for seed, shape in enumerate(shapes)]
    rest = *F([0.01, 0.02, 0.03, 0.004, 0.005]), *np.uint8([120, 130, 110, 9, 128])
    yield case("QEmbedLayerNormalization", ids, ids % 2, *tables, mask, *rest, outputs=2, **MICROSOFT)


CASES = [*fused_cases(), *qlinear_cases(), *product_cases(), *table_cases()]


@pytest.mark.parametrize("subject", CASES, ids=lambda subject: subject.op)
def test_operator(subject, device):
    subject.check(device)


@pytest.mark.parametrize("subject", {subject.op: subject for subject in CASES}.values(), ids=lambda s: s.op)
def test_a_missing_or_misshapen_input_is_an_error_or_harmless(subject):
    changes = (
        lambda x: None,
        lambda x: np.zeros((), np.asarray(x).dtype),
        lambda x: np.zeros((1, 2, 1, 3), bool),
    )
    for position, change in itertools.product(range(len(subject.operands)), changes):
        if subject.operands[position] is None:
            continue
        operands = [change(x) if i == position else x for i, x in enumerate(subject.operands)]
        changed = case(subject.op, *operands, outputs=subject.outputs)
        changed.attributes = subject.attributes
        model, feeds = changed.build("fixed")
        try:
            abreast.load(model, "cpu").run(feeds)
        except abreast.Error as error:
            assert error.status in ("invalid model", "unsupported"), error


def with_nibbles(model, element_type, **arrays):
    model = onnx.load_from_string(model)
    for name, array in arrays.items():
        model.graph.initializer.append(helper.make_tensor(name, element_type, array.shape, array.ravel()))
    return model.SerializeToString()


@pytest.mark.parametrize("element_type, low", [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
@pytest.mark.parametrize("gather_axis, quantize_axis", [(0, 1), (1, 0), (0, 0)])
@pytest.mark.parametrize("zero", ["zero", ""])
def test_a_table_of_four_bit_integers(element_type, low, gather_axis, quantize_axis, zero, device):
    table, blocks = integers(19, 35, low=low, high=low + 16), [(2, 35), (19, 3)][quantize_axis]
    how = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16, **MICROSOFT}
    nodes = [node("GatherBlockQuantized", ["table", "ids", "scales", zero], "y", **how)]
    model = open_model(nodes, {"ids": (np.int64, ["batch", 3])}, ["y"], {"scales": normal(*blocks)}, 21)
    model = with_nibbles(model, element_type, table=table, zero=integers(*blocks, low=low, high=low + 16))
    feeds = {"ids": integers(4, 3, low=-19, high=19)}
    assert_matches(abreast.load(model, device).run(feeds), reference(model, feeds))


def test_four_bit_weights_are_dequantised_and_nothing_else_takes_them(device):
    def model(op, inputs):
        plain = open_model([node(op, inputs, "y")], {"x": (F, [3, 5])}, ["y"], {"scale": F(0.3)}, 21)
        return with_nibbles(plain, TensorProto.INT4, w=integers(3, 5, low=-8, high=8), zero=np.array(-3))

    assert_agrees(model("DequantizeLinear", "w scale zero"), {"x": normal(3, 5)}, device)
    with pytest.raises(abreast.Error, match="int4 is not supported"):
        abreast.load(model("Identity", "w"), device)
    with pytest.raises(abreast.Error, match='"y" is int4, which only DequantizeLinear may read'):
        abreast.load(model("QuantizeLinear", "x scale zero"), device)


def network():
    nodes = [
        node("Conv", "x w1 b1", "c1", pads=[1] * 4),
        node("LeakyRelu", "c1", "a1", alpha=0.1),
        node("Conv", "a1 w2", "c2", pads=[1] * 4),
        node("Sigmoid", "c2", "gate"),
        node("Mul", "gate a1", "gated"),
        node("Add", "gated c1", "sum"),
        node("MaxPool", "sum", "largest", kernel_shape=[2, 2], strides=[2, 2]),
        node("AveragePool", "sum", "mean", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        node("Concat", "largest mean", "both", axis=1),
        node("GlobalAveragePool", "both", "pooled"),
        node("Flatten", "pooled", "flat"),
        node("Gemm", "flat w3 b3", "dense", transB=1),
        node("Tanh", "dense", "hidden"),
        node("MatMul", "hidden w4", "product"),
        node("Add", "product b4", "y"),
    ]
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (12, 16), "w4": (12, 10)}
    shapes |= {"b1": (8,), "b3": (12,), "b4": (10,)}
    constants = {name: normal(*shape, seed=seed) / 4 for seed, (name, shape) in enumerate(shapes.items())}
    return make_model(nodes, {"x": (F, ["batch", 3, 8, 8])}, {"y": (F, ["batch", 10])}, constants)


def optimize(source, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    options.log_severity_level = 3
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def check_file(path, operators, device, tolerance):
    assert set(each(operators)) <= {each.op_type for each in onnx.load(path).graph.node}
    requests = [{"x": normal(2, 3, 8, 8, seed=seed) * F(1 + seed / 4)} for seed in range(4)]
    assert_agrees(str(path), requests[0], device, tolerance)
    assert_merges_exactly(abreast.load(path, device, reproducible=True), requests)


def test_an_optimised_file(device, tmp_path):
    optimize(network(), path := tmp_path / "fused.onnx")
    check_file(path, "FusedConv FusedGemm", device, 1e-5)


def test_a_dynamically_quantised_and_optimised_file(device, tmp_path):
    how = {"op_types_to_quantize": ["MatMul"], "reduce_range": True}
    quantization.quantize_dynamic(onnx.load_from_string(network()), tmp_path / "plain.onnx", **how)
    optimize(str(tmp_path / "plain.onnx"), path := tmp_path / "fused.onnx")
    check_file(path, "DynamicQuantizeMatMul", device, 1e-4)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = ({"x": normal(2, 3, 8, 8, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.left, None)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_statically_quantised_file(per_channel, device, saved, tmp_path):
    how = {
        "quant_format": quantization.QuantFormat.QOperator,
        "activation_type": quantization.QuantType.QUInt8,
    }
    path = tmp_path / "quantised.onnx"
    quantization.quantize_static(
        saved(network()), path, Samples(), per_channel=per_channel, reduce_range=True, **how
    )
    operators = "QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu"
    check_file(path, f"{operators} QLinearMul QLinearSigmoid", device, 1 / 255)  # a step of the result


def test_a_file_in_one_cpu_s_layout_gets_advice():
    nodes = [node("ReorderInput", "x", "y", domain="com.microsoft.nchwc")]
    with pytest.raises(abreast.Error, match=r"nchwc; use the original file") as caught:
        abreast.load(open_model(nodes, {"x": (F, [1, 8, 2, 2])}, ["y"]), "cpu")
    assert caught.value.status == "unsupported"
