"""The keys and values that a paged cache hands to a layer, which stay in their pages."""

from collections.abc import Callable
from typing import Any

import torch

import maskfuse as mf
from maskfuse.torch import compat


class PagedTokens(torch.Tensor):
    """Keys or values [B, Hkv, L, ·], copied out only if something but attention uses them."""

    cache: mf.KVCache
    layer: int
    are_values: bool
    tensor: torch.Tensor | None  # Once there is one, the model may have changed it in place.

    @staticmethod
    def __new__(
        cls, cache: mf.KVCache, layer: int, are_values: bool, newest: torch.Tensor, length: int
    ) -> "PagedTokens":
        batch, heads, _, channels = newest.shape
        shape = batch, heads, length, channels
        self = compat.make_wrapper_subclass(cls, shape, dtype=newest.dtype, device=newest.device)
        self.cache, self.layer, self.are_values, self.tensor = cache, layer, are_values, None
        return self

    def built(self) -> torch.Tensor:
        if self.tensor is None:
            held = self.cache.read(self.layer)[self.are_values]
            self.tensor = held[:, :, : self.shape[2]].to(self.dtype)
        return self.tensor

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = compat.tree_map_only(cls, cls.built, (args, kwargs or {}))
        return func(*args, **kwargs)


def attention(query: Any, key: Any, value: Any, mask: mf.Mask | None, **options: Any) -> Any:
    """`maskfuse.attention`, on the pages themselves if the layer has left them as they came."""
    if (
        type(key) is type(value) is PagedTokens
        and key.tensor is value.tensor is None
        and (key.cache, key.layer, key.are_values) == (value.cache, value.layer, False)
        and value.are_values
    ):
        return key.cache.attend(query, mask, causal=False, layer=key.layer, **options)
    return mf.attention(query, key, value, mask, **options)
