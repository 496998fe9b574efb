"""Models across processes: pickling, and multiprocessing."""

import copy
import os
import pickle

import numpy as np
import pytest

import abreast
from gated_model import X, Y, row
from onnx_models import doubler, embedding


def negate(batch):
    return {"y": -batch["x"]}


def test_a_pickled_model_is_loaded_afresh_with_its_options(saved, tmp_path, monkeypatch):
    saved(doubler())
    monkeypatch.chdir(tmp_path)
    model = abreast.load("model.onnx", "cpu", memory_limit=1 << 20)
    monkeypatch.chdir("/")
    model.close()
    twin = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))
    assert twin.run(row(2))["y"][0, 0] == 4
    with pytest.raises(abreast.Error, match="memory_limit"):
        twin.enqueue({"x": np.ones((1 << 20, 4), np.float32)}, abreast.Stream(twin))


def test_models_from_bytes_and_functions_are_pickled():
    models = abreast.load(doubler(), "cpu"), abreast.from_function(negate, [X], [Y], max_batch=2)
    assert [model.run(row(2))["y"][0, 0] for model in pickle.loads(pickle.dumps(models))] == [4, -2]


@pytest.mark.parametrize("change", [os.remove, lambda path: path.write_bytes(embedding())])
def test_pickling_never_gives_another_model(change, saved):
    path = saved(doubler())
    model = abreast.load(path, "cpu")
    change(path)
    with pytest.raises(abreast.Error, match="changed or gone"):
        pickle.dumps(model)


def test_a_buffer_is_not_kept_and_so_not_pickled():
    content = bytearray(doubler())
    model = abreast.load(memoryview(content), "cpu")
    content.clear()  # refused while anyone has a view
    with pytest.raises(abreast.Error, match="from a path or from bytes"):
        pickle.dumps(model)


def test_copies_share_the_model():
    model = abreast.load(doubler(), "cpu")
    assert copy.copy(model) is model and copy.deepcopy([model])[0] is model


def test_a_tensor_is_pickled_as_an_array(device):
    y = abreast.load(doubler(), device).run(row(2), on_device=True)["y"]
    assert pickle.loads(pickle.dumps(y)).tolist() == [[4] * 4]


POOL = """
import multiprocessing, signal, sys, threading
import abreast
from gated_model import GatedModel, row

def keep(given):
    global model
    model = given

def ask(value):
    with abreast.Stream(model) as stream:
        y = model.enqueue({"x": model.submit(row(value)).result()["y"]}, stream)["y"]
        return float(model.run({"x": y}, on_device=False)["y"][0, 0])

def is_interruptible():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with GatedModel() as gated:
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            gated.model.run(row(1))
        except KeyboardInterrupt:
            return True

def use_a_pool():
    with multiprocessing.get_context(sys.argv[1]).Pool(2, keep, [model]) as pool:
        print(pool.map(ask, range(4)), pool.apply(model.run, [row(5)])["y"][0, 0])
        print(pool.apply(is_interruptible))

if __name__ == "__main__":
    model = abreast.load("model.onnx", "cpu")
    starter = threading.Thread(target=use_a_pool)  # in a forked child, this one is the main thread
    starter.start()
    while starter.is_alive():
        assert ask(1) == 8
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_works_while_the_parent_is_busy(method, python, saved):
    saved(doubler())
    assert python(saved(POOL.encode(), "pool.py"), method) == "[0.0, 8.0, 16.0, 24.0] 10.0\nTrue\n"


GPU_POOL = """
import multiprocessing, sys
import abreast
from gated_model import row

def ask(value):
    with abreast.load("model.onnx", sys.argv[1]) as model:
        return float(model.run(row(value))["y"][0, 0])

if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(2) as pool:  # before the first use of the GPU
        print(pool.map(ask, range(2)))
    model = abreast.load("model.onnx", sys.argv[1])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(model.run, [row(5)])["y"][0, 0])
"""


def test_pools_use_a_gpu_if_spawned_or_forked_before_its_first_use(cuda, python, saved):
    saved(doubler())
    assert python(saved(GPU_POOL.encode(), "pool.py"), cuda) == "[0.0, 2.0]\n10.0\n"


FORK_AFTER_A_GPU = """
import os, sys, numpy, pytest, abreast
from gated_model import row

model, on_cpu = abreast.load("model.onnx", sys.argv[1]), abreast.load("model.onnx", "cpu")
stream = abreast.Stream(model)
array, tensor = model.run(row(1))["y"], model.enqueue(row(2), stream)["y"]
stream.synchronize()
loan = tensor.__dlpack__(stream=-1)
if os.fork() == 0:
    for use in (
        lambda: model.run(row(1)),
        lambda: model.submit(row(1)).result(),
        lambda: abreast.load("model.onnx", sys.argv[1]),
        lambda: numpy.asarray(tensor),
        stream.synchronize,
    ):
        with pytest.raises(abreast.Error, match="fork"):
            use()
    print(array[0, 0], on_cpu.run(row(3))["y"][0, 0], abreast.load("model.onnx").device)
    sys.exit()  # and releases all that it inherited
print(os.wait()[1], numpy.asarray(tensor)[0, 0], model.run(row(4))["y"][0, 0])
"""


def test_a_forked_child_is_told_that_the_gpu_is_gone_and_does_it_no_harm(cuda, python, saved):
    saved(doubler())
    assert python("-c", FORK_AFTER_A_GPU, cuda) == "2.0 6.0 cpu\n0 4.0 8.0\n"
