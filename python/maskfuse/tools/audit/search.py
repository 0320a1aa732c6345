"""The audit itself: which inputs to replace in each pass, and what the moves then show."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from maskfuse.tools.audit.probe import Moves, Probe, Sizes
from maskfuse.tools.audit.reach import Reach
from maskfuse.tools.audit.report import AuditReport, Kind, Leak

# Tracing a leak between samples to its key takes L passes for each sample that it comes from.
_MOST_TRACED_SAMPLES = 3
_PROGRESS_SECONDS = 0.2


def audit(
    fn: Callable[[Any], Any],
    x: Any,
    mask: Any,
    *,
    layers: int | None = None,
    vocab_size: int | None = None,
    tolerance: float | None = None,
    progress: bool = True,
) -> AuditReport:
    """Finds the outputs of `fn` that depend on inputs which `mask` hides from them.

    x is [B, L, ...], floats or token ids, and fn(x) is [B, L, ...]. An output may depend on what
    the mask reaches in `layers` residual layers, by default any number. Empty rows are skipped.
    Token ids are replaced by others below `vocab_size`, or else by others that x holds. A change of
    at most `tolerance` is no leak; the default allows for rounding in the dtype.
    """
    if not callable(fn):
        raise TypeError(f"audit: fn is a {type(fn).__name__}; it must be callable")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise ValueError(f"audit: tolerance is {tolerance}; it must be finite and not negative")
    probe = Probe(fn, x, vocab_size)
    reach = Reach(mask, *probe.shape, layers)
    probe.start(reach.checked, tolerance)
    return _Search(probe, reach, progress).report(layers)


class _Search:
    def __init__(self, probe: Probe, reach: Reach, progress: bool) -> None:
        self._probe, self._reach, self._progress = probe, reach, progress
        self._leaks: list[Leak] = []
        self._dismissed = 0.0
        self._responds = self._attends = False

    def report(self, layers: int | None) -> AuditReport:
        self._search()
        drift = float(self._probe.moves().counted.max())  # Last, as a model may keep state.
        if not (drift or self._leaks or self._responds):
            raise ValueError("audit: no output of fn changed with x, so nothing could be checked")
        return AuditReport(
            leaks=[] if drift else sorted(self._leaks, key=lambda leak: -leak.size),
            drift=drift,
            outputs=int(self._reach.checked.sum()),
            passes=self._probe.passes,
            dismissed=self._dismissed,
            unchecked_pairs=self._reach.excused() if layers is None else 0,
            attends=self._attends,
        )

    def _search(self) -> None:
        batch, length = self._probe.shape
        # foreign[source, b, query]: how far that output moves when another sample is replaced.
        foreign = np.zeros((batch, batch, length))
        for source in self._counted("samples", range(batch if batch > 1 else 0)):
            others = np.arange(batch)[:, None] != source
            foreign[source] = self._beyond_rounding(self._probe.moves(source), others)
        strength = foreign.max(axis=(1, 2))
        strongest = np.argsort(-strength, kind="stable")[:_MOST_TRACED_SAMPLES]
        traced = [int(source) for source in strongest if strength[source]]
        for source in traced:
            self._trace(source, foreign[source])

        # The rest share their passes. An output that they reach from outside is reported as it is.
        rest = [b for b in range(batch) if b not in traced]
        for source in rest:
            self._add_crossings(source, None, foreign[source])
        clear: Any = ~foreign[rest].any(axis=0)
        clear[traced] = False
        for key in self._counted("positions", range(length if clear.any() else 0)):
            self._add_own(key, self._probe.moves((rest, key)), clear)

    def _trace(self, source: int, reached: Sizes) -> None:
        """Replaces one position of one sample at a time."""
        batch, length = self._probe.shape
        own = np.arange(batch)[:, None] == source
        untraced = reached.copy()
        for key in self._counted(f"positions of sample {source}", range(length)):
            moves = self._probe.moves((source, key))
            self._add_own(key, moves, own)
            crossings = self._beyond_rounding(moves, ~own)
            self._add_crossings(source, key, crossings)
            untraced[crossings > 0] = 0
        self._add_crossings(source, None, untraced)  # No single key is enough to move these.

    def _add_own(self, key: int, moves: Moves, outputs: Any) -> None:
        """Records the moves of `outputs`, which only their own sample's `key` can have caused."""
        reach = self._reach
        moved = (moves.counted > 0) & outputs
        self._responds |= bool(moved.any())
        moved[:, key] = False
        self._attends |= bool((moved & reach.visible[:, :, key]).any())
        sizes = self._beyond_rounding(moves, reach.hidden[:, :, key] & outputs)
        samples, queries = sizes.nonzero()
        if len(samples):
            kinds = reach.kinds(samples, queries, key)
            for b, query, kind in zip(samples.tolist(), queries.tolist(), kinds, strict=True):
                self._leaks.append(Leak(b, query, key, b, float(sizes[b, query]), kind))

    def _add_crossings(self, source: int, key: int | None, sizes: Sizes) -> None:
        for b, query in np.argwhere(sizes).tolist():
            self._leaks.append(Leak(b, query, key, source, float(sizes[b, query]), Kind.SAMPLES))

    def _beyond_rounding(self, moves: Moves, forbidden: Any) -> Sizes:
        """The forbidden moves that count, and 0 elsewhere."""
        self._dismissed = float(moves.dismissed.max(where=forbidden, initial=self._dismissed))
        return np.where(forbidden, moves.counted, 0.0)

    def _counted(self, what: str, steps: range) -> Iterable[int]:
        return _with_progress(what, steps) if self._progress and steps else steps


def _with_progress(what: str, steps: range) -> Iterator[int]:
    line, due = "", 0.0
    try:
        for step in steps:
            if time.monotonic() >= due:
                line, due = (
                    f"audit: {what} {step}/{len(steps)}",
                    time.monotonic() + _PROGRESS_SECONDS,
                )
                print(f"\r{line}", end="", file=sys.stderr, flush=True)
            yield step
    finally:
        print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
