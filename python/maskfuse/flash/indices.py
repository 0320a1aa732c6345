"""Checks on the values of index tensors. FlashAttention trusts them, and reads or writes astray.

Each gives the tensors that the caller goes on with, so a compiled graph checks before it writes.
They are on the host.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from maskfuse._tracing import tracing
from maskfuse.flash.memo import remembered
from maskfuse.torch.operators.registry import define

Array = NDArray[np.int64]


def _check(schema: str, shapes: Callable[..., Any]) -> Callable[[Any], Callable[..., Any]]:
    """While tracing, the decorated function runs as an operator, whose results have `shapes`."""

    def allocate(*arguments: Any) -> tuple[Tensor, ...]:
        return tuple(torch.empty(x, dtype=torch.int64, device="cpu") for x in shapes(*arguments))

    def decorate(run: Callable[..., tuple[Array, ...]]) -> Callable[..., Any]:
        shared = remembered(lambda *arguments: tuple(map(torch.from_numpy, run(*arguments))))
        operator = define(schema, lambda *given: tuple(map(torch.clone, shared(*given))), allocate)
        return lambda *arguments: (operator if tracing() else shared)(*arguments)

    return decorate


def _shapes_of_places(starts: Tensor, *rest: Any) -> list[tuple[int, ...]]:
    *_, added, _behind, turned, _angles = rest
    batch = starts.shape[0]
    return [(batch,), (batch, added), (batch, added), (batch, turned)]


@_check(
    "flash_places(Tensor starts, Tensor? leftpad, Tensor? chosen, Tensor? table, SymInt rows, "
    "SymInt size, SymInt added, SymInt behind, SymInt turned, SymInt angles) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    _shapes_of_places,
)
def checked_places(
    starts: Array,
    leftpad: Array | None,
    chosen: Array | None,
    table: Array | None,
    rows: int,
    size: int,
    added: int,
    behind: int,
    turned: int,
    angles: int,
) -> tuple[Array, ...]:
    """For caches of `rows` × `size` slots: each sample's new length, the row and the slot of each
    added token, and the row of the rotary tables for each turned one.

    Queries see `behind` keys before the added ones, or all if that is negative.
    """
    call, room = "flash_attn_with_kvcache", size if table is None else size * table.shape[1]

    def check_range(name: str, values: Array | None, most: int, why: str) -> None:
        for b, value in enumerate([] if values is None else values.tolist()):
            if not 0 <= value <= most:
                raise ValueError(
                    f"{call}: {name}[{b}] is {value}; it must be from 0 to {most}, {why}"
                )

    check_range("cache_batch_idx", chosen, rows - 1, "to be a row of the cache")
    check_range("cache_seqlens", starts, room - added, "to fit in the cache")
    if turned:
        check_range("cache_seqlens", starts, angles - turned, "to fit in rotary_cos")
    check_range("cache_leftpad", leftpad, room, "to lie in the cache")
    ends, slots = starts + added, starts[:, None] + np.arange(added)
    if table is None:
        own = np.arange(len(starts)) if chosen is None else chosen
        places = np.repeat(own[:, None], added, 1), slots
    else:
        _check_pages(call, table, starts - behind if behind >= 0 else 0 * starts, ends, rows, size)
        places = np.take_along_axis(table, slots // size, 1), slots % size
    return ends, *places, starts[:, None] + np.arange(turned)


@_check(
    "flash_lengths(Tensor cu_seqlens_q, Tensor cu_seqlens_k, Tensor? table, SymInt longest_q, "
    "SymInt longest_k, SymInt total_q, SymInt rows, SymInt size, SymInt left) -> (Tensor, Tensor)",
    lambda bounds, *_: [(bounds.shape[0] - 1,)] * 2,
)
def checked_lengths(
    cu_seqlens_q: Array,
    cu_seqlens_k: Array,
    table: Array | None,
    longest_q: int,
    longest_k: int,
    total_q: int,
    rows: int,
    size: int,
    left: int,
) -> tuple[Array, ...]:
    """Each sequence's queries and keys. k has `rows` tokens, or with a table, pages of `size`."""
    call = "flash_attn_varlen_func"
    queries = _lengths(call, "q", cu_seqlens_q, longest_q, total_q)
    keys = _lengths(call, "k", cu_seqlens_k, longest_k, rows if table is None else None)
    if table is not None:
        _check_pages(
            call, table, keys - queries - left if left >= 0 else 0 * keys, keys, rows, size
        )
    return queries, keys


def _lengths(call: str, kind: str, bounds: Array, longest: int, total: int | None) -> Array:
    name, lengths = f"cu_seqlens_{kind}", np.diff(bounds)
    if bounds[:1].tolist() != [0] or (bounds[1:] < bounds[:-1]).any():
        raise ValueError(f"{call}: {name} is {bounds}; it must start at 0, and never fall")
    if total is not None and bounds[-1] > total:
        raise ValueError(f"{call}: {name} ends at {bounds[-1]}; {kind} has only {total} rows")
    if lengths.max(initial=0) > longest:
        raise ValueError(
            f"{call}: max_seqlen_{kind} is {longest}; it must be at least {lengths.max()}"
        )
    return lengths


def _check_pages(call: str, table: Array, firsts: Array, ends: Array, pool: int, size: int) -> None:
    """The pages of sample b's keys firsts[b] … ends[b] − 1 must be in the pool."""
    if size < 1 or size % 16:
        raise ValueError(f"{call}: the pages hold {size} keys; that must be a multiple of 16")
    if ends.max(initial=0) > table.shape[1] * size:
        raise ValueError(
            f"{call}: block_table has room for {table.shape[1] * size} keys; it needs {ends.max()}"
        )
    starts = np.arange(table.shape[1]) * size
    is_used = (starts + size > firsts[:, None]) & (starts < ends[:, None])
    is_astray = is_used & ((table < 0) | (table >= pool))
    if is_astray.any():
        b, n = np.argwhere(is_astray)[0]
        raise ValueError(
            f"{call}: block_table[{b}, {n}] is {table[b, n]}; it must be from 0 to {pool - 1}"
        )
