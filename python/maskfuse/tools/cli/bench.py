"""Time maskfuse beside the peers that are installed.

A ratio is the best peer's cost over maskfuse's, on the same threads, after their results have been
compared. Each peer runs in the fastest of its forms, with its mask built and its compiling done.
The exit status is 1 if peers ran a row and none agreed with maskfuse.

suites:
  forward            the CPU table
  masks              building and planning its masks
  backward           forward + backward
  dropout            forward + backward with dropout 0.1
  memory             the peak memory of forward + backward (Linux)
  float64            the CPU table in float64, beside sdpa
  grids              neighbourhoods on an image and a video, a dilated window, scattered clusters
  grids-backward     the same, forward + backward
  variants           the table with odd lengths and other head sizes, groups and layouts
  variants-backward  the same, forward + backward
  sweep              random problems through every interface, worst ratio first
  peak               the share of the machine's measured FMA peak and memory bandwidth
  scaling            the time of ten times the visible pairs
  cache              paged decoding beside contiguous keys, shared prompts, and admitting a request
  cache-steps        a step of one sample through KVCache, beside the peers
  models             whole models after hf.pack, beside sdpa. It downloads three small ones
  distributed        the work and traffic of 8 to 1,024 ranks, counted, beside the ring and Ulysses
  processes          ContextParallel on two one-thread processes, beside one
  gpu                the GPU table in device time, beside fa4, cudnn, flex and varlen
  gpu-backward       the same, forward + backward
  gpu-steps          the same in wall time, with a new mask for each step
  gpu-patterns       masks that flags cannot say, such as answers that share a prompt
  gpu-patterns-backward  the same, forward + backward
  gpu-others         options, odd sizes, a large head and float32, also beside sdpa
  gpu-cache          a replayed step of KVCache, beside fa4's paged decoding
  gpu-sweep          the sweep on a GPU, in wall time

peers:
  sdpa      PyTorch's scaled_dot_product_attention
  flex      compiled FlexAttention, at the best of three block sizes. Each takes seconds to compile,
            and PyTorch keeps the result for later runs
  flex128   compiled FlexAttention at its default block size
  ort       ONNX Runtime's Attention
  openvino  OpenVINO's scaled_dot_product_attention
  fa4       FlashAttention 4 (pip install flash-attn-4): its dense call, its varlen call on inputs
            that are packed already, or FlexAttention's FLASH back end
  cudnn     cuDNN's attention, on a GPU
  varlen    PyTorch's varlen_attn on a GPU, on inputs that are packed already
  formula   the textbook formula, which stands in where there is no other peer

The sweep's C++ problems need the program that CMake builds with -DMASKFUSE_EXAMPLES=ON.

examples:
  maskfuse bench
  maskfuse bench forward --workloads causal,decode --peers sdpa --seconds 0.2
  maskfuse bench sweep --seed 7 --count 100
  maskfuse bench sweep --seed 7 --workloads 31
  maskfuse bench --load results.json --chart results.png
"""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from maskfuse._extras import require
from maskfuse.tools.bench import (
    bounds,
    chart,
    distributed,
    gpu,
    gpu_serving,
    machine,
    models,
    processes,
    report,
    serving,
    sweep,
    tables,
)
from maskfuse.tools.bench.problem import installed
from maskfuse.tools.bench.suite import Settings, Suite

SUITES: dict[str, Callable[[Settings], Suite]] = {
    "forward": tables.forward,
    "masks": tables.masks,
    "backward": tables.backward,
    "dropout": tables.dropout,
    "memory": tables.memory,
    "float64": tables.float64,
    "grids": tables.grids,
    "grids-backward": tables.grids_backward,
    "variants": sweep.variants,
    "variants-backward": sweep.variants_backward,
    "sweep": sweep.sweep,
    "peak": bounds.peak,
    "scaling": bounds.scaling,
    "cache": serving.pages,
    "cache-steps": serving.steps,
    "models": models.models,
    "distributed": distributed.counted,
    "processes": processes.timed,
    "gpu": gpu.forward,
    "gpu-backward": gpu.backward,
    "gpu-steps": gpu.steps,
    "gpu-patterns": gpu.patterns,
    "gpu-patterns-backward": gpu.patterns_backward,
    "gpu-others": gpu.others,
    "gpu-cache": gpu_serving.replayed,
    "gpu-sweep": gpu.untuned,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "suites", nargs="*", metavar="SUITE", help="default: the first five, as far as they can run"
    )
    add("--workloads", type=_names, metavar="A,B", help="only the rows with these names")
    add("--peers", type=_names, metavar="A,B", help="or none (default: all that suit)")
    add("--seconds", type=float, default=Settings.seconds, help="of timing a cell (%(default)s)")
    add("--threads", type=int, help="for everyone (default: PyTorch's count, else the CPUs)")
    add("--json", type=Path, metavar="FILE", help="also write the results, in seconds and bytes")
    add("--chart", type=Path, metavar="FILE", help="also draw the ratios, as PNG, SVG or PDF")
    add("--load", type=Path, metavar="FILE", help="chart the results that --json wrote earlier")
    add("--seed", type=int, default=Settings.seed, help="of the variants and sweep (%(default)s)")
    add("--count", type=int, default=Settings.count, help="of problems to sweep (%(default)s)")
    add("--program", type=Path, metavar="FILE", help="maskfuse_bench, for the sweep's C++ problems")


def run(arguments: argparse.Namespace) -> int:
    if arguments.chart:
        require("matplotlib", "bench")
    if arguments.load:
        return _chart_again(arguments.load, arguments.chart)
    suites = _suites(arguments)
    machine.use_threads(arguments.threads)
    results: dict[str, Any] = {"machine": machine.describe(), "suites": {}}
    _save(arguments.json, results)  # A path that cannot be written fails before the long wait.
    print(machine.summary(results["machine"]))
    for name, suite in suites.items():
        results["suites"][name] = report.run(suite)
        _save(arguments.json, results)
    if arguments.chart:
        chart.draw(results, arguments.chart)
    return int(any(row["failed"] for suite in results["suites"].values() for row in suite["rows"]))


def _chart_again(source: Path, picture: Path | None) -> int:
    if picture is None:
        raise ValueError("--load needs --chart, which names the picture to write")
    try:
        chart.draw(json.loads(source.read_text()), picture)
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise ValueError(f"{source} is not a file that --json wrote ({error!r})") from error
    return 0


def _settings(arguments: argparse.Namespace) -> Settings:
    a = arguments
    if not 0 < a.seconds < math.inf:
        raise ValueError(f"--seconds is {a.seconds}; it must be a positive number")
    if a.seed < 0:
        raise ValueError(f"--seed is {a.seed}; it must not be negative")
    if a.count < 1:
        raise ValueError(f"--count is {a.count}; it must be at least 1")
    peers = [] if a.peers == ["none"] else a.peers
    return Settings(a.workloads, peers, a.seconds, a.seed, a.count, a.program)


def _suites(arguments: argparse.Namespace) -> dict[str, Suite]:
    names = arguments.suites or _default_suites()
    for name in names:
        if name not in SUITES:
            raise ValueError(f"there is no suite {name!r}; choose from {', '.join(SUITES)}")
    settings = _settings(arguments)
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
