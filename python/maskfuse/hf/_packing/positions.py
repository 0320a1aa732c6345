"""Noticing a layer that works out positions from its own length.

Its results alone may not tell: Llama 4's layers scale queries only from position 8,192 on.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_LOOK_UPS = ("getitem", "setitem", "index", "gather", "scatter")


class PositionWatch(TorchFunctionMode):
    """Follows each `arange(length)`. Indexing by it is harmless; arithmetic on floats is not."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.counts_positions = False
        self._length = length
        self._counters: dict[int, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if type(result) is not Tensor:
            return result
        name = getattr(func, "__name__", "")
        operands = args[:1] if any(word in name for word in _LOOK_UPS) else args
        starts = name == "arange" and len(result) == self._length
        if starts or any(id(operand) in self._counters for operand in operands):
            self._counters[id(result)] = result
            self.counts_positions |= torch.is_floating_point(result)
        return result
