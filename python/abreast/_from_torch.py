"""A PyTorch module on Abreast. PyTorch is imported only when one is asked for."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ._error import Error

if TYPE_CHECKING:
    import torch

    from ._torch_module import TorchModule


def from_torch(
    module: torch.nn.Module,
    example_inputs: object,
    *,
    dynamic_axes: Mapping[Any, Any] | None = None,
    device: str | torch.device | None = None,
    **options: Any,
) -> TorchModule:
    """Exports `module` as in eval mode, and returns a module that is called as it was, from any thread.

    example_inputs  one tensor, a tuple of positional arguments, or a dict of arguments by name
    dynamic_axes    names for further sizes that may vary: {1: "sequence"} for every input that has the axis,
                    or {"input_ids": {1: "sequence"}} for one. None for a name fixes an axis. Without this,
                    the first axis of each input is "batch", if it is as long as the first input's
    device          as for `load`; by default, where the examples are. Tensors on the host suit any device
    options         further keywords of `load`
    """
    if missing := [name for name in ("torch", "onnx", "onnxscript") if not importlib.util.find_spec(name)]:
        raise Error(f"from_torch needs more packages: pip install {' '.join(missing)}", "unavailable")
    from ._torch_module import convert

    return convert(module, example_inputs, dynamic_axes, device, options)
