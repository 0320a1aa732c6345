"""Positions apart from slots: trees, selections and queries that are packed apart."""

import numpy as np
import pytest

import mask_oracle
import maskfuse as mf
from random_masks import MaskMaker, pick

DTYPES = {np.float64: 1e-12, np.float32: 2e-5}  # With the error allowed in a sum of a few terms.


def arrays(rng, dtype, batch, heads, *lengths):
    return [rng.standard_normal((batch, heads, n, 8)).astype(dtype) for n in lengths]


def test_rival_drafts_stand_at_one_position():
    v = np.array([1.0, 2, 4, 8]).reshape(1, 1, 4, 1)
    out = mf.attention(0 * v[:, :, :2], 0 * v, v, mf.tree([-1, -1]) & mf.window(1))
    assert out.ravel().tolist() == [3, 5]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "rule",
    [
        mf.causal(),
        mf.window(3),
        mf.window(9, dilation=2) | mf.prefix([2]),
        mf.chunks(4),
        mf.blocks(np.tri(12, dtype=bool) & ~np.eye(12, k=-2, dtype=bool), 3),
        mf.from_function(lambda b, h, p, j: (p - j) % (h + 2) == 0),
    ],
    ids=repr,
)
def test_each_branch_gives_what_it_gives_alone(rule, dtype):
    rng, accepted, drafts = np.random.default_rng(0), 22, 12
    parents = rng.integers(-1, np.arange(drafts), (2, drafts))
    q, k, v = arrays(rng, dtype, 2, 2, drafts, accepted + drafts, accepted + drafts)
    out = mf.attention(q, k, v, mf.tree(parents) & rule, alibi=[0.5, 0.1])
    for b, n in np.ndindex(parents.shape):
        branch = [n]
        while parents[b, branch[0]] >= 0:
            branch.insert(0, parents[b, branch[0]])
        own = np.s_[b : b + 1, :, [*range(accepted), *(accepted + np.array(branch))]]
        alone = mf.attention(q[b : b + 1, :, n : n + 1], k[own], v[own], rule, alibi=[0.5, 0.1])
        np.testing.assert_allclose(out[b, :, n], alone[0, :, 0], atol=DTYPES[dtype], rtol=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_split_merges_into_the_whole(dtype):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        k_len = int(rng.integers(3, 200))
        q_len = pick(rng, k_len, 2, int(rng.integers(1, 150)))
        mask = MaskMaker(rng, 2, 2, q_len, k_len, inner_offsets=False).whole().build(mf)
        q, k, v = arrays(rng, dtype, 2, 2, q_len, k_len, k_len)
        options = {"alibi": [0.05, 0.01], "dropout": 0.25, "seed": seed, "return_lse": True}
        rows = rng.permutation(q_len)[: q_len // 2 + 1]
        order = pick(rng, np.arange(k_len), rng.permutation(k_len))
        parts = [
            mf.attention(
                q[:, :, rows],
                k[:, :, keys],
                v[:, :, keys],
                mask.select(q_len, k_len, rows, keys),
                **options,
            )
            for keys in np.split(order, np.sort(rng.integers(k_len + 1, size=2)))
        ]
        merged = mf.merge(*zip(*parts, strict=True))
        for got, whole in zip(merged, mf.attention(q, k, v, mask, **options), strict=True):
            np.testing.assert_allclose(
                got, whole[:, :, rows], atol=DTYPES[dtype], rtol=DTYPES[dtype], err_msg=repr(mask)
            )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rule", [mf.causal(), mf.window(2, 1)], ids=repr)
def test_each_packed_document_gives_what_it_gives_alone(rule, dtype):
    keys, queries = np.cumsum([[0, 70, 0, 3, 9, 5], [0, 4, 2, 6, 0, 5]], axis=1)
    q, k, v = arrays(np.random.default_rng(0), dtype, 1, 2, queries[-1], keys[-1], keys[-1])
    mask = rule & mf.documents(cu_seqlens=keys, cu_seqlens_q=queries)
    out = mf.attention(q, k, v, mask, alibi=[0.5, 0.1])
    for n in range(5):
        rows, own = (np.s_[:, :, ends[n] : ends[n + 1]] for ends in (queries, keys))
        alone = mf.attention(q[rows], k[own], v[own], rule, alibi=[0.5, 0.1])
        np.testing.assert_allclose(out[rows], alone, atol=DTYPES[dtype], rtol=0)


def test_alibi_measures_the_oracles_distances():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        shape = 2, 1, int(rng.integers(1, 40)), int(rng.integers(1, 40))
        expression = MaskMaker(rng, *shape, inner_offsets=False).whole()
        rule, (q, k) = expression.build(mask_oracle), arrays(rng, np.float64, 2, 1, *shape[2:])
        bias = np.where(rule.dense(*shape), -0.25 * rule.distances(*shape), -np.inf)
        got = mf.attention_weights(q, k, expression.build(mf), alibi=[0.25])
        np.testing.assert_allclose(got, mf.attention_weights(q, k, bias=bias), atol=1e-12)


def test_a_selection_of_a_long_mask_costs_what_it_holds():
    length = 2**20
    holes = mf.padding(keep=np.arange(length) % 3 > 0)
    for keys in (slice(1001, None), slice(1, None, 4), np.roll(np.arange(length), 77)):
        part = (mf.causal() & holes).select(length, length, slice(-(2**16), None), keys)
        assert part.plan(2**16, len(np.arange(length)[keys])) < 64 * 2**16


def test_trees_may_differ_where_no_position_is_read():
    mask = mf.tree([-1, 0]) | mf.tree([-1, -1])
    assert mask.count(3, 3) == 6
    with pytest.raises(ValueError, match="one token at two positions"):
        (mask & mf.window(1)).count(3, 3)


PART = mf.causal().select(4, 4, keys=[0, 2])
PACKED = mf.documents(lengths=[2, 2], lengths_q=[1, 1])
X = np.zeros((1, 1, 4, 2))


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: mf.causal().select(4, 4, keys=[4]), ValueError, r"select: keys holds 4.*below 4"),
        (lambda: mf.causal().select(4, 4, [-5]), ValueError, r"select: queries holds -5"),
        (lambda: mf.causal().select(4, 4, [True]), TypeError, r"select: queries has dtype bool"),
        (lambda: mf.causal().select(4, 4, 2), ValueError, r"select: queries .*slice or a 1-D"),
        (lambda: mf.causal().select(4, 4, slice(0.5)), TypeError, r"slice indices"),
        (lambda: mf.subsequent_mask(3).select(4, 4), ValueError, r"select: .*length 3"),
        (lambda: (mf.causal() & mf.padding([2])).select(1, 4), ValueError, r"select: .*ambiguous"),
        (lambda: PART.count(4, 4), ValueError, r"key length 2.*key length 4"),
        (lambda: PART & mf.documents([0, 0]), ValueError, r"combine the masks first"),
        (lambda: PART.at(0), ValueError, r"mask.at: .*says where its queries stand"),
        (lambda: (mf.causal() & PACKED).at(0), ValueError, r"mask.at: .*says where"),
        (lambda: PACKED.count(1, 4), ValueError, r"documents: .*2, longer than the query length 1"),
        (lambda: mf.documents(lengths=[2], lengths_q=[1, 1]), ValueError, r"in 1 documents.*in 2"),
        (lambda: mf.documents([0], lengths_q=[1]), TypeError, r"lengths_q is given.*as lengths"),
        (
            lambda: mf.attention(
                X, X, X, PART.select(4, 2, keys=[0, 1] * 2) | mf.causal().select(4, 4), dropout=0.5
            ),
            ValueError,
            r"attention: dropout needs one whole",
        ),
    ],
)
def test_what_has_no_one_meaning_is_refused(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()
