"""The cache for decoding. The native one holds the pages; this gives it arrays of either kind."""

import os
import threading
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from maskfuse import _bridge, _cuda, _native
from maskfuse._arguments import integer, is_left, per_sample, ragged
from maskfuse._arrays import empty, is_tensor
from maskfuse._calls import empty_results, settings
from maskfuse._native import max_length
from maskfuse._options import Options, checked_options, takes_options
from maskfuse._threads import get_num_threads
from maskfuse.cache import stored
from maskfuse.cache.checks import (
    checked,
    checked_queries,
    readiness,
    refuse_gradient,
    refuse_recording,
)
from maskfuse.cache.stored import context
from maskfuse.masks.mask import Mask, as_mask

if TYPE_CHECKING:
    from typing_extensions import Unpack


class KVCache:
    """Keys and values, kept in pages from step to step of decoding.

    Each sample has its own length, and is attended just as it would be alone. Room for `capacity`
    tokens a sample is reserved at the first `append`, and past that the cache grows. `mask` applies
    to every `attend`, and pages that no later query can see under it are freed. The `layers` share
    one page table and one plan. Threads may share a cache: their calls take turns.
    """

    __module__ = "maskfuse"  # The name that pickles hold.

    def __init__(
        self,
        capacity: int = 0,
        *,
        mask: Mask | None = None,
        layers: int = 1,
        page_size: int = _native.default_page_size,
    ) -> None:
        call = "KVCache"
        mask = None if mask is None else as_mask(call, mask)
        native = _native.KVCache(
            integer(call, "capacity", capacity),
            None if mask is None else mask._native,
            integer(call, "layers", layers),
            integer(call, "page_size", page_size),
        )
        self._take(native, mask, None)

    def append(
        self,
        k: Any,
        v: Any,
        lengths: Any = None,
        *,
        side: Literal["right", "left"] = "right",
        packed: bool = False,
        layer: int = 0,
    ) -> None:
        """Adds k [B, Hkv, N, D] and v [B, Hkv, N, Dv].

        With `lengths`, only that many of a sample's N tokens are real. The rest are padding on
        `side`, and are left out. If they are `packed`, B is 1, and each sample's tokens follow
        those of the one before. In a step, each layer appends once, with the same lengths.
        """
        call = "KVCache.append"
        if lengths is not None:
            lengths = per_sample(call, "lengths", lengths)
        elif packed:
            raise ValueError(f"{call}: packed rows need lengths, one for each sample")
        left = side != "right" and is_left(call, side)
        if type(layer) is not int or layer not in self._channels:
            layer = integer(call, "layer", layer)
        with self._lock:
            if not self._is_ready(k, v):
                k, v = checked(call, "k, v and what the cache holds", self._like, k, v)
            stream = None if self._is_on_host else context(k)
            self._native.append(k, v, lengths, left, bool(packed), layer, get_num_threads(), stream)
            if layer not in self._channels:
                self._learn(empty(k, (0,)), [layer])

    @takes_options
    def attend(
        self,
        q: Any,
        mask: Any = None,
        *,
        causal: bool = True,
        layer: int = 0,
        return_lse: bool = False,
        **options: "Unpack[Options]",
    ) -> Any:
        """Attention of q [B, H, Lq, D] over the cache, with the options of `attention`.

        Queries shaped like the rows of the last `append`, padded or packed, stand at those rows.
        Any others are the last tokens of each sample. `mask` hides more, and needs no `at`.
        `causal=False` is for cross-attention, or for a `mask` that says all.
        """
        call = "KVCache.attend"
        shape: Any = getattr(q, "shape", ())
        if len(shape) != 4:
            got = f"has shape {list(shape)}" if hasattr(q, "shape") else f"is {type(q).__name__}"
            raise ValueError(f"{call}: q {got}; it must be a 4-D array, [B, H, Lq, D]")
        if mask is not None:
            mask = as_mask(call, mask)
        if type(layer) is not int or layer not in self._channels:
            layer = integer(call, "layer", layer)
        if options:
            options = checked_options(call, q, options)
            refuse_gradient(call, *options.values())
            options = _bridge.seeded(q, options) if is_tensor(q) else options
        with self._lock:
            dtype = None
            if not self._is_ready(q, q):
                q, dtype = checked_queries(call, self._like, q)
            if shape[2] <= max_length:
                out, lse = empty_results(q, shape, self._channels.get(layer, 0), return_lse)
            else:  # The native call names the limit.
                out, lse = empty(q, (0,)), None
            self._native.attend(
                q, settings(q, mask, options), mask is not None, bool(causal), layer, out, lse
            )
        out = out if dtype is None else out.to(dtype)
        return (out, lse) if return_lse else out

    def add(self, count: int = 1) -> None:
        """More samples, empty, at the end."""
        call = "KVCache.add"
        refuse_recording(call, self._like)
        with self._lock:
            self._native.add(integer(call, "count", count))

    def reorder(self, samples: Any) -> None:
        """Sample b becomes what `samples[b]` was. They may be left out, or repeated to fork."""
        call = "KVCache.reorder"
        refuse_recording(call, self._like)
        with self._lock:
            self._native.reorder(per_sample(call, "samples", samples))

    def truncate(self, lengths: Any) -> None:
        """Keeps the first `lengths[b]` tokens of each sample. One number serves all."""
        call = "KVCache.truncate"
        refuse_recording(call, self._like)
        with self._lock:
            self._native.truncate(per_sample(call, "lengths", lengths))

    def accept(self, rows: Any) -> None:
        """Of the last `append`, each sample keeps only its listed rows. One list serves all."""
        call = "KVCache.accept"
        refuse_recording(call, self._like)
        with self._lock:
            self._native.accept(ragged(call, "rows", rows), context(self._like))

    def reserve(self, tokens: int) -> bool:
        """Makes room for replays of a captured step to add `tokens` tokens to each sample.

        The room lasts until the next change on the host. False if graphs must be captured anew.
        """
        call = "KVCache.reserve"
        refuse_recording(call, self._like)
        with self._lock:
            return self._native.reserve(integer(call, "tokens", tokens), context(self._like))

    def read(self, layer: int = 0) -> tuple[Any, Any]:
        """Copies [B, Hkv, longest length, ·] of a layer's keys and values. Other slots hold 0."""
        return self._read(integer("KVCache.read", "layer", layer), True, True)

    @property
    def keys(self) -> Any:
        """`read()[0]`, or None before the first `append`."""
        return self._read(0, True, False)[0]

    @property
    def values(self) -> Any:
        """As `keys`."""
        return self._read(0, False, True)[1]

    @property
    def lengths(self) -> list[int]:
        """The tokens of each sample, which is also the position of its next one."""
        with self._lock:
            return self._native.lengths

    @property
    def capacity(self) -> int:
        """The tokens a sample that fit before the cache grows."""
        with self._lock:
            return self._native.capacity

    @property
    def nbytes(self) -> int:
        """The memory of the pages in use."""
        with self._lock:
            return self._native.nbytes

    def __repr__(self) -> str:
        return f"<KVCache lengths={self.lengths} nbytes={self.nbytes}>"

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return stored.state_of(self._native, self._mask, self._like)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._take(*stored.restored(state))

    def _take(self, native: _native.KVCache, mask: Mask | None, like: Any) -> None:
        self._native, self._mask = native, mask
        self._lock = threading.RLock()
        self._channels: dict[int, int] = {}  # Of the values of each layer that has begun.
        self._learn(like, range(0 if like is None else native.layers))
        _CACHES.add(self)

    def _learn(self, like: Any, layers: Iterable[int]) -> None:
        """`like` is an empty array of the kind, dtype and device that the cache holds."""
        self._like, self._is_ready = like, readiness(like)
        self._is_on_host = like is not None and not _cuda.holds(like)
        self._channels |= {n: sizes[2] for n in layers if (sizes := self._native.sizes(n))}

    def _read(self, layer: int, with_keys: bool, with_values: bool) -> tuple[Any, Any]:
        refuse_recording("KVCache.read", self._like)
        with self._lock:
            if (sizes := self._native.sizes(layer)) is None:
                return None, None
            lengths = self._native.lengths
            rows = len(lengths), sizes[0], max(lengths, default=0)
            keys = _zeros(self._like, (*rows, sizes[1])) if with_keys else None
            values = _zeros(self._like, (*rows, sizes[2])) if with_values else None
            self._native.read(keys, values, layer, get_num_threads(), context(self._like))
        return keys, values


def _zeros(like: Any, shape: tuple[int, ...]) -> Any:
    array = empty(like, shape)
    array[...] = 0
    return array


_CACHES: weakref.WeakSet[KVCache] = weakref.WeakSet()


def _free_locks() -> None:
    """A forked child lacks the threads that held them."""
    for cache in _CACHES:
        cache._lock = threading.RLock()


os.register_at_fork(after_in_child=_free_locks)
