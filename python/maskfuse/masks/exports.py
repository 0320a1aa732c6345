"""A mask in the polarity and shape that other attention functions expect."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskfuse._arguments import integer
from maskfuse._extras import require
from maskfuse._native import Mask

Shape = tuple[int, int, int, int]  # B, H, Lq, Lk


def dense(mask: Mask, shape: Shape) -> NDArray[np.bool_]:
    out = np.empty(shape, np.bool_)
    mask.dense(out)
    return out


def to_sdpa(mask: Mask, shape: Shape, device: Any) -> Any:
    return require("torch", "torch").as_tensor(dense(mask, shape), device=device)


def to_multihead(mask: Mask, shape: Shape, device: Any) -> Any:
    extents = mask.extents
    if extents.by_sample or extents.by_head:
        return ~to_sdpa(mask, shape, device).flatten(0, 1)
    return ~to_sdpa(mask, (extents.batch, extents.heads, *shape[2:]), device)[0, 0]


def to_additive(mask: Mask, shape: Shape, dtype: Any, device: Any) -> Any:
    for_torch = type(dtype).__module__ == "torch"
    if not (dtype.is_floating_point if for_torch else np.dtype(dtype).kind == "f"):
        raise TypeError(f"mask.to_additive: dtype is {dtype}; it must be a floating type")
    if for_torch:
        visible = to_sdpa(mask, shape, device)
        return visible.new_zeros(shape, dtype=dtype).masked_fill_(~visible, -np.inf)
    if device is not None:
        raise TypeError(f"mask.to_additive: device is {device!r}, so dtype must be PyTorch's")
    return np.where(dense(mask, shape), *np.array([0, -np.inf], dtype))


def to_block_mask(mask: Mask, shape: Shape, block_size: int, device: Any) -> Any:
    torch = require("torch", "torch")
    flex = require("torch.nn.attention.flex_attention", "torch")
    size = integer("mask.to_block_mask", "block_size", block_size)
    if size < 1:
        raise ValueError(f"mask.to_block_mask: block_size is {size}; it must be at least 1")
    batch, heads, q_len, k_len = shape
    share = np.empty((batch, heads, -(-q_len // size), -(-k_len // size)))
    mask.density(shape, size, size, share)
    # FlexAttention reads a full block without bounds checks, so one cut by the edge is partial.
    full = np.zeros(share.shape, np.bool_)
    whole = np.s_[..., : q_len // size, : k_len // size]
    full[whole] = share[whole] == 1
    partial = (share > 0) & ~full

    # Tile 0 hides everything, tile 1 nothing, and each partial block has one of its own.
    corners = np.argwhere(partial) * [1, 1, size, size]
    tiles = np.empty((2 + len(corners), size, size), np.bool_)
    tiles[0], tiles[1] = False, True
    mask.tiles(shape, corners, tiles[2:])
    numbers = full.astype(np.int64)
    numbers[partial] = np.arange(2, len(tiles))
    tile_of, pairs_of = (torch.as_tensor(a, device=device) for a in (numbers, tiles))

    def mask_mod(b: Any, h: Any, q: Any, k: Any) -> Any:
        tile = tile_of[b if batch > 1 else 0, h if heads > 1 else 0, q // size, k // size]
        return pairs_of[tile, q % size, k % size]

    def listed(chosen: Any) -> list[Any]:
        counts, chosen_first = chosen.sum(-1), np.argsort(~chosen, axis=-1, kind="stable")
        return [torch.as_tensor(a.astype(np.int32), device=device) for a in (counts, chosen_first)]

    return flex.BlockMask.from_kv_blocks(
        *listed(partial),
        *listed(full),
        BLOCK_SIZE=size,
        mask_mod=mask_mod,
        seq_lengths=(q_len, k_len),
    )
