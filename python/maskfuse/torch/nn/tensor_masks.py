"""PyTorch's masks as maskfuse's: what they hide is skipped, and what they add becomes a bias."""

import torch
from torch import Tensor

from maskfuse import _native
from maskfuse._arrays import is_plain_on_host
from maskfuse._tracing import tracing
from maskfuse.masks.constructors import causal, from_dense
from maskfuse.masks.mask import Mask
from maskfuse.torch import calls, compat

_TOP_LEFT_CAUSAL = Mask(_native.causal(False).at([0]))  # One object, so its plans are remembered.


def top_left_causal() -> Mask:
    return causal().at(0) if tracing() else _TOP_LEFT_CAUSAL


def both(mask: Mask | None, other: Mask | None) -> Mask | None:
    if mask is None or other is None:
        return other if mask is None else mask
    return mask & other


def check_type(call: str, name: str, mask: object) -> None:
    if isinstance(mask, Tensor) and (mask.dtype == torch.bool or mask.is_floating_point()):
        return
    got = f"has dtype {mask.dtype}" if isinstance(mask, Tensor) else f"is a {type(mask).__name__}"
    raise TypeError(f"{call}: {name} {got}; it must be a bool or float tensor, or a maskfuse mask")


def mask_and_bias(tensor: Tensor) -> tuple[Mask, Tensor | None]:
    """For a 2-D or 4-D tensor that is True where visible, or is added to the scores.

    Only −inf hides. A finite fill stays a bias, since PyTorch attends to a row that is full of it.
    """
    if tensor.dtype == torch.bool:
        return from_dense(tensor), None
    if tracing():  # Whether it holds more than 0 and −inf is not known yet.
        return from_dense(tensor != -torch.inf), tensor
    is_learned = calls.needs_gradient(tensor) or compat.in_forward_mode()
    if is_plain_on_host(tensor):
        native, adds = _native.from_bias(tensor)
        return Mask(native), tensor if adds or is_learned else None
    distinct = tensor.detach()
    if 0 in distinct.stride():
        distinct = distinct[tuple(slice(None if step else 1) for step in distinct.stride())]
    hidden = distinct.isneginf()
    adds = is_learned or distinct.count_nonzero().item() > hidden.count_nonzero().item()
    return from_dense(hidden.logical_not_()), tensor if adds else None
