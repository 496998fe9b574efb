"""Tree ensembles, against ONNX Runtime. `make test-ml` compares with trained models."""

import numpy as np
import pytest
from onnx import numpy_helper

import abreast
import abreast.onnxruntime
from merging import assert_merges_exactly, way_of_merging
from ml_models import (
    MODES,
    TRANSFORMS,
    WIDTH,
    assert_refused,
    check,
    classifier,
    forest,
    ml,
    model_of,
    positioned,
    regressor,
    run,
    samples,
    stump,
)
from onnx_models import normal


@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES], ids=" ".join)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tree_modes_and_missing_values(device, modes, dtype):
    trees = forest("target", [0], modes=modes)
    check([ml("TreeEnsembleRegressor", n_targets=1, **trees)], samples(dtype=dtype), device)


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_aggregates_of_leaves_with_few_votes(device, function):
    trees = forest("target", range(3), trees=4, sparse=True)
    options = {"n_targets": 3, "aggregate_function": function}
    plain = check([ml("TreeEnsembleRegressor", **trees, **options)], samples(), device).run({"x": samples()})
    base = np.float32([1, -2, 0.5])  # which ONNX Runtime leaves out where a target has no vote
    shifted = run([ml("TreeEnsembleRegressor", **trees, **options, base_values=base)], samples(), device)
    np.testing.assert_array_equal(shifted["y"], plain["y"] + base)


def test_thresholds_and_weights_in_float64(device):
    trees = forest("target", [0])
    for name in "nodes_values", "target_weights":
        trees[f"{name}_as_tensor"] = numpy_helper.from_array(np.float64(trees.pop(name)) * (1 + 1e-12))
    check([ml("TreeEnsembleRegressor", n_targets=1, **trees)], samples(dtype=np.float64), device)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("classes", [[0, 1, 2], [7, -3, 1 << 60], ["b", "a", "é"]], ids=str)
def test_tree_classifier(device, transform, classes):
    trees = forest("class", range(3), weights=(0.01, 0.14))
    check([classifier(trees, classes, post_transform=transform)], samples(), device, 2e-4)


def test_softmax_zero_leaves_out_scores_of_zero(device):
    trees = forest("target", range(4), trees=2, sparse=True)
    check(
        [ml("TreeEnsembleRegressor", n_targets=4, post_transform="SOFTMAX_ZERO", **trees)], samples(), device
    )


@pytest.mark.parametrize("classes", [[0, 1], [9, 4], ["no", "yes"]], ids=str)
@pytest.mark.parametrize(
    ("weights", "transform", "base"),
    [
        ((0, 1 / 7), "NONE", None),
        ((-1, 1), "NONE", None),
        ((-1, 1), "LOGISTIC", None),
        ((-1, 1), "LOGISTIC", [0.4]),
    ],
)
def test_one_score_for_two_classes(device, classes, weights, transform, base):
    trees = forest("class", [0], weights=weights)
    check([classifier(trees, classes, post_transform=transform, base_values=base)], samples(), device)


def test_a_margin_stays_one_when_no_weight_is_negative(device):
    trees, x = forest("class", [0], weights=(0, 1)), samples()
    margin = run([classifier(trees, [0, 1])], x, device)["scores"][:, 1] - 3.5
    got = run([classifier(trees, [0, 1], post_transform="LOGISTIC", base_values=[-3.5])], x, device)
    np.testing.assert_allclose(got["scores"], 1 / (1 + np.exp(np.stack([margin, -margin], 1))), 1e-5)
    np.testing.assert_array_equal(got["label"], margin > 0)


def test_the_greater_of_two_scores_wins(device):
    nodes = [classifier(forest("class", [0, 1], weights=(0, 1)), [5, 8])]
    got = check(nodes, samples(), device, outputs="scores").run({"x": samples()})["scores"]
    np.testing.assert_array_equal(
        run(nodes, samples(), device)["label"], np.where(got[:, 1] > got[:, 0], 8, 5)
    )


def test_a_single_target_is_transformed(device):
    plain = run([regressor()], samples(), device)["y"]
    got = run([regressor(post_transform="LOGISTIC")], samples(), device)["y"]
    np.testing.assert_allclose(got, 1 / (1 + np.exp(-plain)), 1e-5)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_trees_take_integers(device, dtype):
    check([classifier(forest("class", range(3)), [0, 1, 2])], samples(dtype=dtype), device)


def test_a_tree_that_is_one_leaf(device):
    leaves = stump(nodes_modes=["LEAF"] * 3, nodes_treeids=[0, 1, 2], target_treeids=[1, 2])
    np.testing.assert_array_equal(run([leaves], samples(2), device)["y"], [[3], [3]])


def test_a_vector_is_one_sample_and_a_batch_may_be_empty(device):
    np.testing.assert_array_equal(run([stump()], np.float32([0, -1]), device)["y"], [[1]])
    assert run([stump()], samples(0), device)["y"].shape == (0, 1)


def test_a_request_with_too_few_features_fails(device):
    model = abreast.load(model_of([stump()], samples(), shape=["batch", "features"]), device)
    assert model.run({"x": np.float32([[0, 1]])})["y"] == 2
    with pytest.raises(abreast.Error, match="features"):
        model.run({"x": np.float32([[0]])})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_modes": ["BRANCH_LT", "BRANCH_EQ", "LEAF"]}, "cycle"),
        ({"nodes_falsenodeids": [3, 0, 0]}, "tree 0 has no node 3"),
        ({"nodes_treeids": [0, 0, 1]}, "tree 0 has no node 2"),
        ({"nodes_nodeids": [0, 1, 1]}, "node 1 twice"),
        ({"nodes_featureids": [WIDTH, 0, 0]}, "feature 4, but the input has 4"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature -1"),
        ({"nodes_featureids": [1 << 32, 0, 0]}, "feature 4294967296"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "mode"),
        ({"target_ids": [0, 1]}, "target 1, but there are 1"),
        ({"target_ids": [0, -1]}, "target -1"),
        ({"target_nodeids": [1, 5]}, "no node 5"),
        ({"base_values": [1.0, 2.0]}, "base_values"),
        ({"nodes_missing_value_tracks_true": [1]}, "nodes_missing_value_tracks_true"),
        ({"n_targets": 0}, "n_targets"),
    ],
)
def test_bad_trees_are_refused(changes, message):
    assert_refused([stump(**changes)], message)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("function", "transform"), [(0, 0), (1, 0), (2, 4), (3, 3)])
def test_tree_ensemble(device, dtype, function, transform):
    trees = positioned(dtype, aggregate_function=function, post_transform=transform)
    x = samples(dtype=dtype).round()  # ONNX Runtime truncates a fraction before it looks in a set
    check([trees], x, device, version=5)


def test_tree_ensemble_numbers_its_transforms_as_the_standard_does(device):
    """ONNX Runtime has these two the other way round."""
    plain, softmax, logistic = (
        run([positioned(post_transform=number)], samples(), device, version=5)["y"] for number in range(3)
    )
    np.testing.assert_allclose(softmax, np.exp(plain) / np.exp(plain).sum(1, keepdims=True), 1e-5)
    np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-plain)), 1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tree_roots": [40]}, "no node 40"),
        ({"tree_roots": [-1]}, "no node -1"),
        ({"nodes_trueleafs": [0] * 40, "nodes_truenodeids": [0] * 40}, "cycle"),
        ({"nodes_falseleafs": [1] * 40, "nodes_falsenodeids": [45] * 40}, "no leaf 45"),
        ({"n_targets": 2}, "target 2"),
        ({"membership_values": None}, "too few sets"),
        ({"nodes_modes": numpy_helper.from_array(np.full(40, 7, np.uint8))}, "mode 7"),
        ({"post_transform": 5}, "out of range"),
    ],
)
def test_bad_tree_ensembles_are_refused(changes, message):
    assert_refused([positioned(**changes)], message, version=5)


def test_trees_that_share_one_long_chain_are_refused():
    count = 6000
    links = {f"nodes_{side}leafs": [0] * (count - 1) + [1] for side in ("true", "false")}
    links |= {f"nodes_{side}nodeids": [*range(1, count), 0] for side in ("true", "false")}
    assert_refused(
        [positioned(count=count, tree_roots=[0] * count, **links)], "depths", "unsupported", version=5
    )


def test_trees_merge_and_ignore_the_half_types(device):
    scaler = ml("Scaler", "x", "scaled", offset=[0.1] * WIDTH, scale=[1e6] * WIDTH)
    source = model_of([scaler, regressor(3, "scaled")], samples())
    model = abreast.load(source, device)
    assert way_of_merging(model) == "rows"
    requests = [{"x": rows} for rows in np.split(samples(), [1, 3, 4, 9, 100])]
    alone = assert_merges_exactly(model, requests)
    narrow = abreast.load(source, device, dtype="float16")
    np.testing.assert_array_equal(narrow.run(requests[-1])["y"], alone[-1]["y"])


def test_trees_of_a_fixed_batch_merge_along_a_request_axis(device):
    model = abreast.load(model_of([regressor(2)], samples(), shape=[1, WIDTH]), device)
    assert way_of_merging(model) == "request axis"
    assert_merges_exactly(model, [{"x": row[None]} for row in samples(8)])


def test_scaling_keeps_its_rounding_before_trees(device):
    """Each sample is scaled to exactly the threshold, or to its neighbour."""
    offset, scale = np.float32(0.3), np.float32(1 / 0.7)
    for value in normal(8):
        x = np.float32([[0, value], [0, np.nextafter(value, np.float32(-9))]])
        trees = stump(nodes_values=[float((value - offset) * scale), 0.0, 0.0])
        trees.input[0] = "scaled"
        check([ml("Scaler", "x", "scaled", offset=[offset], scale=[scale]), trees], x, device)
