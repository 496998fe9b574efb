"""What a model carries from one step to the next."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from . import _native
from ._error import Error
from ._ports import Array, numpy_dtype


class State:
    """A decoder's KV cache or a stream's recurrent state, on the model's device. `Model.new_state` makes one.

    Any thread may use it. Its steps run in the order of their submission, and `read`, `copy` and `reset` wait
    for those that are under way. Its memory goes back when it is closed or dropped.
    """

    def __init__(self, handle: _native._State) -> None:
        self._handle: _native._State | None = handle

    @property
    def device(self) -> str:
        """The device that holds it. For a model on several devices, that is the one that runs its steps."""
        return _native.state_device(handle_of(self))[0]

    @property
    def length(self) -> int:
        """The size along the axis that grows, which counts a KV cache's tokens, or 0 if there is none."""
        return _native.state_length(handle_of(self))

    def read(self) -> dict[str, Array]:
        """Copies of the tensors that it holds, by the names of the inputs that they feed."""
        arrays = {}
        for encoded, type_name, (_, shape, memory) in _native.read_state(handle_of(self)):
            name = encoded.decode(errors="surrogateescape")
            buffer: Any = memory
            arrays[name] = np.ndarray(shape, numpy_dtype(name, type_name), buffer)
        return arrays

    def copy(self) -> State:
        """A state that goes on independently. The two share the pages that are already full."""
        return State(_native.copy_state(handle_of(self)))

    def reset(self) -> None:
        """Makes the state as it was when new."""
        _native.reset_state(handle_of(self))

    def close(self) -> None:
        """Refuses further use. Steps that are already submitted still complete."""
        self._handle = None

    def __enter__(self) -> State:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> State:
        return self.copy()

    def __deepcopy__(self, _: object) -> State:
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a State cannot be pickled: send `state.read()`, and give that to a first step")

    def __repr__(self) -> str:
        handle = self._handle
        return f"<abreast.State {f'of length {_native.state_length(handle)}' if handle else 'closed'}>"


def handle_of(state: object) -> _native._State:
    if not isinstance(state, State):
        raise Error(f"state must be an abreast.State, but {type(state).__name__} was given")
    if (handle := state._handle) is None:
        raise Error("the state is closed", "closed")
    return handle
