"""Measures a suite's rows, printing each as it comes, and gives the results as plain data."""

import dataclasses
import statistics
import sys
from typing import Any

from maskfuse.bench.contest import OURS, Row
from maskfuse.bench.suite import Suite

_PER_UNIT = {"ms": 1e-3, "MiB": 2.0**20, "GFLOP/s": 1e9, "TFLOP/s": 1e12}
_DETAIL_WIDTH = 28
_CELL_WIDTH = 10


def run(suite: Suite) -> dict[str, Any]:
    print(f"\n{suite.title} ({suite.unit})")
    headings = [OURS, *suite.peers, *([suite.rate] if suite.rate else []), "ratio"]
    print(_line(suite, "workload", suite.detail, headings))
    rows = []
    for index, (name, measure) in enumerate(suite.rows.items(), 1):
        _progress(f"[{index}/{len(suite.rows)}] {name} ...")
        try:
            rows.append(measure())
        finally:
            _progress("")
        _print_row(suite, rows[-1])
    ratios = {row.name: row.ratio for row in rows if row.ratio is not None}
    summary: dict[str, Any] = {"geometric_mean": None, "worst": None}
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values())
        print(f"Ratios: geometric mean {mean:.2f}x, worst {ratios[worst]:.2f}x ({worst})")
        summary = {"geometric_mean": mean, "worst": ratios[worst]}
    records = [dataclasses.asdict(row) | {"ratio": row.ratio} for row in rows]
    return {"title": suite.title, **summary, "rows": records}


def _print_row(suite: Suite, row: Row) -> None:
    cells = [_figure(row.costs.get(name), suite.unit) for name in (OURS, *suite.peers)]
    if suite.rate:
        rate = row.flop / row.costs[OURS] if row.flop and row.costs else None
        cells.append(_figure(rate, suite.rate))
    cells.append("FAILED" if row.failed else "-" if row.ratio is None else f"{row.ratio:.2f}x")
    print(_line(suite, row.name, row.detail, cells), flush=True)
    for note in row.notes:
        print(f"    {note}")


def _figure(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    value /= _PER_UNIT[unit]
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _line(suite: Suite, name: str, detail: str, cells: list[str]) -> str:
    width = max(map(len, ["workload", *suite.rows])) + 2
    return f"{name:{width}}{detail:{_DETAIL_WIDTH}}" + "".join(f"{c:>{_CELL_WIDTH}}" for c in cells)


def _progress(text: str) -> None:
    """A line that the next one overwrites. In a log, the rows themselves show the progress."""
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
