"""The benchmark's own machinery. Nothing here asserts a speed."""

import json
from dataclasses import replace

import numpy as np
import pytest

import maskfuse as mf
from maskfuse.tools.bench import peers, sweep, timing, untuned
from maskfuse.tools.bench.contest import Row, contest
from maskfuse.tools.bench.interfaces import INTERFACES
from maskfuse.tools.bench.measure import our_call
from maskfuse.tools.bench.patterns import KINDS
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.suite import Settings
from maskfuse.tools.bench.workloads import CPU_TABLE, Workload
from maskfuse.tools.cli import main

SMALL = Workload("small", "causal & left padding", 3, 4, 37, 37, 16, group=2)


@pytest.fixture(autouse=True)
def _same_threads_afterwards(monkeypatch):
    monkeypatch.setattr("maskfuse._threads._chosen", None)


@pytest.mark.parametrize("queries", [37, 5])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "none"])
def test_each_predicate_says_what_its_mask_says(kind, queries):
    if queries != SMALL.keys and kind in untuned._SQUARE_ONLY:
        queries = SMALL.keys
    problem = Problem(replace(SMALL, mask=kind, queries=queries))
    dense = problem.mask().dense(queries, 37, batch=3, heads=4)
    assert (dense == np.asarray(problem.dense())).all()
    assert problem.flop() == 4 * 16 * dense.sum()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"mask": "causal"},
        {"mask": "padding", "queries": 3},
        {"mask": "per_head", "queries": 3, "layout": "BLHD"},
        {"layout": "fused", "backward": True},
        {"dtype": "float16", "fresh_mask": True},
        {"dtype": "bfloat16", "backward": True},
        *({"option": option} for option in untuned._OPTIONS),
        {"option": "softcap", "backward": True},
    ],
    ids=str,
)
def test_every_form_of_every_peer_agrees(changes):
    problem = Problem(replace(SMALL, **changes))
    ours = our_call(problem)()
    offers = peers.offers(["sdpa", "ort", "openvino", "formula"], problem)
    assert offers
    for peer, forms in offers.items():
        for form, set_up in forms.items():
            assert problem.agree(ours, set_up()()), (peer, form)


@pytest.mark.parametrize("option", [None, "dropout"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_result_under_another_mask_does_not_agree(dtype, option):
    problem = Problem(replace(SMALL, dtype=dtype, option=option))
    unmasked = mf.attention(problem.q, problem.k, problem.v, **problem.options)
    assert not problem.agree(unmasked, our_call(problem)())


def test_a_peer_that_is_wrong_or_cannot_run_is_noted_and_left_out():
    offers = {
        "right": {"form": lambda: lambda: 1},
        "wrong": {"form": lambda: lambda: 2},
        "unable": {"form": lambda: 1 / 0},
    }
    row = contest(Row("row"), lambda: 1, offers, int.__eq__, 1e-4)
    assert (list(row.costs), row.failed) == (["maskfuse", "right"], False)
    assert [note.split()[0] for note in row.notes] == ["wrong", "unable"]

    row = contest(Row("row"), lambda: 3, offers, int.__eq__, 1e-4)
    assert (row.costs, row.failed, row.ratio) == ({}, True, None)


def test_the_ratio_is_to_the_best_peer():
    assert Row("row", costs={"maskfuse": 2.0, "slow": 12.0, "fast": 5.0}).ratio == 2.5


def test_a_turn_waits_for_spinning_threads(monkeypatch):
    used = iter([0, 1, 1, 2, 2, 2, "never read"])
    monkeypatch.setattr(timing.time, "process_time", lambda: next(used))
    timing.wait_until_idle()
    assert list(used) == ["never read"]


def test_the_sweep_is_seeded_bounded_and_reaches_everything():
    problems = [untuned.drawn(3, number) for number in range(1200)]
    assert problems[17] == untuned.drawn(3, 17) != untuned.drawn(4, 17)
    assert {w.mask for w in problems} == set(KINDS)
    assert {w.option for w in problems} == {None, *untuned._OPTIONS}
    assert {w.interface for w in problems} == {*INTERFACES, "c++"}
    assert min(w.keys for w in problems) <= 2
    assert max(w.queries for w in problems) > 12000
    for w in problems:
        assert w.heads % w.group == 0
        assert 1 <= w.queries <= w.keys <= 16384
        assert 4 * w.batch * w.heads * w.queries * w.keys * w.head_size <= 7e10


def test_variants_keep_the_mask_and_change_the_shape():
    for workload in CPU_TABLE:
        variant = untuned.variant(workload, seed=1)
        assert (variant.mask, variant.keys % 2, variant.heads % variant.group) == (
            workload.mask,
            1,
            0,
        )


@pytest.mark.parametrize("interface", [name for name in INTERFACES if name != "compiled"])
def test_each_interface_agrees_with_its_peer(interface):
    mask = {"mha": "causal & padding", "kv-cache": "causal window"}.get(interface, SMALL.mask)
    queries = 3 if interface == "kv-cache" else SMALL.keys
    workload = replace(SMALL, interface=interface, mask=mask, queries=queries, backward=True)
    row = sweep._row(untuned._within_interface(workload), ["sdpa"], Settings(seconds=1e-4))
    assert row.notes == []
    assert list(row.costs) == ["maskfuse", "sdpa"]


def test_the_command_prints_saves_and_charts(tmp_path, capsys):
    saved, picture = tmp_path / "results.json", tmp_path / "chart.png"
    options = ["--workloads", "tiny", "--peers", "sdpa", "--seconds", "1e-4", "--json", str(saved)]
    assert main(["bench", "forward", "masks", "variants-backward", *options]) == 0
    suites = json.loads(saved.read_text())["suites"]
    assert list(suites) == ["forward", "masks", "variants-backward"]
    (row,) = suites["forward"]["rows"]
    assert row["ratio"] == row["costs"]["sdpa"] / row["costs"]["maskfuse"]
    assert f"geometric mean {row['ratio']:.2f}x" in capsys.readouterr().out

    assert main(["bench", "--load", str(saved), "--chart", str(picture)]) == 0
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fast"], "no suite 'fast'; choose from forward"),
        (["forward", "--workloads", "huge"], "no workload 'huge'; choose from unmasked"),
        (["--peers", "blas"], "no peer 'blas'; choose from sdpa"),
        (["--seconds", "nan"], "--seconds is nan"),
        (["sweep", "--seed", "-1"], "--seed is -1"),
        (["--load", __file__, "--chart", "unwritten.png"], "is not a file that --json wrote"),
    ],
)
def test_bad_options_get_one_line(arguments, message, capsys):
    assert main(["bench", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
