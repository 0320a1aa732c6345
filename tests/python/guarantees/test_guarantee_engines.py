"""The guarantees on models of AMX and AVX512-BF16, and on the reference kernel."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import test_guarantee_accuracy as accuracy
import test_guarantee_hidden as hidden
import test_guarantee_large_scores as large
import test_guarantee_repeatable as repeatable
import test_guarantee_scattered as scattered
from isolated import run_isolated
from maskfuse import _native
from oracle import Judge
from problems import random_problem, sized_problem

MODELS = ["AVX3_BF16_MODEL", "AMX_MODEL"]


needs_avx2 = pytest.mark.skipif(
    "AVX2" not in _native.simd_targets(), reason="the models are written in AVX2"
)


@pytest.fixture(params=MODELS)
def engine(request, use_target):
    use_target(request.param)


def in_bfloat16(problem):
    return replace(problem, **{x: getattr(problem, x).bfloat16() for x in ("q", "k", "v", "d_out")})


@cache
def judge_of(seed):
    return Judge(in_bfloat16(random_problem(seed)))


# Seeds that give float32 and bfloat16, but not decoding, which mostly needs no engine.
SEEDS = [seed for seed in range(100, 135) if seed % 5 != 1 and seed % 7 not in (1, 6)]


@needs_avx2
@pytest.mark.usefixtures("engine")
class TestEngines:
    @pytest.mark.parametrize("seed", SEEDS)
    def test_results_gradients_and_weights(self, seed):
        judge = judge_of(seed)
        accuracy.test_results_and_gradients(judge.problem, lambda _: judge, "cpu")
        accuracy.test_weights(judge.problem, lambda _: judge, "cpu")

    @pytest.mark.parametrize("seed", SEEDS[:10])
    def test_what_is_hidden_has_no_effect(self, seed):
        problem = judge_of(seed).problem
        hidden.test_a_row_ignores_what_only_other_rows_see(problem, "cpu")
        hidden.test_gradients_ignore_unseen_keys_and_empty_rows(problem, "cpu")
        hidden.test_a_nan_reaches_just_the_rows_that_see_it(problem, "kv"[seed % 2], "cpu")

    def test_visible_infinities(self):
        hidden.test_infinities_reach_just_the_sums_that_see_them(torch.bfloat16, 150, "cpu")

    @pytest.mark.parametrize("seed", SEEDS[10:16])
    def test_bits_repeat(self, seed, set_threads):
        problem = judge_of(seed).problem
        repeatable.test_a_sample_alone_and_in_its_batch(problem, "cpu")
        repeatable.assert_same_on((1, 5), problem, "cpu", set_threads)

    @pytest.mark.parametrize("name", ["image-bias", "dilated", "holes"])
    def test_scattered_keys(self, name):
        problem = in_bfloat16(scattered.problem_of(name))
        Judge(problem).check(problem.run("cpu"))

    def test_large_scores(self):
        accuracy.test_large_scores_that_lie_close_together(
            accuracy.PREFILL, 2**15, torch.bfloat16, "cpu"
        )
        accuracy.test_scores_that_lie_far_apart(1000, torch.bfloat16, "cpu")
        for q_len in 2, 5, 17:
            large.test_all_passes_have_the_same_weights(q_len, "cpu")


@needs_avx2
def test_each_engine_has_its_own_arithmetic(use_target):
    """So it is the engine that ran: each sums in another order, and rounds otherwise."""
    problem = sized_problem(np.random.default_rng(0), torch.bfloat16, (1, 4, 99, 99), head_size=256)
    seen = set()
    for name in "AVX2", *MODELS:
        use_target(name)
        seen.add(problem.run("cpu", backward=False)["lse"].numpy().tobytes())
    assert len(seen) == 3


@needs_avx2
def test_the_default_stands_in_for_an_engine_that_the_system_refuses(use_target, monkeypatch):
    monkeypatch.setenv("AMX_MODEL_IS_REFUSED", "1")
    use_target("AMX_MODEL")
    assert _native.simd_target() == _native.simd_targets()[0]


def test_the_environment_chooses_a_target(monkeypatch):
    script = """
        x = np.ones((1, 1, 2, 2))
        try:
            print(mf.explain(x, x, x).kernel)
        except ValueError as error:
            print(error)
    """
    monkeypatch.setenv("MASKFUSE_SIMD_TARGET", "reference")
    assert run_isolated(script) == "reference"
    monkeypatch.setenv("MASKFUSE_SIMD_TARGET", "MMX")
    assert run_isolated(script).startswith("MASKFUSE_SIMD_TARGET is 'MMX'; this machine runs")


@pytest.mark.parametrize("seed", [4, 9, 14, 19, 24, 29, 34, 39])
def test_the_reference(seed, use_target):
    use_target("reference")
    judge = Judge(problem := random_problem(seed))
    accuracy.test_results_and_gradients(problem, lambda _: judge, "cpu")
    accuracy.test_weights(problem, lambda _: judge, "cpu")
    hidden.test_gradients_ignore_unseen_keys_and_empty_rows(problem, "cpu")


@pytest.mark.parametrize("q_len", [1, 12, 13])
def test_the_reference_on_large_scores(q_len, use_target):
    use_target("reference")
    large.test_all_passes_have_the_same_weights(q_len, "cpu")
    large.test_a_bias_on_every_key_changes_no_gradient(q_len, large.LOWEST, "cpu")
