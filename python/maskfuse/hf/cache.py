"""A cache for Transformers' `generate`, in the pages of `maskfuse.KVCache`."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedConfig
from transformers.cache_utils import CacheLayerMixin, DynamicLayer, DynamicSlidingWindowLayer

import maskfuse as mf
from maskfuse._native import max_length
from maskfuse.hf._paged import PagedTokens

__all__ = ["PagedCache"]

_ROLLBACK = 64  # The tokens kept behind a window, since `crop` may undo more than one call.


class PagedCache(DynamicCache):
    """Stands in for `DynamicCache(config=config)`, and copies no key at a step or between beams.

    Attention layers with one window share a `KVCache`, and so a page table. Other kinds of layer
    are left as Transformers makes them.
    """

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config=config)
        by_window = defaultdict(list)
        for index, layer in enumerate(self.layers):
            if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer):
                by_window[getattr(layer, "sliding_window", None)].append(index)
        self._caches = []
        for window, indices in by_window.items():
            mask = None if window is None else mf.window(window + _ROLLBACK, max_length)
            self._caches.append(cache := mf.KVCache(mask=mask, layers=len(indices)))
            for number, index in enumerate(indices):
                self.layers[index] = _PagedLayer(cache, number, window)

    @property
    def nbytes(self) -> int:
        """The memory of the pages in use."""
        return sum(cache.nbytes for cache in self._caches)


class _PagedLayer(CacheLayerMixin):  # type: ignore[no-untyped-call]
    """Slots are Transformers' own, padding included. Layer 0 makes the changes that all share."""

    is_croppable = True
    supports_early_init = False

    def __init__(self, cache: mf.KVCache, number: int, window: int | None) -> None:
        self._cache, self._number, self._length = cache, number, 0
        self.is_sliding, self.sliding_window = window is not None, window

    @property
    def keys(self) -> Any:  # type: ignore[override]
        return self._cache.read(self._number)[0]

    @property
    def values(self) -> Any:  # type: ignore[override]
        return self._cache.read(self._number)[1]

    @property
    def is_initialized(self) -> bool:  # type: ignore[override]
        return self._length > 0

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        """The first `update` does it."""

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        cache, number, is_first = self._cache, self._number, self._length == 0
        cache.append(key_states, value_states, layer=number)
        self._length += key_states.shape[2]
        if is_first:
            return key_states, value_states
        keys = PagedTokens(cache, number, False, key_states, self._length)
        return keys, PagedTokens(cache, number, True, value_states, self._length)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self._length + query_length, 0

    def get_seq_length(self) -> int:
        return self._length

    def get_max_length(self) -> int:
        return -1

    def reset(self) -> None:
        self._length = 0
        if self._number == 0:
            self._cache.truncate(0)
            self._cache.reorder([])

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove > 0:
            raise ValueError(f"PagedCache.crop: got {tokens_to_remove}; give -n to remove n tokens")
        length = max(self._length + int(tokens_to_remove), 0)
        if self._number == 0:
            self._cache.truncate(length)
        self._length = length

    def reorder_cache(self, beam_idx: Any) -> None:
        if self._number == 0 and self._length > 0:
            self._cache.reorder(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.reorder_cache(torch.arange(len(self._cache.lengths)).repeat_interleave(repeats))

    def batch_select_indices(self, indices: Any) -> None:
        if self._number == 0 and self._length > 0:
            self._cache.reorder(
                torch.arange(len(self._cache.lengths))[torch.as_tensor(indices).cpu()]
            )
