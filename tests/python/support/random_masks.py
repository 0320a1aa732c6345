"""Seeded mask expressions, each of which can be built with maskfuse or with the oracle."""

import operator
from dataclasses import dataclass, field

import numpy as np

ALL_SAMPLES = slice(None)
OPERATORS = {
    "&": operator.and_,
    "|": operator.or_,
    "~": operator.invert,
    "at": lambda mask, offset: mask.at(offset),
    "select": lambda mask, *arguments: mask.select(*arguments),
}


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


@dataclass(frozen=True)
class PerSample:
    """An argument whose first axis is the batch, or 1."""

    array: np.ndarray


@dataclass(frozen=True)
class Expression:
    name: str
    args: tuple = ()
    kwargs: dict = field(default_factory=dict)

    def build(self, library, samples=ALL_SAMPLES):
        """The mask of those samples, from `maskfuse` or `mask_oracle`."""

        def value(argument):
            if isinstance(argument, Expression):
                return argument.build(library, samples)
            if isinstance(argument, PerSample):
                return argument.array[samples if len(argument.array) > 1 else ALL_SAMPLES]
            if isinstance(argument, list):
                return [value(item) for item in argument]
            if callable(argument):
                return lambda b, h, p, j: argument(b + (samples.start or 0), h, p, j)
            return argument

        constructor = OPERATORS.get(self.name) or getattr(library, self.name)
        return constructor(*map(value, self.args), **{k: value(v) for k, v in self.kwargs.items()})

    def packs_queries(self):
        parts = [x for arg in self.args for x in (arg if isinstance(arg, list) else [arg])]
        return any(name.endswith("_q") for name in self.kwargs) or any(
            isinstance(part, Expression) and part.packs_queries() for part in parts
        )


def call(name, *args, **kwargs):
    return Expression(name, args, kwargs)


class MaskMaker:
    """Draws expressions that fit one shape."""

    KINDS = (
        *("causal", "subsequent_mask", "padding_mask", "padding", "keep", "window", "chunks"),
        *("prefix", "documents", "tree", "blocks", "from_dense", "from_additive", "from_function"),
        *("dilated", "neighborhood", "packed_queries", "sized_function"),
    )

    def __init__(self, rng, batch, heads, q_len, k_len, *, inner_offsets=True):
        self.rng = rng
        self.batch, self.heads, self.q_len, self.k_len = batch, heads, q_len, k_len
        self.inner_offsets = inner_offsets
        self.may_pad_right = False
        self.placers = {}  # An expression has one tree and one packing, wherever they appear.

    def whole(self, depth=3, kind=None):
        """An expression whose queries stand at known positions."""
        if kind == "select" or (not kind and self.rng.random() < 0.15):
            return self.selection(depth)
        return self._placed(getattr(self, kind)() if kind else self.expression(depth))

    def _placed(self, mask):
        needs_offset = self.may_pad_right and self.q_len != self.k_len
        if (needs_offset or self.rng.random() < 0.15) and not mask.packs_queries():
            return call("at", mask, self.offsets())
        return mask

    def selection(self, depth):
        """A part of a larger mask, and perhaps a rule on the positions that it keeps."""
        lengths = [n + pick(self.rng, 0, 5, 64, n) for n in (self.q_len, self.k_len)]
        maker = MaskMaker(self.rng, self.batch, self.heads, *lengths, inner_offsets=False)
        whole = maker._placed(maker.expression(depth - 1))
        chosen = map(self._chosen, (self.q_len, self.k_len), lengths)
        part = call("select", whole, *lengths, *chosen)
        beside = pick(self.rng, None, None, self.causal, self.dilated, self.chunks, self.prefix)
        return call(pick(self.rng, "&", "|"), part, beside()) if beside else part

    def _chosen(self, count, total):
        start = int(self.rng.integers(total - count + 1))
        shuffled = self.rng.permutation(total)[:count]
        return pick(
            self.rng,
            None if count == total else slice(total - count, None),
            slice(start, start + count),
            slice(0, count * (total // count), total // count),
            np.roll(np.arange(total), total // 2)[:count],
            np.sort(shuffled),
            shuffled,
            self.rng.integers(-total, total, count),
        )

    def expression(self, depth):
        form = pick(self.rng, "leaf", "leaf", "&", "&", "&", "|", "|", "~", "at", "per_head")
        if depth == 0 or form == "leaf":
            return getattr(self, pick(self.rng, *self.KINDS))()
        if form in ("&", "|"):
            return call(form, self.expression(depth - 1), self.expression(depth - 1))
        if form == "per_head":
            return call(form, [self.expression(min(depth - 1, 1)) for _ in range(self.heads)])
        if form == "at" and self.inner_offsets:
            inner = self.expression(depth - 1)
            return inner if inner.packs_queries() else call(form, inner, self.offsets())
        return call("~", self.expression(depth - 1))

    def samples(self):
        return pick(self.rng, 1, self.batch, self.batch)

    def size(self):
        return pick(self.rng, 1, 3, 16, 63, 64, 128, int(self.rng.integers(1, self.k_len + 2)))

    def offsets(self):
        spread = pick(self.rng, 0, 3, self.q_len, self.k_len)
        shifts = self.rng.integers(-spread, spread // 2 + 1, self.samples())
        return PerSample(self.k_len - self.q_len + shifts)

    def lengths(self, total):
        """Mostly anywhere, and sometimes nothing or everything."""
        margin = total // 8 + 1
        return PerSample(self.rng.integers(-margin, total + margin, self.samples()).clip(0, total))

    def flags(self, *shape):
        """Single holes, or runs of them, at any density."""
        run = pick(self.rng, 1, 1, 7, 100)
        coarse = self.rng.random((*shape[:-1], shape[-1] // run + 1))
        return coarse.repeat(run, -1)[..., : shape[-1]] < pick(self.rng, 0.02, 0.5, 0.5, 0.9, 0.99)

    def causal(self):
        return call("causal", strict=pick(self.rng, False, False, True))

    def subsequent_mask(self):
        return call("subsequent_mask", self.k_len) if self.q_len == self.k_len else self.causal()

    def padding_mask(self):
        self.may_pad_right = True
        pad_id = pick(self.rng, 0, 1)
        tokens = np.where(self.flags(self.samples(), self.k_len), 1 - pad_id, pad_id)
        return call("padding_mask", PerSample(tokens), pad_id)

    def padding(self):
        return self._padding(lengths=self.lengths(self.k_len))

    def keep(self):
        keep = self.flags(self.samples(), self.k_len).astype(pick(self.rng, bool, np.int64))
        return self._padding(keep=PerSample(keep))

    def _padding(self, **keys):
        side = pick(self.rng, "left", "right")
        self.may_pad_right |= side == "right"
        own = self.lengths(self.q_len), PerSample(self.flags(self.samples(), self.q_len))
        return call("padding", **keys, side=side, queries=pick(self.rng, False, False, True, *own))

    def window(self):
        return call("window", self.size() - 1, pick(self.rng, 0, self.size()))

    def dilated(self):
        left, right = pick(self.rng, 1, 3, 20, 10**6), pick(self.rng, 0, 0, 7)
        return call("window", left, right, dilation=pick(self.rng, 2, 3, 64, 65, self.size()))

    def neighborhood(self):
        shape = [self.k_len]
        for _ in range(pick(self.rng, 0, 1, 1, 2, 2)):
            length = pick(self.rng, *(n for n in range(1, shape[0] + 1) if shape[0] % n == 0))
            shape[:1] = shape[0] // length, length
        dilation = [min(pick(self.rng, 1, 1, 2, 3), n) for n in shape]
        size = [
            min(pick(self.rng, 1, 2, 5, 13), n // d) for n, d in zip(shape, dilation, strict=True)
        ]
        causal = [bool(self.rng.random() < 0.25) for _ in shape]
        return call("neighborhood", shape, size, dilation=dilation, causal=causal)

    def packed_queries(self):
        count = pick(self.rng, 1, 4, 30)
        keys, queries = (
            np.pad(np.sort(self.rng.integers(0, n + 1, (self.samples(), count))), ((0, 0), (1, 0)))
            for n in (self.k_len, self.q_len)
        )
        forms = (
            {"cu_seqlens": PerSample(keys), "cu_seqlens_q": PerSample(queries)},
            {"lengths": PerSample(np.diff(keys)), "lengths_q": PerSample(np.diff(queries))},
        )
        return self.placers.setdefault("packing", call("documents", **pick(self.rng, *forms)))

    def chunks(self):
        return call("chunks", self.size())

    def prefix(self):
        return call("prefix", self.lengths(self.k_len))

    def documents(self):
        rows = self.samples()
        cuts = np.sort(self.rng.integers(0, self.k_len + 1, (rows, pick(self.rng, 1, 4, 30))))
        cu_seqlens = np.pad(cuts, ((0, 0), (1, 0)))
        token = np.arange(self.k_len)
        packed = (token[:, None] >= cuts[:, None]).sum(axis=2)
        forms = (
            ("ids", packed - 1),
            ("ids", self.rng.integers(-1, 3, (rows, self.k_len))),
            ("lengths", np.diff(cu_seqlens)),
            ("cu_seqlens", cu_seqlens),
            ("position_ids", token - np.take_along_axis(cu_seqlens, packed, axis=1)),
        )
        name, array = pick(self.rng, *forms)
        return call("documents", **{name: PerSample(array)})

    def tree(self):
        drafts = np.arange(min(self.k_len, pick(self.rng, 1, 9, 70, 150)))
        anywhere = self.rng.integers(-1, drafts, (self.samples(), len(drafts)))
        chained = self.rng.random(anywhere.shape) < 0.5
        parents = PerSample(np.where(chained, drafts - 1, anywhere))
        return self.placers.setdefault("tree", call("tree", parents))

    def blocks(self):
        size = max(self.size(), self.k_len // 256)
        count = -(-self.k_len // size)
        return call("blocks", self.flags(count, count), size)

    def _array(self):
        q_len, k_len = self.q_len, self.k_len
        square = pick(self.rng, (q_len, k_len), (q_len, k_len), (1, k_len), (q_len, 1))
        return self.flags(
            *pick(self.rng, (), (self.samples(),), (self.samples(), self.heads)), *square
        )

    def from_dense(self):
        array = self._array().astype(pick(self.rng, bool, bool, np.uint8, np.int32, np.float32))
        return call("from_dense", array if array.ndim == 2 else PerSample(array))

    def from_additive(self):
        dtype = pick(self.rng, np.float16, np.float32, np.float64)
        fill = pick(self.rng, -1e4, np.finfo(dtype).min, -np.inf)
        array = np.where(self._array(), 0, fill).astype(dtype)
        return call("from_additive", array if array.ndim == 2 else PerSample(array))

    def from_function(self):
        n = self.size() + 1
        functions = (
            lambda b, h, p, j: (p - j) % n == 0,
            lambda b, h, p, j: abs(p - j) < n * (h + 1),
            lambda b, h, p, j: (j // n + b + p) % 3 != 0,
        )
        return call("from_function", pick(self.rng, *functions))

    def sized_function(self):
        n = self.size()
        function = lambda b, h, p, j: (p + h * j) % (n + 2) < n  # noqa: E731
        return call("from_function", function, self.q_len, self.k_len, heads=self.heads)
