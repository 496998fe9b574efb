"""from_function: a Python function with a model's merging, futures and isolation."""

import concurrent.futures
import gc
import threading
import time
import traceback
import weakref

import numpy as np
import pytest

import abreast
from gated_model import PATIENCE, GatedModel, X, Y, row


def double(batch):
    return {"y": 2 * batch["x"]}


def test_runs_like_any_model():
    model = abreast.from_function(double, [X], [Y])
    assert (model.inputs, model.outputs, model.batchable, model.device) == ((X,), (Y,), True, "cpu")
    assert model.run({"x": [[1, 2, 3, 4]]})["y"].tolist() == [[2, 4, 6, 8]]
    with pytest.raises(abreast.Error, match="wrong size"):
        model.run({"x": [[1, 2, 3]]})


@pytest.mark.parametrize(
    ("options", "sizes"),
    [({}, [1, 10]), ({"max_batch": 4}, [1, 4, 4, 2]), ({"batching": False}, [1] * 11)],
    ids=str,
)
def test_requests_that_wait_are_merged(options, sizes):
    with GatedModel(**options) as gated:
        futures = [gated.model.submit(row(i)) for i in range(10)]
    assert [future.result()["y"][0, 0] for future in futures] == list(range(0, 20, 2))
    assert [len(batch) for batch in gated.batches] == sizes
    assert gated.model.stats()["batches"] == len(sizes)


def test_the_function_may_keep_its_arguments():
    kept = []
    model = abreast.from_function(lambda batch: kept.append(batch["x"]) or double(batch), [X], [Y])
    request = row(0)
    for i in range(20):
        request["x"][:] = i
        model.run(request)
    del model
    assert [x[0, 0] for x in kept] == list(range(20))


def test_an_exception_reaches_only_the_request_at_fault():
    with GatedModel() as gated:
        futures = {i: gated.model.submit(row(i)) for i in (1, 2, -3, 4, 5, -6, 7)}
    assert len(gated.batches[1]) == len(futures)
    for i, future in futures.items():
        if i > 0:
            assert future.result()["y"][0, 0] == 2 * i
            continue
        error = future.exception()
        assert isinstance(error, abreast.Error) and f"ValueError: negative {i}" in str(error)
        assert isinstance(error.__cause__, ValueError) and error.__cause__.args == (f"negative {i}",)
        assert "[cause" not in str(error)
        assert traceback.extract_tb(error.__cause__.__traceback__)[-1].name == "_double"


def test_threads_get_their_own_results_and_exceptions():
    def picky(batch):
        if (odd := batch["x"][batch["x"] % 2 == 1]).size:
            raise KeyError(int(odd[0]))
        return double(batch)

    def ask(i):
        try:
            return model.run(row(i))["y"][0, 0] / 2
        except abreast.Error as error:
            return -error.__cause__.args[0]

    model = abreast.from_function(picky, [X], [Y], concurrency=2)
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(2000))) == [-i if i % 2 else i for i in range(2000)]


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_in_the_function_stays_one(interrupt):
    def interrupted(batch):
        raise interrupt

    model = abreast.from_function(interrupted, [X], [Y])
    with pytest.raises(interrupt):
        model.run(row(1))
    assert isinstance(model.submit(row(1)).exception(PATIENCE), interrupt)


def test_calls_come_one_at_a_time_by_default():
    alone = threading.Lock()

    def exclusive(batch):
        assert alone.acquire(blocking=False)
        time.sleep(0.001)
        alone.release()
        return double(batch)

    model = abreast.from_function(exclusive, [X], [Y], batching=False)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(model.run, map(row, range(100))))) == 100


@pytest.mark.parametrize(
    ("answer", "phrase"),
    [
        (None, "outputs must be a dict"),
        ({}, "missing output 'y'"),
        ({"y": np.ones((1, 4), np.int32)}, "output 'y' must be float32, but int32"),
        ({"y": np.ones((4, 1), np.float32)}, r"shape \(1, 4\), but \(4, 1\)"),
    ],
    ids=["None", "missing", "type", "shape"],
)
def test_a_bad_answer_is_an_error(answer, phrase):
    with pytest.raises(abreast.Error, match=phrase):
        abreast.from_function(lambda batch: answer, [X], [Y]).run(row(1))


@pytest.mark.parametrize(
    ("function", "inputs", "phrase"),
    [
        (None, [X], "callable"),
        (double, {"x": "float32"}, "Port"),
        (double, [abreast.Port("x", "float", ("batch", 4))], "dtype"),
        (double, [abreast.Port("x", "float32", ("batch", -1))], "axis"),
        (double, [abreast.Port("x", "float32", ("batch",) * 9)], "up to 8"),
        (double, [abreast.Port("x", "float32", ("rows", 4))], "batch"),
        (double, [], "input"),
    ],
)
def test_a_bad_declaration_is_refused(function, inputs, phrase):
    with pytest.raises(abreast.Error, match=phrase):
        abreast.from_function(function, inputs, [Y])


def test_different_lengths_merge_with_pad():
    ports = [[abreast.Port(name, "float32", ("batch", "length"))] for name in "xy"]
    with GatedModel(*ports, pad={"x": 0}) as gated:
        futures = [gated.model.submit({"x": [range(length)]}) for length in (13, 14, 15)]
    assert [future.result()["y"].tolist() for future in futures] == [
        [[*range(0, 2 * n, 2)]] for n in (13, 14, 15)
    ]
    assert [len(batch) for batch in gated.batches] == [1, 3]


def test_a_request_keeps_the_function_alive_and_a_cycle_does_not():
    gated = GatedModel().__enter__()  # its function is a method, so it refers to its own model
    future, gate, watcher = gated.model.submit(row(3)), gated.gate, weakref.ref(gated)
    del gated
    gc.collect()
    gate.set()
    assert future.result(PATIENCE)["y"][0, 0] == 6
    deadline = time.monotonic() + PATIENCE
    while watcher() and time.monotonic() < deadline:
        gc.collect()
    assert watcher() is None


EXIT_DURING_CALLS = """
import threading, time, abreast

def slow(batch):
    time.sleep(0.01)
    return {"y": batch["x"]}

def ask_for_ever():
    while True:
        model.run(request)

x, y = (abreast.Port(name, "int64", ("batch",)) for name in "xy")
model = abreast.from_function(slow, [x], [y], max_batch=2)
request = {"x": [1]}
for _ in range(8):
    threading.Thread(target=ask_for_ever, daemon=True).start()
print([model.submit(request) for _ in range(100)][3].result()["y"])
"""


def test_the_interpreter_exits_cleanly_during_calls(python):
    for _ in range(3):
        assert python("-c", EXIT_DURING_CALLS) == "[1]\n"
