"""What an audit found, and how it reads."""

import enum
from dataclasses import dataclass
from typing import NamedTuple


class Kind(str, enum.Enum):
    FUTURE = "sees the future"
    PADDING = "reads padding"
    DOCUMENTS = "crosses documents"
    SAMPLES = "crosses samples"
    OTHER = "sees past its mask"

    def __str__(self) -> str:
        return self.value


class Leak(NamedTuple):
    """Output [batch, query] moved by `size` when input [key_batch, key] was replaced."""

    batch: int
    query: int
    key: int | None  # None: the leak is from another sample, and was not traced to a position.
    key_batch: int
    size: float
    kind: Kind

    def __str__(self) -> str:
        key = ":" if self.key is None else self.key
        return (
            f"input [{self.key_batch}, {key}] moves output [{self.batch}, {self.query}] "
            f"by {self.size:.3g}"
        )


@dataclass(frozen=True, repr=False)
class AuditReport:
    leaks: list[Leak]  # The largest first.
    drift: float  # How far two runs on the same input differed, if beyond rounding.
    outputs: int  # Checked: those whose rows are not empty.
    passes: int
    dismissed: float  # The largest forbidden change that was taken for rounding.
    unchecked_pairs: int  # Hidden from one layer, but reachable as `layers` was not given.
    attends: bool  # Whether any visible key, other than an output's own, moved it.

    @property
    def repeatable(self) -> bool:
        return not self.drift

    @property
    def ok(self) -> bool:
        return self.repeatable and not self.leaks

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if not self.repeatable:
            return (
                f"NOT REPEATABLE: two runs of fn on the same x differ by {self.drift:.3g}, so no "
                "leak can be told from chance. Turn off dropout (model.eval()), sampling and caches"
            )
        return "\n  ".join(self._diagnosis() if self.leaks else self._clearance())

    def _clearance(self) -> list[str]:
        lines = [f"ok: none of {self.outputs:,} outputs depends on a hidden input"]
        if self.dismissed:
            lines.append(f"changes of up to {self.dismissed:.2g} were taken for rounding")
        if self.unchecked_pairs:
            lines.append(
                f"{self.unchecked_pairs:,} hidden pairs can be reached through several layers; "
                "pass layers= to check those beyond the model's depth"
            )
        return lines

    def _diagnosis(self) -> list[str]:
        leaking = len({(leak.batch, leak.query) for leak in self.leaks})
        lines = [f"LEAK: {leaking:,} of {self.outputs:,} outputs depend on hidden inputs"]
        for kind in Kind:
            if leaks := [leak for leak in self.leaks if leak.kind is kind]:
                count = "1 pair" if len(leaks) == 1 else f"{len(leaks):,} pairs"
                lines.append(f"{kind}{_how_far(kind, leaks)}: {count}; at worst, {leaks[0]}")
        if not self.attends and sum(leak.kind is not Kind.SAMPLES for leak in self.leaks) > 1:
            lines.append("no visible key has any effect: is the mask's polarity inverted?")
        return lines


def _how_far(kind: Kind, leaks: list[Leak]) -> str:
    if kind is not Kind.FUTURE:
        return ""
    return f", up to {max((leak.key or 0) - leak.query for leak in leaks)} ahead"
