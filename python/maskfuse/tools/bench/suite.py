"""What a suite is: rows to measure under the command's settings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from maskfuse.tools.bench.contest import Row
from maskfuse.tools.bench.workloads import Workload


@dataclass(frozen=True)
class Settings:
    workloads: Sequence[str] | None = None  # None means all of a suite's own.
    peers: Sequence[str] | None = None  # None means those of a suite's own that are installed.
    seconds: float = 0.5  # Of timing, for each contestant on each row.
    seed: int = 0
    count: int = 48  # Of problems in the sweep.
    program: Path | None = None  # The build of bench/attention.cc.

    def wants(self, name: str) -> bool:
        return self.workloads is None or name in self.workloads

    def pick(self, workloads: Iterable[Workload]) -> list[Workload]:
        return [w for w in workloads if self.wants(w.name)]


@dataclass(frozen=True)
class Suite:
    title: str
    peers: Sequence[str]
    rows: Mapping[str, Callable[[], Row]]  # By name: the function that measures it.
    unit: Literal["ms", "MiB"] = "ms"
    detail: str = "B, H, L, D"  # The heading of the rows' details.
    rate: Literal["GFLOP/s", "TFLOP/s"] | None = "GFLOP/s"
    worst_first: bool = False
