"""The guarantee tests, on small seeded problems. Each takes other seeds, to see more in all."""

import pytest

import test_guarantee_hidden as hidden
import test_guarantee_repeatable as repeatable
from cuda_problems import small_problem, tensor_core_problem
from oracle import Judge
from problems import assert_same_bits


@pytest.fixture
def case(family, seed):
    return (tensor_core_problem if family == "sm90" else small_problem)(seed)


def on_seeds(first, end):
    return pytest.mark.parametrize("seed", range(first, end))


@on_seeds(0, 24)
def test_results_and_gradients(case, gpu, seed):
    gpu.deterministic = seed % 2 == 0
    gpu.multiprocessors = 1 + seed % 5
    Judge(case).check(gpu.run(case))


@on_seeds(0, 4)
def test_weights(case, gpu):
    weights = gpu.weights(case)
    assert not weights[~case.visible].any()
    Judge(case).check({"weights": weights})


@on_seeds(3, 9)
def test_a_row_ignores_what_only_other_rows_see(case, device):
    hidden.test_a_row_ignores_what_only_other_rows_see(case, device)


@on_seeds(9, 18)
def test_gradients_ignore_unseen_keys_and_empty_rows(case, device):
    hidden.test_gradients_ignore_unseen_keys_and_empty_rows(case, device)


@on_seeds(18, 21)
@pytest.mark.parametrize("name", ["k", "v"])
def test_a_nan_reaches_just_the_rows_that_see_it(case, name, device):
    hidden.test_a_nan_reaches_just_the_rows_that_see_it(case, name, device)


@on_seeds(21, 24)
def test_a_sample_alone_and_in_its_batch(case, device):
    repeatable.test_a_sample_alone_and_in_its_batch(case, device)


@on_seeds(0, 3)
def test_any_order_of_warps_on_any_number_of_multiprocessors(case, gpu):
    first = gpu.run(case)
    gpu.multiprocessors = 7
    for name, value in gpu.run(case).items():
        assert_same_bits(value, first[name], name)
