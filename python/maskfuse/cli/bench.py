"""Time maskfuse beside the peers that are installed.

A ratio is the best peer's cost over maskfuse's, on the same threads, after their results have been
compared. Each peer runs in the fastest of its forms, with its mask built and its compiling done.
The exit status is 1 if peers ran a row and none agreed with maskfuse.

suites:
  forward    the CPU table
  masks      building and planning its masks
  backward   forward + backward
  dropout    forward + backward with dropout 0.1
  memory     the peak memory of forward + backward (Linux)

examples:
  maskfuse bench
  maskfuse bench forward --workloads causal,decode --peers sdpa --seconds 0.2
"""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from maskfuse.bench import machine, report, tables
from maskfuse.bench.problem import installed
from maskfuse.bench.suite import Settings, Suite

SUITES: dict[str, Callable[[Settings], Suite]] = {
    "forward": tables.forward,
    "masks": tables.masks,
    "backward": tables.backward,
    "dropout": tables.dropout,
    "memory": tables.memory,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "suites", nargs="*", metavar="SUITE", help="default: the first five, as far as they can run"
    )
    add("--workloads", type=_names, metavar="A,B", help="only the rows with these names")
    add("--peers", type=_names, metavar="A,B", help="of sdpa, flex, ort and formula; or none")
    add("--seconds", type=float, default=Settings.seconds, help="of timing a cell (%(default)s)")
    add("--threads", type=int, help="for everyone (default: PyTorch's count, else the CPUs)")
    add("--json", type=Path, metavar="FILE", help="also write the results, in seconds and bytes")


def run(arguments: argparse.Namespace) -> int:
    suites = _suites(arguments)
    machine.use_threads(arguments.threads)
    results: dict[str, Any] = {"machine": machine.describe(), "suites": {}}
    _save(arguments.json, results)  # A path that cannot be written fails before the long wait.
    versions = ", ".join(map(" ".join, results["machine"]["versions"].items()))
    print("{cpu}, {simd}, {threads} threads;".format_map(results["machine"]), versions)
    for name, suite in suites.items():
        results["suites"][name] = report.run(suite)
        _save(arguments.json, results)
    return int(any(row["failed"] for suite in results["suites"].values() for row in suite["rows"]))


def _suites(arguments: argparse.Namespace) -> dict[str, Suite]:
    names = arguments.suites or _default_suites()
    for name in names:
        if name not in SUITES:
            raise ValueError(f"there is no suite {name!r}; choose from {', '.join(SUITES)}")
    if not 0 < arguments.seconds < math.inf:
        raise ValueError(f"--seconds is {arguments.seconds}; it must be a positive number")
    peers = [] if arguments.peers == ["none"] else arguments.peers
    settings = Settings(arguments.workloads, peers, arguments.seconds)
    suites = {name: SUITES[name](settings) for name in names}
    for workload in arguments.workloads or ():
        if not any(workload in suite.rows for suite in suites.values()):
            known = dict.fromkeys(row for name in names for row in SUITES[name](Settings()).rows)
            raise ValueError(f"there is no workload {workload!r}; choose from {', '.join(known)}")
    return {name: suite for name, suite in suites.items() if suite.rows}


def _default_suites() -> list[str]:
    if not installed("torch"):
        return ["forward", "masks"]
    memory = ["memory"] if Path("/proc/self/clear_refs").exists() else []
    return ["forward", "masks", "backward", "dropout", *memory]


def _names(text: str) -> list[str]:
    return text.split(",")


def _save(path: Path | None, results: dict[str, Any]) -> None:
    if path:
        path.write_text(json.dumps(results, indent=1) + "\n")
