"""Attention in plain PyTorch operators, for second derivatives, forward mode and ONNX.

It keeps the guarantees on hidden pairs and empty rows: what is hidden is selected away, and never
multiplied by zero, which would let a NaN through. It builds the dense weights.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from maskfuse._options import Options


class Pattern(NamedTuple):
    """What a call's mask and seed decide. Each broadcasts to [B, H, Lq, Lk]."""

    visible: Tensor
    distances: Tensor | None  # |p − j|, under alibi.
    kept: Tensor | None  # Under dropout.


def attention(
    q: Tensor, k: Tensor, v: Tensor, pattern: Pattern, options: Options
) -> tuple[Tensor, Tensor]:
    shares, visible, lse = _softmax(q, k, pattern, options)
    values = _for_each_query_head(v, q).to(shares.dtype)
    finite = values.isfinite()
    # A value that is not finite reaches only the rows that see it. NaN counts as both infinities.
    seen = visible.to(shares.dtype)
    rises = _product(seen, (~finite & ~(values < 0)).to(shares.dtype)) > 0
    falls = _product(seen, (~finite & ~(values > 0)).to(shares.dtype)) > 0
    out = _product(shares, _only(_only(values, finite), visible.any(2)[..., None]))
    out = torch.where(rises, out + torch.inf, out)
    out = torch.where(falls, out - torch.inf, out)
    return _only(out, visible.any(3, keepdim=True)).to(q.dtype), lse


def weights(q: Tensor, k: Tensor, pattern: Pattern, options: Options) -> Tensor:
    return _softmax(q, k, pattern, options)[0].to(q.dtype)


def merge(outs: Sequence[Tensor], lses: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    logits = torch.stack(list(lses), -1)
    seen = logits != -torch.inf
    shares, lse = normalised(logits.masked_fill(~seen, -torch.inf))
    parts = _only(torch.stack(list(outs), -1), seen[..., None, :])
    return _only(parts * shares[..., None, :], seen[..., None, :]).sum(-1).to(outs[0].dtype), lse


def normalised(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The softmax and log-sum-exp of the last axis: zeros and −inf, where all logits are −inf.

    The derivative of `torch.logsumexp` would lose the row's sum beside logits such as −1e9.
    """
    largest = logits.detach().amax(-1, keepdim=True)
    empty = largest == -torch.inf
    terms = (logits - largest.masked_fill(empty, 0)).exp()
    total = terms.sum(-1, keepdim=True).masked_fill(empty, 1)
    return terms / total, (largest + total.log())[..., 0]


def _softmax(
    q: Tensor, k: Tensor, pattern: Pattern, options: Options
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights after dropout, the visible pairs, and the log-sum-exp."""
    wide = torch.promote_types(q.dtype, torch.float32)
    bias, sinks, dropout = options.get("bias"), options.get("sinks"), options.get("dropout", 0.0)
    visible = pattern.visible if bias is None else pattern.visible & (bias != -torch.inf)
    visible = visible.expand(*q.shape[:3], k.shape[2])

    scores = _products(q.to(wide), _for_each_query_head(k, q).to(wide), visible, options)
    if bias is not None:
        scores = scores + bias.to(wide)
    if pattern.distances is not None:
        scores = scores - options["alibi"].to(wide)[:, None, None] * pattern.distances.to(wide)

    sink = scores.new_full((1,), -torch.inf) if sinks is None else sinks.to(wide)
    sink = sink[:, None, None].expand(*q.shape[:3], 1)
    shares, lse = normalised(torch.cat([scores.masked_fill(~visible, -torch.inf), sink], -1))
    shares = _only(shares[..., :-1], visible)
    if pattern.kept is not None:
        shares = shares * pattern.kept.to(wide) * (1 / (1 - dropout) if dropout < 1 else 0)
    return shares, visible, lse


def _products(q: Tensor, k: Tensor, visible: Tensor, options: Options) -> Tensor:
    """Scaled and capped. A pair is NaN if its query or key is not finite."""
    is_good_q, is_good_k = q.isfinite().all(3, keepdim=True), k.isfinite().all(3, keepdim=True)
    queries = _only(q, is_good_q & visible.any(3, keepdim=True))
    keys = _only(k, is_good_k & visible.any(2)[..., None])
    scale, softcap = options.get("scale"), options.get("softcap")
    scores = _product(queries, keys.transpose(2, 3))
    scores = _only(scores, visible) * (q.shape[3] ** -0.5 if scale is None else scale)
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    return torch.where(is_good_q & is_good_k.transpose(2, 3), scores, scores + torch.nan)


def _product(left: Tensor, right: Tensor) -> Tensor:
    device = left.device.type
    is_cast = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
    context: Any = torch.autocast(device, enabled=False) if is_cast else nullcontext()
    with context:
        return left @ right


def _only(x: Tensor, where: Tensor) -> Tensor:
    return x.masked_fill(~where, 0)


def _for_each_query_head(x: Tensor, q: Tensor) -> Tensor:
    if x.shape[1] == q.shape[1]:
        return x
    return x[:, :, None].expand(-1, -1, q.shape[1] // x.shape[1], -1, -1).flatten(1, 2)
