"""Long sums, wide heads, and scores so large that a float32 log-sum-exp loses the row's total."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import test_guarantee_accuracy as accuracy
from oracle import Judge
from problems import assert_same_bits, sized_problem
from random_masks import call

plain_only = pytest.mark.parametrize("family", ["plain"])
each_kernel = pytest.mark.parametrize(
    ("family", "dtype", "size"),
    [("sm90", torch.bfloat16, 64), ("sm90", torch.float16, 128), ("plain", torch.float32, 64)],
    ids=["sm90-64", "sm90-128", "plain"],
)


def problem_of(dtype, shape, **fields):
    return sized_problem(np.random.default_rng(0), dtype, shape, **fields)


@plain_only
@pytest.mark.parametrize("shape", [(1, 4, 4, 1000), (1, 1, 1, 20_000)], ids=str)
def test_equal_weights_on_equal_values(shape, gpu):
    """Every addition rounds the same way. The bound leaves out the peer's error."""
    problem = problem_of(torch.float32, shape, head_size=1)
    v = torch.randn(*shape[:2], 1, 64, generator=torch.Generator().manual_seed(0))
    problem = replace(problem, q=0 * problem.q, v=v.repeat(1, 1, shape[3], 1))
    problem = replace(problem, d_out=torch.zeros(*shape[:3], 64))
    errors = gpu.run(problem, backward=False)["out"] - v
    assert errors.abs().max() <= 4 * torch.finfo().eps * v.abs().max()


@plain_only
def test_large_scores_from_long_dot_products(device):
    accuracy.test_large_scores_from_long_dot_products(512, device)


@plain_only
@pytest.mark.parametrize(("size", "value_size"), [(576, 512), (1024, 3), (5, 1024)])
def test_wide_heads(size, value_size, gpu):
    problem = problem_of(torch.bfloat16, (1, 2, 3, 70), head_size=size, value_size=value_size)
    Judge(problem).check(gpu.run(problem))


def assert_backward_has_forwards_weights(gpu, problem):
    """With one-hot values forward gives its weights, and with one-hot d out backward gives its."""
    q_len, k_len, size = *problem.shape[2:], problem.v.shape[3]
    keys, rows = (np.linspace(0, n - 1, min(n, size)).astype(int) for n in (k_len, q_len))
    v, d_out = torch.zeros_like(problem.v), torch.zeros_like(problem.d_out)
    v[:, :, keys, range(len(keys))] = d_out[:, :, rows, range(len(rows))] = 1
    results = gpu.run(replace(problem, v=v, d_out=d_out))
    forward = results["out"][:, :, rows, : len(keys)].double()
    backward = results["d_v"][:, :, keys, : len(rows)].mT.double()
    assert forward.max() > 1 / k_len / 4
    eps, tiny = (getattr(torch.finfo(v.dtype), name) for name in ("eps", "smallest_normal"))
    torch.testing.assert_close(
        backward, forward, rtol=eps * (2 if v.itemsize == 2 else 32), atol=tiny
    )
    assert all(x.isfinite().all() for name, x in results.items() if name != "lse")


@each_kernel
@pytest.mark.parametrize("q_len", [1, 12, 150])
@pytest.mark.parametrize("score", [300, -1e4, 1e6, -1e8, 1e8])
def test_scores_that_are_large_and_close(score, q_len, dtype, size, gpu):
    """Some rows of a tile stay small, and what rounding leaves of the others differs by key."""
    problem = problem_of(dtype, (1, 1, q_len, 150), head_size=size, expression=call("causal"))
    root = (abs(score) * size**0.5) ** 0.5
    problem.q[..., ::3, 0], problem.k[..., 0] = np.sign(score) * root, root
    problem.q[..., 1::3, 0] = problem.q[..., 2::3, 0] = 0
    assert_backward_has_forwards_weights(gpu, problem)


@each_kernel
@pytest.mark.parametrize(
    "options",
    [
        {"alibi": torch.tensor([0.3])},
        {"alibi": torch.tensor([0.01]), "softcap": 3.0, "dropout": 0.2, "seed": 1},
    ],
    ids=["alibi", "all"],
)
def test_scores_that_alibi_makes_large(options, dtype, size, gpu):
    expression = call("at", call("causal"), 50_000_000)
    problem = problem_of(dtype, (1, 1, 70, 300), head_size=size, expression=expression)
    assert_backward_has_forwards_weights(gpu, replace(problem, options=options))


@each_kernel
def test_backward_on_some_keys_keeps_the_log_sum_exp_of_all(dtype, size, gpu):
    problem = problem_of(dtype, (1, 1, 20, 100), head_size=size)
    problem.q[..., 0] = problem.k[..., 0] = (300 * size**0.5) ** 0.5
    whole = gpu.run(problem)
    half = replace(problem, k=problem.k[:, :, :50], v=problem.v[:, :, :50])
    d_v = gpu.run(half, upstream={name: whole[name] for name in ("out", "lse")})["d_v"]
    torch.testing.assert_close(d_v, whole["d_v"][:, :, :50], rtol=0.02, atol=0.01)


@plain_only
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("fill", [-1e4, -1e9, torch.finfo(torch.float32).min])
def test_a_bias_over_a_whole_row(fill, dtype, gpu):
    problem = problem_of(dtype, (1, 1, 2, 64), options={"bias": torch.tensor([[fill], [0]])})
    assert_backward_has_forwards_weights(gpu, problem)
    d_v = gpu.run(replace(problem, d_out=torch.ones_like(problem.d_out)))["d_v"]
    assert d_v[..., 0].double().sum() == pytest.approx(2, rel=max(torch.finfo(dtype).eps, 1e-6))


@each_kernel
@pytest.mark.parametrize("q_len", [2, 70])
def test_a_sink_as_large_as_the_scores(q_len, dtype, size, gpu):
    """Seven keys and the sink have equal shares, so d sink is minus an eighth of each baseline."""
    options = {"scale": 1.0, "sinks": torch.tensor([2.0**26])}
    problem = problem_of(dtype, (1, 1, q_len, 7), head_size=size, options=options)
    q, k = torch.zeros_like(problem.q), torch.zeros_like(problem.k)
    q[..., 0] = k[..., 0] = 2**13
    ones = {name: torch.ones_like(getattr(problem, name)) for name in ("v", "d_out")}
    results = gpu.run(replace(problem, q=q, k=k, **ones))
    assert (results["out"] == 7 / 8).all()
    assert results["d_sinks"].item() == pytest.approx(-q_len * size * 7 / 64)
    assert (results["d_v"] == q_len / 8).all()


@plain_only
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16], ids=str)
def test_a_row_that_its_bias_empties_gives_the_sink_no_nan(dtype, gpu):
    options = {"bias": torch.tensor([[0], [-torch.inf], [1]]), "sinks": torch.ones(1)}
    problem = problem_of(dtype, (1, 1, 3, 5), options=options)
    clean = gpu.run(problem)
    problem.q[..., 1, :] = problem.d_out[..., 1, :] = torch.nan
    for name, value in gpu.run(problem).items():
        assert_same_bits(value, clean[name], name)
