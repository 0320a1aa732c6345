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
    """A key lies in slot j and a query stands at `slot`. Their positions are pj and p."""

    shape: tuple
    slot: np.ndarray
    positions: np.ndarray
    selected: bool = False  # Then `slot` is the position already.

    b = property(lambda self: along(B, np.arange(self.shape[B])))
    h = property(lambda self: along(H, np.arange(self.shape[H])))
    i = property(lambda self: along(Q, np.arange(self.shape[Q])))
    j = property(lambda self: along(K, np.arange(self.shape[K])))
    pj = property(lambda self: self.look_up(self.positions, self.j, -1))
    is_a_key = property(lambda self: (self.slot >= 0) & (self.slot < self.shape[K]))

    @property
    def p(self):
        moved = self.is_a_key & (not self.selected)
        return np.where(moved, self.look_up(self.positions, self.slot, -1), self.slot)

    def at(self, offset):
        return replace(self, slot=self.i + along(B, offset))

    def look_up(self, rows, index, outside):
        """rows[b, index], or `outside` where the index is out of range."""
        rows = np.atleast_2d(rows)
        width = rows.shape[1]
        rows = np.pad(rows, ((0, 0), (0, 1)), constant_values=outside)
        return rows[self.b % len(rows), np.where((index >= 0) & (index < width), index, width)]


@dataclass(frozen=True)
class Rule:
    visible: Callable
    placers: tuple = ()  # Each moves the tokens of a grid, for the whole expression.
    offset: object = None  # Of an `at` around it all.
    whole: tuple | None = None  # Of a selection: q_len, k_len, queries, keys.

    def _with(self, other, visible):
        return Rule(visible, self.placers + other.placers, None, self.whole or other.whole)

    def __and__(self, other):
        return self._with(other, lambda g: self.visible(g) & other.visible(g))

    def __or__(self, other):
        return self._with(other, lambda g: self.visible(g) | other.visible(g))

    def __invert__(self):
        return replace(self, visible=lambda g: ~self.visible(g))

    def at(self, offset):
        return replace(self, visible=lambda g: self.visible(g.at(offset)), offset=offset)

    def select(self, q_len, k_len, queries=None, keys=None):
        rows, columns = (
            np.arange(n)[slice(None) if chosen is None else chosen]
            for n, chosen in ((q_len, queries), (k_len, keys))
        )

        def place(g):
            whole = self.grid(*g.shape[:2], q_len, k_len)
            positions = np.atleast_2d(whole.positions)[:, columns]
            return Grid(g.shape, whole.p[:, :, rows], positions, selected=True)

        def visible(g):
            return self.dense(*g.shape[:2], q_len, k_len)[:, :, rows][..., columns]

        return Rule(visible, (place,), whole=(q_len, k_len, rows, columns))

    def grid(self, *shape):
        g = Grid(shape, along(Q, np.arange(shape[Q]) + shape[K] - shape[Q]), np.arange(shape[K]))
        for place in self.placers:
            g = place(g)
        return g if self.offset is None else g.at(self.offset)

    def dense(self, *shape):
        return np.broadcast_to(self.visible(self.grid(*shape)), shape).copy()

    def distances(self, *shape):
        """What alibi multiplies."""
        g = self.grid(*shape)
        return np.abs(g.p - g.pj)


def everything():
    return Rule(lambda g: True)


def causal(strict=False):
    return Rule(lambda g: g.pj < g.p if strict else g.pj <= g.p)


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
            return seen & g.look_up(keys, g.slot, False)
        if queries is not False:
            return seen & g.look_up(real_tokens(queries, g.shape[Q]), g.i, False)
        return seen

    return Rule(visible)


def window(left, right=0, *, dilation=1):
    def visible(g):
        steps, rest = np.divmod(g.pj - g.p, dilation)
        return (rest == 0) & (-left <= steps) & (steps <= right)

    return Rule(visible)


def neighborhood(shape, size, *, dilation=1, causal=False):
    axes = np.broadcast_arrays(np.atleast_1d(shape), size, dilation, causal)
    tokens = np.prod(shape)

    def near(n, size, dilation, causal):
        """[n, n]: each coordinate's choice from the list of those like it."""
        table = np.zeros((n, n), bool)
        for x in range(n):
            alike = list(range(x % dilation, n, dilation))
            rank = alike.index(x)
            start = rank - size + 1 if causal else min(max(rank - size // 2, 0), len(alike) - size)
            table[x, alike[max(start, 0) : start + size]] = True
        return table

    def visible(g):
        seen = (g.p >= 0) & (g.p < tokens)
        own, other = (np.unravel_index(x.clip(0, tokens - 1), axes[0]) for x in (g.p, g.pj))
        for x, y, *axis in zip(own, other, *axes, strict=True):
            seen = seen & near(*axis)[x, y]
        return seen

    return Rule(visible)


def chunks(size):
    return Rule(lambda g: g.pj // size == g.p // size)


def prefix(lengths):
    return Rule(lambda g: g.pj < along(B, lengths))


def _ids(lengths):
    ends = np.cumsum(np.atleast_2d(lengths), axis=1)[:, None]
    ended = np.arange(ends.max(initial=0))[:, None] >= ends
    return np.where(ended.all(axis=2), -1, ended.sum(axis=2))


def _packed_apart(lengths, lengths_q):
    own = lambda g: g.look_up(_ids(lengths_q), g.i, -1)  # noqa: E731

    def place(g):
        key_end, query_end = (
            g.look_up(np.cumsum(counts, axis=-1), own(g), g.shape[axis])
            for counts, axis in ((lengths, K), (lengths_q, Q))
        )
        return replace(g, slot=key_end - (query_end - g.i))

    return Rule(lambda g: (own(g) >= 0) & (own(g) == g.look_up(_ids(lengths), g.j, -1)), (place,))


def documents(
    ids=None, *, lengths=None, cu_seqlens=None, position_ids=None, lengths_q=None, cu_seqlens_q=None
):
    if cu_seqlens is not None:
        lengths = np.diff(cu_seqlens)
    if cu_seqlens_q is not None:
        lengths_q = np.diff(cu_seqlens_q)
    if lengths_q is not None:
        return _packed_apart(lengths, lengths_q)
    if lengths is not None:
        ids = _ids(lengths)
    if position_ids is not None:
        ids = np.cumsum(np.diff(position_ids, prepend=-2) != 1, axis=-1)

    def visible(g):
        own = g.look_up(ids, g.slot, -1)
        return (own >= 0) & (own == g.look_up(ids, g.j, -1))

    return Rule(visible)


def tree(parents):
    def place(g):
        rows = np.atleast_2d(parents)
        accepted = g.shape[K] - rows.shape[1]
        positions = np.tile(np.arange(g.shape[K]), (len(rows), 1))
        for (b, n), parent in np.ndenumerate(rows):
            positions[b, accepted + n] = (
                accepted if parent < 0 else positions[b, accepted + parent] + 1
            )
        return replace(g, positions=positions)

    def visible(g):
        accepted = g.shape[K] - np.shape(parents)[-1]
        seen = (g.j < accepted) & (g.j <= g.slot)
        draft = g.slot - accepted
        while (draft >= 0).any():
            seen = seen | ((draft >= 0) & (g.j == accepted + draft))
            draft = g.look_up(parents, draft, -1)
        return seen & g.is_a_key

    return Rule(visible, (place,))


def blocks(layout, size):
    def visible(g):
        row = np.where(g.is_a_key, g.p, 0) // size
        return (np.asarray(layout)[row, g.pj // size] != 0) & g.is_a_key

    return Rule(visible)


def per_head(masks):
    def visible(g):
        heads = [np.broadcast_to(mask.visible(g), g.shape)[:, h] for h, mask in enumerate(masks)]
        return np.stack(heads, axis=H)

    return Rule(visible, sum((mask.placers for mask in masks), ()))


def from_dense(array):
    array = np.asarray(array) != 0
    return Rule(lambda g: array[:, None] if array.ndim == 3 else array)


def from_additive(array):
    return from_dense(np.asarray(array) == 0)


def from_function(f, q_len=None, k_len=None, **sizes):
    if q_len is None:
        return Rule(lambda g: f(g.b, g.h, g.p, g.pj))
    return Rule(lambda g: f(g.b, g.h, g.i + k_len - q_len, g.j))
