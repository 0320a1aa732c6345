"""Attention over disjoint sets of keys, merged, is attention over all of them."""

import numpy as np
import pytest
import torch

import maskfuse as mf
from oracle import Judge
from problems import DTYPES, sized_problem
from random_masks import call


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("options", [{}, {"sinks": torch.tensor([0.5, 3.0])}], ids=["", "sinks"])
def test_parts_merge_into_the_whole(options, dtype, device):
    """The first row is empty in every part, and the next few are empty in some."""
    rng, expression = np.random.default_rng(0), call("causal", strict=True)
    problem = sized_problem(rng, dtype, (2, 2, 90, 90), expression=expression, options=options)
    q, k, v = (x.to(device) for x in (problem.q, problem.k, problem.v))
    owner = rng.integers(3, size=(2, 90))
    sinks = [options["sinks"].to(device) if options else None, None, None]
    parts = [
        mf.attention(
            q, k, v, problem.mask & mf.padding(keep=owner == n), sinks=sinks[n], return_lse=True
        )
        for n in range(3)
    ]
    out, lse = mf.merge(*zip(*parts, strict=True))
    Judge(problem, device).check({"out": out.cpu(), "lse": lse.cpu()})


def test_parts_far_apart_do_not_overflow():
    outs = [np.full((1, 1, 1, 1), value, np.float32) for value in (1, 2, 4)]
    lses = [np.full((1, 1, 1), value, np.float32) for value in (-1e30, 1e30, -np.inf)]
    out, lse = mf.merge(outs, lses)
    assert (out.item(), lse.item()) == (2, lses[1].item())


def test_mismatched_parts_are_refused():
    out, lse = np.zeros((1, 1, 2, 3)), np.zeros((1, 1, 2))
    with pytest.raises(ValueError, match="merge: got 2 outs and 1 lses"):
        mf.merge([out, out], [lse])
    with pytest.raises(ValueError, match=r"merge: .*\[1, 1, 1, 3\].*\[1, 1, 2, 3\]"):
        mf.merge([out, out[:, :, :1]], [lse, lse])
