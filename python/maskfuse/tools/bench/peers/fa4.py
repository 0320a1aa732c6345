"""FlashAttention 4: its own calls where they can say the mask, and else behind FlexAttention."""

import importlib
from functools import partial
from typing import Any

from maskfuse.tools.bench.contest import Forms
from maskfuse.tools.bench.peers import flex
from maskfuse.tools.bench.peers.sequences import Window, batch_window, packed_call, packed_window
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import Call

_KEYWORDS = {"scale": "softmax_scale", "softcap": "softcap", "sinks": "learnable_sink"}
_SEQUENCES = ("cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k")


def forms(problem: Problem) -> Forms:
    w = problem.workload
    if w.dtype not in ("float16", "bfloat16"):
        return {}
    if w.option is None or w.option in _KEYWORDS:
        if window := batch_window(w):
            return {"dense": partial(_dense, problem, window)}
        if window := packed_window(w):
            return {"varlen": partial(_varlen, problem, window)}
    behind_flex = flex.forms(problem, kernel_options={"BACKEND": "FLASH"})
    return {f"flex, {name}": form for name, form in behind_flex.items()}


def _function(name: str, problem: Problem, window: Window) -> Any:
    keywords = {_KEYWORDS[option]: value for option, value in problem.options.items()}
    function = getattr(importlib.import_module("flash_attn.cute"), name)
    return partial(function, window_size=window, **keywords)


def _dense(problem: Problem, window: Window) -> Call:
    attend = _function("flash_attn_func", problem, window)
    q, k, v = (x.transpose(1, 2) for x in (problem.q, problem.k, problem.v))
    return problem.step(lambda: attend(q, k, v)[0].transpose(1, 2))


def _varlen(problem: Problem, window: Window) -> Call:
    attend = _function("flash_attn_varlen_func", problem, window)

    def by_keyword(q: Any, k: Any, v: Any, *sequences: Any) -> Any:
        return attend(q, k, v, **dict(zip(_SEQUENCES, sequences, strict=True)))[0]

    return packed_call(problem, by_keyword)
