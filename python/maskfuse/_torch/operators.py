"""The calls as PyTorch operators, `torch.ops.maskfuse.*`, with the signatures of `_calls`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from maskfuse import _calls
from maskfuse._calls import Options
from maskfuse._torch import derivatives
from maskfuse._torch.handles import hold_for_backward, mask_of
from maskfuse._torch.registry import define, differentiable, saved
from maskfuse.masks.mask import Mask

_SETTINGS = (
    "Tensor? mask, float? scale, Tensor? bias, float? softcap, Tensor? sinks, Tensor? alibi, "
    "float dropout, Tensor? seed"
)


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Mask | None, options: Options) -> Any:
    return _attention(q, k, v, *_settings(mask, options))


def backward(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask | None, options: Options, *rest: Any
) -> list[Tensor | None]:
    return _gradients((q, k, v, *_settings(mask, options)), *rest)


def weights(q: Tensor, k: Tensor, mask: Mask | None, options: Options) -> Any:
    return _weights(q, k, *_settings(mask, options))


def merge(outs: Sequence[Tensor], lses: Sequence[Tensor]) -> Any:
    return _merge(outs, lses)


def _settings(mask: Mask | None, options: Options) -> tuple[Any, ...]:
    seed = options.seed
    if seed is not None and not isinstance(seed, Tensor):
        seed = torch.full((), seed, dtype=torch.int64, device="cpu")
    return None if mask is None else mask._handle, *options[:-1], seed


def _unpacked(handle: Tensor | None, *options: Any) -> tuple[Mask | None, Options]:
    mask = None if handle is None else mask_of(handle)
    if mask is not None:
        hold_for_backward(mask)
    return mask, Options(*options)


def _gradients(
    inputs: Sequence[Any], upstream: tuple[Any, ...], for_bias: bool, for_sinks: bool
) -> list[Tensor | None]:
    *d_qkv, d_bias, d_sinks = _backward(*upstream, for_bias, for_sinks, *inputs)
    return [*d_qkv, d_bias if for_bias else None, d_sinks if for_sinks else None]


def _differentiate_attention(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> Any:
    *inputs, out, lse = saved(ctx)
    upstream = out, lse, torch.zeros_like(out) if d_out is None else d_out, d_lse
    wanted = ctx.needs_input_grad
    d_q, d_k, d_v, d_bias, d_sinks = _gradients(inputs, upstream, wanted[5], wanted[7])
    return d_q, d_k, d_v, None, None, d_bias, None, d_sinks, None, None, None


_attention = differentiable(
    define(
        f"attention(Tensor q, Tensor k, Tensor v, {_SETTINGS}) -> (Tensor, Tensor)",
        lambda q, k, v, *settings: _calls.forward(q, k, v, *_unpacked(*settings), True),
        lambda q, k, v, *_: _calls.empty_results(q, v, True),
    ),
    _differentiate_attention,
)


def _run_backward(*arguments: Any) -> tuple[Tensor, ...]:
    for_bias, for_sinks, q, k, v, *settings = arguments[4:]
    mask, options = _unpacked(*settings)
    gradients = _calls.backward(q, k, v, mask, options, arguments[:4], for_bias, for_sinks)
    return tuple(q.new_empty(0) if x is None else x for x in gradients)


def _allocate_backward(*arguments: Any) -> tuple[Tensor, ...]:
    for_bias, for_sinks, q, k, v, _, *options = arguments[4:]
    gradients = _calls.empty_gradients(q, k, v, Options(*options), for_bias, for_sinks)
    return tuple(q.new_empty(0) if x is None else x for x in gradients)


def _refuse_second_derivative(*_: Any) -> Any:
    raise NotImplementedError(
        "attention has no second derivative. attention_weights(q, k, mask) @ v has one, at the "
        "cost of the dense weights"
    )


_backward = differentiable(
    define(
        "attention_backward(Tensor out, Tensor lse, Tensor d_out, Tensor? d_lse, bool for_bias, "
        f"bool for_sinks, Tensor q, Tensor k, Tensor v, {_SETTINGS}) "
        "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
        _run_backward,
        _allocate_backward,
    ),
    _refuse_second_derivative,
)


def _differentiate_weights(ctx: Any, d_weights: Tensor | None) -> Any:
    if d_weights is None:
        return (None,) * 10
    q, k, handle, *settings, result = saved(ctx)
    options = Options(*settings)
    wide = torch.promote_types(q.dtype, torch.float32)
    q, k = q.to(wide), k.to(wide)
    if result.dtype != wide:
        result = _weights(q, k, handle, *options)
    probabilities = result
    if options.dropout:
        probabilities = _weights(q, k, handle, *options._replace(dropout=0.0))
    d_q, d_k, d_bias, d_sinks = derivatives.of_weights(
        q, k, options, probabilities, result, d_weights
    )
    return d_q, d_k, None, None, d_bias, None, d_sinks, None, None, None


_weights = differentiable(
    define(
        f"weights(Tensor q, Tensor k, {_SETTINGS}) -> Tensor",
        lambda q, k, *settings: _calls.weights(q, k, *_unpacked(*settings)),
        lambda q, k, *_: _calls.empty_weights(q, k),
    ),
    _differentiate_weights,
)


def _save_parts(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[0], *inputs[1])


def _differentiate_merge(ctx: Any, d_out: Tensor, d_lse: Tensor) -> Any:
    out, lse, *parts = ctx.saved_tensors
    count = len(parts) // 2
    gradients = [
        derivatives.of_merged_part(parts[n], parts[count + n], out, lse, d_out, d_lse)
        for n in range(count)
    ]
    return [pair[0] for pair in gradients], [pair[1] for pair in gradients]


_merge = define(
    "merge(Tensor[] outs, Tensor[] lses) -> (Tensor, Tensor)",
    _calls.merge,
    lambda outs, _: _calls.empty_results(outs[0], outs[0], True),
)
torch.library.register_autograd(_merge, _differentiate_merge, setup_context=_save_parts)
