"""The public attention calls."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from maskfuse import _bridge, _calls
from maskfuse._arrays import is_tensor, mixed_kinds
from maskfuse._options import Options, checked_options, takes_options
from maskfuse.masks.mask import Mask, as_mask

if TYPE_CHECKING:
    from typing_extensions import Unpack


@takes_options
def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    return_lse: bool = False,
    **options: "Unpack[Options]",
) -> Any:
    """softmax(scores) · v over the keys that the mask shows. A row that sees none gives zeros.

    q is [B, H, Lq, D], k is [B, Hkv, Lk, D] and v is [B, Hkv, Lk, Dv]: NumPy arrays or tensors with
    any strides. `mask` is a mask, or a boolean array [B, Q, K] or [B, H, Q, K] in which True is
    visible. A score is softcap · tanh(scale · q·k / softcap) + bias − alibi[h] · |p − j|, and
    `sinks` is one more logit for each head. `return_lse` adds the log-sum-exp, [B, H, Lq].
    """
    if mask is not None and not isinstance(mask, Mask):
        mask = as_mask("attention", mask)
    if options:
        options = checked_options("attention", q, options)
    if is_tensor(q):
        out, lse = _bridge.attention(q, k, v, mask, options, return_lse)
    else:
        _check_arrays("attention", "q, k and v", q, k, v)
        out, lse = _calls.forward(q, k, v, mask, options, return_lse)
    return (out, lse) if return_lse else out


@takes_options
def attention_weights(
    q: Any,
    k: Any,
    mask: Any = None,
    **options: "Unpack[Options]",
) -> Any:
    """The weights [B, H, Lq, Lk] that `attention` gives the values. Hidden pairs are exactly 0."""
    call = "attention_weights"
    mask = None if mask is None else as_mask(call, mask)
    options = checked_options(call, q, options)
    if is_tensor(q):
        return _bridge.weights(q, k, mask, options)
    _check_arrays(call, "q and k", q, k)
    return _calls.weights(q, k, mask, options)


def merge(outs: Iterable[Any], lses: Iterable[Any]) -> tuple[Any, Any]:
    """The output and log-sum-exp of attention over the union of disjoint sets of keys."""
    if not (isinstance(outs, Iterable) and isinstance(lses, Iterable)):
        got = f"a {type(outs).__name__} and a {type(lses).__name__}"
        raise TypeError(f"merge: outs and lses are {got}; each must be a list of arrays")
    outs, lses = list(outs), list(lses)
    if not outs:
        raise ValueError("merge: outs is empty; give at least one part")
    if is_tensor(outs[0]):
        out, lse = _bridge.merge(outs, lses)
        return out, lse
    _check_arrays("merge", "outs and lses", *outs, *lses)
    return _calls.merge(outs, lses)


def _check_arrays(call: str, names: str, *arrays: Any) -> None:
    for array in arrays:
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise mixed_kinds(call, names, arrays)
