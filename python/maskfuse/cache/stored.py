"""The form in which a cache is pickled.

Format 1 is a dict. `keys` and `values` are [Hkv, sum of lengths, D], one sample after another, or
None before the first append. `newest` is the width, side and lengths of the last append. Unused
slots are left out, since they hold whatever the memory held before.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from maskfuse import _native
from maskfuse._arrays import empty

FORMAT = 1


def state_of(index: _native.CacheIndex, arrays: Sequence[Any]) -> dict[str, Any]:
    keys, values = [_packed(array, index.lengths) for array in arrays] or (None, None)
    width, left, counts = index.newest
    return {
        "format": FORMAT,
        "capacity": index.capacity,
        "lengths": index.lengths,
        "keys": keys,
        "values": values,
        "newest": (width, "left" if left else "right", counts),
    }


def appends_of(state: dict[str, Any]) -> Iterator[tuple[Any, Any, list[int], Any]]:
    """The k, v, lengths and side of the appends that bring a new cache to this state."""
    if state["keys"] is None:
        return
    packed, lengths = (state["keys"], state["values"]), state["lengths"]
    if any(array.shape[1] != sum(lengths) for array in packed):
        raise ValueError("its lengths do not add up to its tokens")
    width, side, counts = state["newest"]
    earlier = [length - count for length, count in zip(lengths, counts, strict=True)]
    starts = [0, *itertools.accumulate(lengths)][:-1]
    for sizes, rows, padding in (earlier, max(earlier, default=0), "right"), (counts, width, side):
        k, v = (_padded(array, starts, sizes, rows, padding) for array in packed)
        yield k, v, sizes, padding
        starts = [start + size for start, size in zip(starts, sizes, strict=True)]


def _packed(array: Any, lengths: list[int]) -> Any:
    packed = empty(array, (array.shape[1], sum(lengths), array.shape[3]))
    for b, end in enumerate(itertools.accumulate(lengths)):
        packed[:, end - lengths[b] : end] = array[b, :, : lengths[b]]
    return packed


def _padded(packed: Any, starts: list[int], counts: list[int], width: int, side: str) -> Any:
    padded = empty(packed, (len(starts), packed.shape[0], width, packed.shape[2]))
    for b, (start, count) in enumerate(zip(starts, counts, strict=True)):
        first = width - count if side == "left" else 0
        padded[b, :, first : first + count] = packed[:, start : start + count]
    return padded
