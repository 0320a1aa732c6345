"""maskfuse masks as the mask arguments of `nn.Transformer`, its stacks and its layers.

Those check that a mask is a float tensor, so it passes through them in a *carrier*: a tensor with
more axes than any mask of theirs. That has the mask as an attribute, and also holds its handle,
since reentrant checkpointing drops attributes.
"""

from typing import Any

import torch
from torch import Tensor, nn

from maskfuse._tracing import tracing
from maskfuse.masks.mask import Mask
from maskfuse.torch import compat
from maskfuse.torch.nn.tensor_masks import both, mask_and_bias
from maskfuse.torch.operators.handles import mask_of

_CHECKERS = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.TransformerDecoder)
_ENCODERS = (nn.TransformerEncoder.forward, nn.TransformerEncoderLayer.forward)
_PADDING = "src_key_padding_mask"


def accept_masks(module: nn.Module, attention: type) -> None:
    if not isinstance(module, _CHECKERS) or compat.has_pre_hook(module, load_masks):
        return
    inside = [x for x in module.modules() if isinstance(x, nn.MultiheadAttention)]
    if inside and all(isinstance(x, attention) for x in inside):  # No other can unload a carrier.
        module.register_forward_pre_hook(load_masks, with_kwargs=True)


def load_masks(module: nn.Module, arguments: Any, keywords: dict[str, Any]) -> Any:
    """Stored models name this function."""
    dtype = torch.float64
    if type(module).forward in _ENCODERS and len(arguments) <= 4:
        name = "mask" if isinstance(module, nn.TransformerEncoder) else "src_mask"
        given = dict(zip(("src", name, _PADDING, "is_causal"), arguments, strict=False)) | keywords
        mask, padding = _encoder_masks(module, given, given.get(name), given.get(_PADDING))
        if not any(isinstance(x, Mask) for x in (mask, padding, given.get(_PADDING))):
            return None
        src = given.pop("src")
        dtype = src.dtype
        for other in (mask, padding):  # These modules want both masks in one dtype.
            dtype = (
                other.dtype if isinstance(other, Tensor) and other.is_floating_point() else dtype
            )
        masks = {name: _additive(mask, dtype), _PADDING: _additive(padding, dtype)}
        arguments, keywords = (src,), given | masks
    loaded = {name: _loaded(x, dtype) for name, x in keywords.items()}
    return tuple(_loaded(x, dtype) for x in arguments), loaded


def _encoder_masks(module: Any, given: dict[str, Any], mask: Any, padding: Any) -> tuple[Any, Any]:
    is_stack = isinstance(module, nn.TransformerEncoder)
    may_nest = is_stack and not module.layers[0].training and not torch.compiler.is_compiling()
    layers = module.layers if is_stack else [module]
    # PyTorch would make biases of bool masks, for every layer to scan, or on a GPU to add.
    if all(map(_is_stock, layers)) and not (padding is None and given.get("is_causal")):
        if _is_bool_matrix(padding) and not (may_nest and mask is None):
            padding = mask_and_bias(~padding[:, None, None])[0]
        if _is_bool_matrix(mask):
            mask = mask_and_bias(~mask)[0]
            given["is_causal"] = False  # No hint counts beside padding.
    if not (is_stack and isinstance(padding, Mask)):
        return mask, padding
    # Before it nests its input, a stack reads its padding mask, so that must be no carrier.
    if mask is None or isinstance(mask, Mask):
        return both(mask, padding), None
    if not may_nest:
        return mask, padding
    given["is_causal"] = False
    return _joined(mask, padding, given["src"], layers[0].self_attn), None


def _is_stock(layer: Any) -> bool:
    """Any other might read its masks, or add keys."""
    is_plain = type(layer) is nn.TransformerEncoderLayer
    return is_plain and layer.self_attn.bias_k is None and not layer.self_attn.add_zero_attn


def _is_bool_matrix(mask: Any) -> bool:
    return isinstance(mask, Tensor) and mask.dtype is torch.bool and mask.ndim == 2


def _joined(mask: Tensor, padding: Mask, src: Tensor, attention: Any) -> Any:
    mask = _additive(mask, src.dtype)
    if mask.ndim == 2:
        visible, bias = mask_and_bias(mask)
        if bias is None:
            return visible & padding
    batch = 1 if src.ndim == 2 else src.shape[0 if attention.batch_first else 1]
    sizes = {"batch": batch, "heads": attention.num_heads, "device": mask.device}
    return mask.masked_fill(padding.to_multihead(*mask.shape[-2:], **sizes), -torch.inf)


def _additive(mask: Any, dtype: torch.dtype) -> Any:
    if not (isinstance(mask, Tensor) and mask.dtype is torch.bool):
        return mask
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(mask, -torch.inf)


def _loaded(value: Any, dtype: torch.dtype) -> Any:
    if not isinstance(value, Mask):
        return value
    elements = torch.empty(0, dtype=dtype) if tracing() else value._handle.view(dtype)
    carrier: Any = elements[None, None, None, None]
    carrier.maskfuse_mask = value
    return carrier


def unloaded(value: Any) -> Any:
    """The mask, if the value is a carrier."""
    if not (isinstance(value, Tensor) and value.ndim == 5 and value.is_floating_point()):
        return value
    if hasattr(value, "maskfuse_mask"):
        return value.maskfuse_mask
    return mask_of(value.view(-1).view(torch.int64)) if value.nbytes == 8 else value
