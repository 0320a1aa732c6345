"""Masks that are scanned on the device, and results that are merged there."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import maskfuse as mf
from on_host import native
from oracle import Judge
from problems import assert_same_bits, sized_problem


def random_array(*shape):
    """Has empty, full, solid and scattered rows."""
    generator = torch.Generator().manual_seed(0)
    density = torch.rand((*shape[:-1], 1), generator=generator) * 3 - 1
    ends = torch.randint(2 * shape[-1], (*shape[:-1], 1), generator=generator)
    scattered = torch.rand(shape, generator=generator) < density
    return scattered & (torch.arange(shape[-1]) < ends)


ARRAYS = {
    "heads": lambda: random_array(1, 2, 150, 200),
    "long rows": lambda: random_array(2, 2560),
    "keys only": lambda: random_array(1, 2, 1, 200),
    "transposed": lambda: random_array(200, 150).mT,
    "causal": lambda: torch.ones(256, 256).tril().bool(),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_a_scanned_array_acts_as_it_does_on_the_host(name, gpu):
    array = ARRAYS[name]()
    shape = (1, 2, 70 if array.shape[-2] == 1 else array.shape[-2], array.shape[-1])
    problem = sized_problem(np.random.default_rng(0), torch.float16, shape, kv_heads=1, head_size=8)
    expected = gpu.run(problem, mask=native(mf.from_dense(array)))
    assert "survey_strip" not in gpu.launches
    for what, value in gpu.run(problem, mask=gpu.scan(array)).items():
        assert_same_bits(value, expected[what], what)
    assert "survey_strip" in gpu.launches


def test_a_scanned_array_combines_on_the_host(gpu):
    array = random_array(70, 70)
    problem = sized_problem(np.random.default_rng(0), torch.float16, (1, 1, 70, 70), head_size=8)
    got, expected = (
        gpu.run(problem, mask=mask, backward=False)["out"]
        for mask in (gpu.scan(array) & native(mf.causal()), native(mf.from_dense(array.tril())))
    )
    assert_same_bits(got, expected, "out")


def test_more_parts_than_one_launch_merges(gpu):
    problem = sized_problem(np.random.default_rng(0), torch.float16, (1, 1, 3, 200), head_size=8)
    parts = [
        gpu.run(replace(problem, k=k, v=v), backward=False)
        for k, v in zip(problem.k.split(10, 2), problem.v.split(10, 2), strict=True)
    ]
    out, lse = gpu.merge(*([part[name] for part in parts] for name in ("out", "lse")))
    Judge(problem).check({"out": out, "lse": lse})


@pytest.mark.parametrize(
    ("family", "q_len", "computed"),
    [("sm90", 256, 2 * 3 * 128**2), ("sm90", 1, 2 * 64 * 128), ("plain", 256, 2 * 10 * 64**2)],
)
def test_explain_counts_the_tiles(q_len, computed, family, gpu):
    problem = sized_problem(np.random.default_rng(0), torch.float16, (1, 2, q_len, 256), kv_heads=1)
    array = torch.ones(q_len, 256).tril(256 - q_len).bool()
    for mask in native(mf.causal()), gpu.scan(array):
        assert gpu.explain(problem, mask) == (f"cuda-{family}", 2 * array.sum(), computed)
