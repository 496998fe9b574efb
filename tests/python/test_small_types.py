"""FP8, FP4 and integers of 4 or 2 bits, between QuantizeLinear and DequantizeLinear and as weights."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import abreast
from onnx_models import make_model, node

F = np.float32
FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
# These include each small float, and each tie between two of them. Their neighbours are just off those.
HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(F)
NUMBERS = HALVES[np.isfinite(HALVES)]
NUMBERS = np.concatenate(
    [NUMBERS, np.nextafter(NUMBERS, F(np.inf)), np.nextafter(NUMBERS, F(-np.inf)), F([3e38, -1e-30])]
)


def round_trip(device, x, weights, **attributes):
    nodes = [
        node("QuantizeLinear", ["x", *weights], "q", **attributes),
        node("DequantizeLinear", ["q", *weights], "y"),
    ]
    model = make_model(nodes, {"x": (F, ["count"])}, {"y": (F, None)}, weights, opset=25)
    return abreast.load(model, device).run({"x": x})["y"]


@pytest.mark.parametrize("name", FLOATS)
def test_a_float_is_rounded_to_even_and_saturates(device, name):
    dtype = getattr(ml_dtypes, name)
    most = float(ml_dtypes.finfo(dtype).max)
    got = round_trip(device, NUMBERS, {"scale": F(1), "zero": dtype(0)})
    np.testing.assert_array_equal(got, NUMBERS.clip(-most, most).astype(dtype).astype(F))


@pytest.mark.parametrize("name", FLOATS[:4])
def test_without_saturation_a_large_float_is_nan_or_infinite(device, name):
    dtype, x = getattr(ml_dtypes, name), np.append(NUMBERS, F([np.inf, -np.inf, np.nan]))
    element_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    got = round_trip(device, x, {"scale": F(1)}, saturate=0, output_dtype=element_type)
    np.testing.assert_array_equal(got, x.astype(dtype).astype(F))


@pytest.mark.parametrize("name", INTEGERS)
def test_an_integer_is_rounded_to_even_and_saturates(device, name):
    dtype, x = getattr(ml_dtypes, name), np.arange(-40, 40, dtype=F) / 4
    limits = ml_dtypes.iinfo(dtype)
    got = round_trip(device, x, {"scale": F(0.5), "zero": dtype(1)})
    np.testing.assert_array_equal(got, ((np.rint(2 * x) + 1).clip(limits.min, limits.max) - 1) / 2)


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
def test_every_bit_pattern_is_read(device, name):
    dtype = getattr(ml_dtypes, name)
    bits = (ml_dtypes.finfo if name in FLOATS else ml_dtypes.iinfo)(dtype).bits
    weights = {"w": (np.arange(2**bits + 1) % 2**bits).astype(np.uint8).view(dtype)}
    model = make_model(
        [node("DequantizeLinear", "w x", "y")], {"x": (F, [])}, {"y": (F, None)}, weights, opset=25
    )
    np.testing.assert_array_equal(
        abreast.load(model, device).run({"x": np.array(2, F)})["y"], 2 * weights["w"].astype(F)
    )
