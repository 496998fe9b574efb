"""Done callbacks: when they run, and what they may do and wait for."""

import asyncio
import concurrent.futures
import queue
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import abreast
from gated_model import PATIENCE, GatedModel, X, Y, awaited, eventually, row
from onnx_models import doubler


def test_a_callback_may_use_the_model(device):
    model, answers = abreast.load(doubler(), device), queue.SimpleQueue()

    def double_twice_more(future):
        model.submit({"x": model.run({"x": future.result()["y"]})["y"]}).add_done_callback(answers.put)

    model.submit(row(1)).add_done_callback(double_twice_more)
    assert answers.get(timeout=PATIENCE).result()["y"][0, 0] == 8


def in_a_callback(gated, action):
    """Opens the gate, and gives a future of what `action` returns inside a done callback of that model."""
    outcome = concurrent.futures.Future()

    def callback(_):
        try:
            outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    gated.first.add_done_callback(callback)
    gated.gate.set()
    return outcome


def on_another_thread(wait):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(wait).result(PATIENCE)


WAITS = {
    "result": lambda future: future.result(PATIENCE),
    "exception": lambda future: future.exception(PATIENCE),
    "wait": lambda future: concurrent.futures.wait([future], PATIENCE),
    "as_completed": lambda future: list(concurrent.futures.as_completed([future], PATIENCE)),
    "await": lambda future: asyncio.run(asyncio.wait_for(awaited(future), PATIENCE)),
    "done": lambda future: eventually(future.done),
    "another thread": lambda future: on_another_thread(lambda: future.result(PATIENCE)),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_callback_may_wait_for_a_future(wait):
    def chain():
        future = gated.model.submit(row(2))
        WAITS[wait](future)
        return future.done() and future.result(0)["y"][0, 0]

    with GatedModel() as gated:
        assert in_a_callback(gated, chain).result(PATIENCE) == 4


@pytest.mark.parametrize("later", ["callback", "callback of the same future", "await"])
def test_a_callback_may_wait_for_a_later_callback(later, monkeypatch):
    monkeypatch.setattr(abreast._watchdog, "STALL_SECONDS", 0.05)
    reached, calls = threading.Event(), []

    def reach(future):
        calls.append(future)
        reached.set()

    def wait():
        if later == "await":
            reach(on_another_thread(lambda: asyncio.run(awaited(gated.model.submit(row(2))))))
        elif later == "callback":
            gated.model.submit(row(2)).add_done_callback(reach)
        return reached.wait(PATIENCE)

    outcomes = queue.SimpleQueue()
    with GatedModel() as gated:
        gated.first.add_done_callback(lambda _: outcomes.put(wait()))
        if later == "callback of the same future":
            gated.first.add_done_callback(reach)
        gated.gate.set()
        assert outcomes.get(timeout=PATIENCE)
    eventually(lambda: not abreast._native.pending)
    assert len(calls) == 1


def test_callbacks_that_overlap_are_warned_of_while_they_do(monkeypatch, caplog):
    monkeypatch.setattr(abreast._watchdog, "STALL_SECONDS", 0.05)
    abreast._watchdog._warn.cache_clear()
    release = threading.Event()
    with GatedModel() as gated:
        for future in (gated.first, gated.model.submit(row(2))):
            future.add_done_callback(lambda _: release.wait(PATIENCE))
        gated.gate.set()
        eventually(lambda: "run beside it" in caplog.text)
        release.set()


def test_brief_callbacks_run_one_at_a_time_however_long_they_take_together(monkeypatch):
    clock, threads = [0.0], []
    monkeypatch.setattr(
        abreast._watchdog, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=time.sleep)
    )

    def callback(_):
        threads.append(threading.get_ident())
        clock[0] += 0.5
        time.sleep(0.03)

    with GatedModel() as gated:
        for _ in range(12):
            gated.model.submit(row(1)).add_done_callback(callback)
    eventually(lambda: not abreast._native.pending)
    assert len(threads) == 12 and len(set(threads)) == 1


def test_a_failure_that_a_callback_waits_for_keeps_its_cause():
    with GatedModel() as gated:
        error = in_a_callback(gated, lambda: gated.model.submit(row(-5)).exception(PATIENCE)).result(PATIENCE)
    assert isinstance(error.__cause__, ValueError)


def test_callbacks_of_two_devices_may_wait_for_each_other():
    both_inside = threading.Barrier(2, timeout=PATIENCE)

    def ask(other):
        both_inside.wait()
        y = other.model.submit(row(2)).result(PATIENCE)["y"][0, 0]
        both_inside.wait()
        return y

    with GatedModel() as a, GatedModel() as b:
        outcomes = [in_a_callback(a, lambda: ask(b)), in_a_callback(b, lambda: ask(a))]
        assert [outcome.result(PATIENCE) for outcome in outcomes] == [4, 4]


def test_a_callback_may_read_a_streams_outputs(device):
    model, answers, main = abreast.load(doubler(), device), queue.SimpleQueue(), threading.current_thread()

    def use_a_stream(_):
        if threading.current_thread() is not main and answers.empty():
            with abreast.Stream(model) as stream:
                y = np.asarray(model.enqueue(row(2), stream)["y"])
                model.enqueue(row(1), stream)
                stream.synchronize(PATIENCE)
            answers.put(y[0, 0])

    eventually(lambda: model.submit(row(1)).add_done_callback(use_a_stream) or not answers.empty())
    assert answers.get() == 4


@pytest.mark.parametrize("wait", ["result", "wait", "as_completed", "await", "run", "close", "warmup"])
def test_a_function_that_waits_for_its_own_model_fails(wait):
    calls = {
        "run": lambda: model.run(row(0)),
        "close": lambda: model.close(),
        "warmup": lambda: model.warmup({"x": (1, 4)}),
    }

    def recurse(batch):
        if batch["x"][0, 0] == 1:
            calls.get(wait, lambda: WAITS[wait](model.submit(row(0))))()
        return {"y": batch["x"]}

    model = abreast.from_function(recurse, [X], [Y])
    with pytest.raises(abreast.Error, match="cannot wait for its own model"):
        model.submit(row(1)).result(PATIENCE)


def test_each_callback_runs_once_whenever_it_is_added(device):
    model, seen = abreast.load(doubler(), device), []
    futures = [model.submit(row(i)) for i in range(3000)]
    for future in futures:
        future.add_done_callback(seen.append)
    eventually(lambda: not abreast._native.pending)
    assert len(seen) == len(futures) and set(seen) == set(futures)


def test_a_callback_may_submit_more_than_the_queue_holds():
    floods = queue.SimpleQueue()
    with GatedModel() as gated:
        gated.first.add_done_callback(
            lambda _: floods.put([gated.model.submit(row(1)) for _ in range(10_000)])
        )
        gated.gate.set()
        assert floods.get(timeout=PATIENCE)[-1].result(PATIENCE)["y"][0, 0] == 2


@pytest.mark.parametrize("flooder", ["another thread", "a later callback"])
def test_a_callback_may_wait_for_more_submissions_than_the_queue_holds(flooder, monkeypatch):
    monkeypatch.setattr(abreast._watchdog, "STALL_SECONDS", 0.05)
    floods, totals = queue.SimpleQueue(), queue.SimpleQueue()

    def flood(_=None):
        floods.put([gated.model.submit(row(1), timeout=PATIENCE) for _ in range(10_000)])

    def wait(_):
        if flooder == "another thread":
            threading.Thread(target=flood).start()
        else:
            gated.model.submit(row(1)).add_done_callback(flood)
        totals.put(sum(future.result()["y"][0, 0] for future in floods.get(timeout=PATIENCE)))

    with GatedModel() as gated:
        gated.first.add_done_callback(wait)
        gated.gate.set()
        assert totals.get(timeout=PATIENCE) == 20_000


def test_a_stall_that_ends_as_the_watchdog_steps_in_lets_no_callbacks_overlap(monkeypatch):
    monkeypatch.setattr(abreast._watchdog, "STALL_SECONDS", 0.05)
    noticed, began, stepped_in = (threading.Event() for _ in range(3))
    order, deliver = queue.SimpleQueue(), abreast._watchdog.Watchdog._deliver

    def deliver_late(watchdog, devices):
        monkeypatch.setattr(abreast._watchdog, "STALL_SECONDS", PATIENCE)
        noticed.set()
        began.wait(PATIENCE)
        deliver(watchdog, devices)
        stepped_in.set()

    def second(_):
        began.set()
        stepped_in.wait(PATIENCE)
        order.put("second")

    def first(_):
        noticed.wait(PATIENCE)
        concurrent.futures.wait(later, PATIENCE)

    monkeypatch.setattr(abreast._watchdog.Watchdog, "_deliver", deliver_late)
    with GatedModel() as gated:
        gated.first.add_done_callback(first)
        later = [gated.model.submit(row(i)) for i in (2, 3)]
        later[0].add_done_callback(second)
        later[1].add_done_callback(lambda _: order.put("third"))
        gated.gate.set()
        assert [order.get(timeout=PATIENCE) for _ in later] == ["second", "third"]


def test_a_success_that_nobody_watches_runs_no_python_on_the_librarys_thread(device, monkeypatch):
    model, completed = abreast.load(doubler(), device), []
    monkeypatch.setattr(abreast.Future, "_complete", completed.append)
    dropped = [model.submit(row(i)) for i in range(50)]
    assert asyncio.run(awaited(model.submit(row(2))))["y"][0, 0] == 4
    eventually(lambda: not abreast._native.pending)
    assert [future.result(0)["y"][0, 0] for future in dropped] == list(range(0, 100, 2)) and not completed
