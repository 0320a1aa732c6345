"""Running the model with chosen inputs replaced, and measuring how far each output moves."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskfuse._arguments import host_array, integer
from maskfuse._arrays import is_tensor

Sizes = NDArray[np.float64]  # [B, L]

# The change that rounding may cause, as a share of an output's largest magnitude. The coarser of
# the input's and the output's dtypes counts. Half types sum in float32, so they err by few steps.
_ROUNDING = {"float64": 2**-34, "float32": 2**-15, "float16": 2**-8, "bfloat16": 2**-5}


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

    def start(self, checked: NDArray[np.bool_], tolerance: float | None) -> Sizes:
        """Runs the model on x itself. Gives the largest move of each output that is not a leak."""
        self._base = self._run(self._values).copy()
        finite = np.isfinite(self._base)
        blind = checked & ~finite.any(axis=2)
        if blind.any():
            raise ValueError(
                f"audit: fn(x) is not finite at {np.argwhere(blind)[0].tolist()}, where no change "
                "could be seen. If NaN or Inf in a hidden part of x caused it, that is a leak"
            )
        if tolerance is not None:
            return np.full(self.shape, tolerance)
        magnitudes = np.abs(self._base).max(axis=2, where=finite, initial=0).astype(np.float64)
        limits: Sizes = self._rounding * np.maximum(magnitudes, np.median(magnitudes[checked]))
        return limits

    def moves(self, replaced: Any = None) -> Sizes:
        """Each output's largest change when the inputs x[replaced] are others."""
        values = self._values.copy()
        if replaced is not None:
            values[replaced] = self._others[replaced]
        out, base = self._run(values), self._base
        if out.shape != base.shape:
            raise ValueError("audit: the shape of fn's result depends on the values in x")
        with np.errstate(invalid="ignore", over="ignore"):
            change = np.abs(out - base)
        if (undefined := np.isnan(change)).any():
            same = (out == base) | (np.isnan(out) & np.isnan(base))
            change[undefined] = np.where(same[undefined], 0, np.inf)
        sizes: Sizes = change.max(axis=2).astype(np.float64)
        return sizes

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
        self._rounding = max(self._rounding, _rounding(result)) if out.dtype.kind == "f" else 0.0
        return out.astype(np.promote_types(out.dtype, np.float32), copy=False).reshape(
            *self.shape, -1
        )


def _rounding(array: Any) -> float:
    return _ROUNDING.get(str(array.dtype).removeprefix("torch."), 0.0)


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
