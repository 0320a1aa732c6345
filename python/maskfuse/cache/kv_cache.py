"""The cache for decoding. The native index decides what goes where; this holds the arrays."""

import copy
import os
import threading
import weakref
from typing import TYPE_CHECKING, Any, Literal

from maskfuse import _native
from maskfuse._arguments import integer, is_left, per_sample
from maskfuse._arrays import empty
from maskfuse._attention import attend
from maskfuse._options import Options, checked_options, takes_options
from maskfuse.cache import stored
from maskfuse.cache.checks import checked_tokens, refuse_gradient, refuse_recording
from maskfuse.masks.mask import Mask, as_mask

if TYPE_CHECKING:
    from typing_extensions import Unpack


class KVCache:
    """The keys and values of one attention layer, kept from step to step of decoding.

    Each sample has its own length, and is attended just as it would be alone. The first `append`
    fixes the shapes, dtype, device and kind of array. Room for `capacity` tokens a sample is
    reserved then, and past that the cache grows in amortised constant time. Threads may share it:
    their calls take turns.
    """

    __module__ = "maskfuse"  # The name that pickles hold.

    def __init__(self, capacity: int = 0) -> None:
        self._index = _native.CacheIndex(integer("KVCache", "capacity", capacity))
        self._arrays: tuple[Any, ...] = ()
        self._lock = threading.RLock()
        _CACHES.add(self)

    def append(
        self, k: Any, v: Any, lengths: Any = None, *, side: Literal["right", "left"] = "right"
    ) -> None:
        """Adds k [B, Hkv, N, D] and v [B, Hkv, N, Dv].

        With `lengths`, only that many of a sample's N tokens are real. The rest are padding on
        `side`, and are left out.
        """
        call = "KVCache.append"
        refuse_recording(call)
        counts = None if lengths is None else per_sample(call, "lengths", lengths)
        with self._lock:
            k, v = checked_tokens(call, k, v, self._arrays)
            self._append(k, v, counts, is_left(call, side))

    @takes_options
    def attend(
        self,
        q: Any,
        mask: Any = None,
        *,
        causal: bool = True,
        return_lse: bool = False,
        **options: "Unpack[Options]",
    ) -> Any:
        """Attention of q [B, H, Lq, D] over the cache, with the options of `attention`.

        Queries as many as the rows of the last `append` stand at those rows. Any other number are
        the last tokens of each sample. `mask` hides more, and needs no `at`. `causal=False` is for
        cross-attention, or for a `mask` that says all.
        """
        call = "KVCache.attend"
        if getattr(q, "ndim", None) != 4:
            got = f"has shape {list(q.shape)}" if hasattr(q, "shape") else f"is {type(q).__name__}"
            raise ValueError(f"{call}: q {got}; it must be a 4-D array, [B, H, Lq, D]")
        refuse_recording(call)
        refuse_gradient(call, q, *options.values())
        extra = None if mask is None else as_mask(call, mask)._native
        options = checked_options(call, q, options)
        with self._lock:
            placed = Mask(self._index.mask(q.shape[2], extra, bool(causal)))
            keys, values = self._arrays
            layout = self._index.longest, None, None
            return attend(q, keys, values, placed, options, return_lse, layout)

    def reorder(self, samples: Any) -> None:
        """Sample b becomes what `samples[b]` was. Samples may be repeated or left out."""
        call = "KVCache.reorder"
        refuse_recording(call)
        with self._lock:
            index = self._index.reordered(per_sample(call, "samples", samples))
            self._index, self._arrays = index, self._moved(index, *self._arrays)

    def truncate(self, lengths: Any) -> None:
        """Keeps the first `lengths[b]` tokens of each sample. One number serves all."""
        call = "KVCache.truncate"
        refuse_recording(call)
        with self._lock:
            self._index = self._index.truncated(per_sample(call, "lengths", lengths))

    @property
    def lengths(self) -> list[int]:
        """The tokens held for each sample, which is also the position of its next one."""
        return self._index.lengths

    @property
    def capacity(self) -> int:
        """The tokens a sample that fit before the cache grows."""
        return self._index.capacity

    @property
    def keys(self) -> Any:
        """A view [B, Hkv, longest length, D], or None. Slots past a length hold anything."""
        return self._used(0)

    @property
    def values(self) -> Any:
        """As `keys`."""
        return self._used(1)

    def __repr__(self) -> str:
        return f"<KVCache lengths={self.lengths} capacity={self.capacity}>"

    def __deepcopy__(self, memo: object = None) -> "KVCache":
        twin = KVCache()
        with self._lock:
            twin._index, twin._arrays = self._index, copy.deepcopy(self._arrays)
        return twin

    __copy__ = __deepcopy__  # Caches that shared arrays would overwrite each other's tokens.

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return stored.state_of(self._index, self._arrays)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.get("format")) != stored.FORMAT:
            raise ValueError(
                f"this cache was pickled in format {version!r}, and this maskfuse reads format "
                f"{stored.FORMAT}; upgrade maskfuse"
            )
        try:
            KVCache.__init__(self, state["capacity"])
            for k, v, lengths, side in stored.appends_of(state):
                self._append(k, v, lengths, is_left("KVCache", side))
        except (TypeError, ValueError, LookupError, AttributeError, RuntimeError) as error:
            raise ValueError(f"the pickled cache is damaged: {error}") from error

    def _append(self, k: Any, v: Any, lengths: list[int] | None, left: bool) -> None:
        index = self._index.appended(k, v, lengths, left)
        arrays = self._moved(index, k, v) if index.moves else self._arrays
        _copy(index, False, (k, v), arrays)
        self._index, self._arrays = index, arrays

    def _used(self, which: int) -> Any:
        with self._lock:
            return self._arrays[which][:, :, : self._index.longest] if self._arrays else None

    def _moved(self, index: _native.CacheIndex, *models: Any) -> tuple[Any, ...]:
        batch = len(index.lengths)
        arrays = tuple(empty(x, (batch, x.shape[1], index.capacity, x.shape[3])) for x in models)
        if self._index.lengths:
            _copy(index, True, self._arrays, arrays)
        return arrays


_CACHES: weakref.WeakSet[KVCache] = weakref.WeakSet()


def _free_locks() -> None:
    """A forked child lacks the threads that held them. A call that they had begun is undone."""
    for cache in _CACHES:
        cache._lock = threading.RLock()


os.register_at_fork(after_in_child=_free_locks)


def _copy(index: _native.CacheIndex, moved: bool, sources: Any, targets: Any) -> None:
    if getattr(targets[0], "is_cuda", False):
        from maskfuse.cache.tokens import copy_tokens

        copy_tokens(sources, targets, index.runs(moved))
    else:
        index.copy(moved, *sources, *targets)
