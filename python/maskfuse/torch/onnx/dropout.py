"""The hash of src/score/dropout.h in int64 operators, so that a seed drops the same weights."""

from typing import Any

import torch
from torch import Tensor

from maskfuse._options import Options

_WORD = 2**32 - 1


def kept_pairs(sizes: Any, options: Options, device: torch.device) -> Any:
    b, h, i, j = (
        torch.arange(size, device=device).reshape(-1, *[1] * (3 - axis))
        for axis, size in enumerate(sizes)
    )
    state = torch.zeros(1, dtype=torch.int64, device=device)
    for value in (torch.as_tensor(options["seed"], device=device), b, h, i):
        state = state + (value + 1) * _signed(0x9E3779B97F4A7C15)
        state = _folded(state, 30) * _signed(0xBF58476D1CE4E5B9)
        state = _folded(_folded(state, 27) * _signed(0x94D049BB133111EB), 31)
    mixed = (state + j * 0x9E3779B9) & _WORD
    mixed = (_folded(mixed, 16) * 0x85EBCA6B) & _WORD
    mixed = (_folded(mixed, 13) * 0xC2B2AE35) & _WORD
    return (mixed >> 1) >= int(options["dropout"] * 2**31)


def _signed(constant: int) -> int:
    return constant - 2**64


def _folded(x: Tensor, bits: int) -> Any:
    """x ^ (x >> bits), for an unsigned x."""
    return x ^ ((x >> bits) & (2 ** (64 - bits) - 1))
