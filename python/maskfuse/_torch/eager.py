"""Attention as a node of the autograd graph, without the cost of dispatching an operator."""

from typing import Any

import torch
from torch import Tensor

from maskfuse import _calls
from maskfuse._calls import Options
from maskfuse._torch import operators
from maskfuse._tracing import tracing
from maskfuse.masks.mask import Mask


class MaskfuseAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        bias: Tensor | None,
        sinks: Tensor | None,
        mask: Mask | None,
        options: Options,
    ) -> tuple[Tensor, Tensor]:
        out, lse = _calls.forward(q, k, v, mask, options, True)
        ctx.set_materialize_grads(False)
        if bias is sinks is options.alibi is None:
            ctx.save_for_backward(q, k, v, out, lse)
        else:
            ctx.save_for_backward(q, k, v, out, lse, bias, sinks, options.alibi)
            options = options._replace(bias=None, sinks=None, alibi=None)
        ctx.call = mask, options
        return out, lse

    @staticmethod
    def backward(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
        mask, options = ctx.call
        q, k, v, out, lse, *arrays = ctx.saved_tensors
        if arrays:
            options = options._replace(bias=arrays[0], sinks=arrays[1], alibi=arrays[2])
        upstream = out, lse, torch.zeros_like(out) if d_out is None else d_out, d_lse
        wanted = ctx.needs_input_grad[3:5]
        # With create_graph=True, it is the operator that refuses a second derivative.
        if torch.is_grad_enabled() or tracing():
            return *operators.backward(q, k, v, mask, options, upstream, *wanted), None, None
        return *_calls.backward(q, k, v, mask, options, upstream, *wanted), None, None


# `Function.apply` adds microseconds of Python to serve torch.func, whose calls never come here.
attention: Any = super(torch.autograd.Function, MaskfuseAttention).apply
