"""Transformers' causal loss from the row's logits, where one token may have many labels."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.loss.loss_utils import LOSS_MAPPING, ForCausalLMLoss

from maskfuse.hf._names import ROW

IGNORED_LABEL = -100


def causal_loss(logits: Tensor, labels: Tensor, *args: Any, **options: Any) -> Tensor:
    row = options.pop(ROW, None)
    if row is None or not row.packs_head:
        return ForCausalLMLoss(logits, labels, *args, **options)
    ignored, following = options.get("ignore_index", IGNORED_LABEL), options.get("shift_labels")
    if following is None:
        following = functional.pad(labels[:, 1:], (0, 1), value=ignored)
    following, places = following.to(logits.device), row.packed.places.to(logits.device)
    counts = following != ignored
    log_likelihoods = functional.log_softmax(logits.squeeze(0).float(), dim=-1)
    classes = (following * counts).masked_fill(counts & (following < 0), logits.shape[-1])
    picked = log_likelihoods[places * counts, classes]  # A negative label is out of bounds too.
    items = options.get("num_items_in_batch")
    items = counts.sum() if items is None else torch.as_tensor(items, device=logits.device)
    return -picked.masked_fill(~counts, 0).sum() / items


def adopt_loss(model: Any) -> None:
    """Takes over the model's loss if it is Transformers' causal one, which is also the default."""
    named = LOSS_MAPPING.get(getattr(model, "loss_type", None) or "ForCausalLM")
    if vars(model).get("_loss_function", named) is ForCausalLMLoss:
        model.loss_function = causal_loss


def has_causal_loss(model: Any) -> bool:
    return vars(model).get("_loss_function") is causal_loss
