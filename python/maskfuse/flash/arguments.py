"""FlashAttention's arguments, checked and put in maskfuse's terms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from maskfuse._arguments import number
from maskfuse._options import Options, checked_options
from maskfuse._tracing import tracing
from maskfuse.torch import calls

Reach = tuple[int, int]
"""How far a query sees to the left and to the right. A negative number sets no bound."""


def check_shape(call: str, name: str, x: Any, axes: Sequence[Any]) -> None:
    """Each axis is a size, or the name of one that is free."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{call}: {name} is a {type(x).__name__}; it must be a tensor")
    shape = x.shape
    fits = len(shape) == len(axes)
    for size, wanted in zip(shape, axes, strict=False):
        fits = fits and (isinstance(wanted, str) or size == wanted)
    if not fits:
        layout = ", ".join(map(str, axes))
        raise ValueError(f"{call}: {name} has shape {list(shape)}; it must be [{layout}]")


def check_indices(call: str, name: str, x: Any, axes: Sequence[Any]) -> None:
    check_shape(call, name, x, axes)
    if x.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{call}: {name} has dtype {x.dtype}; it must be int32 or int64")


def reach_of(call: str, causal: bool, window_size: Any) -> Reach:
    if not isinstance(window_size, tuple | list) or len(window_size) != 2:
        raise TypeError(f"{call}: window_size is {window_size!r}; it must be (left, right)")
    return window_size[0], 0 if causal else window_size[1]


def options_of(
    call: str, q: Tensor, batch: int, dropout: Any, scale: Any, softcap: Any, slopes: Any
) -> Options:
    """Its alibi may be [B, H]."""
    given: Options = {}
    if dropout:
        given["dropout"] = dropout
    if scale is not None:
        given["scale"] = scale
    if softcap and not number(call, "softcap", softcap) <= 0:
        given["softcap"] = softcap
    if slopes is not None:
        is_by_sample = getattr(slopes, "ndim", None) == 2
        axes = [batch, q.shape[-2]] if is_by_sample else [q.shape[-2]]
        check_shape(call, "alibi_slopes", slopes, axes)
        is_shared = is_by_sample and batch > 0 and not tracing() and slopes.stride(0) == 0
        given["alibi"] = slopes[0] if is_shared else slopes
    return checked_options(call, q, given) if given else given


def check_repeatable(call: str, *tensors: Tensor) -> None:
    """For `deterministic=True`, which always holds on a CPU."""
    is_open = tensors[0].is_cuda and not torch.are_deterministic_algorithms_enabled()
    if is_open and calls.needs_gradient(*tensors):
        raise ValueError(
            f"{call}: deterministic is True; on a GPU that needs "
            "torch.use_deterministic_algorithms(True)"
        )
