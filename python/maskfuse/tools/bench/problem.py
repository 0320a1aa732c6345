"""A workload made real: its arrays, its mask in each form, and the test of a result."""

import functools
import importlib.util
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

import maskfuse as mf
from maskfuse._extras import require
from maskfuse.tools.bench.device_timing import race_on_device
from maskfuse.tools.bench.patterns import GRID_KINDS, KINDS, Draw
from maskfuse.tools.bench.timing import Call, no_wait, race
from maskfuse.tools.bench.workloads import Workload

T = TypeVar("T")

DROPOUT = 0.1
_TOLERANCE = {"float64": 1e-6, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}


def installed(*packages: str) -> bool:
    return all(importlib.util.find_spec(package) for package in packages)


def needs_torch(workload: Workload) -> bool:
    """Whether NumPy arrays alone cannot hold or run it."""
    return workload.backward or workload.dtype == "bfloat16" or workload.device != "cpu"


def runnable(workload: Workload) -> bool:
    return installed("torch") or not needs_torch(workload)


class Problem:
    """Holds tensors where PyTorch is installed, and NumPy arrays otherwise."""

    def __init__(self, workload: Workload) -> None:
        self.workload = w = workload
        self.xp: Any = require("torch", "bench") if installed("torch") or needs_torch(w) else np
        self._placement = {} if self.xp is np else {"device": w.device}
        self._rng = np.random.default_rng(w.seed)
        draw = Draw(self._rng, w.batch, w.heads, w.queries, w.keys, self.put)
        self.pattern = (KINDS | GRID_KINDS)[w.mask](draw)
        self.q, self.k, self.v = self._inputs()
        self.options = self._options()
        if w.backward:
            self.d_out = self.normal(*self.q.shape)
            for array in (self.q, self.k, self.v):
                array.requires_grad_()

    def put(self, array: Any, dtype: str | None = None) -> Any:
        """The array, where this problem's arrays live."""
        return self.xp.asarray(array, dtype=dtype and getattr(self.xp, dtype), **self._placement)

    def normal(self, *shape: int) -> Any:
        if self.xp is np:
            return self.put(self._rng.standard_normal(shape, np.float32), self.workload.dtype)
        generator = self.xp.Generator(self.workload.device)
        generator.manual_seed(int(self._rng.integers(2**62)))
        values = self.xp.randn(shape, generator=generator, **self._placement)
        return self.put(values, self.workload.dtype)

    def mask(self) -> mf.Mask | None:
        """A new maskfuse mask, not yet planned."""
        return self.pattern.build() if self.pattern else None

    def dense(self) -> Any:
        """The boolean array of the peers' predicate, with size 1 on each axis that it ignores."""
        return self.pattern.visible(*self._indices) if self.pattern else None

    def additive(self) -> Any:
        """Mask, bias and ALiBi as one array to add to the scores, or None without any."""
        _, h, p, j = self._indices
        total = self.options.get("bias")
        if "alibi" in self.options:
            total = -self.options["alibi"][h] * abs(p - j)
        if self.pattern:
            shown = self.put(0, self.workload.dtype) if total is None else total
            total = self.xp.where(self.dense(), shown, -math.inf)
        return None if total is None else self.put(total, self.workload.dtype)

    def folded_additive(self) -> Any:
        """`additive` for a call that takes a group's heads as more queries."""
        w, mask = self.workload, self.additive()
        if mask is None or mask.shape[1:3] == (1, 1):
            return mask
        if mask.shape[1] == 1:
            return self.xp.tile(mask, (1, 1, w.group, 1))
        return mask.reshape(len(mask), w.kv_heads, -1, w.keys)

    def prepared(self, build: Callable[[], T]) -> Callable[[], T]:
        """A getter of a contestant's mask, which is built now unless each call has a fresh one."""
        if self.workload.fresh_mask:
            return build
        built = build()
        return lambda: built

    def step(self, forward: Callable[[], Any]) -> Call:
        """The timed call: `forward`, then backward if the workload has it."""
        if not self.workload.backward:
            return forward
        inputs, grad = (self.q, self.k, self.v), self.xp.autograd.grad
        return lambda: (out := forward(), *grad(out, inputs, self.d_out))

    def race(self, calls: Mapping[str, Call], seconds: float) -> dict[str, float]:
        """Each call's seconds, by the workload's clock."""
        if self.workload.clock == "device":
            return race_on_device(self.xp, calls, seconds)
        on_cpu = self.workload.device == "cpu"
        return race(calls, seconds, no_wait if on_cpu else self.xp.cuda.synchronize)

    def flop(self) -> float:
        """Useful work: 4·D for each visible pair and head, and 14·D with backward."""
        w, mask = self.workload, self.mask()
        pairs = w.batch * w.heads * w.queries * w.keys
        if mask is not None:
            pairs = mask.count(w.queries, w.keys, batch=w.batch, heads=w.heads)
        return pairs * w.head_size * (14.0 if w.backward else 4.0)

    def agree(self, ours: Any, theirs: Any) -> bool:
        """Whether two results of `step` match, apart from empty rows, where peers give anything."""
        if callable(theirs):  # It brings a peer's own layout into ours, outside the timed call.
            theirs = theirs()
        ours, theirs = (
            [self.widened(array) for array in (result if isinstance(result, tuple) else [result])]
            for result in (ours, theirs)
        )
        if self.pattern:
            theirs[0] = self.xp.where(self.dense().any(-1)[..., None], theirs[0], 0)
        return all(map(self.close, ours, theirs))

    def close(self, ours: Any, theirs: Any) -> bool:
        # Two independent dropouts differ by about sqrt(2p) of their size.
        slack = 1.5 * math.sqrt(2 * self.options.get("dropout", 0))
        error, size = (math.sqrt((array**2).mean()) for array in (ours - theirs, theirs))
        return error <= (_TOLERANCE[self.workload.dtype] + slack) * max(size, 1e-2)

    def widened(self, array: Any) -> Any:
        return self.put(array.detach() if hasattr(array, "detach") else array, "float32")

    @functools.cached_property
    def _indices(self) -> list[Any]:
        w = self.workload
        axes = np.ogrid[: w.batch, : w.heads, w.keys - w.queries : w.keys, : w.keys]
        return [self.put(axis, "int32") for axis in axes]

    def _inputs(self) -> list[Any]:
        w = self.workload
        sizes = [(w.heads, w.queries), (w.kv_heads, w.keys), (w.kv_heads, w.keys)]
        if w.layout == "BHLD":
            return [self.normal(w.batch, heads, length, w.head_size) for heads, length in sizes]
        if w.layout == "BLHD":
            parts = [self.normal(w.batch, length, heads, w.head_size) for heads, length in sizes]
        else:
            fused = self.normal(w.batch, w.keys, w.heads + 2 * w.kv_heads, w.head_size)
            q, kv = fused[:, -w.queries :, : w.heads], fused[:, :, w.heads :]
            parts = [q, kv[:, :, : w.kv_heads], kv[:, :, w.kv_heads :]]
        return [part.swapaxes(1, 2) for part in parts]

    def _options(self) -> dict[str, Any]:
        w = self.workload
        makers: dict[str, Callable[[], Any]] = {
            "scale": lambda: 0.7 / math.sqrt(w.head_size),
            "bias": lambda: self.normal(1, w.heads, w.queries, w.keys),
            "softcap": lambda: 5.0,
            "sinks": lambda: self.normal(w.heads),
            "alibi": lambda: self.put(2 ** -np.linspace(8, 0, w.heads, endpoint=False), "float32"),
            "dropout": lambda: DROPOUT,
        }
        return {w.option: makers[w.option]()} if w.option else {}
