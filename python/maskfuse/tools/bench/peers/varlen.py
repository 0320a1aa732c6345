"""PyTorch's `varlen_attn`, which is FlashAttention on packed sequences."""

import inspect
from functools import partial
from typing import Any

from maskfuse.tools.bench.contest import Forms
from maskfuse.tools.bench.peers.sequences import Window, packed_call, packed_window
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import Call


def forms(problem: Problem) -> Forms:
    window = packed_window(problem.workload)
    if window is None or problem.workload.option:
        return {}
    return {"packed": partial(_call, problem, window)}


def _call(problem: Problem, window: Window) -> Call:
    from torch.nn.attention.varlen import varlen_attn

    keywords: dict[str, Any] = {"window_size": window}
    if "enable_gqa" in inspect.signature(varlen_attn).parameters:
        keywords["enable_gqa"] = problem.workload.group > 1
    attend: Any = partial(varlen_attn, **keywords)
    return packed_call(problem, attend)
