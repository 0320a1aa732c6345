"""The native calls on arrays of either kind: allocate the results, and run."""

from collections.abc import Sequence
from typing import Any

from maskfuse import _cuda, _native
from maskfuse._arguments import integer
from maskfuse._arrays import empty, empty_like
from maskfuse._native import max_head_size, max_length
from maskfuse._options import Options
from maskfuse._threads import get_num_threads
from maskfuse.masks.mask import Mask

Layout = tuple[int | None, Any, Any]
"""Where the keys lie, as C++'s `KeyLayout` has it: their length, `pages` and `starts`."""

_EVERYTHING = _native.Mask()


def settings(q: Any, mask: Mask | None, options: Options) -> tuple[Any, Options, int, Any]:
    seed = options.get("seed")
    context = _cuda.context(q, seed) if getattr(q, "is_cuda", False) else None
    if seed is not None:
        seed = 0 if context and _cuda.holds(seed) else integer("attention", "seed", seed) % 2**64
        options = {**options, "seed": seed}
    return _EVERYTHING if mask is None else mask._native, options, get_num_threads(), context


def _refused(like: Any) -> Any:
    """A result for a call that is past the limits. The native call names the limit."""
    return empty(like, (0,))


def empty_results(q: Any, shape: Sequence[int], channels: int, with_lse: bool) -> tuple[Any, Any]:
    """For a q of this shape, and values with that many channels."""
    out = empty_like(q) if shape[-1] == channels else empty(q, (*shape[:-1], channels))
    return out, empty(q, shape[:3], wide=True) if with_lse else None


def forward(
    q: Any,
    k: Any,
    v: Any,
    mask: Mask | None,
    options: Options,
    with_lse: bool,
    layout: Layout | None = None,
) -> tuple[Any, Any]:
    shape, values = q.shape, v.shape
    if (
        len(shape) == len(values) == 4
        and shape[2] <= max_length
        and (values[2] <= max_length or layout is not None)
        and shape[3] <= max_head_size
        and values[3] <= max_head_size
    ):
        out, lse = empty_results(q, shape, values[3], with_lse)
    else:
        out, lse = _refused(q), None
    _native.attention(q, k, v, layout, settings(q, mask, options), out, lse)
    return out, lse


def empty_gradients(
    q: Any, k: Any, v: Any, options: Options, for_bias: bool, for_sinks: bool
) -> tuple[Any, Any, Any, Any, Any]:
    d_bias = empty(q, options["bias"].shape, wide=True) if for_bias else None
    d_sinks = empty(q, options["sinks"].shape, wide=True) if for_sinks else None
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
    gradients = empty_gradients(q, k, v, options, for_bias, for_sinks)
    _native.attention_backward(q, k, v, settings(q, mask, options), upstream, gradients)
    return gradients


def empty_weights(q: Any, k: Any) -> Any:
    return empty(q, q.shape[:3] + k.shape[2:3])


def weights(q: Any, k: Any, mask: Mask | None, options: Options) -> Any:
    fits = q.ndim == k.ndim == 4 and max(q.shape[2], k.shape[2]) <= max_length
    out = empty_weights(q, k) if fits and q.shape[3] <= max_head_size else _refused(q)
    _native.attention_weights(q, k, settings(q, mask, options), out)
    return out


def empty_merged(outs: Sequence[Any]) -> tuple[Any, Any]:
    return empty_like(outs[0]), empty(outs[0], outs[0].shape[:3], wide=True)


def merge(outs: Sequence[Any], lses: Sequence[Any]) -> tuple[Any, Any]:
    out, lse = empty_merged(outs)
    _native.merge(outs, lses, out, lse, _cuda.context(out) if _cuda.holds(out) else None)
    return out, lse
