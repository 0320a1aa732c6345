"""Neighbourhoods and dilated windows, beyond what the random expressions try."""

import numpy as np
import pytest

import maskfuse as mf
from maskfuse import _native


def seen(mask, length, query):
    return np.flatnonzero(mask.select(length, length, [query]).dense(1, length)).tolist()


def test_a_window_moves_to_stay_on_its_axis():
    mask = mf.neighborhood(7, 3)
    assert [seen(mask, 7, x) for x in (0, 1, 3, 6)] == [[0, 1, 2], [0, 1, 2], [2, 3, 4], [4, 5, 6]]
    assert seen(mf.neighborhood(7, 4), 7, 3) == [1, 2, 3, 4]
    assert seen(mf.neighborhood(7, 3, dilation=2), 7, 5) == [1, 3, 5]
    assert seen(mf.neighborhood(7, 3, dilation=2, causal=True), 7, 3) == [1, 3]


def test_a_grid_is_row_major():
    mask = mf.neighborhood((3, 4), (2, 3), causal=(True, False))
    assert seen(mask, 12, 7) == [1, 2, 3, 5, 6, 7]
    assert repr(mask) == "neighborhood([3, 4], [2, 3], causal=[True, False])"


def test_a_dilated_window_counts_steps():
    assert seen(mf.window(2, 1, dilation=3), 20, 7) == [1, 4, 7, 10]
    assert seen(mf.window(2**62, 2**62, dilation=2**62), 20, 7) == [7]


@pytest.mark.parametrize(
    ("mask", "length", "keys_seen"),
    [
        (mf.neighborhood((30, 48, 80), (18, 24, 24)), 30 * 48 * 80, 18 * 24 * 24),
        (mf.neighborhood((500, 523), 13, dilation=3), 500 * 523, 13 * 13),
        (mf.window(2**18, 2**18, dilation=4), 2**18, 2**16),
    ],
    ids=repr,
)
def test_a_plan_takes_a_few_bytes_a_token(mask, length, keys_seen):
    assert mask.plan(length, length) <= 48 * length
    assert (mask & mf.causal() & mf.padding([length - 9])).plan(length, length) <= 48 * length
    assert mask.count(length, length) == length * keys_seen


@pytest.mark.parametrize(
    ("build", "error", "pattern"),
    [
        (lambda: mf.neighborhood((2, 2, 2, 2), 1), ValueError, r"shape has 4 axes.*1 to 3"),
        (lambda: mf.neighborhood((8, 8), (3, 3, 3)), ValueError, r"size has 3 values.*2 axes"),
        (lambda: mf.neighborhood((8, 8), 3, dilation=3), ValueError, r"size 3 .*axis of 8"),
        (lambda: mf.neighborhood(8, 0), ValueError, r"size is 0.*at least 1"),
        (lambda: mf.neighborhood(8, 3, causal=1), TypeError, r"causal is 1.*bool"),
        (lambda: mf.neighborhood((2**20, 2**20), 1), ValueError, r"number of tokens.*the limit"),
        (lambda: mf.neighborhood((4, 4), 3).count(15, 15), ValueError, r"key length 16.*15"),
        (lambda: mf.window(3, dilation=0), ValueError, r"window: dilation is 0.*at least 1"),
    ],
)
def test_bad_grids(build, error, pattern):
    with pytest.raises(error, match=pattern):
        build()


@pytest.mark.parametrize(
    "mask", [mf.window(127, dilation=8), mf.neighborhood((64, 64), 13, dilation=2)], ids=repr
)
@pytest.mark.skipif("AVX2" not in _native.simd_targets(), reason="shares depend on vector width")
def test_a_selection_wastes_little_more_work_than_its_whole(mask, use_target):
    use_target("AVX2")
    x, rows = np.zeros((1, 1, 4096, 1), np.float32), np.r_[3000:4096, 100:1200]
    part = mf.explain(x[:, :, rows], x, x, mask.select(4096, 4096, rows))
    assert part.visible_share > 0.8 * mf.explain(x, x, x, mask).visible_share
