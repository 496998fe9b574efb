"""abreast compare."""

import re

import numpy as np
import pytest

import abreast
from merging import report_line
from onnx_models import make_model, node, normal, relative_error

F = np.float32


@pytest.fixture
def compare(command, saved, tmp_path, device):
    def call(model, dtype, x=None, status=0):
        given = []
        if x is not None:
            np.save(tmp_path / "x.npy", x)
            given = [f"--input=x={tmp_path / 'x.npy'}"]
        flags = ["--device", device, "--dtype", dtype, "--seconds", 0.01, *given]
        lines = command("compare", saved(model), *flags, status=status).stdout.splitlines()
        return dict(line.split(": ", 1) for line in lines)

    return call


def two_layers(first):
    """The mask has infinities in any type."""
    weights = {"first": first, "second": normal(64, 8) / 8, "zero": F(0), "never": F(-np.inf)}
    nodes = [
        node("Less", "x zero", "hidden"),
        node("Where", "hidden never zero", "mask"),
        node("MatMul", "x first", "wide", name="widen"),
        node("MatMul", "wide second", "y", name="finish"),
        node("ArgMax", "y", "best", axis=1),
    ]
    outputs = {"mask": (F, None), "y": (F, None), "best": (np.int64, None)}
    return make_model(nodes, {"x": (F, ["batch", 64])}, outputs, weights)


def test_the_error_is_that_of_the_narrower_model(compare, device):
    file, x = two_layers(normal(64, 64) / 8), normal(5, 64, seed=1)
    said = compare(file, "bfloat16", x)
    narrow, wide = (
        abreast.load(file, device, dtype=dtype).run({"x": x}) for dtype in ("bfloat16", "float32")
    )
    error = float(re.fullmatch(r"float32 5x8, relative error (\S+), largest difference \S+", said["y"])[1])
    assert error == pytest.approx(relative_error(narrow["y"], wide["y"]), rel=0.06)
    assert said["best"] == f"int64 5x1, of which {(narrow['best'] != wide['best']).sum()} differ"
    assert said["mask"].endswith("relative error 0.0e+00, largest difference 0")
    assert said["overflow"] == "none"
    assert re.fullmatch(r"[\d.]+, from [\d.]+ ms to [\d.]+ ms for a lone request", said["speed-up"])


def test_inputs_are_made_up(compare):
    assert compare(two_layers(normal(64, 64)), "float32")["y"].startswith(
        "float32 1x8, relative error 0.0e+00"
    )


@pytest.mark.parametrize("dtype, weight, element", [("float16", 100, 100), ("bfloat16", 1 / 128, 3.4e38)])
def test_the_first_step_that_overflows_is_named(compare, device, dtype, weight, element):
    """The second element is finite in float32, and rounds to bfloat16's infinity."""
    first = np.full((64, 64), weight, F) * (1 if dtype == "float16" else np.eye(64, dtype=F))
    file = two_layers(first)
    if report_line(abreast.load(file, device, dtype=dtype), "products") != dtype:
        pytest.skip(f"this device computes in float32 in place of {dtype}")
    said = compare(file, dtype, np.full((2, 64), element, F), status=1)
    assert said["y"] == "float32 2x8, of which 16 are infinite or NaN, and finite in float32"
    assert said["overflow"].startswith("first in node 'widen' (")
