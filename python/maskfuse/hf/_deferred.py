"""The mask interface. Its result passes for the eager back end's tensor, which is seldom built."""

from collections.abc import Callable
from typing import Any

import torch
from transformers import masking_utils

import maskfuse as mf
from maskfuse._tracing import tracing
from maskfuse.hf._in_graph import graph_mask
from maskfuse.hf._patterns import MaskFunction, Pattern
from maskfuse.hf._reading import is_free, is_recorded
from maskfuse.hf._running import running
from maskfuse.torch import compat

Sizes = tuple[int, int, int]  # B, Lq, Lk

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

    pattern: Pattern | None  # None for a mask of the caller's own.
    sizes: Sizes  # Quicker to read than a subclass's shape.
    offset: int | None  # The position of the first query among the keys, if the host knows it.
    mask: mf.Mask | None  # The layers share it, and so its plan. Compiled layers can take it too.
    holds_documents: bool
    # Once built, the tensor is the mask: the model may have changed it in place.
    tensor: torch.Tensor | None

    @staticmethod
    def __new__(
        cls, mask: mf.Mask | None, sizes: Sizes, dtype: torch.dtype, device: torch.device | str
    ) -> "DeferredMask":
        shape = (sizes[0], 1 if mask is None else mask._native.extents.heads, *sizes[1:])
        device = torch.device(device)
        self = compat.make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        self.mask, self.sizes, self.offset = mask, sizes, sizes[2] - sizes[1]
        self.pattern, self.tensor, self.holds_documents = None, None, False
        return self

    def built(self) -> torch.Tensor:
        if self.tensor is None:
            self.tensor = self._additive().contiguous()
        return self.tensor

    def _additive(self) -> torch.Tensor:
        if self.pattern is not None:
            return self.pattern.tensor(self.dtype)
        assert self.mask is not None
        batch, q_len, k_len = self.sizes
        additive: torch.Tensor = self.mask.to_additive(
            q_len, k_len, batch=batch, dtype=self.dtype, device=self.device
        )
        return additive.clamp(min=torch.finfo(self.dtype).min).expand(self.shape)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _NEED_NO_VALUES and isinstance(args[0], cls) and args[0].tensor is None:
            with compat.without_subclass_functions():
                return func(*args, **(kwargs or {}))
        return _call_on_values(func, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _call_on_values(func, args, kwargs)


def _call_on_values(func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    args, kwargs = compat.tree_map_only(DeferredMask, DeferredMask.built, (args, kwargs or {}))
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
    **hints: Any,  # Such as local_size, which is a window or a chunk: mask_function says which.
) -> torch.Tensor:
    """The mask, even where it hides nothing: None would leave causality to a flag of the layer."""
    sizes, function = (batch_size, q_length, kv_length), mask_function
    if running.documents is not None:
        function = running.documents.confine(function, q_length, kv_offset + kv_length, hints)
    pattern = Pattern(*sizes, q_offset, kv_offset, function, attention_mask, use_vmap, device)
    holds_documents = function is not mask_function
    if attention_mask is not None and attention_mask.ndim != 2:
        return pattern.tensor(dtype)
    if tracing():
        return graph_mask(pattern, dtype, hints)
    reads = is_free(device) or (
        not is_recorded(device) and (holds_documents or _sdpa_would_read(pattern, hints))
    )
    # A static cache's offset is a tensor that the first layer then changes in place.
    q_offset, kv_offset = (int(at) if reads else at + 0 for at in (q_offset, kv_offset))
    pattern = pattern._replace(q_offset=q_offset, kv_offset=kv_offset, reads=reads)
    deferred = DeferredMask(pattern.mask(), sizes, dtype, device)
    deferred.pattern, deferred.holds_documents = pattern, holds_documents
    deferred.offset = None if pattern.has_moving_offset else pattern.offset
    return deferred


def _sdpa_would_read(pattern: Pattern, hints: dict[str, Any]) -> bool:
    """It looks at the padding, or at a static cache's length, in the hope of needing no mask."""
    if hints.get("local_size") is not None and pattern.kv_length >= hints["local_size"]:
        return False
    is_padded = pattern.attention_mask is not None
    if not hints.get("allow_is_causal_skip"):
        return is_padded and bool(hints.get("allow_is_bidirectional_skip"))
    if pattern.q_length in (1, pattern.kv_length):
        return is_padded
    return pattern.has_moving_offset or (is_padded and pattern.q_offset == 0)


def is_finished(attention_mask: Any) -> bool:
    """Whether it is the caller's own mask of pairs, and not padding or a mask made of padding."""
    mask = _any_of(attention_mask)
    if isinstance(mask, DeferredMask):
        return mask.pattern is None or mask.tensor is not None
    return mask is not None and getattr(mask, "ndim", None) != 2


def padding_of(attention_mask: Any, past: Any, length: int) -> torch.Tensor | None:
    """[B, L]: which of the new tokens are real, for a mask that is not `is_finished`."""
    mask = _any_of(attention_mask)
    if isinstance(mask, DeferredMask) and mask.pattern is not None:
        mask = mask.pattern.attention_mask
    if mask is None:
        return None
    slots = (torch.arange(length, device=mask.device) + past).clamp(max=mask.shape[1] - 1)
    return mask[:, slots] != 0  # type: ignore[no-any-return]


def _any_of(attention_mask: Any) -> Any:
    """Generation with a static cache makes a mask for each kind of layer ahead of the call."""
    is_many = isinstance(attention_mask, dict) and attention_mask
    return next(iter(attention_mask.values())) if is_many else attention_mask
