"""NumPy arrays and PyTorch tensors, side by side. Nothing here imports torch."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

if TYPE_CHECKING:
    import torch


def is_tensor(value: object) -> TypeGuard["torch.Tensor"]:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_plain_on_host(value: Any) -> bool:
    """Whether it is a CPU tensor, and of no subclass."""
    torch = sys.modules.get("torch")
    return torch is not None and type(value) is torch.Tensor and value.is_cpu


def is_bool(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return bool(array.dtype.kind == "b")
    return array.dtype is sys.modules["torch"].bool


def mixed_kinds(call: str, names: str, arrays: Sequence[Any]) -> TypeError:
    got = ", ".join(f"{type(a).__name__} {getattr(a, 'dtype', '')}".strip() for a in arrays)
    return TypeError(f"{call}: {names} must be all float NumPy arrays or all tensors; got {got}")


def empty(like: Any, shape: Sequence[int], *, wide: bool = False) -> Any:
    """A new array of `like`'s kind and device, in its dtype or the one that sums of it take."""
    if isinstance(like, np.ndarray):
        return np.empty(shape, np.float32 if wide and like.itemsize < 4 else like.dtype.type)
    sizes: Any = shape or [()]  # Given one by one, they are parsed a microsecond sooner.
    if wide and like.itemsize < 4:
        return like.new_empty(*sizes, dtype=sys.modules["torch"].float32)
    return like.new_empty(*sizes)


def empty_like(like: Any) -> Any:
    """A new array laid out as `like` is, so that [B, L, H, D] inputs give a [B, L, H, D] result."""
    if isinstance(like, np.ndarray):
        if like.strides[-1:] == (like.itemsize,) and like.dtype.isnative and 0 not in like.strides:
            return np.empty_like(like)
    elif like.is_contiguous() or like.stride(-1) == 1:
        return sys.modules["torch"].empty_like(like)
    return empty(like, like.shape)
