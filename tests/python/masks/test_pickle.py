"""The stored form of masks. Each masks-format-N.pickle must stay readable."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import maskfuse as mf
from maskfuse.masks import format1
from maskfuse.masks.mask import restore

SERIAL_SOURCE = Path(__file__).parents[3] / "src" / "mask" / "serial.cc"


def sample(version):
    return Path(__file__).with_name(f"masks-format-{version}.pickle").read_bytes()


def odd(b, h, p, j):
    return (p + j) % 2 == 1


def kinds_of_format_1():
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


def kinds_of_format_2():
    twice = mf.window(2, 1, dilation=2)
    return [
        *kinds_of_format_1(),
        mf.neighborhood((2, 3), 2, causal=(True, False)) | (twice & twice),
        mf.causal() & mf.documents(lengths=[4, 2], lengths_q=[1, 5]),
        mf.chunks(4).select(9, 9, slice(3, None), [8, 0, 1, 2, 5, 5]),
        mf.from_function(odd, 6, 6) | mf.from_function(odd)._frozen((1, 1, 6, 6)),
        mf.Mask(mf._native.Mask()),
        mf.pack([[1, 2, 3, 4], [1, 2, 5, 6]], share_prefixes=True).mask,
    ]


def assert_same(masks, expected):
    for mask, other in zip(masks, expected, strict=True):
        np.testing.assert_array_equal(mask.dense(6, 6), other.dense(6, 6))


def test_the_stored_samples_read_as_they_were_written():
    assert_same(pickle.loads(sample(1)), kinds_of_format_1())
    assert_same(pickle.loads(sample(2)), kinds_of_format_2())
    assert_same([restore(1, ("not", ("function", odd)))], [~mf.from_function(odd)])


def test_the_samples_have_every_kind():
    kinds = {
        1: {*format1.LEAVES, "and", "or", "not", "per_head", "at", "window", "bits"},
        2: {"again", *re.findall(r'^    \{"(\w+)", ', SERIAL_SOURCE.read_text(), re.MULTILINE)},
    }
    for version, names in kinds.items():
        assert len(names) > 20
        assert not [name for name in names if name.encode() not in sample(version)]


def test_a_mask_can_be_stored_again():
    masks = kinds_of_format_2()
    for _ in range(2):
        masks = pickle.loads(pickle.dumps(masks))
    assert_same(masks, kinds_of_format_2())
    assert list(map(repr, masks)) == list(map(repr, kinds_of_format_2()))


@pytest.mark.parametrize("shape", [(1, 40_000), (40_000, 1)])
def test_an_array_that_is_broadcast_is_stored_once(shape):
    flags = np.random.default_rng(0).random(shape) < 0.5
    stored = pickle.dumps(mf.from_dense(np.broadcast_to(flags, (3, 2, 40_000, 40_000))))
    assert len(stored) < 40_000 * (1 / 7 if shape[0] == 1 else 3)
    assert pickle.loads(stored).count(40_000, 40_000) == 6 * 40_000 * flags.sum()


def test_damaged_bytes_give_a_mask_or_an_error():
    rng, refused = np.random.default_rng(0), 0
    for mask in kinds_of_format_2() * 100:
        serialised, functions = mask.__reduce__()[1][1]
        damaged = bytearray(serialised)
        damaged[rng.integers(len(damaged))] = rng.integers(rng.choice([16, 256]))
        try:
            restored = restore(2, (bytes(damaged), functions))
            assert restored.count(6, 6) == restored.dense(6, 6).sum()
        except ValueError:
            refused += 1
    assert 500 < refused < 100 * len(kinds_of_format_2()) - 50


def test_a_dense_array_is_stored_as_bits():
    assert len(pickle.dumps(mf.from_dense(np.tri(512, dtype=bool)))) < 512 * 512 / 8 + 200


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match=r"format 3.*upgrade maskfuse"):
        restore(3, ("causal", False))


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
