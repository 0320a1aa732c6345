"""The decomposition, on the arguments of the operators."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from maskfuse._options import Options
from maskfuse.masks.mask import Mask
from maskfuse.torch import compat, decomposition
from maskfuse.torch.operators import attention as operators
from maskfuse.torch.pattern import read_pattern

Named = dict[str, Tensor]


def attention(q: Tensor, k: Tensor, v: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    operators.attention(*_detached((q, k, v, *settings)))  # It names any bad input.
    mask, options = operators.unpacked(*settings)
    return decomposition.attention(q, k, v, _pattern(q, k, mask, options), options)


def weights(q: Tensor, k: Tensor, *settings: Any) -> Tensor:
    operators.weights(*_detached((q, k, *settings)))
    mask, options = operators.unpacked(*settings)
    return decomposition.weights(q, k, _pattern(q, k, mask, options), options)


def merge(outs: list[Tensor], lses: list[Tensor]) -> tuple[Tensor, Tensor]:
    operators.merge(_detached(outs), _detached(lses))
    return decomposition.merge(outs, lses)


def backward(q: Tensor, k: Tensor, mask: Mask | None, options: Options) -> Callable[[Named], Named]:
    """Attention's derivative, as a function of tensors by name: q, k, v, d_out, and any of d_lse,
    bias and sinks. It gives the gradients of those that are inputs of attention."""
    pattern = _pattern(q, k, mask, options)

    def attend(inputs: Any) -> tuple[Tensor, Tensor]:
        qkv = (inputs[name] for name in "qkv")
        return decomposition.attention(*qkv, pattern, options | inputs)  # type: ignore[call-arg]

    def gradients(tensors: Named) -> Named:
        inputs = {name: x for name, x in tensors.items() if not name.startswith("d_")}
        (_, lse), pull_back = vjp(attend, inputs)
        d_lse = tensors["d_lse"] if "d_lse" in tensors else torch.zeros_like(lse)
        found: Named = pull_back((tensors["d_out"], d_lse))[0]
        return found

    return gradients


def vjp(function: Callable[[Named], Any], tensors: Named) -> Any:
    with compat.without_saved_tensor_hooks():
        return torch.func.vjp(function, tensors)


def _pattern(q: Tensor, k: Tensor, mask: Mask | None, options: Options) -> decomposition.Pattern:
    batch, heads, queries, _ = q.shape

    def weigh(dtype: torch.dtype, options: Options) -> Any:
        zeros = [
            torch.zeros(batch, heads, length, 1, dtype=dtype, device=q.device)
            for length in (queries, k.shape[2])
        ]
        return operators.weights(*zeros, *operators.packed(mask, options))

    per_head = torch.zeros(heads, dtype=torch.float64, device=q.device)
    return read_pattern(torch, weigh, per_head, options)


def _detached(values: Sequence[Any]) -> list[Any]:
    return [x.detach() if isinstance(x, Tensor) and x.is_floating_point() else x for x in values]
