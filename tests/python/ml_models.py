"""Builds small models from the operators of ai.onnx.ml, and compares them with ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import abreast
import abreast.onnxruntime
from onnx_models import IR_VERSION, node, normal, reference

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
WIDTH = 4


def ml(op, inputs="x", outputs="y", **attributes):
    given = {name: value for name, value in attributes.items() if value is not None}
    return node(op, inputs, outputs, domain="ai.onnx.ml", **given)


def model_of(nodes, x, outputs=None, weights=(), version=3, shape=None):
    """A model that takes arrays like x. Its outputs, by default the last node's, declare no types."""
    shape = shape or (["batch", *x.shape[1:]] if x.ndim > 1 else x.shape)
    port = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), shape)
    names = outputs.split() if outputs else nodes[-1].output
    graph = helper.make_graph(nodes, "test", [port], [onnx.ValueInfoProto(name=n) for n in names], weights)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString()


def check(nodes, x, device, tolerance=1e-5, **options):
    """Compares each element with ONNX Runtime's, strings and maps included. Returns the model."""
    source = model_of(nodes, x, **options)
    model = abreast.load(source, device)
    outputs, wanted = model.run({"x": x}), reference(source, {"x": x})
    for port in model.outputs:
        got, expected = outputs[port.name], wanted[port.name]
        if isinstance(expected, list):
            assert set(port.labels) == set(expected[0])
            expected = np.float32([[row[label] for label in port.labels] for row in expected])
        elif expected.dtype == object:
            assert got.dtype == np.int64
            got = np.array(port.labels, object)[got]
        else:
            assert port.labels is None
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=port.name, strict=True)
        else:
            np.testing.assert_array_equal(got, expected, port.name, strict=True)
    return model


def run(nodes, x, device, **options):
    return abreast.load(model_of(nodes, x, **options), device).run({"x": x})


def assert_refused(nodes, message, status="invalid model", **options):
    with pytest.raises(abreast.Error, match=message) as caught:
        abreast.load(model_of(nodes, normal(1, WIDTH), **options), "cpu")
    assert caught.value.status == status


def samples(rows=300, dtype=np.float32):
    """Many of them equal a threshold, lie just beside one, or are not finite."""
    random = np.random.default_rng(1)
    x = random.integers(-2, 3, (rows, WIDTH)).astype(dtype)
    if x.dtype.kind != "f":
        return x
    beside = np.nextafter(x, random.choice([-9, 9], x.shape).astype(dtype))
    special = random.choice([np.nan, np.nan, np.inf, -np.inf, -0.0], x.shape).astype(dtype)
    return np.choose(random.choice(3, x.shape, p=[0.6, 0.2, 0.2]), [x, beside, special])


def forest(prefix, targets, trees=7, depth=5, modes=MODES, weights=(-1, 1), sparse=False):
    """The attributes of random trees, whose ids are not their positions. Each leaf votes for `targets`."""
    random, nodes, votes = np.random.default_rng(0), [], []

    def grow(tree, level):
        own = sum(row[0] == 3 * tree for row in nodes)
        nodes.append(row := [3 * tree, own, 0, "LEAF", 0.0, 0, 0, 0])
        if level < depth and (level == 0 or random.random() < 0.8):
            threshold = random.choice([-np.inf, -1, 0, 1, 2, np.inf], p=[0.04, 0.23, 0.23, 0.23, 0.23, 0.04])
            row[2:6] = (
                int(random.integers(WIDTH)),
                str(random.choice(modes)),
                threshold,
                int(random.integers(2)),
            )
            row[6:] = grow(tree, level + 1), grow(tree, level + 1)
        else:
            chosen = [target for target in targets if not sparse or random.random() < 0.3]
            votes.extend([3 * tree, own, target, random.uniform(*weights)] for target in chosen)
        return own

    for tree in range(trees):
        grow(tree, 0)
    names = "treeids nodeids featureids modes values missing_value_tracks_true truenodeids falsenodeids"
    keys = [f"nodes_{name}" for name in names.split()]
    keys += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return {key: list(column) for key, column in zip(keys, columns, strict=True)}


def regressor(targets=1, inputs="x", **changes):
    return ml(
        "TreeEnsembleRegressor", inputs, **forest("target", range(targets)) | {"n_targets": targets} | changes
    )


def classifier(attributes, classes, op="TreeEnsembleClassifier", **more):
    integers = "classlabels_int64s" if op.startswith("Tree") else "classlabels_ints"
    labels = {"classlabels_strings" if isinstance(classes[0], str) else integers: classes}
    return ml(op, "x", "label scores", **attributes, **labels, **more)


def stump(**changes):
    nodes = {"treeids": [0, 0, 0], "nodeids": [0, 1, 2], "featureids": [1, 0, 0], "values": [0.0] * 3}
    nodes |= {"modes": ["BRANCH_LT", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    votes = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [1.0, 2.0]}
    attributes = {f"nodes_{k}": v for k, v in nodes.items()} | {f"target_{k}": v for k, v in votes.items()}
    return ml("TreeEnsembleRegressor", **attributes | {"n_targets": 1} | changes)


def positioned(dtype=np.float32, count=40, **changes):
    """A TreeEnsemble of five random trees, each of which has a run of the nodes."""
    random, leaves, members = np.random.default_rng(2), 0, []
    modes = random.integers(0, 7, count).astype(np.uint8)
    for _ in range(sum(modes == 6)):
        members += [*random.choice([-2, -1, 0, 1, 2], random.integers(1, 4), replace=False), np.nan]
    size, links = (
        count // 5,
        {f"nodes_{side}{what}": [] for side in ("true", "false") for what in ("leafs", "nodeids")},
    )
    for i in range(count):
        for side, child in ("true", 2 * (i % size) + 1), ("false", 2 * (i % size) + 2):
            links[f"nodes_{side}leafs"].append(int(child >= size))
            links[f"nodes_{side}nodeids"].append(leaves if child >= size else i - i % size + child)
            leaves += child >= size
    tensors = {
        "nodes_splits": random.integers(-1, 2, count),
        "leaf_weights": random.uniform(0.1, 0.9, leaves),
    }
    tensors["membership_values"] = members
    attributes = {name: numpy_helper.from_array(np.array(value, dtype)) for name, value in tensors.items()}
    attributes |= links | {
        "nodes_modes": numpy_helper.from_array(modes),
        "nodes_featureids": random.integers(0, WIDTH, count).tolist(),
        "nodes_missing_value_tracks_true": random.integers(0, 2, count).tolist(),
        "leaf_targetids": random.integers(0, 3, leaves).tolist(),
        "tree_roots": list(range(0, count, size)),
        "n_targets": 3,
    }
    return ml("TreeEnsemble", **attributes | changes)


def linear(count):
    return {
        "coefficients": normal(count * WIDTH, seed=1).tolist(),
        "intercepts": normal(count, seed=2).tolist(),
    }


def support_vectors(kernel, count, rows, spread=1, centre=0):
    return {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": (centre + spread * normal(count * WIDTH, seed=3)).tolist(),
        "coefficients": normal(rows * count, seed=4).tolist(),
    }
