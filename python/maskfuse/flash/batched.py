"""FlashAttention's calls on a batch of sequences of one length."""

from typing import Any

from torch import Tensor

from maskfuse.flash.arguments import check_repeatable, check_shape, options_of, reach_of
from maskfuse.flash.attend import attend
from maskfuse.flash.masks import flash_band


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention of q [B, Lq, H, D] over k and v [B, Lk, Hkv, D]. Gives [B, Lq, H, D].

    The queries stand at the last keys, for `causal`, `window_size` = (left, right) and
    `alibi_slopes`, which is [H] or [B, H]. A side of −1 is unbounded, and a `softcap` of 0 is none.
    `return_attn_probs` adds the log-sum-exp [B, H, Lq] and, under dropout, the probabilities
    [B, H, Lq, Lk] with the dropped ones negated.
    """
    call = "flash_attn_func"
    check_shape(call, "q", q, ("B", "Lq", "H", "D"))
    batch = q.shape[0]
    check_shape(call, "k", k, (batch, "Lk", "Hkv", "D"))
    check_shape(call, "v", v, (batch, "Lk", "Hkv", "D"))
    if deterministic:
        check_repeatable(call, q, k, v)
    left, right = reach_of(call, causal, window_size)
    mask = None if left == right == -1 else flash_band(call, left, right)
    options = options_of(call, q, batch, dropout_p, softmax_scale, softcap, alibi_slopes)
    results = attend(q, k, v, lambda _: mask, options, return_attn_probs, return_attn_probs)
    return results if return_attn_probs else results[0]


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """As `flash_attn_func`, with kv [B, Lk, 2, Hkv, D]."""
    check_shape("flash_attn_kvpacked_func", "kv", kv, ("B", "Lk", 2, "Hkv", "D"))
    k, v = kv.unbind(2)
    rest = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic
    return flash_attn_func(q, k, v, *rest, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """As `flash_attn_func`, with qkv [B, L, 3, H, D]."""
    check_shape("flash_attn_qkvpacked_func", "qkv", qkv, ("B", "L", 3, "H", "D"))
    q, k, v = qkv.unbind(2)
    rest = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic
    return flash_attn_func(q, k, v, *rest, return_attn_probs)
