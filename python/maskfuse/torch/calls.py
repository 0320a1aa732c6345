"""The calls on tensors, and their two routes to the kernels.

Eager calls on plain tensors go straight to the native module. Whatever needs to see an operator,
such as torch.compile, torch.func or a tensor subclass, gets one. ONNX export reaches no kernel.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from maskfuse import _calls
from maskfuse._arrays import mixed_kinds
from maskfuse._options import Options
from maskfuse.masks.mask import Mask
from maskfuse.torch import compat, decomposition
from maskfuse.torch.onnx.pattern import onnx_pattern
from maskfuse.torch.operators import attention as operators
from maskfuse.torch.operators import derivatives  # noqa: F401 (it registers them)
from maskfuse.torch.operators.gradients import MaskfuseAttention
from maskfuse.torch.operators.masks import for_both_passes

_attend_with_gradients = MaskfuseAttention.apply


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Mask | None,
    options: Options,
    with_lse: bool,
    layout: _calls.Layout | None = None,
) -> Any:
    if compat.is_any_autocast_enabled():
        if layout is not None and k.dtype != autocast(q)[0].dtype:
            k, v, layout = gathered(k, layout), gathered(v, layout), None
        q, k, v = autocast(q, k, v)
    arrays: tuple[Any, ...] = ()
    if options:
        options = seeded(q, options) if "dropout" in options else options
        if "bias" in options or "sinks" in options or "alibi" in options:
            arrays = options.get("bias"), options.get("sinks"), options.get("alibi")
    direct = compat.is_direct((q, k, v), options)
    may_learn = direct and (q.requires_grad or k.requires_grad or v.requires_grad or arrays)
    if direct and not (may_learn and needs_gradient(q, k, v, *arrays)):
        return _calls.forward(q, k, v, mask, options, with_lse, layout)
    if not direct:
        _check_tensors("attention", "q, k and v", q, k, v)
    if layout is not None:
        if layout[1] is not None and not is_differentiated(q, k, v, *arrays):
            pages = torch.as_tensor(layout[1], device=q.device)
            return operators.paged(q, k, v, layout[0], pages, *operators.packed(mask, options))
        k, v = gathered(k, layout), gathered(v, layout)
    if direct:
        if mask is not None and mask._functions:
            mask = for_both_passes(mask, q, k)
        results = _attend_with_gradients((mask, options, with_lse), q, k, v, *arrays)
        return results if with_lse else (results, None)
    if compat.is_exporting_onnx():
        return decomposition.attention(q, k, v, onnx_pattern(q, k, mask, options), options)
    return operators.attention(q, k, v, *_packed(mask, options, q, k, v))


def weights(q: Tensor, k: Tensor, mask: Mask | None, options: Options) -> Any:
    _check_tensors("attention_weights", "q and k", q, k)
    q, k = autocast(q, k)
    options = seeded(q, options)
    learned = q, k, options.get("bias"), options.get("sinks")
    if compat.is_direct((q, k), options) and not needs_gradient(*learned):
        return _calls.weights(q, k, mask, options)
    if compat.is_exporting_onnx():
        return decomposition.weights(q, k, onnx_pattern(q, k, mask, options), options)
    return operators.weights(q, k, *_packed(mask, options, q, k))


def merge(outs: Sequence[Tensor], lses: Sequence[Tensor]) -> Any:
    _check_tensors("merge", "outs and lses", *outs, *lses)
    if compat.is_direct((*outs, *lses), {}) and not needs_gradient(*outs, *lses):
        return _calls.merge(outs, lses)
    return (decomposition if compat.is_exporting_onnx() else operators).merge(outs, lses)


def new_seed(q: Tensor) -> Tensor:
    """From q's device's generator: `manual_seed` sets it, and each replay of a graph moves it."""
    return torch.randint(2**62, (), device=q.device if q.is_cuda else "cpu")


def autocast(*tensors: Tensor) -> Sequence[Tensor]:
    """The tensors in the dtype that autocast would give the inputs of a matrix product."""
    if not compat.is_any_autocast_enabled():
        return tensors
    return [
        x.to(torch.get_autocast_dtype(x.device.type))
        if isinstance(x, Tensor)
        and x.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and x.device.type in ("cpu", "cuda")
        and torch.is_autocast_enabled(x.device.type)
        else x
        for x in tensors
    ]


def need_no_care(one: Any, other: Any) -> bool:
    """Whether both are plain tensors, with no gradient, autocast or tracing to think of."""
    return (
        type(one) is type(other) is Tensor
        and not (one.requires_grad or other.requires_grad)
        and not (compat.tracing() or compat.is_any_autocast_enabled())
    )


def needs_gradient(*tensors: Tensor | None) -> bool:
    if torch.is_grad_enabled():
        for x in tensors:
            if x is not None and x.requires_grad:
                return True
    return False


def is_differentiated(*tensors: Tensor | None) -> bool:
    return needs_gradient(*tensors) or compat.in_forward_mode()


def seeded(q: Tensor, options: Options) -> Options:
    if options.get("dropout") and "seed" not in options:
        return {**options, "seed": new_seed(q)}
    return options


def _packed(mask: Mask | None, options: Options, q: Tensor, k: Tensor, *more: Tensor) -> list[Any]:
    may_learn = torch.is_grad_enabled()
    if compat.compiles_for_these_inputs():
        may_learn = needs_gradient(q, k, *more, options.get("bias"), options.get("sinks"))
    if may_learn or compat.in_forward_mode():
        mask = for_both_passes(mask, q, k)
    return operators.packed(mask, options)


def gathered(x: Tensor, layout: _calls.Layout) -> Tensor:
    """Keys or values as [B, Hkv, Lk, ·]. Those outside the arrays are hidden, so any row serves."""
    length, pages, starts = layout
    if pages is not None:
        pages = torch.as_tensor(pages, device=x.device).clamp(0, x.shape[0] - 1)
        x = x[pages].transpose(1, 2).flatten(2, 3)
    elif starts is not None:
        keys = torch.arange(x.shape[2] if length is None else length, device=x.device)
        rows = torch.as_tensor(starts, device=x.device)[:, None] + keys
        x = x[0][:, rows.clamp(0, x.shape[2] - 1)].transpose(0, 1)
    return x[:, :, :length]


def _check_tensors(call: str, names: str, *arrays: Any) -> None:
    if not all(isinstance(array, Tensor) for array in arrays):
        raise mixed_kinds(call, names, arrays)
    if any(array.is_nested for array in arrays):
        raise TypeError(f"{call}: {names} must not be nested; pad them, and pass padding(lengths)")
    for array in arrays:
        if array.layout is not torch.strided:
            raise TypeError(f"{call}: {names} must be strided, but one is {array.layout}")
