"""PyTorch's `varlen_attn`, which is FlashAttention on packed sequences. Packing is not timed."""

import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from maskfuse.tools.bench.contest import Forms
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import Call

_WHOLE, _CAUSAL = (-1, -1), (-1, 0)


def forms(problem: Problem) -> Forms:
    w = problem.workload
    window = {
        "padding": _WHOLE,
        "padding, rows too": _WHOLE,
        "left padding": _WHOLE,
        "causal & padding, rows too": _CAUSAL,
        "causal & documents": _CAUSAL,
        "causal window": (w.keys // 16 - 1, 0),
    }.get(w.mask)
    if window is None or w.device == "cpu" or w.option or w.as_array:
        return {}
    return {"packed": partial(_call, problem, window)}


def _call(problem: Problem, window: tuple[int, int]) -> Call:
    from torch.nn.attention.varlen import varlen_attn

    w = problem.workload
    visible = problem.dense().expand(w.batch, 1, w.queries, w.keys)[:, 0]
    rows, keys = visible.any(2), visible.any(1)
    lengths = [rows.sum(1), keys.sum(1)]
    if "documents" in w.mask:  # A document starts where a token does not see the one before it.
        starts = pad(~visible.diagonal(-1, 1, 2), (1, 0), value=True).flatten()
        lengths = [torch.bincount(starts.cumsum(0) - 1)] * 2
    sequences = [pad(n.cumsum(0), (1, 0)).int() for n in lengths] + [int(n.max()) for n in lengths]

    keywords: dict[str, Any] = {"window_size": window}
    if "enable_gqa" in inspect.signature(varlen_attn).parameters:
        keywords["enable_gqa"] = w.group > 1
    inputs = [
        _packed(x, kept).requires_grad_(w.backward)
        for x, kept in ((problem.q, rows), (problem.k, keys), (problem.v, keys))
    ]
    d_out = _packed(problem.d_out, rows) if w.backward else None

    def unpack(results: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(map(_unpacked, results, (rows, rows, keys, keys)))

    def run() -> object:
        out: Any = varlen_attn(*inputs, *sequences, **keywords)  # type: ignore[arg-type]
        gradients = torch.autograd.grad(out, inputs, d_out) if w.backward else ()
        return partial(unpack, [out, *gradients])

    return run


def _packed(x: Tensor, kept: Tensor) -> Tensor:
    return x.detach().transpose(1, 2)[kept].contiguous()


def _unpacked(x: Tensor, kept: Tensor) -> Tensor:
    padded = x.new_zeros(*kept.shape, *x.shape[1:])
    padded[kept] = x.detach()
    return padded.transpose(1, 2)
