"""A model whose queue a test can fill at leisure, because its first batch does not end until it is let."""

import threading
import time

import numpy as np

import abreast

PATIENCE = 120  # seconds, after which a future counts as stranded
X, Y = (abreast.Port(name, "float32", ("batch", 4)) for name in "xy")


def row(value):
    return {"x": np.full((1, 4), value, np.float32)}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class GatedModel:
    """y = 2x, and inputs below -1 raise. Inside `with`, requests wait; leaving it lets them all complete."""

    def __init__(self, inputs=(X,), outputs=(Y,), **options):
        self.batches, self.gate, self._entered = [], threading.Event(), threading.Event()
        self.gate.set()  # for any trial runs
        self.first_request = row(0)
        self.model = abreast.from_function(self._double, inputs, outputs, **options)

    def _double(self, batch):
        self.batches.append(batch["x"])
        self._entered.set()
        assert self.gate.wait(PATIENCE)
        if (batch["x"] < -1).any():
            raise ValueError(f"negative {batch['x'].min():.0f}")
        return {"y": 2 * batch["x"]}

    def __enter__(self):
        for state in (self.batches, self.gate, self._entered):
            state.clear()
        self.first = self.model.submit(self.first_request)
        assert self._entered.wait(PATIENCE)
        return self

    def __exit__(self, *_):
        self.gate.set()
        self.model.close(timeout=PATIENCE)


async def awaited(future):
    return await future
