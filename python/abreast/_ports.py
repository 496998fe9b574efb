"""A model's inputs and outputs, and how a caller's values become the arrays that it reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._error import Error

Array = NDArray[Any]
MAX_RANK = 8


@dataclass(frozen=True)
class Port:
    """One input or output of a model. In `shape`, a dynamic size is its name or formula."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]


def _numpy_dtype(port: Port) -> np.dtype[Any]:
    if port.dtype != "bfloat16":
        return np.dtype(port.dtype)
    try:
        import ml_dtypes
    except ImportError:
        message = f"{port.name!r} is bfloat16, which NumPy lacks: pip install ml_dtypes"
        raise Error(message, "unavailable") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


class Signature:
    """Turns a mapping of names to values into dense arrays of the model's types, in the model's order."""

    def __init__(self, role: str, ports: Sequence[Port]) -> None:
        self._role = role  # "input" or "output"
        self._ports = {port.name: port for port in ports}
        self._dtypes = {port.name: _numpy_dtype(port) for port in ports}
        self.pairs = tuple(self._dtypes.items())

    def arrays(self, values: Mapping[str, ArrayLike]) -> list[Array]:
        self._check_names(values)
        arrays = []
        for name, dtype in self.pairs:
            value = values[name]
            if type(value) is np.ndarray and value.dtype is dtype and value.ndim <= MAX_RANK:
                flags = value.flags
                if flags.c_contiguous and flags.aligned:
                    arrays.append(value)
                    continue
            arrays.append(_convert(f"{self._role} {name!r}", self._ports[name], dtype, value))
        return arrays

    def zeros(self, shapes: Mapping[str, Sequence[int]]) -> list[Array]:
        self._check_names(shapes)
        values = {}
        for name, shape in shapes.items():
            try:
                values[name] = np.zeros(tuple(shape), self._dtypes[name])
            except (TypeError, ValueError, MemoryError) as error:
                raise Error(f"input {name!r} cannot have the shape {shape!r}: {error}") from None
        return self.arrays(values)

    def _check_names(self, given: Mapping[str, object]) -> None:
        if type(given) is not dict and not isinstance(given, Mapping):
            raise Error(f"{self._role}s must be a dict keyed by name, but {type(given).__name__} was given")
        if given.keys() == self._dtypes.keys():
            return
        faults = [f"unknown {self._role} {name!r}" for name in given if name not in self._dtypes]
        faults += [f"missing {self._role} {name!r}" for name in self._dtypes if name not in given]
        raise Error(f"{', '.join(faults)}; the model's {self._role}s are {list(self._dtypes)}")


def _convert(what: str, port: Port, dtype: np.dtype[Any], value: ArrayLike) -> Array:
    try:
        given = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{what} is not an array: {error}") from error
    if given.ndim > MAX_RANK:
        raise Error(f"{what} must have rank {len(port.shape)}, but rank {given.ndim} was given")
    untyped = isinstance(value, list | tuple) or type(value) in (int, float)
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
