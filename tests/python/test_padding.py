"""A model that is loaded with `pad` gives the answers that it gives without, or else it is refused."""

import collections
import itertools
import time

import numpy as np
import onnx
import onnx.parser
import pytest

import abreast
from gated_model import eventually
from onnx_models import normal

pytestmark = pytest.mark.usefixtures("without_packing")

TABLE = normal(100, 4)
TABLE[0] = 0
WEIGHTS = {
    "table": TABLE,
    "positions": normal(43, 4, seed=1),
    "square": normal(4, 4, seed=2),
    "kernel": normal(4, 4, 3, seed=3),
    "gates": normal(1, 12, 4, seed=4),
    "strong": 40 * normal(4, 4, seed=5),
    "square8": (40 * normal(4, 4, seed=6)).astype(np.int8),
    "kernel8": (40 * normal(4, 4, 3, seed=7)).astype(np.int8),
    "bias32": np.array([900, -900, 0, 5], np.int32),
    "step": np.float32(0.03),
    "middle": np.uint8(77),
    "zero8": np.int8(0),
    "ones": np.ones(4, np.float32),
    "triangle": np.tril(np.ones((300, 300), np.float32)),
    **{
        name: np.array([value])
        for name, value in {"a0": 0, "a1": 1, "a2": 2, "back": -1, "end": 2**40}.items()
    },
    "start": np.array([-(2**40)]),
    "a01": np.array([0, 1]),
    "a00": np.array([0, 0]),
    "flat": np.array([0, -1]),
    "rows": np.array([-1, 4]),
    "after": np.array([0, 0, 0, 0, 2, 0]),
    **{name: np.int64(value) for name, value in {"i0": 0, "i1": 1, "last": -1, "i40": 40, "i68": 68}.items()},
    **{
        name: np.float32(value)
        for name, value in {"f0": 0, "f1": 1, "f40": 40, "low": -1e4, "high": 2e3, "never": -np.inf}.items()
    },
}
PORTS = {
    "x": "float[N,L,4]",
    "z": "float[N,M,4]",
    "ids": "int64[N,L]",
    "mask": "int64[N,L]",
    "lengths": "int32[N]",
}

# Each of these defines the names that it is listed under, for the cases that mention them.
PARTS = {
    "e": "e = Gather(table, ids)",
    "m": "mf = Cast<to=1>(mask) m = Unsqueeze(mf, a2)",
    "keep": "kb = Cast<to=9>(mask) keep = Unsqueeze(kb, a1)",
    "s": "xt = Transpose<perm=[0,2,1]>(x) s = MatMul(x, xt)",
    "c": "c = Transpose<perm=[0,2,1]>(x)",
    "xq": "xq = QuantizeLinear(x, step, middle)",
    "cq": "ct = Transpose<perm=[0,2,1]>(x) cq = QuantizeLinear(ct, step, middle)",
    "t": "t = Transpose<perm=[1,0,2]>(x)",
    "n": "shape = Shape(x) n = Gather(shape, i1)",
    "index": "shape2 = Shape(x) n2 = Gather(shape2, i1) index = Range(i0, n2, i1)",
}
ATTEND = "p = Softmax(masked) y = MatMul(p, x)"
STEPS = "g = Squeeze(steps, a1) y = Transpose<perm=[1,0,2]>(g)"

RIGHT = {
    "masked mean": """h = MatMul(e, square) k = Mul(h, m) u = ReduceSum(k, a1) v = ReduceSum(m, a1)
        y = Div(u, v)""",
    "masked maximum": "b = Cast<to=9>(m) k = Where(b, e, never) y = ReduceMax(k, a1)",
    "sum of a row of zeros": "y = ReduceSum(e, a1)",
    "maximum of magnitudes": "k = Abs(x) y = ReduceMax(k, a1)",
    "sum of a gated unit of zeros": """h = MatMul(x, square) k = Sigmoid(h) j = MatMul(x, strong)
        u = Mul(k, j) y = ReduceSum(u, a1)""",
    "sum of a leaky layer of zeros": "h = MatMul(x, square) k = LeakyRelu(h) y = ReduceSum(k, a1)",
    "first token": "y = Gather<axis=1>(e, i0)",
    "last token by the mask": """u = ReduceSum(mask, a1) v = Sub(u, i1) w = Unsqueeze(v, a2)
        y = GatherElements<axis=1>(e, w)""",
    "mask of -infinity": f"masked = Where(keep, s, never) {ATTEND}",
    "mask of -10000": f"k = Cast<to=1>(keep) d = Sub(f1, k) b = Mul(d, low) masked = Add(s, b) {ATTEND}",
    "mask of -10000 over normalised tokens": f"""h = LayerNormalization(x, ones) q = MatMul(h, square)
        qt = Transpose<perm=[0,2,1]>(q) r = MatMul(q, qt) masked = Where(keep, r, low) {ATTEND}""",
    "mask from the ids": f"k = Equal(ids, i0) b = Unsqueeze(k, a1) masked = Where(b, low, s) {ATTEND}",
    "mask from lengths": f"""w = Cast<to=7>(lengths) v = Unsqueeze(w, a1) k = Less(index, v)
        b = Unsqueeze(k, a1) masked = Where(b, s, low) {ATTEND}""",
    "causal mask": f"q = Unsqueeze(index, a1) b = LessOrEqual(index, q) masked = Where(b, s, low) {ATTEND}",
    "causal mask from a constant": f"""d = Shape<start=1>(s) k = Slice(triangle, a00, d, a01) b = Equal(k, f0)
        masked = Where(b, low, s) {ATTEND}""",
    "window": f"""q = Unsqueeze(index, a1) d = Sub(index, q) v = Abs(d) w = LessOrEqual(v, i1)
        b = And(w, keep) masked = Where(b, s, low) {ATTEND}""",
    "segments": f"""u = Unsqueeze(ids, a1) v = Unsqueeze(ids, a2) w = Equal(u, v) b = And(w, keep)
        masked = Where(b, s, never) {ATTEND}""",
    "convolution over zeros": "y = Conv<pads=[1,1]>(c, kernel)",
    "sums of windows over zeros": "y = LpPool<kernel_shape=[3], pads=[1,1], p=1>(c)",
    "causal convolutions": """k = Conv<pads=[2,0]>(c, kernel) h = Sigmoid(k)
        y = Conv<pads=[2,0], strides=[2]>(h, kernel)""",
    "integer convolution over its zero point": "y = ConvInteger<pads=[1,1]>(cq, kernel8, middle)",
    "integer convolution of a requantised layer of zeros": """
        u = QLinearMatMul(xq, step, middle, square8, step, zero8, f1, middle) k = Transpose<perm=[0,2,1]>(u)
        y = ConvInteger<pads=[1,1]>(k, kernel8, middle)""",
    "masked sum of a QDQ layer": """u = DequantizeLinear(xq, step, middle) v = DequantizeLinear(square8, step)
        h = MatMul(u, v) j = Add(h, ones) k = Mul(j, m) y = ReduceSum(k, a1)""",
    "sum of an integer layer of zeros": """u = MatMulInteger(xq, square8, middle) h = Cast<to=1>(u)
        k = Mul(h, step) y = ReduceSum(k, a1)""",
    "integer product along zero points": "y = MatMulInteger(cq, xq, middle)",
    "zeros added at the end": "y = Pad(x, after)",
    "running sum": "k = Exp(x) y = CumSum(k, i1)",
    "forward GRU": f"steps = GRU<hidden_size=4>(t, gates, gates) {STEPS}",
    "reverse GRU with lengths": f"""
        steps = GRU<hidden_size=4, direction="reverse">(t, gates, gates, "", lengths) {STEPS}""",
    "tokens folded into the batch": """k = Reshape(x, rows) h = MatMul(k, square) d = Shape(x)
        y = Reshape(h, d)""",
    "flattened tokens": "y = Reshape(x, flat)",
    "all but the first token": "y = Slice(x, a1, end, a1)",
    "two lengths": "zt = Transpose<perm=[0,2,1]>(z) k = MatMul(x, zt) y = MatMul(k, z)",
    "a short table of positions": """k = Min(index, i40) j = Max(index, k) h = Gather(positions, j)
        y = Add(x, h)""",
    "a scale past a threshold": "k = Cast<to=1>(n) j = Div(k, f40) h = Max(j, f1) y = Mul(x, h)",
    "a branch on the length": """b = Less(i68, n)
        y = If<then_branch = one () => (float[N,L,4] u) { u = Neg(x) },
               else_branch = two () => (float[N,L,4] v) { v = Abs(x) }>(b)""",
}

WRONG = {
    "sum of a layer's sigmoid": ("h = MatMul(x, square) k = Sigmoid(h) y = ReduceSum(k, a1)", "sums padding"),
    "sum of a clipped layer": ("h = MatMul(x, square) k = Max(h, f1) y = ReduceSum(k, a1)", "sums padding"),
    "maximum over tokens": ("y = ReduceMax(e, a1)", "maximum"),
    "minimum over tokens": ("y = ReduceMin(x, a1)", "minimum"),
    "mean behind a label": ("k = ReduceMean(e, a1) y = ArgMax<axis=2>(k)", "mean"),
    "mean behind Tanh": ("k = ReduceMean(x, a1) h = Mul(k, low) y = Tanh(h)", "mean"),
    "sum after a bias": ("k = Add(x, f1) y = ReduceSum(k, a1)", "sums"),
    "product": ("y = ReduceProd(x, a1)", "multiplies"),
    "mask over NaN": ("k = Div(x, x) h = Mul(k, m) y = ReduceSum(h, a1)", "sums"),
    "weak mask": (f"masked = Where(keep, s, f0) {ATTEND}", "softmax"),
    "mask that large weights outweigh": (
        f"""h = LayerNormalization(x, ones) q = MatMul(h, strong) u = MatMul(q, strong)
        qt = Transpose<perm=[0,2,1]>(u) r = MatMul(q, qt) masked = Where(keep, r, low) {ATTEND}""",
        "softmax",
    ),
    "threshold that large weights pass": (
        """h = Sigmoid(x) q = MatMul(h, strong) u = MatMul(q, strong) v = Abs(u) w = Sub(v, high) k = Relu(w)
        y = ReduceSum(k, a1)""",
        "sums",
    ),
    "mask over an overflow": (
        "h = Sigmoid(x) q = MatMul(h, strong) u = Mul(q, f40) v = Exp(u) k = Mul(v, m) y = ReduceSum(k, a1)",
        "sums",
    ),
    "no mask": ("p = Softmax(s) y = MatMul(p, x)", "softmax"),
    "anticausal mask": (
        f"q = Unsqueeze(index, a1) b = Less(index, q) masked = Where(b, never, s) {ATTEND}",
        "softmax",
    ),
    "infinite values": (
        "k = Where(keep, s, never) p = Softmax(k) v = Div(f1, x) y = MatMul(p, v)",
        "NaN or infinite",
    ),
    "length as a value": ("k = Cast<to=1>(n) y = Div(x, k)", "computes with the length"),
    "last token": ("y = Gather<axis=1>(x, last)", "from the end|pick"),
    "reversal": ("y = Slice(x, back, start, a1, back)", "from the end"),
    "token chosen by data": ("k = Unsqueeze(ids, a2) y = GatherElements<axis=1>(x, k)", "pick"),
    "reverse running sum": ("k = Exp(x) y = CumSum<reverse=1>(k, i1)", "accumulates"),
    "convolution after a bias": ("k = Add(c, f1) y = Conv<pads=[1,1]>(k, kernel)", "windows"),
    "integer convolution over bytes of 0": (
        "k = QuantizeLinear(c, step) y = ConvInteger<pads=[1,1]>(k, kernel8, middle)",
        "windows",
    ),
    "integer convolution after a bias": (
        """u = DequantizeLinear(xq, step, middle) v = DequantizeLinear(square8, step) h = MatMul(u, v)
        j = Add(h, ones) q = QuantizeLinear(j, step, middle) k = Transpose<perm=[0,2,1]>(q)
        y = ConvInteger<pads=[1,1]>(k, kernel8, middle)""",
        "windows",
    ),
    "sum of an integer layer with a bias": (
        """u = MatMulInteger(xq, square8, middle) v = Add(u, bias32)
        h = Cast<to=1>(v) k = Mul(h, step) y = ReduceSum(k, a1)""",
        "sums padding",
    ),
    "integer product along bytes of 0": (
        "k = QuantizeLinear(c, step) y = MatMulInteger(k, xq, middle)",
        "sums products",
    ),
    "pool": ("y = MaxPool<kernel_shape=[3], pads=[1,1]>(c)", "windows"),
    "window that may miss the signal": (
        "k = Abs(c) y = MaxPool<kernel_shape=[2], dilations=[2], pads=[1,1]>(k)",
        "windows",
    ),
    "normalisation over time": ("y = MeanVarianceNormalization<axes=[2]>(c)", "mean|normalises"),
    "reverse GRU": (f'steps = GRU<hidden_size=4, direction="reverse">(t, gates, gates) {STEPS}', "recur"),
    "last state": ("steps, h = GRU<hidden_size=4>(t, gates, gates) y = Squeeze(h, a0)", "from the end"),
    "two sequences joined": ("y = Concat<axis=1>(x, z)", "between"),
    "ones added at the end": ("y = Pad(x, after, f1)", "concatenates"),
    "flattened channels": ("y = Reshape(c, flat)", "middle"),
    "top token": ("v, y = TopK<axis=1>(x, a1)", "sorts"),
}


def build(body, ports=PORTS, weights=WEIGHTS):
    """The model with these nodes, and the parts, inputs and weights that they read."""

    def parse(inputs, nodes):
        header = '<ir_version: 9, opset_import: ["" : 18]>'
        model = onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {{ {nodes} }}")
        read = {name for node in model.graph.node for name in node.input}
        return model, read - {name for node in model.graph.node for name in node.output}

    body = " ".join([*(PARTS[name] for name in sorted(parse("", body)[1] & PARTS.keys())), body])
    read = parse("", body)[1]
    model = parse(", ".join(f"{kind} {name}" for name, kind in ports.items() if name in read), body)[0]
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(weights[name]), name)
        for name in sorted(read & weights.keys())
    )
    return model.SerializeToString()


def load_both(content, device):
    plain = abreast.load(content, device)
    return plain, abreast.load(
        content, device, pad={port.name: 0 for port in plain.inputs if port.name != "lengths"}
    )


def request(model, length, random, awkward=False):
    """An awkward one has what a proof must not overlook: empty masks, the fill value, and huge numbers."""
    inputs = {
        "x": random.normal(size=(2, length, 4)).astype(np.float32),
        "z": random.normal(size=(2, length + 8, 4)).astype(np.float32),
        "ids": random.integers(1, 100, (2, length)),
        "mask": np.ones((2, length), np.int64),
        "lengths": random.integers(1, length + 1, 2).astype(np.int32),
    }
    if awkward:
        inputs["x"] = random.choice([1, 1, 300]).astype(np.float32) * inputs["x"]
        inputs["ids"] *= random.random((2, length)) < random.choice([0, 0.7, 1])
        inputs["mask"] *= random.random((2, length)) < random.choice([0, 0.5, 0.9])
        inputs["lengths"] = random.integers(0, length + 3, 2).astype(np.int32)
    return {port.name: inputs[port.name] for port in model.inputs}


def assert_same_answers(plain, padded, lengths, random):
    for length in lengths:
        for awkward in (False, True, True):
            inputs = request(plain, length, random, awkward)
            try:
                wanted = plain.run(inputs)["y"]
            except abreast.Error:
                with pytest.raises(abreast.Error):
                    padded.run(inputs)
                continue
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(padded.run(inputs)["y"], wanted, rtol=1e-4, atol=1e-4 * scale)


def different_lengths_merge(model, random):
    before = model.stats()["batches"]
    requests = [request(model, length, random) for length in range(17, 25)]
    for future in [model.submit(inputs) for inputs in requests]:
        future.result()
    return model.stats()["batches"] - before < len(requests)


@pytest.mark.parametrize("name", RIGHT)
def test_a_model_that_ignores_the_padding_is_padded(name, device):
    plain, padded = load_both(build(RIGHT[name]), device)
    random = np.random.default_rng(0)
    assert_same_answers(plain, padded, [1, 2, 3, 7, 9, 18, 33, 39, 41, 43, 44, 67, 70, 133], random)
    eventually(lambda: different_lengths_merge(padded, random))


@pytest.mark.parametrize("name", WRONG)
def test_a_model_that_reads_the_padding_is_refused(name, device):
    body, reason = WRONG[name]
    with pytest.raises(abreast.Error, match=f"^pad: .*({reason})"):
        load_both(build(body), device)


# Each step maps {a}, of shape [N, some length, 4], to {b}. {k} is a name of its own.
RANDOM_STEPS = [
    *(
        f"{{b}} = {op}({{a}})"
        for op in ["Relu", "Abs", "Neg", "Tanh", "Sigmoid", "Sqrt", "Log", "Sign", "Floor", "Exp"]
    ),
    *(
        f"{{b}} = {op}({{a}}, {other})"
        for op in ["Add", "Mul", "Div", "Max"]
        for other in ["f1", "m", "e", "x"]
    ),
    "{b} = MatMul({a}, strong)",
    "{b} = LayerNormalization({a}, ones)",
    "{k} = Transpose<perm=[0,2,1]>({a}) {k}s = MatMul({a}, {k}) {k}m = Where(keep, {k}s, low) "
    "{k}p = Softmax({k}m) {b} = MatMul({k}p, x)",
    *["{b} = Mul({a}, m)", "{b} = MatMul({a}, square)"] * 3,
    *(
        f"{{k}} = Cast<to=9>(m) {{b}} = Where({{k}}, {{a}}, {fill})"
        for fill in ["f0", "f1", "low", "never"] * 2
    ),
    *(
        f"{{k}} = Reduce{op}({{a}}, a1) {{b}} = Add(x, {{k}})"
        for op in ["Sum", "Max", "Min", "Prod", "LogSumExp"]
    ),
    "{k} = ArgMax<axis=1>({a}) {k}f = Cast<to=1>({k}) {b} = Add(x, {k}f)",
    *(f"{{b}} = {op}<axis={axis}>({{a}})" for op in ["Softmax", "LogSoftmax"] for axis in (1, 2)),
    *(f"{{b}} = CumSum<reverse={i % 2}, exclusive={i // 2}>({{a}}, i1)" for i in range(4)),
    "{k} = Transpose<perm=[0,2,1]>({a}) {k}s = MatMul({k}, x) {b} = MatMul({a}, {k}s)",
    "{k} = Where(keep, s, low) {k}p = Softmax({k}) {b} = MatMul({k}p, {a})",
    "{k} = Slice({a}, a0, a1, a1) {k}c = Concat<axis=1>({k}, {a}) {b} = Slice({k}c, a0, back, a1)",
    "{k} = Pad({a}, after) {b} = Slice({k}, a2, end, a1)",
    "{k} = Slice({a}, a1, end, a1, a2) {k}s = ReduceSum({k}, a1) {b} = Add(x, {k}s)",
    *(
        f"{{k}} = Transpose<perm=[0,2,1]>({{a}}) {{k}}w = {window} {{b}} = Transpose<perm=[0,2,1]>({{k}}w)"
        for pads in ("pads=[1,1]", "pads=[2,0]")
        for window in (
            f"Conv<{pads}>({{k}}, kernel)",
            f"MaxPool<kernel_shape=[3], {pads}>({{k}})",
            f"AveragePool<kernel_shape=[3], {pads}>({{k}})",
            f"AveragePool<kernel_shape=[3], count_include_pad=1, {pads}>({{k}})",
        )
    ),
]


def test_random_models_are_right_or_refused(device):
    verdicts = collections.Counter()
    for seed in range(300):
        random = np.random.default_rng(seed)
        names = [random.choice(["x", "e"]), *(f"v{i}" for i in range(random.integers(1, 5))), "y"]
        body = " ".join(
            random.choice(RANDOM_STEPS).format(a=a, b=b, k=f"{b}_") for a, b in itertools.pairwise(names)
        )
        try:
            plain, padded = load_both(build(body), device)
        except abreast.Error as error:
            assert str(error).startswith("pad: "), body
            verdicts["refused"] += 1
            continue
        verdicts["accepted"] += 1
        try:
            assert_same_answers(plain, padded, [1, 2, 5, 11], random)
        except AssertionError as error:
            raise AssertionError(body) from error
    assert min(verdicts["accepted"], verdicts["refused"]) > 50


def test_an_axis_that_works_at_one_size_is_refused_without_running_the_model(device):
    """Any run of this model at a length past 48 would need gigabytes."""
    ports, weights = {"image": "float[N,1,H,W]"}, {"tall": np.ones((4096, 1, 48, 1), np.float32), "a2": [2]}
    with pytest.raises(abreast.Error, match=r"pad: node .* reshapes"):
        load_both(build("k = Conv(image, tall) y = Squeeze(k, a2)", ports, weights), device)


def padded_function(function, axes=("batch", "length")):
    ports = [[abreast.Port(name, "float32", axes)] for name in "xy"]
    return abreast.from_function(lambda batch: {"y": function(batch["x"])}, *ports, pad={"x": 0})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * max(x.shape[1] / 32, 1),
        lambda x: x * 0 + np.tanh(100 * np.mean(x * x, axis=1, keepdims=True)),
    ],
    ids=["threshold", "saturation"],
)
def test_a_function_that_reads_the_padding_is_refused(function):
    with pytest.raises(abreast.Error, match="pad: it changes output 'y'"):
        padded_function(function)


def test_a_function_is_not_padded_past_its_longest_length():
    model = padded_function(lambda x: x + np.arange(150, dtype=np.float32)[: x.shape[1]])
    np.testing.assert_array_equal(model.run({"x": np.zeros((1, 149), np.float32)})["y"], [range(149)])


def test_the_trial_of_a_function_is_bounded():
    sizes = []

    def refuse(x):
        sizes.append(x.nbytes)
        raise ValueError("no such size")

    with pytest.raises(abreast.Error, match="none of the lengths"):
        padded_function(refuse, ("batch", "height", "width"))
    assert 0 < max(sizes) < 8 << 20


def test_a_slow_function_is_tried_at_one_length():
    lengths = set()

    def slow(x):
        time.sleep(0 if lengths else 1.1)
        lengths.add(x.shape[1])
        return x

    padded_function(slow)
    assert lengths == {5, 8}


@pytest.mark.parametrize("good_calls", [0, 1, 5])
def test_ctrl_c_in_the_function_ends_its_trial(good_calls):
    calls = []

    def interrupted(x):
        calls.append(x.shape)
        if len(calls) == good_calls + 1:
            raise KeyboardInterrupt
        return x

    with pytest.raises(KeyboardInterrupt):
        padded_function(interrupted)
    assert len(calls) == good_calls + 1
