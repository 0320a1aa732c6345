"""Rotary position embedding, from tables of cosines and sines."""

from typing import Any

import torch
from torch import Tensor

from maskfuse.flash.arguments import check_shape


def check_tables(call: str, cos: Any, sin: Any, q: Tensor, k: Any) -> tuple[Tensor, Tensor]:
    if k is None:
        raise TypeError(f"{call}: rotary_cos is given, so k and v must be too")
    check_shape(call, "rotary_cos", cos, ("slots", "R / 2"))
    check_shape(call, "rotary_sin", sin, cos.shape)
    if 2 * cos.shape[1] > q.shape[3]:
        raise ValueError(
            f"{call}: rotary_cos turns {2 * cos.shape[1]} channels; q has only {q.shape[3]}"
        )
    return cos, sin


def rotated(x: Any, cos: Tensor, sin: Tensor, slots: Tensor, interleaved: bool) -> Any:
    """x [B, L, H, D], with each token turned by the tables' row in `slots` [B, L or 1].

    A pair of channels is two neighbours if `interleaved`, and otherwise one from each half.
    """
    half, wide = cos.shape[1], torch.promote_types(x.dtype, torch.float32)
    cos, sin = cos[slots].unsqueeze(2).to(wide), sin[slots].unsqueeze(2).to(wide)
    axis, shape = (-1, (half, 2)) if interleaved else (-2, (2, half))
    first, second = torch.unflatten(x[..., : 2 * half], 3, shape).unbind(axis)
    pairs = torch.stack([first * cos - second * sin, first * sin + second * cos], axis)
    turned = pairs.flatten(3).to(x.dtype)
    return turned if 2 * half == x.shape[3] else torch.cat([turned, x[..., 2 * half :]], 3)
