"""maskfuse against what is possible: the machine's peak rates, and time linear in the work."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import maskfuse as mf
from maskfuse import _native
from maskfuse.tools.bench.contest import OURS, Row
from maskfuse.tools.bench.measure import our_call
from maskfuse.tools.bench.problem import Problem, runnable
from maskfuse.tools.bench.suite import Settings, Suite
from maskfuse.tools.bench.timing import Call, race
from maskfuse.tools.bench.workloads import GRID_TABLE, Workload

_LARGE = (
    Workload("unmasked", "none", 2, 12, 2048, 2048, 64),
    Workload("causal", "causal", 2, 12, 2048, 2048, 64),
    Workload("causal-long", "causal", 1, 4, 4096, 4096, 128),
    Workload("one-head", "causal", 1, 1, 8192, 8192, 64),
    Workload("window", "causal window", 1, 8, 16384, 16384, 64),
    Workload("packed", "causal & documents", 1, 8, 16384, 16384, 64),
)
_DECODE = (
    Workload("decode", "left padding", 16, 32, 1, 8192, 128, group=4),
    Workload("decode-transposed", "left padding", 16, 32, 1, 8192, 128, group=4, layout="BLHD"),
    Workload("decode-ungrouped", "left padding", 16, 8, 1, 8192, 128),
    Workload("decode-one-row", "none", 1, 1, 1, 1 << 19, 128),
)

# From a factor on the visible pairs to a mask, a batch size, and the numbers of queries and keys.
_Growth = Callable[[int], tuple[mf.Mask, int, int, int]]
_GROWTHS: dict[str, _Growth] = {
    "wider-window": lambda n: (mf.window(100 * n - 1), 1, 16000, 16000),
    "longer-window": lambda n: (mf.window(255), 1, 6000 * n, 6000 * n),
    "longer-causal": lambda n: (mf.causal(), 1, round(1500 * n**0.5), round(1500 * n**0.5)),
    "longer-documents": lambda n: (mf.documents(np.arange(16000) // (100 * n)), 1, 16000, 16000),
    "less-padding": lambda n: (mf.padding([200 * n]), 4, 2000, 2000),
    "larger-batch": lambda n: (mf.causal(), 6 * n, 500, 500),
    "longer-cache": lambda n: (mf.causal(), 4, 1, 16000 * n),
}
_HEADS = 4
_HEAD_SIZE = 64


def peak(settings: Settings) -> Suite:
    trained = [
        replace(w, name=f"{w.name}-backward", backward=True) for w in (*_LARGE[:4], *GRID_TABLE)
    ]
    workloads = filter(runnable, settings.pick([*_LARGE, *GRID_TABLE, *trained, *_DECODE]))
    rows = {w.name: partial(_peak_row, w, settings.seconds) for w in workloads}
    return Suite("Share of the measured float32 FMA peak or memory bandwidth", ["at peak"], rows)


def scaling(settings: Settings) -> Suite:
    names = filter(settings.wants, _GROWTHS)
    rows = {name: partial(_scaling_row, name, settings.seconds) for name in names}
    title = "Ten times the visible pairs. A ratio of 0.91 is eleven times the time"
    return Suite(title, ["if linear"], rows, detail="growth")


def _peak_row(w: Workload, seconds: float) -> Row:
    problem = Problem(w)
    flop = problem.flop()
    if w in _DECODE:
        visible_keys = flop / (4 * w.head_size) / w.group
        work, probe, unit = visible_keys * 2 * w.head_size * 4, _native.read_bandwidth, "GB/s"
    else:
        work, probe, unit = flop, _native.fma_peak, "GFLOP/s"
    before = probe(mf.get_num_threads())
    costs = race({OURS: our_call(problem)}, seconds)
    rate = max(before, probe(mf.get_num_threads()))
    costs["at peak"] = work / (rate * 1e9)
    return Row(w.name, f"{w.shape()}; peak {rate:.0f} {unit}", costs, flop=flop)


def _scaling_row(name: str, seconds: float) -> Row:
    (small, few), (large, many) = (_grown(_GROWTHS[name], factor) for factor in (1, 10))
    times = race({"small": small, "large": large}, seconds)
    detail = f"{many / few:.1f}x the pairs, {times['large'] / times['small']:.1f}x the time"
    costs = {OURS: times["large"], "if linear": times["small"] * many / few}
    return Row(name, detail, costs, flop=4.0 * _HEAD_SIZE * many)


def _grown(growth: _Growth, factor: int) -> tuple[Call, int]:
    """The call, and its number of visible pairs."""
    mask, batch, queries, keys = growth(factor)
    problem = Problem(Workload("", "none", batch, _HEADS, queries, keys, _HEAD_SIZE))
    pairs = mask.count(queries, keys, batch=batch, heads=_HEADS)
    return partial(mf.attention, problem.q, problem.k, problem.v, mask), pairs
