"""Loading a model, what it says about itself, and the forms that inputs and outputs take."""

import gc
import os
import pickle
import sys
import tracemalloc
import types

import numpy as np
import pytest

import abreast
from merging import report_line, way_of_merging
from onnx_models import (
    assert_agrees,
    doubler,
    embedding,
    make_model,
    node,
    normal,
    reference,
    relative_error,
    transformer_block,
)

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(scope="module")
def model(device):
    return abreast.load(doubler(), device)


@pytest.mark.parametrize("form", [bytes, bytearray, memoryview])
def test_loads_from_bytes(form, device):
    np.testing.assert_array_equal(abreast.load(form(doubler()), device).run({"x": X})["y"], 2 * X)


@pytest.mark.parametrize("form", [str, lambda path: path], ids=["str", "Path"])
def test_loads_from_a_path_and_no_longer_needs_the_file(form, device, saved):
    path = saved(embedding(), "modèle 模型.onnx")
    model = abreast.load(form(path), device)
    path.write_bytes(b"")
    assert model.run({"ids": [[2]]})["y"].tolist() == [[[8, 9, 10, 11]]]


def test_describes_itself(device):
    model = abreast.load(embedding(), device)
    assert model.inputs == (abreast.Port("ids", "int64", ("batch", "sequence")),)
    assert model.outputs == (abreast.Port("y", "float32", ("batch", "sequence", 4)),)
    assert model.batchable is True
    assert model.device.startswith(device)
    assert repr(model) == f"<abreast.Model (ids) -> (y) on {model.device}>"


def test_a_model_that_mixes_rows_merges_along_a_request_axis(device):
    port = (np.float32, ["batch", 4])
    content = make_model([node("Softmax", "x", "y", axis=0)], {"x": port}, {"y": port})
    assert way_of_merging(abreast.load(content, device)) == "request axis"
    assert_agrees(content, {"x": X}, device)


def test_auto_tells_what_it_chose(python):
    script = "import abreast, onnx_models; print(abreast.load(onnx_models.doubler()).device)"
    assert python("-c", script, CUDA_VISIBLE_DEVICES="") == "cpu\n"


def test_auto_prefers_a_gpu(device):
    if not device.startswith("cuda"):
        pytest.skip("needs CUDA, since auto never chooses Vulkan")
    assert abreast.load(doubler()).device.startswith("cuda:")


def test_several_inputs_go_by_name_and_outputs_keep_their_order(device):
    port = (np.float32, ["batch", 4])
    nodes = [node("Sub", "a b", "difference"), node("Less", "a b", "below")]
    content = make_model(nodes, {"a": port, "b": port}, {"difference": port, "below": (bool, ["batch", 4])})
    assert_agrees(content, {"b": normal(3, 4), "a": normal(3, 4, seed=1)}, device)


def test_any_mapping_holds_inputs(model):
    np.testing.assert_array_equal(model.run(types.MappingProxyType({"x": X}))["y"], 2 * X)


def unaligned(array):
    shifted = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    assert not shifted.flags.aligned
    return shifted


FORMS = {
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(">f4"),
    "unpickled": lambda x: pickle.loads(pickle.dumps(x)),
    "float64": lambda x: x.astype(np.float64),
    "memoryview": memoryview,
    "list": lambda x: x.tolist(),
    "list of integers": lambda x: x.astype(int).tolist(),
    "list of rows": list,
}


@pytest.mark.parametrize("form", FORMS)
def test_input_forms(model, form):
    y = model.run({"x": FORMS[form](X)})["y"]
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, 2 * X)


@pytest.mark.parametrize("dtype", ["int32", "uint8", ">i8", "uint64"])
def test_integers_are_converted(dtype, device):
    y = abreast.load(embedding(), device).run({"ids": np.array([[9, 0]], dtype)})["y"]
    assert y[0, :, 0].tolist() == [36, 0]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64", "uint8"])
def test_element_types(dtype, device):
    y = abreast.load(doubler(dtype), device).run({"x": X.astype(dtype)})["y"]
    assert y.dtype == dtype
    np.testing.assert_array_equal(y, 2 * X)


def test_bfloat16_goes_through_ml_dtypes(device, monkeypatch):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    content = doubler(bfloat16)
    y = abreast.load(content, device).run({"x": X.astype(bfloat16)})["y"]
    assert y.dtype == bfloat16
    np.testing.assert_array_equal(y.astype(np.float32), 2 * X)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(abreast.Error, match="pip install ml_dtypes"):
        abreast.load(content, device)


@pytest.mark.parametrize("value", [1.5, np.float32(1.5), np.array(1.5, np.float32)])
def test_scalars(value, device):
    y = abreast.load(doubler(shape=()), device).run({"x": value})["y"]
    assert (y.shape, y) == ((), 3)


def test_an_empty_batch(model):
    assert model.run({"x": X[:0]})["y"].shape == (0, 4)


def test_outputs_are_writable_and_outlive_the_model(device):
    model = abreast.load(doubler(), device)
    first, second = model.run({"x": X})["y"][1:], model.run({"x": -X})["y"]
    del model
    gc.collect()
    first += 1
    np.testing.assert_array_equal(first, 2 * X[1:] + 1)
    np.testing.assert_array_equal(second, -2 * X)


def test_python_copies_neither_inputs_nor_outputs(model):
    x = np.ones((100_000, 4), np.float32)
    tracemalloc.start()
    try:
        model.run({"x": x})
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 100
        model.run({"x": x[::-1]})
        assert tracemalloc.get_traced_memory()[1] >= x.nbytes
    finally:
        tracemalloc.stop()


def test_requests_leak_nothing(model):
    def resident_bytes():
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def exercise():
        for _ in range(1000):
            model.run({"x": x})
            model.submit({"x": x}).result()
            with pytest.raises(abreast.Error):
                model.submit({"x": wrong})
        gc.collect()
        return resident_bytes(), sys.getallocatedblocks(), sys.getrefcount(x) + sys.getrefcount(wrong)

    x, wrong = np.ones((4096, 4), np.float32), np.ones(3, np.float32)
    before, after = exercise(), exercise()
    # The latest submission's callback may not have let go yet.
    assert np.all(np.subtract(after, before) < [100 * x.nbytes, 200, 2])


def test_a_profile_lists_the_steps_of_the_given_request(device):
    model = abreast.load(embedding(), device)
    steps = model.profile({"ids": np.ones((3, 7), np.int64)}, rounds=2)
    (gather,) = (step for step in steps if step["kind"] == "gather")
    assert "3x7" in gather["shapes"]
    assert gather["runs"] == 1
    assert all(0 <= step["seconds"] < 60 for step in steps)
    assert model.stats()["requests"] == 0
    with pytest.raises(abreast.Error, match="rounds"):
        model.profile({"ids": [[1]]}, rounds=0)
    with pytest.raises(abreast.Error, match="ids"):
        model.profile({})


def test_stats_count_requests_but_not_warmup(device):
    model = abreast.load(embedding(), device)
    model.warmup({"ids": (1, 7)})
    for _ in range(3):
        model.run({"ids": [[1]]})
    stats = model.stats()
    counts = [stats[key] for key in ("requests", "failures", "batches", "overlapped_batches", "queued")]
    assert counts == [3, 0, 3, 0, 0]
    assert [stats[f"unmerged_{why}"] for why in ("by_model", "by_shape", "by_size", "alone")] == [0, 0, 0, 3]
    assert stats["batch_sizes"] == [3, 0, 0, 0, 0, 0, 0]
    assert sum(stats["latencies"]) == 3
    bound = sum(count * 2**i for i, count in enumerate(stats["latencies"])) * 1000
    assert 0 < stats["running_ns"] + stats["queued_ns"] <= bound + 3000  # latencies are whole microseconds


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batching": False},
        {"max_batch": 2},
        {"reproducible": True},
        {"threads": 1},
        {"memory_limit": 1 << 28},
    ],
    ids=str,
)
def test_options_keep_the_answer(options, device):
    assert_agrees(transformer_block(), {"x": normal(3, 21, 64)}, device, **options)


@pytest.mark.parametrize(("dtype", "bound"), [("float16", 1e-2), ("bfloat16", 5e-2)])
def test_dtype_sets_the_precision_and_keeps_the_ports(dtype, bound, device):
    content, inputs = transformer_block(), {"x": normal(3, 21, 64)}
    model = abreast.load(content, device, dtype=dtype)
    y = model.run(inputs)["y"]
    assert y.dtype == np.float32
    error = relative_error(y, reference(content, inputs)["y"])
    rounds = device != "cpu" or dtype == report_line(model, "products")
    assert 1e-5 < error < bound if rounds else error < 1e-5


def test_tf32_is_close(device):
    assert_agrees(transformer_block(), {"x": normal(3, 21, 64)}, device, 1e-2, tf32=True)
