"""The paged cache: what pages cost, what sharing them saves, and a whole step beside the peers'."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import maskfuse as mf
from maskfuse import _native
from maskfuse.tools.bench import peers
from maskfuse.tools.bench.contest import OURS, Row, contest
from maskfuse.tools.bench.problem import Problem, runnable
from maskfuse.tools.bench.suite import Settings, Suite
from maskfuse.tools.bench.timing import Call, race
from maskfuse.tools.bench.workloads import Workload

PROMPT, OWN = 4000, 100  # The tokens that requests share, and those that each has added.
_BESIDE = "beside"

_requests = partial(Workload, mask="none", batch=32, heads=32, queries=1, head_size=128, group=4)
_PAGED = (
    _requests("paged", keys=2000),
    _requests("paged-ungrouped", keys=2000, heads=8, group=1),
    _requests("paged-small-heads", keys=6000, heads=9, group=3, head_size=64),
    _requests("paged-bf16", keys=4000, dtype="bfloat16"),
)
_SHARED = [replace(w, name=w.name.replace("paged", "shared"), keys=PROMPT + OWN) for w in _PAGED]
_STEPS = (
    Workload("one-head", "causal", 1, 1, 1, 444, 64),
    Workload("small-short", "causal", 1, 9, 1, 100, 64, group=3),
    Workload("small", "causal", 1, 9, 1, 1500, 64, group=3),
    Workload("ungrouped", "causal", 1, 12, 1, 700, 64),
    Workload("large", "causal", 1, 32, 1, 3000, 128, group=4),
)


def pages(settings: Settings) -> Suite:
    makers: dict[str, tuple[Callable[[Workload, float], Row], Workload]] = {
        **{w.name: (_paged_row, w) for w in _PAGED},
        "bandwidth": (_bandwidth_row, _PAGED[0]),
        **{w.name: (_shared_row, w) for w in _SHARED},
        "admit-and-drop": (_turnover_row, _SHARED[0]),
    }
    rows = {
        name: partial(measure, replace(w, name=name), settings.seconds)
        for name, (measure, w) in makers.items()
        if settings.wants(name) and runnable(w)
    }
    return Suite("Decoding from pages", [_BESIDE], rows, detail="B, H, L, D; beside", rate=None)


def steps(settings: Settings) -> Suite:
    names = peers.choose(settings.peers, ("sdpa", "ort", "openvino"))
    rows = {w.name: partial(_step_row, w, names, settings.seconds) for w in settings.pick(_STEPS)}
    return Suite("Appending a token to one sample, and attending", names, rows, rate=None)


def scattered(k: Any, v: Any) -> mf.KVCache:
    """A cache whose samples grew side by side, as in a server, so that their pages alternate."""
    cache = mf.KVCache()
    for first in range(0, k.shape[2], 50):
        cache.append(k[:, :, first : first + 50], v[:, :, first : first + 50])
    return cache


def sharing_a_prompt(problem: Problem) -> mf.KVCache:
    """It also gives the problem's samples that prompt."""
    k, v = problem.k, problem.v
    k[1:, :, :PROMPT], v[1:, :, :PROMPT] = k[:1, :, :PROMPT], v[:1, :, :PROMPT]
    cache = scattered(k[:1, :, :PROMPT], v[:1, :, :PROMPT])
    cache.reorder([0] * len(k))
    cache.append(k[:, :, PROMPT:], v[:, :, PROMPT:])
    return cache


def _beside(problem: Problem, ours: Call, what: str, other: Call, seconds: float) -> Row:
    row = Row(problem.workload.name, f"{problem.workload.shape()}; {what}")
    return contest(row, ours, {_BESIDE: {what: lambda: other}}, problem.agree, seconds)


def _paged_row(w: Workload, seconds: float) -> Row:
    problem = Problem(w)
    ours = partial(scattered(problem.k, problem.v).attend, problem.q)
    contiguous = partial(mf.attention, problem.q, problem.k, problem.v)
    return _beside(problem, ours, "contiguous keys", contiguous, seconds)


def _bandwidth_row(w: Workload, seconds: float) -> Row:
    problem = Problem(w)
    cache = scattered(problem.k, problem.v)
    before = _native.read_bandwidth(mf.get_num_threads())
    costs = race({OURS: partial(cache.attend, problem.q)}, seconds)
    rate = max(before, _native.read_bandwidth(mf.get_num_threads()))
    costs[_BESIDE] = (problem.k.nbytes + problem.v.nbytes) / (rate * 1e9)
    return Row(w.name, f"{w.shape()}; reading the keys at the measured {rate:.0f} GB/s", costs)


def _shared_row(w: Workload, seconds: float) -> Row:
    problem = Problem(w)
    ours = partial(sharing_a_prompt(problem).attend, problem.q)
    separate = partial(scattered(problem.k, problem.v).attend, problem.q)
    return _beside(problem, ours, f"a copy of the {PROMPT}-token prompt each", separate, seconds)


def _turnover_row(w: Workload, seconds: float) -> Row:
    cache, everyone = sharing_a_prompt(Problem(w)), list(range(w.batch))

    def admit_and_drop() -> None:
        cache.reorder([*everyone, 0])
        cache.reorder(everyone)

    detail = f"{w.shape()}; forking a request and dropping it again"
    return Row(w.name, detail, race({OURS: admit_and_drop}, seconds))


def _step_row(w: Workload, peer_names: list[str], seconds: float) -> Row:
    """A peer's cache is a pair of arrays, which NumPy writes sooner than PyTorch does."""
    problem = Problem(w)
    keys, values = np.asarray(problem.k), np.asarray(problem.v)
    k, v = keys[:, :, -1].copy(), values[:, :, -1].copy()

    def with_append(set_up: Callable[[], Call]) -> Call:
        attend = set_up()

        def step() -> Any:
            keys[:, :, -1], values[:, :, -1] = k, v
            return attend()

        return step

    offers = {
        peer: {form: partial(with_append, set_up) for form, set_up in forms.items()}
        for peer, forms in peers.offers(peer_names, problem).items()
    }
    ours = _growing(problem)
    return contest(Row(w.name, w.shape()), ours, offers, problem.agree, seconds)


def _growing(problem: Problem) -> Call:
    """The first step attends to the problem's keys. After a few more it starts again."""
    cache, held = mf.KVCache(), problem.workload.keys - 1
    cache.append(problem.k[:, :, :held], problem.v[:, :, :held])
    q, k, v = problem.q, problem.k[:, :, held:], problem.v[:, :, held:]
    is_first = itertools.cycle([True] + [False] * 15)

    def step() -> Any:
        if next(is_first):
            cache.truncate(held)
        cache.append(k, v)
        return cache.attend(q)

    return step
