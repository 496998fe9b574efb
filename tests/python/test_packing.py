"""Requests of different lengths share a batch, and each gets exactly what it would have got alone."""

import os
import re

import numpy as np
import onnx
import onnx.parser
import pytest

import abreast
import test_random_graphs as graphs
from merging import (
    assert_merges_exactly,
    assert_packs_exactly,
    report_line,
    run_alone,
    send_burst,
    way_of_merging,
)
from onnx_models import normal, reference, transformer_block

WEIGHTS = {
    "w": normal(8, 8),
    "v": normal(8, 1, seed=1),
    "table": normal(50, 8, seed=2),
    "places": normal(40, 8, seed=3),
    **{f"i{number}": np.int64([number]) for number in (0, 1, 2, 5)},
    "minus": np.int64([-1]),
    "least": np.int64([-(2**31)]),
    "most": np.int64([2**31]),
    "zero": np.int64(0),
    "one": np.int64(1),
    "five": np.int64(5),
    "last": np.int64(-1),
    "forty": np.int64(40),
    "filter": normal(8, 8, 3, seed=4),
}
LENGTH = "shape = Shape(x)  n = Gather(shape, one)  range = Range(zero, n, one)  "
FLOATS, IDS, PICK = "float[B, S, 8] x", "int64[B, S] x", "float[B, S, 8] x, int64[B, 1] pick"

PACKED = {
    "per token": (FLOATS, "h = MatMul(x, w)  y = Tanh(h)"),
    "mean": (FLOATS, "y = ReduceMean<keepdims = 0>(x, i1)"),
    "max": (FLOATS, "y = ReduceMax<keepdims = 0>(x, i1)"),
    "max of everything": (
        FLOATS,
        "axes = Concat<axis = 0>(i1, i2)  top = ReduceMax(x, axes)  y = Div(x, top)",
    ),
    "centred": (FLOATS, "mean = ReduceMean(x, i1)  y = Sub(x, mean)"),
    "first token": (FLOATS, "y = Gather<axis = 1>(x, zero)"),
    "last token": (FLOATS, "y = Gather<axis = 1>(x, last)"),
    "sixth token": (FLOATS, "y = Gather<axis = 1>(x, five)"),
    "first two tokens": (FLOATS, "y = Slice(x, i0, i2, i1)"),
    "last token, sliced": (FLOATS, "y = Slice(x, minus, most, i1)"),
    "less the last token": (FLOATS, "final = Slice(x, minus, most, i1)  y = Sub(x, final)"),
    "reversed": (FLOATS, "y = Slice(x, minus, least, i1, minus)"),
    "chosen token": (PICK, "at = Unsqueeze(pick, i2)  y = GatherND<batch_dims = 1>(x, at)"),
    "argmax": (FLOATS, "y = ArgMax<axis = 1>(x)"),
    "attention pooling": (
        FLOATS,
        "s = MatMul(x, v)  p = Softmax<axis = 1>(s)  t = Transpose<perm = [0, 2, 1]>(p)  y = MatMul(t, x)",
    ),
    "scores": (FLOATS, "t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  y = Softmax(s)"),
    "length as a value": (FLOATS, LENGTH + "f = Cast<to = 1>(n)  y = Div(x, f)"),
    "positions": (FLOATS, LENGTH + "p = Gather(places, range)  y = Add(x, p)"),
    "sliced positions": (
        FLOATS,
        LENGTH + "end = Unsqueeze(n, i0)  p = Slice(places, i0, end, i0)  y = Add(x, p)",
    ),
    "embedding": (IDS, "y = Gather(table, x)"),
    "running sum": (FLOATS, "y = CumSum(x, one)"),
    "channels first": ("float[B, 8, S] x", "y = MatMul(w, x)"),
    "square mask": ("float[B, S, 8] x, float[B, S, S] mask", "y = MatMul(mask, x)"),
    "batch of one": ("float[1, S, 8] x", "h = MatMul(x, w)  y = ReduceMean<keepdims = 0>(h, i1)"),
    "dynamic quantisation": (
        FLOATS,
        "q, scale, offset = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, scale, offset)",
    ),
    "first token beside another length": (
        "float[B, S, 8] x, float[B, T, 8] z",
        "first = Slice(x, i0, i1, i1)  y = Concat<axis = 1>(first, z)",
    ),
    "indices that are in range only within the sequence": (
        FLOATS,
        LENGTH + "best = ArgMax<axis = 2>(x)  start = Sub(forty, n)  from = Add(best, start)"
        "  at = Add(from, range)  y = Gather(table, at)",
    ),
    "no batch": ("float[S, 8] x", "h = MatMul(x, w)  mean = ReduceMean(h, i0)  y = Sub(h, mean)"),
}
NOT_PACKED = {
    "convolution": ("float[B, 8, S] x", "y = Conv<pads = [1, 1]>(x, filter)"),
    "reverse running sum": (FLOATS, "y = CumSum<reverse = 1>(x, one)"),
    "shifted": (FLOATS, "y = Slice(x, i1, most, i1)"),
    "flattened": (FLOATS, "y = Flatten(x)"),
    "sum of everything": (FLOATS, "axes = Concat<axis = 0>(i1, i2)  y = ReduceSum(x, axes)"),
}


def build(inputs, body):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 18]> g ({inputs}) => (y) {{ {body} }}'
    )
    used = set(re.findall(r"\w+", body))
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name)
        for name, value in WEIGHTS.items()
        if name in used
    )
    return model.SerializeToString()


def requests_for(model, lengths):
    numbers = np.random.default_rng(0)

    def array(port, rows, length):
        shape = [{"B": rows, "S": length, "T": 3}.get(size, size) for size in port.shape]
        if port.name == "pick":
            return numbers.integers(-length, max(length, 1), shape)
        return (
            numbers.integers(0, 50, shape)
            if port.dtype == "int64"
            else numbers.normal(size=shape).astype("f")
        )

    return [
        {port.name: array(port, 1 + i % 3, length) for port in model.inputs}
        for i, length in enumerate(lengths)
    ]


def shuffled(lengths):
    return [int(length) for length in np.random.default_rng(0).permutation(lengths)]


@pytest.mark.parametrize("name", PACKED)
def test_different_lengths_merge_and_agree_with_onnx_runtime(device, name):
    content = build(*PACKED[name])
    model = abreast.load(content, device, reproducible=True)
    assert report_line(model, "packing").startswith("yes")
    requests = requests_for(model, shuffled(range(6, 41)))
    for inputs, alone in zip(requests, assert_packs_exactly(model, requests), strict=True):
        np.testing.assert_allclose(alone["y"], reference(content, inputs)["y"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", PACKED)
def test_neighbours_that_are_empty_too_short_too_long_or_bad_change_nothing(device, name):
    model = abreast.load(build(*PACKED[name]), device, reproducible=True)
    requests = requests_for(model, shuffled([*range(44), 300]))
    for inputs in requests[::11]:
        for array in inputs.values():
            array[-1:] = np.nan if array.dtype.kind == "f" else 50
    alone = run_alone(model, requests)
    for _ in range(10):
        send_burst(model, requests, alone)


def test_an_index_past_its_own_sequence_is_an_error_though_a_neighbour_is_longer(device):
    model = abreast.load(build(*PACKED["chosen token"]), device, reproducible=True)
    requests = requests_for(model, shuffled(range(6, 70)))
    for inputs, sign in zip(requests[::32], (1, -1), strict=True):
        inputs["pick"][0] = sign * inputs["x"].shape[1] - (sign < 0)
    alone = assert_packs_exactly(model, requests)
    assert [isinstance(result, str) for result in alone] == [i % 32 == 0 for i in range(len(requests))]


@pytest.mark.parametrize("name", NOT_PACKED)
def test_a_model_that_cannot_be_packed_says_why_and_merges_equal_lengths(device, name):
    model = abreast.load(build(*NOT_PACKED[name]), device, reproducible=True)
    assert re.match("no: (node|output) '", report_line(model, "packing"))
    assert_merges_exactly(model, requests_for(model, [7, 8]))


def test_a_size_that_only_packing_would_overflow_does_not_fail_the_load(device):
    body = """s = Shape<start = 2>(x)  square = Mul(s, s)  fourth = Mul(square, square)
              front = Shape<end = 1>(x)  length = Shape<start = 1, end = 2>(x)
              wide = Concat<axis = 0>(front, fourth, fourth, fourth, length)
              top = ReduceMax<keepdims = 0>(x, i2)  axes = Constant<value_ints = [1, 2, 3]>()
              thin = Unsqueeze(top, axes)  y = Expand(thin, wide)"""
    model = abreast.load(build("float[B, S, T] x", body), device)
    x = normal(2, 5, 1)
    np.testing.assert_array_equal(model.run({"x": x})["y"], x.reshape(2, 1, 1, 1, 5))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_transformer_block_is_packed(device, dtype):
    model = abreast.load(transformer_block(), device, dtype=dtype, reproducible=True)
    lengths = shuffled([*range(1, 20), 31, 32, 33, 63, 64, 65, 127, 128, 129, 200])
    assert_packs_exactly(model, [{"x": normal(1, length, 64, seed=length)} for length in lengths])


def test_pad_is_not_needed_where_packing_is_proven(device):
    """Padding would change this mean, so `pad` alone would be refused."""
    model = abreast.load(build(*PACKED["mean"]), device, pad={"x": 0}, reproducible=True)
    assert_packs_exactly(model, requests_for(model, shuffled(range(6, 41))))


def running_sum(graph, x):
    if (axis := graph.axis(x)) is None:
        return None
    way = {key: graph.random.random() < 0.2 for key in ("reverse", "exclusive")}
    return graphs.Tensor(graph.op("CumSum", x.name, graph.constant(axis, np.int64), **way), x.shape)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ABREAST_RANDOM_SEEDS", "8"))))
def test_random_graphs_give_their_lone_results_among_other_lengths(device, seed, monkeypatch):
    monkeypatch.setattr(graphs, "MOVES", [*graphs.MOVES, running_sum])
    numbers, packed = np.random.default_rng(seed), 0
    for graph in range(seed * graphs.GRAPHS_PER_SEED, (seed + 1) * graphs.GRAPHS_PER_SEED):
        content, width = graphs.random_model(graph)
        model = abreast.load(content, device, reproducible=True)
        shapes = [(1 + i % 2, length, width) for i, length in enumerate(shuffled(range(1, 21)))]
        requests = [{name: numbers.uniform(-1, 1, shape).astype("f") for name in "xz"} for shape in shapes]
        requests[3]["x"][:] = np.nan
        if way_of_merging(model) == "rows" and report_line(model, "packing").startswith("yes"):
            assert_packs_exactly(model, requests, f"graph {graph}")
            packed += 1
        else:
            assert re.match(
                "yes|no: (input|node|output) '|no: a part", report_line(model, "packing") or "yes"
            )
            send_burst(model, requests, run_alone(model, requests), f"graph {graph}")
    assert packed >= graphs.GRAPHS_PER_SEED // 5
