"""The portable tensor-core family under the tests of the other families, and of the guarantees."""

import pytest
import test_host_accuracy as large
import test_host_arrays as arrays
import test_host_guarantees as guarantees
import test_host_layouts as layouts
import torch
from test_host_guarantees import on_seeds

import test_guarantee_accuracy as accuracy
import test_guarantee_hidden as hidden
from cuda_problems import portable_problem

HALF, FLOAT = torch.bfloat16, torch.float32


@pytest.fixture
def family():
    return "sm80"


@pytest.fixture
def case(seed, gpu):
    gpu.capability = 80 if seed % 4 else 86
    return portable_problem(seed)


@on_seeds(0, 27)
def test_results_and_gradients(case, gpu, seed):
    guarantees.test_results_and_gradients(case, gpu, seed)


@on_seeds(27, 36)
def test_a_row_ignores_what_only_other_rows_see(case, device):
    hidden.test_a_row_ignores_what_only_other_rows_see(case, device)


@on_seeds(36, 45)
def test_gradients_ignore_unseen_keys_and_empty_rows(case, device):
    hidden.test_gradients_ignore_unseen_keys_and_empty_rows(case, device)


@on_seeds(45, 54)
@pytest.mark.parametrize("name", ["k", "v"])
def test_a_nan_reaches_just_the_rows_that_see_it(case, name, device):
    hidden.test_a_nan_reaches_just_the_rows_that_see_it(case, name, device)


@on_seeds(54, 57)
def test_the_same_bits_alone_and_in_any_order(case, gpu, device):
    guarantees.test_a_sample_alone_and_in_its_batch(case, device)
    guarantees.test_any_order_of_warps_on_any_number_of_multiprocessors(case, gpu)


@pytest.mark.parametrize(("q_len", "dtype"), [(2, FLOAT), (2, HALF)], ids=str)
def test_the_bias_of_a_hidden_pair_is_ignored(q_len, dtype, device):
    hidden.test_the_bias_of_a_hidden_pair_is_ignored(q_len, dtype, device)


@pytest.mark.parametrize("dtype", [torch.float16, FLOAT], ids=str)
@pytest.mark.parametrize(
    ("score", "q_len"), [(300, 1), (-1e4, 12), (1e6, 40), (-1e8, 1), (1e8, 40)]
)
def test_backward_has_forwards_weights(score, q_len, dtype, gpu):
    large.test_scores_that_are_large_and_close(score, q_len, dtype, 32, gpu)


@pytest.mark.parametrize("dtype", [HALF, FLOAT], ids=str)
def test_options_that_make_scores_large(dtype, gpu):
    options = {"alibi": torch.tensor([0.01]), "softcap": 3.0, "dropout": 0.2, "seed": 1}
    large.test_scores_that_alibi_makes_large(options, dtype, 16, gpu)
    large.test_a_bias_over_a_whole_row(torch.finfo(FLOAT).min, dtype, gpu)
    large.test_a_sink_as_large_as_the_scores(2, dtype, 16, gpu)
    large.test_a_row_that_its_bias_empties_gives_the_sink_no_nan(dtype, gpu)


@pytest.mark.parametrize("shape", [(1, 1, 17, 4000), (1, 1, 1, 20_000)], ids=str)
def test_long_sums_of_float32(shape, gpu):
    large.test_equal_weights_on_equal_values(shape, gpu)


@pytest.mark.parametrize("score", [-3e38, 3e38])
def test_scores_near_the_largest_float(score, device):
    accuracy.test_scores_near_the_largest_float(score, (1, 1, 20, 70), device)


@pytest.mark.parametrize(("page", "q_len"), [(None, 2), (16, 2), (96, 40)])
def test_keys_give_the_same_bits_wherever_they_lie(page, q_len, gpu):
    layouts.test_keys_give_the_same_bits_wherever_they_lie(page, q_len, gpu)


def test_a_sample_has_the_same_bits_beside_a_longer_one(gpu):
    layouts.test_a_sample_has_the_same_bits_beside_a_longer_one([700, 17_000], gpu)


@pytest.mark.parametrize("name", ["drafts", "a shard", "any keys, decoding", "packed queries"])
def test_alibi_and_dropout_go_by_places(name, gpu):
    layouts.test_alibi_and_dropout_go_by_places(name, gpu)


@pytest.mark.parametrize("name", ["heads", "keys only"])
def test_a_scanned_array_acts_as_it_does_on_the_host(name, gpu):
    arrays.test_a_scanned_array_acts_as_it_does_on_the_host(name, gpu)


@pytest.mark.parametrize(("q_len", "computed"), [(256, 2 * 6 * 128 * 64), (1, 16 * 256)])
def test_explain_counts_the_tiles(q_len, computed, family, gpu):
    arrays.test_explain_counts_the_tiles(q_len, computed, family, gpu)
