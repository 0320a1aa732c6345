"""A mask's expression as plain data, which is how it is pickled.

A recipe is a tuple of a kind and its arguments. Format 1 has the kinds of `_COMPOSITES` and
`_LEAVES`; a leaf's arguments are those of the native constructor of that name. A dense array is too
large to keep, so until it is stored its recipe is ("scanned", the native mask, the array's shape).
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from maskfuse import _native
from maskfuse.masks.function import function_mask

Recipe = tuple[Any, ...]
FORMAT_VERSION = 1

_COMPOSITES: dict[str, Callable[[list[_native.Mask]], _native.Mask]] = {
    "and": lambda masks: functools.reduce(operator.and_, masks),
    "or": lambda masks: functools.reduce(operator.or_, masks),
    "not": lambda masks: ~masks[0],
    "per_head": _native.per_head,
}
_LEAVES = frozenset(
    {
        "blocks",
        "causal",
        "chunks",
        "documents",
        "documents_from_cu_seqlens",
        "documents_from_lengths",
        "documents_from_position_ids",
        "padding_from_keep",
        "padding_from_lengths",
        "padding_mask",
        "prefix",
        "query_padding_from_keep",
        "query_padding_from_lengths",
        "subsequent_mask",
        "tree",
        "window",
    }
)


def build(recipe: Recipe) -> _native.Mask:
    kind, *arguments = recipe
    if kind in _LEAVES:
        mask: _native.Mask = getattr(_native, kind)(*arguments)
        return mask
    if kind in _COMPOSITES:
        return _COMPOSITES[kind]([build(operand) for operand in arguments])
    if kind == "at":
        return build(arguments[0]).at(arguments[1])
    if kind == "function":
        return function_mask(*arguments)
    if kind == "bits":
        bits, shape = arguments
        if min(shape) < 0 or len(bits) != (math.prod(shape) + 7) // 8:
            raise ValueError(f"{len(bits)} bytes do not fit shape {shape}")
        flags = np.unpackbits(np.frombuffer(bits, np.uint8), count=math.prod(shape))
        return _native.from_dense(flags.view(np.bool_).reshape(shape))
    raise ValueError(f"{kind!r} is no kind of mask")


def storable(recipe: Recipe) -> Recipe:
    """The recipe with each dense array written out as bits."""
    kind, *arguments = recipe
    if kind in _COMPOSITES:
        return (kind, *map(storable, arguments))
    if kind == "at":
        return (kind, storable(arguments[0]), arguments[1])
    if kind == "scanned":
        mask, shape = arguments
        dense = np.empty((mask.extents.batch, mask.extents.heads, *shape[-2:]), np.bool_)
        mask.dense(dense)
        return ("bits", np.packbits(dense).tobytes(), tuple(shape))
    return recipe


def chained(kind: str, left: Recipe, right: Recipe) -> Recipe:
    """Joins two recipes under one operator, keeping a long chain one level deep."""
    first = left if left[0] == kind else (kind, left)
    return first + (right[1:] if right[0] == kind else (right,))
