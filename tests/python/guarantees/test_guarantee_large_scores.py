"""Backward uses the weights that forward used, at any size of score, bias or sink."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import maskfuse as mf
from oracle import Judge
from problems import DTYPES, sized_problem
from random_masks import call, pick

LOWEST = torch.finfo(torch.float32).min


def with_telltale_values(problem):
    """With one-hot values and output gradients, `out` is forward's weights and `d_v` backward's."""
    batch, heads, q_len, k_len = problem.shape
    v = torch.eye(k_len).expand(batch, heads, -1, -1)
    d_out = torch.eye(q_len, k_len).expand(batch, heads, -1, -1)
    return replace(problem, v=v.to(problem.q), d_out=d_out.to(problem.q))


def large_problem(q_len, turn):
    """Scores that are large through q and k, or cancel to small ones, or carry a large option."""
    rng = np.random.default_rng([q_len, turn])
    dtype = DTYPES[pick(rng, 0, 0, 1, 2, 3)]
    shape = (2, 2, q_len, pick(rng, 64, 150))
    expression = pick(rng, None, call("causal"), call("window", 40))
    problem = sized_problem(rng, dtype, shape, head_size=pick(rng, 24, 64), expression=expression)
    gain = pick(rng, 5, 30, 1e3, 1e4)
    q, k = gain * problem.q, gain * problem.k
    scores = (q.double() @ k.double().mT * q.shape[3] ** -0.5).float()
    fill = pick(rng, -1e4, -1e9, LOWEST, 1e9)
    large_options = [
        {"bias": torch.tensor([fill])},
        {"bias": fill * torch.from_numpy(rng.random((q_len, 1)) < 0.5)},
        {"bias": torch.tensor([fill]), "sinks": torch.full((2,), fill)},
        {"alibi": torch.tensor([-1e6, -3.0]), "bias": torch.tensor([fill])},
        {"sinks": torch.tensor([1e9, 40.0])},
    ]
    large_inputs = [{}, {"bias": -scores}, {"softcap": 1e5}, {"dropout": 0.3, "seed": turn}]
    if turn % 2:
        return replace(problem, options=pick(rng, *large_options))
    return replace(problem, q=q, k=k, options=pick(rng, *large_inputs))


@pytest.mark.parametrize("q_len", [*range(1, 21), 64])
def test_all_passes_have_the_same_weights(q_len, device):
    for turn in range(6):
        problem = with_telltale_values(large_problem(q_len, turn))
        results = problem.run(device)
        forward, backward = results["out"], results["d_v"].mT[:, :, :q_len]
        options = {n: x.to(device) if torch.is_tensor(x) else x for n, x in problem.options.items()}
        q, k = problem.q.to(device), problem.k.to(device)
        weights = mf.attention_weights(q, k, problem.mask, **options).cpu()
        bound = 2 * max(torch.finfo(q.dtype).eps, 4e-15 if q.itemsize == 8 else 2e-6)
        for other in backward, weights:
            torch.testing.assert_close(
                other, forward, atol=bound, rtol=0, msg=f"{problem}\n".__add__
            )


@pytest.mark.parametrize("q_len", range(1, 21))
def test_large_exact_scores_against_the_oracle(q_len, device):
    """These scores are exact in float32, so only the kernel's own arithmetic can blur them."""
    rng = np.random.default_rng(q_len)
    problem = sized_problem(
        rng, DTYPES[q_len % 7 % 4], (1, 2, q_len, 150), expression=call("causal")
    )
    q, k = ((4 * x).round() / 4 for x in (problem.q, problem.k))
    shift = pick(rng, -(2**15), 2**6, 2**15)
    if q_len % 2:
        q[..., 0], k[..., 0] = shift / 32, 256
    options = {"sinks": torch.full((2,), shift + 1.0)} if rng.random() < 0.5 else {}
    options |= {} if q_len % 2 else {"bias": torch.full((150,), float(shift))}
    problem = replace(problem, q=q, k=k, options=options)
    Judge(problem, device).check(problem.run(device))


@pytest.mark.parametrize("fill", [-1e4, -1e9, LOWEST, 1e30])
@pytest.mark.parametrize("q_len", [1, 13, 70])
def test_a_bias_on_every_key_changes_no_gradient(q_len, fill, device):
    """As in a left pad's row. Its log-sum-exp is too large to hold the logarithm of 64."""
    problem = sized_problem(np.random.default_rng(0), torch.float32, (1, 2, q_len, 64))
    problem = replace(problem, q=torch.zeros_like(problem.q))
    plain, shifted = (
        replace(problem, options={"bias": torch.full((64,), x), "sinks": torch.full((2,), x)})
        for x in (0.0, fill)
    )
    expected, got = plain.run(device), shifted.run(device)
    del expected["lse"], got["lse"]
    torch.testing.assert_close(got, expected)
