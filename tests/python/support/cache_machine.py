"""A seeded run of every operation on a cache, beside plain lists of each sample's tokens."""

import numpy as np
import pytest

import maskfuse as mf

HEADS, KV_HEADS, PAGE = 4, 2, 16
SIZES = [(8, 8), (4, 3)]  # Each layer's D and Dv.

MASKS = {
    "no mask": (None, lambda p, j: True),
    "sinks and window": (mf.window(20) | mf.prefix([3]), lambda p, j: (j >= p - 20) | (j < 3)),
    "chunks": (mf.chunks(24), lambda p, j: j // 24 == p // 24),
}


def formula(q, k, v, visible):
    """In float64, for one sample."""
    k, v = (np.repeat(x, HEADS // KV_HEADS, 0).astype(np.float64) for x in (k, v))
    scores = np.where(visible, q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2]), -np.inf)
    weights = np.exp(scores - scores.max(2, keepdims=True))
    return weights @ v / weights.sum(2, keepdims=True)


def drafted(length, parents):
    """Each token's position, and which tokens each draft descends from."""
    first = length - len(parents)
    positions, lines = np.arange(length), np.zeros((len(parents), length), bool)
    for n, parent in enumerate(parents):
        lines[n] = lines[parent] if parent >= 0 else np.arange(length) < first
        lines[n, first + n] = True
        positions[first + n] = lines[n].sum() - 1
    return positions, lines


class Machine:
    """`make` gives a cache of NumPy arrays, `twin` a stored and restored one, and `attention` is
    the call on one sample whose bits the cache must give."""

    def __init__(self, seed, mask, make, twin, attention):
        self.rng = np.random.default_rng(seed)
        self.mask, self.shows = MASKS[mask]
        self.cache = make(mask=self.mask, layers=len(SIZES), page_size=PAGE)
        self.twin, self.attention = twin, attention
        self.samples = []  # For each, a (k, v) for each layer.
        self.floors = []  # How far back each may go under the mask.
        self.newest = []  # The real rows of the last append.
        self.add(2)
        self.append()

    def run(self, steps):
        operations = [self.append] * 4 + [self.add, self.reorder, self.truncate, self.accept]
        operations += [self.store, self.reserve, self.poison, self.abandon_a_step, self.fail]
        for _ in range(steps):
            self.rng.choice(operations)() if self.samples else self.add()
            self.check()
        self.cache.reorder([])
        assert self.cache.nbytes == 0

    @property
    def lengths(self):
        return [layers[0][0].shape[1] for layers in self.samples]

    def check(self):
        assert self.cache.lengths == self.lengths
        for layer in range(len(SIZES)):
            held = self.cache.read(layer)
            for b, length in enumerate(self.lengths):
                slots = np.arange(length)
                needed = np.broadcast_to(self.shows(self.floors[b], slots), length)
                needed = needed | (slots >= self.floors[b])
                for got, own in zip(held, self.samples[b][layer], strict=True):
                    np.testing.assert_array_equal(got[b][:, slots[needed]], own[:, needed])
                    assert not got[b, :, length:].any()

    def random(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def add(self, count=None):
        count = count or int(self.rng.integers(len(self.samples) < 5, 2))
        self.cache.add(count)
        nothing = [[self.random(KV_HEADS, 0, size) for size in sizes] for sizes in SIZES]
        self.samples += [nothing] * count
        self.floors += [0] * count
        self.newest += [range(0)] * count

    def append(self):
        rng, batch = self.rng, len(self.samples)
        style = rng.choice(["whole", "right", "left", "packed"])
        width = int(rng.choice([1, 1, 3, 6, 37]))
        counts = [width] * batch if style == "whole" else rng.integers(0, width + 1, batch).tolist()
        self.newest = [range(width - n, width) if style == "left" else range(n) for n in counts]
        parents = rng.integers(-1, np.arange(width), (batch, width))
        if is_chain := rng.random() < 0.6:
            parents[:] = np.arange(width) - 1
        tree = None if is_chain else mf.tree(parents)
        self.floors = [
            length if n else floor
            for n, length, floor in zip(counts, self.lengths, self.floors, strict=True)
        ]
        self.samples = [list(layers) for layers in self.samples]

        how = {"packed": True} if style == "packed" else {"side": style.replace("whole", "right")}
        for layer in rng.permutation(len(SIZES)).tolist():
            size, value_size = SIZES[layer]
            shapes = (HEADS, size), (KV_HEADS, size), (KV_HEADS, value_size)
            own = [[self.random(heads, n, d) for n in counts] for heads, d in shapes]
            q, k, v = (self.joined(parts, width, style) for parts in own)
            self.cache.append(k, v, None if style == "whole" else counts, layer=layer, **how)
            results = self.cache.attend(q, tree, layer=layer, return_lse=True)
            for b, rows in enumerate(self.newest):
                pairs = zip(self.samples[b][layer], own[1:], strict=True)
                self.samples[b][layer] = [np.concatenate([x, new[b]], 1) for x, new in pairs]
                start = sum(counts[:b])
                where = (0, slice(None), slice(start, start + len(rows)))
                where = where if style == "packed" else (b, slice(None), rows)
                got = [x[where[0]][where[1:]] for x in results]
                drafts = np.maximum(parents[b, rows] - rows.start, -1)
                if rows:
                    same_call = style == "packed" or len(rows) == width
                    self.judge(own[0][b], self.samples[b][layer], drafts, is_chain, got, same_call)

    def joined(self, parts, width, style):
        if style == "packed":
            return np.concatenate(parts, 1)[None]
        padded = np.full((len(parts), len(parts[0]), width, parts[0].shape[2]), np.nan, np.float32)
        for sample, part, rows in zip(padded, parts, self.newest, strict=True):
            sample[:, rows] = part
        return padded

    def judge(self, q, tokens, drafts, is_chain, got, same_call):
        positions, lines = drafted(tokens[0].shape[1], drafts)
        visible = lines & self.shows(positions[-len(drafts) :, None], positions)
        np.testing.assert_allclose(got[0], formula(q, *tokens, visible), atol=2e-5)
        if not same_call:
            return
        rule = mf.causal() if self.mask is None else mf.causal() & self.mask
        rule = rule if is_chain else rule & mf.tree(drafts)
        alone = self.attention(q[None], *(x[None] for x in tokens), rule, return_lse=True)
        for ours, expected in zip(got, alone, strict=True):
            np.testing.assert_array_equal(ours, expected[0])

    def reorder(self, order=None):
        if order is None:
            order = self.rng.integers(len(self.samples), size=self.rng.integers(6)).tolist()
        self.cache.reorder(order)
        self.samples, self.floors, self.newest = (
            [items[b] for b in order] for items in (self.samples, self.floors, self.newest)
        )

    def keep(self, slots):
        self.samples = [
            [[x[:, kept] for x in pair] for pair in layers]
            for layers, kept in zip(self.samples, slots, strict=True)
        ]
        self.floors = list(map(min, self.floors, self.lengths))
        self.newest = [range(0)] * len(slots)

    def truncate(self):
        floors = self.floors if self.mask is not None else np.array(self.lengths) // 2
        kept = self.rng.integers(floors, np.add(self.lengths, 1))
        kept *= self.rng.random(len(kept)) > 0.1
        self.cache.truncate(kept)
        self.keep([slice(n) for n in kept])

    def accept(self):
        chosen = [[row for row in rows if self.rng.random() < 0.7] for rows in self.newest]
        self.cache.accept(chosen)
        self.keep(
            [
                [*range(length - len(rows)), *(length - rows.stop + row for row in own)]
                for length, rows, own in zip(self.lengths, self.newest, chosen, strict=True)
            ]
        )

    def store(self):
        before = self.cache.nbytes
        self.cache = self.twin(self.cache)
        assert self.cache.nbytes <= before

    def reserve(self):
        self.cache.reserve(int(self.rng.integers(40)))
        self.floors = [
            length - len(rows) if rows else floor
            for length, rows, floor in zip(self.lengths, self.newest, self.floors, strict=True)
        ]

    def append_nan(self, counts, layers):
        for layer in layers:
            k, v = (
                np.full((1, KV_HEADS, sum(counts), d), np.nan, np.float32) for d in SIZES[layer]
            )
            self.cache.append(k, v, counts, packed=True, layer=layer)

    def poison(self):
        """Fills the rest of each sample's last page, and the free pages."""
        self.cache.add()
        self.append_nan([PAGE] * len(self.samples) + [30 * PAGE], range(len(SIZES)))
        self.cache.truncate([*self.lengths, 0])
        self.floors = self.lengths
        self.newest = [range(0)] * len(self.samples)
        self.reorder(list(range(len(self.samples))))

    def abandon_a_step(self):
        self.append_nan([5] * len(self.samples), [0])
        with pytest.raises(ValueError, match="layer 1 has not appended"):
            self.cache.reorder([0])
        self.cache.truncate(self.lengths)
        self.floors = self.lengths
        self.newest = [range(0)] * len(self.samples)

    def fail(self):
        """Each is right for every sample but the last."""
        others, before = len(self.samples) - 1, self.cache.nbytes
        k = self.random(others + 1, KV_HEADS, 2, SIZES[0][0])
        for call in (
            lambda: self.cache.append(k, k, [2] * others + [3]),
            lambda: self.cache.reorder([0, 0, others + 1]),
            lambda: self.cache.truncate([0] * others + [self.lengths[-1] + 1]),
            lambda: self.cache.accept([[]] * others + [[99]]),
        ):
            with pytest.raises(ValueError, match=r"^KVCache"):
                call()
        assert self.cache.nbytes == before
