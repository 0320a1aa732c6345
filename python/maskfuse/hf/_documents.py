"""The documents that a model's call packs into its rows, for every mask of that call to keep to.

Transformers itself looks for them only when it gets neither an `attention_mask` nor a cache.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers import masking_utils

from maskfuse.hf._reading import is_recorded


class Documents(NamedTuple):
    ids: Tensor  # [B, cached and new tokens]. They count up from 0 along a row.
    length: int  # The new tokens.
    configs: tuple[type, ...]  # Of the text. A vision tower's masks are about other tokens.
    causal_only: bool  # The call's bidirectional masks are for cross-attention.

    def confine(
        self, function: Callable[..., Any], q_length: int, slots: int, hints: dict[str, Any]
    ) -> Callable[..., Any]:
        """The mask function within documents, if the request is about these tokens."""
        config = hints.get("config")
        is_cross = self.causal_only and "allow_is_bidirectional_skip" in hints
        if type(config) not in self.configs or q_length != self.length or is_cross:
            return function
        ids = continued(self.ids, max(slots, self.ids.shape[1]))
        if (chunk := chunk_size(config)) is not None and chunk == hints.get("local_size"):
            first = torch.searchsorted(ids, ids)  # Chunks count from each document's start.
            restarted = torch.arange(ids.shape[1], device=ids.device) - first
            function = masking_utils.remap_positions_for_packed_sequence(function, restarted)
        within = masking_utils.packed_sequence_mask_function(ids)
        return masking_utils.and_masks(function, within)


def chunk_size(config: Any) -> int | None:
    return getattr(config, "attention_chunk_size", None)


def continued(ids: Tensor, slots: int) -> Tensor:
    """The first `slots` ids. The last document goes on into any that are missing."""
    missing = max(slots - ids.shape[1], 0)
    return torch.cat([ids[:, :slots], ids[:, -1:].expand(-1, missing)], dim=1)


def restarts(positions: Tensor, real: Tensor | None, continues: bool) -> Tensor:
    """[B, L]: the real tokens whose position goes back, or repeats the row's lowest.

    If the row `continues` cached tokens, so is a first token at position 0.
    """
    positions = positions.long()
    real = torch.ones_like(positions, dtype=torch.bool) if real is None else real
    rank = real.cumsum(1)
    in_order = functional.pad(torch.zeros_like(positions), (1, 0))
    in_order = in_order.scatter(1, rank * real, positions)
    before = in_order.gather(1, (rank - 1).clamp(min=0))
    lowest = positions.masked_fill(~real, torch.iinfo(torch.int64).max).amin(1, keepdim=True)
    goes_back = (positions < before) | (positions == lowest)
    return real & torch.where(rank > 1, goes_back, (positions == 0) & continues)


def boundary_starts(totals: Any, batch: int, length: int, device: torch.device) -> Tensor:
    """[B, L]: where `cu_seq_lens` start a document, other than at the start of a row."""
    totals = torch.as_tensor(totals, device=device).long()
    starts = torch.zeros(batch * length + 1, dtype=torch.bool, device=device)
    starts = starts.index_fill(0, totals, True)[:-1].view(batch, length)
    return starts & (torch.arange(length, device=device) > 0)


def may_hold(flags: Tensor) -> bool:
    """A graph cannot look, and so must be ready for any."""
    return is_recorded(flags.device) or bool(flags.any())
