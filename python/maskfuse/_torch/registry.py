"""Registering operators as `torch.ops.maskfuse.*`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]

# A replayed CUDA graph would go on using the mask that it was captured with.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides, torch.Tag.cudagraph_unsafe)


def define(schema: str, run: Function, allocate: Function) -> Any:
    """Gives the new operator. `allocate` tells tracers the shapes of the results."""
    name = schema[: schema.index("(")]
    torch.library.define(f"maskfuse::{name}", schema.removeprefix(name), tags=_TAGS)
    torch.library.impl(f"maskfuse::{name}", "default", run)
    torch.library.register_fake(f"maskfuse::{name}", allocate)
    return getattr(torch.ops.maskfuse, name).default


def differentiable(operator: Any, derivative: Function) -> Function:
    """Gives a function that calls `operator`, whose inputs must hold no lists.

    `derivative` takes the context, from which `saved` reads, and the gradient of each result.
    """
    torch.library.register_autograd(operator, derivative, setup_context=_save)

    class Transformable(torch.autograd.Function):
        """torch.func.grad takes this, and not a derivative registered as above."""

        generate_vmap_rule = True
        setup_context = staticmethod(_save)
        backward = staticmethod(derivative)

        @staticmethod
        def forward(*inputs: Any) -> Any:
            return operator(*inputs)

    def call(*inputs: Any) -> Any:
        if torch._C._are_functorch_transforms_active():
            return Transformable.apply(*inputs)
        return operator(*inputs)

    return call


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    values = (*inputs, *output) if isinstance(output, tuple) else (*inputs, output)
    ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in values))
    ctx.numbers = [None if isinstance(x, Tensor) else x for x in values]
    ctx.set_materialize_grads(False)


def saved(ctx: Any) -> list[Any]:
    """The inputs, and then the results."""
    return [n if x is None else x for x, n in zip(ctx.saved_tensors, ctx.numbers, strict=True)]
