"""Letting `torch.load` read masks under its default, `weights_only=True`.

Format 1 holds NumPy arrays. Allowing NumPy's own constructors would let any file build arrays of
pointers, so their names lead to stand-ins that make only numbers, and only inside a mask.
"""

import pickle
from typing import Any

import numpy as np
import torch

from maskfuse.masks.mask import restore
from maskfuse.torch import compat

_NUMBERS = ("b1", "i4", "i8", "f2", "f4", "f8")


class _StoredDtype:
    def __init__(self, code: str, *_: Any) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]


class _StoredArray(np.ndarray):
    def __new__(cls, *_: Any) -> "_StoredArray":
        return super().__new__(cls, 0)

    def __setstate__(self, state: Any) -> None:
        version, shape, stored, is_fortran, data = state
        if type(stored) is not _StoredDtype or stored.code not in _NUMBERS:
            raise pickle.UnpicklingError("a mask's arrays must hold numbers")
        dtype = np.dtype(stored.code).newbyteorder(stored.order)
        super().__setstate__((version, shape, dtype, is_fortran, data))


class _StandIn:
    """PyTorch asks for its name at each look-up, and gets NumPy's only where a mask needs it."""

    def __init__(self, module: str, name: str, make: type) -> None:
        self.__module__, self._name, self._make = module, name, make

    def __getattr__(self, attribute: str) -> str:
        if attribute != "__qualname__":
            raise AttributeError(attribute)
        is_needed = compat.is_loading_arguments_of(restore) and not _is_numpy_allowed()
        return self._name if is_needed else f"maskfuse_{self._name}"

    def __call__(self, *arguments: Any) -> Any:
        return self._make(*arguments)


def _is_numpy_allowed() -> bool:
    """By the program, whose choice then stands."""
    return any(entry is np.ndarray for entry in torch.serialization.get_safe_globals())


def allow_masks() -> None:
    stand_ins = [
        _StandIn("numpy", "dtype", _StoredDtype),
        _StandIn("numpy", "ndarray", _StoredArray),
        _StandIn("numpy._core.multiarray", "_reconstruct", _StoredArray),
        _StandIn("numpy.core.multiarray", "_reconstruct", _StoredArray),  # As NumPy 1 spells it.
    ]
    names = [restore, _StoredDtype, _StoredArray]
    torch.serialization.add_safe_globals([*names, *stand_ins])  # type: ignore[list-item]
