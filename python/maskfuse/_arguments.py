"""Turning the lists, arrays and tensors that users pass into private copies on the host."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskfuse._arrays import is_tensor

_INT64 = np.iinfo(np.int64)


def integer(call: str, name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{call}: {name} is {value!r}; it must be an integer")
    number = operator.index(value)
    if not _INT64.min <= number <= _INT64.max:
        raise ValueError(f"{call}: {name} is {number}; it must fit in 64 bits")
    return number


def host_array(call: str, name: str, value: Any) -> NDArray[Any]:
    """A NumPy array of numbers, which may share the value's memory."""
    if is_tensor(value):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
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
    if array.dtype == np.uint64 and array.max(initial=0) > _INT64.max:
        raise ValueError(f"{call}: {name} holds {array.max()}; it must fit in 64 bits")
    return array.astype(np.int64)


def per_sample(call: str, name: str, value: Any) -> list[int]:
    """One integer for all samples, or one for each."""
    array = integers(call, name, value)
    if array.ndim > 1:
        raise ValueError(
            f"{call}: {name} has shape {list(array.shape)}; it must be one number for each sample"
            + (". Pass a [B, L] array as keep=" if call == "padding" else "")
        )
    numbers: list[int] = array.reshape(-1).tolist()
    return numbers


def ragged(call: str, name: str, value: Any) -> list[list[int]]:
    """One list of integers for all samples, or one list of any length for each."""
    if isinstance(value, list | tuple) and value and np.shape(value[0]):
        return [per_sample(call, f"{name}[{b}]", row) for b, row in enumerate(value)]
    array = integers(call, name, value)
    if array.ndim not in (1, 2):
        raise ValueError(f"{call}: {name} has shape {list(array.shape)}; it must be [N] or [B, N]")
    rows: list[list[int]] = np.atleast_2d(array).tolist()
    return rows


def readable(call: str, name: str, value: Any) -> NDArray[Any]:
    """A host array with the value's numbers, in a dtype that the native module reads."""
    array = host_array(call, name, value)
    if array.dtype.name in ("bool", "int32", "int64", "float16", "float32", "float64"):
        return array
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
