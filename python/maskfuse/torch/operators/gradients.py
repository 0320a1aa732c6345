"""Attention's derivative, which both routes share, and the derivative of that."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from maskfuse import _calls
from maskfuse._options import KINDS, Options
from maskfuse.masks.mask import Mask
from maskfuse.torch import compat
from maskfuse.torch.operators import attention as operators
from maskfuse.torch.operators import decomposed
from maskfuse.torch.operators.registry import differentiate, strided

_LEARNED = ("q", "k", "v", "bias", "sinks")
_INPUTS = ("q", "k", "v", "mask", *KINDS)


def gradients(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Mask | None,
    options: Options,
    upstream: tuple[Any, ...],
    for_bias: bool,
    for_sinks: bool,
) -> Sequence[Tensor | None]:
    """Those of q, k, v, bias and sinks, from `upstream` = (out, lse, d_out, d_lse)."""
    out, lse, d_out, d_lse = upstream
    if d_out is None:
        d_out = torch.zeros_like(out)
    tensors = (q, k, v, d_out) if d_lse is None else (q, k, v, d_out, d_lse)
    if not torch.is_grad_enabled() and compat.is_direct(tensors, options):
        return _calls.backward(
            q, k, v, mask, options, (out, lse, d_out, d_lse), for_bias, for_sinks
        )
    d_out, d_lse = strided(d_out), strided(d_lse)
    if compat.in_forward_mode():
        named = _named(q, k, v, options, d_out, d_lse)
        return list(map(decomposed.backward(q, k, mask, options)(named).get, _LEARNED))
    *d_qkv, d_bias, d_sinks = operators.backward(
        out, lse, d_out, d_lse, for_bias, for_sinks, q, k, v, *operators.packed(mask, options)
    )
    return *d_qkv, d_bias if for_bias else None, d_sinks if for_sinks else None


def _named(
    q: Tensor, k: Tensor, v: Tensor, options: Options, d_out: Tensor, d_lse: Tensor | None
) -> dict[str, Tensor]:
    tensors = q, k, v, options.get("bias"), options.get("sinks"), d_out, d_lse
    pairs = zip((*_LEARNED, "d_out", "d_lse"), tensors, strict=True)
    return {name: x for name, x in pairs if x is not None}


class MaskfuseAttention(compat.Node):
    """The direct route's node, which spares the cost of dispatching an operator."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Mask | None, Options, bool], *tensors: Any) -> Any:
        """`tensors` are q, k and v, and then nothing or the bias, sinks and alibi of the options.

        The log-sum-exp is a result only if `call` asks for it, since each costs microseconds.
        """
        mask, options, with_lse = call
        results = _calls.forward(tensors[0], tensors[1], tensors[2], mask, options, True)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*results, *tensors)
        if len(tensors) > 3:
            options = {**options, "bias": None, "sinks": None, "alibi": None}
        ctx.call = mask, options
        return results if with_lse else results[0]

    @staticmethod
    def backward(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None = None) -> tuple[Any, ...]:
        mask, options = ctx.call
        out, lse, q, k, v, *arrays = ctx.saved_tensors
        if not arrays:
            found = gradients(q, k, v, mask, options, (out, lse, d_out, d_lse), False, False)
            return None, found[0], found[1], found[2]
        given = {**options, "bias": arrays[0], "sinks": arrays[1], "alibi": arrays[2]}
        options = cast(Options, {name: x for name, x in given.items() if x is not None})
        wanted = ctx.needs_input_grad[4:6]
        return None, *gradients(q, k, v, mask, options, (out, lse, d_out, d_lse), *wanted), None


def _first_derivative(inputs: list[Any], results: Any, upstream: Any, wanted: list[bool]) -> Any:
    q, k, v, *settings = inputs
    mask, options = operators.unpacked(*settings)
    learned = (wanted[_INPUTS.index(name)] for name in _LEARNED[3:])
    found = gradients(q, k, v, mask, options, (*results, *upstream), *learned)
    return list(map(dict(zip(_LEARNED, found, strict=True)).get, _INPUTS))


def _second_derivative(inputs: list[Any], _: Any, upstream: Any, __: Any) -> Any:
    """The decomposition recomputes `out` and `lse`, so they get no gradient of their own."""
    d_out, d_lse, for_bias, for_sinks, q, k, v, *settings = inputs[2:]
    mask, options = operators.unpacked(*settings)
    first, pull_back = decomposed.vjp(
        decomposed.backward(q, k, mask, options), _named(q, k, v, options, d_out, d_lse)
    )
    given = dict(zip(_LEARNED, upstream, strict=True))
    given |= {name: None for name, used in (("bias", for_bias), ("sinks", for_sinks)) if not used}
    (found,) = pull_back(
        {
            name: torch.zeros_like(x) if given[name] is None else given[name].to(x.dtype)
            for name, x in first.items()
        }
    )
    return [None, None, found["d_out"], found.get("d_lse"), None, None, *map(found.get, _INPUTS)]


differentiate(operators.attention, _first_derivative, decomposed.attention)
differentiate(operators.backward, _second_derivative)
