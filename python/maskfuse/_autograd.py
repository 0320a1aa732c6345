"""Attention on tensors, as a node of PyTorch's autograd graph."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from maskfuse import _calls, _native
from maskfuse._calls import Options


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        bias: torch.Tensor | None,
        sinks: torch.Tensor | None,
        mask: _native.Mask,
        options: Options,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        out, lse = _calls.forward(q, k, v, mask, options, with_lse=True)
        ctx.save_for_backward(q, k, v, bias, sinks, options.alibi, out, lse)
        ctx.set_materialize_grads(False)
        ctx.mask, ctx.options = mask, options._replace(bias=None, sinks=None, alibi=None)
        return out, lse

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, d_out: torch.Tensor | None, d_lse: torch.Tensor | None
    ) -> tuple[torch.Tensor | None, ...]:
        q, k, v, bias, sinks, alibi, out, lse = ctx.saved_tensors
        gradients = _calls.backward(
            q,
            k,
            v,
            ctx.mask,
            ctx.options._replace(bias=bias, sinks=sinks, alibi=alibi),
            (out, lse, torch.zeros_like(out) if d_out is None else d_out, d_lse),
            for_bias=ctx.needs_input_grad[3],
            for_sinks=ctx.needs_input_grad[4],
        )
        return (*gradients, None, None)


def needs_gradient(*tensors: torch.Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: _native.Mask,
    options: Options,
    with_lse: bool,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    if needs_gradient(options.alibi):
        raise ValueError(
            "attention: alibi needs a gradient, which it cannot get; use bias= to learn it"
        )
    if not needs_gradient(q, k, v, options.bias, options.sinks):
        return _calls.forward(q, k, v, mask, options, with_lse)
    result: tuple[torch.Tensor, torch.Tensor] = _Attention.apply(
        q, k, v, options.bias, options.sinks, mask, options
    )
    return result
