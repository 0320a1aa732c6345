"""NumPy arrays and PyTorch tensors, as the native module takes them. Nothing here imports torch."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

if TYPE_CHECKING:
    import torch


def is_tensor(value: object) -> TypeGuard["torch.Tensor"]:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_bool(array: Any) -> bool:
    return str(array.dtype) in ("bool", "torch.bool")


def exported(array: Any) -> Any:
    """An object through which the native module reads or writes the array's own memory."""
    if isinstance(array, np.ndarray):
        if array.flags.aligned and array.dtype.isnative:
            return array
        return array.astype(array.dtype.newbyteorder("="))
    # A capsule, because Tensor.__dlpack__ is written in Python and costs microseconds.
    return None if array is None else sys.modules["torch"].utils.dlpack.to_dlpack(array)


def empty(like: Any, shape: Sequence[int], *, wide: bool = False) -> Any:
    """A new array of `like`'s kind and device, in its dtype or the one that sums of it take."""
    if isinstance(like, np.ndarray):
        size = max(like.itemsize, 4) if wide else like.itemsize
        return np.empty(shape, f"f{size}" if like.dtype.kind == "f" else like.dtype)
    if wide and like.itemsize < 4:
        return like.new_empty(shape, dtype=sys.modules["torch"].float32)
    return like.new_empty(shape)


def empty_like(like: Any) -> Any:
    """A new array laid out as `like` is, so that [B, L, H, D] inputs give a [B, L, H, D] result."""
    if isinstance(like, np.ndarray):
        if like.strides[-1:] == (like.itemsize,) and like.dtype.isnative and 0 not in like.strides:
            return np.empty_like(like)
    elif like.stride()[-1:] == (1,):
        return sys.modules["torch"].empty_like(like)
    return empty(like, like.shape)
