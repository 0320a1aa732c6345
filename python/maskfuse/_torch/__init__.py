"""The calls on tensors. This package is imported on first use, so that NumPy users need no torch.

Eager calls on plain tensors go straight to the native module (`eager`). Whatever needs to see
operators, such as torch.compile or a tensor subclass, gets those of `operators` and `masks`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from maskfuse import _calls
from maskfuse._arrays import mixed_kinds
from maskfuse._calls import Options
from maskfuse._torch import eager, operators
from maskfuse._tracing import tracing
from maskfuse.masks.mask import Mask


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Mask | None,
    options: Options,
    with_lse: bool,
    slots: int | None = None,
) -> Any:
    """With `slots`, k and v are a cache's arrays: see `_calls.forward`."""
    if torch._C._is_any_autocast_enabled():
        q, k, v = autocast(q, *_first(slots, k, v))
    if options.dropout and options.seed is None:
        options = options._replace(seed=new_seed(q))
    if not (type(q) is type(k) is type(v) is Tensor) or _watched() or q.is_meta or q.is_nested:
        _check_tensors("attention", "q, k and v", q, k, v)
        k, v = _first(slots, k, v)
        return operators.attention(q, k, v, mask, options)
    if slots is None and needs_gradient(q, k, v, options.bias, options.sinks):
        return eager.attention(q, k, v, options.bias, options.sinks, mask, options)
    return _calls.forward(q, k, v, mask, options, with_lse, slots)


def weights(q: Tensor, k: Tensor, mask: Mask | None, options: Options) -> Any:
    _check_tensors("attention_weights", "q and k", q, k)
    q, k = autocast(q, k)
    if options.dropout and options.seed is None:
        options = options._replace(seed=new_seed(q))
    if _is_direct(q, k, options.bias, options.sinks):
        return _calls.weights(q, k, mask, options)
    return operators.weights(q, k, mask, options)


def merge(outs: Sequence[Tensor], lses: Sequence[Tensor]) -> Any:
    _check_tensors("merge", "outs and lses", *outs, *lses)
    return (_calls if _is_direct(*outs, *lses) else operators).merge(outs, lses)


def new_seed(q: Tensor) -> Tensor:
    """From q's device's generator: `manual_seed` sets it, and each replay of a graph moves it."""
    return torch.randint(2**62, (), device=q.device if q.is_cuda else "cpu")


def autocast(*tensors: Tensor) -> list[Tensor]:
    """The tensors in the dtype that autocast would give the inputs of a matrix product."""
    return [
        x.to(torch.get_autocast_dtype(x.device.type))
        if isinstance(x, Tensor)
        and x.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and x.device.type in ("cpu", "cuda")
        and torch.is_autocast_enabled(x.device.type)
        else x
        for x in tensors
    ]


def needs_gradient(*tensors: Tensor | None) -> bool:
    if torch.is_grad_enabled():
        for x in tensors:
            if x is not None and x.requires_grad:
                return True
    return False


def _first(slots: int | None, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    return (k, v) if slots is None else (k[:, :, :slots], v[:, :, :slots])


def _watched() -> bool:
    if tracing():
        return True
    if forward_ad._current_level >= 0:
        raise NotImplementedError("maskfuse has no forward-mode derivative; use backward()")
    return torch._C._are_functorch_transforms_active()


def _is_direct(*tensors: Tensor | None) -> bool:
    plain = all(x is None or (type(x) is Tensor and not x.is_meta) for x in tensors)
    return plain and not _watched() and not needs_gradient(*tensors)


def _check_tensors(call: str, names: str, *arrays: Any) -> None:
    if not all(isinstance(array, Tensor) for array in arrays):
        raise mixed_kinds(call, names, arrays)
    if any(array.is_nested for array in arrays):
        raise TypeError(f"{call}: {names} must not be nested; pad them, and pass padding(lengths)")
