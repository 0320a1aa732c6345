"""From what one attention layer was handed to its mask, and the bias that a float mask may hold."""

from typing import Any

import numpy as np
import torch

import maskfuse as mf
from maskfuse.hf._boundaries import within_boundaries
from maskfuse.hf._deferred import DeferredMask, Sizes
from maskfuse.hf._in_graph import mask_beside
from maskfuse.hf._names import BOUNDARIES_OF
from maskfuse.torch.nn.tensor_masks import Scores, mask_and_bias


def layer_mask(
    module: torch.nn.Module, given: Any, scores: Scores, has_bias: bool, options: dict[str, Any]
) -> tuple[mf.Mask | None, torch.Tensor | None]:
    sizes = (scores.q.shape[0], scores.q.shape[2], scores.k.shape[2])
    totals = options.get("cu_seq_lens_q"), options.get("cu_seq_lens_k")
    has_totals = (totals[0] is not None or totals[1] is not None) and _is_about(module, options)
    mask: mf.Mask | None
    bias, offset = None, None
    if isinstance(given, mf.Mask):  # A packed layer's.
        return given, None
    if isinstance(given, DeferredMask) and given.tensor is None and given.sizes == sizes:
        if given.holds_documents:
            return given.mask, None
        mask, offset = given.mask, given.offset
    elif isinstance(given, DeferredMask) and given.tensor is None and given.mask is None:
        mask = None  # Other back ends get None for this mask, so a model need not have sized it.
    elif given is None:
        mask, offset = _implied_mask(module, sizes, options), sizes[2] - sizes[1]
    else:
        tensor = given.built() if isinstance(given, DeferredMask) else given
        mask, bias = _tensor_mask(tensor, None if has_bias or has_totals else scores)
    if has_totals:
        mask = within_boundaries(mask, *totals, sizes, offset)
    return mask, bias


def _is_about(module: torch.nn.Module, options: dict[str, Any]) -> bool:
    """Whether the boundaries count this layer's tokens. A model hands them to all of its towers."""
    kind = options.get(BOUNDARIES_OF)
    return kind is None or not hasattr(module, "config") or isinstance(module.config, kind)


def _implied_mask(module: torch.nn.Module, sizes: Sizes, options: dict[str, Any]) -> mf.Mask | None:
    """For a layer that was handed no mask. A mask that is handed over holds its own window."""
    _, q_len, k_len = sizes
    is_causal, window = options.get("is_causal"), options.get("sliding_window")
    if is_causal is None:
        is_causal = getattr(module, "is_causal", False)
    if not is_causal and window is None:
        return None
    if q_len not in (1, k_len):
        raise ValueError(
            f"maskfuse.hf: {type(module).__name__} is causal or windowed, and got no mask to say "
            f"where its {q_len} queries stand among its {k_len} keys; pass an attention_mask"
        )
    if window is None:
        return mf.causal()
    left, right = window if np.shape(window) else (window - 1, window - 1)
    # FlashAttention's convention, which these pairs follow: −1 is no bound.
    left, right = (k_len if reach < 0 else reach for reach in (left, right))
    return mf.window(left, 0 if is_causal else right)


def _tensor_mask(given: Any, scores: Scores | None) -> tuple[mf.Mask | None, torch.Tensor | None]:
    """As in PyTorch's attention: True is visible, a float is added, and either broadcasts."""
    if not isinstance(given, torch.Tensor) or not (
        given.dtype == torch.bool or given.is_floating_point()
    ):
        raise TypeError(
            f"maskfuse.hf: the layer's attention_mask is a {type(given).__name__} of dtype "
            f"{getattr(given, 'dtype', None)}; it must be a tensor of bool (True is visible) or of "
            "floats (added to the scores)"
        )
    if (mask := mask_beside(given)) is not None:
        return mask, None
    return mask_and_bias(given[(None,) * (4 - given.ndim)], scores)
