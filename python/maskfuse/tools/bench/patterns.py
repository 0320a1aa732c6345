"""Seeded masks, each said twice: as maskfuse's expression, and as the predicate that peers need.

The predicates use no maskfuse code, so a peer that agrees with maskfuse also checks its mask.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import maskfuse as mf

Predicate = Callable[[Any, Any, Any, Any], Any]  # Of index arrays b, h, p and j.

_DOCUMENTS = 12


@dataclass(frozen=True)
class Pattern:
    build: Callable[[], mf.Mask]
    visible: Predicate

    def __and__(self, other: "Pattern") -> "Pattern":
        left, right = self.visible, other.visible
        return Pattern(
            lambda: self.build() & other.build(),
            lambda b, h, p, j: left(b, h, p, j) & right(b, h, p, j),
        )

    def __or__(self, other: "Pattern") -> "Pattern":
        left, right = self.visible, other.visible
        return Pattern(
            lambda: self.build() | other.build(),
            lambda b, h, p, j: left(b, h, p, j) | right(b, h, p, j),
        )


@dataclass(frozen=True)
class Draw:
    """What a pattern is drawn for."""

    rng: np.random.Generator
    batch: int
    heads: int
    queries: int
    keys: int
    put: Callable[[NDArray[Any]], Any]  # Moves a predicate's table to where the peers compute.

    def lengths(self) -> NDArray[np.int64]:
        """Log-normal about 0.4 of the keys, with one sample of full length."""
        lengths = self.rng.lognormal(np.log(0.4 * self.keys), 0.6, self.batch)
        lengths[self.rng.integers(self.batch)] = self.keys
        return np.clip(lengths, 1, self.keys).astype(np.int64)


def causal() -> Pattern:
    return Pattern(mf.causal, lambda b, h, p, j: j <= p)


def window(left: int, right: int = 0) -> Pattern:
    return Pattern(
        partial(mf.window, left, right), lambda b, h, p, j: (j >= p - left) & (j <= p + right)
    )


def prefix(length: int) -> Pattern:
    return Pattern(partial(mf.prefix, [length]), lambda b, h, p, j: j < length)


def padding(d: Draw, side: Literal["right", "left"] = "right", rows_too: bool = False) -> Pattern:
    lengths = d.lengths()
    edge = d.put(lengths if side == "right" else d.keys - lengths)

    def real(b: Any, position: Any) -> Any:
        return position < edge[b] if side == "right" else position >= edge[b]

    return Pattern(
        partial(mf.padding, lengths, side=side, queries=rows_too),
        lambda b, h, p, j: real(b, j) & real(b, p) if rows_too else real(b, j),
    )


def documents(d: Draw) -> Pattern:
    cuts = d.rng.integers(0, d.keys, (d.batch, _DOCUMENTS - 1, 1))
    ids = (cuts <= np.arange(d.keys)).sum(axis=1)
    table = d.put(ids)
    return Pattern(partial(mf.documents, ids), lambda b, h, p, j: table[b, p] == table[b, j])


def padding_mask(d: Draw) -> Pattern:
    tokens = d.rng.integers(1, 1000, (d.batch, d.keys)) * (np.arange(d.keys) < d.lengths()[:, None])
    table = d.put(tokens)
    return Pattern(partial(mf.padding_mask, tokens), lambda b, h, p, j: table[b, j] != 0)


def holes(d: Draw) -> Pattern:
    keep = d.rng.random((d.batch, d.keys)) < 0.8
    table = d.put(keep)
    return Pattern(lambda: mf.padding(keep=keep, side="left"), lambda b, h, p, j: table[b, j])


def chunks(size: int) -> Pattern:
    return Pattern(partial(mf.chunks, size), lambda b, h, p, j: p // size == j // size)


def tree(d: Draw) -> Pattern:
    drafts = min(d.queries, 16)
    parents = d.rng.integers(-1, np.arange(drafts))
    sees = np.tri(d.queries, d.keys, d.keys - d.queries, dtype=bool)
    sees[-drafts:, -drafts:] = np.eye(drafts, dtype=bool)
    for draft, parent in enumerate(parents):
        if parent >= 0:
            sees[draft - drafts] |= sees[parent - drafts]
    return _tabulated(d, partial(mf.tree, parents), sees)


def blocks(d: Draw) -> Pattern:
    size = int(d.rng.choice([16, 32, 48, 64]))
    count = -(-d.keys // size)
    layout = (d.rng.random((count, count)) < 0.25) | np.eye(count, dtype=bool)
    return _by_blocks(d, layout, size)


def windows_per_head(d: Draw) -> Pattern:
    widths = d.rng.integers(0, d.keys // 4 + 1, d.heads)
    table = d.put(widths)
    return Pattern(
        lambda: mf.per_head(map(mf.window, widths)),
        lambda b, h, p, j: (j <= p) & (j >= p - table[h]),
    )


def random_pairs(d: Draw, additive: bool = False) -> Pattern:
    sees = d.rng.integers(2, size=(d.queries, d.keys), dtype=bool)
    if additive:
        fills = np.where(sees, np.float32(0), np.float32(-1e9))
        return _tabulated(d, partial(mf.from_additive, fills), sees)
    return _tabulated(d, partial(mf.from_dense, sees), sees)


def function(d: Draw) -> Pattern:
    def visible(b: Any, h: Any, p: Any, j: Any) -> Any:
        return (j <= p) & ((p - j) % 4 == 0)

    return Pattern(partial(mf.from_function, visible, d.queries, d.keys), visible)


def dilated_window(keys: int, dilation: int) -> Pattern:
    return Pattern(
        partial(mf.window, keys - 1, dilation=dilation),
        lambda b, h, p, j: (j <= p) & (p - j < keys * dilation) & ((p - j) % dilation == 0),
    )


def neighborhood(shape: tuple[int, ...], size: tuple[int, ...]) -> Pattern:
    def visible(b: Any, h: Any, p: Any, j: Any) -> Any:
        near: Any = True
        for length, width in zip(reversed(shape), reversed(size), strict=True):
            first = (p % length - width // 2).clip(0, length - width)
            near = near & (j % length >= first) & (j % length < first + width)
            p, j = p // length, j // length
        return near

    return Pattern(partial(mf.neighborhood, shape, size), visible)


def clusters(d: Draw, count: int = 16) -> Pattern:
    """Each token sees those of its own cluster, which are scattered over the row."""
    ids = d.rng.integers(count, size=d.keys)
    table = d.put(ids)
    return Pattern(partial(mf.documents, ids[None]), lambda b, h, p, j: table[p] == table[j])


def answers(d: Draw, count: int = 8) -> Pattern:
    """A prompt of a quarter of the tokens, then answers that see it and not each other."""
    prompt = d.keys // 4
    ids = np.maximum(np.arange(d.keys) - prompt, 0) * count // (d.keys - prompt)
    table = d.put(ids)
    apart = Pattern(partial(mf.documents, ids[None]), lambda b, h, p, j: table[p] == table[j])
    return causal() & (apart | prefix(prompt))


def block_diffusion(d: Draw, size: int = 32) -> Pattern:
    """A noised text, then the clean one. A noised block sees itself and earlier clean ones."""
    count = d.keys // (2 * size)
    same, earlier = np.eye(count, dtype=bool), np.tri(count, k=-1, dtype=bool)
    return _by_blocks(d, np.block([[same, earlier], [np.zeros_like(same), same | earlier]]), size)


def _by_blocks(d: Draw, layout: NDArray[np.bool_], size: int) -> Pattern:
    table = d.put(layout)
    return Pattern(partial(mf.blocks, layout, size), lambda b, h, p, j: table[p // size, j // size])


def _tabulated(d: Draw, build: Callable[[], mf.Mask], sees: NDArray[np.bool_]) -> Pattern:
    table, offset = d.put(sees), d.keys - d.queries
    return Pattern(build, lambda b, h, p, j: table[p - offset, j])


KINDS: dict[str, Callable[[Draw], Pattern | None]] = {
    "none": lambda d: None,
    "causal": lambda d: causal(),
    "padding": padding,
    "padding, rows too": lambda d: padding(d, rows_too=True),
    "left padding": lambda d: padding(d, "left"),
    "causal & padding": lambda d: causal() & padding(d),
    "causal & padding, rows too": lambda d: causal() & padding(d, rows_too=True),
    "causal & left padding": lambda d: causal() & padding(d, "left"),
    "causal window": lambda d: window(max(d.keys // 16 - 1, 0)),
    "causal & documents": lambda d: causal() & documents(d),
    "causal | prefix": lambda d: causal() | prefix(d.keys // 2),
    "subsequent & padding_mask": lambda d: (
        Pattern(partial(mf.subsequent_mask, d.keys), causal().visible) & padding_mask(d)
    ),
    "causal & keep with holes": lambda d: causal() & holes(d),
    "two-sided window": lambda d: window(d.keys // 16, d.keys // 16),
    "window | sink tokens": lambda d: causal() & (window(d.keys // 16) | prefix(min(4, d.keys))),
    "causal & chunks": lambda d: causal() & chunks(d.keys // 7 + 1),
    "~causal": lambda d: Pattern(lambda: ~mf.causal(strict=True), lambda b, h, p, j: j >= p),
    "documents": documents,
    "tree": tree,
    "blocks": blocks,
    "per_head": windows_per_head,
    "from_dense": random_pairs,
    "from_additive": lambda d: random_pairs(d, additive=True),
    "from_function": function,
}

# Kinds that suit only some lengths, so the sweep does not draw them.
GRID_KINDS: dict[str, Callable[[Draw], Pattern | None]] = {
    "13 × 13 of a square": lambda d: neighborhood((math.isqrt(d.keys),) * 2, (13, 13)),
    "5 × 9 × 9 of frames of 24 × 24": lambda d: neighborhood((d.keys // 576, 24, 24), (5, 9, 9)),
    "128 keys, 8 apart": lambda d: dilated_window(128, 8),
    "16 scattered clusters": clusters,
    "answers to a prompt": answers,
    "block diffusion": block_diffusion,
}
