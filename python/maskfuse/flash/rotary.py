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


def rotated(
    q: Tensor, k: Any, cos: Tensor, sin: Tensor, rows: Tensor, of_queries: int, interleaved: bool
) -> tuple[Tensor, Tensor]:
    """q and k [B, L, H, D], with each token turned by the tables' row in `rows` [B, ·].

    `of_queries` is q's L, or 1 if all turn as the first. A pair of channels is two neighbours if
    `interleaved`, and otherwise one from each half.
    """
    half, wide = cos.shape[1], torch.promote_types(q.dtype, torch.float32)
    axis, shape = (-1, (half, 2)) if interleaved else (-2, (2, half))
    rows = rows.to(q.device).unsqueeze(2)
    tables = cos[rows].to(wide), sin[rows].to(wide)

    def turned(x: Tensor, count: int) -> Tensor:
        cos, sin = tables if count == rows.shape[1] else (table[:, :count] for table in tables)
        is_whole = 2 * half == x.shape[3]
        channels = x if is_whole else x[..., : 2 * half]
        first, second = torch.unflatten(channels, 3, shape).unbind(axis)
        parts = (first * cos).addcmul(second, sin, value=-1), (first * sin).addcmul(second, cos)
        pairs = torch.stack(parts, axis).flatten(3).to(x.dtype)
        return pairs if is_whole else torch.cat([pairs, x[..., 2 * half :]], 3)

    return turned(q, of_queries), turned(k, k.shape[1])
