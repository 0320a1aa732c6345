"""From what one attention layer was handed to its mask, and the bias that a float mask may hold."""

from typing import Any

import numpy as np
import torch

import maskfuse as mf
from maskfuse._tracing import tracing
from maskfuse.hf._deferred import DeferredMask
from maskfuse.hf._packing import Packing
from maskfuse.hf._patterns import intersection

Sizes = tuple[int, int, int]  # B, Lq, Lk


def layer_mask(
    module: torch.nn.Module, given: Any, sizes: Sizes, options: dict[str, Any]
) -> tuple[mf.Mask | None, torch.Tensor | None]:
    boundaries = options.get("cu_seq_lens_q"), options.get("cu_seq_lens_k")
    is_packed = boundaries[0] is not None or boundaries[1] is not None
    if isinstance(given, DeferredMask):
        if given.tensor is None and given.sizes == sizes:
            return _packed_pattern(given, boundaries) if is_packed else given.mask, None
        if given.tensor is None and given.mask is None:
            # Other back ends get None for this mask, so a model need not have sized it.
            given, options = None, {"is_causal": False}
        else:
            given = given.built()
    if given is None:
        mask, bias, offset = _implied_mask(module, sizes, options), None, sizes[2] - sizes[1]
    else:
        (mask, bias), offset = _tensor_mask(given), None
    return _packed(mask, boundaries, sizes, offset) if is_packed else mask, bias


# These two read the boundaries' values, which a compiled graph cannot.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _packed_pattern(given: DeferredMask, boundaries: tuple[Any, Any]) -> mf.Mask | None:
    last = given.packed
    if last is None or last[0] is not boundaries[0] or last[1] is not boundaries[1]:
        pattern, packing = given.pattern, Packing.of(*boundaries, *given.sizes)
        mask = pattern.mask(packing.starts() + pattern.kv_offset)
        last = given.packed = (*boundaries, packing.confine(mask, pattern.offset))
    return last[2]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _packed(
    mask: mf.Mask | None, boundaries: tuple[Any, Any], sizes: Sizes, offset: int | None
) -> mf.Mask | None:
    """`offset` is where the first query stands, or None for a mask that came as a tensor."""
    packing = Packing.of(*boundaries, *sizes)
    return intersection([mask, packing.mask()]) if offset is None else packing.confine(mask, offset)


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


def _tensor_mask(given: Any) -> tuple[mf.Mask | None, torch.Tensor | None]:
    """As in PyTorch's attention: True is visible, a float is added, and either broadcasts."""
    if not isinstance(given, torch.Tensor) or not (
        given.dtype == torch.bool or given.is_floating_point()
    ):
        raise TypeError(
            f"maskfuse.hf: the layer's attention_mask is a {type(given).__name__} of dtype "
            f"{getattr(given, 'dtype', None)}; it must be a tensor of bool (True is visible) or of "
            "floats (added to the scores)"
        )
    given = given[(None,) * (4 - given.ndim)]
    if given.dtype == torch.bool:
        return mf.from_dense(given), None
    visible = ~(given <= torch.finfo(given.dtype).min / 2)
    if tracing() or given.requires_grad:
        return mf.from_dense(visible), given
    try:
        return mf.from_additive(given), None
    except ValueError:  # It holds more than zeros and fills.
        return mf.from_dense(visible), given
