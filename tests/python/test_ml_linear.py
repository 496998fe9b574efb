"""The linear models and SVMs of ai.onnx.ml, against ONNX Runtime."""

import numpy as np
import pytest

from merging import way_of_merging
from ml_models import (
    TRANSFORMS,
    WIDTH,
    check,
    classifier,
    linear,
    ml,
    support_vectors,
)
from onnx_models import normal


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("classes", [[0, 1], [4, 2, 9], ["x", "y", "z"]], ids=str)
def test_linear_classifier(device, transform, classes):
    nodes = [
        classifier(linear(len(classes)), classes, "LinearClassifier", post_transform=transform, multi_class=1)
    ]
    assert way_of_merging(check(nodes, normal(50, WIDTH), device)) == "rows"


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_linear_classifier_with_one_score(device, dtype):
    check([classifier(linear(1), [3, 5], "LinearClassifier")], (3 * normal(50, WIDTH)).astype(dtype), device)


@pytest.mark.parametrize("targets", [1, 3])
def test_linear_regressor(device, targets):
    check([ml("LinearRegressor", targets=targets, **linear(targets))], normal(9, WIDTH), device)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[4, 6], [3, 5, 2, 4]], ids=str)
def test_svm_classifier(device, kernel, counts):
    vectors = support_vectors(kernel, sum(counts), len(counts) - 1)
    rho = normal(len(counts) * (len(counts) - 1) // 2, seed=5).tolist()
    nodes = [
        classifier(vectors, list("abcd"[: len(counts)]), "SVMClassifier", vectors_per_class=counts, rho=rho)
    ]
    assert way_of_merging(check(nodes, normal(80, WIDTH), device, 1e-4)) == "rows"


@pytest.mark.parametrize("counts", [[4, 6], [3, 5, 2], [1, 2, 3, 1, 2, 3]], ids=str)
def test_svm_probabilities(device, counts):
    pairs = len(counts) * (len(counts) - 1) // 2
    lists = {name: normal(pairs, seed=i).tolist() for i, name in enumerate(["rho", "prob_a", "prob_b"])}
    vectors = support_vectors("LINEAR", sum(counts), len(counts) - 1) | {"vectors_per_class": counts}
    model = check(
        [classifier(vectors | lists, list(range(len(counts))), "SVMClassifier")],
        normal(80, WIDTH),
        device,
        1e-4,
    )
    assert model.run({"x": normal(0, WIDTH)})["scores"].shape == (0, len(counts))


@pytest.mark.parametrize("one_class", [0, 1])
@pytest.mark.parametrize(("spread", "centre"), [(1, 0), (1, 1000), (1000, 0)])
def test_svm_regressor_near_its_support_vectors(device, one_class, spread, centre):
    vectors = support_vectors("RBF", 12, 1, spread, centre)
    x = np.float32(vectors["support_vectors"]).reshape(-1, WIDTH) + normal(12, WIDTH) / 2
    check([ml("SVMRegressor", n_supports=12, rho=[0.1], one_class=one_class, **vectors)], x, device)


def test_svm_regressor_without_support_vectors(device):
    check(
        [ml("SVMRegressor", kernel_params=[0.0] * 3, coefficients=[1.0, 2.0, 3.0, 4.0], rho=[0.1])],
        normal(5, WIDTH),
        device,
    )
