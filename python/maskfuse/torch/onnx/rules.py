"""The kinds of mask in plain operators. Each has its constructor's name and arguments.

A rule gives a bool tensor that broadcasts to [B, H, Lq, Lk].
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_broadcast: Callable[..., list[Tensor]] = torch.broadcast_tensors


class NoRuleError(NotImplementedError):
    """The mask cannot be written in plain operators."""


class Grid(NamedTuple):
    i: Tensor  # [1, 1, Lq, 1]
    j: Tensor  # [1, 1, 1, Lk]
    offset: Any
    visible: Callable[["Grid", Any], Tensor]  # Evaluates an operand.
    placed: list[Tensor]  # The queries' positions, wherever `at` has set them.

    @property
    def p(self) -> Any:
        return self.i + self.offset

    def tensor(self, value: Any) -> Tensor:
        if isinstance(value, int | torch.SymInt):
            return torch.full((), value, dtype=torch.int64, device=self.i.device)
        return torch.as_tensor(value, device=self.i.device)

    def per_sample(self, value: Any) -> Tensor:
        return self.tensor(value).reshape(-1, 1, 1, 1)

    def per_key(self, value: Any) -> Tensor:
        rows = self.tensor(value)
        return rows.reshape(-1, 1, 1, rows.shape[-1])

    def at_queries(self, per_key: Tensor, outside: int) -> Tensor:
        """Each query's entry in an array over the keys."""
        inside = (self.p >= 0) & (self.p < self.j.shape[3])
        entries, places = _broadcast(per_key, self.p * inside)
        return entries.gather(3, places[..., :1]).masked_fill(~inside, outside)


def _padding(
    grid: Grid, lengths: Any = None, *, keep: Any = None, side: str = "right", queries: Any = False
) -> Tensor:
    def within(index: Tensor, size: Any, lengths: Any) -> Tensor:
        count = grid.per_sample(lengths)
        return index >= size - count if side == "left" else index < count

    if keep is not None:
        keys = grid.per_key(keep) != 0
    else:
        keys = grid.j >= 0 if lengths is None else within(grid.j, grid.j.shape[3], lengths)
    if isinstance(queries, bool):
        return keys & (grid.at_queries(keys.long(), 0) != 0) if queries else keys
    own = grid.tensor(queries)
    if own.ndim > 1 or own.dtype is torch.bool:
        return keys & (grid.per_key(own).transpose(2, 3) != 0)
    return keys & within(grid.i, grid.i.shape[2], own)


def _window(grid: Grid, left: Any, right: Any = 0, *, dilation: Any = 1) -> Any:
    steps = grid.j - grid.p
    near = (steps >= -left * dilation) & (steps <= right * dilation)
    return near if dilation == 1 else near & (steps.abs() % dilation == 0)


def _documents(
    grid: Grid,
    ids: Any = None,
    *,
    lengths: Any = None,
    cu_seqlens: Any = None,
    position_ids: Any = None,
    **apart: Any,
) -> Any:
    if any(value is not None for value in apart.values()):
        raise NoRuleError("documents with queries packed apart")
    if ids is not None:
        ids = grid.per_key(ids).long()
    elif position_ids is not None:
        positions = grid.per_key(position_ids).long()
        starts = positions != functional.pad(positions, (1, 0))[..., :-1] + 1
        ids = starts.long().cumsum(3).masked_fill(positions < 0, -1)
    else:
        rows = cu_seqlens if lengths is None else lengths
        if isinstance(rows, list) and len({len(row) for row in rows if type(row) is list}) > 1:
            raise NoRuleError("documents with rows of different lengths")
        ends = grid.per_key(rows) if lengths is None else grid.per_key(rows).cumsum(3)
        ids = (grid.j >= ends.transpose(2, 3)).long().sum(2, keepdim=True)
        ids = ids.masked_fill(grid.j >= ends[..., -1:], -1)
    return (ids >= 0) & (ids == grid.at_queries(ids, -1))


def _array(grid: Grid, call: str, array: Any) -> Tensor:
    entries = grid.tensor(array)
    if entries.dtype is not torch.bool:
        entries = entries == 0 if call == "from_additive" else entries != 0
    return entries[:, None] if entries.ndim == 3 else entries[(None,) * (4 - entries.ndim)]


def _at(grid: Grid, mask: Any, offset: Any) -> Tensor:
    moved, before = grid._replace(offset=grid.per_sample(offset)), len(grid.placed)
    visible = grid.visible(moved, mask)
    if len(grid.placed) == before:  # The innermost wins.
        grid.placed.append(moved.p)
    return visible


def _per_head(grid: Grid, masks: Any) -> Tensor:
    heads = _broadcast(*(grid.visible(grid, mask) for mask in masks))
    return torch.cat([x[:, h % x.shape[1]][:, None] for h, x in enumerate(heads)], 1)


def _chunks(grid: Grid, size: Any) -> Any:
    start = grid.j - grid.j % size
    return (grid.p >= start) & (grid.p < start + size)


RULES: dict[str, Callable[..., Tensor]] = {
    "__and__": lambda grid, left, right: grid.visible(grid, left) & grid.visible(grid, right),
    "__or__": lambda grid, left, right: grid.visible(grid, left) | grid.visible(grid, right),
    "__invert__": lambda grid, mask: ~grid.visible(grid, mask),
    "at": _at,
    "causal": lambda grid, strict=False: grid.j < grid.p if strict else grid.j <= grid.p,
    "chunks": _chunks,
    "documents": _documents,
    "padding": _padding,
    "padding_mask": lambda grid, tokens, pad_id=0: grid.per_key(tokens) != pad_id,
    "per_head": _per_head,
    "prefix": lambda grid, lengths: grid.j < grid.per_sample(lengths),
    "scanned": _array,
    "subsequent_mask": lambda grid, size: grid.j <= grid.p,
    "window": _window,
}
RULES |= {"__rand__": RULES["__and__"], "__ror__": RULES["__or__"]}
