"""The oracle takes the dropped weights from maskfuse, so their randomness is checked here."""

import numpy as np
import pytest

import maskfuse as mf

X = np.zeros((2, 2, 200, 1))


def kept(chance, seed):
    return mf.attention_weights(X, X, dropout=chance, seed=seed) != 0


def assert_share(events, chance):
    assert abs(events.mean() - chance) <= 5 * np.sqrt(chance * (1 - chance) / events.size)


@pytest.mark.parametrize("chance", [0.0, 0.01, 0.3, 0.9, 1.0])
def test_the_share_dropped_is_the_chance(chance):
    assert_share(~kept(chance, 0), chance)


@pytest.mark.parametrize("axis", range(4))
def test_neighbouring_weights_are_dropped_independently(axis):
    assert_share(np.diff(kept(0.5, 0), axis=axis), 0.5)


def test_the_seed_decides():
    assert np.array_equal(kept(0.5, 1), kept(0.5, 1))
    assert_share(kept(0.5, 1) == kept(0.5, 2), 0.5)
    assert not np.array_equal(kept(0.5, None), kept(0.5, None))
