"""Masks as tensors, which is the only form in which an operator can take or give one.

A handle is an int64 tensor [1] that holds a mask's key, and its storage keeps the mask alive. So
a graph depends on no mask's contents, and backward finds the plan that forward made.
"""

import secrets
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from maskfuse import _native
from maskfuse.masks.mask import Mask
from maskfuse.torch import compat

_masks: weakref.WeakValueDictionary[int, Mask] = weakref.WeakValueDictionary()

_MOST_HELD = 64
_held: dict[int, Mask] = {}


class TracedMask(Mask):
    """Known by its handle alone. One that leaves the graph serves as the mask that it names."""

    __slots__ = ("_handle", "_may_be_live")

    def __init__(self, handle: torch.Tensor, may_be_live: bool = False) -> None:
        self._handle = handle
        self._may_be_live = may_be_live

    @property
    def _native(self) -> _native.Mask:  # type: ignore[override]
        return mask_of(self._handle)._native

    @property
    def _functions(self) -> tuple[Any, ...]:  # type: ignore[override]
        return mask_of(self._handle)._functions


def may_be_live(mask: Mask) -> bool:
    """Whether it may hold a function. torch.compile must not look, as one graph serves all."""
    if isinstance(mask, TracedMask):
        return mask._may_be_live
    return torch.compiler.is_dynamo_compiling() or bool(mask._functions)


class _Storage(bytearray):
    masks: Sequence[Mask]


def new_handle(*masks: Mask) -> torch.Tensor:
    """With several masks, their handles end to end."""
    storage = _Storage()
    storage.masks = masks
    for mask in masks:
        if not hasattr(mask, "_key"):
            # Random, so that a handle saved by another process finds no mask, not a wrong one.
            mask._key = secrets.randbits(63)
            _masks[mask._key] = mask
        storage += mask._key.to_bytes(8, "little")
    if not torch.is_inference_mode_enabled():
        return torch.frombuffer(storage, dtype=torch.int64)
    with torch.inference_mode(False):  # A mask may outlive the mode, and then be trained with.
        return torch.frombuffer(storage, dtype=torch.int64)


def mask_of(handle: torch.Tensor) -> Mask:
    mask = _masks.get(int(handle))
    if mask is None:
        raise RuntimeError(
            "maskfuse: this graph refers to a mask that no longer exists. A graph that is saved "
            "cannot hold a function, so give from_function its q_len and k_len"
        )
    return mask


def hold_for_backward(mask: Mask) -> None:
    """For a compiled graph, hooks such as `save_on_cpu` save a handle's copy, which holds none."""
    if not compat.has_saved_tensor_hooks() or may_be_live(mask):  # Backward takes no live mask.
        return
    _held[mask._key] = _held.pop(mask._key, mask)
    for key in list(_held)[:-_MOST_HELD]:
        _held.pop(key, None)
