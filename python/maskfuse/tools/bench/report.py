"""Measures a suite's rows and prints them, and gives the results as plain data."""

import dataclasses
import math
import statistics
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from maskfuse.tools.bench.contest import OURS, Row
from maskfuse.tools.bench.suite import Suite

_PER_UNIT = {"ms": 1e-3, "MiB": 2.0**20, "GFLOP/s": 1e9, "TFLOP/s": 1e12}
_CELL_WIDTH = 10


def run(suite: Suite) -> dict[str, Any]:
    print(f"\n{suite.title} ({suite.unit})")
    coming: Iterable[Row] = _measured(suite)
    if suite.worst_first:
        coming = sorted(coming, key=lambda row: 0 if row.failed else row.ratio or math.inf)
    headings = [OURS, *suite.peers, *([suite.rate] if suite.rate else []), "ratio"]
    print(_line(suite, "workload", headings, suite.detail), flush=True)
    rows = []
    for row in coming:
        rows.append(row)
        print(_line(suite, row.name, _cells(suite, row), row.detail), flush=True)
        for note in row.notes:
            print(f"    {note}")
    ratios = {row.name: row.ratio for row in rows if row.ratio}
    summary: dict[str, Any] = {"geometric_mean": None, "worst": None}
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values())
        print(f"Ratios: geometric mean {mean:.2f}x, worst {ratios[worst]:.2f}x ({worst})")
        summary = {"geometric_mean": mean, "worst": ratios[worst]}
    records = [dataclasses.asdict(row) | {"ratio": row.ratio} for row in rows]
    return {"title": suite.title, **summary, "rows": records}


def _measured(suite: Suite) -> Iterator[Row]:
    for index, (name, measure) in enumerate(suite.rows.items(), 1):
        step = f"[{index}/{len(suite.rows)}] {name}"
        _status(f"{step} ...")
        try:
            row = measure()
        finally:
            _status("")
        if suite.worst_first:  # The table must wait for the last row, so this is the progress.
            print(f"{step}: {_verdict(row)}  {row.detail}", file=sys.stderr, flush=True)
        yield row


def _cells(suite: Suite, row: Row) -> list[str]:
    cells = [_figure(row.costs.get(name), suite.unit) for name in (OURS, *suite.peers)]
    if suite.rate:
        rate = row.flop / row.costs[OURS] if row.flop and row.costs else None
        cells.append(_figure(rate, suite.rate))
    return [*cells, _verdict(row)]


def _verdict(row: Row) -> str:
    return "FAILED" if row.failed else "-" if row.ratio is None else f"{row.ratio:.2f}x"


def _figure(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    value /= _PER_UNIT[unit]
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _line(suite: Suite, name: str, cells: list[str], detail: str) -> str:
    width = max(map(len, ["workload", *suite.rows]))
    figures = "".join(f" {cell:>{_CELL_WIDTH - 1}}" for cell in cells)
    return f"{name:{width}}{figures}   {detail}".rstrip()


def _status(text: str) -> None:
    """A line that the next one overwrites. In a log, the rows themselves show the progress."""
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
