"""Mistakes that people make with masks, each reduced to a few tokens.

Q and K are zero, so each output is the mean of the values that its row sees.
"""

import math

import numpy as np
import pytest
import torch

import maskfuse as mf
from oracle import Judge
from problems import sized_problem
from random_masks import call

VALUES = (1, 2, 4, 8)


@pytest.fixture
def means(device):
    def attend(mask, values=VALUES, *, q_len=None, dtype=torch.float32, **options):
        v = torch.tensor(values, dtype=dtype, device=device).reshape(1, 1, -1, 1)
        k = torch.zeros_like(v)
        out = mf.attention(k[:, :, :q_len], k, v, mask, **options)
        return pytest.approx(out.flatten().tolist(), rel=4 * torch.finfo(dtype).eps, abs=0)

    return attend


def test_an_empty_row(means, device):
    mask = mf.window(0) & mf.padding([2])
    assert means(mask, VALUES[:3]) == [1, 2, 0]
    q, k, v = (torch.ones(1, 1, 3, 1, device=device, requires_grad=True) for _ in range(3))
    gradients = torch.autograd.grad(mf.attention(q, k, v, mask).sum(), (q, k, v))
    assert [x.flatten().tolist() for x in gradients] == [[0, 0, 0], [0, 0, 0], [1, 1, 0]]


def test_nothing_visible_is_not_the_mean_of_everything(means):
    assert means(mf.padding([0])) == [0, 0, 0, 0]


def test_no_fill_value_overflows_float16(means):
    assert means(mf.causal(), dtype=torch.float16) == [1, 1.5, 7 / 3, 3.75]


def test_a_float_array_is_not_guessed_at(means):
    with pytest.raises(TypeError, match=r"from_dense.*from_additive.*bias="):
        means(np.ones((1, 4, 4)))


def test_a_bias_is_added_and_minus_infinity_hides(means):
    assert means(None, bias=[0, math.log(3), -math.inf, -math.inf]) == [1.75] * 4


def test_a_square_array_could_be_by_sample_or_by_query():
    x = np.zeros((4, 1, 4, 1))
    with pytest.raises(ValueError, match=r"padding\(keep=.*from_dense"):
        mf.attention(x, x, x, np.ones((4, 4), bool))


def test_padded_query_rows(means):
    assert means(mf.padding([2])) == [1.5, 1.5, 1.5, 1.5]
    assert means(mf.padding([2], queries=True)) == [1.5, 1.5, 0, 0]


def test_a_decoding_step_sees_its_whole_cache(means):
    assert means(mf.causal(), VALUES[:3], q_len=1) == [7 / 3]
    assert means(mf.causal().at(0), VALUES[:3], q_len=1) == [1]


def test_a_partly_filled_cache_needs_an_offset(means):
    mask, slots = mf.causal() & mf.padding([4]), VALUES + (100,) * 4
    with pytest.raises(ValueError, match=r"\.at\(Lk - Lq\).*\.at\(lengths - Lq\)"):
        means(mask, slots, q_len=2)
    assert means(mask.at(2), slots, q_len=2) == [7 / 3, 3.75]


def test_padding_does_not_replace_causality(means):
    assert means(mf.causal() & mf.padding([3])) == [1, 1.5, 7 / 3, 7 / 3]


@pytest.mark.parametrize(
    "options",
    [{}, {"dropout": 0.3, "seed": 1}, {"bias": [9.0] * 32}, {"softcap": 1.0}, {"alibi": [0.1]}],
    ids=lambda options: next(iter(options), "plain"),
)
def test_no_option_drops_the_mask(options, device):
    x = torch.zeros(1, 1, 32, 1, device=device)
    identity = torch.eye(32, device=device)[None, None]
    for weights in (
        mf.attention_weights(x, x, mf.causal(), **options),
        mf.attention(x, x, identity, mf.causal(), **options),
    ):
        assert not weights.triu(1).any()
        assert weights.count_nonzero() > 32 * 33 / 4


def test_garbage_in_unused_cache_slots(means):
    assert means(mf.padding([2]), (1, 2, math.nan, math.inf)) == [1.5] * 4


def test_a_window_counts_the_keys_before_the_query(means):
    assert means(mf.window(1)) == [1, 1.5, 3, 6]


def test_a_pad_id_that_is_also_a_real_token(means):
    assert means(mf.padding([3])) == [7 / 3] * 4
    assert means(mf.padding_mask([[5, 0, 7, 0]])) == [2.5] * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_decoding_agrees_with_prefill(dtype, device):
    rng, shape = np.random.default_rng(0), (2, 4, 140, 140)
    problem = sized_problem(rng, dtype, shape, kv_heads=2, expression=call("window", 100))
    q, k, v = (x.to(device) for x in (problem.q, problem.k, problem.v))
    steps = [
        mf.attention(q[:, :, t - 1 : t], k[:, :, :t], v[:, :, :t], problem.mask)
        for t in range(1, 141)
    ]
    Judge(problem, device).check({"out": torch.cat(steps, dim=2).cpu()})
