"""Requests that are cancelled, time out or are overtaken, in the queue or while they run."""

import asyncio
import concurrent.futures
import queue
import threading
import weakref

import numpy as np
import pytest

import abreast
from gated_model import PATIENCE, GatedModel, X, Y, awaited, eventually, row
from onnx_models import ENDLESS, doubler, endless_loop, slow_model, slow_request


@pytest.fixture
def busy(device):
    """A model with a long queue, a request for it, and the futures of the queue."""
    model, request = abreast.load(slow_model(), device, batching=False), slow_request(device)
    backlog = [model.submit(request, lend=True) for _ in range(100)]  # a GPU would outrun the snapshots
    yield model, request, backlog
    for future in backlog:
        future.cancel()
    assert not concurrent.futures.wait(backlog, PATIENCE).not_done


def test_cancel_takes_a_request_off_the_queue(busy):
    model, _, backlog = busy
    last = backlog[-1]
    assert last.cancel() and last.cancelled() and last.cancel()
    with pytest.raises(concurrent.futures.CancelledError):
        last.result()
    assert concurrent.futures.wait([last], PATIENCE).done == {last}
    assert model.stats()["failures"] == 1


def test_cancel_comes_too_late_for_a_finished_request(device):
    future = abreast.load(doubler(), device).submit(row(1), timeout=float("inf"))
    future.result(PATIENCE)
    assert not future.cancel() and not future.cancelled()


def test_cancel_racing_with_completion_has_one_winner(device):
    model = abreast.load(doubler(), device)
    for i in range(2000):
        future = model.submit(row(i))
        if future.cancel():
            assert future.cancelled()
        else:
            assert future.result(PATIENCE)["y"][0, 0] == 2 * i


@pytest.mark.parametrize("timeout", [0, 0.001])
def test_a_request_that_cannot_start_in_time_fails(busy, timeout):
    model, request, _ = busy
    error = model.submit(request, timeout=timeout).exception(PATIENCE)
    assert isinstance(error, abreast.Error) and error.status == "timed out"


def test_priority_jumps_the_queue(busy):
    model, request, backlog = busy
    model.submit(request, priority=1000, lend=True).result(PATIENCE)
    assert not backlog[-1].done()


def test_an_asyncio_timeout_cancels_the_request():
    async def ask(model):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(model.submit(row(1)), 0.01)

    with GatedModel() as gated:
        asyncio.run(ask(gated.model))
    assert len(gated.batches) == 1


def test_a_running_batch_function_cannot_be_cancelled():
    with GatedModel() as gated:
        assert not gated.first.cancel()
    assert gated.first.result()["y"].shape == (1, 4)


@pytest.fixture
def looping(device):
    """A model, and the future of a request that is running on it for a very long time."""
    model = abreast.load(endless_loop(), device)
    future = model.submit(ENDLESS)
    eventually(future.running)
    yield model, future
    model.close(cancel=True, timeout=PATIENCE)


def test_cancel_stops_a_running_request(looping):
    model, future = looping
    stopped = queue.SimpleQueue()
    future.add_done_callback(lambda _: stopped.put(model.stats()["failures"]))
    assert future.cancel() and future.cancelled() and future.done() and not future.running()
    assert concurrent.futures.wait([future], 0).done == {future}
    assert stopped.get(timeout=PATIENCE) == 1
    assert model.run(ENDLESS | {"count": 1})["y"] == pytest.approx(1)


def test_close_stops_a_running_request(looping):
    model, future = looping
    model.close(cancel=True, timeout=PATIENCE)
    assert future.cancelled()


def test_cancelling_a_task_stops_its_running_request(looping):
    model, future = looping
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(awaited(future), 0.01))
    model.close(timeout=PATIENCE)
    assert future.cancelled()


def test_a_cancelled_request_keeps_its_inputs_and_spares_its_neighbours():
    """A batch reads its first request's unbatched inputs for all, and reads them again if it is split."""
    permits, sizes = threading.Semaphore(0), []

    def scale(batch):
        sizes.append(len(batch["x"]))
        assert permits.acquire(timeout=PATIENCE) and (batch["x"] >= 0).all()
        return {"y": batch["x"] * batch["scale"]}

    model = abreast.from_function(scale, [X, abreast.Port("scale", "float32", (1,))], [Y])
    model.submit(row(0) | {"scale": [1]})
    eventually(lambda: sizes)
    request = row(1) | {"scale": np.full(1, 2, np.float32)}
    first = model.submit(request, lend=True)
    others = [model.submit(row(x) | {"scale": [2]}) for x in (1, 1, -1)]
    permits.release()
    eventually(lambda: sizes[1:] == [4])
    first._abort(("", "cancelled"))  # what `cancel` does to a running model; only a function can be held here
    request["scale"][0] = 100
    watcher = weakref.ref(request.pop("x"))
    assert first.cancelled() and watcher() is not None
    permits.release(100)
    assert others[0].result(PATIENCE)["y"][0, 0] == 2
    eventually(lambda: watcher() is None)


def test_an_exception_in_with_cancels(busy):
    model, _, backlog = busy
    with pytest.raises(ZeroDivisionError), model:
        raise ZeroDivisionError
    assert all(future.done() for future in backlog) and backlog[-1].cancelled()
