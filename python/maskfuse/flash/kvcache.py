"""FlashAttention's call for decoding, on a cache that the caller owns."""

from typing import Any

import torch
from torch import Tensor

from maskfuse.flash.arguments import check_indices, check_shape, options_of, reach_of
from maskfuse.flash.attend import attend, of_sample
from maskfuse.flash.indices import checked_places
from maskfuse.flash.masks import flash_padded
from maskfuse.flash.rotary import check_tables, rotated
from maskfuse.masks.mask import Mask
from maskfuse.torch import calls

_CALL = "flash_attn_with_kvcache"


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes k and v [B, N, Hkv, D] into the caches from slot `cache_seqlens` on, then attends.

    The caches are [rows, slots, Hkv, D]. Sample b has row `cache_batch_idx[b]`, and sees its slots
    from `cache_leftpad[b]` to the last one written. With `block_table` [B, N] they are pools
    [pages, page size, Hkv, D], where the size is a multiple of 16.

    `rotary_cos` and `rotary_sin` [slots, R / 2] turn the first R channels of k by its slots, and of
    q likewise. Without `causal` or a window, all queries turn as the first does. The rest is as in
    `flash_attn_func`. `num_splits` has no effect.
    """
    _check_arrays(q, k_cache, v_cache, k, v)
    batch, queries = q.shape[:2]
    rows, size = k_cache.shape[:2]
    added = 0 if k is None else k.shape[1]
    left, right = reach_of(_CALL, causal, window_size)
    options = options_of(_CALL, q, batch, 0.0, softmax_scale, softcap, alibi_slopes)

    pages = _pages(batch, rows, cache_batch_idx, block_table)
    if cache_seqlens is None:
        if k is not None:
            raise TypeError(f"{_CALL}: k is given, so cache_seqlens must say where to write it")
        cache_seqlens = size if pages is None else size * pages.shape[1]
    starts = _per_sample("cache_seqlens", cache_seqlens, batch)
    firsts = None if cache_leftpad is None else _per_sample("cache_leftpad", cache_leftpad, batch)
    rotates = rotary_cos is not None or rotary_sin is not None
    turned_queries = queries if left >= 0 or right >= 0 else 1
    turned = angles = 0
    if rotates:
        tables = check_tables(_CALL, rotary_cos, rotary_sin, q, k)
        turned, angles = max(added, turned_queries), tables[0].shape[0]
    behind = max(queries + left - added, 0) if left >= 0 else -1
    ends, row, slot, positions = checked_places(
        starts, firsts, cache_batch_idx, block_table, rows, size, added, behind, turned, angles
    )

    if rotates:
        q, k = rotated(q, k, *tables, positions, turned_queries, rotary_interleaved)
    if k is not None and v is not None:
        place = row.to(q.device), slot.to(q.device)
        k_cache, v_cache = _written(k_cache, place, k), _written(v_cache, place, v)
    if pages is None and rows != batch:
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]

    def mask_of(sample: int | None) -> Mask:
        first = 0 if firsts is None else of_sample(firsts, sample)
        return flash_padded(_CALL, queries, first, of_sample(ends, sample), left, right)

    out, lse, _ = attend(q, k_cache, v_cache, mask_of, options, return_softmax_lse, False, pages)
    return (out, lse) if return_softmax_lse else out


def _check_arrays(q: Tensor, k_cache: Tensor, v_cache: Tensor, k: Any, v: Any) -> None:
    check_shape(_CALL, "q", q, ("B", "Lq", "H", "D"))
    batch, _, _, channels = q.shape
    check_shape(_CALL, "k_cache", k_cache, ("rows", "slots", "Hkv", channels))
    rows, slots, heads, _ = k_cache.shape
    check_shape(_CALL, "v_cache", v_cache, (rows, slots, heads, "D"))
    if k is None and v is None:
        return
    check_shape(_CALL, "k", k, (batch, "N", heads, channels))
    check_shape(_CALL, "v", v, (batch, k.shape[1], heads, v_cache.shape[3]))
    for name, new, cache in (("k", k, k_cache), ("v", v, v_cache)):
        if new.dtype != cache.dtype:
            raise TypeError(f"{_CALL}: {name} has dtype {new.dtype}; it must be {cache.dtype}")


def _pages(batch: int, rows: int, cache_batch_idx: Any, block_table: Any) -> Any:
    """[B, N] or None. A row that a sample chooses is its one page."""
    if block_table is not None:
        if cache_batch_idx is not None:
            raise TypeError(f"{_CALL}: got both block_table and cache_batch_idx; give one at most")
        check_indices(_CALL, "block_table", block_table, (batch, "N"))
        return block_table
    if cache_batch_idx is not None:
        check_indices(_CALL, "cache_batch_idx", cache_batch_idx, (batch,))
        return cache_batch_idx[:, None]
    if rows < batch:
        raise ValueError(f"{_CALL}: k_cache has {rows} rows; it must have q's {batch} or more")
    return None


def _per_sample(name: str, value: Any, batch: int) -> Any:
    if isinstance(value, int | torch.SymInt):
        return torch.full((batch,), value, dtype=torch.int64, device="cpu")
    check_indices(_CALL, name, value, (batch,))
    return value


def _written(cache: Tensor, place: tuple[Tensor, Tensor], new: Tensor) -> Tensor:
    """The cache keeps no history. A gradient for the new tokens goes through a copy of it."""
    if not calls.needs_gradient(cache, new):
        return cache.index_put_(place, new)
    copy = cache.index_put(place, new)
    cache.detach().index_put_(place, new.detach())
    return copy
