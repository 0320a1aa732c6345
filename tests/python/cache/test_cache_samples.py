"""Each sample of a ragged cache gets what it would get alone, from the tuned kernel."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import maskfuse as mf
from oracle import Judge
from problems import DTYPES, sized_problem
from random_masks import call

TUNED = pytest.mark.parametrize("dtype", DTYPES[:3], ids=str)


def cache_of(problem, lengths, device):
    """What lies past a sample's length is NaN."""
    padded = torch.arange(problem.k.shape[2])[:, None] >= torch.tensor(lengths).view(-1, 1, 1, 1)
    cache = mf.KVCache()
    cache.append(
        *(x.masked_fill(padded, torch.nan).to(device) for x in (problem.k, problem.v)), lengths
    )
    return cache


def alone(problem, b, length):
    own = problem.sample(b)
    return replace(own, k=own.k[:, :, :length], v=own.v[:, :, :length])


def ragged_problem(dtype, queries, lengths, expression):
    shape = (len(lengths), 4, queries, max(lengths))
    rng = np.random.default_rng(0)
    return sized_problem(rng, dtype, shape, kv_heads=2, head_size=32, expression=expression)


RULES = {
    "causal": lambda: call("causal"),
    "window": lambda: call("window", 40),
    "left padding": lambda: call("padding", [30], side="left"),
}


@TUNED
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_ragged_cache_is_accurate_on_the_tuned_kernel(rule, queries, dtype, device):
    lengths = [300, 47, 129]
    problem = ragged_problem(dtype, queries, lengths, rule())
    cache, q = cache_of(problem, lengths, device), problem.q.to(device)
    kernel = mf.explain(q, cache.keys, cache.values, mf.padding(lengths).at(0)).kernel
    assert kernel.startswith(device)
    out = cache.attend(q, problem.mask, causal=False).cpu()
    for b, length in enumerate(lengths):
        Judge(alone(problem, b, length), device).check({"out": out[[b]]})


def means(cache, queries, mask):
    q = np.zeros((len(cache.lengths), 1, queries, 1), np.float32)
    return cache.attend(q, mask)[:, 0, :, 0]


def append(cache, values, lengths, side="right"):
    v = np.array(values, np.float32)[:, None, :, None]
    cache.append(np.zeros_like(v), v, lengths, side=side)


def test_left_padding_counts_from_the_samples_own_length():
    cache = mf.KVCache()
    append(cache, [[1, 2, 4, 0, 0, 0], [1, 2, 4, 8, 16, 32]], [3, 6])
    assert means(cache, 1, mf.padding([2], side="left")).tolist() == [[3], [24]]


@pytest.mark.parametrize(
    ("side", "drafts", "parents", "rows", "expected"),
    [
        ("right", [16, 32, np.nan], [-1, -1, 0], slice(0, 2), [12, 20]),
        ("right", [16, 30, np.nan], [-1, 0, 0], slice(0, 2), [12, 18]),
        ("left", [np.nan, 16, 32], [-1, -1, -1], slice(1, 3), [12, 20]),
        ("left", [np.nan, 16, 32], [-1, 0, 0], slice(1, 3), [12, 20]),
        ("left", [np.nan, 16, 30], [-1, 0, 1], slice(1, 3), [12, 18]),
    ],
)
def test_parents_count_in_the_rows_of_a_ragged_append(side, drafts, parents, rows, expected):
    cache = mf.KVCache()
    append(cache, [[1, 2], [8, np.nan]], [2, 1])
    append(cache, [[3, 6, 9], drafts], [3, 2], side)
    got = means(cache, 3, mf.tree(parents))
    np.testing.assert_allclose(got[1, rows], expected, rtol=1e-6)
    assert got[0, 0] == pytest.approx(2)
