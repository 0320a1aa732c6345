"""PyTorch's FlexAttention, compiled for each problem's own shapes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from maskfuse.tools.bench.contest import Forms
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import Call

# On a CPU the default of 128 is not always the fastest: smaller blocks waste less at a mask's edge.
_BLOCK_SIZES = {"cpu": (128, 64, 32), "cuda": (128,)}


def forms(problem: Problem, block_sizes: Sequence[int] = (), **keywords: Any) -> Forms:
    w = problem.workload
    if w.option in ("dropout", "sinks") or (w.backward and w.device == "cpu"):
        return {}
    torch.compiler.reset()  # Past a few shapes, PyTorch would stop compiling and run it eagerly.
    attention = partial(_attention, problem, **keywords)
    if problem.pattern is None:
        return {"no mask": partial(attention, lambda: None)}
    create = torch.compile(create_block_mask, dynamic=False) if w.fresh_mask else create_block_mask
    return {
        f"blocks of {size}": partial(attention, _builder(problem, create, size))
        for size in block_sizes or _BLOCK_SIZES[w.device]
        if size == 128 or size < w.keys
    }


def mask_forms(problem: Problem) -> Forms:
    torch.compiler.reset()
    compiled = torch.compile(create_block_mask, dynamic=False)
    return {
        "create_block_mask": partial(_builder, problem, create_block_mask, 128),
        "compiled create_block_mask": partial(_builder, problem, compiled, 128),
    }


def _builder(problem: Problem, create: Callable[..., BlockMask], size: int) -> Call:
    assert problem.pattern
    w, visible = problem.workload, problem.pattern.visible
    batch, heads = problem.dense().shape[:2]
    offset = w.keys - w.queries

    def mask_mod(b: Any, h: Any, i: Any, j: Any) -> Any:
        return visible(b, h, i + offset, j)

    return partial(create, mask_mod, batch, heads, w.queries, w.keys, w.device, size)


def _score_mod(problem: Problem) -> Callable[..., torch.Tensor] | None:
    w = problem.workload
    value: Any = problem.options.get(w.option or "")
    offset = w.keys - w.queries
    mods: dict[str | None, Callable[..., torch.Tensor]] = {
        "bias": lambda score, b, h, i, j: score + value[0, h, i, j],
        "softcap": lambda score, b, h, i, j: value * torch.tanh(score / value),
        "alibi": lambda score, b, h, i, j: score - value[h] * abs(i + offset - j),
    }
    return mods.get(w.option)


def _attention(problem: Problem, build: Call, **keywords: Any) -> Call:
    attend: Any = torch.compile(flex_attention, dynamic=False, fullgraph=True)
    q, k, v, mask = problem.q, problem.k, problem.v, problem.prepared(build)
    score_mod, scale = _score_mod(problem), problem.options.get("scale")
    grouped = problem.workload.group > 1
    return problem.step(lambda: attend(q, k, v, score_mod, mask(), scale, grouped, **keywords))
