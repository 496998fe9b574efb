"""Run one ONNX model from many threads at once, on a GPU or a CPU.

model = abreast.load("model.onnx")
outputs = model.run({"x": array})  # from any thread, with no lock
"""

from . import _native
from ._error import Error
from ._function import from_function
from ._future import Future
from ._model import Model, load
from ._ports import Port
from ._trace import trace

__all__ = ["Error", "Future", "Model", "Port", "from_function", "load", "trace"]
__version__: str = _native.VERSION
