"""The bits do not depend on the run, the thread count or the other samples in the batch."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import maskfuse as mf
from problems import DTYPES, assert_same_bits, sized_problem
from random_masks import call, pick

pytestmark = pytest.mark.usefixtures("deterministic")


def assert_same_on(thread_counts, problem, device, set_threads):
    runs = []
    for threads in thread_counts:
        set_threads(threads)
        runs.append(problem.run(device))
        for name, value in runs[-1].items():
            assert_same_bits(value, runs[0][name], f"{name} on {threads} threads, {problem}")


def test_any_run_on_any_number_of_threads(problem, device, set_threads):
    assert_same_on((1, 2, 5), problem, device, set_threads)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("q_len", "k_len", "expression", "options"),
    [
        (900, 900, call("causal"), {}),
        (1500, 1500, call("|", call("window", 90), call("prefix", [4])), {}),
        (300, 700, None, {"bias": torch.zeros(700), "sinks": torch.ones(1)}),
        (2000, 2000, call("neighborhood", (40, 50), 13), {}),
        (1, 20_000, None, {}),
        (4, 9000, call("padding", [7001], side="left"), {"sinks": torch.ones(1)}),
    ],
    ids=["causal", "window", "bias", "image", "decode", "drafts"],
)
def test_one_head_of_one_sample(q_len, k_len, expression, options, dtype, device, set_threads):
    """With fewer heads than threads, the threads must share one head's rows or keys."""
    rng, shape = np.random.default_rng(0), (1, 1, q_len, k_len)
    problem = sized_problem(rng, dtype, shape, head_size=32, expression=expression, options=options)
    assert_same_on((1, 2, 2, 16), problem, device, set_threads)


@pytest.mark.parametrize("q_len", [1, 5, 70])
def test_a_mask_that_served_other_calls_acts_as_a_new_one(q_len):
    """Its plan keeps tiles, which depend on how the heads are grouped and the keys are cut."""

    def new_mask():
        keep = np.random.default_rng(0).random((2, 2100)) < 0.5
        return (mf.padding(keep=keep) & mf.causal()).at(2000)

    used, generator = new_mask(), torch.Generator().manual_seed(0)
    for heads, kv_heads, size in [(1, 1, 8), (24, 1, 8), (26, 2, 8), (2, 2, 96), (1, 1, 8)]:
        q = torch.randn(2, heads, q_len, size, generator=generator, requires_grad=True)
        k = torch.randn(2, kv_heads, 2100, size, generator=generator, requires_grad=True)
        outs = [mf.attention(q, k, k, mask) for mask in (used, new_mask())]
        assert torch.equal(*outs)
        assert all(map(torch.equal, *(torch.autograd.grad(out.sum(), (q, k)) for out in outs)))


def test_a_sample_alone_and_in_its_batch(problem, device):
    # Dropout tells samples apart by their index, so only the first keeps its weights when alone.
    b = 0 if "dropout" in problem.options else problem.shape[0] - 1
    together, alone = problem.run(device), problem.sample(b).run(device)
    for name in ("out", "lse", "d_q", "d_k", "d_v"):
        assert_same_bits(alone[name][0], together[name][b], f"{name} of {problem}")


@pytest.mark.parametrize("shape", [(24, 2, 1, 3000), (24, 2, 100, 100)], ids=["decode", "prefill"])
def test_a_sample_beside_many_that_hold_nan(shape, device):
    rng = np.random.default_rng(0)
    problem = sized_problem(rng, torch.float16, shape, kv_heads=1, expression=call("causal"))
    others = (torch.arange(shape[0]) != 5).reshape(-1, 1, 1, 1)
    spoiled = {name: getattr(problem, name).masked_fill(others, torch.nan) for name in "qkv"}
    together, alone = replace(problem, **spoiled).run(device), problem.sample(5).run(device)
    for name in together:
        assert_same_bits(alone[name][0], together[name][5], name)


@pytest.mark.parametrize("q_len", [1, 4, 20, 100])
@pytest.mark.parametrize(("length", "slots"), [(700, 900), (500, 2300), (4500, 9000)])
def test_the_slots_after_a_samples_last_key_change_no_bit(q_len, length, slots, device):
    rng = np.random.default_rng([q_len, length])
    mask = call("&", call("causal"), call("padding", [length]))
    size = pick(rng, 16, 80)
    long = sized_problem(
        rng, pick(rng, *DTYPES[:3]), (1, pick(rng, 1, 2), q_len, slots), head_size=size
    )
    short = replace(
        long, k=long.k[:, :, :length], v=long.v[:, :, :length], expression=call("causal")
    )
    padded = replace(long, expression=call("at", mask, length - q_len)).run(device)
    for name, value in short.run(device).items():
        assert_same_bits(padded[name][:, :, : value.shape[2]], value, name)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("q_len", "heads", "kv_heads"), [(1, 12, 12), (1, 32, 16), (2, 6, 6)])
def test_decoding_gives_the_same_bits_with_heads_inside_tokens(
    q_len, heads, kv_heads, dtype, device
):
    """There a CPU streams several K/V heads together."""
    rng = np.random.default_rng(0)
    keep = rng.random((3, 1100)) < 0.9
    problem = sized_problem(
        rng,
        dtype,
        (3, heads, q_len, 1100),
        kv_heads=kv_heads,
        head_size=32,
        value_size=16,
        expression=call("&", call("causal"), call("padding", keep=keep, side="left")),
        options={"alibi": torch.rand(heads) / 99, "dropout": 0.1, "seed": 1} if q_len == 1 else {},
    )
    problem.v[0, 1::2, ~keep[0]] = problem.v[1, 2, -1, 3] = torch.nan
    expected = problem.run(device, backward=False)
    got = replace(problem, layouts=("heads-inner",) * 4).run(device, backward=False)
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)
