"""Calling the user's function of `from_function` on index arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskfuse import _native
from maskfuse._arguments import host_array
from maskfuse._arrays import is_bool

MaskFunction = Callable[[Any, Any, Any, Any], Any]


def _evaluate(function: MaskFunction, *indices: Any) -> NDArray[np.bool_]:
    grid = np.ix_(*(np.asarray(axis, np.int64) for axis in indices))
    result = host_array("from_function", "the function's result", function(*grid))
    if not is_bool(result):
        raise TypeError(f"from_function: the function returned {result.dtype}; it must return bool")
    shape = [len(axis) for axis in indices]
    result = result.reshape((1,) * (4 - result.ndim) + result.shape)
    if result.ndim > 4 or any(
        got not in (1, n) for got, n in zip(result.shape, shape, strict=True)
    ):
        raise ValueError(
            f"from_function: the function returned shape {list(result.shape)}; "
            f"it must work element by element, and broadcast to {shape}"
        )
    return result


def function_mask(function: MaskFunction) -> _native.Mask:
    def slab(b: int, h: int, first: int, rows: int, keys: int) -> NDArray[np.bool_]:
        visible = _evaluate(function, [b], [h], np.arange(first, first + rows), np.arange(keys))
        return np.ascontiguousarray(np.broadcast_to(visible[0, 0], (rows, keys)))

    # The result has a batch or head axis only if the function reads that index.
    probe = _evaluate(function, [0, 0], [0, 0], [0], [0])
    name = getattr(function, "__name__", type(function).__name__)
    return _native.from_function(slab, name, probe.shape[0] > 1, probe.shape[1] > 1)
