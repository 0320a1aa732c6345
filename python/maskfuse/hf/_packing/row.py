"""What a model has shown that it can do, and what one call packs."""

import enum
from typing import Any, NamedTuple

import torch
from torch import Tensor

import maskfuse as mf
from maskfuse.hf._deferred import DeferredMask


class UnpackableError(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"maskfuse.hf.pack: the model cannot run packed, as {reason}")
        self.reason = reason


class Loss(enum.Enum):
    """How a head with logits for each token can take its labels, from the least work up."""

    SHIFTED = enum.auto()  # Transformers' causal loss, which is then taken from the packed logits.
    PACKED = enum.auto()  # The labels are packed as the tokens are.
    PADDED = enum.auto()  # The head runs on the padded batch.
    UNPACKED = enum.auto()  # The loss reads the pads.


class Abilities(NamedTuple):
    is_causal: bool = False
    pools: bool = False  # Its logits are for samples, and not for tokens.
    packs_head: bool = False
    loss: Loss = Loss.UNPACKED
    fills_cache: bool = False
    shares: bool = False  # Prefixes that lie in the same slots.
    shares_by_position: bool = False  # Also those that position_ids say are alike.


class Row:
    """The keyword that a packed call hands down to its layers."""

    def __init__(self, packed: mf.Packed, packs_head: bool) -> None:
        self.packed, self.packs_head = packed, packs_head
        self.masks: list[tuple[Tensor, mf.Mask]] = []

    def is_padded(self, x: Any) -> bool:
        """Whether it has an entry for each slot of the batch, or of any one sample."""
        batch, length = self.packed.places.shape
        is_array = isinstance(x, Tensor) and x.ndim >= 2
        return is_array and (x.shape[0] == 1 or x.shape[0] == batch) and x.shape[1] == length

    def is_packed(self, x: Any) -> bool:
        is_array = isinstance(x, Tensor) and x.ndim >= 2
        return is_array and x.shape[0] == 1 and x.shape[1] == self.packed.tokens.shape[1]

    def is_mask(self, x: Any) -> bool:
        length = self.packed.places.shape[1]
        return isinstance(x, DeferredMask) or (
            isinstance(x, Tensor) and x.ndim == 4 and x.shape[1] == 1 and x.shape[2] == length
        )

    def mask_for(self, given: Tensor) -> mf.Mask:
        """The model's mask of the batch as a mask of the row, which its layers then share."""
        for known, mask in self.masks:
            if known is given:
                return mask
        self.masks.append((given, self.packed.carry(self._padded_mask(given))))
        return self.masks[-1][1]

    def _padded_mask(self, given: Tensor) -> mf.Mask:
        length = self.packed.places.shape[1]  # A static cache has more keys, which are unused.
        if not isinstance(given, DeferredMask):  # In a graph.
            square = given[..., :length]
            return mf.from_dense(square if square.dtype == torch.bool else square == 0)
        if given.tensor is not None or given.pattern is None:
            raise UnpackableError("it reads or edits its mask as a tensor")
        mask = given.mask
        if given.sizes[2] != length or not given.pattern.reads:
            mask = given.pattern._replace(kv_length=length, q_offset=0, reads=True).mask()
        return mf.prefix([length]) if mask is None else mask
