"""The Hopper kernels that are on trial: more head sizes, a bias, and tiles that start at edges."""

import pytest

import maskfuse as mf
import test_guarantee_hidden as hidden
from cuda_problems import TRIALS, trial_problem
from on_host import StandIn, native
from oracle import Judge


@pytest.fixture
def family():
    return "sm90-trial"


@pytest.fixture(params=TRIALS)
def case(request):
    return trial_problem(request.param)


def test_results(case, gpu):
    assert gpu.explain(case, native(case.mask))[0] == "cuda-sm90-trial"
    Judge(case).check(gpu.run(case, backward=case.q.shape[3] == 96))


def test_a_nan_reaches_just_the_rows_that_see_it(case, device):
    hidden.test_a_nan_reaches_just_the_rows_that_see_it(case, "v", device)


def test_a_call_takes_them_only_on_request():
    problem = trial_problem("96")
    mask = native(mf.causal() & mf.documents(lengths=[34, 256]))
    assert StandIn("sm90-trial").explain(problem, mask)[::2] == ("cuda-sm90-trial", 4 * 128**2)
    default = StandIn("sm90")
    default.request = ""
    assert default.explain(problem, mask)[::2] == ("cuda-sm90", 6 * 128**2)
