"""The suites of problems that nobody tuned for."""

from collections.abc import Callable, Sequence
from functools import partial

from maskfuse._extras import require
from maskfuse.tools.bench import peers, tables
from maskfuse.tools.bench.contest import Row, contest, first_line
from maskfuse.tools.bench.interfaces import INTERFACES, Match
from maskfuse.tools.bench.problem import Problem, installed
from maskfuse.tools.bench.program import Program
from maskfuse.tools.bench.suite import Settings, Suite
from maskfuse.tools.bench.untuned import drawn, variant
from maskfuse.tools.bench.workloads import Workload


def variants(settings: Settings) -> Suite:
    workloads = [variant(w, settings.seed) for w in tables.forward_table(settings)]
    title = f"Forward, variants of seed {settings.seed}"
    return tables.attention_suite(title, workloads, peers.choose(settings.peers), settings)


def variants_backward(settings: Settings) -> Suite:
    workloads = [variant(w, settings.seed) for w in tables.training_table(settings)]
    title = f"Forward + backward, variants of seed {settings.seed}"
    return tables.attention_suite(title, workloads, tables.training_peers(settings), settings)


def sweep(settings: Settings) -> Suite:
    return sweep_of(f"Sweep of seed {settings.seed}", drawn, peers.CPU_PEERS, settings)


def sweep_of(
    title: str, draw: Callable[[int, int], Workload], usual: Sequence[str], settings: Settings
) -> Suite:
    require("torch", "bench")
    names = peers.choose(settings.peers, usual)
    asked = settings.workloads or map(str, range(settings.count))
    rows = {
        number: partial(_row, draw(settings.seed, int(number)), names, settings)
        for number in filter(str.isdecimal, asked)
    }
    columns = list(dict.fromkeys([*names, "sdpa", "formula"])) if names else []
    detail = "B, H, L, D; interface; mask; more"
    return Suite(title, columns, rows, detail=detail, worst_first=True)


def _row(w: Workload, names: Sequence[str], settings: Settings) -> Row:
    row = Row(w.name, _described(w))
    if w.interface == "c++" and settings.program is None:
        row.notes.append("skipped: it needs --program")
    elif w.interface == "transformers" and not installed("transformers"):
        row.notes.append('skipped: it needs pip install "maskfuse[hf]"')
    else:
        try:
            _measure(row, Problem(w), names, settings)
        except Exception as error:  # A finding, which should not cost the rest of a long run.
            row.failed = True
            row.notes.append(f"{type(error).__name__}: {first_line(error)}")
    return row


def _measure(row: Row, problem: Problem, names: Sequence[str], settings: Settings) -> None:
    problem.xp.compiler.reset()
    if settings.program and problem.workload.interface == "c++":
        match = Match(Program(settings.program, problem))
    else:
        match = INTERFACES[problem.workload.interface](problem)
    if not names:
        offers = {}
    elif match.replaced:
        offers = {"sdpa": match.replaced}
    else:
        offers = peers.offers(names, problem) or peers.offers(["formula"], problem)
    row.flop = problem.flop()
    contest(row, match.ours, offers, match.agree or problem.agree, settings.seconds, problem.race)


def _described(w: Workload) -> str:
    more = [w.dtype, w.layout, w.option, w.fresh_mask and "fresh mask", w.backward and "backward"]
    return f"{w.shape()}; {w.interface}; {w.mask}; " + ", ".join(map(str, filter(None, more)))
