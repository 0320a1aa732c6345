"""What the FlashAttention peers share: their windows, and packed inputs. Packing is not timed."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import Call
from maskfuse.tools.bench.workloads import Workload

Window = tuple[int, int]  # Keys to the left and to the right, or −1 for all.

_WHOLE, _CAUSAL = (-1, -1), (-1, 0)


def batch_window(w: Workload) -> Window | None:
    """The window that says the whole mask, if one does."""
    return {
        "none": _WHOLE,
        "causal": _CAUSAL,
        "causal window": (max(w.keys // 16 - 1, 0), 0),
        "two-sided window": (w.keys // 16, w.keys // 16),
    }.get(w.mask)


def packed_window(w: Workload) -> Window | None:
    """The window that says the mask within each sequence, once the sequences are packed."""
    windows = {
        "padding": _WHOLE,
        "padding, rows too": _WHOLE,
        "left padding": _WHOLE,
        "causal & padding, rows too": _CAUSAL,
        "causal & documents": _CAUSAL if w.queries == w.keys else None,
    }
    return None if w.as_array else windows.get(w.mask, batch_window(w))


def packed_call(problem: Problem, attend: Callable[..., Tensor]) -> Call:
    """Times `attend(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)`."""
    w = problem.workload
    visible = problem.dense() if problem.pattern else problem.put(True)
    visible = visible.expand(w.batch, 1, w.queries, w.keys)[:, 0]
    rows, keys = visible.any(2), visible.any(1)
    lengths = [rows.sum(1), keys.sum(1)]
    if "documents" in w.mask:  # A document starts where a token does not see the one before it.
        starts = pad(~visible.diagonal(-1, 1, 2), (1, 0), value=True).flatten()
        lengths = [torch.bincount(starts.cumsum(0) - 1)] * 2
    sequences = [pad(n.cumsum(0), (1, 0)).int() for n in lengths] + [int(n.max()) for n in lengths]
    inputs = [
        _packed(x, kept).requires_grad_(w.backward)
        for x, kept in ((problem.q, rows), (problem.k, keys), (problem.v, keys))
    ]
    d_out = _packed(problem.d_out, rows) if w.backward else None

    def unpack(results: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(map(_unpacked, results, (rows, rows, keys, keys)))

    def run() -> object:
        out = attend(*inputs, *sequences)
        gradients = torch.autograd.grad(out, inputs, d_out) if w.backward else ()
        return partial(unpack, [out, *gradients])

    return run


def _packed(x: Tensor, kept: Tensor) -> Tensor:
    return x.detach().transpose(1, 2)[kept].contiguous()


def _unpacked(x: Tensor, kept: Tensor) -> Tensor:
    padded = x.new_zeros(*kept.shape, *x.shape[1:])
    padded[kept] = x.detach()
    return padded.transpose(1, 2)
