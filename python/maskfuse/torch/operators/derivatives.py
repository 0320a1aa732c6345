"""The gradients of `attention_weights` and `merge`, whose results are dense already.

Hidden entries are selected away and never multiplied by zero, which would let a NaN through.
"""

from typing import Any

import torch
from torch import Tensor

from maskfuse._options import KINDS, Options
from maskfuse.torch.decomposition import normalised
from maskfuse.torch.operators import attention as operators
from maskfuse.torch.operators import decomposed
from maskfuse.torch.operators.registry import differentiate


def _differentiate_weights(inputs: list[Any], results: Any, upstream: Any, wanted: Any) -> Any:
    names = ("q", "k", "mask", *KINDS)
    if upstream[0] is None:
        return [None] * len(names)
    mask, options = operators.unpacked(*inputs[2:])
    wide = torch.promote_types(inputs[0].dtype, torch.float32)
    q, k, weights = inputs[0].to(wide), inputs[1].to(wide), results[0]
    if weights.dtype != wide:
        weights = operators.weights(q, k, *inputs[2:])
    probabilities = weights
    if options["dropout"]:
        probabilities = operators.weights(q, k, *operators.packed(mask, options | {"dropout": 0.0}))
    learned = {name for name, is_wanted in zip(names, wanted, strict=True) if is_wanted}
    found = _of_weights(q, k, options, probabilities, weights, upstream[0], learned)
    return list(map(found.get, names))


def _of_weights(
    q: Tensor,
    k: Tensor,
    options: Options,
    probabilities: Tensor,
    weights: Tensor,
    upstream: Tensor,
    learned: set[str],
) -> dict[str, Tensor]:
    """By the names of the inputs. `weights` are the `probabilities` after dropout."""
    shares = weights * upstream.where(weights != 0, 0)
    baseline = shares.sum(-1, keepdim=True)
    d_scores = (shares - probabilities * baseline).where(probabilities != 0, 0)

    found = {}
    if "bias" in learned:
        found["bias"] = d_scores.sum_to_size(options["bias"].shape)
    if "sinks" in learned:
        found["sinks"] = ((probabilities.sum(-1, keepdim=True) - 1) * baseline).sum((0, 2, 3))

    # A NaN that a row sees has reached its probabilities, so q and k need not carry any.
    scale, softcap = options.get("scale"), options.get("softcap")
    scale = q.shape[3] ** -0.5 if scale is None else scale
    queries, keys = _by_group(q.nan_to_num(0, 0, 0), k), k.nan_to_num(0, 0, 0)
    d_products = _by_group(d_scores, k)
    if softcap is not None:
        squashed = torch.tanh(queries @ keys.mT * (scale / softcap)).nan_to_num(0)
        d_products = d_products * (1 - squashed**2)
    d_q = (d_products @ keys).reshape(q.shape)
    return found | {"q": d_q * scale, "k": d_products.mT @ queries * scale}


def _by_group(rows: Tensor, k: Tensor) -> Tensor:
    """[B, H, Lq, N] as [B, Hkv, group · Lq, N]."""
    batch, heads, queries, size = rows.shape
    return rows.reshape(batch, k.shape[1], heads // max(k.shape[1], 1) * queries, size)


def _differentiate_merge(inputs: list[Any], results: Any, upstream: Any, _: Any) -> Any:
    (outs, lses), (out, lse) = inputs, results
    d_out, d_lse = (
        torch.zeros_like(x) if d is None else d for x, d in zip(results, upstream, strict=True)
    )
    shares = normalised(torch.stack(lses, -1))[0].unbind(-1)
    d_outs, d_lses = [], []
    for part_out, part_lse, share in zip(outs, lses, shares, strict=True):
        seen = part_lse != -torch.inf
        d_seen = d_out.to(lse.dtype).where(seen[..., None], 0)
        excess = (part_out.to(lse.dtype) - out).where(seen[..., None], 0)
        d_outs.append(share[..., None] * d_seen)
        d_lses.append(share * ((d_seen * excess).sum(-1) + d_lse.where(seen, 0)))
    return d_outs, d_lses


differentiate(operators.weights, _differentiate_weights, decomposed.weights)
differentiate(operators.merge, _differentiate_merge, decomposed.merge)
