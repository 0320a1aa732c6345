"""Masks as tensors, which is the only form in which an operator can take or give one.

A handle is an int64 tensor [1] that holds a mask's key, and its storage keeps the mask alive. So
a graph depends on no mask's contents, and backward finds the plan that forward made.
"""

import secrets
import weakref

import torch

from maskfuse.masks.mask import Mask

_masks: weakref.WeakValueDictionary[int, Mask] = weakref.WeakValueDictionary()

_MOST_HELD = 64
_held: dict[int, Mask] = {}


class _Storage(bytearray):
    mask: Mask


def new_handle(mask: Mask) -> torch.Tensor:
    if not hasattr(mask, "_key"):
        # Random, so that a handle saved by another process finds no mask rather than a wrong one.
        mask._key = secrets.randbits(63)
        _masks[mask._key] = mask
    storage = _Storage(mask._key.to_bytes(8, "little"))
    storage.mask = mask
    if not torch.is_inference_mode_enabled():
        return torch.frombuffer(storage, dtype=torch.int64)
    with torch.inference_mode(False):  # A mask may outlive the mode, and then be trained with.
        return torch.frombuffer(storage, dtype=torch.int64)


def mask_of(handle: torch.Tensor) -> Mask:
    mask = _masks.get(int(handle))
    if mask is None:
        raise RuntimeError(
            "maskfuse: this graph refers to a mask that no longer exists. Keep a reference to the "
            "mask while the graph is in use, and in a graph to be saved, build it inside forward"
        )
    return mask


def hold_for_backward(mask: Mask) -> None:
    """Hooks such as `save_on_cpu` save a copy of a handle, which keeps no mask alive."""
    if torch._C._autograd._top_saved_tensors_default_hooks(True) is None:
        return
    _held[mask._key] = _held.pop(mask._key, mask)
    for key in list(_held)[:-_MOST_HELD]:
        _held.pop(key, None)
