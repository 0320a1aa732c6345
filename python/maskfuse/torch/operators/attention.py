"""The calls as PyTorch operators. Each takes a mask's handle and then the options, one by one."""

from typing import Any

import torch
from torch import Tensor

from maskfuse import _calls
from maskfuse._options import KINDS, Options
from maskfuse.masks.mask import Mask
from maskfuse.torch.operators.handles import TracedMask, hold_for_backward, mask_of
from maskfuse.torch.operators.masks import handle_of
from maskfuse.torch.operators.registry import define

SETTINGS = ", ".join(["Tensor? mask", *(f"{kind.schema} {name}" for name, kind in KINDS.items())])


def packed(mask: Mask | None, options: Options) -> list[Any]:
    """The operators' last arguments."""
    seed = options.get("seed")
    if seed is not None and not isinstance(seed, Tensor):
        options = {**options, "seed": torch.full((), seed, dtype=torch.int64, device="cpu")}
    values = [options.get(name, kind.default) for name, kind in KINDS.items()]
    return [None if mask is None else handle_of(mask), *values]


def unpacked(handle: Tensor | None, *values: Any) -> tuple[Mask | None, Options]:
    options: Any = {name: x for name, x in zip(KINDS, values, strict=True) if x is not None}
    return None if handle is None else TracedMask(handle), options


def _resolved(handle: Tensor | None, *values: Any) -> tuple[Mask | None, Options]:
    mask = None if handle is None else mask_of(handle)
    if mask is not None:
        hold_for_backward(mask)
    return mask, unpacked(None, *values)[1]


def _check_ranks(call: str, **tensors: Tensor) -> None:
    for name, x in tensors.items():
        if x.ndim != 4:
            raise ValueError(f"{call}: {name} has shape {list(x.shape)}; it must be 4-D")


def _allocate_attention(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    _check_ranks("attention", q=q, k=k, v=v)
    return _calls.empty_results(q, q.shape, v.shape[3], True)


def _run_backward(*arguments: Any) -> tuple[Tensor, ...]:
    for_bias, for_sinks, q, k, v, *settings = arguments[4:]
    gradients = _calls.backward(q, k, v, *_resolved(*settings), arguments[:4], for_bias, for_sinks)
    return tuple(q.new_empty(0) if x is None else x for x in gradients)


def _allocate_backward(*arguments: Any) -> tuple[Tensor, ...]:
    for_bias, for_sinks, q, k, v, *settings = arguments[4:]
    gradients = _calls.empty_gradients(q, k, v, unpacked(*settings)[1], for_bias, for_sinks)
    return tuple(q.new_empty(0) if x is None else x for x in gradients)


attention = define(
    f"attention(Tensor q, Tensor k, Tensor v, {SETTINGS}) -> (Tensor, Tensor)",
    lambda q, k, v, *settings: _calls.forward(q, k, v, *_resolved(*settings), True),
    _allocate_attention,
)
paged = define(
    "paged_attention(Tensor q, Tensor k, Tensor v, SymInt? length, Tensor pages, "
    f"{SETTINGS}) -> (Tensor, Tensor)",
    lambda q, k, v, length, pages, *settings: _calls.forward(
        q, k, v, *_resolved(*settings), True, (length, pages, None)
    ),
    _allocate_attention,
)
backward = define(
    "attention_backward(Tensor out, Tensor lse, Tensor d_out, Tensor? d_lse, bool for_bias, "
    f"bool for_sinks, Tensor q, Tensor k, Tensor v, {SETTINGS}) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _run_backward,
    _allocate_backward,
)
weights = define(
    f"weights(Tensor q, Tensor k, {SETTINGS}) -> Tensor",
    lambda q, k, *settings: _calls.weights(q, k, *_resolved(*settings)),
    lambda q, k, *_: _calls.empty_weights(q, k),
)
merge = define(
    "merge(Tensor[] outs, Tensor[] lses) -> (Tensor, Tensor)",
    _calls.merge,
    lambda outs, _: _calls.empty_merged(outs),
)
