"""The kinds of mask. Each docstring says where key j is visible to the query at position p."""

import itertools
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from maskfuse import _native
from maskfuse._arguments import host_array, integer, integers, is_left, per_sample, ragged, readable
from maskfuse._arrays import is_bool
from maskfuse._tracing import traceable
from maskfuse.masks.mask import Mask, as_mask, scanned

_FLAG = bool | np.bool_


@traceable
def subsequent_mask(size: int) -> Mask:
    """As `causal()`, for Lq = Lk = size only. `np.asarray` gives bool (1, size, size)."""
    return Mask(_native.subsequent_mask(integer("subsequent_mask", "size", size)))


@traceable
def padding_mask(tokens: Any, pad_id: int = 0) -> Mask:
    """tokens[b, j] != pad_id. `np.asarray` gives bool (B, 1, L).

    If the pad id is also a real token, as GPT-2's end-of-text is, use `padding` instead.
    """
    tokens = integers("padding_mask", "tokens", tokens)
    return Mask(_native.padding_mask(tokens, integer("padding_mask", "pad_id", pad_id)))


@traceable
def causal(strict: bool = False) -> Mask:
    """j <= p, or j < p if strict."""
    if not isinstance(strict, _FLAG):
        raise TypeError(f"causal: strict is {strict!r}; it must be a bool. The mask needs no size")
    return Mask(_native.causal(bool(strict)))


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
    queries = readable("padding", "queries", queries)
    is_flag = queries.ndim == 0 and is_bool(queries)
    own = None if is_flag else _own_queries(queries, left)
    if lengths is keep is None and own is not None:
        return Mask(own)
    if (lengths is None) == (keep is None):
        raise TypeError("padding: give exactly one of lengths and keep")
    rows_too = is_flag and bool(queries)
    if keep is None:
        counts = per_sample("padding", "lengths", lengths)
        keys = _native.padding_from_lengths(counts, left, rows_too)
    else:
        keys = _native.padding_from_keep(readable("padding", "keep", keep), left, rows_too)
    if own is None:
        return Mask(keys)
    spelled = repr(own).removeprefix("padding(").replace(", side='left'", "")
    return Mask((keys & own).named(f"{repr(keys)[:-1]}, {spelled}"))


def _own_queries(queries: NDArray[Any], left: bool) -> _native.Mask:
    if queries.ndim > 1 or is_bool(queries):
        return _native.query_padding_from_keep(queries)
    lengths = per_sample("padding", "queries", queries)
    if queries.ndim == 0 and lengths[0] in (0, 1):
        raise TypeError(
            f"padding: queries is {lengths[0]}, which could be a flag or a length. Pass "
            f"queries={bool(lengths[0])} for the flag, or queries={lengths} for the length"
        )
    return _native.query_padding_from_lengths(lengths, left)


@traceable
def window(left: int, right: int = 0, *, dilation: int = 1) -> Mask:
    """j = p + t · dilation, for t from −left to right.

    Transformers' `sliding_window=n` is `window(n - 1)`.
    """
    left, right = integer("window", "left", left), integer("window", "right", right)
    return Mask(_native.window(left, right, integer("window", "dilation", dilation)))


@traceable
def neighborhood(shape: Any, size: Any, *, dilation: Any = 1, causal: Any = False) -> Mask:
    """Tokens lie row-major on a grid of 1 to 3 axes, and j is near p on every axis.

    Each argument is one value, or one for each axis. On an axis of n, x sees `size` coordinates
    from clip(x − size // 2, 0, n − size) on, as in NATTEN, or x − size + 1 … x if it is causal.
    With dilation, that holds among the coordinates that share x % dilation.
    """
    call = "neighborhood"
    lengths = per_sample(call, "shape", shape)
    flags = host_array(call, "causal", causal)
    if not is_bool(flags) or flags.ndim > 1:
        raise TypeError(f"{call}: causal is {causal!r}; it must be a bool, or one for each axis")
    given = {
        "size": per_sample(call, "size", size),
        "dilation": per_sample(call, "dilation", dilation),
        "causal": flags.reshape(-1).tolist(),
    }
    for name, values in given.items():
        if len(values) not in (1, len(lengths)):
            raise ValueError(
                f"{call}: {name} has {len(values)} values; it must have 1, or one for each of "
                f"the {len(lengths)} axes"
            )
    sizes, dilations, causals = map(itertools.cycle, given.values())
    return Mask(_native.neighborhood(list(zip(lengths, sizes, dilations, causals, strict=False))))


@traceable
def chunks(size: int) -> Mask:
    """j // size == p // size."""
    return Mask(_native.chunks(integer("chunks", "size", size)))


@traceable
def prefix(lengths: Any) -> Mask:
    """j < lengths[b]. `causal() | prefix(n)` is a prefix language model."""
    return Mask(_native.prefix(per_sample("prefix", "lengths", lengths)))


@traceable
def documents(
    ids: Any = None,
    *,
    lengths: Any = None,
    cu_seqlens: Any = None,
    position_ids: Any = None,
    lengths_q: Any = None,
    cu_seqlens_q: Any = None,
) -> Mask:
    """p and j are in one document of a packed row.

    Give one of the first four, as one row for all samples or a row for each. A token with a
    negative id or position, or past the last length, neither sees nor is seen. With
    `position_ids`, a document starts wherever a position is not the one before it plus 1.

    `lengths_q` goes with `lengths`, and `cu_seqlens_q` with `cu_seqlens`, for queries that are
    packed apart from the keys. A document's queries then stand at its last keys.
    """
    call = "documents"
    if sum(given is not None for given in (ids, lengths, cu_seqlens, position_ids)) != 1:
        raise TypeError(f"{call}: give exactly one of ids, lengths, cu_seqlens and position_ids")
    pairs = {"lengths": (lengths, lengths_q), "cu_seqlens": (cu_seqlens, cu_seqlens_q)}
    for name, (keys, queries) in pairs.items():
        if keys is None and queries is not None:
            raise TypeError(f"{call}: {name}_q is given; the keys must then be given as {name}")
    if ids is not None:
        return Mask(_native.documents(integers(call, "ids", ids)))
    if position_ids is not None:
        positions = integers(call, "position_ids", position_ids)
        return Mask(_native.documents_from_position_ids(positions))
    name = "cu_seqlens" if lengths is None else "lengths"
    keys, queries = pairs[name]
    apart = [] if queries is None else [ragged(call, f"{name}_q", queries)]
    return Mask(getattr(_native, f"documents_from_{name}")(ragged(call, name, keys), *apart))


@traceable
def tree(parents: Any) -> Mask:
    """The last N keys are drafts, which see the keys before them, themselves and their ancestors.

    Earlier rows are causal. `parents` is [N] or [B, N], each −1 or an earlier draft's index. A
    draft's position is the first draft's slot plus its depth, in the whole expression.
    """
    return Mask(_native.tree(integers("tree", "parents", parents)))


@traceable
def blocks(layout: Any, size: int) -> Mask:
    """layout[p // size, j // size]. The layout may have leading batch and head axes."""
    layout = readable("blocks", "layout", layout)
    return Mask(_native.blocks(layout, integer("blocks", "size", size)))


@traceable
def per_head(masks: Iterable[Any]) -> Mask:
    """One mask for each query head."""
    if not isinstance(masks, Iterable):
        raise TypeError(f"per_head: masks is {masks!r}; it must be a list of masks")
    heads = [as_mask("per_head", mask) for mask in masks]
    functions = tuple(function for mask in heads for function in mask._functions)
    return Mask(_native.per_head([mask._native for mask in heads]), functions)


def from_dense(array: Any) -> Mask:
    """The array says so: bool or 0/1, [Q, K], [B, Q, K] or [B, H, Q, K]. Size 1 broadcasts."""
    return scanned("from_dense", array)


def from_additive(array: Any) -> Mask:
    """The entry is 0. Fills of −1e4 or less hide; other values are refused."""
    return scanned("from_additive", array)
