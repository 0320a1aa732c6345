"""The Hopper kernels that are on trial: more head sizes, a bias, and tiles that start at edges."""

import numpy as np
import pytest
import torch

import maskfuse as mf
import test_guarantee_hidden as hidden
from on_host import StandIn, native
from oracle import Judge
from problems import sized_problem
from random_masks import call

PACKED = call("&", call("causal"), call("documents", lengths=[21, 150, 0, 70, 33]))
OPTIONS = {"alibi": torch.tensor([0.1]), "softcap": 5.0, "dropout": 0.25, "seed": 3}
SHAPE = (1, 1, 290, 290)


def bias(dtype):
    """Has scattered −inf, a row of nothing else, and a row of the least finite number."""
    values = torch.randn(SHAPE[2:], generator=torch.Generator().manual_seed(0)).to(dtype)
    values[values < -1] = values[3] = -torch.inf
    values[40] = torch.finfo(dtype).min
    return values


CASES = {
    "64 at edges": (64, 24, PACKED, OPTIONS),
    "96": (96, 96, PACKED, {"sinks": torch.ones(1)}),
    "128 in a window": (128, 128, call("window", 70, 9), {}),
    "128 with a bias": (104, 128, None, {"bias": bias(torch.bfloat16)}),
    "64 with a float32 bias": (40, 64, call("causal"), OPTIONS | {"bias": bias(torch.float32)}),
    "192 with 128": (192, 128, PACKED, {}),
    "256": (256, 256, call("&", call("window", 99), call("padding", [150], queries=True)), {}),
    "200 on the grid": (8, 200, call("window", 30, dilation=5), {}),
}


@pytest.fixture
def family():
    return "sm90-trial"


@pytest.fixture(params=CASES)
def case(request):
    head_size, value_size, expression, options = CASES[request.param]
    return sized_problem(
        np.random.default_rng(0),
        torch.bfloat16,
        SHAPE,
        head_size=head_size,
        value_size=value_size,
        expression=expression,
        options=options,
    )


def test_results(case, gpu):
    assert gpu.explain(case, native(case.mask))[0] == "cuda-sm90-trial"
    Judge(case).check(gpu.run(case, backward=case.q.shape[3] == 96))


def test_a_nan_reaches_just_the_rows_that_see_it(case, device):
    hidden.test_a_nan_reaches_just_the_rows_that_see_it(case, "v", device)


def test_a_call_takes_them_only_on_request():
    problem = sized_problem(np.random.default_rng(0), torch.bfloat16, SHAPE, head_size=96)
    mask = native(mf.causal() & mf.documents(lengths=[34, 256]))
    assert StandIn("sm90-trial").explain(problem, mask)[::2] == ("cuda-sm90-trial", 4 * 128**2)
    default = StandIn("sm90")
    default.request = ""
    assert default.explain(problem, mask)[::2] == ("cuda-sm90", 6 * 128**2)
