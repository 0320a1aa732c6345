"""One row of a table: check that maskfuse and its peers agree, then time them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from maskfuse.tools.bench.timing import Call, Race, race

OURS = "maskfuse"

# The ways in which one peer can run a problem, by name. Each does its set-up and gives the call.
Forms = Mapping[str, Callable[[], Call]]


@dataclass
class Row:
    name: str
    detail: str = ""
    costs: dict[str, float] = field(default_factory=dict)  # Seconds or bytes, by contestant.
    forms: dict[str, str] = field(default_factory=dict)  # The form in which each peer was fastest.
    flop: float | None = None  # Useful work: that on visible pairs.
    notes: list[str] = field(default_factory=list)
    failed: bool = False

    @property
    def ratio(self) -> float | None:
        """The best peer's cost over maskfuse's."""
        peers = [cost for name, cost in self.costs.items() if name != OURS]
        return min(peers) / self.costs[OURS] if peers and self.costs.get(OURS) else None


def contest(
    row: Row,
    ours: Call,
    peers: Mapping[str, Forms],
    agree: Callable[[Any, Any], bool],
    seconds: float,
    race: Race = race,
) -> Row:
    """Fills `row` with the time of `ours`, and of each peer's fastest form.

    A form takes part if `agree(our_result, its_result)`. Where peers ran and none agreed, the row
    fails and nothing is timed.
    """
    expected = ours()
    calls = {OURS: ours}
    disputed = False
    for peer, forms in peers.items():
        sound: dict[str, Call] = {}
        faults = []
        for form, set_up in forms.items():
            try:
                call = set_up()
                result = call()
            except Exception as error:  # Each peer has its own errors for what it cannot run.
                faults.append(f"{peer} ({form}) cannot run it: {first_line(error)}")
                continue
            if agree(expected, result):
                sound[form] = call
            else:
                disputed = True
                row.notes.append(f"{peer} ({form}) gives another result")
        if not sound:
            row.notes += faults[:1]
            continue
        trial = race(sound, seconds / 4) if len(sound) > 1 else dict.fromkeys(sound, 0)
        row.forms[peer] = min(trial, key=trial.__getitem__)
        calls[peer] = sound[row.forms[peer]]
    row.failed = disputed and len(calls) == 1
    if not row.failed:
        row.costs = race(calls, seconds)
    return row


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:160]
