"""Running the model with chosen inputs replaced, and measuring how far each output moves."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskfuse._arguments import host_array, integer
from maskfuse._arrays import is_tensor

Sizes = NDArray[np.float64]  # [B, L]

# The change that rounding may cause: a share of the model's response to x, and one of the number
# itself. The coarser of the input's and the output's dtypes counts. Half types sum in float32, so
# they err by few steps.
_ROUNDING = {
    "float64": (2**-34, 2**-49),
    "float32": (2**-15, 2**-20),
    "float16": (2**-8, 2**-9),
    "bfloat16": (2**-5, 2**-6),
}
_EXACT = (0.0, 0.0)
_LARGEST_OVER_MEDIAN = 10  # Of the numbers in one output, outliers aside.


class Moves(NamedTuple):
    """Each output's largest change beyond rounding, and its largest within it."""

    counted: Sizes
    dismissed: Sizes


class Probe:
    def __init__(self, fn: Callable[[Any], Any], x: Any, vocab_size: int | None) -> None:
        if not (is_tensor(x) or isinstance(x, np.ndarray)):
            raise TypeError(f"audit: x is a {type(x).__name__}; it must be a NumPy array or tensor")
        self._fn, self._x = fn, x
        self._values = host_array("audit", "x", x).copy()
        if x.ndim < 2 or self._values.size == 0:
            raise ValueError(
                f"audit: x has shape {list(x.shape)}; it must be [B, L, ...], not empty"
            )
        self.shape: tuple[int, int] = (x.shape[0], x.shape[1])
        random = np.random.default_rng(0)
        if self._values.dtype.kind != "f":
            self._others = _other_tokens(self._values, vocab_size, random)
        elif vocab_size is None:
            self._others = _other_numbers(self._values, random)
        else:
            raise TypeError(f"audit: vocab_size is for token ids, and x has dtype {x.dtype}")
        self._rounding = _rounding(x)
        self.passes = 0

    def start(self, checked: NDArray[np.bool_], tolerance: float | None) -> None:
        """Runs the model on x itself, and finds the largest change that rounding explains."""
        self._base = self._run(self._values).copy()
        self._checked = checked
        finite = np.isfinite(self._base)
        blind = checked & ~finite.any(axis=2)
        if blind.any():
            raise ValueError(
                f"audit: fn(x) is not finite at {np.argwhere(blind)[0].tolist()}, where no change "
                "could be seen. If NaN or Inf in a hidden part of x caused it, that is a leak"
            )
        self._limits = self._rounding_limits() if tolerance is None else tolerance

    def moves(self, replaced: Any = None) -> Moves:
        """How far each checked output moves when the inputs x[replaced] are others."""
        change = self._change(self._result(replaced))
        change[~self._checked] = 0
        counts = change > self._limits
        return Moves(
            change.max(axis=2, where=counts, initial=0).astype(np.float64),
            change.max(axis=2, where=~counts, initial=0).astype(np.float64),
        )

    def _rounding_limits(self) -> NDArray[Any]:
        """One for each number, so that a large one, such as a banned token's logit, hides nothing.

        Rounding errs in proportion to what the model computes from x, which shows in how far its
        outputs move when all of x is replaced. A constant only costs a number its last bits.
        """
        share, last_bits = self._rounding
        other = self._result(...)
        magnitude, others = (np.nan_to_num(np.abs(out), posinf=0) for out in (self._base, other))
        # A step from an ordinary number to a fill says nothing of their scale.
        response = np.minimum(self._change(other) / 2, magnitude)
        moving = np.ma.masked_equal(np.minimum(response, others), 0)
        typical = np.ma.median(moving, axis=2).filled(0)  # type: ignore[no-untyped-call]
        typical = np.maximum(typical, np.median(typical[self._checked]))[:, :, None]
        scale = np.maximum(response, _LARGEST_OVER_MEDIAN * typical)
        limits: NDArray[Any] = np.maximum(share * scale, last_bits * magnitude)
        return limits

    def _result(self, replaced: Any) -> NDArray[Any]:
        values = self._values.copy()
        if replaced is not None:
            values[replaced] = self._others[replaced]
        out = self._run(values)
        if out.shape != self._base.shape:
            raise ValueError("audit: the shape of fn's result depends on the values in x")
        return out

    def _change(self, out: NDArray[Any]) -> NDArray[Any]:
        base = self._base
        with np.errstate(invalid="ignore", over="ignore"):
            change: NDArray[Any] = np.abs(out - base)
        if (undefined := np.isnan(change)).any():
            same = (out == base) | (np.isnan(out) & np.isnan(base))
            change[undefined] = np.where(same[undefined], 0, np.inf)
        return change

    def _run(self, values: NDArray[Any]) -> NDArray[Any]:
        """fn's result as floats [B, L, N]. It gets a copy, which it is free to overwrite."""
        x = self._x
        given = values.copy()
        result = self._fn(sys.modules["torch"].from_numpy(given).to(x) if is_tensor(x) else given)
        self.passes += 1
        if not (is_tensor(result) or isinstance(result, np.ndarray)):
            raise TypeError(
                f"audit: fn returned a {type(result).__name__}; it must return one array or tensor "
                "[B, L, ...], such as a model's .logits"
            )
        out = host_array("audit", "fn's result", result)
        if out.shape[:2] != self.shape or out.size == 0:
            raise ValueError(
                f"audit: fn returned shape {list(out.shape)}; it must start as x's does, "
                f"with {list(self.shape)}"
            )
        is_float = out.dtype.kind == "f"
        self._rounding = max(self._rounding, _rounding(result)) if is_float else _EXACT
        return out.astype(np.promote_types(out.dtype, np.float32), copy=False).reshape(
            *self.shape, -1
        )


def _rounding(array: Any) -> tuple[float, float]:
    return _ROUNDING.get(str(array.dtype).removeprefix("torch."), _EXACT)


def _other_numbers(values: NDArray[Any], random: np.random.Generator) -> NDArray[Any]:
    """Each at least a quarter of x's range away, and within that range, where fn is defined."""
    finite = np.isfinite(values)
    low, high = (float(end(values[finite])) if finite.any() else 0.0 for end in (np.min, np.max))
    if low == high:
        low, high = (0.0, 1.0) if low == 0 else sorted((low, low / 2))
    place = (np.where(finite, values, low).astype(np.float64) / 2 - low / 2) / (high / 2 - low / 2)
    place = (place + random.uniform(0.25, 0.75, values.shape)) % 1
    others: NDArray[Any] = (low * (1 - place) + high * place).astype(values.dtype)
    return others


def _other_tokens(
    values: NDArray[Any], vocab_size: int | None, random: np.random.Generator
) -> NDArray[Any]:
    """Each another id: from the vocabulary if its size is known, else from those that x holds."""
    if vocab_size is None:
        ids, ranks = np.unique(values, return_inverse=True)
        if len(ids) < 2:
            raise ValueError("audit: x holds one id only, so no other is known; pass vocab_size=")
        return ids[
            (ranks.reshape(values.shape) + random.integers(1, len(ids), values.shape)) % len(ids)
        ]
    size = integer("audit", "vocab_size", vocab_size)
    most = 2 if values.dtype.kind == "b" else int(np.iinfo(values.dtype).max) + 1
    if not max(2, int(values.max()) + 1) <= size <= most:
        raise ValueError(
            f"audit: vocab_size is {size}; it must be at least 2, exceed x's largest id "
            f"({values.max()}) and fit its dtype ({values.dtype})"
        )
    others = random.integers(0, size - 1, values.shape)
    return (others + (others >= values)).astype(values.dtype)
