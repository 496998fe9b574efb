"""Operators of ai.onnx.ml whose attributes are damaged."""

import onnx
import pytest
from onnx import helper

import abreast
import abreast.onnxruntime
from ml_models import (
    classifier,
    forest,
    linear,
    ml,
    model_of,
    positioned,
    run,
    samples,
    stump,
    support_vectors,
)

WELL_FORMED = [
    stump(nodes_missing_value_tracks_true=[1, 0, 0], base_values=[1.0]),
    positioned(count=10),
    classifier(forest("class", [0], trees=1, depth=1), [0, 1]),
    classifier(linear(3), [0, 1, 2], "LinearClassifier"),
    classifier(
        support_vectors("RBF", 6, 2),
        [0, 1, 2],
        "SVMClassifier",
        vectors_per_class=[1, 2, 3],
        rho=[0.0] * 3,
        prob_a=[1.0] * 3,
        prob_b=[0.0] * 3,
    ),
    ml("SVMRegressor", n_supports=2, rho=[0.0], **support_vectors("POLY", 2, 1)),
    ml("LabelEncoder", keys_floats=[1.0, 2.0], values_strings=["a", "b"]),
    ml("FeatureVectorizer", "x x", inputdimensions=[3, 5]),
    ml("ZipMap", classlabels_int64s=[1, 2, 3, 4]),
]


def damaged_copies(whole):
    """Each lacks one attribute, or has a list that is shorter, longer or has an extreme entry."""
    for position, attribute in enumerate(whole.attribute):
        value = helper.get_attribute_value(attribute)
        changes = [None]
        if isinstance(value, list):
            changes += [value[:-1], value + value[-1:]]
        if attribute.type == attribute.INTS:
            changes += [[extreme, *value[1:]] for extreme in (-1, 1 << 31, -(1 << 63), (1 << 63) - 1)]
        for change in changes:
            copy = onnx.NodeProto()
            copy.CopyFrom(whole)
            del copy.attribute[position]
            if change is not None:
                copy.attribute.append(helper.make_attribute(attribute.name, change, attr_type=attribute.type))
            yield copy


@pytest.mark.parametrize("whole", WELL_FORMED, ids=lambda whole: whole.op_type)
def test_damaged_attributes_are_refused_or_harmless(whole):
    x, refusals = samples(3), 0
    run([whole], x, "cpu")
    for copy in damaged_copies(whole):
        try:
            model = abreast.load(model_of([copy], x), "cpu")
        except abreast.Error as error:
            assert error.status in ("invalid model", "unsupported"), error
            refusals += 1
        else:
            assert all(len(output) == len(x) for output in model.run({"x": x}).values())
    assert refusals >= len(whole.attribute)
