"""DLPack in and out. The tests with PyTorch are in pytorch/."""

import gc
import threading
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import abreast
from dlpack_capsules import (
    DELETER,
    USED_NAMES,
    Legacy,
    Producer,
    Versioned,
    consume,
    delete,
    floats_at,
    name_of,
    sizes,
)
from gated_model import PATIENCE, GatedModel, eventually, row
from gated_model import X as X_PORT
from gated_model import Y as Y_PORT
from onnx_models import doubler, embedding, make_model, node

X = np.arange(12, dtype=np.float32).reshape(3, 4)
TYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    ml_dtypes.bfloat16,
]


class OnlyDLPack:
    """NumPy's own capsules."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture(scope="module")
def model(device):
    return abreast.load(doubler(), device)


@pytest.fixture(scope="module")
def on_cpu():
    return abreast.load(doubler(), "cpu")


def transposer(dtype):
    ports = {"x": (dtype, ["rows", 4])}, {"y": (dtype, [4, "rows"])}
    return abreast.load(make_model([node("Transpose", "x", "y")], *ports), "cpu")


LAYOUTS = {
    "dense": X,
    "transposed": np.asfortranarray(X),
    "reversed": X[::-1, ::-1],
    "sliced": np.tile(X, 3)[1:, 2:10:2],
    "broadcast": np.broadcast_to(X[1], (3, 4)),
    "empty": X[:0],
    "float64": X.astype(np.float64),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", [Versioned, Legacy])
def test_any_layout_comes_in_and_is_deleted_once(model, form, layout):
    producer = Producer(LAYOUTS[layout], form)
    y = model.run({"x": producer})["y"]
    assert type(y) is np.ndarray and y.shape == LAYOUTS[layout].shape
    np.testing.assert_array_equal(y, 2 * LAYOUTS[layout])
    assert (producer.deletions, producer.streams, name_of(producer.capsule)) == (1, [None], USED_NAMES[form])


@pytest.mark.parametrize(
    ("changes", "wanted"),
    [
        ({"strides": None}, X),
        ({"byte_offset": 16, "shape": sizes([2, 4])}, X[1:]),
        ({"data": 0, "shape": sizes([0, 4])}, X[:0]),
        ({"shape": sizes([1, 4]), "strides": sizes([999, 1])}, X[:1]),
        ({"device_type": 3}, X),
    ],
    ids=["no strides", "an offset", "empty with no address", "a stride that is never used", "pinned"],
)
def test_whatever_the_protocol_allows(model, changes, wanted):
    np.testing.assert_array_equal(model.run({"x": Producer(X, **changes)})["y"], 2 * wanted)


def test_unaligned_memory_and_no_deleter(model):
    producer = Producer(np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape))
    producer.managed.deleter = DELETER()
    np.testing.assert_array_equal(model.run({"x": producer})["y"], 2 * X)


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"rank": -1}, "shape"),
        ({"shape": None}, "shape"),
        ({"shape": sizes([-3, 4])}, "negative"),
        ({"data": 0}, "no data"),
        ({"lanes": 4}, "4 lanes"),
        ({"bits": 4}, "4 bits"),
        ({"code": 10, "bits": 8}, "code 10"),
        ({"code": 0}, "must be float32, but int32"),
        ({"device_type": 7}, "another device"),
        ({"rank": 9, "shape": sizes([1] * 9), "strides": None}, "rank 9"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_capsule_is_refused_and_still_deleted(model, changes, phrase):
    producer = Producer(X, **changes)
    with pytest.raises(abreast.Error, match=f"input 'x'.*{phrase}"):
        model.run({"x": producer})
    gc.collect()
    assert producer.deletions == 1


def test_another_major_version_is_deleted_unread(model):
    producer = Producer(X, rank=1 << 30)
    producer.managed.major = 2
    with pytest.raises(abreast.Error, match="DLPack 2"):
        model.run({"x": producer})
    assert producer.deletions == 1


def test_a_used_capsule_is_refused(model):
    producer = Producer(X)
    model.run({"x": producer})
    producer.__dlpack__ = lambda **_: producer.capsule
    with pytest.raises(abreast.Error, match="unused DLPack capsule"):
        model.run({"x": producer})
    assert producer.deletions == 1


def test_a_gpus_tensor_is_not_read_by_the_cpu(on_cpu):
    with pytest.raises(abreast.Error, match="input 'x' is on cuda:3, but the model is on cpu"):
        on_cpu.run({"x": Producer(X, device_type=2, device_id=3)})


def test_what_cannot_be_lent_may_still_be_converted(model):
    class Column:
        def __dlpack__(self, **_):
            raise BufferError("it has gaps")

        def __array__(self, dtype=None, copy=None):
            return X

    np.testing.assert_array_equal(model.run({"x": Column()})["y"], 2 * X)


def test_integers_are_converted(device):
    y = abreast.load(embedding(), device).run({"ids": OnlyDLPack(np.array([[9, 0]], np.int32))})["y"]
    assert y[0, :, 0].tolist() == [36, 0]


def test_a_lent_tensor_is_read_in_place_and_kept_until_then():
    producer = Producer(X.copy())
    with GatedModel() as gated:
        future = gated.model.submit({"x": producer}, lend=True)
        producer.array += 1
        assert producer.deletions == 0
    np.testing.assert_array_equal(future.result(PATIENCE)["y"], 2 * (X + 1))


def test_a_function_may_answer_through_dlpack():
    model = abreast.from_function(lambda batch: {"y": OnlyDLPack(-batch["x"])}, [X_PORT], [Y_PORT])
    assert model.run(row(3))["y"][0, 0] == -3


@pytest.mark.parametrize("dtype", TYPES, ids=lambda dtype: np.dtype(dtype).name)
@pytest.mark.parametrize("max_version", [None, (1, 3)])
def test_every_type_goes_in_and_out(dtype, max_version):
    x = (X % 3).astype(dtype)
    producer = Producer(x)
    y = transposer(dtype).run({"x": producer}, on_device=True)["y"]
    assert (y.shape, y.dtype, y.device, y.__dlpack_device__()) == ((4, 3), x.dtype.name, "cpu", (1, 0))
    np.testing.assert_array_equal(np.asarray(y), x.T)

    managed = consume(y.__dlpack__(max_version=max_version))
    given, lent = producer.managed.tensor, managed.tensor
    assert (lent.code, lent.bits, lent.lanes) == (given.code, given.bits, 1)
    assert (lent.data, lent.byte_offset, lent.device_type) == (np.asarray(y).ctypes.data, 0, 1)
    assert (lent.shape[: lent.rank], lent.strides[: lent.rank]) == ([4, 3], [3, 1])
    assert (managed.major, managed.flags) == (1, 0) if max_version else isinstance(managed, Legacy)
    delete(managed)


def test_nothing_is_copied_on_the_way_in_or_out(on_cpu):
    x = np.ones((100_000, 4), np.float32)
    tracemalloc.start()
    try:
        y = on_cpu.run({"x": OnlyDLPack(x)}, on_device=True)["y"]
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 100
    finally:
        tracemalloc.stop()
    assert np.shares_memory(np.from_dlpack(y), np.asarray(y))


@pytest.mark.parametrize("x", [np.float32(1.5), X[:0]], ids=["scalar", "empty"])
def test_degenerate_shapes_go_out(x):
    model = abreast.load(doubler(shape=["a", "b"][: x.ndim]), "cpu")
    y = np.from_dlpack(model.run({"x": OnlyDLPack(np.asarray(x))}, on_device=True)["y"])
    assert y.shape == x.shape and (y == 2 * x).all()


def test_tensors_in_give_tensors_out_unless_told(model):
    once = model.submit({"x": X}, on_device=True).result(PATIENCE)["y"]
    twice = model.submit({"x": once}).result(PATIENCE)["y"]
    thrice = model.run({"x": twice})["y"]
    assert all(isinstance(y, abreast.Tensor) and y.device == model.device for y in (once, twice, thrice))
    y = model.run({"x": thrice}, on_device=False)["y"]
    assert type(y) is np.ndarray
    np.testing.assert_array_equal(y, 16 * X)


def test_a_tensor_of_another_type_is_converted_or_refused(model, device):
    wide, half = (abreast.load(doubler(t), device).run({"x": X.astype(t)}, on_device=True) for t in "de")
    np.testing.assert_array_equal(model.run({"x": wide["y"]})["y"], 4 * X)
    with pytest.raises(abreast.Error, match="must be float32, but float16"):
        model.run({"x": half["y"]})


def test_a_tensor_names_its_device_and_can_be_copied_to_the_host(model):
    y = model.run({"x": X}, on_device=True)["y"]
    kind, _, ordinal = model.device.partition(":")
    assert y.__dlpack_device__() == ({"cpu": 1, "cuda": 2, "vulkan": 7}[kind], int(ordinal or 0))
    managed = consume(y.__dlpack__(max_version=(1, 0), dl_device=(1, 0)))
    assert (managed.tensor.device_type, managed.tensor.device_id) == (1, 0)
    np.testing.assert_array_equal(floats_at(managed.tensor.data, X.size), 2 * X.ravel())
    delete(managed)


def test_vulkans_memory_is_never_lent(model):
    if not model.device.startswith("vulkan"):
        pytest.skip("needs --device vulkan")
    y = model.run({"x": X}, on_device=True)["y"]
    for wishes in (
        {},
        {"stream": 1},
        {"copy": True},
        {"dl_device": y.__dlpack_device__()},
        {"dl_device": (2, 0)},
        {"dl_device": (1, 0), "copy": False},
    ):
        with pytest.raises(BufferError, match="cannot be lent"):
            y.__dlpack__(**wishes)
    with pytest.raises(abreast.Error, match=f"input 'x' is on cuda:0, but the model is on {model.device}"):
        model.run({"x": Producer(X, device_type=2)})
    stream = abreast.Stream(model)
    assert stream.native == 0
    with pytest.raises(abreast.Error, match="not a CUDA stream"):
        stream.__cuda_stream__()


def test_a_tensor_goes_to_another_instance_of_its_device_but_to_no_other_device(model, on_cpu):
    y = model.run({"x": on_cpu.run({"x": X}, on_device=True)["y"]})["y"]
    assert y.device == model.device
    assert model._operands.for_queue({"x": y}, lend=True)[0] == [(*y._storage, 0)]  # read where it is
    private = abreast.load(doubler(), model.device, memory_limit=1 << 28)
    np.testing.assert_array_equal(private.run({"x": y})["y"], 8 * X)
    if model.device != "cpu":
        with pytest.raises(abreast.Error, match=f"input 'x' is on {model.device}, but the model is on cpu"):
            on_cpu.run({"x": y})


def test_copies_are_made_and_marked_when_asked_for(on_cpu):
    y = on_cpu.run({"x": X}, on_device=True)["y"]
    managed = consume(y.__dlpack__(max_version=(1, 0), copy=True, dl_device=(1, 0)))
    assert managed.flags == 2 and managed.tensor.data != np.asarray(y).ctypes.data
    delete(managed)
    assert not np.shares_memory(y.__array__(copy=True), np.asarray(y))
    np.testing.assert_array_equal(y.__array__(np.float64, copy=True), 2 * X)
    with pytest.raises(ValueError, match="without a copy"):
        y.__array__(np.float64, copy=False)
    with pytest.raises(BufferError):
        y.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream must be None"):
        y.__dlpack__(stream=1)


def test_memory_goes_back_with_the_last_loan_on_any_thread():
    model = abreast.load(doubler(), "cpu", threads=1)
    stream = abreast.Stream(model)
    y = model.enqueue({"x": np.ones((1 << 16, 4), np.float32)}, stream)["y"]
    managed, unused = consume(y.__dlpack__()), y.__dlpack__()
    model.close()
    del y, unused
    assert abreast.memory_stats(model)["device"]["cached"] < 1 << 20
    deleting = threading.Thread(target=delete, args=[managed])
    deleting.start()
    deleting.join()
    eventually(lambda: abreast.memory_stats(model)["device"]["cached"] >= 1 << 20)


LOAN_OUTLIVES_THE_INTERPRETER = """
import ctypes, abreast
from dlpack_capsules import consume
from gated_model import row

model = abreast.load("model.onnx", "cpu", threads=1)
managed = consume(model.enqueue(row(1), abreast.Stream(model))["y"].__dlpack__())
print(ctypes.CDLL(None).__cxa_atexit(managed.deleter, ctypes.byref(managed), None))
"""


def test_a_deleter_may_run_after_the_interpreter_has_gone(python, saved):
    saved(doubler())
    assert python("-c", LOAN_OUTLIVES_THE_INTERPRETER) == "0\n"


def test_the_gpus_side_over_the_mock_driver(python, build_directory):
    mock = build_directory / "tests/cuda/libcuda.so.1"
    if not mock.exists():
        pytest.skip("the mock driver is built only with nvcc and the C tests")
    assert python("-m", "over_mock_driver", mock) == "passed\n"
