"""Turns off PyTorch's fused attention layers, which have no ONNX form, and keeps their results."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch


@contextlib.contextmanager
def unfused(module: torch.nn.Module) -> Iterator[None]:
    """This changes a setting that threads share, so it needs the export lock."""
    is_fused = torch.backends.mha.get_fastpath_enabled()
    with contextlib.ExitStack() as undo:
        undo.callback(torch.backends.mha.set_fastpath_enabled, is_fused)
        torch.backends.mha.set_fastpath_enabled(False)
        for part in module.modules() if is_fused else ():
            if isinstance(part, torch.nn.TransformerEncoder) and getattr(part, "use_nested_tensor", False):
                hook = functools.partial(_zero_padding, getattr(part, "mask_check", True))
                undo.enter_context(part.layers[-1].register_forward_hook(hook, with_kwargs=True))
        yield


def _zero_padding(
    checks_mask: bool, _layer: object, _args: object, keywords: Mapping[str, Any], output: torch.Tensor
) -> torch.Tensor:
    """A fused nn.TransformerEncoder drops padded positions, and makes them zeros before its last norm.

    It does so only for a batch that has no other mask, and whose rows all have their padding at the end.
    """
    mask = keywords.get("src_key_padding_mask")
    if (
        mask is None
        or keywords.get("src_mask") is not None
        or output.dim() != 3
        or torch.is_autocast_enabled()
    ):
        return output
    padded = mask != 0
    if checks_mask:
        padded = padded & ((padded.cumsum(1) > 0) == padded).all()
    return output.masked_fill(padded.unsqueeze(2), 0)
