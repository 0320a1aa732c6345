"""Masks from functions: when they are read, and what they keep alive."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import maskfuse as mf

V = np.array([1.0, 2, 4, 8]).reshape(1, 1, 4, 1)


def mean_seen(mask):
    return mf.attention(0 * V[:, :, :1], 0 * V, V, mask).item()


class Owner:
    def __init__(self, *sizes):
        self.keep = np.array([True, True, False, False])
        self.mask = mf.from_function(self.rule, *sizes) & mf.causal()

    def rule(self, b, h, p, j):
        return self.keep[j]


def test_a_function_is_read_at_each_call():
    owner = Owner()
    assert mean_seen(owner.mask) == 1.5
    frozen = owner.mask._frozen((1, 1, 1, 4))
    owner.keep[:] = False, False, True, True
    assert (mean_seen(owner.mask), mean_seen(frozen)) == (6, 1.5)


def test_with_lengths_it_is_read_once_and_let_go():
    owner = Owner(1, 4)
    mask, alive = owner.mask, weakref.ref(owner)
    owner.keep[:] = True
    del owner
    assert alive() is None
    assert mean_seen(mask) == mean_seen(pickle.loads(pickle.dumps(mask))) == 1.5
    assert repr(mask) == "from_function(rule, 1, 4) & causal()"


def test_its_owner_is_collected():
    owner = Owner()
    mean_seen(owner.mask)
    mask, alive = (~owner.mask).at(3).select(1, 4), weakref.ref(owner)
    del owner
    gc.collect()
    assert mean_seen(mask) == 6
    del mask
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_its_owner_reads_its_own_state(duplicate):
    owner = Owner()
    twin = duplicate(owner)
    twin.keep[0] = False
    assert (mean_seen(owner.mask), mean_seen(twin.mask)) == (1.5, 2)


def even(b, h, p, j):
    return j % 2 == 0


def by_head(b, h, p, j):
    return j <= h


def test_several_functions_keep_their_places_in_a_pickle():
    first, second = mf.from_function(even), mf.from_function(by_head)
    mask = mf.per_head([first & ~second, second, first | second])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(mask)).dense(2, 5), mask.dense(2, 5))


def test_a_function_that_reads_an_axis_needs_its_size():
    with pytest.raises(ValueError, match="f reads h, so give heads="):
        mf.from_function(by_head, 4, 4)
    with pytest.raises(TypeError, match="both q_len and k_len"):
        mf.from_function(even, 4)
    assert mf.from_function(by_head, 1, 4, heads=3).count(1, 4) == 1 + 2 + 3


def test_a_name_is_shown_as_text():
    def function(b, h, p, j):
        return j <= p

    function.__name__ = "\x1b[2J\x9b\u202e\ud800"
    for sizes in ((), (2, 2)):
        assert repr(mf.from_function(function, *sizes)).isprintable()


def test_a_mask_mod_gets_tensors_and_indices():
    torch = pytest.importorskip("torch")
    from torch.nn.attention.flex_attention import create_mask

    reach = torch.tensor([[0, 3], [50, 7]])

    def mask_mod(b, h, q, k):
        return torch.where(q.remainder(2) == 0, (q - k).abs() <= reach[b, h], k < q)

    for sizes in ((2, 2, 300, 70), (None, 2, 5, 9), (2, None, 9, 5)):
        mask, expected = mf.from_mask_mod(mask_mod, *sizes), create_mask(mask_mod, *sizes, "cpu")
        np.testing.assert_array_equal(mask.dense(*sizes[2:]), expected.numpy(), strict=True)
