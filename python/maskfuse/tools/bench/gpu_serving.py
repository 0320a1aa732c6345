"""A cache's step, replayed from a CUDA graph, beside FlashAttention 4's paged decoding."""

import importlib
import itertools
from dataclasses import replace
from functools import partial
from typing import Any

import maskfuse as mf
from maskfuse.tools.bench import gpu, peers, serving
from maskfuse.tools.bench.contest import Forms, Row, contest
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.suite import Settings, Suite
from maskfuse.tools.bench.timing import Call
from maskfuse.tools.bench.workloads import Workload

_ROOM = 64  # The replays after which the cache goes back to its first length.
_FA4_PAGE = 128

_PAGED = replace(gpu.GPU_TABLE[-1], name="paged", mask="none", keys=2000)
_WORKLOADS = (_PAGED, replace(_PAGED, name="shared", keys=serving.PROMPT + serving.OWN))


def replayed(settings: Settings) -> Suite:
    title = f"Device time of a replayed step, on {gpu.gpu_name()}. The peer is spared the append"
    names = [name for name in peers.choose(settings.peers, ["fa4"]) if name == "fa4"]
    rows = {w.name: partial(_row, w, names, settings.seconds) for w in settings.pick(_WORKLOADS)}
    return Suite(title, names, rows, rate=None)


def _row(w: Workload, peer_names: list[str], seconds: float) -> Row:
    problem, shared = Problem(w), serving.PROMPT if w.name == "shared" else 0
    cache = serving.sharing_a_prompt(problem) if shared else serving.scattered(problem.k, problem.v)
    forms: Forms = {"paged": partial(_fa4, problem, shared)}
    ours, offers = _replay(problem, cache), dict.fromkeys(peer_names, forms)
    return contest(Row(w.name, w.shape()), ours, offers, problem.agree, seconds, problem.race)


def _replay(problem: Problem, cache: mf.KVCache) -> Call:
    held, graph = problem.workload.keys - 1, problem.xp.cuda.CUDAGraph()

    def rewind() -> None:
        cache.truncate(held)
        cache.reserve(_ROOM)

    rewind()
    with problem.xp.cuda.graph(graph):
        cache.append(problem.k[:, :, held:], problem.v[:, :, held:])
        out = cache.attend(problem.q)
    replays = itertools.count(1)

    def step() -> Any:
        if next(replays) % _ROOM == 0:
            rewind()
        graph.replay()
        return out

    return step


def _fa4(problem: Problem, shared: int) -> Call:
    """Its samples share the prompt's whole pages too."""
    w, torch = problem.workload, problem.xp
    k, v = (
        torch.nn.functional.pad(x, (0, 0, 0, -w.keys % _FA4_PAGE))
        .transpose(1, 2)
        .reshape(-1, _FA4_PAGE, w.kv_heads, w.head_size)
        .contiguous()
        for x in (problem.k, problem.v)
    )
    table = problem.put(range(len(k)), "int32").view(w.batch, -1)
    table[1:, : shared // _FA4_PAGE] = table[0, : shared // _FA4_PAGE]
    lengths, q = problem.put([w.keys] * w.batch, "int32"), problem.q.transpose(1, 2)
    attend = importlib.import_module("flash_attn.cute").flash_attn_varlen_func
    return lambda: attend(q, k, v, seqused_k=lengths, page_table=table)[0].transpose(1, 2)
