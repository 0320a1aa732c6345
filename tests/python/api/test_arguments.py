"""What the Python layer accepts and refuses before a call reaches the native module."""

from fractions import Fraction

import numpy as np
import pytest
import torch

import maskfuse as mf

X = torch.arange(24.0).reshape(1, 2, 3, 4).sin()
LEARNED = torch.ones(2, requires_grad=True)


def attend(**options):
    return mf.attention(X, X, X, **options)


@pytest.mark.parametrize("scale", [2, np.float16(2), np.array(2), torch.tensor(2.0), Fraction(2)])
def test_any_real_number_will_do(scale):
    assert torch.equal(attend(scale=scale), attend(scale=2.0))


@pytest.mark.parametrize("seed", [2**64 - 1, np.uint64(2**64 - 1), np.int8(-1), torch.tensor(-1)])
def test_a_seed_is_any_64_bits(seed):
    assert torch.equal(attend(dropout=0.5, seed=seed), attend(dropout=0.5, seed=-1))


@pytest.mark.parametrize("slopes", [[2, 1], np.array([1.0, 2.0])[::-1], np.array([2, 1], ">f4")])
def test_an_option_may_be_any_array(slopes):
    assert torch.equal(attend(alibi=slopes), attend(alibi=torch.tensor([2.0, 1.0])))


def test_a_mask_does_not_follow_its_list():
    lengths = [2]
    mask = mf.padding(lengths)
    lengths[0] = 1
    assert repr(mask) == "padding([2])"


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: attend(scale=np.complex64(1j)), TypeError, "attention: scale is .*number"),
        (lambda: attend(scale=np.str_("1")), TypeError, "attention: scale is .*number"),
        (lambda: attend(scale=LEARNED[0]), TypeError, "attention: scale .*no gradient"),
        (lambda: attend(softcap=10**400), ValueError, "attention: softcap .*finite"),
        (lambda: attend(dropout=None), TypeError, "attention: dropout is None"),
        (lambda: attend(seed=2**64), ValueError, "attention: seed .*64 bits"),
        (lambda: attend(bias=mf.causal()), TypeError, "attention: bias is a mask.*mask="),
        (lambda: attend(alibi=LEARNED), ValueError, "attention: alibi needs a gradient.*bias="),
        (lambda: mf.attention(*[X.numpy()] * 3, sinks=LEARNED), TypeError, "sinks needs a grad"),
        (lambda: mf.attention(X, None, X), TypeError, "attention: q, k and v .*NoneType"),
        (lambda: mf.attention(*[X.sum()] * 3), ValueError, r"attention: q has shape \[\]"),
        (
            lambda: mf.attention(X, X, X.to_sparse()),
            TypeError,
            "attention: q, k and v must be strided",
        ),
        (
            lambda: mf.attention(*[torch.nested.as_nested_tensor(X)] * 3),
            TypeError,
            "attention: .*nested.*padding",
        ),
        (lambda: mf.merge(None, None), TypeError, "merge: outs and lses .*list of arrays"),
        (lambda: mf.padding([-(2**63), 2**63]), ValueError, "padding: lengths .*64 bits"),
        (lambda: mf.padding([True, False]), TypeError, "padding: lengths has dtype bool"),
        (lambda: mf.documents(lengths=[[[1], [2, 3]]]), ValueError, r"documents: lengths\[0\]"),
    ],
)
def test_bad_arguments_are_named(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()
