"""Every layer of a step passes the same indices, so what follows from them is worked out once."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from maskfuse.torch import compat

T = TypeVar("T")


def remembered(work: Callable[..., T]) -> Callable[..., T]:
    """`work` gets each tensor as an int64 array. Its results are shared, so none may be changed."""

    @functools.lru_cache(maxsize=8)
    def for_values(*keys: Any) -> T:
        with torch.inference_mode(False):  # A later call may save a result for backward.
            return work(*(_array(*key) if type(key) is tuple else key for key in keys))

    return lambda *arguments: for_values(
        *[_key(x) if isinstance(x, Tensor) else x for x in arguments]
    )


def _key(indices: Tensor) -> tuple[Any, ...]:
    values = compat.values_of("maskfuse.flash", "a tensor of indices", indices)
    return values.tobytes(), values.dtype, values.shape


def _array(data: bytes, dtype: Any, shape: tuple[int, ...]) -> Any:
    return np.frombuffer(data, dtype).reshape(shape).astype(np.int64)
