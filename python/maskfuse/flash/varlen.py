"""FlashAttention's calls on sequences that lie end to end."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from maskfuse._options import Options
from maskfuse._tracing import tracing
from maskfuse.flash import groups
from maskfuse.flash.arguments import (
    Reach,
    check_indices,
    check_repeatable,
    check_shape,
    options_of,
    reach_of,
)
from maskfuse.flash.attend import attend, of_sample
from maskfuse.flash.indices import checked_lengths
from maskfuse.flash.masks import flash_packed, flash_padded
from maskfuse.masks.mask import Mask
from maskfuse.torch import calls
from maskfuse.torch.operators import attention as operators

_CALL = "flash_attn_varlen_func"
_KEYS_FOR_A_QUERY = 4  # With more, a tile of packed queries spans keys that few of them see.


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
    axes = ("total", "Hkv", "D") if block_table is None else ("pages", "page size", "Hkv", "D")
    check_shape(_CALL, "k", k, axes)
    check_shape(_CALL, "v", v, axes)
    check_indices(_CALL, "cu_seqlens_q", cu_seqlens_q, ("B + 1",))
    check_indices(_CALL, "cu_seqlens_k", cu_seqlens_k, cu_seqlens_q.shape)
    if deterministic:
        check_repeatable(_CALL, q, k, v)
    reach, batch = reach_of(_CALL, causal, window_size), cu_seqlens_q.shape[0] - 1
    options = options_of(_CALL, q, batch, dropout_p, softmax_scale, softcap, alibi_slopes)
    is_learning = calls.is_differentiated(q, k, v)
    is_padded = return_attn_probs and dropout_p  # Those probabilities have an axis for sequences.
    is_decoding = not (tracing() or is_learning) and k.shape[0] > _KEYS_FOR_A_QUERY * q.shape[0]
    has_own_slopes = alibi_slopes is not None and options["alibi"].ndim == 2
    if not (is_padded or is_decoding or has_own_slopes or block_table is not None):
        mask = flash_packed(_CALL, cu_seqlens_q, cu_seqlens_k, *reach)
        out, lse, _ = attend(q[None], k[None], v[None], lambda _: mask, options, return_attn_probs)
        return (out.squeeze(0), lse[0], q.new_empty(0)) if return_attn_probs else out.squeeze(0)

    queries, keys = (cu_seqlens_q, max_seqlen_q), (cu_seqlens_k, max_seqlen_k)
    if block_table is not None:
        check_indices(_CALL, "block_table", block_table, (batch, "N"))
    sizes = max_seqlen_q, max_seqlen_k, q.shape[0], k.shape[0], k.shape[1], reach[0]
    q_lengths, k_lengths = checked_lengths(cu_seqlens_q, cu_seqlens_k, block_table, *sizes)
    sequences = q_lengths, k_lengths, block_table
    if is_padded or batch == 0 or (tracing() and is_learning):
        if block_table is None:
            k, v = _padded(k, *keys), _padded(v, *keys)
        results = _as_batch(q, k, v, *sequences, queries, reach, options, return_attn_probs)
    elif tracing():
        q, k, v = calls.autocast(q, k, v)
        settings = operators.packed(None, calls.seeded(q, options))
        results = *groups.operator(q, k, v, *sequences, *reach, *settings), q.new_empty(0)
    else:
        out, lse = groups.in_groups(q, k, v, *sequences, reach, options, return_attn_probs)
        results = out, lse, q.new_empty(0)
    return results if return_attn_probs else results[0]


def _as_batch(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_lengths: Tensor,
    k_lengths: Tensor,
    pages: Tensor | None,
    queries: tuple[Tensor, int],
    reach: Reach,
    options: Options,
    with_probabilities: bool,
) -> Any:
    """Every sequence padded to the longest, so that no shape depends on the lengths' values."""

    def mask_of(sample: int | None) -> Mask:
        counts, lengths = of_sample(q_lengths, sample), of_sample(k_lengths, sample)
        return flash_padded(_CALL, counts, 0, lengths, *reach)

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
