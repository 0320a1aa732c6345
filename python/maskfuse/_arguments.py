"""Turning the lists, arrays and tensors that users pass into private copies on the host."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskfuse import _bridge, _native
from maskfuse._arrays import is_tensor

_LEAST, _MOST = -(2**63), 2**63 - 1
_READABLE = frozenset(map(np.dtype, ("bool", "int32", "int64", "float16", "float32", "float64")))


def integer(call: str, name: str, value: Any) -> int:
    if type(value) is not int:
        value = _in_memory(call, name, value)
    try:
        whole = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{call}: {name} is {value!r}; it must be an integer") from None
    if not _LEAST <= whole <= _MOST:
        raise ValueError(f"{call}: {name} is {whole}; it must fit in 64 bits")
    return whole


def number(call: str, name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if not isinstance(value, (int, float)) and not _is_real_scalar(value):
        raise TypeError(f"{call}: {name} is {value!r}; it must be a number that needs no gradient")
    try:
        return float(_in_memory(call, name, value))
    except OverflowError:
        raise ValueError(f"{call}: {name} is too large for a float; it must be finite") from None


def _in_memory(call: str, name: str, value: Any) -> Any:
    is_read = is_tensor(value) and not _bridge.tracing()
    return _native.in_memory(call, name, value) if is_read else value


def _is_real_scalar(value: Any) -> bool:
    if is_tensor(value):
        tangent = sys.modules["torch"].autograd.forward_ad.unpack_dual(value).tangent
        return not (value.ndim or value.requires_grad or value.is_complex()) and tangent is None
    if isinstance(value, np.ndarray | np.generic):
        return value.ndim == 0 and value.dtype.kind in "biuf"
    return hasattr(value, "__float__")


def is_left(call: str, side: Any) -> bool:
    if not isinstance(side, str) or side not in ("right", "left"):
        raise ValueError(f'{call}: side is {side!r}; it must be "right" or "left"')
    return side == "left"


def host_array(call: str, name: str, value: Any) -> NDArray[Any]:
    """A NumPy array of numbers, which may share the value's memory."""
    if is_tensor(value):
        value = _bridge.values_of(call, name, value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{call}: {name} has rows of different lengths; pad them") from error
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{call}: {name} is a {type(value).__name__} of dtype {array.dtype}; "
            "it must be a list, array or tensor of numbers"
        )
    return array


def integers(call: str, name: str, value: Any) -> NDArray[np.int64]:
    array = host_array(call, name, value)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{call}: {name} has dtype {array.dtype}; it must hold integers")
    if array.dtype == np.uint64 and array.max(initial=0) > _MOST:
        raise ValueError(f"{call}: {name} holds {array.max()}; it must fit in 64 bits")
    return array.astype(np.int64)


def per_sample(call: str, name: str, value: Any) -> list[int]:
    """One integer for all samples, or one for each."""
    if type(value) is int:
        return [integer(call, name, value)]
    if is_tensor(value):
        value = _bridge.values_of(call, name, value)
    numbers = value.tolist() if getattr(value, "ndim", None) == 1 else value
    if type(numbers) is list and set(map(type, numbers)) == {int}:  # Spares NumPy's conversions.
        integer(call, name, min(numbers))
        integer(call, name, max(numbers))
        return numbers.copy()
    array = integers(call, name, value)
    if array.ndim > 1:
        raise ValueError(
            f"{call}: {name} has shape {list(array.shape)}; it must be one number for each sample"
            + (". Pass a [B, L] array as keep=" if call == "padding" else "")
        )
    return list(array.reshape(-1).tolist())


def indices(call: str, name: str, value: Any, length: int) -> NDArray[np.int64] | None:
    """What a slice or an array of indices picks from `length` items, as in NumPy."""
    if value is None or isinstance(value, slice):
        return value and np.arange(*value.indices(length))
    array = integers(call, name, value)
    if array.ndim != 1:
        raise ValueError(
            f"{call}: {name} has shape {list(array.shape)}; it must be a slice or a 1-D array"
        )
    return np.where((-length <= array) & (array < 0), array + length, array)


def ragged(call: str, name: str, value: Any) -> list[list[int]]:
    """One list of integers for all samples, or one list of any length for each."""
    if isinstance(value, list | tuple) and value and _is_row(value[0]):
        return [per_sample(call, f"{name}[{b}]", row) for b, row in enumerate(value)]
    array = integers(call, name, value)
    if array.ndim not in (1, 2):
        raise ValueError(f"{call}: {name} has shape {list(array.shape)}; it must be [N] or [B, N]")
    rows: list[list[int]] = np.atleast_2d(array).tolist()
    return rows


def _is_row(value: Any) -> bool:
    return isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0


def readable(call: str, name: str, value: Any) -> NDArray[Any]:
    """A host array with the value's numbers, in a dtype that the native module reads."""
    array = host_array(call, name, value)
    if array.dtype in _READABLE:
        return array
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
