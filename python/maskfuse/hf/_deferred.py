"""The mask interface. Its result passes for the eager back end's tensor, which is seldom built."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from transformers import masking_utils

import maskfuse as mf
from maskfuse._tracing import tracing
from maskfuse.hf._patterns import MaskFunction, Pattern

# Calls that read no values, unless `to` has something to convert and so reaches the dispatcher.
_NEED_NO_VALUES = frozenset(
    [getattr(torch.Tensor, name) for name in ("contiguous", "dim", "numel", "size", "to")]
    + [
        getattr(torch.Tensor, name).__get__
        for name in ("device", "dtype", "is_cuda", "ndim", "requires_grad", "shape")
    ]
)


class DeferredMask(torch.Tensor):
    """An additive mask [B, 1, Lq, Lk] whose values are computed only if a model uses them.

    Transformers takes a 4-D tensor for a finished mask, so this one can be built ahead of the
    forward pass, as generation with a static cache does.
    """

    pattern: Pattern
    sizes: tuple[int, int, int]  # B, Lq, Lk: quicker to read than a subclass's shape.
    mask: mf.Mask | None  # The layers share it, and so its plan. Compiled layers can take it too.
    # Once built, the tensor is the mask: the model may have changed it in place.
    tensor: torch.Tensor | None
    # The last cu_seq_lens_q and cu_seq_lens_k that a layer came with, and the mask within them.
    packed: tuple[Any, Any, mf.Mask | None] | None

    @staticmethod
    def __new__(cls, pattern: Pattern, dtype: torch.dtype) -> "DeferredMask":
        shape = (pattern.batch_size, 1, pattern.q_length, pattern.kv_length)
        device = torch.device(pattern.device)
        self = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        self.pattern, self.mask = pattern, pattern.mask()
        self.sizes = (pattern.batch_size, pattern.q_length, pattern.kv_length)
        self.tensor = self.packed = None
        return self

    def built(self) -> torch.Tensor:
        if self.tensor is None:
            additive = masking_utils.eager_mask(**self.pattern._asdict(), dtype=self.dtype)
            self.tensor = additive.contiguous()
        return self.tensor

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _NEED_NO_VALUES and isinstance(args[0], cls) and args[0].tensor is None:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        return _call_on_values(func, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _call_on_values(func, args, kwargs)


def _call_on_values(func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(DeferredMask, DeferredMask.built, (args, kwargs or {}))
    return func(*args, **kwargs)


def create_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: Any = 0,
    mask_function: MaskFunction = masking_utils.causal_mask_function,
    attention_mask: torch.Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    use_vmap: bool = False,
    device: torch.device | str = "cpu",
    **_hints: Any,  # Such as local_size, which is a window or a chunk: mask_function says which.
) -> torch.Tensor:
    """The mask, even where it hides nothing: None would leave causality to a flag of the layer."""
    sizes = (batch_size, q_length, kv_length)
    if tracing() or (attention_mask is not None and attention_mask.ndim != 2):
        return masking_utils.eager_mask(
            *sizes,
            q_offset,
            kv_offset,
            mask_function,
            attention_mask,
            dtype,
            use_vmap=use_vmap,
            device=device,
        )
    # A static cache's offset is a tensor that the first layer then changes in place.
    offsets = (int(q_offset), int(kv_offset))
    pattern = Pattern(*sizes, *offsets, mask_function, attention_mask, use_vmap, device)
    return DeferredMask(pattern, dtype)
