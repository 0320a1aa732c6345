"""maskfuse masks as the mask arguments of `nn.Transformer`, its stacks and its layers.

Those check that a mask is a tensor, so it passes through them in a *carrier*: its handle, in a
dtype that they leave alone and with more axes than any mask of theirs.
"""

from typing import Any

import torch
from torch import Tensor, nn

from maskfuse._tracing import tracing
from maskfuse.masks.mask import Mask
from maskfuse.torch import compat
from maskfuse.torch.nn.tensor_masks import both, mask_and_bias
from maskfuse.torch.operators.handles import TracedMask, mask_of
from maskfuse.torch.operators.masks import handle_of

_CHECKERS = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.TransformerDecoder)
_CARRIER_AXES = (1, 1, 1, 1)


def accept_masks(module: nn.Module, attention: type) -> None:
    if not isinstance(module, _CHECKERS) or compat.has_pre_hook(module, load_masks):
        return
    inside = [x for x in module.modules() if isinstance(x, nn.MultiheadAttention)]
    if inside and all(isinstance(x, attention) for x in inside):  # No other can unload a carrier.
        module.register_forward_pre_hook(load_masks, with_kwargs=True)


def load_masks(module: nn.Module, arguments: Any, keywords: dict[str, Any]) -> Any:
    """Stored models name this function."""
    if not any(isinstance(x, Mask) for x in (*arguments, *keywords.values())):
        return None
    dtype, is_stack = torch.float64, type(module).forward is nn.TransformerEncoder.forward
    if is_stack or type(module).forward is nn.TransformerEncoderLayer.forward:
        names = ("src", "mask" if is_stack else "src_mask", "src_key_padding_mask", "is_causal")
        arguments, keywords = (), dict(zip(names, arguments, strict=False)) | keywords
        keywords = _as_one_mask(keywords) if is_stack else keywords
        for name in names[1:3]:  # These modules want both of their masks in one dtype.
            if isinstance(keywords.get(name), Tensor):
                keywords[name] = _additive(keywords[name], keywords["src"].dtype)
                dtype = keywords[name].dtype
    loaded = {name: _loaded(x, dtype) for name, x in keywords.items()}
    return tuple(_loaded(x, dtype) for x in arguments), loaded


def _as_one_mask(keywords: dict[str, Any]) -> dict[str, Any]:
    """In eval mode the encoder reads the values of its padding mask, so that must be no carrier."""
    padding, mask = keywords.get("src_key_padding_mask"), keywords.get("mask")
    if not isinstance(padding, Mask) or torch.compiler.is_compiling():
        return keywords
    if isinstance(mask, Tensor):
        bias = mask
        if mask.ndim == 2:
            mask, bias = mask_and_bias(~mask if mask.dtype is torch.bool else mask)
        if bias is not None:
            raise TypeError(
                "TransformerEncoder: src_key_padding_mask is a maskfuse mask, so mask must be one "
                "too, or a tensor [L, L] that only hides"
            )
    return keywords | {"mask": both(mask, padding), "src_key_padding_mask": None}


def _additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    if mask.dtype is not torch.bool:
        return mask
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(mask, -torch.inf)


def _loaded(value: Any, dtype: torch.dtype) -> Any:
    if not isinstance(value, Mask):
        return value
    return handle_of(value).view(dtype).view(*_CARRIER_AXES, -1)


def unloaded(value: Any) -> Any:
    """The mask, if the value is a carrier."""
    if not (isinstance(value, Tensor) and value.ndim > 4 and value.is_floating_point()):
        return value
    if value.shape != (*_CARRIER_AXES, torch.int64.itemsize // value.dtype.itemsize):
        return value
    handle = value.view(-1).view(torch.int64)
    return TracedMask(handle, True) if tracing() else mask_of(handle)
