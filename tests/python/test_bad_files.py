"""The ways a model's file can be laid out, and what is said when it is wrong."""

import json
import os
import pickle
import struct
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import abreast
from onnx_models import doubler, make_model, node, normal

PORT = (np.float32, ["batch", 4])
X, BIAS = normal(2, 4), normal(4, seed=1)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 16\n"


def assert_refused(source, status, pattern):
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    with pytest.raises(abreast.Error, match=pattern) as caught:
        abreast.load(source, "cpu")
    assert caught.value.status == status


def graph_of(*nodes, opset=17):
    return onnx.load_from_string(make_model(nodes, {"x": PORT}, {"y": PORT}, {"bias": BIAS}, opset))


def adder():
    return graph_of(node("Add", "x bias", "y"))


def assert_adds(source):
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    np.testing.assert_array_equal(abreast.load(source, "cpu").run({"x": X})["y"], X + BIAS)


def test_paths_that_are_not_files(tmp_path):
    assert_refused(tmp_path, "input/output error", "folder")
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path / "pipe", "input/output error", "not a regular file")


def test_other_formats_get_advice(saved, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("data.pkl", pickle.dumps({}))
    assert_refused(tmp_path / "model.pt", "invalid model", "model.pt: .*PyTorch.*torch.onnx.export")
    assert_refused(saved(pickle.dumps({}, 2)), "invalid model", "PyTorch")
    header = json.dumps({"w": {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}}).encode()
    assert_refused(saved(struct.pack("<Q", len(header)) + header), "invalid model", "safetensors.*export")
    assert_refused(saved(LFS_POINTER), "invalid model", "git lfs pull")
    assert_refused(saved(b"<!doctype html><title>model.onnx</title>"), "invalid model", "web page")


@pytest.mark.parametrize("opset", [6, 30])
def test_opset_out_of_range(opset):
    assert_refused(graph_of(node("Neg", "x", "y"), opset=opset), "unsupported", f"opset {opset}.*7 to 29")


def test_unsupported_operators_are_all_named_once():
    inner = helper.make_graph(
        [node("Unheard", "x", "d")], "inner", [], [helper.make_empty_tensor_value_info("d")]
    )
    model = graph_of(
        node("StringSplit", "x", "a"),
        node("Add", "a a", "b", domain="com.example"),
        node("StringSplit", "b", "c"),
        node("If", "c", "y", then_branch=inner, else_branch=inner),
    )
    assert_refused(model, "unsupported", "unsupported operators: StringSplit, com.example.Add, Unheard$")


def branch_of(*nodes):
    return helper.make_graph(nodes, "", [], [helper.make_empty_tensor_value_info(nodes[-1].output[0])])


def test_nodes_that_no_output_needs_are_not_looked_at():
    unused = [
        node("Cast", "x", "text", to=TensorProto.STRING),
        node("Unheard", "text ghost", "a", domain="com.example"),
        node("If", "x", "b", then_branch=branch_of(node("Unheard", "a", "c"))),
    ]
    assert_adds(graph_of(*unused, node("Add", "x bias", "y")))


def test_a_branch_keeps_only_the_outer_nodes_that_its_outputs_need():
    flag = node("Constant", "", "flag", value=helper.make_tensor("", TensorProto.BOOL, [], [True]))
    inner = branch_of(node("Neg", "strange", "unused"), node("Add", "copy bias", "sum"))
    outer = branch_of(node("If", "flag", "chosen", then_branch=inner, else_branch=inner))
    choice = node("If", "flag", "y", then_branch=outer, else_branch=outer)
    assert_adds(graph_of(flag, node("Unheard", "x", "strange"), node("Identity", "x", "copy"), choice))


def test_a_function_s_unused_nodes_are_not_looked_at():
    body = [node("Unheard", "a", "unused"), node("Add", "a b", "c")]
    model = graph_of(node("Plus", "x bias", "y", domain="local"))
    model.functions.append(helper.make_function("local", "Plus", "ab", "c", body, model.opset_import))
    assert_adds(model)


BROKEN_GRAPHS = {
    "cycle": ([node("Neg", "y", "a"), node("Add", "x a", "y")], "cycle through node"),
    "undefined input": ([node("Add", "x ghost", "y", name="sum")], r'"sum" \(Add\): nothing defines "ghost"'),
    "undefined output": ([node("Neg", "x", "z")], 'nothing defines "y"'),
    "defined twice": ([node("Neg", "x", "y"), node("Abs", "x", "y")], '"y" is defined twice'),
    "missing input": ([node("Add", "x", "y")], "input 1 is missing"),
    "wrong type": ([node("IsNaN", "x", "y")], '"y" is bool'),
    "wrong axis": ([node("Softmax", "x", "y", axis=2)], "rank 2 has no axis 2"),
    "wrong attribute": ([node("Softmax", "x", "y", axis=1.0)], '"axis" has the wrong type'),
}


@pytest.mark.parametrize("kind", BROKEN_GRAPHS)
def test_broken_graph(kind):
    nodes, pattern = BROKEN_GRAPHS[kind]
    assert_refused(graph_of(*nodes), "invalid model", pattern)


def test_nesting_is_limited():
    nested = node("Identity", "x", "y")
    for _ in range(20):
        graph = helper.make_graph([nested], "inner", [], [])
        nested = node("If", "x", "y", then_branch=graph)
    assert_refused(graph_of(nested), "unsupported", "nested more than 16")


def test_nodes_in_any_order():
    """The last node comes first, so finding the order goes as deep as the chain is long."""
    chain = [node("Identity", f"t{i}", f"t{i + 1}") for i in reversed(range(50_000))]
    assert_adds(graph_of(node("Add", "t50000 bias", "y"), *chain, node("Identity", "x", "t0")))


def test_a_branch_may_read_a_later_node():
    inner = helper.make_graph(
        [node("Add", "late bias", "s")], "", [], [helper.make_empty_tensor_value_info("s")]
    )
    flag = node("Constant", "", "flag", value=helper.make_tensor("", TensorProto.BOOL, [], [True]))
    assert_adds(
        graph_of(
            node("If", "flag", "y", then_branch=inner, else_branch=inner), flag, node("Identity", "x", "late")
        )
    )


def test_an_initializer_listed_as_an_input_is_a_constant():
    model = adder()
    model.graph.input.append(helper.make_tensor_value_info("bias", TensorProto.FLOAT, [4]))
    assert_adds(model)


@pytest.mark.parametrize("unnamed", [None, "?", -1])
def test_unnamed_axes_are_independent(unnamed):
    model = abreast.load(doubler(shape=[unnamed, unnamed]), "cpu")
    np.testing.assert_array_equal(model.run({"x": X})["y"], X + X)


def test_the_command_needs_an_inputs_rank(command, saved):
    refusal = command("inspect", saved(doubler(shape=None)), status=1)
    assert 'input "x": its rank is not declared' in refusal.stderr


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_elements_in_typed_fields(dtype):
    values = np.array([0, 1, -2, 100]).astype(dtype)
    tensor = helper.make_tensor("", helper.np_dtype_to_tensor_dtype(values.dtype), [4], values)
    assert not tensor.raw_data
    model = make_model([node("Constant", "", "y", value=tensor)], {}, {"y": (dtype, [4])})
    np.testing.assert_array_equal(abreast.load(model, "cpu").run({})["y"], values)


@pytest.mark.parametrize(
    ("dims", "pattern"), [([5], "20 bytes.* has 16"), ([-4], "negative"), ([2**40] * 2, "too large")]
)
def test_elements_must_match_the_shape(dims, pattern):
    model = adder()
    model.graph.initializer[0].dims[:] = dims
    assert_refused(model, "invalid model", f'initializer "bias": .*{pattern}')


def make_external(tensor, **entries):
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def with_external_bias(**entries):
    model = adder()
    make_external(model.graph.initializer[0], **entries)
    return model.SerializeToString()


def test_a_newer_ir_version_that_uses_nothing_unknown():
    model = adder()
    model.ir_version = onnx.IR_VERSION + 5
    assert_adds(model)


@pytest.mark.parametrize("name", ["two words", "caf\u00e9", "cafe\u0301", "\u6a21\u578b"])
def test_paths_and_locations_in_any_script(name, saved, tmp_path):
    (tmp_path / name).mkdir()
    saved(BIAS.tobytes(), f"{name}/{name}.data")
    assert_adds(saved(with_external_bias(location=f"{name}.data"), f"{name}/{name}.onnx"))


def test_a_model_over_2_gb(device, saved, tmp_path):
    """The file is sparse: a table of 2.1 GB with three rows that are set, and weights from 4 GiB on."""
    count, width = 2**19 + 2**10, 1024
    ids, rows, weights = np.array([0, 2**19 - 1, count - 1]), normal(3, width), normal(width, 8, seed=1)
    with open(tmp_path / "weights", "wb") as file:
        for offset, part in [*zip(ids * width * 4, rows, strict=True), (2**32, weights)]:
            file.seek(offset)
            file.write(part.tobytes())
    nodes = [node("Gather", "table ids", "found"), node("MatMul", "found weights", "y")]
    ports = {"ids": (np.int64, ["batch"])}, {"y": (np.float32, ["batch", 8])}
    model = onnx.load_from_string(make_model(nodes, *ports, {"table": rows, "weights": weights}))
    table, matrix = model.graph.initializer
    table.dims[0] = count
    make_external(table, location="weights", length=count * width * 4)
    make_external(matrix, location="weights", offset=2**32)
    if device.startswith("vulkan"):
        with pytest.raises(
            abreast.Error, match=r"buffers hold at most|the device has \d+|the limit on this device is"
        ):
            abreast.load(saved(model.SerializeToString()), device).run({"ids": ids})
        return
    got = abreast.load(saved(model.SerializeToString()), device).run({"ids": ids})["y"]
    np.testing.assert_allclose(got, rows.astype(np.float64) @ weights, atol=2e-4)


@pytest.mark.parametrize("entries", [{"offset": 3}, {"offset": 3, "length": 16}])
def test_external_data_from_any_directory(entries, saved, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    saved(b"pad" + BIAS.tobytes(), "data/..weights")
    path = saved(with_external_bias(location="data/..weights", **entries))
    for directory in (tmp_path, tmp_path / "data"):
        monkeypatch.chdir(directory)
        assert_adds(path)
        assert_adds(os.path.relpath(path))


def test_external_data_in_a_hugging_face_cache(saved, tmp_path):
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    files = {"model.onnx": with_external_bias(location="model.onnx_data"), "model.onnx_data": BIAS.tobytes()}
    for number, (name, content) in enumerate(files.items()):
        saved(content, f"blobs/{number}")
        (snapshot / name).symlink_to(f"../../blobs/{number}")
    assert_adds(snapshot / "model.onnx")


def test_links_to_external_data_may_stay_in_the_folder(saved, tmp_path):
    (tmp_path / "models" / "data").mkdir(parents=True)
    (tmp_path / "alias").symlink_to("models")
    (tmp_path / "models" / "weights").symlink_to(saved(BIAS.tobytes(), "models/data/bias"))
    saved(with_external_bias(location="weights"), "models/model.onnx")
    assert_adds(tmp_path / "models" / "model.onnx")
    assert_adds(tmp_path / "alias" / "model.onnx")


@pytest.mark.parametrize("location", ["file", "folder/weights", "chain"])
def test_links_to_external_data_may_not_leave_the_folder(location, saved, tmp_path):
    folder, neighbour = tmp_path / "model", tmp_path / "model-private"
    folder.mkdir()
    neighbour.mkdir()
    (folder / "file").symlink_to(saved(BIAS.tobytes(), "model-private/weights"))
    (folder / "folder").symlink_to("../model-private")
    (folder / "chain").symlink_to("file")
    path = saved(with_external_bias(location=location), "model/model.onnx")
    assert_refused(path, "invalid model", "a link leads out of the model's folder")


def test_external_data_stays_in_the_folder(saved, tmp_path):
    (tmp_path / "inner").mkdir()
    outside = saved(BIAS.tobytes(), "weights")
    for location in (outside, "../weights", "./../weights", "weights\0", ""):
        path = saved(with_external_bias(location=location), "inner/model.onnx")
        assert_refused(path, "invalid model", "inside the model's folder")


@pytest.mark.parametrize(
    ("entries", "pattern"),
    [
        ({"offset": 4, "length": 16}, "past the end"),
        ({"offset": 17}, "past the end"),
        ({"offset": 2**64 - 1, "length": 16}, "past the end"),
        ({"offset": 2**64}, "not a valid number"),
        ({"offset": -1}, "not a valid number"),
        ({"length": 12}, "16 bytes.* has 12"),
    ],
)
def test_external_range(entries, pattern, saved):
    saved(BIAS.tobytes(), "weights")
    assert_refused(saved(with_external_bias(location="weights", **entries)), "invalid model", pattern)


def test_external_data_that_is_not_there(saved):
    model = with_external_bias(location="weights")
    assert_refused(model, "unsupported", "from its path")
    assert_refused(saved(model), "input/output error", 'external data "weights".*No such file')
    saved(LFS_POINTER, "weights")
    assert_refused(saved(model), "invalid model", "git lfs pull")
