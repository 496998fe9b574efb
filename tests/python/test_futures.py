"""submit, and the concurrent.futures.Future that it returns."""

import concurrent.futures
import gc
import queue
import threading

import pytest

import abreast
from gated_model import PATIENCE, GatedModel, row
from onnx_models import doubler


def test_every_submission_gets_its_own_result(device):
    model = abreast.load(doubler(), device)
    futures = {model.submit(row(i)): i for i in range(10_000)}  # more than the queue holds
    for future in concurrent.futures.as_completed(futures, PATIENCE):
        assert isinstance(future, concurrent.futures.Future)
        assert future.result()["y"][0, 0] == 2 * futures[future]
    assert model.stats()["requests"] == len(futures)


def test_a_request_outlives_its_model_future_and_inputs(device):
    answers = queue.SimpleQueue()
    for i in range(20):
        abreast.load(doubler(), device, threads=1).submit(row(i)).add_done_callback(answers.put)
    gc.collect()
    assert {answers.get(timeout=PATIENCE).result()["y"][0, 0] for _ in range(20)} == set(range(0, 40, 2))


def test_the_standard_waits_take_other_executors_futures_too():
    with concurrent.futures.ThreadPoolExecutor(1) as pool, GatedModel() as gated:
        release = threading.Event()
        other, bad = pool.submit(release.wait, PATIENCE), gated.model.submit(row(-5))
        futures = [other, gated.first, bad]
        assert concurrent.futures.wait(futures, 0.01).not_done == set(futures)
        threading.Timer(0.01, gated.gate.set).start()
        done = concurrent.futures.wait(futures, PATIENCE, concurrent.futures.FIRST_EXCEPTION).done
        assert done == {gated.first, bad}
        threading.Timer(0.01, release.set).start()
        order = list(concurrent.futures.as_completed(futures, PATIENCE))
        assert len(order) == 3 and order[-1] is other


def test_running_is_true_from_launch_to_completion():
    with GatedModel() as gated:
        queued, cancelled = gated.model.submit(row(1)), gated.model.submit(row(2))
        cancelled.cancel()
        assert [future.running() for future in (gated.first, queued, cancelled)] == [True, False, False]
    assert not gated.first.running() and not queued.running()


def test_a_full_queue_refuses_or_blocks():
    with concurrent.futures.ThreadPoolExecutor(1) as pool, GatedModel() as gated:
        with pytest.raises(abreast.Error, match="queue is full"):
            for _ in range(100_000):
                gated.model.submit(row(1), block=False)
        with pytest.raises(abreast.Error, match="queue is full"):
            gated.model.submit(row(1), timeout=0.01)
        blocked = pool.submit(gated.model.submit, row(4))
        assert concurrent.futures.wait([blocked], 0.1).not_done
        gated.gate.set()
        assert blocked.result(PATIENCE).result(PATIENCE)["y"][0, 0] == 8


SHORT_WAITS = """
import concurrent.futures, contextlib, faulthandler, time, abreast
from gated_model import GatedModel

faulthandler.dump_traceback_later(60, exit=True)
with GatedModel() as gated:
    for nanoseconds in range(0, 100_000, 100):
        with contextlib.suppress(concurrent.futures.TimeoutError):
            gated.first.result(nanoseconds / 1e9)
        assert not concurrent.futures.wait([gated.first], nanoseconds / 1e9).done
        with contextlib.suppress(abreast.Error):
            abreast._future.await_delivery([gated.first], time.monotonic() + nanoseconds / 1e9)
print("passed")
"""


def test_a_timeout_that_runs_out_as_the_wait_begins_still_ends_it(python):
    assert python("-c", SHORT_WAITS) == "passed\n"
