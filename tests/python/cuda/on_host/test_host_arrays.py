"""Masks that are scanned on the device, and results that are merged there."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import maskfuse as mf
from on_host import StandIn, native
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


KEEP = torch.stack([torch.arange(200) % 7 > 0, torch.arange(200) >= 130])[:, None, None]
COMBINED = {  # Each takes what turns an array into a mask, beside the kernel that it needs.
    "causal keys": (lambda scan: native(mf.causal()) & scan(KEEP), "clip_row"),
    "sinks": (lambda scan: scan(KEEP) & native(mf.window(9) | mf.prefix([4, 140])), "clip_row"),
    "two arrays": (lambda scan: scan(KEEP) & scan(random_array(1, 2, 150, 200)), "join_row"),
    "dilated": (lambda scan: scan(KEEP) & native(mf.window(9, dilation=3)), "join_row"),
    "or not": (lambda scan: ~scan(random_array(150, 200)) | native(mf.window(2)), "join_row"),
    "nested": (
        lambda scan: (
            ((scan(KEEP) & native(mf.causal())) | scan(random_array(150, 200)))
            & native(mf.window(99))
            & native(mf.padding([200, 20], side="left"))
        ),
        "clip_row",
    ),
    "by way of the host": (lambda scan: (scan(KEEP) & native(mf.causal())).at([7]), "attend"),
}


@pytest.mark.parametrize("name", COMBINED)
def test_scanned_arrays_combine_where_they_are(name):
    gpu = StandIn("sm90" if name != "by way of the host" else "plain")
    expression, kernel = COMBINED[name]
    shape = (2, 2, 150, 200)
    problem = sized_problem(np.random.default_rng(0), torch.float16, shape, kv_heads=1, head_size=8)
    expected = gpu.run(problem, mask=expression(lambda array: native(mf.from_dense(array))))
    mask = expression(gpu.scan)
    for what, value in gpu.run(problem, mask=mask).items():
        assert_same_bits(value, expected[what], what)
    assert kernel in gpu.launches
    gpu.launches = []
    gpu.run(problem, mask=mask, backward=False)
    assert not {"clip_row", "join_row", "survey_strip"} & set(gpu.launches)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_scanned_bias_hides_what_can_have_no_weight(dtype):
    gpu, fill = StandIn("plain"), torch.finfo(dtype).min
    shown = random_array(2, 1, 9, 300)
    bias = torch.where(shown, torch.randn(shown.shape), 0).to(dtype).masked_fill(~shown, fill)
    bias[:, :, 0, 5:] = -torch.inf
    bias[:, :, 1, 7] = torch.nan
    finite = bias != -torch.inf
    filled = ~(shown & finite).any(-1, keepdim=True)
    assert filled.any()
    for gap, expected in [
        ({}, finite),
        ({"gap": torch.tensor([900.0])}, finite & (shown | filled | bias.isnan())),
        ({"gap": torch.tensor([torch.nan])}, finite),
    ]:
        for layout in bias, bias.mT.contiguous().mT:
            mask = mf.Mask(gpu.scan_bias(bias=layout, **gap))
            np.testing.assert_array_equal(mask.dense(9, 300), expected)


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
