"""`abreast.backend`, as ONNX's tools use it."""

import numpy as np
import onnx
import pytest

import abreast
from abreast import backend
from onnx_models import doubler, node, normal
from test_operators import open_model

X = normal(2, 4)


def test_inputs_and_outputs_go_by_position_or_name(device):
    model = onnx.load_from_string(doubler())
    prepared = backend.prepare(model, device.upper(), batching=False)
    assert backend.supports_device(device.upper()) and backend.is_compatible(model, device.upper())
    for inputs in (X, [X], {"x": X}):
        outputs = prepared.run(inputs)
        assert outputs[0] is outputs["y"]
        np.testing.assert_array_equal(outputs[0], 2 * X)
    np.testing.assert_array_equal(backend.run_model(model, [X], device.upper())[0], 2 * X)
    for inputs in ([], [X, X], {"z": X}):
        with pytest.raises(abreast.Error, match="inputs are"):
            prepared.run(inputs)


def test_an_input_that_must_be_a_constant_may_change():
    ports = {"x": (np.float32, X.shape), "given": (np.int64, [1])}
    nodes = [node("Neg", "given", "axes"), node("ReduceSum", "x axes", "y", keepdims=0)]
    prepared = backend.prepare(onnx.load_from_string(open_model(nodes, ports, ["y"])))
    assert prepared.constant_inputs == {"given"}
    for axis in (1, 1, 2, 1):
        np.testing.assert_allclose(prepared.run([X, np.array([axis])])[0], X.sum(-axis), 1e-6)


def test_one_node():
    np.testing.assert_array_equal(
        backend.run_node(node("Clip", ["x", "", "high"], "y"), [X, X[0, 0]])[0], X.clip(None, X[0, 0])
    )
    np.testing.assert_array_equal(
        backend.run_node(node("Clip", "x", "y", min=0.0), [X], opset_version=6)[0], X.clip(0)
    )


def test_what_is_not_supported():
    assert not backend.supports_device("TPU") and not backend.supports_device("CUDA:99")
    ports = {"x": (np.float32, X.shape)}
    for op, opset in (("Unheard", 17), ("PRelu", 6)):  # that PRelu broadcast in another way
        assert not backend.is_compatible(
            onnx.load_from_string(open_model([node(op, "x x", "y")], ports, ["y"], opset=opset))
        )


def test_the_package_imports_without_onnx(python):
    assert python("-c", "import sys, abreast; print('onnx' in sys.modules)") == "False\n"
