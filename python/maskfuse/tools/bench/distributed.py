"""One sequence over many ranks, beside zigzag ring attention and Ulysses. All of it is counted."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

import maskfuse as mf
from maskfuse import _native
from maskfuse.tools.bench.contest import OURS, Row
from maskfuse.tools.bench.suite import Settings, Suite

# The attention of Llama 3 70B, in bfloat16.
_HEADS, _KV_HEADS, _HEAD_BYTES = 64, 8, 2 * 128
_KEY_BYTES = 2 * _KV_HEADS * _HEAD_BYTES  # With its value.

_SIZES = ((8, 2**18), (64, 2**20), (256, 2**21), (1024, 2**22))  # Ranks and tokens.


def packed(length: int, median: int, longest: int, seed: int) -> mf.Mask:
    """Causal documents, whose lengths are log-normal."""
    sizes = np.random.default_rng(seed).lognormal(np.log(median), 1.2, length // 16)
    ends = np.cumsum(sizes.clip(16, longest).astype(np.int64))
    return mf.causal() & mf.documents(cu_seqlens=[0, *ends[ends < length].tolist(), length])


_MASKS: dict[str, Callable[[int, int], mf.Mask]] = {
    "packed": lambda length, seed: packed(length, 2**11, 2**15, seed),
    "packed-long": lambda length, seed: packed(length, 2**14, length // 4, seed),
    "window": lambda *_: mf.window(4095),
    "window-prefix": lambda *_: mf.causal() & (mf.window(4095) | mf.prefix([1024])),
    # Every `causal()` shares its plans, and planning is to be timed.
    "causal": lambda *_: mf.causal().at(0),
}


def counted(settings: Settings) -> Suite:
    rows = {
        f"{name}-{ranks}": partial(_row, name, ranks, length, settings.seed)
        for name in _MASKS
        for ranks, length in _SIZES
        if settings.wants(f"{name}-{ranks}")
    }
    title = "Sent by the mean rank in one forward call, counted from the plan"
    detail = "tokens; busiest rank over the mean: pairs (the ring's), bytes; time to plan"
    return Suite(title, ["ring", "ulysses"], rows, unit="MiB", detail=detail, rate=None)


def _row(name: str, ranks: int, length: int, seed: int) -> Row:
    mask, shape = _MASKS[name](length, seed), (1, 1, length, length)
    start = time.perf_counter()
    deal = _native.Deal(mask._native, shape, ranks)
    deal.route(mask._native, shape, 0)
    planning = time.perf_counter() - start

    sent = [load.sent for load in deal.loads]
    costs = {
        OURS: sum(sent) / ranks * _KEY_BYTES,
        "ring": length / ranks * (ranks - 1) * _KEY_BYTES,
    }
    if ranks <= _HEADS:  # Ulysses gives each rank whole heads: q, k and v go there, and out back.
        heads = 2 * _HEADS + 2 * max(_KV_HEADS, ranks)
        costs["ulysses"] = length / ranks * (ranks - 1) / ranks * heads * _HEAD_BYTES
    pairs = _unevenness([load.pairs for load in deal.loads])
    ring_pairs = _unevenness(_zigzag_pairs(mask, length, ranks))
    figures = f"{pairs:.3f} ({ring_pairs:.2f}), {_unevenness(sent):.1f}; {1e3 * planning:.0f} ms"
    return Row(f"{name}-{ranks}", f"{length:,}; {figures}", costs)


def _zigzag_pairs(mask: mf.Mask, length: int, ranks: int) -> list[int]:
    """Of 2R equal chunks, rank r holds the r-th from either end."""
    size = length // (2 * ranks)
    chunks = [
        mask.select(length, length, slice(first, first + size)).count(size, length)
        for first in range(0, length, size)
    ]
    return [chunks[rank] + chunks[-1 - rank] for rank in range(ranks)]


def _unevenness(amounts: list[int]) -> float:
    return max(amounts) * len(amounts) / sum(amounts)
