"""The operators of ai.onnx.ml that prepare features, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import numpy_helper

import abreast
import abreast.onnxruntime
from merging import way_of_merging
from ml_models import (
    WIDTH,
    check,
    ml,
    samples,
)
from onnx_models import normal


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("count", [1, WIDTH])
def test_scaler(device, dtype, count):
    scaler = ml("Scaler", offset=normal(count).tolist(), scale=normal(count, seed=1).tolist())
    check([scaler], samples(dtype=dtype), device, 0)


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(device, norm):
    nodes, x = [ml("Normalizer", norm=norm)], np.vstack([normal(40, WIDTH), np.zeros((1, WIDTH), "f")])
    model = check(nodes, abs(x), device)  # ONNX Runtime's MAX is not of the magnitudes
    np.testing.assert_array_equal(model.run({"x": x})["y"], np.sign(x) * model.run({"x": abs(x)})["y"])


def test_imputer_and_binarizer(device):
    for replaced in np.nan, 1.0:
        check(
            [ml("Imputer", imputed_value_floats=[5.0, 6.0, 7.0, 8.0], replaced_value_float=replaced)],
            samples(),
            device,
        )
    check(
        [ml("Imputer", imputed_value_int64s=[1 << 60], replaced_value_int64=-1)],
        samples(dtype=np.int64),
        device,
    )
    check([ml("Binarizer", threshold=1.0)], np.nan_to_num(samples()), device)


@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 5)])
@pytest.mark.parametrize("indices", [3, [4, 0, 0], [[1, 2], [3, 0]]], ids=str)
def test_array_feature_extractor(device, shape, indices):
    weights = [numpy_helper.from_array(np.array(indices), "indices")]
    check([ml("ArrayFeatureExtractor", "x indices")], normal(*shape), device, weights=weights)


def test_feature_vectorizer(device):
    check([ml("FeatureVectorizer", "x x x", inputdimensions=[WIDTH, 2, 6])], samples(dtype=np.int64), device)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_one_hot_encoder(device, dtype):
    check([ml("OneHotEncoder", cats_int64s=[2, -1, 0])], samples(dtype=np.int64).astype(dtype), device)


@pytest.mark.parametrize("categories", [[0], [0, 1, 2], [5, 0, 9]], ids=str)
def test_an_unknown_category_can_fail_its_request(device, categories):
    nodes = [ml("OneHotEncoder", cats_int64s=categories, zeros=0, name="colour")]
    model = check(nodes, np.array(categories)[:, None], device)
    with pytest.raises(abreast.Error, match="colour"):
        model.run({"x": np.array([[0], [3]])})


@pytest.mark.parametrize("count", [1, 2, 3, 7, 8, 100])
@pytest.mark.parametrize("kind", ["int64s", "floats", "strings"])
def test_label_encoder(device, count, kind):
    keys = np.random.default_rng(count).permutation(2 * count)[:count] - count
    values = {f"values_{kind}": [{"int64s": int, "floats": float, "strings": str}[kind](3 * k) for k in keys]}
    x = np.arange(-count - 2, count + 2)[:, None]
    model = check(
        [ml("LabelEncoder", keys_int64s=(keys + (1 << 60)).tolist(), **values)], x + (1 << 60), device
    )
    assert way_of_merging(model) == "rows"
    check([ml("LabelEncoder", keys_floats=(keys / 2).tolist(), **values)], np.float32(x / 2), device)


@pytest.mark.parametrize(
    "values", [np.float64([1, 2, 3, 4]), np.array(list("abcd"), object)], ids=["floats", "strings"]
)
def test_label_encoder_of_tensors_with_a_key_that_is_nan(device, values):
    tensors = {"keys": np.float64([1, np.nan, -np.inf]), "values": values[:3], "default": values[3:]}
    attributes = {f"{name}_tensor": numpy_helper.from_array(value) for name, value in tensors.items()}
    check([ml("LabelEncoder", **attributes)], samples(dtype=np.float64), device, version=4)
