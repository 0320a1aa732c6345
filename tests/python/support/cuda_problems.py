"""Seeded problems for each family of CUDA kernels."""

from itertools import count, islice

import numpy as np
import torch

from problems import DTYPES, LAYOUTS, normal, random_problem, sized_problem
from random_masks import MaskMaker, call, pick


def _some_options(rng, seed, heads, **more):
    options = more | {
        "softcap": pick(rng, 2.0, 50.0),
        "sinks": torch.from_numpy(rng.standard_normal(heads)).float(),
        "alibi": torch.from_numpy(0.5 ** rng.integers(2, 11, heads)).float(),
        "dropout": 0.25,
    }
    chance = pick(rng, 0, 0.4) if "bias" not in more else pick(rng, 0, 0.4, 0.7)
    options = {name: value for name, value in options.items() if rng.random() < chance}
    return options | ({"seed": seed} if "dropout" in options else {})


def _some_mask(rng, shape, options):
    return MaskMaker(rng, *shape, inner_offsets="alibi" not in options).whole()


def _some_upstream_and_layouts(rng, shape):
    return {
        "d_lse": pick(rng, None, None, torch.from_numpy(rng.standard_normal(shape[:3])).float()),
        "layouts": tuple(pick(rng, "contiguous", "heads-inner", *LAYOUTS) for _ in range(4)),
    }


def tensor_core_problem(seed):
    """Few of the general ones suit. Consecutive seeds attend to self, decode, and attend across."""
    rng = np.random.default_rng([seed, 1])
    q_len = int(rng.integers(*[(17, 600), (1, 17), (100, 400)][seed % 3]))
    k_len = [q_len, int(rng.integers(1, 3000)), int(rng.integers(1, 700))][seed % 3]
    kv_heads, size = pick(rng, 1, 2), pick(rng, 8, 40, 64, 64, 64, 80, 128, 128, 128)
    shape = (pick(rng, 1, 2), kv_heads * pick(rng, 1, 2, 6 if q_len < 17 else 3), q_len, k_len)
    options = _some_options(rng, seed, shape[1], scale=0.05)
    expression = _some_mask(rng, shape, options)
    return sized_problem(
        rng,
        pick(rng, torch.float16, torch.bfloat16),
        shape,
        kv_heads=kv_heads,
        head_size=size,
        value_size=pick(rng, size, size, size, 24, 128),
        expression=expression,
        options=options,
        **_some_upstream_and_layouts(rng, shape),
    )


def portable_problem(seed):
    """A few tiles, with any option. Consecutive seeds go through the regimes and the dtypes."""
    rng = np.random.default_rng([seed, 2])
    dtype = DTYPES[seed // 3 % 3]
    q_len = int(rng.integers(*[(65, 170), (1, 17), (17, 70)][seed % 3]))
    k_len = [q_len, int(rng.integers(1, 600)), int(rng.integers(1, 270))][seed % 3]
    sizes = [pick(rng, 5, 8, 16, 24, 40, 64, 72) for _ in range(2)]
    batch, kv_heads, group = pick(
        rng, (2, 1, 1), (1, 2, 1), (1, 1, 2), (2, 1, 1 if seed % 3 == 0 else 3)
    )
    shape = (batch, kv_heads * group, q_len, k_len)
    bias = normal(rng, pick(rng, dtype, torch.float32), *(pick(rng, 1, n, n) for n in shape))
    bias[torch.from_numpy(rng.random(bias.shape) < pick(rng, 0, 0.2))] = -torch.inf
    options = _some_options(rng, seed, shape[1], bias=bias, scale=pick(rng, 0.05, -0.1, 0.0))
    return sized_problem(
        rng,
        dtype,
        shape,
        kv_heads=kv_heads,
        head_size=sizes[0],
        value_size=pick(rng, *sizes),
        expression=_some_mask(rng, shape, options),
        options=options,
        **_some_upstream_and_layouts(rng, shape),
    )


def small_problem(index):
    """Number `index` of those general problems that have few tiles of 64 × 64 × 64."""

    def is_small(problem):
        batch, heads, *lengths = problem.shape
        channels = max(problem.q.shape[3], problem.v.shape[3])
        return batch * heads * np.prod(np.ceil(np.array([*lengths, channels]) / 64)) <= 60

    return next(islice(filter(is_small, map(random_problem, count())), index, None))


PACKED = call("&", call("causal"), call("documents", lengths=[21, 150, 0, 70, 33]))
OPTIONS = {"alibi": torch.tensor([0.1]), "softcap": 5.0, "dropout": 0.25, "seed": 3}


def _bias(dtype):
    """Has scattered −inf, a row of nothing else, and a row of the least finite number."""
    values = torch.randn((290, 290), generator=torch.Generator().manual_seed(0)).to(dtype)
    values[values < -1] = values[3] = -torch.inf
    values[40] = torch.finfo(dtype).min
    return values


TRIALS = {
    "64 at edges": (64, 24, PACKED, OPTIONS),
    "96": (96, 96, PACKED, {"sinks": torch.ones(1)}),
    "128 in a window": (128, 128, call("window", 70, 9), {}),
    "128 with a bias": (104, 128, None, {"bias": _bias(torch.bfloat16)}),
    "64 with a float32 bias": (40, 64, call("causal"), OPTIONS | {"bias": _bias(torch.float32)}),
    "192 with 128": (192, 128, PACKED, {}),
    "256": (256, 256, call("&", call("window", 99), call("padding", [150], queries=True)), {}),
    "200 on the grid": (8, 200, call("window", 30, dilation=5), {}),
}


def trial_problem(name):
    """For the Hopper kernels that are on trial."""
    head_size, value_size, expression, options = TRIALS[name]
    return sized_problem(
        np.random.default_rng(0),
        torch.bfloat16,
        (1, 1, 290, 290),
        head_size=head_size,
        value_size=value_size,
        expression=expression,
        options=options,
    )
