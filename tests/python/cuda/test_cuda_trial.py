"""The Hopper kernels that are on trial. Most have the backward pass of another family."""

import pytest
import torch

import maskfuse as mf
import test_guarantee_hidden as hidden
from cuda_problems import TRIALS, trial_problem
from on_gpu import needs_gpu
from oracle import Judge

pytestmark = needs_gpu


@pytest.fixture(params=TRIALS)
def case(request, monkeypatch):
    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs a Hopper GPU")
    monkeypatch.setenv("MASKFUSE_CUDA_KERNEL", "cuda-sm90-trial")
    problem = trial_problem(request.param)
    options = {n: x.cuda() if torch.is_tensor(x) else x for n, x in problem.options.items()}
    inputs = (x.cuda() for x in (problem.q, problem.k, problem.v))
    assert mf.explain(*inputs, problem.mask, **options).kernel == "cuda-sm90-trial"
    return problem


def test_accuracy(case):
    Judge(case, "cuda").check(case.run("cuda"))


def test_a_row_ignores_what_only_other_rows_see(case):
    hidden.test_a_row_ignores_what_only_other_rows_see(case, "cuda")
