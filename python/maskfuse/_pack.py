"""A padded batch as one row of its real tokens."""

import sys
from typing import Any

import numpy as np

from maskfuse import _native
from maskfuse._arguments import host_array, integers, readable
from maskfuse._arrays import is_tensor
from maskfuse._tracing import traceable
from maskfuse.masks.constructors import causal, prefix
from maskfuse.masks.mask import Mask, as_mask


def pack(tokens: Any, keep: Any = None, *, share_prefixes: bool = False) -> "Packed":
    """The tokens [B, L, ...] that `keep` [B, L] marks, by default all, as one row [1, T, ...].

    With `share_prefixes`, tokens that begin several samples alike are kept once, which is right
    for a causal model only.
    """
    if not is_tensor(tokens):
        tokens = host_array("pack", "tokens", tokens)
    if tokens.ndim < 2:
        raise ValueError(f"pack: tokens has shape {list(tokens.shape)}; it must be [B, L, ...]")
    shape = tuple(tokens.shape[:2])
    keep = np.broadcast_to(True, shape) if keep is None else readable("pack", "keep", keep)
    if keep.shape != shape:
        raise ValueError(f"pack: keep has shape {list(keep.shape)}; it must be {list(shape)}")
    compared = None
    if share_prefixes:
        compared = readable("pack", "tokens", tokens)
        compared = compared.reshape(*shape, np.prod(compared.shape[2:], dtype=int))
    places, sources, positions = _native.pack(keep, compared)
    return Packed(tokens, places, sources, positions, share_prefixes)


class Packed:
    """What `pack` gives. Its arrays are of the kind, and on the device, that the tokens were."""

    tokens: Any  # [1, T, ...]
    position_ids: Any  # [1, T]: how many real tokens come before each in its sample.
    places: Any  # [B, L]: the index in the row of each slot's token, or −1 for a pad.

    def __init__(
        self, tokens: Any, places: Any, sources: Any, positions: Any, share_prefixes: bool
    ) -> None:
        self._pads = None  # Needed only if some token has many slots.
        if np.count_nonzero(places >= 0) > len(sources):
            self._pads = _beside(tokens, np.flatnonzero(places < 0))
        places = places.reshape(tokens.shape[:2])
        self._is_causal = share_prefixes
        self._mask: Mask | None = None
        self._host_places = sys.modules["torch"].from_numpy(places) if is_tensor(tokens) else places
        self.places, self._sources = _beside(tokens, places), _beside(tokens, sources)
        self.position_ids = _beside(tokens, positions[None])
        self.tokens = self.pack(tokens)

    def __repr__(self) -> str:
        batch, length = self.places.shape
        return f"<Packed: {batch} × {length} slots as {len(self._sources)} tokens>"

    @property
    def mask(self) -> Mask:
        """Each token sees its own sample: with `share_prefixes`, only up to itself."""
        if self._mask is None:
            self._mask = self.carry(causal() if self._is_causal else prefix([self.places.shape[1]]))
        return self._mask

    def carry(self, mask: Any) -> Mask:
        """A mask of the padded batch, as the mask of the row. A shared token's first row counts."""
        return packed_mask(as_mask("Packed.carry", mask), self._host_places)

    def pack(self, x: Any) -> Any:
        """[B, L, ...] to [1, T, ...], as for labels. A batch of 1 stands for every sample."""
        batch, length = self.places.shape
        if x.ndim < 2 or x.shape[0] not in (1, batch) or x.shape[1] != length:
            raise ValueError(
                f"Packed.pack: x has shape {list(x.shape)}; it must start with {[batch, length]}"
            )
        sources = _beside(x, self._sources)
        if x.shape[0] != batch:
            return _rows(x[0], sources % length)[None]
        return _rows(x.reshape(batch * length, *x.shape[2:]), sources)[None]

    def unpack(self, x: Any) -> Any:
        """[1, T, ...] to [B, L, ...], with zeros at the pads. Gradients pass through."""
        if x.ndim < 2 or x.shape[0] != 1 or x.shape[1] != self._sources.shape[0]:
            raise ValueError(
                f"Packed.unpack: x has shape {list(x.shape)}; it must start with "
                f"{[1, len(self._sources)]}"
            )
        shape, rest = self.places.shape, x.shape[2:]
        if not is_tensor(x):
            return np.concatenate([x[0], np.zeros((1, *rest), x.dtype)])[_beside(x, self.places)]
        row = x.squeeze(0)
        if self._pads is None:  # Its gradient reads no pad.
            slots = row.new_zeros((shape[0] * shape[1], *rest))
            slots.index_copy_(0, _beside(x, self._sources), row)
        else:
            slots = row.index_select(0, _beside(x, self.places).flatten().clamp(min=0))
            slots.index_fill_(0, _beside(x, self._pads), 0)
        return slots.view(*shape, *rest)


@traceable
def packed_mask(padded: Mask, places: Any) -> Mask:
    native = _native.packed(padded._native, integers("Packed.carry", "places", places))
    return Mask(native, padded._functions)


def _rows(x: Any, indices: Any) -> Any:
    return x.index_select(0, indices) if is_tensor(x) else x[indices]


def _beside(x: Any, indices: Any) -> Any:
    """The indices as an array of x's kind, on its device."""
    if is_tensor(x):
        return sys.modules["torch"].as_tensor(indices, device=x.device)
    return host_array("pack", "indices", indices)
