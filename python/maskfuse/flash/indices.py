"""Checks on the values of index tensors. FlashAttention trusts them, and reads or writes astray.

Each gives a new tensor for the caller to index with, so a compiled graph checks before it writes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskfuse._arguments import integers
from maskfuse._tracing import tracing
from maskfuse.torch.operators.registry import define


def _check(schema: str, allocate: Callable[..., Tensor]) -> Callable[[Any], Callable[..., Any]]:
    """While tracing, the decorated function runs as an operator."""

    def decorate(run: Callable[..., Tensor]) -> Callable[..., Any]:
        operator = define(schema, run, allocate)
        return lambda *arguments: (operator if tracing() else run)(*arguments)

    return decorate


def _new(like: Tensor, shape: Any) -> Tensor:
    return like.new_empty(shape, dtype=torch.int64)


def _tensor(values: Any, like: Tensor) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    return tensor if like.is_cpu else tensor.to(like.device)


@_check(
    "checked_range(str call, str name, Tensor values, SymInt most, str why) -> Tensor",
    lambda call, name, values, *_: _new(values, values.shape),
)
def checked_range(call: str, name: str, values: Tensor, most: int, why: str) -> Tensor:
    numbers = integers(call, name, values)
    for b, value in enumerate(numbers.tolist()):
        if not 0 <= value <= most:
            raise ValueError(f"{call}: {name}[{b}] is {value}; it must be from 0 to {most}, {why}")
    return _tensor(numbers, values)


@_check(
    "checked_lengths(str call, str kind, Tensor cu_seqlens, SymInt longest, SymInt? total) "
    "-> Tensor",
    lambda call, kind, cu_seqlens, *_: _new(cu_seqlens, cu_seqlens.shape[0] - 1),
)
def checked_lengths(
    call: str, kind: str, cu_seqlens: Tensor, longest: int, total: int | None
) -> Tensor:
    name = f"cu_seqlens_{kind}"
    bounds = integers(call, name, cu_seqlens)
    lengths = np.diff(bounds)
    if bounds[:1].tolist() != [0] or (bounds[1:] < bounds[:-1]).any():
        raise ValueError(f"{call}: {name} is {bounds}; it must start at 0, and never fall")
    if total is not None and bounds[-1] > total:
        raise ValueError(f"{call}: {name} ends at {bounds[-1]}; {kind} has only {total} rows")
    if lengths.max(initial=0) > longest:
        raise ValueError(
            f"{call}: max_seqlen_{kind} is {longest}; it must be at least {lengths.max()}"
        )
    return _tensor(lengths, cu_seqlens)


@_check(
    "checked_pages(str call, Tensor table, Tensor firsts, Tensor ends, SymInt pool, SymInt size) "
    "-> Tensor",
    lambda call, table, *_: _new(table, table.shape),
)
def checked_pages(
    call: str, table: Tensor, firsts: Tensor, ends: Tensor, pool: int, size: int
) -> Tensor:
    """The pages of sample b's keys firsts[b] … ends[b] − 1 must be in the pool."""
    if size < 1 or size % 16:
        raise ValueError(f"{call}: the pages hold {size} keys; that must be a multiple of 16")
    pages = integers(call, "block_table", table)
    first, end = (integers(call, "the lengths", x)[:, None] for x in (firsts, ends))
    if end.max(initial=0) > pages.shape[1] * size:
        raise ValueError(
            f"{call}: block_table has room for {pages.shape[1] * size} keys; it needs {end.max()}"
        )
    starts = np.arange(pages.shape[1]) * size
    is_astray = (starts + size > first) & (starts < end) & ((pages < 0) | (pages >= pool))
    if is_astray.any():
        b, n = np.argwhere(is_astray)[0]
        raise ValueError(
            f"{call}: block_table[{b}, {n}] is {pages[b, n]}; it must be from 0 to {pool - 1}"
        )
    return _tensor(pages, table)
