"""Folders in Triton's layout, and their config.pbtxt."""

import json

import numpy as np
import onnx
import pytest

from onnx_models import make_model, node
from served import Server, put, row, scaler

# As Triton's users write one.
CONFIG = """\
# The scaler, café
name: "a"
platform: "onnxruntime_onnx"
max_batch_size : 8
default_model_filename: "scaler.onnx"
input [
  { name: "x" data_type: TYPE_FP32 format: FORMAT_NONE dims: [ 2, 2 ] reshape { shape: [ 4 ] } }
]
output [
  {
    name: "y"
    data_type: TYPE_FP32
    dims: [ 1, 4 ]
    reshape: { shape: [ 4 ] }
    label_filename: "labels.txt"
  }
]
version_policy: { latest: { num_versions: 2 } }
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 }
instance_group [ { count: 2, kind: KIND_GPU, gpus: [ 0 ] } ]
parameters { key: "note" value: { string_value: "a # \\"}\\" and \\\\" } }
"""
SAVED_FORMS = {
    "plain": CONFIG.encode(),
    "Windows": CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": CONFIG.replace("\n", "\r").encode(),
    "Latin-1": CONFIG.encode("latin-1"),
    "angles": CONFIG.replace("{ shape: [ 4 ] }", "<shape: 0x4>;").replace(" ", "\t").encode(),
    "escapes": CONFIG.replace('"scaler.onnx"', "'\\x73c\\141' \"l\\u0065r.onnx\"").strip().encode(),
}
FAULTS = {
    "line 2: expected a value, but the file ends": "\r\nname:",
    "line 1: expected ':' or '{' at '= 8'": "max_batch_size = 8",
    "line 3: expected a field or '}', but": "input {\n\n",
    "expected ',' or ']' at '2]'": "dims: [1 2]",
    "expected a field at '}'": "input {}}",
    "expected a value at '“a”'": "name: “a”",
    "no closing quote": 'name: "a\n"',
    "invalid escape": 'name: "\\q"',
    "nested more than 32 deep": "a {" * 1000,
    "larger than 1048576 bytes": "#" * (1 << 20) + "\n",
    "save it as UTF-8": CONFIG.encode("utf-16"),
    "'backend' is given twice": 'backend: "onnxruntime" ' * 2,
    "'version_policy' must be a message": "version_policy: all",
    "takes one of 'latest', 'all' and 'specific'": "version_policy { newest {} }",
    "'num_versions' takes integers from 0, not '1.5'": "version_policy { latest { num_versions: 1.5 } }",
    "lists 9, but": "version_policy { specific { versions: [1, 9] } }",
    "must be a file's name": 'default_model_filename: "../../b/1/model.onnx"',
    "other.onnx": 'default_model_filename: "other.onnx"',
    "has another size than its 'dims'": 'input { name: "x" dims: [3] reshape { shape: [1, 4] } }',
    "to another shape than the model's": 'input { name: "x" dims: [5] reshape { shape: [1, 5] } }',
    "reshapes 'z', which the model lacks": 'output { name: "z" dims: [1] reshape { shape: [] } }',
    "makes more than 8 axes": f'input {{ name: "x" dims: {[1] * 9} reshape {{}} }}',
    "'control_input' is not supported": 'sequence_batching { control_input { name: "START" } }',
    "needs its 'input_name'": 'sequence_batching { state { output_name: "y" } }',
    "'data_file' is not supported": """sequence_batching { state {
        input_name: "x" output_name: "y" initial_state { data_file: "start" } } }""",
    "has another shape than the model's": """sequence_batching { state {
        input_name: "x" output_name: "y" initial_state { dims: [1, 5] } } }""",
    "a model for 'python'": 'backend: "python"',
}


@pytest.fixture
def models(tmp_path):
    for version in (1, 2, 10):
        put(tmp_path / f"a/{version}/model.onnx", scaler(version))
    return tmp_path


@pytest.fixture
def serve(command):
    return lambda *paths: Server(command, *paths, "--device", "cpu", "--allow-loading", token="s3cret")


def served_versions(server):
    versions = server.get("/v2/models/a").json()["versions"]
    for version in versions:
        reply = server.infer(f"a/versions/{version}", row(1))
        assert (reply.json()["model_version"], reply.data()) == (version, [int(version)] * 4)
    assert server.infer("a", row(1)).json()["model_version"] == versions[-1]
    return list(map(int, versions))


def test_the_policy_chooses_the_versions(serve, models):
    for name in ("011", "12.old", "-13"):
        put(models / f"a/{name}/model.onnx", scaler(0))
    put(models / "a/14", "a file")
    with serve(models) as server:
        assert served_versions(server) == [10]
        policies = {
            "all {}": [1, 2, 10],
            "latest {num_versions: 2}": [2, 10],
            "specific {versions: [2, 1]}": [1, 2],
        }
        for policy, versions in policies.items():
            put(models / "a/config.pbtxt", f"version_policy {{ {policy} }}")
            assert server.order("a").status == 200 and served_versions(server) == versions
        put(models / "a/1/model.onnx", scaler(100))
        put(models / "a/2/model.onnx", "broken")
        assert server.order("a").status == 400 and served_versions(server) == [1, 2]


def test_what_is_no_onnx_model_is_passed_over(serve, models):
    put(models / "pipeline/config.pbtxt", 'platform: "ensemble" ensemble_scheduling { step [] }')
    put(models / "engine/1/model.plan", "")
    put(models / "engine/config.pbtxt", "max_batch_size: 8")
    put(models / "lost+found/1/model.onnx", "")
    put(models / ".git/1/model.onnx", "")
    put(models / "README.md", "")
    with serve(models) as server:
        states = {line["name"]: line["state"] for line in server.index()}
        assert states == {"a": "READY", "engine": "UNAVAILABLE", "pipeline": "UNAVAILABLE"}
        assert "'ensemble'" in server.index()[2]["reason"] and server.hang_up()["failures"] == 0
        assert server.metric("loads_total", outcome="failed") == 0
        assert b"engine" not in server.get("/metrics").body
        put(models / "a/config.pbtxt", 'backend: "onnxruntim"')
        assert server.hang_up()["failures"] == 1 and served_versions(server) == [10]


@pytest.mark.parametrize("name", ["a", "a/10", "a/config.pbtxt"])
def test_a_link_that_leads_nowhere_for_now_changes_nothing(serve, models, name):
    put(models / "a/config.pbtxt", "version_policy { latest { num_versions: 2 } }")
    target = (models / name).rename(models / ".target")
    (models / name).symlink_to(target)
    with serve(models) as server:
        target.rename(models / ".away")
        assert server.hang_up()["failures"] == 1 and served_versions(server) == [2, 10]
        assert f"cannot read {models / name}: No such file" in server.index()[0]["reason"]


def test_only_models_clash_by_name_and_only_with_each_other(serve, tmp_path):
    for name in ("one/logs/x", "two/logs/x", "one/a/notes/x"):
        put(tmp_path / name, "")
    put(tmp_path / "two/a/1/model.onnx", scaler(1))
    put(tmp_path / "two/b/1/model.onnx", scaler(1))
    with serve(tmp_path / "one", tmp_path / "two") as server:
        put(tmp_path / "one/b/1/model.onnx", scaler(2))
        server.order("b").assert_error(400, "two models would be named 'b'")
        assert server.order("a").status == 200 and server.infer("b", row(1)).data() == [1] * 4


def test_a_broken_model_stops_the_start(command, models):
    put(models / "b/1/model.onnx", "broken")
    assert f"cannot serve {models}/b: " in command("serve", models, "--port", 0, status=1).stderr


def test_one_models_folder_may_be_named_by_itself(command, models):
    with Server(command, ".", f"b={models}/a/", f"c={models}/a/2/model.onnx", cwd=models / "a") as server:
        assert [server.infer(name, row(1)).data()[0] for name in "abc"] == [10, 10, 2]


def test_external_data_lies_in_a_folder_in_the_files_place(serve, tmp_path):
    inside = tmp_path / "a/3/model.onnx"
    inside.mkdir(parents=True)
    model = onnx.load_from_string(scaler(3))
    onnx.save(model, inside / "model.onnx", save_as_external_data=True, size_threshold=0)
    with serve(tmp_path) as server:
        assert served_versions(server) == [3]


def test_a_config_means_the_same_however_it_was_saved(serve, models):
    for version in (2, 10):
        put(models / f"a/{version}/scaler.onnx", scaler(-version))
    x = {"name": "x", "datatype": "FP32", "shape": [2, 2, 2], "data": np.arange(8).reshape(2, 2, 2).tolist()}
    with serve(models) as server:
        for form, content in SAVED_FORMS.items():
            put(models / "a/config.pbtxt", content)
            assert server.order("a").json() == {}, form
            described = server.get("/v2/models/a").json()
            shapes = [port["shape"] for port in described["inputs"] + described["outputs"]]
            assert (described["versions"], shapes) == (["2", "10"], [[-1, 2, 2], [-1, 1, 4]])
            (y,) = server.infer("a", json.dumps({"inputs": [x]})).json()["outputs"]
            assert (y["shape"], y["data"]) == ([2, 1, 4], list(range(0, -80, -10)))
        server.infer("a", row(1)).assert_error(400, "differs from the one in the model's metadata")
        raw = server.infer("a", np.ones(12, np.float32).tobytes(), {"Inference-Header-Content-Length": 0})
        assert b'"shape":[3,1,4]' in raw.body
        server.hang_up()
        ignored = ["max_batch_size", "dynamic_batching", "instance_group", "parameters"]
        assert server.events("load")[-1]["ignored"] == ignored


def test_an_output_that_defies_its_reshape_is_an_error(serve, tmp_path):
    ports = {"x": (np.float32, ["batch", 4])}, {"y": (np.float32, ["batch", 4])}
    put(tmp_path / "a/1/model.onnx", make_model([node("Neg", "x", "y")], *ports))
    put(tmp_path / "a/config.pbtxt", 'output { name: "y" dims: [8] reshape { shape: [2, 4] } }')
    with serve(tmp_path) as server:
        server.infer("a", row(1)).assert_error(500, "'reshape'")


def test_a_faulty_config_names_its_cause_and_changes_nothing(serve, models):
    with serve(models) as server:
        for cause, content in FAULTS.items():
            put(models / "a/config.pbtxt", content)
            server.order("a").assert_error(400, cause)
        assert served_versions(server) == [10]
