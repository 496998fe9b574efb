"""Futures under asyncio."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import gc
import os
import threading
import weakref

import numpy as np
import pytest

import abreast
from gated_model import PATIENCE, GatedModel, awaited, eventually, row
from onnx_models import doubler


def test_asyncio_can_await_it(device):
    async def ask(model):
        assert (await model.submit(row(21)))["y"][0, 0] == 42
        return await asyncio.gather(*(model.submit(row(i)) for i in range(5)))

    assert [outputs["y"][0, 0] for outputs in asyncio.run(ask(abreast.load(doubler(), device)))] == [
        0,
        2,
        4,
        6,
        8,
    ]


def fill_queue(model):
    with pytest.raises(abreast.Error, match="queue is full"):
        while True:
            model.submit(row(1), block=False)


def test_a_full_queue_does_not_stop_the_event_loop():
    async def ask(value, **options):
        return (await gated.model.submit(row(value), **options))["y"][0, 0]

    async def ask_all():
        tasks = [asyncio.create_task(ask(i)) for i in range(300)]
        with pytest.raises(abreast.Error, match="time ran out"):
            await ask(1, timeout=0.01)
        with pytest.raises(abreast.Error, match="queue is full"):
            await ask(1, block=False)
        gated.gate.set()
        return await asyncio.gather(*tasks)

    with GatedModel() as gated:
        fill_queue(gated.model)
        assert asyncio.run(ask_all()) == list(range(0, 600, 2))


def test_a_task_that_never_awaits_cannot_grow_the_queue_without_bound():
    async def flood():
        for _ in range(256):
            gated.model.submit(row(1))
        with pytest.raises(abreast.Error, match="queue is full"):
            gated.model.submit(row(1), timeout=0.01)

    with GatedModel() as gated:
        fill_queue(gated.model)
        asyncio.run(flood())


def test_tasks_of_several_loops_may_await_one_future():
    async def ask_twice(future):
        tasks = [asyncio.create_task(awaited(future)) for _ in range(2)]
        await asyncio.sleep(0)
        all_waiting.wait()
        return await asyncio.gather(*tasks)

    with concurrent.futures.ThreadPoolExecutor(3) as pool, GatedModel() as gated:
        future, all_waiting = gated.model.submit(row(2)), threading.Barrier(3, gated.gate.set, PATIENCE)
        answers = [pool.submit(asyncio.run, ask_twice(future)) for _ in range(3)]
        assert all(outputs is future.result() for answer in answers for outputs in answer.result(PATIENCE))


def test_await_raises_a_failure_or_a_cancellation():
    async def ask():
        bad, unwanted = gated.model.submit(row(-5)), gated.model.submit(row(1))
        tasks = [asyncio.create_task(awaited(future)) for future in (bad, unwanted)]
        await asyncio.sleep(0)
        unwanted.cancel()
        gated.gate.set()
        await asyncio.wait(tasks)
        assert isinstance(tasks[0].exception().__cause__, ValueError) and tasks[1].cancelled()

    with GatedModel() as gated:
        asyncio.run(ask())


@pytest.mark.parametrize("then", ["result", "callback", "wait", "close the model", "close the loop"])
def test_a_request_is_not_stranded_by_a_loop_that_has_stopped(then):
    loop, called = asyncio.new_event_loop(), []
    loop.set_exception_handler(lambda *_: None)  # it would report the task as pending
    with contextlib.closing(loop), GatedModel() as gated:
        future = gated.model.submit(row(2))
        task = loop.create_task(awaited(future))
        loop.run_until_complete(asyncio.sleep(0))
        gated.gate.set()
        last = gated.model.submit(row(3))
        eventually(lambda: last not in abreast._native.pending)  # so the library has called back for both
        {
            "result": future.result,
            "callback": lambda: future.add_done_callback(called.append),
            "wait": lambda: concurrent.futures.wait([future]),
            "close the model": gated.model.close,
            "close the loop": loop.close,
        }[then]()
        assert future not in abreast._native.pending and called == [future] * (then == "callback")
        assert (future.result(0) if loop.is_closed() else loop.run_until_complete(task))["y"][0, 0] == 4


def test_a_closed_loop_leaves_no_descriptor_open(device):
    model = abreast.load(doubler(), device)

    async def ask():
        return await model.submit(row(1))

    def open_after(loops):
        for _ in range(loops):
            asyncio.run(ask())
        gc.collect()
        return len(os.listdir("/dev/fd"))

    before = open_after(1)
    assert open_after(50) <= before + 2  # the library's thread may still be posting to the last loop


def test_a_loop_does_not_keep_the_context_of_its_first_await():
    variable = contextvars.ContextVar("variable")

    async def handle_request():
        variable.set(np.zeros(1))
        asyncio.get_running_loop().call_soon(gated.gate.set)
        await gated.first
        return weakref.ref(variable.get())

    async def serve():
        value = await asyncio.create_task(handle_request())
        await asyncio.sleep(0)  # the loop holds the finished task until its next turn
        gc.collect()
        assert value() is None

    with GatedModel() as gated:
        asyncio.run(serve())
