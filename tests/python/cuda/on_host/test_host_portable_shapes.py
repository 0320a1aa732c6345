"""What only the portable family has: tiles for each card and head size, a bias, and float32."""

from dataclasses import replace
from itertools import product

import cuda_on_host
import pytest
import torch
from test_host_accuracy import problem_of

from on_host import KERNELS, StandIn, native
from oracle import Judge
from problems import assert_same_bits
from random_masks import call

HALF, FLOAT = torch.bfloat16, torch.float32


@pytest.fixture
def family():
    return "sm80"


def causal(dtype, shape, size, value_size=None, **fields):
    sizes = {"head_size": size, "value_size": value_size}
    return problem_of(dtype, shape, expression=call("causal"), **sizes, **fields)


@pytest.mark.parametrize(
    ("capability", "dtype", "size", "value_size"),
    [
        (80, HALF, 128, 128),
        (86, torch.float16, 128, 128),
        (86, HALF, 192, 128),
        (80, torch.float16, 256, 256),
        (86, HALF, 256, 256),
        (80, FLOAT, 128, 96),
        (86, FLOAT, 96, 160),
        (90, FLOAT, 256, 256),
    ],
    ids=str,
)
def test_each_shape_on_a_card_that_takes_it(capability, dtype, size, value_size, gpu):
    gpu.capability = capability
    problem = causal(dtype, (1, 1, 70, 131) if dtype != FLOAT else (1, 1, 40, 67), size, value_size)
    Judge(problem).check(gpu.run(problem))


@pytest.mark.parametrize(("capability", "q_len"), [(80, 3), (86, 1)])
def test_decoding_with_latent_heads(capability, q_len, gpu):
    gpu.capability = capability
    problem = causal(HALF, (1, 35, q_len, 70), 576, 512, kv_heads=1)
    Judge(problem).check(gpu.run(problem, backward=False))


def test_the_plain_path_finds_the_peaks_of_heads_that_only_decode_here(gpu):
    """Its scores round otherwise, by far more than 1 at this size."""
    gpu.kernels = (KERNELS["sm80"][0], KERNELS["plain"][1])
    problem = causal(HALF, (1, 1, 16, 20), 576, 8)
    problem = replace(problem, q=2**14 * problem.q, k=2**14 * problem.k)
    d_v = gpu.run(replace(problem, d_out=torch.ones_like(problem.d_out)))["d_v"]
    assert (d_v.sum(2) == 16).all()


@pytest.mark.parametrize(
    ("capability", "dtype", "q_len", "size", "kernel"),
    [
        (90, HALF, 17, 256, "sm80"),
        (90, HALF, 17, 264, "plain"),
        (90, torch.float64, 17, 8, "plain"),
        (86, FLOAT, 17, 160, "sm80"),
        (86, FLOAT, 17, 192, "plain"),
        (86, FLOAT, 16, 256, "sm80"),
    ],
    ids=str,
)
def test_which_calls_it_takes(capability, dtype, q_len, size, kernel):
    gpu = StandIn("sm90")
    gpu.capability = capability
    problem = problem_of(dtype, (1, 1, q_len, 20), head_size=size)
    assert gpu.explain(problem, native(None))[0] == f"cuda-{kernel}"


def test_a_kernel_that_does_not_exist_is_refused(monkeypatch):
    monkeypatch.setenv("MASKFUSE_CUDA_KERNEL", "sm80")
    with pytest.raises(Exception, match=r"MASKFUSE_CUDA_KERNEL is sm80; it must be .*cuda-sm80"):
        cuda_on_host.explain(native(None), dict.fromkeys("qkv", torch.ones(1, 1, 1, 8)))


@pytest.mark.parametrize(
    "shape", [(2, 4, 1, 1), (1, 1, 1, 70), (1, 1, 66, 1), (1, 4, 66, 70), (2, 1, 66, 70)], ids=str
)
def test_the_gradient_of_a_broadcast_bias_has_the_same_bits_in_any_order(shape, gpu):
    bias = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    problem = problem_of(HALF, (2, 4, 66, 70), head_size=8, kv_heads=2, options={"bias": bias})
    first = gpu.run(problem)
    Judge(problem).check(first)
    gpu.multiprocessors = 7
    assert_same_bits(gpu.run(problem)["d_bias"], first["d_bias"], "d_bias")


def test_a_bias_of_any_dtype_and_strides(gpu):
    values = torch.randint(-8, 8, (2, 20, 34), generator=torch.Generator().manual_seed(0)) / 4
    forms = (
        lambda x: x,
        lambda x: x.permute(1, 2, 0).contiguous().permute(2, 0, 1),
        lambda x: torch.nn.functional.pad(x, (1, 0), value=torch.nan)[..., 1:],
    )
    problem = problem_of(HALF, (1, 2, 20, 34), head_size=8)
    expected, *others = (
        gpu.run(replace(problem, options={"bias": form(values.to(dtype))}), backward=False)["out"]
        for dtype, form in product((HALF, FLOAT, torch.float16, torch.float64), forms)
    )
    for out in others:
        assert_same_bits(out, expected, "out")


def test_large_scores_from_long_dot_products_of_float32(gpu):
    problem = causal(FLOAT, (1, 1, 64, 64), 256, 16)
    problem = replace(problem, q=30 * problem.q)
    Judge(problem).check(gpu.run(problem))


@pytest.mark.parametrize(
    ("step", "mistake"),
    [
        ("forward", ("cp.async.wait_all", 0)),
        ("forward", ("cp.async.wait_all", 3)),
        ("backward", ("cp.async.wait_all", 2)),
    ],
    ids=["no wait for keys", "no wait for values", "no wait for queries"],
)
def test_a_mistake_is_caught(step, mistake, gpu):
    problem = problem_of(HALF, (1, 1, 128, 128), head_size=8)
    gpu.mistakes = {step: mistake}
    with pytest.raises((AssertionError, RuntimeError), match=r"over the bound|_in_warps: "):
        Judge(problem).check(gpu.run(problem))
