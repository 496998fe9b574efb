"""Requests that are in flight when their model closes, or the process forks or exits."""

import queue

import pytest

import abreast
from gated_model import PATIENCE, GatedModel, row
from onnx_models import doubler


def test_leaving_with_drains_and_closes(device):
    with abreast.load(doubler(), device) as model:
        futures = [model.submit(row(i)) for i in range(500)]
    assert [future.result(0)["y"][0, 0] for future in futures] == list(range(0, 1000, 2))
    for method in (model.run, model.submit):
        with pytest.raises(abreast.Error, match="closed"):
            method(row(1))
    model.close()


def test_close_cancels_what_is_queued_and_can_time_out():
    with GatedModel() as gated:
        queued = [gated.model.submit(row(i)) for i in range(5)]
        with pytest.raises(abreast.Error) as caught:
            gated.model.close(cancel=True, timeout=0.01)
        assert caught.value.status == "timed out"
    assert all(future.cancelled() for future in queued) and not gated.first.cancelled()


def test_a_callback_may_close_the_model():
    closed = queue.SimpleQueue()
    with GatedModel(batching=False) as gated:
        gated.first.add_done_callback(lambda _: closed.put(gated.model.close()))
        later = gated.model.submit(row(2))
        gated.gate.set()
        assert closed.get(timeout=PATIENCE) is None
    assert later.result(0)["y"][0, 0] == 4


FINALIZER_CLOSES = """
import weakref
from gated_model import GatedModel, eventually, row

closed = []
with GatedModel(batching=False) as gated:
    request = row(1)
    weakref.finalize(request["x"], lambda: closed.append(gated.model.close()))
    gated.model.submit(request, lend=True)
    del request
    later = gated.model.submit(row(2))
    gated.gate.set()
    eventually(lambda: closed)
print(later.result(0)["y"][0, 0])
"""


def test_a_finalizer_that_a_delivery_runs_may_close_the_model(python):
    """Nobody watches the request, so the library's thread drops its input outside any done callback."""
    assert python("-c", FINALIZER_CLOSES) == "4.0\n"


FORK_WITH_WORK_IN_FLIGHT = """
import os
from gated_model import GatedModel, row

with GatedModel() as gated:
    future = gated.model.submit(row(2))
    future.add_done_callback(lambda _: os.write(1, b" callback "))
    if os.fork() == 0:
        print(future.exception(0).status, gated.first.exception(0).status, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
assert future.result()["y"][0, 0] == 4
"""


def test_a_future_pending_at_a_fork_fails_in_the_child_alone(python):
    assert python("-c", FORK_WITH_WORK_IN_FLIGHT).split() == ["unavailable", "unavailable", "callback"]


EXIT_WITH_WORK_IN_FLIGHT = """
import atexit, sys

def after_the_package_has_settled():
    print(all(future.done() for future in futures))
    try:
        model.submit(request)
    except abreast.Error as error:
        print(error)

atexit.register(after_the_package_has_settled)
import abreast, onnx_models

model = abreast.load(onnx_models.slow_model(), sys.argv[1], batching=False)
request = onnx_models.slow_request(sys.argv[1])
futures = [model.submit(request) for _ in range(200)]
"""


EXIT_WITH_A_RUNNING_REQUEST = """
import abreast, onnx_models
from gated_model import eventually

future = abreast.load(onnx_models.endless_loop(), "cpu").submit(onnx_models.ENDLESS | {"count": 50})
future.add_done_callback(lambda _: print(future.cancelled()))
eventually(lambda: future.running() or future.done())
"""


def test_a_normal_exit_lets_a_running_request_finish(python):
    assert python("-c", EXIT_WITH_A_RUNNING_REQUEST) == "False\n"


def test_the_interpreter_exits_cleanly_with_requests_in_flight(device, python):
    lines = python("-c", EXIT_WITH_WORK_IN_FLIGHT, device).splitlines()
    assert lines == ["True", "cannot submit a request while the interpreter is exiting"]
