"""Packed queries as a few padded batches, for keys that lie in pages or outnumber them.

Sequences share a batch if their queries differ less than twofold in number. So padding is bounded,
and those that decode get the kernel for decoding.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from maskfuse._arguments import integers
from maskfuse._calls import Layout
from maskfuse._options import Options
from maskfuse.flash.arguments import Reach
from maskfuse.flash.masks import flash_padded
from maskfuse.torch import calls
from maskfuse.torch.operators import attention as operators
from maskfuse.torch.operators.registry import define

_CALL = "flash_attn_varlen_func"


def in_groups(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_lengths: Tensor,
    k_lengths: Tensor,
    pages: Tensor | None,
    reach: Reach,
    options: Options,
) -> tuple[Tensor, Tensor]:
    """The output [total, H, D] and the log-sum-exp [H, total]. The indices are checked already."""
    counts, lengths = (integers(_CALL, "the lengths", x) for x in (q_lengths, k_lengths))
    slopes = options.get("alibi")
    is_alone = slopes is not None and slopes.ndim == 2  # A call takes one slope for each head.
    groups = _groups(np.arange(len(counts)) if is_alone else np.frexp(counts - 1)[1])
    rows, places = (torch.from_numpy(x).to(q.device) for x in _rows(groups, counts, len(q)))
    batches = torch.split(q[rows], [len(group) * int(counts[group].max()) for group in groups])
    if is_alone and pages is None:
        own = [torch.split(x, [*lengths.tolist(), len(x) - lengths.sum()]) for x in (k, v)]

    outs, lses = [], []
    layout: Layout | None
    for group, queries in zip(groups, batches, strict=True):
        chosen, longest = torch.from_numpy(group).to(q.device), int(lengths[group].max())
        if pages is not None:
            arrays, layout = [k, v], (longest, pages[chosen], None)
        elif is_alone:
            arrays, layout = [x[group[0]][None] for x in own], None
        else:
            arrays, layout = [k[None], v[None]], (longest, None, _starts(k_lengths)[chosen])
        queries = torch.unflatten(queries, 0, (len(group), counts[group].max()))
        mask = flash_padded(_CALL, counts[group], 0, lengths[group], *reach)
        given: Options = {**options, "alibi": options["alibi"][group[0]]} if is_alone else options
        queries, keys, values = (x.transpose(1, 2) for x in (queries, *arrays))
        out, lse = calls.attention(queries, keys, values, mask, given, True, layout)
        outs.append(out.transpose(1, 2).flatten(0, 1))
        lses.append(lse.transpose(0, 1).flatten(1))
    out = functional.pad(torch.cat(outs), (0, 0, 0, 0, 0, 1))
    return out[places], functional.pad(torch.cat(lses, 1), (0, 1), value=-torch.inf)[:, places]


def _starts(lengths: Any) -> Any:
    return lengths.cumsum(0) - lengths


def _groups(kinds: NDArray[Any]) -> list[NDArray[Any]]:
    order = np.argsort(kinds, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1)


def _rows(groups: list[NDArray[Any]], counts: NDArray[Any], total: int) -> tuple[Any, Any]:
    """The query in each row of the batches, and each query's row: −1, if it is in no sequence."""
    starts, parts = _starts(counts), []
    for group in groups:
        steps = np.arange(counts[group].max())
        parts.append(np.where(steps < counts[group, None], starts[group, None] + steps, -1).ravel())
    rows, places = np.concatenate(parts), np.full(total, -1)
    places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    return rows, places


def _run(*arguments: Any) -> tuple[Tensor, Tensor]:
    q, k, v, q_lengths, k_lengths, pages, left, right, *settings = arguments
    options = operators.unpacked(*settings)[1]
    out, lse = in_groups(q, k, v, q_lengths, k_lengths, pages, (left, right), options)
    return out.contiguous(), lse.contiguous()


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
