"""Packed queries as a few padded batches, for keys that lie in pages or outnumber them.

Sequences share a batch if their queries differ less than twofold in number. So padding is bounded,
and those that decode get the kernel for decoding.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from maskfuse._calls import Layout
from maskfuse._options import Options
from maskfuse.flash.arguments import Reach
from maskfuse.flash.masks import flash_padded
from maskfuse.flash.memo import remembered
from maskfuse.masks.mask import Mask
from maskfuse.torch import calls
from maskfuse.torch.operators import attention as operators
from maskfuse.torch.operators.registry import define

_CALL = "flash_attn_varlen_func"


class _Group(NamedTuple):
    members: Tensor
    queries: int  # The most that a member has, as is the next.
    keys: int
    starts: Tensor  # Of each member's keys, if they are packed.
    mask: Mask


class _Batches(NamedTuple):
    groups: list[_Group]
    rows: Tensor | None  # The query in each row of the batches. None if they lie so already.
    places: Tensor  # Each query's row. One that is in no sequence has the row after the last.


def in_groups(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_lengths: Tensor,
    k_lengths: Tensor,
    pages: Tensor | None,
    reach: Reach,
    options: Options,
    with_lse: bool,
) -> tuple[Tensor, Any]:
    """The output [total, H, D] and the log-sum-exp [H, total]. The indices are checked already."""
    slopes = options.get("alibi")
    is_alone = slopes is not None and slopes.ndim == 2  # A call takes one slope for each head.
    groups, rows, places = _batches(q_lengths, k_lengths, len(q), is_alone, *reach)
    batches = [q if rows is None else q.index_select(0, rows.to(q.device))]
    if len(groups) > 1:
        batches = [*torch.split(batches[0], [len(g.members) * g.queries for g in groups])]
    if is_alone and pages is None:
        lengths = k_lengths.tolist()
        own = [torch.split(x, [*lengths, len(x) - sum(lengths)]) for x in (k, v)]

    outs, lses = [], []
    layout: Layout | None
    for n, (group, queries) in enumerate(zip(groups, batches, strict=True)):
        if pages is not None:
            chosen = pages if len(groups) == 1 else pages[group.members.to(pages.device)]
            arrays, layout = [k, v], (group.keys, chosen, None)
        elif is_alone:
            arrays, layout = [x[n][None] for x in own], None
        else:
            arrays, layout = [k[None], v[None]], (group.keys, None, group.starts.to(q.device))
        queries = torch.unflatten(queries, 0, (len(group.members), group.queries))
        given: Options = {**options, "alibi": options["alibi"][n]} if is_alone else options
        queries, keys, values = (x.transpose(1, 2) for x in (queries, *arrays))
        out, lse = calls.attention(queries, keys, values, group.mask, given, with_lse, layout)
        outs.append(out.transpose(1, 2).flatten(0, 1))
        lses.append(lse.transpose(1, 2).flatten(0, 1) if with_lse else None)

    def in_order(parts: list[Any], fill: float) -> Any:
        if rows is None:
            return parts[0] if len(parts) == 1 else torch.cat(parts)
        spare = parts[0].new_full((1, *parts[0].shape[1:]), fill)
        return torch.cat([*parts, spare]).index_select(0, places.to(q.device))

    return in_order(outs, 0), in_order(lses, -torch.inf).T.contiguous() if with_lse else None


@remembered
def _batches(
    counts: NDArray[Any], lengths: NDArray[Any], total: int, is_alone: bool, left: int, right: int
) -> _Batches:
    members = _groups(np.arange(len(counts)) if is_alone else np.frexp(counts - 1)[1])
    starts = _starts(lengths)
    groups = [
        _Group(
            torch.from_numpy(group),
            int(counts[group].max()),
            int(lengths[group].max()),
            torch.from_numpy(starts[group]),
            flash_padded(_CALL, counts[group], 0, lengths[group], left, right),
        )
        for group in members
    ]
    rows, places = _rows(members, counts, total)
    moved = None if np.array_equal(rows, np.arange(total)) else torch.from_numpy(rows.clip(0))
    return _Batches(groups, moved, torch.from_numpy(places))


def _starts(lengths: Any) -> Any:
    return lengths.cumsum(0) - lengths


def _groups(kinds: NDArray[Any]) -> list[NDArray[Any]]:
    order = np.argsort(kinds, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1)


def _rows(groups: list[NDArray[Any]], counts: NDArray[Any], total: int) -> tuple[Any, Any]:
    """The query in each row of the batches, or −1 for padding, and each query's row."""
    starts, parts = _starts(counts), []
    for group in groups:
        steps = np.arange(counts[group].max())
        parts.append(np.where(steps < counts[group, None], starts[group, None] + steps, -1).ravel())
    rows = np.concatenate(parts)
    places = np.full(total, len(rows))
    places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    return rows, places


def _run(*arguments: Any) -> tuple[Tensor, Tensor]:
    q, k, v, q_lengths, k_lengths, pages, left, right, *settings = arguments
    options = operators.unpacked(*settings)[1]
    out, lse = in_groups(q, k, v, q_lengths, k_lengths, pages, (left, right), options, True)
    return out.contiguous(), lse


def _allocate(q: Tensor, _: Tensor, v: Tensor, *__: Any) -> tuple[Tensor, Tensor]:
    total, heads, _channels = q.shape
    wide = torch.promote_types(q.dtype, torch.float32)
    return q.new_empty(total, heads, v.shape[-1]), q.new_empty(heads, total, dtype=wide)


# The groups depend on the lengths' values, so a graph holds them as one node. It has no derivative.
operator = define(
    "flash_groups(Tensor q, Tensor k, Tensor v, Tensor q_lengths, Tensor k_lengths, Tensor? pages, "
    f"SymInt left, SymInt right, {operators.SETTINGS}) -> (Tensor, Tensor)",
    _run,
    _allocate,
)
