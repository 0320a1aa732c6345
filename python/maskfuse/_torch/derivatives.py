"""The gradients of `attention_weights` and `merge`, whose results are dense already.

Hidden entries are selected away and never multiplied by zero, which would let a NaN through.
"""

import torch
from torch import Tensor

from maskfuse._calls import Options


def of_weights(
    q: Tensor, k: Tensor, options: Options, probabilities: Tensor, weights: Tensor, upstream: Tensor
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """For q, k, bias and sinks. `weights` are the `probabilities` after dropout."""
    shares = weights * upstream.where(weights != 0, 0)
    baseline = shares.sum(-1, keepdim=True)
    d_scores = (shares - probabilities * baseline).where(probabilities != 0, 0)

    d_bias = d_sinks = None
    if options.bias is not None and options.bias.requires_grad:
        d_bias = d_scores.sum_to_size(options.bias.shape)
    if options.sinks is not None and options.sinks.requires_grad:
        d_sinks = ((probabilities.sum(-1, keepdim=True) - 1) * baseline).sum((0, 2, 3))

    # A NaN that a row sees has reached its probabilities, so q and k need not carry any.
    scale = q.shape[3] ** -0.5 if options.scale is None else options.scale
    queries, keys = _by_group(q.nan_to_num(0, 0, 0), k), k.nan_to_num(0, 0, 0)
    d_products = _by_group(d_scores, k)
    if options.softcap is not None:
        squashed = torch.tanh(queries @ keys.mT * (scale / options.softcap)).nan_to_num(0)
        d_products = d_products * (1 - squashed**2)
    d_q = (d_products @ keys).reshape(q.shape)
    return d_q * scale, d_products.mT @ queries * scale, d_bias, d_sinks


def _by_group(rows: Tensor, k: Tensor) -> Tensor:
    """[B, H, Lq, N] as [B, Hkv, group · Lq, N]."""
    batch, heads, queries, size = rows.shape
    return rows.reshape(batch, k.shape[1], heads // max(k.shape[1], 1) * queries, size)


def of_merged_part(
    part_out: Tensor, part_lse: Tensor, out: Tensor, lse: Tensor, d_out: Tensor, d_lse: Tensor
) -> tuple[Tensor, Tensor]:
    """For one part's output and log-sum-exp."""
    seen = part_lse != -torch.inf
    share = (part_lse - lse).where(seen, -torch.inf).exp()
    d_out = d_out.to(lse.dtype).where(seen[..., None], 0)
    excess = (part_out.to(lse.dtype) - out).where(seen[..., None], 0)
    return share[..., None] * d_out, share * ((d_out * excess).sum(-1) + d_lse.where(seen, 0))
