"""Moving keys to the ranks that see them, and their gradients back: one all-to-all each way."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from maskfuse import _native

Pair = tuple[Tensor, Tensor]  # Keys and values, or their gradients: [B, Hkv, N, D] and [.., Dv].


class Stage:
    """Keys arrive by rank, and are put in the order of the sequence, where masks are simple."""

    def __init__(self, plan: _native.Stage, group: Any, device: torch.device) -> None:
        order = np.argsort(plan.received, kind="stable")
        self.keys = plan.received[order]
        self._group = group
        self._sent, self._order = indices(plan.sent, device), indices(order, device)
        self._counts = plan.sent_counts, plan.received_counts

    def fetch(self, own: Pair) -> Callable[[], Pair]:
        """Starts the exchange. The result waits for it, and gives the others' keys and values."""
        k, v = own
        rows = _as_rows(k.index_select(2, self._sent), v.index_select(2, self._sent))
        wait = self._exchange(rows, *self._counts)
        return lambda: _as_pair(wait().index_select(0, self._order), k.shape[3])

    def give_back(self, gradients: Pair, sums: Pair) -> Callable[[], None]:
        """Starts the reverse exchange. The result waits for it, and adds what came to `sums`."""
        rows = _as_rows(*gradients)
        rows = torch.empty_like(rows).index_copy_(0, self._order, rows)
        wait = self._exchange(rows, *reversed(self._counts))

        def add() -> None:
            for total, part in zip(sums, _as_pair(wait(), sums[0].shape[3]), strict=True):
                total.index_add_(2, self._sent, part.to(total.dtype))

        return add

    def _exchange(self, rows: Tensor, out: list[int], back: list[int]) -> Callable[[], Tensor]:
        arrived = rows.new_empty(sum(back), *rows.shape[1:])
        work: Any = distributed.all_to_all_single(
            arrived, rows, back, out, self._group, async_op=True
        )

        def wait() -> Tensor:
            work.wait()
            return arrived

        return wait


def indices(array: Any, device: torch.device) -> Tensor:
    return torch.from_numpy(array.astype(np.int64)).to(device)


def _as_rows(k: Tensor, v: Tensor) -> Tensor:
    """[N, B, Hkv, D + Dv], since an all-to-all splits the first axis."""
    return torch.cat([k.permute(2, 0, 1, 3), v.permute(2, 0, 1, 3)], 3).contiguous()


def _as_pair(rows: Tensor, key_size: int) -> Pair:
    both = rows.permute(1, 2, 0, 3)
    return both[..., :key_size], both[..., key_size:]
