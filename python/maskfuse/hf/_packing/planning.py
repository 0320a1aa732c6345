"""From a call's arguments to the row that it runs as, or to None if it is to run as it is."""

from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn import functional

import maskfuse as mf
from maskfuse.hf._call import Call
from maskfuse.hf._deferred import is_finished, padding_of
from maskfuse.hf._given_masks import convert_masks
from maskfuse.hf._packing import hooks
from maskfuse.hf._packing.loss import IGNORED_LABEL, has_causal_loss
from maskfuse.hf._packing.row import Abilities, Loss, Row
from maskfuse.hf._reading import is_capturing

# The arguments whose meaning is known. Any other that is more than a setting may name slots.
_KNOWN = frozenset(
    {"input_ids", "inputs_embeds", "attention_mask", "position_ids", "token_type_ids"}
    | {"labels", "shift_labels", "num_items_in_batch", "logits_to_keep", "output_hidden_states"}
    | {"cache", "past_key_values", "cache_position"}
)
_LEAST_SHARED = 0.05  # Of an unpadded batch. Packing for less would cost more than it saves.


@torch.compiler.disable  # type: ignore[untyped-decorator]
def row_of(model: Any, call: Call, can: Abilities) -> Row | None:
    """Also packs the call's labels, if the head wants that."""
    convert_masks(model, call)
    tokens = _tokens(call)
    if tokens is None or not _is_plain(model, call, tokens, can):
        return None
    batch, length = tokens.shape[:2]
    real = _real(call, batch, length)
    shares = batch > 1 and _may_share(model, call, can)
    labelled = None if can.pools else _labelled(call)
    if real is None or (not shares and real.all()):
        return None
    if labelled is not None and (can.loss is Loss.UNPACKED or labelled.shape != real.shape):
        return None
    keep = real | _read_pads(model, call, can, real, labelled)
    keys = _keys(call, tokens, real, can) if shares else keep
    packed = mf.pack(keys.to(tokens.device), keep, share_prefixes=shares)
    size = packed.tokens.shape[1]
    if size == 0 or (keep.all() and size > (1 - _LEAST_SHARED) * keep.numel()):
        return None
    if hooks.hands_out_keywords(model):
        return None
    packs_head = can.packs_head and not _keeps_some_logits(call)
    if labelled is not None and packs_head:
        packs_head = _hands_over_labels(model, call, can, packed)
    return Row(packed, packs_head)


def _tokens(call: Call) -> Tensor | None:
    """A multiple-choice head makes a sample of each choice, and so does this."""
    ids = call.get("input_ids")
    return ids.flatten(0, 1) if isinstance(ids, Tensor) and ids.ndim == 3 else call.tokens


def _is_plain(model: Any, call: Call, tokens: Tensor, can: Abilities) -> bool:
    """Whether the call is like those that the model was tried on."""
    is_recorded = torch.jit.is_tracing() or get_proxy_mode() is not None  # type: ignore[attr-defined, no-untyped-call]
    if is_recorded or is_capturing(tokens.device) or tokens.is_meta:
        return False
    for name, value in call.items():
        if name not in _KNOWN and not (value is None or isinstance(value, int | float | str)):
            return False
    for module in (model, getattr(model, "base_model", model)):
        for kind in {"attentions", *module.can_record_outputs} - {"hidden_states"}:
            if call.setting(model.config, f"output_{kind}"):
                return False
    uses_cache = call.cache is not None or call.setting(model.config.get_text_config(), "use_cache")
    return bool(call.cached_length == 0) and (can.fills_cache or not uses_cache)


def _real(call: Call, batch: int, length: int) -> Tensor | None:
    """[B, L] on the host, or None for a mask that says more than padding."""
    mask = call.get("attention_mask")
    if isinstance(mask, Tensor) and mask.ndim == 3 and mask.shape == _shape(call.get("input_ids")):
        mask = mask.flatten(0, 1)
    if is_finished(mask):
        return None
    real = padding_of(mask, 0, length)
    real = torch.ones((1, 1), dtype=torch.bool, device="cpu") if real is None else real.cpu()
    return real.expand(batch, length)


def _shape(x: Any) -> Any:
    return getattr(x, "shape", None)


def _labelled(call: Call) -> Tensor | None:
    labels = call.get("labels") if call.get("shift_labels") is None else call.get("shift_labels")
    ignored = call.get("ignore_index")
    if labels is None:
        return None
    return torch.as_tensor(labels).cpu() != (IGNORED_LABEL if ignored is None else ignored)


def _read_pads(
    model: Any, call: Call, can: Abilities, real: Tensor, labelled: Tensor | None
) -> Tensor:
    """The slots whose outputs count even if they are pads. They stay hidden, as the mask says."""
    read = torch.zeros_like(real)
    if labelled is not None:
        read |= labelled | functional.pad(labelled[:, 1:], (0, 1))
    if not can.is_causal:
        read[:, 0] = True
    elif can.pools or call.cache is not None or _keeps_some_logits(call):
        read[:, -1] = True
    pad = getattr(model.config.get_text_config(), "pad_token_id", None)
    if can.is_causal and can.pools and pad is not None and call.get("input_ids") is not None:
        is_other = (
            call.get("input_ids").cpu().reshape(real.shape) != pad
        )  # Such heads go by the ids.
        read.scatter_(1, is_other.cumsum(1).argmax(1, keepdim=True), True)
    return read


def _keeps_some_logits(call: Call) -> bool:
    kept = call.get("logits_to_keep")
    return isinstance(kept, Tensor) or bool(kept)


def _may_share(model: Any, call: Call, can: Abilities) -> bool:
    """Embeddings would each need their own gradient, and token types can lift causality."""
    positions = call.get("position_ids")
    return (
        can.shares
        and call.get("inputs_embeds") is None
        and call.get("token_type_ids") is None
        and call.setting(model.config, "is_causal") is not False
        and (positions is None or positions.ndim <= 2)
        and not hooks.sees_samples(model)
    )


def _keys(call: Call, tokens: Tensor, real: Tensor, can: Abilities) -> Tensor:
    """[B, L, K]: prefixes that agree in all of these have the same outputs."""
    tokens, positions = tokens.cpu(), call.get("position_ids")
    slots = torch.arange(real.shape[1], device="cpu")
    if positions is not None and can.shares_by_position:
        places = [positions.cpu(), slots - real.byte().argmax(1, keepdim=True)]
    else:  # Some models count positions by the ids before, pads included.
        places = [slots, tokens.cumsum(1), *([] if positions is None else [positions.cpu()])]
    return torch.stack([part.long().expand_as(real) for part in (tokens, real, *places)], dim=2)


def _hands_over_labels(model: Any, call: Call, can: Abilities, packed: mf.Packed) -> bool:
    if can.loss is Loss.PACKED:
        call.set("labels", packed.pack(call.get("labels")))
        return True
    return can.loss is Loss.SHIFTED and has_causal_loss(model)
