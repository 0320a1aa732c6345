"""`ContextParallel` on gloo processes. They are started once, so their tests share this file."""

import re

import pytest
import sharded_mistakes
import sharded_results
import sharded_training
import torch

from maskfuse import _native
from maskfuse.tools.bench.ranks import run, started, submit

IMPORTS = ("transformers.models.llama.modeling_llama", "torch.distributed.fsdp", "pytest")


@pytest.fixture(scope="module")
def ranks():
    with started(4, *IMPORTS) as ranks:
        run(ranks, sharded_results.make_groups)
        yield ranks


@pytest.mark.parametrize("seed", range(45))
def test_results_and_gradients_are_those_of_one_process(ranks, seed):
    count = 2 + seed % 3
    run(ranks[:count], sharded_results.check_random, seed, count)


def test_a_group_of_one(ranks):
    run(ranks[:1], sharded_results.check_random, 0, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_large_scores(ranks, dtype):
    run(ranks[:3], sharded_results.check_large_scores, dtype, 3)


def test_the_reference_kernel(ranks):
    run(ranks[:2], sharded_results.use_target, "reference")
    try:
        run(ranks[:2], sharded_results.check_large_scores, torch.float64, 2)
    finally:
        run(ranks[:2], sharded_results.use_target, _native.simd_target())


@pytest.mark.parametrize("seed", range(100, 112))
def test_what_is_hidden_changes_no_bit(ranks, seed):
    count = 2 + seed % 3
    run(ranks[:count], sharded_results.check_hidden, seed, count)


def test_dropout_follows_manual_seed(ranks):
    run(ranks[:2], sharded_results.check_default_seed, 2)


def test_a_function_is_read_at_each_call(ranks):
    run(ranks[:3], sharded_results.check_function_is_read_at_each_call, 3)


@pytest.mark.parametrize("mask", ["packed", "window", "causal"])
def test_the_counted_traffic_is_the_real_one(ranks, mask):
    real, counted = zip(*run(ranks, sharded_results.traffic, mask), strict=True)
    assert real == counted
    assert sum(forward for forward, _ in real) > 0


@pytest.mark.parametrize(
    ("wrapper", "caller"),
    [
        *[("ddp", caller) for caller in ("plain", "selective", "compiled")],
        *[("fsdp", caller) for caller in ("plain", "checkpoint", "reentrant")],
    ],
)
def test_training_on_a_mesh(ranks, wrapper, caller):
    run(ranks, sharded_training.check_gradients, wrapper, caller)


def test_gather_has_a_gradient(ranks):
    run(ranks, sharded_training.check_gather_has_a_gradient)


def test_autocast(ranks):
    run(ranks, sharded_training.check_autocast)


def test_the_example_has_the_losses_of_one_process(ranks):
    sharded, whole = zip(*run(ranks, sharded_training.example_losses)[0], strict=True)
    assert sharded == pytest.approx(whole, abs=2e-5)
    assert sharded[-1] < sharded[0] - 0.2


@pytest.mark.parametrize("name", sharded_mistakes.MISTAKES)
def test_a_mistake_is_an_error_on_every_rank_and_the_group_goes_on(ranks, name):
    for call in submit(ranks, sharded_mistakes.make, name):
        assert isinstance(call.exception(), ValueError)
        assert re.search(sharded_mistakes.MISTAKES[name][1], str(call.exception()))
    run(ranks, sharded_mistakes.attend)


def test_a_process_outside_the_group_is_refused(ranks):
    with pytest.raises(ValueError, match="not in group"):
        run(ranks[3:], sharded_results.check_default_seed, 2)


@pytest.mark.parametrize("how", ["dies", "stalls"])
def test_a_lost_rank_fails_the_others(how):
    with started(3, *IMPORTS) as ranks:
        first, _, last = submit(ranks, sharded_mistakes.lose_a_rank, how)
        for call in first, last:
            assert re.search("Timed out|[Cc]onnection|closed", str(call.exception(timeout=60)))
