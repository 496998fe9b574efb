"""The extension takes ready arrays by itself, and must accept, convert and refuse as the package does."""

import collections
import gc
import sys
import types

import numpy as np
import pytest

import abreast
from gated_model import PATIENCE, eventually
from merging import assert_same_outcome, outcome
from onnx_models import doubler


def unaligned(x, room):
    moved = room[1 : 1 + x.nbytes].view(x.dtype).reshape(x.shape)
    moved[:] = x
    return moved


REQUESTS = {
    "ready": lambda x: {"x": x},
    "byte-swapped": lambda x: {"x": x.astype(">f4")},
    "column-major": lambda x: {"x": np.asfortranarray(x)},
    "reversed": lambda x: {"x": x[::-1]},
    "broadcast": lambda x: {"x": np.broadcast_to(x[0], x.shape)},
    "unaligned": lambda x: {"x": unaligned(x, np.empty(64, np.uint8))},
    "unaligned and pinned": lambda x: {"x": unaligned(x, abreast.pinned_empty(64, np.uint8, "cpu"))},
    "subclass": lambda x: {"x": np.ma.array(x)},
    "another type of that size": lambda x: {"x": x.view(np.int32)},
    "no rows": lambda x: {"x": x[:0]},
    "rank 0": lambda x: {"x": x[0, 0, ...]},
    "rank 9": lambda x: {"x": x.reshape((1,) * 7 + x.shape)},
    "extra name": lambda x: {"x": x, "z": x},
    "wrong name": lambda x: {"z": x},
    "default for a missing name": lambda x: collections.defaultdict(lambda: x, z=x),
}


def outcomes(model, inputs):
    return [
        outcome(lambda: model.run(inputs)),
        outcome(lambda: model.submit(inputs).result(PATIENCE)),
        outcome(lambda: model.submit(inputs, lend=True).result(PATIENCE)),
    ]


@pytest.mark.parametrize("form", REQUESTS)
def test_a_dict_ends_as_any_other_mapping_does(form):
    model, inputs = abreast.load(doubler(), "cpu"), REQUESTS[form](np.arange(8, dtype="f4").reshape(2, 4))
    wanted = outcome(lambda: model.run(types.MappingProxyType(inputs)))
    if not isinstance(wanted, str):
        np.testing.assert_array_equal(wanted["y"], 2 * inputs["x"])
    for got in outcomes(model, inputs):
        assert_same_outcome(got, wanted, form)


def test_no_request_keeps_a_reference():
    model, x = abreast.load(doubler(), "cpu"), np.ones((2, 4), np.float32)
    requests = [make(x) for make in REQUESTS.values()]
    watched = [model, model._handle, *requests, *(value for inputs in requests for value in inputs.values())]

    def references():
        gc.collect()
        return [sys.getrefcount(each) for each in watched]

    before = references()
    for index in range(len(requests)):
        outcomes(model, requests[index])
    eventually(lambda: references() == before)


def test_a_ready_request_takes_one_call_of_the_model():
    model, inputs, called = abreast.load(doubler(), "cpu"), {"x": np.ones((2, 4), np.float32)}, []

    def note(frame, event, _):
        if event == "call" and frame.f_globals["__name__"] in ("abreast._model", "abreast._family"):
            called.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        model.run(inputs)
        future = model.submit(inputs)
    finally:
        sys.setprofile(None)
    future.result(PATIENCE)
    assert called == ["run", "submit"]
