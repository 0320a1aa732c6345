"""`pack`, against a dictionary of prefixes and the dense mask of the padded batch."""

import pickle

import numpy as np
import pytest
import torch

import maskfuse as mf
from random_masks import MaskMaker


def batch(seed, batch=6, length=9):
    """Few distinct tokens, so that prefixes branch often."""
    random = np.random.default_rng(seed)
    keep = random.random((batch, length)) < random.choice([0.3, 0.8, 1], (batch, 1))
    keep[random.integers(batch)] = seed % 2
    return random.integers(0, 2, (batch, length)), keep


def expected_places(tokens, keep, share):
    places, known = np.full(keep.shape, -1), {}
    for b, j in np.argwhere(keep):
        prefix = tokens[b, : j + 1][keep[b, : j + 1]].tobytes()
        places[b, j] = known.setdefault(prefix if share else (b, j), len(known))
    return places


def carried(dense, places):
    """Each token's row is that of its first slot."""
    size = places.max() + 1
    row = np.zeros((1, dense.shape[1], size, size), bool)
    for b, i in np.argwhere(places >= 0)[::-1]:
        row[0, :, places[b, i]] = False
        row[0, :, places[b, i]][:, places[b][places[b] >= 0]] = dense[b, :, i][:, places[b] >= 0]
    return row


@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize("parts", [(), (2,)])
def test_the_row_its_positions_and_its_mask(share, parts):
    for seed in range(30):
        tokens, keep = batch(seed)
        tokens = np.stack([np.ones_like(tokens), tokens], 2) if parts else tokens
        packed = mf.pack(tokens, keep, share_prefixes=share)
        places = expected_places(tokens, keep, share)
        np.testing.assert_array_equal(packed.places, places)
        np.testing.assert_array_equal(packed.unpack(packed.tokens).T, tokens.T * keep.T)
        positions = (keep.cumsum(1) - 1) * keep
        np.testing.assert_array_equal(packed.unpack(packed.position_ids), positions)
        size = packed.tokens.shape[1]
        own = np.broadcast_to(np.tri(9, dtype=bool) | (not share), (6, 1, 9, 9))
        for mask in (packed.mask, pickle.loads(pickle.dumps(packed.mask))):
            np.testing.assert_array_equal(mask.dense(size, size), carried(own, places))


@pytest.mark.parametrize("seed", range(40))
def test_any_mask_is_carried_over(seed):
    tokens, keep = batch(seed, 3, 70)
    mask = MaskMaker(np.random.default_rng(seed), 3, 2, 70, 70).whole().build(mf)
    packed = mf.pack(tokens, keep, share_prefixes=seed % 4 < 2)
    size = packed.tokens.shape[1]
    dense = np.broadcast_to(mask.dense(70, 70, batch=3, heads=2), (3, 2, 70, 70))
    got = packed.carry(mask).dense(size, size, heads=2)
    np.testing.assert_array_equal(
        np.broadcast_to(got, (1, 2, size, size)), carried(dense, packed.places)
    )


def test_attention_on_the_row_equals_each_sample_alone():
    tokens, keep = map(torch.from_numpy, batch(1))
    packed = mf.pack(tokens, keep, share_prefixes=True)
    table = torch.randn(2, 2, 4, dtype=torch.float64, requires_grad=True)
    slopes = torch.tensor([0.5, 0.25], dtype=torch.float64)

    def attend(ids, mask):
        x = table[ids].transpose(1, 2)
        return mf.attention(x, x, x, mask & mf.window(3), alibi=slopes).transpose(1, 2)

    got = packed.unpack(attend(packed.tokens, packed.mask))[keep]
    rows = [row[real][None] for row, real in zip(tokens, keep, strict=True)]
    expected = torch.cat([attend(row, mf.causal())[0] for row in rows])
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.square().sum(), table) for x in (got, expected))
    )


@pytest.mark.parametrize("share", [False, True])
def test_masks_beside_the_rows_count_from_each_samples_start(share):
    mask = mf.pack([[1, 2, 3], [4, 5, 6]], share_prefixes=share).mask & mf.chunks(2) & mf.causal()
    expected = np.kron(np.eye(2), [[1, 0, 0], [1, 1, 0], [0, 0, 1]])
    np.testing.assert_array_equal(mask.dense(6, 6)[0, 0], expected)


def test_a_plan_follows_the_runs_and_not_the_length():
    tokens = np.zeros((8, 50_000), int)
    tokens[:, 40_000:] = np.arange(8)[:, None]
    packed = mf.pack(tokens, share_prefixes=True)
    assert packed.tokens.shape == (1, 120_000)
    assert packed.mask.plan(120_000, 120_000) < 64 * 120_000


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (2, 3)])
@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])
def test_nothing_kept(shape, kind):
    packed = mf.pack(kind(np.ones(shape, int)), np.zeros(shape, bool), share_prefixes=True)
    assert packed.tokens.shape == (1, 0)
    np.testing.assert_array_equal(packed.unpack(packed.tokens), np.zeros(shape))
    assert packed.mask.count(0, 0) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mf.pack([1, 2]), r"tokens has shape \[2\]"),
        (lambda: mf.pack([[1, 2]], [[1, 1, 0]]), r"keep has shape \[1, 3\]"),
        (lambda: mf.pack([[1, 2]], [[2, 0]]), "keep holds 2"),
        (lambda: mf.pack([[1, 2]]).unpack(np.ones((1, 3))), r"must start with \[1, 2\]"),
        (lambda: mf.pack([[1, 2]]).pack(np.ones((2, 2))), r"must start with \[1, 2\]"),
        (lambda: mf.pack([[1, 2]]).carry(mf.subsequent_mask(3)), "3"),
        (
            lambda: mf._native.packed(mf.causal()._native, np.array([[0, 2]])),
            "without leaving a gap",
        ),
        (lambda: mf.pack(np.broadcast_to(0, (2**20, 2**20))), "the limit is"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()
