"""The peak memory of a call, mask included, measured in a new process. It needs Linux's /proc."""

import ctypes
import dataclasses
import multiprocessing
import re
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import maskfuse as mf
from maskfuse.tools.bench import peers
from maskfuse.tools.bench.contest import OURS, Row
from maskfuse.tools.bench.machine import use_threads
from maskfuse.tools.bench.measure import our_call
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.workloads import Workload

_RESET_PEAK = "5"
_M_MMAP_THRESHOLD = -3


def memory_row(workload: Workload, peer_names: Sequence[str]) -> Row:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    row = Row(workload.name, workload.shape())
    for name in (OURS, *peer_names):
        with ProcessPoolExecutor(1, context) as process:
            row.costs[name] = process.submit(_peak, workload, name, mf.get_num_threads()).result()
    return row


def _peak(workload: Workload, name: str, threads: int) -> int:
    """How far the resident set rises above the inputs."""
    use_threads(threads)
    # Large blocks go back to the system when freed, so that none is reused unseen.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 16)
    small = dataclasses.replace(workload, batch=2, queries=64, keys=64)
    _run(Problem(small), name)  # Loads the code and starts the threads.
    problem = Problem(workload)
    Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
    before = _status_bytes("VmRSS")
    _run(problem, name)
    return _status_bytes("VmHWM") - before


def _run(problem: Problem, name: str) -> None:
    if name == OURS:
        our_call(problem)()
    else:
        next(iter(peers.offers([name], problem)[name].values()))()()


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
