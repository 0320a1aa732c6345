"""PyTorch's `scaled_dot_product_attention`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import pad, scaled_dot_product_attention

from maskfuse.tools.bench.contest import Forms
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import Call


def forms(problem: Problem) -> Forms:
    w = problem.workload
    if w.option == "softcap":
        return {}
    if w.option == "sinks":
        return {"sinks as a key": partial(_with_sinks, problem)}
    found = {}
    if w.mask == "causal" and w.queries == w.keys and w.option not in ("bias", "alibi"):
        found["is_causal"] = partial(_plain, problem, lambda: None, is_causal=True)
    else:
        # SDPA would turn a boolean mask into this one on every call.
        found["additive mask" if problem.pattern else "no mask"] = partial(
            _plain, problem, problem.additive
        )
    if w.folds:
        found["group as queries"] = partial(_folded, problem)
    return found


def mask_forms(problem: Problem) -> Forms:
    return {"boolean array": lambda: problem.dense}


def _attend(problem: Problem, **keywords: Any) -> Callable[..., torch.Tensor]:
    attend = partial(
        scaled_dot_product_attention,
        scale=problem.options.get("scale"),
        dropout_p=problem.options.get("dropout", 0.0),
        **keywords,
    )
    return torch.compile(attend) if problem.workload.interface == "compiled" else attend


def _plain(problem: Problem, build: Callable[[], Any], is_causal: bool = False) -> Call:
    attend = _attend(problem, is_causal=is_causal, enable_gqa=problem.workload.group > 1)
    q, k, v, mask = problem.q, problem.k, problem.v, problem.prepared(build)
    return problem.step(lambda: attend(q, k, v, mask()))


def _folded(problem: Problem) -> Call:
    w = problem.workload
    attend, mask = _attend(problem), problem.prepared(problem.folded_additive)
    q, k, v, shape = problem.q, problem.k, problem.v, (w.batch, w.kv_heads, -1, w.head_size)
    return problem.step(lambda: attend(q.reshape(shape), k, v, mask()).reshape(q.shape))


def _with_sinks(problem: Problem) -> Call:
    """A sink is one more key, with a zero value, whose score comes from the mask."""
    w = problem.workload

    def build() -> torch.Tensor:
        mask = problem.additive()
        mask = problem.q.new_zeros(1, 1, 1, w.keys) if mask is None else mask
        mask = pad(mask.expand(-1, w.heads, -1, -1), (0, 1))
        mask[..., -1] = problem.options["sinks"][:, None]
        return mask

    attend, mask = _attend(problem, enable_gqa=w.group > 1), problem.prepared(build)
    q, k, v, one_more = problem.q, problem.k, problem.v, (0, 0, 0, 1)
    return problem.step(lambda: attend(q, pad(k, one_more), pad(v, one_more), mask()))
