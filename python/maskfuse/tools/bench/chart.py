"""A picture of a run's results: for each row, the ratio to its best peer."""

from pathlib import Path
from typing import Any

from maskfuse._extras import require
from maskfuse.tools.bench.contest import OURS
from maskfuse.tools.bench.machine import summary

_AHEAD, _BEHIND, _QUIET = "#2a6fb0", "#c8553d", "#555555"


def draw(results: dict[str, Any], path: Path) -> None:
    suites = [suite for suite in results["suites"].values() if suite["geometric_mean"]]
    if not suites:
        raise ValueError("no row has a peer to compare with, so there is nothing to chart")
    heights = [len(_compared(suite)) + 1 for suite in suites]
    figure = require("matplotlib.figure", "bench").Figure(
        figsize=(8, 0.24 * sum(heights) + 0.6 * len(suites) + 0.3), layout="constrained"
    )
    panels = figure.subplots(len(suites), squeeze=False, height_ratios=heights)[:, 0]
    for axes, suite in zip(panels, suites, strict=True):
        _draw_suite(axes, suite)
    figure.supxlabel(summary(results["machine"]), size=8, color=_QUIET, parse_math=False)
    figure.savefig(path, dpi=150)


def _compared(suite: dict[str, Any]) -> list[dict[str, Any]]:
    return [row for row in suite["rows"] if row["ratio"]]


def _draw_suite(axes: Any, suite: dict[str, Any]) -> None:
    rows = _compared(suite)
    ratios = [row["ratio"] for row in rows]
    colours = [_AHEAD if ratio >= 1 else _BEHIND for ratio in ratios]
    bars = axes.barh(range(len(rows)), ratios, height=0.7, color=colours)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows], parse_math=False)
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    axes.bar_label(bars, list(map(_label, rows)), padding=4, size=8, bbox=backing, parse_math=False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, 1.2 * max(*ratios, 1)), ylim=(len(rows) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(labelsize=9, left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    title = f"{suite['title']}: {suite['geometric_mean']:.2f}× the best peer (geometric mean)"
    axes.set_title(title, loc="left", size=10, weight="bold", wrap=True, parse_math=False)


def _label(row: dict[str, Any]) -> str:
    best = min((name for name in row["costs"] if name != OURS), key=row["costs"].get)
    return f"{row['ratio']:.2f}× {best}"
