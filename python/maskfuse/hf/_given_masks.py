"""A maskfuse mask that is passed as a model's `attention_mask`."""

from typing import Any

import torch

import maskfuse as mf
from maskfuse.hf._call import Call
from maskfuse.hf._deferred import DeferredMask
from maskfuse.hf._stacks import is_causal


def convert_masks(model: Any, call: Call) -> None:
    for name, given in call.items():
        if isinstance(given, mf.Mask):
            call.set(name, _as_tensor(model, call, name, given))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _as_tensor(model: Any, call: Call, name: str, mask: mf.Mask) -> torch.Tensor:
    """A mask of keys alone stands for a 2-D tensor, and a mask of pairs for a 4-D one."""
    tokens = call.tokens
    if name != "attention_mask" or tokens is None:
        raise TypeError(
            f"maskfuse.hf: {name} is a maskfuse mask, which only the attention_mask of input_ids "
            "or inputs_embeds may be; pass mask.to_sdpa(q_len, k_len)"
        )
    batch, length = tokens.shape[:2]
    past = 0 if model.config.is_encoder_decoder else int(call.cached_length)
    extents = mask._native.extents
    if not (extents.by_query or extents.by_head):
        keys = mask.to_sdpa(1, past + length, batch=batch, device=tokens.device)
        return keys[:, 0, 0].expand(batch, -1).long()  # type: ignore[no-any-return]
    if model.config.is_encoder_decoder:
        raise ValueError(
            f"maskfuse.hf: {type(model).__name__} uses attention_mask for cross-attention too, so "
            "it must be a mask of keys alone, such as padding(lengths)"
        )
    slots = call.cache.get_mask_sizes(length, 0)[0] if call.cache is not None else length
    if slots > past + length:  # A static cache's unused slots.
        mask = mask.at(past) & mf.prefix([past + length])
    if call.get("is_causal") is None and is_causal(model.config):
        _refuse_orderless(model, mask, batch, length, slots)
    return DeferredMask(mask, (batch, length, slots), model.dtype, tokens.device)


def _refuse_orderless(model: Any, mask: mf.Mask, batch: int, length: int, slots: int) -> None:
    """`documents(...)` alone could mean either, and one meaning shows a decoder its labels."""
    if length != slots:
        return
    ahead, behind = (
        (mask & half).count(length, length, batch=batch)
        for half in (~mf.causal(), mf.causal(strict=True))
    )
    if ahead == behind > 0:
        raise ValueError(
            f"maskfuse.hf: {type(model).__name__} is causal, and attention_mask shows its tokens "
            "their future just as their past. Write `mask & causal()`, or pass is_causal=False"
        )
