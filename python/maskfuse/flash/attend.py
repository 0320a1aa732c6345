"""Attention on [B, L, H, D] tensors, which is what all of FlashAttention's calls come down to."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from maskfuse._options import Options
from maskfuse.masks.mask import Mask
from maskfuse.torch import calls


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask_of: Callable[[int | None], Mask | None],
    options: Options,
    with_lse: bool,
    with_probabilities: bool = False,
    pages: Tensor | None = None,
) -> Any:
    """The output, and if asked the log-sum-exp and FlashAttention's `S_dmask`.

    `mask_of` gives one sample's mask, or for None the batch's. With `pages`, k and v are pools.
    """
    slopes = options.get("alibi")
    if slopes is not None and slopes.ndim == 2:
        return _each_sample(q, k, v, mask_of, options, with_probabilities, pages)
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    mask, layout = mask_of(None), None if pages is None else (None, pages, None)
    probabilities = q.new_empty(0) if with_probabilities else None
    if with_probabilities and options.get("dropout"):
        options = {**options, "seed": calls.new_seed(q)}
        keys = k if layout is None else calls.gathered(k, layout)
        weights = calls.weights(q.detach(), keys.detach(), mask, {**options, "dropout": 0.0})
        is_kept = calls.weights(q.detach(), keys.detach(), mask, options) != 0
        probabilities = weights.where(is_kept, -weights)
    out, lse = calls.attention(q, k, v, mask, options, with_lse, layout)
    return out.transpose(1, 2), lse, probabilities


def of_sample(values: Tensor, sample: int | None) -> Tensor:
    return values if sample is None else values[sample : sample + 1]


def _each_sample(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask_of: Callable[[int | None], Mask | None],
    options: Options,
    with_probabilities: bool,
    pages: Tensor | None,
) -> Any:
    """The kernels take one slope for each head, so a sample with slopes of its own is one call."""
    slopes, batch = options["alibi"], q.shape[0]
    if batch == 0:
        options = {**options, "alibi": slopes.sum(0)}
        return attend(q, k, v, mask_of, options, True, with_probabilities, pages)
    keys, values = (torch.split(x, 1) if pages is None else [x] * batch for x in (k, v))
    samples = []
    for b, queries in enumerate(torch.split(q, 1)):
        mask = mask_of(b)
        own = None if pages is None else of_sample(pages, b)
        call: tuple[Any, Any, bool] = (
            lambda _, mask=mask: mask,
            {**options, "alibi": slopes[b]},
            True,
        )
        samples.append(attend(queries, keys[b], values[b], *call, with_probabilities, own))
    return tuple(None if x[0] is None else torch.cat(x) for x in zip(*samples, strict=True))
