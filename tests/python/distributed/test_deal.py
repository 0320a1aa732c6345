"""The planner against the oracle's dense masks. It needs no processes."""

import json

import numpy as np
import pytest

import mask_oracle
import maskfuse as mf
from maskfuse import _native
from maskfuse.tools.bench.distributed import packed
from maskfuse.tools.cli import main
from random_masks import MaskMaker, pick


def tokens_of(deal, rank):
    return [token for chunk in deal.chunks(rank) for token in range(chunk.begin, chunk.end)]


def by_rank(stages, direction, ranks):
    """For each other rank, the keys of each stage."""
    parts = [
        np.split(getattr(stage, direction), np.cumsum(getattr(stage, f"{direction}_counts"))[:-1])
        for stage in stages
    ]
    return [[part[rank].tolist() for part in parts] for rank in range(ranks)]


@pytest.mark.parametrize("seed", range(60))
def test_each_rank_receives_just_the_keys_that_it_sees(seed):
    rng = np.random.default_rng(seed)
    length, ranks = int(rng.integers(1, pick(rng, 12, 500, 500))), pick(rng, 1, 2, 3, 4, 7, 16)
    shape = (pick(rng, 1, 2), pick(rng, 1, 2), length, length)
    expression = MaskMaker(rng, *shape).whole()
    visible = expression.build(mask_oracle).dense(*shape)
    mask = expression.build(mf)
    deal = _native.Deal(mask._native, shape, ranks)
    hands = [tokens_of(deal, rank) for rank in range(ranks)]
    assert sorted(token for hand in hands for token in hand) == list(range(length))
    assert {len(hand) for hand in hands} <= {length // ranks, -(-length // ranks)}

    routes = [deal.route(mask._native, shape, rank) for rank in range(ranks)]
    sent = [by_rank(route.stages, "sent", ranks) for route in routes]
    for rank, (hand, route, load) in enumerate(zip(hands, routes, deal.loads, strict=True)):
        remote = visible[:, :, hand].any((0, 1)) & ~np.isin(np.arange(length), hand)
        arrived = [key for stage in route.stages for key in stage.received]
        assert sorted(arrived) == np.flatnonzero(remote.any(0)).tolist()
        assert route.askers.tolist() == np.flatnonzero(remote.any(1)).tolist()
        own, done = visible[:, :, hand].any((0, 1))[:, hand], 0
        for piece in route.pieces:
            assert piece.queries.begin == done
            done = piece.queries.end
            own[piece.queries.begin : done, piece.keys.begin : piece.keys.end] = False
        assert (done, len(route.pieces), own.any()) == (len(hand), len(route.stages) + 1, False)
        assert (load.received, load.sent) == (len(arrived), sum(len(s.sent) for s in route.stages))
        assert load.pairs * visible.sum() == visible[:, :, hand].sum() * sum(
            x.pairs for x in deal.loads
        )
        for owner, received in enumerate(by_rank(route.stages, "received", ranks)):
            assert received == [[hands[owner][n] for n in part] for part in sent[owner][rank]]
        for stage in route.stages:
            assert max(len(stage.sent), len(stage.received)) <= len(hands[0]) + ranks


LENGTH = 2**16 + 37
SPARSE = {
    "packed": lambda: packed(LENGTH, 300, 4000, 0),
    "two packed rows": lambda: mf.causal() & mf.documents(np.arange(LENGTH) // [[700], [1900]]),
    "bidirectional documents": lambda: mf.documents(np.sqrt(np.arange(LENGTH)).astype(int) // 4),
    "window": lambda: mf.window(500),
    "dilated window": lambda: mf.window(100, dilation=4),
    "window and prefix": lambda: mf.causal() & (mf.window(500) | mf.prefix([256])),
}
DENSE = {
    "causal": mf.causal,
    "everything": lambda: mf.padding([LENGTH]),
    "prefix model": lambda: mf.causal() | mf.prefix([LENGTH // 3]),
    "half padding": lambda: mf.causal() & mf.padding([LENGTH // 2], queries=True),
    "holes": lambda: mf.causal() & mf.padding(keep=np.arange(LENGTH) % 7 > 0),
    "one long document": lambda: mf.causal() & mf.documents(lengths=[30000] + [100] * 355),
}


@pytest.mark.parametrize("ranks", [8, 13, 64])
@pytest.mark.parametrize("name", SPARSE | DENSE)
def test_work_and_traffic_are_balanced(name, ranks):
    mask = (SPARSE | DENSE)[name]()
    loads = _native.Deal(mask._native, mask._shape("", LENGTH, LENGTH, None, None), ranks).loads
    pairs, sent, received = np.array([(x.pairs, x.sent, x.received) for x in loads]).T
    assert pairs.max() <= 1.05 * pairs.mean()
    assert sent.max() <= 2 * received.max()
    assert sent.sum() <= (ranks - 1) * LENGTH / (4 if name in SPARSE else 1)


@pytest.mark.parametrize("name", ["packed", "causal", "one long document"])
def test_a_ranks_work_on_its_own_keys_is_spread_over_the_stages(name):
    mask, shape = (SPARSE | DENSE)[name](), (1, 1, LENGTH, LENGTH)
    deal = _native.Deal(mask._native, shape, 4)
    for rank in range(4):
        hand = tokens_of(deal, rank)
        pieces = deal.route(mask._native, shape, rank).pieces
        queries = [hand[piece.queries.begin : piece.queries.end] for piece in pieces]
        pairs = [mask.select(LENGTH, LENGTH, q, hand).count(len(q), len(hand)) for q in queries]
        assert len(pairs) > 1
        assert max(pairs) <= 1.2 * np.mean(pairs)


def test_the_benchmark_counts_the_ring_and_ulysses(tmp_path):
    path = tmp_path / "results.json"
    assert main(["bench", "distributed", "--workloads", "causal-8", "--json", str(path)]) == 0
    (row,) = json.loads(path.read_text())["suites"]["distributed"]["rows"]
    assert row["costs"]["ring"] == 7 * 2**15 * 4096
    assert row["costs"]["ulysses"] == 7 * 2**12 * (64 + 8 + 8 + 64) * 256
    assert row["costs"]["maskfuse"] == pytest.approx(0.75 * row["costs"]["ring"], rel=0.01)
    assert "(1.00)" in row["detail"]  # Zigzag balances a causal mask.
