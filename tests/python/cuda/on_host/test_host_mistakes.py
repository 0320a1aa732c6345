"""The stand-in is of use only if kernels with a mistake fail on it."""

from functools import cache

import numpy as np
import pytest
import torch

from on_host import StandIn
from problems import assert_same_bits, sized_problem
from random_masks import call

# What is changed or left out, and at which barrier. A ring's mbarriers alternate filled, drained.
MISTAKES = {
    "forward": {
        "a swizzle of half the width": ("swizzle", -1),
        "no wait for keys to arrive": ("mbarrier.try_wait", 6),
        "no wait for keys to be used": ("mbarrier.try_wait", 7),
        "no wait for values to arrive": ("mbarrier.try_wait", 10),
        "no wait for values to be used": ("mbarrier.try_wait", 11),
        "no wait for the last product": ("wgmma.wait_group", 0),
        "no wait for the product before it": ("wgmma.wait_group", 1),
        "no wait for a store to read": ("cp.async.bulk.wait_group.read", -1),
        "no wait for a store to write": ("cp.async.bulk.wait_group", -1),
        "no fence before the async proxy reads": ("fence.proxy.async", -1),
        "no barrier within a warp": ("bar.warp.sync", -1),
    },
    "backward": {
        "a swizzle of half the width": ("swizzle", -1),
        "no wait for queries to be used": ("mbarrier.try_wait", 3),
        "no wait for the product before the last": ("wgmma.wait_group", 1),
        "no barrier between the consumers": ("bar.sync", 9),
    },
}


@cache
def problem_and_results():
    """The NaN makes forward run a block twice, and mend its stored output."""
    rng, shape = np.random.default_rng(0), (1, 1, 400, 400)
    problem = sized_problem(rng, torch.bfloat16, shape, head_size=128, expression=call("causal"))
    problem.v[..., -1, 0] = torch.nan
    return problem, StandIn("sm90").run(problem)


def assert_same_in_a_few_orders(gpu):
    problem, expected = problem_and_results()
    for _ in range(4):
        for name, value in gpu.run(problem).items():
            assert_same_bits(value, expected[name], name)


def test_without_a_mistake():
    assert_same_in_a_few_orders(StandIn("sm90"))


@pytest.mark.parametrize(("step", "name"), [(s, name) for s in MISTAKES for name in MISTAKES[s]])
def test_a_mistake_is_caught(step, name):
    gpu = StandIn("sm90")
    gpu.mistakes = {step: MISTAKES[step][name]}
    with pytest.raises((AssertionError, RuntimeError), match=rf"differ|{step}_kernel: "):
        assert_same_in_a_few_orders(gpu)


def test_a_deadlock_is_a_failure_and_not_a_hang():
    gpu = StandIn("sm90")
    gpu.mistakes = {"forward": ("bar.sync", 9)}
    with pytest.raises(RuntimeError, match=r"deadlock: .* is at bar\.sync"):
        assert_same_in_a_few_orders(gpu)
