"""The native calls on arrays of either kind: allocate the results, export, run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from maskfuse import _native
from maskfuse._arrays import empty, empty_like, exported
from maskfuse._threads import get_num_threads


class Options(NamedTuple):
    scale: float | None = None
    bias: Any = None
    softcap: float | None = None
    sinks: Any = None
    alibi: Any = None
    dropout: float = 0.0
    seed: int | None = None

    def native(self) -> tuple[Any, ...]:
        scale, bias, softcap, sinks, alibi, dropout, seed = self
        if not (bias is sinks is alibi is None):
            bias, sinks, alibi = exported(bias), exported(sinks), exported(alibi)
        return scale, bias, softcap, sinks, alibi, dropout, seed, get_num_threads()


def forward(
    q: Any, k: Any, v: Any, mask: _native.Mask, options: Options, with_lse: bool
) -> tuple[Any, Any]:
    shape, channels = q.shape, v.shape[3:]
    out = empty_like(q) if shape[3:] == channels else empty(q, shape[:3] + channels)
    lse = empty(q, shape[:3], wide=True) if with_lse else None
    _native.attention(
        exported(q), exported(k), exported(v), mask, options.native(), exported(out), exported(lse)
    )
    return out, lse


def backward(
    q: Any,
    k: Any,
    v: Any,
    mask: _native.Mask,
    options: Options,
    upstream: tuple[Any, Any, Any, Any],
    *,
    for_bias: bool,
    for_sinks: bool,
) -> tuple[Any, Any, Any, Any, Any]:
    """The gradients of q, k, v, bias and sinks, from `upstream` = (out, lse, d_out, d_lse)."""
    gradients = (
        empty_like(q),
        empty_like(k),
        empty_like(v),
        empty(q, options.bias.shape, wide=True) if for_bias else None,
        empty(q, options.sinks.shape, wide=True) if for_sinks else None,
    )
    _native.attention_backward(
        exported(q),
        exported(k),
        exported(v),
        mask,
        options.native(),
        tuple(map(exported, upstream)),
        tuple(map(exported, gradients)),
    )
    return gradients


def weights(q: Any, k: Any, mask: _native.Mask, options: Options) -> Any:
    out = empty(q, q.shape[:3] + k.shape[2:3])
    _native.attention_weights(exported(q), exported(k), mask, options.native(), exported(out))
    return out


def merge(outs: Sequence[Any], lses: Sequence[Any]) -> tuple[Any, Any]:
    out, lse = empty_like(outs[0]), empty(outs[0], outs[0].shape[:3], wide=True)
    _native.merge(
        list(map(exported, outs)), list(map(exported, lses)), exported(out), exported(lse)
    )
    return out, lse
