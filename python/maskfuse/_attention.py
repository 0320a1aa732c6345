"""The public attention calls."""

import secrets
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from maskfuse import _calls, _native
from maskfuse._arguments import host_array, integer
from maskfuse._arrays import is_tensor
from maskfuse._calls import Options
from maskfuse._mask import as_mask

_EVERYTHING = _native.Mask()


def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    scale: float | None = None,
    bias: Any = None,
    softcap: float | None = None,
    sinks: Any = None,
    alibi: Any = None,
    dropout: float = 0.0,
    seed: int | None = None,
    return_lse: bool = False,
) -> Any:
    """softmax(scores) · v over the keys that the mask shows. A row that sees none gives zeros.

    q is [B, H, Lq, D], k is [B, Hkv, Lk, D] and v is [B, Hkv, Lk, Dv]: NumPy arrays or tensors with
    any strides. `mask` is a mask, or a boolean array [B, Q, K] or [B, H, Q, K] in which True is
    visible. A score is softcap · tanh(scale · q·k / softcap) + bias − alibi[h] · |p − j|, and
    `sinks` is one more logit for each head. `return_lse` adds the log-sum-exp, [B, H, Lq].
    """
    tensors = _are_tensors("attention", "q, k and v", q, k, v)
    native = _EVERYTHING if mask is None else as_mask("attention", mask)._native
    options = _options("attention", q, scale, bias, softcap, sinks, alibi, dropout, seed)
    if tensors:
        from maskfuse import _autograd

        out, lse = _autograd.attention(q, k, v, native, options, return_lse)
    else:
        out, lse = _calls.forward(q, k, v, native, options, return_lse)
    return (out, lse) if return_lse else out


def attention_weights(
    q: Any,
    k: Any,
    mask: Any = None,
    *,
    scale: float | None = None,
    bias: Any = None,
    softcap: float | None = None,
    sinks: Any = None,
    alibi: Any = None,
    dropout: float = 0.0,
    seed: int | None = None,
) -> Any:
    """The weights [B, H, Lq, Lk] that `attention` gives the values. Hidden pairs are exactly 0."""
    call = "attention_weights"
    tensors = _are_tensors(call, "q and k", q, k)
    native = _EVERYTHING if mask is None else as_mask(call, mask)._native
    options = _options(call, q, scale, bias, softcap, sinks, alibi, dropout, seed)
    if tensors:
        _refuse_gradient(call, q, k, options.bias, options.sinks, options.alibi)
    return _calls.weights(q, k, native, options)


def merge(outs: Sequence[Any], lses: Sequence[Any]) -> tuple[Any, Any]:
    """The output and log-sum-exp of attention over the union of disjoint sets of keys."""
    outs, lses = list(outs), list(lses)
    if not outs:
        raise ValueError("merge: outs is empty; give at least one part")
    if _are_tensors("merge", "outs and lses", *outs, *lses):
        _refuse_gradient("merge", *outs, *lses)
    return _calls.merge(outs, lses)


def _refuse_gradient(call: str, *tensors: Any) -> None:
    from maskfuse import _autograd

    if _autograd.needs_gradient(*tensors):
        raise ValueError(f"{call}: an input needs a gradient, which this call does not give")


def _are_tensors(call: str, names: str, *arrays: Any) -> bool:
    if all(map(is_tensor, arrays)):
        return True
    if all(isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in arrays):
        return False
    got = ", ".join(f"{type(a).__name__} {getattr(a, 'dtype', '')}".strip() for a in arrays)
    raise TypeError(f"{call}: {names} must be all float NumPy arrays or all tensors; got {got}")


def _options(
    call: str,
    q: Any,
    scale: Any,
    bias: Any,
    softcap: Any,
    sinks: Any,
    alibi: Any,
    dropout: Any,
    seed: Any,
) -> Options:
    dropout = _number(call, "dropout", dropout)
    if seed is not None:
        seed = integer(call, "seed", seed) % 2**64
    elif dropout > 0:
        seed = (
            int(sys.modules["torch"].randint(2**62, (), device="cpu"))
            if is_tensor(q)
            else secrets.randbits(62)
        )
    return Options(
        None if scale is None else _number(call, "scale", scale),
        None if bias is None else _beside(call, "bias", bias, q),
        None if softcap is None else _number(call, "softcap", softcap),
        None if sinks is None else _beside(call, "sinks", sinks, q),
        None if alibi is None else _beside(call, "alibi", alibi, q),
        dropout,
        seed,
    )


def _number(call: str, name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if not hasattr(value, "__float__") or getattr(value, "requires_grad", False) or np.shape(value):
        raise TypeError(f"{call}: {name} is {value!r}; it must be a number that needs no gradient")
    return float(value)


def _beside(call: str, name: str, value: Any, q: Any) -> Any:
    """An option's array, of the same kind as q."""
    if is_tensor(value):
        if is_tensor(q):
            return value
        if value.requires_grad:
            raise TypeError(f"{call}: {name} needs a gradient, so q, k and v must be tensors too")
    array = host_array(call, name, value)
    if array.dtype.kind in "iu":
        array = array.astype(np.float64)
    return sys.modules["torch"].tensor(array, device=q.device) if is_tensor(q) else array
