"""Seeded problems for each family of CUDA kernels."""

from itertools import count, islice

import numpy as np
import torch

from problems import LAYOUTS, random_problem, sized_problem
from random_masks import MaskMaker, call, pick


def tensor_core_problem(seed):
    """Few of the general ones suit. Consecutive seeds attend to self, decode, and attend across."""
    rng = np.random.default_rng([seed, 1])
    q_len = int(rng.integers(*[(17, 600), (1, 17), (100, 400)][seed % 3]))
    k_len = [q_len, int(rng.integers(1, 3000)), int(rng.integers(1, 700))][seed % 3]
    kv_heads, size = pick(rng, 1, 2), pick(rng, 8, 40, 64, 64, 64, 80, 128, 128, 128)
    shape = (pick(rng, 1, 2), kv_heads * pick(rng, 1, 2, 6 if q_len < 17 else 3), q_len, k_len)
    options = {
        "scale": 0.05,
        "softcap": pick(rng, 2.0, 50.0),
        "sinks": torch.from_numpy(rng.standard_normal(shape[1])).float(),
        "alibi": torch.from_numpy(0.5 ** rng.integers(2, 11, shape[1])).float(),
        "dropout": 0.25,
    }
    chance = pick(rng, 0, 0.4)
    options = {name: value for name, value in options.items() if rng.random() < chance}
    expression = MaskMaker(rng, *shape, inner_offsets="alibi" not in options).whole()
    return sized_problem(
        rng,
        pick(rng, torch.float16, torch.bfloat16),
        shape,
        kv_heads=kv_heads,
        head_size=size,
        value_size=pick(rng, size, size, size, 24, 128),
        d_lse=pick(rng, None, None, torch.from_numpy(rng.standard_normal(shape[:3])).float()),
        expression=expression,
        options=options | ({"seed": seed} if "dropout" in options else {}),
        layouts=tuple(pick(rng, "contiguous", "heads-inner", *LAYOUTS) for _ in range(4)),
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
