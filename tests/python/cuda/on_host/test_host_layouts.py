"""Keys that are paged, packed or ragged, and tokens whose positions are not their slots."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from oracle import Judge
from problems import assert_same_bits, sized_problem
from random_masks import call

LENGTHS = [300, 41]


def ragged(q_len, lengths, **fields):
    """Each sample's queries stand at its last keys."""
    visible = call("&", call("causal"), call("padding", lengths))
    return sized_problem(
        np.random.default_rng(0),
        torch.bfloat16,
        (len(lengths), 2, q_len, max(lengths)),
        kv_heads=1,
        expression=call("at", visible, [n - q_len for n in lengths]),
        **fields,
    )


def paged(problem, size):
    """Pages lie in any order among NaN, and the table holds nonsense where there is no page."""
    counts = [-(-n // size) for n in LENGTHS]
    free = iter(np.random.default_rng(0).permutation(sum(counts) + 1).tolist())
    pages = torch.full((2, max(counts)), -1 if size % 32 else 2**40)
    k, v = (
        x.new_full((sum(counts) + 1, 1, size, x.shape[3]), torch.nan)
        for x in (problem.k, problem.v)
    )
    for b, length in enumerate(LENGTHS):
        for n, first in enumerate(range(0, length, size)):
            pages[b, n] = page = next(free)
            for pool, x in (k, problem.k), (v, problem.v):
                pool[page, :, : length - first] = x[b, :, first : min(first + size, length)]
    return {"k": k, "v": v, "pages": pages.int() if size % 32 else pages, "length": max(LENGTHS)}


def packed(problem):
    k, v = (torch.cat([x[1:, :, : LENGTHS[1]], x[:1]], 2) for x in (problem.k, problem.v))
    return {"k": k, "v": v, "starts": torch.tensor([LENGTHS[1], 0]), "length": max(LENGTHS)}


@pytest.mark.parametrize("q_len", [2, 40])
@pytest.mark.parametrize("page", [None, 16, 96, 256], ids=lambda size: f"pages of {size}")
def test_keys_give_the_same_bits_wherever_they_lie(page, q_len, gpu):
    problem = ragged(q_len, LENGTHS, head_size=128 if page == 16 else 24)
    problem.q[0, 0, 0] *= 256
    problem.v[1, 0, LENGTHS[1] - 1, 0] = torch.inf
    expected = gpu.run(problem)
    for name, value in gpu.run(
        problem, **(paged(problem, page) if page else packed(problem))
    ).items():
        assert_same_bits(value, expected[name], name)


@pytest.mark.parametrize(
    ("family", "lengths"),
    [("sm90", [700, 900]), ("sm90", [1500, 34_000]), ("plain", [700, 900])],
    ids=str,
)
def test_a_sample_has_the_same_bits_beside_a_longer_one(lengths, gpu):
    problem = ragged(1, lengths, head_size=8)
    together = gpu.run(problem, backward=False)
    Judge(problem).check(together)
    own = {name: getattr(problem, name)[:1, :, : lengths[0]] for name in ("q", "k", "v", "d_out")}
    alone = gpu.run(replace(problem, **own, expression=call("causal")), backward=False)
    for name, value in alone.items():
        assert_same_bits(value, together[name][:1], name)


ORDER = np.random.default_rng(0).permutation(300)
PARENTS = np.random.default_rng(0).integers(-1, np.arange(40), (2, 40))
PLACED = {
    "drafts": (9, call("&", call("tree", PARENTS[:, :9]), call("window", 100))),
    "many drafts": (40, call("&", call("tree", PARENTS), call("window", 100))),
    "a shard": (70, call("select", call("causal"), 300, 300, slice(200, 270), slice(90, 240))),
    "any keys": (70, call("select", call("causal"), 300, 300, ORDER[:70], ORDER[100:250])),
    "any keys, decoding": (3, call("select", call("causal"), 300, 300, ORDER[:3], ORDER[:150])),
    "packed queries": (
        70,
        call("&", call("causal"), call("documents", lengths=[100, 0, 50], lengths_q=[60, 3, 7])),
    ),
    "neighborhood": (150, call("neighborhood", (10, 15), (3, 5))),
    "dilated": (150, call("window", 9, 2, dilation=7)),
}


@pytest.mark.parametrize("name", PLACED)
def test_alibi_and_dropout_go_by_places(name, gpu):
    q_len, expression = PLACED[name]
    problem = sized_problem(
        np.random.default_rng(0),
        torch.float16,
        (2, 2, q_len, 150),
        kv_heads=1,
        head_size=128 if name == "any keys" else 16,
        expression=expression,
        options={"alibi": torch.tensor([0.5, 0.03]), "dropout": 0.25, "seed": 7},
    )
    Judge(problem).check(gpu.run(problem))
