"""Against float64, the error is at most twice PyTorch's plus rounding, at any score magnitude."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import maskfuse as mf
from oracle import Judge
from problems import DTYPES, sized_problem
from random_masks import call

PREFILL, DECODE = (2, 2, 150, 150), (2, 4, 1, 1500)


@pytest.fixture(scope="module")
def judge_on(problem):
    return cache(lambda device: Judge(problem, device))


def test_results_and_gradients(problem, judge_on, device):
    judge_on(device).check(problem.run(device))


def test_weights(problem, judge_on, device):
    options = {n: x.to(device) if torch.is_tensor(x) else x for n, x in problem.options.items()}
    q, k = problem.q.to(device), problem.k.to(device)
    weights = mf.attention_weights(q, k, problem.mask, **options).cpu()
    assert weights.dtype == problem.q.dtype
    assert not weights[~problem.visible].any()
    judge_on(device).check({"weights": weights})


def causal_problem(dtype, shape, **fields):
    return sized_problem(
        np.random.default_rng(0), dtype, shape, expression=call("causal"), **fields
    )


@pytest.mark.parametrize("size", [1, 3, 8, 15, 17, 31, 33, 48, 63, 65, 127, 256, 513, 576, 1024])
@pytest.mark.parametrize("shape", [(1, 2, 70, 70), (1, 2, 1, 300)], ids=["prefill", "decode"])
def test_head_sizes(shape, size, device):
    problem = causal_problem(DTYPES[size % 7 % 4], shape, head_size=size, value_size=1025 - size)
    Judge(problem, device).check(problem.run(device))


@pytest.mark.parametrize("layout", ["contiguous", "heads-inner"])
@pytest.mark.parametrize("queries", [1, 3, 6, 7, 12])
def test_few_queries_on_any_number_of_keys(queries, layout, device):
    """They read keys in several strands, whose last is padded. No NaN may linger there."""
    for keys in [*range(12, 70, 5), 1, 2, 3, 511, 512, 513]:
        rng, shape = np.random.default_rng(keys), (2, 4, queries, keys)
        problem = sized_problem(rng, torch.float32, shape, head_size=32, layouts=(layout,) * 4)
        spoilt = torch.full((*shape[:2], 600, 32), torch.nan, device=device)
        mf.attention(problem.q.to(device), spoilt, spoilt)
        Judge(problem, device).check(problem.run(device, backward=False))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shift", [-(2**15), 2**9, 2**15])
@pytest.mark.parametrize("shape", [PREFILL, DECODE], ids=["prefill", "decode"])
def test_large_scores_that_lie_close_together(shape, shift, dtype, device):
    """These scores are exact in float32, so only the kernel's own arithmetic can blur them."""
    problem = causal_problem(dtype, shape)
    q, k = ((4 * x).round() / 4 for x in (problem.q, problem.k))
    q[..., 0], k[..., 0] = shift / 32, 256
    problem = replace(problem, q=q, k=k)
    Judge(problem, device).check(problem.run(device))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("gain", [1e-3, 4, 12, 1000])
def test_scores_that_lie_far_apart(gain, dtype, device):
    problem = causal_problem(dtype, (2, 4, 150, 150))
    problem = replace(problem, q=gain * problem.q, k=gain * problem.k)
    Judge(problem, device).check(problem.run(device))


@pytest.mark.parametrize("size", [256, 512, 1024])
def test_large_scores_from_long_dot_products(size, device):
    """Summed in one run, these lose several times what PyTorch's blocked sums do."""
    problem = causal_problem(torch.float32, (2, 4, 150, 150), head_size=size, value_size=16)
    problem = replace(problem, q=30 * problem.q)
    Judge(problem, device).check(problem.run(device))


@pytest.mark.parametrize("size", [16, 64, 512])
@pytest.mark.parametrize("shape", [(1, 4, 1, 500), (1, 4, 4, 1000), (1, 4, 100, 500)], ids=str)
def test_equal_weights_on_equal_values(shape, size, device):
    """Every addition rounds the same way, so a long sum in one run drifts."""
    problem = causal_problem(torch.float32, shape, head_size=size, value_size=size)
    v = problem.v[:, :, :1].expand_as(problem.v).contiguous()
    problem = replace(problem, q=torch.zeros_like(problem.q), v=v)
    Judge(problem, device).check(problem.run(device, backward=False))


@pytest.mark.parametrize("shape", [PREFILL, DECODE], ids=["prefill", "decode"])
@pytest.mark.parametrize("score", [-3e38, -1e30, 1e30, 3e38])
def test_scores_near_the_largest_float(score, shape, device):
    problem = causal_problem(torch.float32, shape, head_size=1, value_size=8)
    problem = replace(problem, q=torch.full_like(problem.q, score), k=torch.ones_like(problem.k))
    Judge(problem, device).check(problem.run(device, backward=False))


@pytest.mark.parametrize("fill", [-1e4, -1e9, torch.finfo(torch.float32).min])
def test_a_finite_bias_never_hides(fill, device):
    problem = causal_problem(torch.float32, PREFILL, options={"bias": torch.tensor([fill])})
    problem = replace(problem, q=torch.zeros_like(problem.q))
    Judge(problem, device).check(problem.run(device, backward=False))


def test_the_judge_refuses_one_leaked_key():
    problem = causal_problem(torch.bfloat16, PREFILL)
    judge = Judge(problem)
    for name, value in replace(problem, expression=call("window", 150, 1)).run("cpu").items():
        with pytest.raises(AssertionError, match="over the bound"):
            judge.check({name: value})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_precision_number_is_read_exactly_and_rounded_to_even(dtype, device):
    """Each output is the mean of two neighbouring numbers, so it lies on a tie."""
    numbers = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    v = torch.stack([numbers, numbers.roll(-1)]).reshape(2, -1, 1, 64).permute(1, 2, 0, 3)
    v = v.masked_fill((v.float().abs() < 1e-30) | (v.float().abs() > 1e30), 0).to(device)
    zeros = torch.zeros_like(v)
    means = mf.attention(zeros[:, :, :1], zeros, v)
    expected = v.double().mean(2, keepdim=True).to(dtype)
    torch.testing.assert_close(means, expected, rtol=0, atol=0, equal_nan=True)
