"""The timed rows of a workload: its attention call, and the building of its mask."""

from collections.abc import Sequence
from typing import Any

import maskfuse as mf
from maskfuse.tools.bench import peers
from maskfuse.tools.bench.contest import Row, contest
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.timing import Call
from maskfuse.tools.bench.workloads import Workload


def our_call(problem: Problem) -> Call:
    mask = problem.prepared(problem.dense if problem.workload.as_array else problem.mask)
    q, k, v, options = problem.q, problem.k, problem.v, problem.options
    return problem.step(lambda: mf.attention(q, k, v, mask(), **options))


def attention_row(workload: Workload, peer_names: Sequence[str], seconds: float) -> Row:
    problem = Problem(workload)
    layout = "" if workload.layout == "BHLD" else f"; {workload.layout}"
    row = Row(workload.name, workload.shape() + layout, flop=problem.flop())
    offers = peers.offers(peer_names, problem)
    return contest(row, our_call(problem), offers, problem.agree, seconds, problem.race)


def mask_row(workload: Workload, peer_names: Sequence[str], seconds: float) -> Row:
    """From lengths, ids or an array to a mask that attention can use at once."""
    w, problem = workload, Problem(workload)
    array = problem.dense() if w.as_array else None

    def build_and_plan() -> None:
        mask: Any = problem.mask() if array is None else mf.from_dense(array)
        if w.mask == "causal":  # Every `causal()` shares its plans, so this would time a look-up.
            mask = mask.at(w.keys - w.queries)
        mask.plan(w.queries, w.keys, batch=w.batch, heads=w.heads)

    # Masks in different formats cannot be compared. The attention rows check what they mean.
    offers = peers.offers(peer_names, problem, "mask_forms")
    row = Row(w.name, w.shape())
    return contest(row, build_and_plan, offers, lambda *_: True, seconds, problem.race)
