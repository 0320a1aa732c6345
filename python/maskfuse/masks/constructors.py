"""The kinds of mask. Each docstring says where key j is visible to the query at position p."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from maskfuse import _native
from maskfuse._arguments import integer, integers, is_left, per_sample, ragged, readable
from maskfuse._arrays import is_bool
from maskfuse._tracing import traceable, tracing
from maskfuse.masks.function import MaskFunction
from maskfuse.masks.mask import Mask, as_mask, scanned

_FLAG = bool | np.bool_


@traceable
def subsequent_mask(size: int) -> Mask:
    """As `causal()`, for Lq = Lk = size only. `np.asarray` gives bool (1, size, size)."""
    return Mask(("subsequent_mask", integer("subsequent_mask", "size", size)))


@traceable
def padding_mask(tokens: Any, pad_id: int = 0) -> Mask:
    """tokens[b, j] != pad_id. `np.asarray` gives bool (B, 1, L).

    If the pad id is also a real token, as GPT-2's end-of-text is, use `padding` instead.
    """
    tokens = integers("padding_mask", "tokens", tokens)
    return Mask(("padding_mask", tokens, integer("padding_mask", "pad_id", pad_id)))


@traceable
def causal(strict: bool = False) -> Mask:
    """j <= p, or j < p if strict."""
    if not isinstance(strict, _FLAG):
        raise TypeError(f"causal: strict is {strict!r}; it must be a bool. The mask needs no size")
    return Mask(("causal", bool(strict)))


@traceable
def padding(
    lengths: Any = None,
    *,
    keep: Any = None,
    side: Literal["right", "left"] = "right",
    queries: Any = False,
) -> Mask:
    """j is among the first lengths[b] keys (the last, for side="left"), or keep[b, j].

    `queries=True` also empties the rows at padded positions. For cross-attention, `queries` takes
    the queries' own lengths or keep array.
    """
    left = is_left("padding", side)
    if (lengths is None) == (keep is None):
        raise TypeError("padding: give exactly one of lengths and keep")
    is_flag = isinstance(queries, _FLAG)
    rows_too = is_flag and bool(queries)
    if keep is None:
        mask = Mask(
            ("padding_from_lengths", per_sample("padding", "lengths", lengths), left, rows_too)
        )
    else:
        mask = Mask(("padding_from_keep", readable("padding", "keep", keep).copy(), left, rows_too))
    if is_flag:
        return mask
    queries = readable("padding", "queries", queries)
    if queries.ndim > 1 or is_bool(queries):
        return mask & Mask(("query_padding_from_keep", queries.copy()))
    return mask & Mask(
        ("query_padding_from_lengths", per_sample("padding", "queries", queries), left)
    )


@traceable
def window(left: int, right: int = 0) -> Mask:
    """p − left <= j <= p + right. Transformers' `sliding_window=n` is `window(n - 1)`."""
    return Mask(("window", integer("window", "left", left), integer("window", "right", right)))


@traceable
def chunks(size: int) -> Mask:
    """j // size == p // size."""
    return Mask(("chunks", integer("chunks", "size", size)))


@traceable
def prefix(lengths: Any) -> Mask:
    """j < lengths[b]. `causal() | prefix(n)` is a prefix language model."""
    return Mask(("prefix", per_sample("prefix", "lengths", lengths)))


@traceable
def documents(
    ids: Any = None, *, lengths: Any = None, cu_seqlens: Any = None, position_ids: Any = None
) -> Mask:
    """p and j are in one document of a packed row.

    Give one argument, as one row for all samples or a row for each. A token with a negative id or
    position, or past the last length, neither sees nor is seen. With `position_ids`, a document
    starts wherever a position is not the one before it plus 1.
    """
    if sum(given is not None for given in (ids, lengths, cu_seqlens, position_ids)) != 1:
        raise TypeError("documents: give exactly one of ids, lengths, cu_seqlens and position_ids")
    if ids is not None:
        return Mask(("documents", integers("documents", "ids", ids)))
    if lengths is not None:
        return Mask(("documents_from_lengths", ragged("documents", "lengths", lengths)))
    if cu_seqlens is not None:
        return Mask(("documents_from_cu_seqlens", ragged("documents", "cu_seqlens", cu_seqlens)))
    return Mask(
        ("documents_from_position_ids", integers("documents", "position_ids", position_ids))
    )


@traceable
def tree(parents: Any) -> Mask:
    """The last N keys are drafts, which see the keys before them, themselves and their ancestors.

    Earlier rows are causal. `parents` is [N] or [B, N], each −1 or an earlier draft's index.
    """
    return Mask(("tree", integers("tree", "parents", parents)))


@traceable
def blocks(layout: Any, size: int) -> Mask:
    """layout[p // size, j // size]. The layout may have leading batch and head axes."""
    layout = readable("blocks", "layout", layout).copy()
    return Mask(("blocks", layout, integer("blocks", "size", size)))


@traceable
def per_head(masks: Iterable[Any]) -> Mask:
    """One mask for each query head."""
    if not isinstance(masks, Iterable):
        raise TypeError(f"per_head: masks is {masks!r}; it must be a list of masks")
    heads = [as_mask("per_head", mask) for mask in masks]
    recipe = ("per_head", *(mask._recipe for mask in heads))
    return Mask(recipe, _native.per_head([mask._native for mask in heads]))


def from_dense(array: Any) -> Mask:
    """The array says so: bool or 0/1, [Q, K], [B, Q, K] or [B, H, Q, K]. Size 1 broadcasts."""
    return scanned("from_dense", array)


def from_additive(array: Any) -> Mask:
    """The entry is 0. Fills of −1e4 or less hide; other values are refused."""
    return scanned("from_additive", array)


def from_function(f: MaskFunction) -> Mask:
    """f(b, h, p, j), called on broadcastable NumPy index arrays a slab of rows at a time.

    Plans are remembered, so f must always give the same answer for the same indices.
    """
    if not callable(f):
        raise TypeError(f"from_function: f is a {type(f).__name__}; it must be callable")
    if tracing():
        from maskfuse._torch.functions import record_function

        return record_function(f)
    return Mask(("function", f))
