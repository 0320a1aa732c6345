"""Jagged nested tensors in the SDPA drop-in. Their values are a packed row of documents."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from maskfuse._arguments import integers
from maskfuse._options import Options
from maskfuse._tracing import traceable
from maskfuse.masks.constructors import causal, documents, padding
from maskfuse.masks.mask import Mask
from maskfuse.torch import calls, compat

_CALL = "scaled_dot_product_attention"


def attend_jagged(
    query: Any, key: Any, value: Any, is_causal: bool, enable_gqa: bool, options: Options
) -> Tensor:
    _check(query, key, value, enable_gqa)
    (q, q_bounds, rows), (k, k_bounds, _), (v, _, _) = map(_packed, (query, key, value))
    mask = jagged(q_bounds, k_bounds, bool(is_causal))
    out = calls.attention(q, k, v, mask, options, False)[0].squeeze(0).transpose(0, 1)
    if rows is not None:
        total = query.values().shape[-2]
        out = out.new_zeros(total, *out.shape[1:]).index_copy(0, rows, out)
    # As PyTorch's result is, it is dense with the heads last, so that they can be joined in a view.
    out = out.contiguous() if query.ndim == 4 else out.squeeze(1)
    nested: Tensor = compat.jagged_like(query, out)
    return nested.transpose(1, 2) if query.ndim == 4 else nested


@traceable
def jagged(q_bounds: Any, k_bounds: Any, is_causal: bool) -> Mask:
    """PyTorch's `is_causal` starts at the top left of each sample."""
    queries, keys = (integers(_CALL, "offsets", x) for x in (q_bounds, k_bounds))
    apart = documents(cu_seqlens=keys, cu_seqlens_q=queries)
    if not is_causal or (queries == keys).all():
        return apart & causal() if is_causal else apart
    counts, lengths = queries[1:] - queries[:-1], keys[1:] - keys[:-1]
    if not keys[-1]:
        return padding([0])
    places = np.arange(queries[-1]) + (keys[:-1] - queries[:-1]).repeat(counts)
    last = (keys[1:] - 1).repeat(counts)  # A query past it sees what that one would.
    whole = causal() & documents(cu_seqlens=keys)
    chosen = whole.select(keys[-1], keys[-1], queries=places.clip(0, last).clip(0))
    return chosen & padding(queries=(lengths > 0).repeat(counts)[None])


def _check(query: Any, key: Any, value: Any, enable_gqa: bool) -> None:
    for name, x in (("query", query), ("key", key), ("value", value)):
        if not (isinstance(x, Tensor) and x.is_nested and x.layout is torch.jagged):
            raise TypeError(
                f"{_CALL}: {name} is not jagged; all three must be ordinary tensors, or all "
                "nested with layout=torch.jagged"
            )
    q, k, v = query.shape, key.shape, value.shape
    ranks = len(q) == len(k) == len(v) and len(q) in (3, 4)
    if not (ranks and all(compat.jagged_axis(x) == len(q) - 2 for x in (query, key, value))):
        fault = "each must be [B, H, L, D] or [B, L, D], and jagged along L"
    elif q[0] != k[0] or k[:-1] != v[:-1]:
        fault = "they must have one batch size, and key and value the same offsets and heads"
    elif len(q) == 4 and q[1] != k[1] and not enable_gqa:
        fault = "for grouped heads, pass enable_gqa=True"
    else:
        return
    raise ValueError(f"{_CALL}: query, key and value have shapes {q}, {k}, {v}; {fault}")


def _packed(x: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """The values [1, H, total, D], the samples' bounds, and the rows kept if there were holes."""
    values, bounds, lengths, rows = x.values(), x.offsets(), x.lengths(), None
    if lengths is not None:
        starts, bounds = bounds[:-1], functional.pad(lengths.cumsum(0), (1, 0))
        shifts = (starts - bounds[:-1]).repeat_interleave(lengths)
        rows = shifts + torch.arange(shifts.shape[0], device=x.device)
        values = values.index_select(-2, rows)
    return values[(None,) * (4 - values.ndim)], bounds, rows
