"""A rank's attention as a series of calls, with the exchanges running between them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from maskfuse import _native
from maskfuse.distributed.stage import Pair, Stage, indices
from maskfuse.masks.mask import Mask


class Own(NamedTuple):
    """A call on some of this rank's queries and keys. Each query is in just one."""

    queries: tuple[slice, ...]  # An index into [B, H, L, …].
    keys: tuple[slice, ...]
    mask: Mask


class Fetched(NamedTuple):
    """A call on the askers and one stage's keys and values."""

    stage: Stage
    theirs: Pair
    mask: Mask


class Route:
    def __init__(
        self,
        plan: _native.Route,
        select: Callable[[Any, Any], Mask],
        tokens: Any,
        group: Any,
        device: torch.device,
    ) -> None:
        """`select(queries, keys)` is the mask between some tokens, and `tokens` are this rank's."""

        def own(piece: _native.Piece) -> Own:
            queries, keys = (slice(x.begin, x.end) for x in (piece.queries, piece.keys))
            heads = slice(None), slice(None)
            return Own((*heads, queries), (*heads, keys), select(tokens[queries], tokens[keys]))

        self.group = group
        self.askers = indices(plan.askers, device)
        self._own = list(map(own, plan.pieces))
        self._stages = [Stage(stage, group, device) for stage in plan.stages]
        self._masks = [select(tokens[plan.askers], stage.keys) for stage in self._stages]

    def calls(self, k_and_v: Pair) -> Iterator[Own | Fetched]:
        """Each stage starts when the one before it has arrived, so at most two are held."""
        started = (stage.fetch(k_and_v) for stage in self._stages)
        coming: Any = next(started, None)
        yield self._own[0]
        for stage, mask, own in zip(self._stages, self._masks, self._own[1:], strict=True):
            theirs = coming()
            coming = next(started, None)
            yield Fetched(stage, theirs, mask)
            yield own
