"""The cache's rows of `maskfuse bench`, on small problems."""

from dataclasses import replace

import pytest

from maskfuse.tools.bench import contest, serving
from maskfuse.tools.bench.suite import Settings


@pytest.fixture(autouse=True)
def _small_and_untimed(monkeypatch):
    for name in "_PAGED", "_SHARED":
        small = [replace(w, batch=2, heads=w.group, head_size=8) for w in getattr(serving, name)]
        monkeypatch.setattr(serving, name, small)
    monkeypatch.setattr("maskfuse.tools.bench.timing.wait_until_idle", lambda: None)


@pytest.mark.parametrize(
    ("suite", "name", "others"),
    [
        (serving.pages, "paged", {"beside"}),
        (serving.pages, "shared-bf16", {"beside"}),
        (serving.pages, "admit-and-drop", set()),
        (serving.steps, "small-short", {"sdpa"}),
    ],
)
def test_the_contestants_agree_and_are_timed(suite, name, others):
    row = suite(Settings([name], ["sdpa"], seconds=0.001)).rows[name]()
    assert row.costs.keys() == {contest.OURS, *others}
    assert not row.notes
