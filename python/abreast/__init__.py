"""Run one ONNX model from many threads at once, on a GPU or a CPU.

model = abreast.load("model.onnx")
outputs = model.run({"x": array})  # from any thread, with no lock
"""

from . import _gate, _native
from ._device import memory_stats, trim_memory
from ._error import Error
from ._from_torch import from_torch
from ._function import from_function
from ._future import Future
from ._metadata import Origin
from ._model import Model, load
from ._pinned import pinned_empty
from ._ports import Port
from ._state import State
from ._stream import Event, Stream
from ._tensor import Tensor
from ._trace import trace

__all__ = [
    "Error",
    "Event",
    "Future",
    "Model",
    "Origin",
    "Port",
    "State",
    "Stream",
    "Tensor",
    "from_function",
    "from_torch",
    "load",
    "memory_stats",
    "pinned_empty",
    "trace",
    "trim_memory",
]
__version__: str = _native.VERSION

_native.allow_spinners(_gate.spinners(_gate.usable_cores()))
