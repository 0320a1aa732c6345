"""The textbook formula, softmax(Q Kᵀ / √d + M) V, in PyTorch where it is installed, else NumPy."""

import math
from functools import partial
from typing import Any

import numpy as np

from maskfuse.tools.bench.contest import Forms
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import Call


def forms(problem: Problem) -> Forms:
    if problem.workload.option == "sinks" or (problem.xp is np and "dropout" in problem.options):
        return {}
    return {problem.xp.__name__: partial(_call, problem)}


def mask_forms(problem: Problem) -> Forms:
    return {"boolean array": lambda: problem.dense}


def _call(problem: Problem) -> Call:
    w, xp, options = problem.workload, problem.xp, problem.options
    scale = options.get("scale", 1 / math.sqrt(w.head_size))
    grouped = (w.batch, w.kv_heads, w.group * w.queries, -1)
    by_head = (w.batch, w.heads, w.queries, -1)

    def build() -> Any:
        mask = problem.additive()
        # With a finite fill, an empty row gives the mean of V and not NaN.
        return None if mask is None else mask.clip(min=xp.finfo(mask.dtype).min / 2)

    mask = problem.prepared(build)

    def forward() -> Any:
        scores = ((problem.q * scale).reshape(grouped) @ problem.k.swapaxes(2, 3)).reshape(by_head)
        if "softcap" in options:
            scores = options["softcap"] * xp.tanh(scores / options["softcap"])
        if (added := mask()) is not None:
            scores += added
        if xp is np:
            weights = _softmax_in_place(scores)
        else:
            weights = xp.dropout(scores.softmax(-1), options.get("dropout", 0.0), True)
        if w.backward and problem.pattern:
            weights = weights * (added > xp.finfo(added.dtype).min / 4)
        return (weights.reshape(grouped) @ problem.v).reshape(by_head)

    return problem.step(forward)


def _softmax_in_place(scores: Any) -> Any:
    scores -= scores.max(-1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= scores.sum(-1, keepdims=True)
    return scores
