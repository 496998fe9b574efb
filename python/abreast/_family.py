"""The models that stand behind one `Model`: its variants, and the selections of its outputs."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Generic, TypeVar, cast

from . import _arguments, _native
from ._device import ModelBase
from ._error import Error
from ._variants import Declaration, Key, Shapes, shapes_of

MAX_VARIANTS = 32
MAX_SELECTIONS = 256
REMEMBERED_FAILURES = 256

M = TypeVar("M", bound=ModelBase)
Compiler = Callable[["_native._Model", "_native._Examples"], "_native._Model"]


class Family(Generic[M]):
    """Makes them on first use. It never refers to the `Model`, which is thus freed without a collection.

    The two tables only grow, under the lock, and are read without it.
    """

    def __init__(
        self,
        general: _native._Model,
        outputs: Iterable[str],
        declaration: Declaration,
        compiler: Compiler | None,
        wrap: Callable[[_native._Model], M],
    ) -> None:
        self._general, self._outputs = general, tuple(outputs)
        self._declaration, self._compiler, self._wrap = declaration, compiler, wrap
        self._selections: dict[frozenset[str], M] = {}
        self._variants: list[tuple[Key, M]] = []
        self._failures: dict[object, tuple[str, str]] = {}  # under the lock: the latest messages and statuses
        self._locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy one that is held
        self._is_closed = False

    def members(self) -> list[M]:
        return [*self._selections.copy().values(), *(model for _, model in self._variants)]

    def close(self) -> list[M]:
        """Refuses to make more members, and returns those that there are."""
        self._is_closed = True
        return self.members()

    def selection(self, names: Collection[str], carried: Collection[str] = ()) -> M | None:
        """None if these are all the outputs. `carried` are those that a state keeps."""
        try:
            wanted = (
                frozenset(names) if isinstance(names, Collection) and not isinstance(names, str) else None
            )
        except TypeError:
            wanted = None
        if not wanted:
            raise Error(f"outputs must be a list of one name or more, but {names!r} was given")
        if carried:
            if not wanted.isdisjoint(carried):
                raise Error(
                    f"the state keeps output {min(wanted.intersection(carried))!r}: use `state.read()`"
                )
            wanted = wanted.union(carried)
        if (known := self._selections.get(wanted)) is not None:
            self._check_open()
            return known
        if unknown := wanted.difference(self._outputs):
            raise Error(
                f"unknown output {min(unknown, key=str)!r}; the model's outputs are {list(self._outputs)}"
            )
        if wanted.issuperset(self._outputs):
            return None
        with self._lock():
            if wanted not in self._selections:
                self._check_room("sets of outputs", len(self._selections), MAX_SELECTIONS)
                encoded = tuple(_arguments.c_string("name", name) for name in self._outputs if name in wanted)
                self._selections[wanted] = self._wrap(_native.select_outputs(self._general, encoded))
        self._check_open()
        return self._selections[wanted]

    def variant_or_reraise(self, inputs: Any) -> tuple[M, Mapping[str, Any]]:
        """The model for a request that the general one has refused, and the inputs that it takes.

        Call this while handling that refusal, which is raised again if no variant helps. So a request that
        succeeds pays nothing for variants. The refusal is no argument, since its traceback would then refer
        back to it, and keep the inputs alive until a collection.
        """
        found = self._variant(inputs, cast(Error, sys.exc_info()[1]).status)
        if found is None:
            raise
        self._check_open()
        key, model = found
        return model, {name: value for name, value in inputs.items() if name not in key.constants}

    def _variant(self, inputs: Any, status: str) -> tuple[Key, M] | None:
        may_help = self._compiler and status in ("invalid argument", "unsupported")
        shapes = shapes_of(inputs) if may_help else None
        if shapes is None or not self._declaration.calls_for_variant(shapes):
            return None
        found = self._find(inputs, shapes)
        if found is None:
            with self._lock():
                found = self._find(inputs, shapes) or self._compile(inputs, shapes)
        return found

    def _find(self, inputs: Mapping[str, object], shapes: Shapes) -> tuple[Key, M] | None:
        return next(
            (each for each in self._variants if each[0].admits(self._declaration, inputs, shapes)), None
        )

    def _compile(self, inputs: Mapping[str, object], shapes: Shapes) -> tuple[Key, M] | None:
        assert self._compiler
        examples = self._declaration.examples(inputs, shapes)
        is_required = self._declaration.is_exceeded_by(shapes)
        if not is_required and (len(self._variants) >= MAX_VARIANTS or _native.fits(self._general, examples)):
            return None
        self._check_room("variants", len(self._variants), MAX_VARIANTS)
        # Small values can be the cause only in a file that needs examples.
        mistake = examples if is_required else frozenset(shapes.items())
        try:
            handle = None if mistake in self._failures else self._compiler(self._general, examples)
        except Error as error:
            if error.status not in ("invalid argument", "invalid model", "unsupported"):
                raise
            self._remember(mistake, shapes, error)
            handle = None
        if handle is None:
            if is_required:
                raise Error(*self._failures[mistake])
            return None
        taken = {port[0] for port in _native.describe(handle)[0]}
        constants = {
            name: (shape, self._declaration.elements(name, inputs[name]))
            for name, shape in shapes.items()
            if name not in taken
        }
        self._variants.append((Key(handle, frozenset(shapes), constants), self._wrap(handle)))
        return self._variants[-1]

    def _remember(self, mistake: object, shapes: Shapes, error: Error) -> None:
        """Spares a caller who repeats a mistaken request the time that compiling takes."""
        if len(self._failures) == REMEMBERED_FAILURES:
            del self._failures[next(iter(self._failures))]
        sizes = ", ".join(f"{name!r} {list(shape)}" for name, shape in shapes.items())
        status = "unsupported" if error.status == "unsupported" else "invalid argument"
        self._failures[mistake] = f"with the inputs {sizes}: {error}", status

    def _lock(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _check_open(self) -> None:
        """This comes before each use of a member, since `close` misses one that is being made."""
        if self._is_closed:
            raise Error("the model is closed", "closed")

    def _check_room(self, what: str, count: int, most: int) -> None:
        self._check_open()
        if count >= most:
            raise Error(f"the request needs more than the {most} {what} that a model may have", "exhausted")
