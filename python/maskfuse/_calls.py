"""The native calls on arrays of either kind: allocate the results, and run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from maskfuse import _cuda, _native
from maskfuse._arrays import empty, empty_like
from maskfuse._recycling import recycled
from maskfuse._threads import get_num_threads
from maskfuse.masks.mask import Mask

_EVERYTHING = _native.Mask()


class Options(NamedTuple):
    scale: float | None = None
    bias: Any = None
    softcap: float | None = None
    sinks: Any = None
    alibi: Any = None
    dropout: float = 0.0
    seed: Any = None  # An integer, or a tensor that holds one.


def _settings(q: Any, mask: Mask | None, options: Options) -> tuple[Any, Options, int, Any]:
    seed = options.seed
    context = _cuda.context(q, seed) if _cuda.holds(q) else None
    if seed is not None:
        seed = 0 if context and _cuda.holds(seed) else int(seed) % 2**64
        options = Options(*options[:-1], seed)
    return _EVERYTHING if mask is None else mask._native, options, get_num_threads(), context


def empty_results(q: Any, v: Any, with_lse: bool) -> tuple[Any, Any]:
    shape, values = q.shape, v.shape
    if not (shape and values) or shape[-1] == values[-1]:
        out = empty_like(q)
    else:
        out = empty(q, (*shape[:-1], values[-1]))
    return out, empty(q, shape[:3], wide=True) if with_lse else None


def forward(
    q: Any,
    k: Any,
    v: Any,
    mask: Mask | None,
    options: Options,
    with_lse: bool,
    slots: int | None = None,
) -> tuple[Any, Any]:
    """Reads only the first `slots` keys if that is given, which is quicker than slicing."""
    out, lse = empty_results(q, v, with_lse)
    out = recycled(out)
    _native.attention(q, k, v, slots, _settings(q, mask, options), out, lse)
    return out, lse


def empty_gradients(
    q: Any, k: Any, v: Any, options: Options, for_bias: bool, for_sinks: bool
) -> tuple[Any, Any, Any, Any, Any]:
    d_bias = empty(q, options.bias.shape, wide=True) if for_bias else None
    d_sinks = empty(q, options.sinks.shape, wide=True) if for_sinks else None
    return empty_like(q), empty_like(k), empty_like(v), d_bias, d_sinks


def backward(
    q: Any,
    k: Any,
    v: Any,
    mask: Mask | None,
    options: Options,
    upstream: tuple[Any, ...],
    for_bias: bool,
    for_sinks: bool,
) -> tuple[Any, Any, Any, Any, Any]:
    """The gradients of q, k, v, bias and sinks, from `upstream` = (out, lse, d_out, d_lse)."""
    d_q, d_k, d_v, d_bias, d_sinks = empty_gradients(q, k, v, options, for_bias, for_sinks)
    gradients = recycled(d_q), recycled(d_k), recycled(d_v), d_bias, d_sinks
    _native.attention_backward(q, k, v, _settings(q, mask, options), upstream, gradients)
    return gradients


def empty_weights(q: Any, k: Any) -> Any:
    return empty(q, q.shape[:3] + k.shape[2:3])


def weights(q: Any, k: Any, mask: Mask | None, options: Options) -> Any:
    out = empty_weights(q, k)
    _native.attention_weights(q, k, _settings(q, mask, options), out)
    return out


def merge(outs: Sequence[Any], lses: Sequence[Any]) -> tuple[Any, Any]:
    out, lse = empty_results(outs[0], outs[0], True)
    _native.merge(outs, lses, out, lse, _cuda.context(out) if _cuda.holds(out) else None)
    return out, lse
