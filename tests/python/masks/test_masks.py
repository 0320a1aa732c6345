"""Masks against the oracle's predicates."""

import pickle

import numpy as np
import pytest

import mask_oracle
import maskfuse as mf
from isolated import run_isolated
from random_masks import MaskMaker, pick


def random_mask(seed, kind=None):
    rng = np.random.default_rng(seed)
    k_len = int(rng.integers(1, pick(rng, 10, 140, 300, 700)))
    q_len = pick(rng, k_len, k_len, 1, int(rng.integers(1, 600)))
    shape = (pick(rng, 1, 2, 3), pick(rng, 1, 2), q_len, k_len)
    expression = MaskMaker(rng, *shape).whole(kind=kind)
    return expression.build(mf), expression.build(mask_oracle).dense(*shape)


def assert_shows(mask, expected):
    batch, heads, q_len, k_len = expected.shape
    assert np.array_equal(mask.dense(q_len, k_len, batch=batch, heads=heads), expected), mask
    assert mask.count(q_len, k_len, batch=batch, heads=heads) == expected.sum(), mask
    cells = np.pad(expected, ((0, 0), (0, 0), (0, -q_len % 7), (0, -k_len % 50)))
    shares = np.empty((batch, heads, -(-q_len // 7), -(-k_len // 50)))
    mask._native.density(expected.shape, 7, 50, shares)
    areas = np.outer(*(np.bincount(np.arange(n) // size) for n, size in ((q_len, 7), (k_len, 50))))
    counts = cells.reshape(batch, heads, -1, 7, shares.shape[3], 50).sum((3, 5))
    assert np.array_equal(np.rint(shares * areas), counts), mask


@pytest.mark.parametrize("kind", [*MaskMaker.KINDS, "select"])
def test_each_kind(kind):
    for seed in range(30):
        assert_shows(*random_mask(seed, kind))


@pytest.mark.parametrize("first_seed", range(0, 600, 100))
def test_random_expressions(first_seed):
    for seed in range(first_seed, first_seed + 100):
        mask, expected = random_mask(seed)
        assert_shows(mask, expected)
        if not mask._functions:
            assert_shows(pickle.loads(pickle.dumps(mask)), expected)


def test_repr_is_an_expression_that_builds_the_mask():
    checked = 0
    for seed in range(400):
        mask, expected = random_mask(seed)
        # Arrays, functions and long lists are named, not spelled out.
        if not any(sign in repr(mask) for sign in ("<", "...", "from_function")):
            assert_shows(eval(repr(mask), dict(vars(mf))), expected)
            checked += 1
    assert checked > 40


def test_repr_has_just_the_parentheses_that_it_needs():
    mask = (mf.causal() & (mf.window(63) | mf.prefix([4])) & ~mf.chunks(8)).at([1, 2])
    assert repr(mask) == "(causal() & (window(63) | prefix([4])) & ~chunks(8)).at([1, 2])"


@pytest.mark.parametrize("size", [0, 1, 5, 130])
def test_the_textbook_subsequent_mask(size):
    textbook = np.triu(np.ones((1, size, size)), k=1) == 0
    np.testing.assert_array_equal(np.asarray(mf.subsequent_mask(size)), textbook, strict=True)


@pytest.mark.parametrize("pad_id", [0, 7])
def test_the_textbook_padding_mask(pad_id):
    tokens = np.array([[5, 0, 7, 0], [7, 3, 0, 0]])
    textbook = (tokens != pad_id)[:, None]
    mask = mf.padding_mask(tokens, pad_id)
    np.testing.assert_array_equal(np.asarray(mask), textbook, strict=True)
    target = textbook & np.tri(4, dtype=bool)
    np.testing.assert_array_equal(np.asarray(mask & mf.subsequent_mask(4)), target, strict=True)


def test_dense_has_size_one_on_axes_that_do_not_matter():
    assert mf.causal().dense(3, 5).shape == (1, 1, 3, 5)
    assert mf.padding([1, 2]).dense(3, 5).shape == (2, 1, 3, 5)
    assert mf.per_head([mf.causal()] * 4).dense(3, 5).shape == (1, 4, 3, 5)


def test_the_innermost_offset_wins():
    assert_shows(mf.window(0).at(1).at(3), np.eye(2, 5, k=1, dtype=bool)[None, None])


def test_boolean_arrays_combine_with_masks_from_either_side():
    array = np.random.default_rng(0).random((2, 1, 6, 6)) < 0.5
    lower = np.tri(6, dtype=bool)
    assert_shows(mf.causal() & array, lower & array)
    assert_shows(array[:, 0] | mf.causal(), lower | array)


def test_a_function_is_never_asked_for_the_whole_square():
    sizes = []

    def lower(b, h, p, j):
        sizes.append(np.broadcast(b, h, p, j).size)
        return j <= p

    assert mf.from_function(lower).count(4096, 4096) == 4096 * 4097 // 2
    assert max(sizes) <= 4096**2 // 16


def test_the_queries_own_padding_is_shown_as_it_is_called():
    assert repr(mf.padding([3, 2], queries=[1, 2])) == "padding([3, 2], queries=[1, 2])"
    assert repr(mf.padding([3], side="left", queries=4)) == "padding([3], side='left', queries=[4])"
    assert repr(mf.padding(keep=[[1, 0]], queries=[[1]])) == "padding(keep=<1x2>, queries=<1x1>)"
    assert repr(mf.padding(queries=[1, 2])) == "padding(queries=[1, 2])"


@pytest.mark.parametrize("flag", [0, 1, np.int64(1), np.array(0)], ids=repr)
def test_a_number_that_could_be_a_flag_is_refused(flag):
    with pytest.raises(
        TypeError, match=r"a flag or a length.*queries=(True|False).*queries=\[\d\]"
    ):
        mf.padding([3, 2], queries=flag)


def test_reading_back_a_mask_with_holes_takes_linear_time():
    printed = run_isolated(
        """
        keep = np.random.default_rng(0).random(2**22) < 0.5
        mask = mf.causal() & mf.padding(keep=keep)
        assert mask.count(2**22, 2**22) == np.cumsum(keep).sum()
        shares = np.empty((1, 1, 256, 4096))
        mask._native.density((1, 1, 2**22, 2**22), 2**14, 2**10, shares)
        print(round(shares.mean(), 2))
        """,
        cpu_seconds=10,  # Quadratic time would be minutes.
    )
    assert printed == "0.25"
