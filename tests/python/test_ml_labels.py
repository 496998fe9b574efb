"""Outputs that stand for strings or for ZipMap's dicts."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import abreast
import abreast.onnxruntime
from merging import way_of_merging
from ml_models import (
    WIDTH,
    assert_refused,
    check,
    classifier,
    forest,
    linear,
    ml,
    model_of,
    samples,
)
from onnx_models import node, normal, reference


@pytest.mark.parametrize("classes", [(3, 1, 2), ("b", "a", "c")], ids=str)
def test_zip_map_gives_labels_to_its_own_output_alone(device, classes):
    key = "classlabels_strings" if isinstance(classes[0], str) else "classlabels_int64s"
    nodes = [classifier(linear(3), classes, "LinearClassifier"), ml("ZipMap", "scores", **{key: classes})]
    model = check(nodes, normal(6, WIDTH), device, outputs="label scores y")
    assert [port.labels for port in model.outputs] == [
        classes if key.endswith("strings") else None,
        None,
        classes,
    ]
    assert "y: float32 [batch, 3], with 3 labels" in model.report


@pytest.mark.parametrize("classes", [(3, 1, 2), ("b", "a", "c")], ids=str)
def test_an_inference_session_gives_strings_and_maps(classes):
    key = "classlabels_strings" if isinstance(classes[0], str) else "classlabels_int64s"
    nodes = [
        classifier(forest("class", range(3), trees=1), classes),
        ml("ZipMap", "scores", **{key: classes}),
    ]
    source, inputs = model_of(nodes, samples(), "label y"), {"x": samples(20)}
    labels, maps = abreast.onnxruntime.InferenceSession(source).run(None, inputs)
    wanted = reference(source, inputs)
    np.testing.assert_array_equal(labels, wanted["label"], strict=True)
    assert maps == wanted["y"]


def test_strings_from_an_initializer(device):
    """This is how skl2onnx ends the classifiers that have no operator of their own."""
    weights = {"classes": np.array(["n", "e", "s", "w"], object), "flat": np.array([-1])}
    nodes = [node("ArgMax", "x", "best", axis=1), ml("ArrayFeatureExtractor", "classes best", "row")]
    nodes += [node("Reshape", "row flat", "names"), node("Cast", "names", "y", to=onnx.TensorProto.STRING)]
    tensors = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    assert way_of_merging(check(nodes, normal(20, WIDTH), device, weights=tensors)) == "rows"


@pytest.mark.parametrize(
    "reader",
    [node("Cast", "label", "y", to=7), node("Equal", "label label", "y"), node("Gather", "x label", "y")],
    ids=lambda reader: reader.op_type,
)
def test_strings_are_never_taken_for_their_indices(reader):
    assert_refused([classifier(linear(2), ["7", "8"], "LinearClassifier"), reader], "string", "unsupported")


def test_a_branch_cannot_return_strings():
    branch = helper.make_graph(
        [node("Identity", "label", "z")], "branch", [], [onnx.ValueInfoProto(name="z")]
    )
    nodes = [classifier(linear(2), ["a", "b"], "LinearClassifier"), node("ReduceMax", "x", "top", keepdims=0)]
    nodes += [
        node("Cast", "top", "flag", to=9),
        node("If", "flag", "y", then_branch=branch, else_branch=branch),
    ]
    assert_refused(nodes, "strings or maps", "unsupported")
