"""The protocol, as NVIDIA's client and hand-written requests see it."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import ml_dtypes
import numpy as np
import pytest

import abreast
from onnx_models import (
    doubler,
    embedding,
    make_model,
    node,
    normal,
    reference,
    relative_error,
    transformer_block,
)
from served import Server, head, parse_metrics, post, receive, row

triton = pytest.importorskip("tritonclient.http")

INTEGERS = {f"{u.upper()}INT{bits}": np.dtype(f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)}
FLOATS = {"FP16": np.float16, "BF16": ml_dtypes.bfloat16, "FP32": np.float32, "FP64": np.float64}
TYPES = {"BOOL": np.bool_, **INTEGERS, **FLOATS}
ODD_NAME = 'a "b"\\\n{c},%41 é+.v2'
JSON_SIZE = "Inference-Header-Content-Length"

both_forms = pytest.mark.parametrize("binary", [False, True], ids=["json", "binary"])


def identity(dtype, shape=("count",), x="x", y="y"):
    return make_model([node("Identity", [x], [y])], {x: (dtype, shape)}, {y: (dtype, shape)})


def models():
    matrix = (np.float32, ["rows", "columns"])
    nodes = [node("Add", "a b", "sum"), node("Less", "a b", "less")]
    return {datatype: identity(dtype) for datatype, dtype in TYPES.items()} | {
        "double": doubler(),
        "block": transformer_block(),
        "embedding": embedding(),
        "counted": embedding(),
        "pair": make_model(nodes, {"a": matrix, "b": matrix}, {"sum": matrix, "less": (bool, matrix[1])}),
        "scalar": doubler(shape=()),
        "cube": doubler(shape=("a", "b", "c")),
        ODD_NAME: identity(np.float32, x='"[é\n', y="\\]"),
        os.fsdecode(b"caf\xe9"): identity(np.float32, x="in?", y="out?")
        .replace(b"in?", b"in\xff")
        .replace(b"out?", b"out\xc3"),
    }


@pytest.fixture(scope="module")
def server(command, tmp_path_factory):
    """On the CPU, which has every type."""
    folder = tmp_path_factory.mktemp("models")
    for name, content in models().items():
        (folder / f"{name}.onnx").write_bytes(content)
    with Server(command, *folder.iterdir(), "--device", "cpu") as running:
        yield running
        running.await_metric("http_held_bytes", 0)


def connect(server):
    return triton.InferenceServerClient(server.url, network_timeout=120)


@pytest.fixture
def client(server):
    with connect(server) as connected:
        yield connected


def infer(client, model, arrays, binary, outputs=("y",), **options):
    datatypes = {np.dtype(dtype): datatype for datatype, dtype in TYPES.items()}
    inputs = [
        triton.InferInput(name, array.shape, datatypes[array.dtype]).set_data_from_numpy(array, binary)
        for name, array in arrays.items()
    ]
    wanted = [triton.InferRequestedOutput(name, binary) for name in outputs]
    return client.infer(model, inputs, outputs=wanted, **options)


def tensor(data, shape, datatype="FP32", more=""):
    """The request for x with this very text."""
    return (
        f'{{"inputs":[{{"name":"x","datatype":"{datatype}","shape":{shape},"data":{data}{more}}}]}}'.encode()
    )


def test_health_and_metadata(client, server):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("double") and client.is_model_ready("double", "1")
    assert not client.is_model_ready("double", "2") and not client.is_model_ready("other")
    extensions = ["binary_tensor_data", "model_configuration", "model_repository", "sequence"]
    described = {"name": "abreast", "version": abreast.__version__, "extensions": extensions}
    assert client.get_server_metadata() == server.get("/v2/").json() == described
    assert client.get_model_metadata("embedding") == {
        "name": "embedding",
        "versions": ["1"],
        "platform": "onnx_onnxv1",
        "inputs": [{"name": "ids", "datatype": "INT64", "shape": [-1, -1]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, -1, 4]}],
    }
    assert client.get_model_config("embedding", "1") == {
        "name": "embedding",
        "platform": "onnx_onnxv1",
        "max_batch_size": 0,
        "input": [{"name": "ids", "data_type": "TYPE_INT64", "dims": [-1, -1]}],
        "output": [{"name": "y", "data_type": "TYPE_FP32", "dims": [-1, -1, 4]}],
    }
    assert server.get("/v2/health/live?query=ignored").json() == {"live": True}
    assert server.get("/v2/health/ready").json() == {"ready": True}
    assert server.get("/v2/models/double/ready").json() == {"name": "double", "ready": True}
    assert server.get(f"http://{server.url}/v2").json() == described  # the form that is sent to proxies
    assert server.request("HEAD", "/v2/health/ready")[::2] == (200, b"")


@both_forms
def test_a_model_agrees_with_onnx_runtime(command, saved, device, binary):
    path, request = saved(transformer_block(), "block.onnx"), {"x": normal(3, 17, 64)}
    with Server(command, path, "--device", device) as server, connect(server) as client:
        result = infer(client, "block", request, binary, request_id="first", model_version="1")
    assert relative_error(result.as_numpy("y"), reference(path, request)["y"]) < 1e-4
    reply = result.get_response()
    assert (reply["id"], reply["model_name"], reply["model_version"]) == ("first", "block", "1")
    assert ("data" in reply["outputs"][0]) != binary


def test_concurrent_clients_get_their_own_replies(server):
    model = abreast.load(transformer_block(), "cpu")

    def converse(seed):
        with connect(server) as client:
            for turn in range(10):
                request, name = {"x": normal(1, 3 + turn % 2, 64, seed=[seed, turn])}, f"{seed}-{turn}"
                result = infer(client, "block", request, turn % 3 == 0, request_id=name)
                assert result.get_response()["id"] == name
                np.testing.assert_array_equal(result.as_numpy("y"), model.run(request)["y"])

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(converse, range(16)))


def test_a_gpu_serves_many_clients_and_fails_only_the_bad_ones(cuda, command, saved):
    paths = saved(transformer_block(), "block.onnx"), saved(embedding(), "embedding.onnx")
    inputs = normal(32, 1, 9, 64)
    wanted = reference(paths[0], {"x": inputs[:, 0]})["y"]

    def converse(who):
        with connect(server) as client:
            for turn in range(10):
                got = infer(client, "block", {"x": inputs[who]}, turn % 2 == 0).as_numpy("y")
                assert relative_error(got[0], wanted[who]) < 1e-4
                ids = {"ids": np.array([[(who + turn) % 11]])}
                if ids["ids"] == 10:
                    with pytest.raises(triton.InferenceServerException, match=r"400.*index out of range"):
                        infer(client, "embedding", ids, True)
                else:
                    assert infer(client, "embedding", ids, True).as_numpy("y")[0, 0, 0] == 4 * ids["ids"]

    with Server(command, *paths, "--device", cuda) as server, ThreadPoolExecutor(32) as pool:
        list(pool.map(converse, range(32)))
        assert server.metric("requests_total", model="block") == 320 and server.metric("device_up") == 1


def hard_values(datatype):
    dtype = np.dtype(TYPES[datatype])
    if datatype == "BOOL":
        return np.array([True, False, False])
    if datatype in INTEGERS:
        limits = np.iinfo(dtype)
        return np.array(
            [limits.min, limits.min + 1, 0, limits.max // 2 + 2, limits.max - 1, limits.max], dtype
        )
    if dtype.itemsize == 2:
        values = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    else:
        limits = np.finfo(dtype)
        twos = np.ldexp(dtype.type(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
        tens = np.array([float(f"1e{power}") for power in range(-45, 39)], dtype)
        edges = np.concatenate([twos, tens, np.array([0, -0.0, limits.max, np.inf, -np.inf], dtype)])
        with np.errstate(over="ignore"):
            near = [np.nextafter(edges, dtype.type(towards)) for towards in (0, np.inf)]
        values = np.concatenate([edges, *near, np.frombuffer(np.random.default_rng(0).bytes(80000), dtype)])
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(values), dtype.type("nan"), values)


@both_forms
@pytest.mark.parametrize("datatype", TYPES)
def test_every_type_keeps_its_bits(client, server, datatype, binary):
    values = hard_values(datatype)
    if datatype == "BF16" and not binary:  # which the client declines to write
        text = json.dumps(values.astype(float).tolist())
        got = np.array(server.infer(datatype, tensor(text, [len(values)], datatype)).data(), float)
        assert got.astype(values.dtype).tobytes() == values.tobytes()
    else:
        assert infer(client, datatype, {"x": values}, binary).as_numpy("y").tobytes() == values.tobytes()


def test_floats_are_short_and_always_json(server):
    given = '[0.1, -0, 3, 1E+9, 1e-5, 0.00012, 16777217, 1e-60, NaN, "NaN", Infinity, "-Infinity"]'
    wanted = b'[0.1,-0.0,3.0,1.0e9,1.0e-5,0.00012,16777216.0,0.0,"NaN","NaN","Infinity","-Infinity"]'
    reply = server.infer("FP32", tensor(given, [12]))
    assert wanted in reply.body and len(reply.data()) == 12


@pytest.mark.parametrize(
    ("datatype", "text", "wanted"),
    [
        ("FP32", "1.000000059604644775390625000001", 1 + 2**-23),  # by way of double, a tie that goes down
        ("FP16", "2049", 2048),
        ("FP16", "2051", 2052),
        ("FP16", "2049.0001", 2050),
        ("FP16", "65519", 65504),
        ("FP16", "3e-8", 2**-24),
        ("BF16", "257.1", 258),
        ("INT32", "7.00", 7),
        ("UINT8", "-0", 0),
        ("BOOL", "1", True),
    ],
)
def test_numbers_are_rounded_once(server, datatype, text, wanted):
    assert np.float32(server.infer(datatype, tensor(f"[{text}]", [1], datatype)).data()) == [wanted]


@pytest.mark.parametrize(
    ("datatype", "texts"),
    [
        ("UINT64", ["18446744073709551616", "-1", "1" + "0" * 30]),
        (
            "INT64",
            ["9223372036854775808", "-9223372036854775809", "1.5", "1.01", "1e3", "NaN", "true", '"1"'],
        ),
        ("INT8", ["128", "-129"]),
        ("BOOL", ["2", "True", "null"]),
        ("FP16", ["65520"]),
        ("FP32", ["1e39", "0x10", "nan", "+1", "01", "1.", ".5", "1.e5", "1e", "-", "null", '"1.0"', "{}"]),
        ("FP64", ["1e309"]),
    ],
)
def test_a_value_is_never_changed_in_silence(server, datatype, texts):
    for text in texts:
        reply = server.infer(datatype, tensor(f"[0, {text}]", [2], datatype))
        reply.assert_error(400, f"input 'x': element 1 of data is '{text}'")


@pytest.mark.parametrize(
    ("model", "shape", "data", "wanted"),
    [
        ("cube", [2, 1, 2], "[1,2,3,4]", [2, 4, 6, 8]),
        ("cube", [2, 1, 2], " [ [[1 ,\r\n2]],\t[[3,4] ] ] ", [2, 4, 6, 8]),
        ("cube", [2, 0, 2], "[[],[]]", []),
        ("cube", [2, 0, 2], "[]", []),
        ("scalar", [], "[3]", [6]),
    ],
)
def test_data_is_flat_or_nested(server, model, shape, data, wanted):
    (output,) = server.infer(model, tensor(data, shape)).json()["outputs"]
    assert output == {"name": "y", "datatype": "FP32", "shape": shape, "data": wanted}


def test_outputs_come_as_they_were_asked_for(client):
    a, b = normal(3, 1), normal(3, 1, seed=1)
    inputs = [
        triton.InferInput("b", [3, 1], "FP32").set_data_from_numpy(b, binary_data=True),
        triton.InferInput("a", [3, 1], "FP32").set_data_from_numpy(a, binary_data=False),
    ]
    every = [("sum", True), ("less", True)]
    for asked in ([], [("less", False)], [("less", True), ("sum", True)], [("sum", False), ("less", True)]):
        result = client.infer("pair", inputs, outputs=[triton.InferRequestedOutput(*each) for each in asked])
        forms = [(output["name"], "data" not in output) for output in result.get_response()["outputs"]]
        assert forms == (asked or every)
        for name, _ in forms:
            np.testing.assert_array_equal(result.as_numpy(name), {"sum": a + b, "less": a < b}[name])


def test_an_empty_tensor_in_binary(client):
    assert infer(client, "double", {"x": normal(0, 4)}, binary=True).as_numpy("y").shape == (0, 4)


def test_a_body_without_json_is_the_only_input(server):
    x = normal(3, 4)
    reply = server.infer("double", x.tobytes(), {JSON_SIZE: "0"})
    size = int(reply.headers[JSON_SIZE])
    assert json.loads(reply.body[:size])["outputs"][0]["shape"] == [3, 4]
    assert reply.body[size:] == (2 * x).tobytes()
    assert server.infer("BOOL", b"\0\1\2", {JSON_SIZE: "0"}).body.endswith(b"}\0\1\1")
    server.infer("double", bytes(17), {JSON_SIZE: "0"}).assert_error(
        400, "17 bytes of binary data do not match"
    )
    server.infer("cube", bytes(16), {JSON_SIZE: "0"}).assert_error(400, "only one dynamic axis")
    server.infer("pair", bytes(16), {JSON_SIZE: "0"}).assert_error(400, "a model with one input")


@pytest.mark.parametrize("name", ["", 'a"]}[\\', "\0\n\x1b é 😀"])
def test_an_id_is_echoed(server, name):
    assert server.infer("double", row(1, id=name)).json()["id"] == name


def test_what_other_clients_add_is_ignored(server):
    extra = ',"parameters":{"content_type":"np","list":[[1]]},"unknown":["]",{"a":[]}]'
    assert server.infer("FP32", b"\xef\xbb\xbf" + tensor("[1]", [1], more=extra)).data() == [1]
    reply = server.infer("double", row(1, id=None, outputs=None, parameters=None))
    assert reply.data() == [2] * 4 and "id" not in reply.json()
    outputs = [{"name": "y", "parameters": {"classification": 0}}]
    body = row(1, outputs=outputs, parameters={"sequence_id": 0, "sequence_start": False})
    assert server.infer("double", body + b" \r\n").data() == [2] * 4


@both_forms
def test_odd_names_stay_text(client, server, binary):
    x = normal(2)
    for model, given, wanted in [(ODD_NAME, '"[é\n', "\\]"), ("caf\\xe9", "in\\xff", "out\\xc3")]:
        metadata = client.get_model_metadata(model)
        names = [metadata["name"], metadata["inputs"][0]["name"], metadata["outputs"][0]["name"]]
        assert names == [model, given, wanted]
        before = server.metric("requests_total", model=model)
        result = infer(client, model, {given: x}, binary, outputs=[wanted])
        assert result.get_response()["model_name"] == model and (result.as_numpy(wanted) == x).all()
        assert server.metric("requests_total", model=model) == before + 1
    server.infer(quote("caf\\xe9"), b'{"inputs":[]}').assert_error(400, "missing input 'in\\xff'")
    assert {ODD_NAME, "caf\\xe9"} <= {line["model"] for line in server.events("load")}


def test_metrics_add_up(server):
    before = server.metric("http_replies_total", code="400")
    for ids in ([[1]], [[2]], [[10]]):
        server.infer("counted", tensor(ids, [1, 1], "INT64").replace(b'"x"', b'"ids"'))
    reply = server.get("/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    families = {family.name: family for family in parse_metrics(reply.body.decode())}
    assert all(family.type != "unknown" and family.documentation for family in families.values())
    samples = families["abreast_request_duration_seconds"].samples
    *buckets, total, count = (each for each in samples if each.labels["model"] == "counted")
    counts = [bucket.value for bucket in buckets]
    assert counts == sorted(counts) and counts[0] < counts[-1] == count.value == 3 and total.value > 0
    for name, value in {"requests_total": 3, "request_failures_total": 1, "batches_total": 3}.items():
        assert server.metric(name, model="counted") == value
    reasons = ("model", "shape", "size", "alone")
    unmerged = [server.metric("unmerged_requests_total", model="counted", reason=each) for each in reasons]
    assert unmerged == [0, 0, 0, 3]
    assert server.metric("http_replies_total", code="400") == before + 1
    assert server.metric("device_up") == 1


X = json.loads(row(1))["inputs"][0]
BAD_REQUESTS = {
    "invalid JSON at byte 0": b"",
    "invalid JSON at byte 71": tensor("[1,2,3,4]", [1, 4])[:71],
    f"invalid JSON at byte {len(row(1.25))}": row(1.25)[:-1] + b"x",
    f"more follows the JSON's {len(row(1.25))} bytes": row(1.25) + b" x",
    "unable to decode byte 0xff": b'{"id":"\xff"}',
    "duplicate object key": tensor("[1,2,3,4]", [1, 4], more=',"data":[]'),
    "nested more than 32 deep": b"[" * 100_000,
    "more than 32 deep": tensor("[" * 30 + "]" * 30, [1, 4]),
    "'inputs' is an array": b"[]",
    "whose 'name' is a string": b'{"inputs":[[0,5]]}',
    "missing input 'x'": b'{"inputs":[]}',
    "unknown input 'z'": row(1, inputs=[X | {"name": "z"}]),
    "unknown input 'x'": row(1, inputs=[X | {"name": "x\0"}]),
    "input 'x' is given twice": row(1, inputs=[X, X, X]),
    "must be FP32, not FP64": tensor("[1,2,3,4]", [1, 4], "FP64"),
    "must be the string FP32": row(1, inputs=[X | {"datatype": 1}]),
    "'shape' must be an array": tensor("[1]", 4),
    "element 1 of shape is '4.5'": tensor("[1]", [1, 4.5]),
    "negative size -1": tensor("[1,2,3,4]", [-1, 4]),
    "more than 8 sizes": tensor("[1]", [1] * 9),
    "given float32 [1, 3]": tensor("[1,2,3]", [1, 3]),
    "fewer elements than the shape": tensor("[1]", [2**62, 4]),
    "data has fewer elements": tensor("[1]", [2**24, 4]),
    "has 3 of the shape's 4 items": tensor("[1.0,2.0,3.0]", [1, 4]),
    "more than the shape's 4 items": tensor("[1,2,3,4,5]", [1, 4]),
    "has 2 of the shape's 4 items": tensor("[[1,2],[3,4],[5,6],[7,8]]", [2, 4]),
    "nested as deep as the shape": tensor("[[1,2,3,4],5,6,7,8]", [2, 4]),
    "element 0 of data is '[1'": tensor("[[[1,2,3,4]]]", [1, 4]),
    "element 3 of data is ''": tensor("[1,2,3, ]", [1, 4]),
    "expected ',' or ']' after 2 elements": tensor("[1,2 3,4]", [1, 4]),
    "'data' must be an array": tensor(1, [1, 4]),
    "both 'data' and 'binary_data_size'": row(1, inputs=[X | {"parameters": {"binary_data_size": 16}}]),
    "'id' must be a string": row(1, id=7),
    "'outputs' must be an array": row(1, outputs="y"),
    "unknown output 'z'": row(1, outputs=[{"name": "z"}]),
    "output 'y' is asked for twice": row(1, outputs=[{"name": "y"}] * 3),
    "'classification' is not supported": row(1, outputs=[{"name": "y", "parameters": {"classification": 3}}]),
    "'sequence_id' must be an unsigned integer": row(1, parameters={"sequence_id": -1}),
    "or a string of up to 128 bytes": row(1, parameters={"sequence_id": "x" * 129}),
    "'sequence_end' must be true or false": row(1, parameters={"sequence_id": 1, "sequence_end": 1}),
    "'parameters' must be an object": row(1, parameters=[]),
    "'binary_data_output' must be true or false": row(1, parameters={"binary_data_output": 1}),
    "'timeout' must be an integer": row(1, parameters={"timeout": -1}),
}


@pytest.mark.parametrize("cause", BAD_REQUESTS)
def test_a_bad_request_is_told_its_cause(server, cause):
    server.infer("double", BAD_REQUESTS[cause]).assert_error(400, cause)


@pytest.mark.parametrize(
    ("stated", "sent", "json_size", "cause"),
    [
        (12, 12, None, "12 bytes of binary data do not match the shape"),
        (16, 15, None, "the body has 15 bytes left"),
        (16, 19, None, "3 bytes of binary data belong to no input"),
        (16, 16, "9999", f"{JSON_SIZE} is '9999'"),
        (16, 16, "-1", f"{JSON_SIZE} is '-1'"),
    ],
)
def test_binary_sizes_are_checked(server, stated, sent, json_size, cause):
    text = row(1, inputs=[X | {"data": None, "parameters": {"binary_data_size": stated}}])
    server.infer("double", text + bytes(sent), {JSON_SIZE: json_size or len(text)}).assert_error(400, cause)


@pytest.mark.parametrize("byte", [b"\0", b"\xff", b"[", b'"'])
def test_binary_data_without_its_header_is_told_of_it(server, byte):
    text = row(1, inputs=[X | {"shape": [4, 4], "data": None, "parameters": {"binary_data_size": 64}}])
    reply = server.infer("double", text + byte * 64)
    reply.assert_error(
        400, f"{len(text)} bytes; if it is binary data, send that length as the header {JSON_SIZE}"
    )


@both_forms
def test_the_client_shows_an_error_and_goes_on(client, binary):
    with pytest.raises(triton.InferenceServerException, match=r"\[400\] index out of range.*is 10"):
        infer(client, "embedding", {"ids": np.array([[10]])}, binary)
    with pytest.raises(triton.InferenceServerException, match=r"\[415\].*send the body uncompressed"):
        infer(client, "double", {"x": normal(1, 4)}, binary, request_compression_algorithm="gzip")
    result = infer(client, "double", {"x": normal(1, 4)}, binary, response_compression_algorithm="gzip")
    assert (result.as_numpy("y") == 2 * normal(1, 4)).all()


@both_forms
def test_integers_change_type_if_no_value_does(client, binary):
    for given in INTEGERS.values():
        for name, wanted in INTEGERS.items():
            low = max(np.iinfo(given).min, np.iinfo(wanted).min)
            high = min(np.iinfo(given).max, np.iinfo(wanted).max)
            y = infer(client, name, {"x": np.array([low, 1, high], given)}, binary).as_numpy("y")
            assert (y.dtype, y.tolist()) == (wanted, [low, 1, high])
            for past in (low - 1, high + 1):
                if np.iinfo(given).min <= past <= np.iinfo(given).max:
                    with pytest.raises(
                        triton.InferenceServerException, match=f"element 1 does not fit.*{name}"
                    ):
                        infer(client, name, {"x": np.array([0, past], given)}, binary)
    for name, given in [("INT64", np.float32), ("INT8", np.bool_), ("BOOL", np.uint8), ("FP32", np.int32)]:
        with pytest.raises(triton.InferenceServerException, match=f"'datatype' must be {name}"):
            infer(client, name, {"x": np.ones(1, given)}, binary)


def test_wrong_routes_and_methods(server):
    server.get("/").assert_error(404, "there is no route /")
    server.get("/v2/models/double/stats").assert_error(404, "there is no route")
    server.get("/v2/models/double/versions/2").assert_error(404, "its latest is 1")
    server.get("/v2/models/double%2Fready").assert_error(404, "there is no model 'double/ready'")
    for name in ("other", "double%00", "x" * 9000):
        server.get(f"/v2/models/{name}").assert_error(404, f"there is no model '{name[:100]}'")
    receive(server.send(b"GET /\xff\x1b HTTP/1.0\r\n\r\n")).assert_error(404, "/\\xff\x1b")
    for method, path, allowed in [("GET", "/v2/models/double/infer", "POST"), ("POST", "/v2", "GET, HEAD")]:
        reply = server.request(method, path)
        reply.assert_error(405, f"not {method}")
        assert reply.headers["Allow"] == allowed


def test_a_chunked_body(server):
    body = row(3)
    assert server.infer("double", (body[i : i + 7] for i in range(0, len(body), 7))).data() == [6] * 4


def test_a_client_that_expects_100_is_told_before_it_sends(server):
    headers = f"Content-Length: {len(row(3))}", "Expect: 100-continue"
    connection = server.send(head("/v2/models/double/infer", *headers))
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(row(3))
    assert receive(connection).data() == [6] * 4
    assert server.send(head("/v2/models/other/infer", *headers)).recv(12) == b"HTTP/1.1 404"


def test_pipelined_requests_are_answered_in_order_even_after_errors(server):
    bodies = [post("double", row(1)), post("other", row(2)), post("double", b"{"), post("double", row(4))]
    last = head("/v2/health/live", "Connection: close", method="GET")
    replies = server.send(b"".join(bodies) + last).makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [int(reply[:3]) for reply in replies] == [200, 404, 400, 200, 200]
    assert b"[2.0," in replies[0] and b"[8.0," in replies[3]


@pytest.mark.parametrize(
    ("headers", "status", "cause"),
    [
        (["Content-Length: 2", "Transfer-Encoding: chunked"], 400, "only one Content-Length"),
        (["Content-Length: 2", "Content-Length: 3"], 400, "only one Content-Length"),
        (["Transfer-Encoding: gzip, chunked"], 501, "'gzip, chunked' is not supported"),
    ],
)
def test_a_body_whose_end_is_in_doubt_ends_the_connection(server, headers, status, cause):
    reply = receive(server.send(head("/v2/models/double/infer", *headers) + b"{}"))
    assert reply.status in (400, status) and reply.headers["Connection"] == "close"
    if not reply.body.startswith(
        b"<html>"
    ):  # later versions of libmicrohttpd refuse some of these themselves
        reply.assert_error(status, cause)
