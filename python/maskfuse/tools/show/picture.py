"""What there is to draw of a mask: grids of visible shares, read from its plan."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from maskfuse import _native
from maskfuse._arguments import integer
from maskfuse._printable import printable
from maskfuse.masks.shape import shape_of

MOST_PANELS = 8
VISIBLE_COLOUR = "#2563a8"
HIDDEN_COLOUR = "#eef1f5"

_DEFAULT_LENGTH = 12
_MOST_CELLS = 2**24  # Over all samples and heads, drawn or not.
_MOST_ROWS = 2**25  # Likewise.
_MOST_ROWS_UNASKED = 2**20  # At lengths that the caller did not give, as in a notebook's output.
_FAINTEST = 0.3


@dataclass(frozen=True)
class Panel:
    sample: int
    head: int
    title: str
    shares: NDArray[np.float64]  # [query cells, key cells]

    def ink(self) -> NDArray[np.float64]:
        """The shares, raised so that a cell with one visible pair does not look empty."""
        return np.where(self.shares > 0, _FAINTEST + (1 - _FAINTEST) * self.shares, 0.0)


@dataclass(frozen=True)
class Picture:
    expression: str
    q_len: int
    k_len: int
    cell_queries: int
    cell_keys: int
    panels: list[Panel]
    panels_left_out: int
    visible_share: float

    @property
    def exact(self) -> bool:
        return self.cell_queries == self.cell_keys == 1

    def caption(self) -> str:
        parts = [f"{self.q_len:,} × {self.k_len:,}", f"{100 * self.visible_share:.3g}% visible"]
        if not self.exact:
            parts.append(f"cells of {self.cell_queries:,} × {self.cell_keys:,}")
        if self.panels_left_out:
            parts.append(f"{self.panels_left_out:,} more samples or heads not drawn")
        return ", ".join(parts)


def picture_of(
    call: str,
    mask: _native.Mask,
    lengths: tuple[int | None, int | None],
    sample: int | None,
    head: int | None,
    cells: int,
) -> Picture:
    """The mask on grids of at most `cells` a side: one for each sample and head that differ."""
    extents = mask.extents
    q_len, k_len = lengths_of(mask, *lengths)
    batch, samples = _chosen(call, "sample", sample, extents.batch, extents.by_sample)
    heads, chosen_heads = _chosen(call, "head", head, extents.heads, extents.by_head)
    shape = shape_of(call, mask, q_len, k_len, batch, heads)
    if 0 in shape:
        raise ValueError(f"{call}: the mask's shape is {list(shape)}, so there is nothing to draw")
    most_rows = _MOST_ROWS_UNASKED if lengths == (None, None) else _MOST_ROWS
    if batch * heads * q_len > most_rows:
        raise ValueError(
            f"{call}: the mask's shape is {list(shape)}; at most {_MOST_ROWS:,} rows in all are "
            f"drawn, and {_MOST_ROWS_UNASKED:,} unless the lengths are given"
        )
    mask = mask.frozen(shape)
    visible_share = mask.count(shape) / math.prod(shape)

    cells = max(1, min(cells, math.isqrt(_MOST_CELLS // (batch * heads))))
    cell_queries, cell_keys = (1 << ((n - 1) // cells).bit_length() for n in (q_len, k_len))
    shares = np.empty((batch, heads, -(-q_len // cell_queries), -(-k_len // cell_keys)))
    mask.density(shape, cell_queries, cell_keys, shares)

    panels = []
    for index in range(min(len(samples) * len(chosen_heads), MOST_PANELS)):
        b, h = samples[index // len(chosen_heads)], chosen_heads[index % len(chosen_heads)]
        names = [f"sample {b}"] * extents.by_sample + [f"head {h}"] * extents.by_head
        panels.append(Panel(b, h, ", ".join(names), shares[b % batch, h % heads]))
    return Picture(
        printable(repr(mask)),
        q_len,
        k_len,
        cell_queries,
        cell_keys,
        panels,
        len(samples) * len(chosen_heads) - len(panels),
        visible_share,
    )


def _chosen(call: str, name: str, index: int | None, size: int, varies: bool) -> tuple[int, range]:
    """The size to plan along the batch or head axis, and the indices to draw."""
    if index is None:
        return size, range(size)
    index = integer(call, name, index)
    if index < 0 or (size != 1 and index >= size):
        limit = "not be negative" if size == 1 else f"be from 0 to {size - 1}"
        raise ValueError(f"{call}: {name} is {index}; it must {limit}")
    # A function that reads this index has no size of its own.
    return (max(size, index + 1) if varies else size), range(index, index + 1)


def lengths_of(mask: _native.Mask, q_len: int | None, k_len: int | None) -> tuple[int, int]:
    extents = mask.extents
    if k_len is None:
        k_len = extents.keys
    if q_len is None:
        q_len = extents.queries
    if k_len is None:
        room = max(1, _MOST_ROWS_UNASKED // max(1, extents.batch * extents.heads))
        telling = min(max(extents.telling_keys, _DEFAULT_LENGTH), room)
        k_len = (extents.filled_keys or telling) if q_len is None else q_len
        q_len = (extents.filled_queries or None) if q_len is None else q_len
    return (k_len if q_len is None else q_len), k_len
