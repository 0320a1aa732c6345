"""Seeded problems that nobody tuned for: variants of the table, and the sweep."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from maskfuse.tools.bench.patterns import KINDS
from maskfuse.tools.bench.workloads import Workload

T = TypeVar("T")

_HEAD_SIZES = (32, 48, 64, 80, 96, 128, 160, 256)
_LAYOUTS = ("BHLD", "BLHD", "fused")
_DTYPES = ("float32", "float32", "float16", "bfloat16")
_OPTIONS = ("scale", "bias", "softcap", "sinks", "alibi", "dropout")
_LONGEST = 16384

# Problem n has interface n % 12. The two that take every mask and option come up most often.
_INTERFACES = (
    *("torch", "numpy", "compiled", "torch", "sdpa", "kv-cache"),
    *("torch", "numpy", "c++", "torch", "mha", "transformers"),
)
_MASKS = {
    "kv-cache": ("causal", "causal window"),
    "mha": ("none", "causal", "padding", "causal & padding", "causal window"),
    "transformers": ("causal", "causal & padding", "causal & left padding", "causal window"),
}
# With Lq ≠ Lk, these have no meaning, or none without an offset.
_SQUARE_ONLY = (
    "padding, rows too",
    "causal & padding",
    "causal & padding, rows too",
    "subsequent & padding_mask",
)

# Limits on what a peer that skips nothing must do, which bound a problem's time and memory.
_USUAL_FLOP = 1e10
_MOST_FLOP = 7e10
_MOST_SCORES = 2**26  # Where a peer keeps a score for every pair.
_MOST_INPUTS = 2**26


def variant(workload: Workload, seed: int) -> Workload:
    """The same kind of problem, with odd lengths and another batch, head size, group and layout."""
    rng = np.random.default_rng([seed, *workload.name.encode()])

    def near(size: int) -> int:
        return max(1, round(size * rng.uniform(0.7, 1.3)))

    keys = near(workload.keys) | 1
    group = _pick(rng, (2, 4, 8) if workload.group > 1 else (1, 1, 2, 4))
    return replace(
        workload,
        batch=near(workload.batch),
        heads=group * math.ceil(near(workload.heads) / group),
        group=group,
        queries=keys if workload.queries == workload.keys else near(workload.queries) | 1,
        keys=keys,
        head_size=_pick(rng, _HEAD_SIZES[:6]),
        layout=_pick(rng, _LAYOUTS if workload.queries == workload.keys else _LAYOUTS[:2]),
        seed=int(rng.integers(2**31)),
    )


def drawn(seed: int, number: int) -> Workload:
    """Problem `number` of the sweep. It depends on nothing but these two."""
    rng = np.random.default_rng([seed, number])
    interface = _INTERFACES[number % len(_INTERFACES)]
    queries, keys = _lengths(rng, interface)
    masks = _MASKS.get(interface, KINDS)
    group = _pick(rng, (1, 1, 2, 4, 8))
    w = Workload(
        name=str(number),
        mask=_pick(rng, [m for m in masks if queries == keys or m not in _SQUARE_ONLY]),
        batch=_log_uniform(rng, 1, 64),
        heads=group * _log_uniform(rng, 1, 16 // group),
        group=group,
        queries=queries,
        keys=keys,
        head_size=_pick(rng, _HEAD_SIZES),
        dtype=_pick(rng, _DTYPES),
        layout=_pick(rng, _LAYOUTS if queries == keys else _LAYOUTS[:2]),
        option=_pick(rng, _OPTIONS) if rng.random() < 0.4 else None,
        fresh_mask=rng.random() < 0.25,
        backward=queries > 16 and rng.random() < 0.4,
        interface=interface,
        seed=int(rng.integers(2**31)),
    )
    if rng.random() < 0.15:
        w = replace(w, batch=1, heads=1, group=1)
    return _bounded(_within_interface(w))


def drawn_for_gpu(seed: int, number: int) -> Workload:
    """The same problem on tensors, with enough samples to fill a GPU."""
    w = drawn(seed, number)
    interface = "torch" if w.interface in ("numpy", "c++") else w.interface
    return replace(w, batch=16 * w.batch, interface=interface, device="cuda")


def _lengths(rng: np.random.Generator, interface: str) -> tuple[int, int]:
    regime = _pick(rng, ("self", "self", "self", "cross", "decode"))
    if interface == "kv-cache" or (regime == "decode" and interface not in _MASKS):
        return _log_uniform(rng, 1, 16), _log_uniform(rng, 256, _LONGEST)
    # The longer of two draws, since a plain log-uniform one is under 12 a quarter of the time.
    keys = max(_log_uniform(rng, 1, _LONGEST), _log_uniform(rng, 1, _LONGEST // 8))
    if regime == "cross" and interface not in _MASKS:
        return _log_uniform(rng, 1, keys), keys
    return keys, keys


def _within_interface(w: Workload) -> Workload:
    """Takes away what the interface cannot say."""
    if w.option == "alibi" and w.queries != w.keys and w.mask == "padding":
        w = replace(w, option=None)
    if w.interface == "numpy":
        return replace(w, backward=False, dtype=w.dtype.replace("bfloat16", "float32"))
    if w.interface == "sdpa":
        return replace(w, option=None if w.option in ("softcap", "sinks") else w.option)
    if w.interface in ("c++", "kv-cache"):
        return replace(w, option=None, backward=False, fresh_mask=False, layout="BHLD")
    if w.interface in ("mha", "transformers"):
        group = w.group if w.interface == "transformers" else 1
        return replace(w, option=None, fresh_mask=False, layout="BLHD", group=group)
    return w


def _bounded(w: Workload) -> Workload:
    """Cuts the batch, then the heads, and only then the length."""
    while _load(w, _USUAL_FLOP) > 1 and w.batch * w.heads > 1:
        if w.batch > 1:
            w = replace(w, batch=w.batch // 2)
        elif w.kv_heads > 1:
            w = replace(w, heads=w.kv_heads // 2 * w.group)
        else:
            w = replace(w, heads=w.heads // 2, group=w.group // 2)
    while _load(w, _MOST_FLOP) > 1:
        w = replace(w, queries=w.queries * 7 // 8, keys=w.keys * 7 // 8)
    return w


def _load(w: Workload, flop_limit: float) -> float:
    """The largest share of a limit that the problem takes."""
    scores = w.batch * w.heads * w.queries * w.keys
    flop = scores * w.head_size * (14 if w.backward else 4)
    if w.interface in ("mha", "transformers"):
        flop += w.batch * w.keys * (w.heads * w.head_size) ** 2 * (24 if w.backward else 8)
    inputs = w.batch * (w.heads * w.queries + 2 * w.kv_heads * w.keys) * w.head_size
    stores_scores = w.option not in (None, "scale") or w.fresh_mask or w.mask.startswith("from_")
    return max(flop / flop_limit, inputs / _MOST_INPUTS, stores_scores * scores / _MOST_SCORES)


def _pick(rng: np.random.Generator, choices: Sequence[T]) -> T:
    return choices[int(rng.integers(len(choices)))]


def _log_uniform(rng: np.random.Generator, low: int, high: int) -> int:
    return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))
