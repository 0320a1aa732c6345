"""Every mask as a predicate on indices. It mirrors maskfuse's constructors, and never calls it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

B, H, Q, K = range(4)


def along(axis, values):
    """The values laid along one axis of [B, H, Q, K]."""
    return np.reshape(values, [-1 if a == axis else 1 for a in range(4)])


@dataclass(frozen=True)
class Grid:
    shape: tuple
    offset: object

    b = property(lambda self: along(B, np.arange(self.shape[B])))
    h = property(lambda self: along(H, np.arange(self.shape[H])))
    i = property(lambda self: along(Q, np.arange(self.shape[Q])))
    j = property(lambda self: along(K, np.arange(self.shape[K])))
    p = property(lambda self: self.i + along(B, self.offset))
    p_is_a_key = property(lambda self: (self.p >= 0) & (self.p < self.shape[K]))

    def look_up(self, rows, index, outside):
        """rows[b, index], or `outside` where the index is out of range."""
        rows = np.atleast_2d(rows)
        width = rows.shape[1]
        rows = np.pad(rows, ((0, 0), (0, 1)), constant_values=outside)
        return rows[self.b % len(rows), np.where((index >= 0) & (index < width), index, width)]


@dataclass(frozen=True)
class Rule:
    visible: Callable

    def __and__(self, other):
        return Rule(lambda g: self.visible(g) & other.visible(g))

    def __or__(self, other):
        return Rule(lambda g: self.visible(g) | other.visible(g))

    def __invert__(self):
        return Rule(lambda g: ~self.visible(g))

    def at(self, offset):
        return Rule(lambda g: self.visible(replace(g, offset=offset)))

    def dense(self, batch, heads, q_len, k_len):
        shape = (batch, heads, q_len, k_len)
        return np.broadcast_to(self.visible(Grid(shape, k_len - q_len)), shape).copy()


def causal(strict=False):
    return Rule(lambda g: g.j < g.p if strict else g.j <= g.p)


def subsequent_mask(size):
    return causal()


def padding_mask(tokens, pad_id=0):
    return padding(keep=np.asarray(tokens) != pad_id)


def padding(lengths=None, *, keep=None, side="right", queries=False):
    def real_tokens(lengths_or_keep, total):
        given = np.asarray(lengths_or_keep)
        if given.ndim == 2:
            return given != 0
        real = np.arange(total) < given.reshape(-1, 1)
        return real[:, ::-1] if side == "left" else real

    def visible(g):
        keys = real_tokens(lengths if keep is None else keep, g.shape[K])
        seen = g.look_up(keys, g.j, False)
        if queries is True:
            return seen & g.look_up(keys, g.p, False)
        if queries is not False:
            return seen & g.look_up(real_tokens(queries, g.shape[Q]), g.i, False)
        return seen

    return Rule(visible)


def window(left, right=0):
    return Rule(lambda g: (g.p - left <= g.j) & (g.j <= g.p + right))


def chunks(size):
    return Rule(lambda g: g.j // size == g.p // size)


def prefix(lengths):
    return Rule(lambda g: g.j < along(B, lengths))


def documents(ids=None, *, lengths=None, cu_seqlens=None, position_ids=None):
    if cu_seqlens is not None:
        lengths = np.diff(cu_seqlens)
    if lengths is not None:
        ends = np.cumsum(np.atleast_2d(lengths), axis=1)[:, None]
        ended = np.arange(ends.max(initial=0))[:, None] >= ends
        ids = np.where(ended.all(axis=2), -1, ended.sum(axis=2))
    if position_ids is not None:
        ids = np.cumsum(np.diff(position_ids, prepend=-2) != 1, axis=-1)

    def visible(g):
        own = g.look_up(ids, g.p, -1)
        return (own >= 0) & (own == g.look_up(ids, g.j, -1))

    return Rule(visible)


def tree(parents):
    def visible(g):
        accepted = g.shape[K] - np.shape(parents)[-1]
        seen = (g.j < accepted) & (g.j <= g.p)
        draft = g.p - accepted
        while (draft >= 0).any():
            seen = seen | ((draft >= 0) & (g.j == accepted + draft))
            draft = g.look_up(parents, draft, -1)
        return seen & g.p_is_a_key

    return Rule(visible)


def blocks(layout, size):
    def visible(g):
        row = np.where(g.p_is_a_key, g.p, 0) // size
        return (np.asarray(layout)[row, g.j // size] != 0) & g.p_is_a_key

    return Rule(visible)


def per_head(masks):
    def visible(g):
        heads = [np.broadcast_to(mask.visible(g), g.shape)[:, h] for h, mask in enumerate(masks)]
        return np.stack(heads, axis=H)

    return Rule(visible)


def from_dense(array):
    array = np.asarray(array) != 0
    return Rule(lambda g: array[:, None] if array.ndim == 3 else array)


def from_additive(array):
    return from_dense(np.asarray(array) == 0)


def from_function(f):
    return Rule(lambda g: f(g.b, g.h, g.p, g.j))
