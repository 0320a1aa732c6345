"""A cache's copies as PyTorch operations, for tensors that the host cannot reach."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def copy_tokens(
    sources: Sequence[Tensor], targets: Sequence[Tensor], runs: Sequence[Sequence[int]]
) -> None:
    """Target sample b takes runs[b]: (source sample, first token there, first slot here, count)."""
    written = {target.untyped_storage().data_ptr() for target in targets}
    sources = [x.clone() if x.untyped_storage().data_ptr() in written else x for x in sources]
    samples, starts, slots, counts = np.array(runs, np.int64).reshape(-1, 4).T
    if len({tuple(run[1:]) for run in runs}) == 1 and (samples == np.arange(len(runs))).all():
        _, start, slot, count = runs[0]
        for source, target in zip(sources, targets, strict=True):
            target.narrow(2, slot, count).copy_(source[: len(runs)].narrow(2, start, count))
        return
    rows, steps = np.nonzero(np.arange(counts.max(initial=0)) < counts[:, None])
    indices = np.stack([samples[rows], starts[rows] + steps, rows, slots[rows] + steps])
    from_b, from_t, to_b, to_t = torch.from_numpy(indices).to(targets[0].device, non_blocking=True)
    for source, target in zip(sources, targets, strict=True):
        target[to_b, :, to_t] = source[from_b, :, from_t]
