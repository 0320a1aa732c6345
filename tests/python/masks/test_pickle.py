"""The stored form of masks. masks-format-1.pickle holds `every_kind()`, and must stay readable."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import maskfuse as mf
from maskfuse.masks import recipe as _recipe
from maskfuse.masks.mask import restore

SAMPLE = Path(__file__).with_name("masks-format-1.pickle")


def every_kind():
    ids = np.array([[1, 1, 0, 2, 2, 2], [0, 3, 3, 3, 0, 0]])
    pattern = np.arange(72).reshape(2, 6, 6) % 5 < 2
    return [
        mf.padding_mask(ids, 3) & mf.subsequent_mask(6),
        (mf.causal(strict=True) | mf.prefix([1, 2])).at([0, -1]),
        ~mf.window(1, 2) & mf.padding([6, 3], side="left", queries=True),
        mf.padding(keep=ids > 0, queries=[2, 5]) | mf.padding([1], queries=ids > 1),
        mf.per_head([mf.chunks(2), mf.tree([-1, 0, 0]), mf.blocks(np.eye(2, dtype=bool), 3)]),
        mf.documents(ids),
        mf.documents(lengths=[[2, 3], [6]]),
        mf.documents(cu_seqlens=[0, 1, 6]),
        mf.documents(position_ids=[0, 1, 0, 1, 2, 0]),
        mf.from_dense(pattern) | mf.from_additive(np.where(ids[:, None] == 2, 0, -np.inf)),
    ]


def assert_same(masks, expected):
    for mask, other in zip(masks, expected, strict=True):
        np.testing.assert_array_equal(mask.dense(6, 6), other.dense(6, 6))


def test_the_stored_sample_reads_as_it_was_written():
    assert_same(pickle.loads(SAMPLE.read_bytes()), every_kind())


def test_the_sample_has_every_kind_of_format_1():
    kinds = {*_recipe._LEAVES, *_recipe._COMPOSITES, "at", "bits"}
    assert _recipe.FORMAT_VERSION == 1
    assert not [kind for kind in kinds if kind.encode() not in SAMPLE.read_bytes()]


def test_a_mask_can_be_stored_again():
    masks = every_kind()
    for _ in range(2):
        masks = pickle.loads(pickle.dumps(masks))
    assert_same(masks, every_kind())


def test_a_dense_array_is_stored_as_bits():
    assert len(pickle.dumps(mf.from_dense(np.tri(512, dtype=bool)))) < 512 * 512 / 8 + 200


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match=r"format 2.*upgrade maskfuse"):
        restore(2, ("causal", False))


@pytest.mark.parametrize(
    "recipe",
    [
        None,
        (),
        ("set_num_threads", 1),
        ("causal",),
        ("window", -1, 0),
        ("window", 2**70, 0),
        ("and",),
        ("not",),
        ("documents", "ids"),
        ("function", 3),
        ("bits", b"\x01", (4, 4)),
        ("bits", b"\x01", (-1, 4)),
        ("bits", b"", (0, 2**70)),
    ],
    ids=str,
)
def test_a_damaged_mask_is_refused(recipe):
    with pytest.raises(ValueError, match="the pickled mask is damaged"):
        restore(1, recipe)
