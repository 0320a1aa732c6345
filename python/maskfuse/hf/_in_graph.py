"""The mask interface's result while a graph is traced, where there can be no `DeferredMask`."""

from typing import Any

import torch
from transformers import masking_utils

import maskfuse as mf
from maskfuse.hf._patterns import Pattern
from maskfuse.hf._stacks import model_classes


def graph_mask(pattern: Pattern, dtype: torch.dtype, hints: dict[str, Any]) -> torch.Tensor:
    """What the model gets on `sdpa`, if it can run on that. Otherwise what it gets on `eager`."""
    if not _takes_booleans(type(hints.get("config"))):
        return pattern.tensor(dtype)
    visible = pattern.visible()
    # A model that could be given None in its place only hands it on, and so the layers can share
    # one plan, and a compiler can drop the tensor.
    if hints.get("allow_is_causal_skip") or hints.get("allow_is_bidirectional_skip"):
        visible.maskfuse_mask = _mask(pattern, visible)  # type: ignore[attr-defined]
    return visible


def mask_beside(given: torch.Tensor) -> mf.Mask | None:
    return getattr(given, "maskfuse_mask", None)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _takes_booleans(config_class: type) -> bool:
    kinds = [kind for kind in model_classes() if kind.config_class is config_class]
    return bool(kinds) and all(kind._supports_sdpa for kind in kinds)


def _mask(pattern: Pattern, visible: torch.Tensor) -> mf.Mask:
    is_plain = pattern.attention_mask is None and not pattern.has_moving_offset
    if is_plain and pattern.mask_function is masking_utils.causal_mask_function:
        return mf.causal().at(pattern.offset)
    return mf.from_dense(visible)
