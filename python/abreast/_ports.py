"""A model's inputs and outputs, and how a caller's values become the arrays that it reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dlpack
from ._error import Error

Array = NDArray[Any]
MAX_RANK = 8
_INTEGERS = (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPE_NAMES = ("float32", "float16", "bfloat16", "float64", "bool", *_INTEGERS)


@dataclass(frozen=True)
class Port:
    """One input or output of a model. In `shape`, a dynamic size is its name or formula.

    A classifier's output may have `labels`. If it holds integers, they are indices into the labels. If it
    holds floats, its last axis has one column for each label.

    A model that is compiled for each kind of request has the file's own ports. If the file leaves it out, the
    shape is then None, or the type "unknown".
    """

    name: str
    dtype: str
    shape: tuple[int | str, ...] | None
    labels: tuple[str, ...] | tuple[int, ...] | None = None


def numpy_dtype(port_name: str, type_name: str) -> np.dtype[Any]:
    if type_name != "bfloat16":
        return np.dtype(type_name)
    try:
        import ml_dtypes
    except ImportError:
        message = f"{port_name!r} is bfloat16, which NumPy lacks: pip install ml_dtypes"
        raise Error(message, "unavailable") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


class Signature:
    """Turns a mapping of names to values into dense arrays of the model's types, in the model's order."""

    def __init__(self, role: str, ports: Sequence[Port]) -> None:
        self._role = role  # "input" or "output"
        self._ports = {port.name: port for port in ports}
        self.dtypes = {port.name: numpy_dtype(port.name, port.dtype) for port in ports}
        self.pairs = tuple(self.dtypes.items())

    def as_given(self, values: Mapping[str, object]) -> list[Any] | None:
        """The fast path: returns the values themselves if none needs converting, and otherwise None."""
        self.check_names(values)
        arrays = []
        for name, dtype in self.pairs:
            value = values[name]
            if not _is_ready(value, dtype):
                return None
            arrays.append(value)
        return arrays

    def arrays(self, values: Mapping[str, object]) -> list[Array]:
        self.check_names(values)
        return [self.array(name, values[name]) for name in self.dtypes]

    def array(self, name: str, value: object, snapshot: Callable[[str, Array], Array] | None = None) -> Array:
        """If the result would share the caller's memory, it is passed through `snapshot`."""
        dtype = self.dtypes[name]
        try:
            given = _as_array(name, value)
        except (BufferError, TypeError, ValueError, RuntimeError) as error:
            raise Error(f"{self._role} {name!r} is not an array: {error}") from error
        untyped = isinstance(value, list | tuple) or type(value) in (int, float)
        array = given
        if not _is_ready(given, dtype):
            array = _convert(f"{self._role} {name!r}", self._ports[name], dtype, given, untyped)
        if snapshot and not untyped and (array is given or np.may_share_memory(array, given)):
            return snapshot(name, array)
        return array

    def zeros(self, shapes: Mapping[str, Sequence[int]]) -> list[Array]:
        self.check_names(shapes)
        values = {}
        for name, shape in shapes.items():
            try:
                values[name] = np.zeros(tuple(shape), self.dtypes[name])
            except (TypeError, ValueError, MemoryError) as error:
                raise Error(f"input {name!r} cannot have the shape {shape!r}: {error}") from None
        return self.arrays(values)

    def check_names(self, given: Mapping[str, object], may_omit: bool = False) -> None:
        if type(given) is not dict and not isinstance(given, Mapping):
            raise Error(f"{self._role}s must be a dict keyed by name, but {type(given).__name__} was given")
        if given.keys() == self.dtypes.keys() or (may_omit and given.keys() <= self.dtypes.keys()):
            return
        faults = [f"unknown {self._role} {name!r}" for name in given if name not in self.dtypes]
        faults += [
            f"missing {self._role} {name!r}" for name in self.dtypes if name not in given and not may_omit
        ]
        raise Error(f"{', '.join(faults)}; the model's {self._role}s are {list(self.dtypes)}")


def _is_ready(value: object, dtype: np.dtype[Any]) -> bool:
    if type(value) is not np.ndarray or value.dtype is not dtype or value.ndim > MAX_RANK:
        return False
    flags = value.flags
    return flags.c_contiguous and flags.aligned


def _as_array(name: str, value: object) -> Array:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    try:
        tensor = _dlpack.borrow(value)
    except Exception:  # such as a table's column with gaps, which can still be converted
        if hasattr(value, "__array__"):
            return np.asarray(value)
        raise
    return tensor.view(numpy_dtype(name, tensor.dtype))


def _convert(what: str, port: Port, dtype: np.dtype[Any], given: Array, untyped: bool) -> Array:
    if given.ndim > MAX_RANK:
        rank = f"{MAX_RANK} or less" if port.shape is None else len(port.shape)
        raise Error(f"{what} must have rank {rank}, but rank {given.ndim} was given")
    if not (_converts_untyped(given, dtype) if untyped else _converts(given.dtype, dtype)):
        raise Error(f"{what} must be {port.dtype}, but {given.dtype.name} was given")
    with np.errstate(over="ignore", invalid="ignore"):
        array: Array = np.require(given, dtype, ["C_CONTIGUOUS", "ALIGNED"])
        if given.dtype.kind in "iu" and given.dtype.name != dtype.name:
            _check_integers_kept(what, port, given, array)
    return array


def _converts(given: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    both_integers = given.kind in "iu" and wanted.kind in "iu"
    return given.name == wanted.name or both_integers or (given.name, wanted.name) == ("float64", "float32")


def _converts_untyped(given: Array, wanted: np.dtype[Any]) -> bool:
    """Python's numbers have no width, so they suit every floating-point type."""
    numbers_for_floats = given.dtype.kind in "iuf" and wanted.kind not in "iub"
    return given.size == 0 or numbers_for_floats or _converts(given.dtype, wanted)


def _check_integers_kept(what: str, port: Port, given: Array, converted: Array) -> None:
    changed = (converted.astype(given.dtype) != given) | ((converted < 0) != (given < 0))
    if changed.any():
        raise Error(f"{what} must be {port.dtype}, which cannot hold {given[changed][0]}")
