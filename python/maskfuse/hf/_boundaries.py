"""Packed documents that arrive as `cu_seq_lens_q` and `cu_seq_lens_k`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import maskfuse as mf
from maskfuse._arguments import integers
from maskfuse._tracing import traceable
from maskfuse.hf._patterns import Integers


@traceable
def within_boundaries(
    mask: mf.Mask | None, for_queries: Any, for_keys: Any, sizes: Any, offset: int | None
) -> mf.Mask:
    """`offset` is where the first query stands, or None for a mask that came as a tensor."""
    boundaries = Boundaries.of(for_queries, for_keys, *sizes)
    if mask is None or offset is None:
        return boundaries.mask() if mask is None else mask & boundaries.mask()
    return boundaries.confine(mask, offset)


@dataclass(frozen=True)
class Boundaries:
    """The document of each query [B, Lq] and key [B, Lk]; −1 past the last one."""

    queries: Integers
    keys: Integers

    @staticmethod
    def of(for_queries: Any, for_keys: Any, batch: int, q_len: int, k_len: int) -> "Boundaries":
        if for_queries is None or for_keys is None or len(for_queries) != len(for_keys):
            raise ValueError(
                "maskfuse.hf: cu_seq_lens_q and cu_seq_lens_k must both be given, with the same "
                "number of documents"
            )
        return Boundaries(
            _document_ids("cu_seq_lens_q", for_queries, batch, q_len),
            _document_ids("cu_seq_lens_k", for_keys, batch, k_len),
        )

    def confine(self, mask: mf.Mask, offset: int) -> mf.Mask:
        """Keeps a mask, whose first query stands at `offset`, inside the documents."""
        if self._queries_stand_at(offset):
            return mask & mf.documents(self.keys).at(offset)
        if mask._native.extents.by_query:
            raise ValueError(
                "maskfuse.hf: this layer's mask depends on position, but cu_seq_lens_q and "
                "cu_seq_lens_k put a query and the key at its position in different documents; "
                "pass a 4-D attention_mask instead"
            )
        return mask & self.mask()

    def mask(self) -> mf.Mask:
        """Each query sees the keys of its own document."""
        if self._queries_stand_at(0):
            return mf.documents(self.keys).at(0)
        queries = self.queries[:, :, None]
        return mf.from_dense((queries == self.keys[:, None]) & (queries >= 0))

    def _queries_stand_at(self, offset: int) -> bool:
        beside = self.keys[:, offset : offset + self.queries.shape[1]]
        return offset >= 0 and np.array_equal(self.queries, beside)


def _document_ids(name: str, boundaries: Any, batch: int, length: int) -> Integers:
    """The boundaries run on through the rows of a batch. A single row may end in unused slots."""
    ends = integers("maskfuse.hf", name, boundaries)
    if ends.ndim != 1 or ends.size == 0 or ends[0] != 0 or (np.diff(ends) < 0).any():
        raise ValueError(
            f"maskfuse.hf: {name} is {ends}; it must be running totals that start at 0"
        )
    total = batch * length
    if ends[-1] > total or (ends[-1] < total and batch > 1):
        raise ValueError(
            f"maskfuse.hf: {name} ends at {ends[-1]}; it must count the layer's {batch} × {length} "
            "tokens"
        )
    ids = np.full(total, -1, np.int64)
    ids[: ends[-1]] = np.repeat(np.arange(ends.size - 1), np.diff(ends))
    return ids.reshape(batch, length)
