"""FlashAttention's calls on sequences that lie end to end."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from maskfuse._options import Options
from maskfuse.flash.arguments import (
    Reach,
    check_indices,
    check_repeatable,
    check_shape,
    options_of,
    reach_of,
)
from maskfuse.flash.attend import attend
from maskfuse.flash.indices import checked_lengths, checked_pages
from maskfuse.flash.masks import flash_packed, flash_padded
from maskfuse.masks.mask import Mask

_CALL = "flash_attn_varlen_func"


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """As `flash_attn_func` for each sequence, with q [total, H, D] and k and v [total, Hkv, D].

    Sequence b is rows cu_seqlens[b] … cu_seqlens[b + 1] − 1. The log-sum-exp is [H, total]. With
    `block_table` [B, N], k and v are pages, as in `flash_attn_with_kvcache`.
    """
    check_shape(_CALL, "q", q, ("total", "H", "D"))
    keys = ("total", "Hkv", "D") if block_table is None else ("pages", "page size", "Hkv", "D")
    check_shape(_CALL, "k", k, keys)
    check_shape(_CALL, "v", v, keys)
    check_indices(_CALL, "cu_seqlens_q", cu_seqlens_q, ("B + 1",))
    check_indices(_CALL, "cu_seqlens_k", cu_seqlens_k, cu_seqlens_q.shape)
    if deterministic:
        check_repeatable(_CALL, q, k, v)
    reach, batch = reach_of(_CALL, causal, window_size), cu_seqlens_q.shape[0] - 1
    options = options_of(_CALL, q, batch, dropout_p, softmax_scale, softcap, alibi_slopes)
    if (
        block_table is not None
        or (alibi_slopes is not None and alibi_slopes.ndim == 2)
        or (return_attn_probs and dropout_p)
    ):
        rows = (cu_seqlens_q, max_seqlen_q), (cu_seqlens_k, max_seqlen_k)
        results = _as_batch(q, k, v, *rows, reach, options, return_attn_probs, block_table)
        return results if return_attn_probs else results[0]
    mask = flash_packed(_CALL, cu_seqlens_q, cu_seqlens_k, *reach)
    out, lse, _ = attend(q[None], k[None], v[None], lambda _: mask, options, return_attn_probs)
    return (out.squeeze(0), lse[0], q.new_empty(0)) if return_attn_probs else out.squeeze(0)


def _as_batch(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    queries: tuple[Tensor, int],
    keys: tuple[Tensor, int],
    reach: Reach,
    options: Options,
    with_probabilities: bool,
    pages: Tensor | None,
) -> tuple[Tensor, Tensor, Any]:
    """A sample for each sequence, for what differs between sequences or has an axis for them."""
    q_lengths = checked_lengths(_CALL, "q", *queries, q.shape[0])
    k_lengths = checked_lengths(_CALL, "k", *keys, k.shape[0] if pages is None else None)
    if pages is None:
        k, v = _padded(k, *keys), _padded(v, *keys)
    else:
        check_indices(_CALL, "block_table", pages, (q_lengths.shape[0], "N"))
        firsts = k_lengths - q_lengths - reach[0] if reach[0] >= 0 else k_lengths * 0
        pages = checked_pages(_CALL, pages, firsts, k_lengths, k.shape[0], k.shape[1])

    def mask_of(samples: slice) -> Mask:
        return flash_padded(_CALL, q_lengths[samples], 0, k_lengths[samples], *reach)

    padded = _padded(q, *queries)
    out, lse, probabilities = attend(
        padded, k, v, mask_of, options, True, with_probabilities, pages
    )

    # Rows past the last sequence read one more sample, which is empty.
    bounds, tokens = queries[0].long(), torch.arange(q.shape[0], device=q.device)
    samples = torch.bucketize(tokens, bounds[1:], right=True)
    rows = (tokens - bounds[samples]).where(tokens < bounds[-1], 0)
    out = functional.pad(out, (0, 0, 0, 0, 0, 1, 0, 1))[samples, rows]
    lse = functional.pad(lse, (0, 1, 0, 0, 0, 1), value=-torch.inf)[samples, :, rows]
    return out, lse.T.contiguous(), probabilities


def _padded(x: Tensor, cu_seqlens: Tensor, longest: int) -> Tensor:
    rows = cu_seqlens[:-1, None] + torch.arange(longest, device=x.device)
    return functional.pad(x, (0, 0, 0, 0, 0, 1))[rows.clamp(0, x.shape[0])]


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """As `flash_attn_varlen_func`, with kv [total, 2, Hkv, D]."""
    check_shape("flash_attn_varlen_kvpacked_func", "kv", kv, ("total", 2, "Hkv", "D"))
    k, v = kv.unbind(1)
    lengths = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
    rest = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic
    return flash_attn_varlen_func(q, k, v, *(*lengths, *rest), return_attn_probs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """As `flash_attn_varlen_func`, with qkv [total, 3, H, D]."""
    check_shape("flash_attn_varlen_qkvpacked_func", "qkv", qkv, ("total", 3, "H", "D"))
    q, k, v = qkv.unbind(1)
    lengths = cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    rest = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic
    return flash_attn_varlen_func(q, k, v, *(*lengths, *rest), return_attn_probs)
