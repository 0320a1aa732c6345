"""Masks with scattered keys, which a CPU gathers into tiles: grids, dilation, holes, shuffles."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import maskfuse as mf
from oracle import Judge
from problems import DTYPES, LAYOUTS, assert_same_bits, normal, sized_problem
from random_masks import PerSample, call

pytestmark = pytest.mark.usefixtures("deterministic")

HOLES = call("padding", keep=np.random.default_rng(0).random((1, 630)) < 0.4, side="left")
IMAGE = call("neighborhood", (21, 30), (7, 9))
CASES = {
    "image": (630, IMAGE, ()),
    "image-bias": (630, IMAGE, ("bias", "sinks")),
    "image-holes": (630, call("&", IMAGE, HOLES), ("softcap",)),
    "dilated-image": (630, call("neighborhood", (21, 30), 5, dilation=(2, 3)), ("alibi",)),
    "video": (630, call("neighborhood", (7, 9, 10), (3, 5, 5)), ("dropout",)),
    "dilated": (630, call("window", 70, 3, dilation=3), ()),
    "dilated-bias": (630, call("window", 40, dilation=5), ("bias",)),
    "holes": (100, call("&", call("causal"), HOLES), ("bias", "dropout")),
    "decoding": (1, HOLES, ("bias", "alibi", "dropout")),
    "drafts": (9, HOLES, ("bias",)),
}


@cache
def problem_of(name):
    number = list(CASES).index(name)
    rng = np.random.default_rng(number)
    q_len, expression, names = CASES[name]
    options = {
        "bias": {"bias": normal(rng, torch.float32, 2, q_len, 630)},
        "sinks": {"sinks": torch.ones(2)},
        "softcap": {"softcap": 2.0},
        "alibi": {"alibi": torch.tensor([0.01, 0.1])},
        "dropout": {"dropout": 0.2, "seed": 1},
    }
    return sized_problem(
        rng,
        DTYPES[(0, 0, 2, 0, 1)[number % 5]],
        (1, 2, q_len, 630),
        kv_heads=1,
        head_size=(32, 21)[number % 2],
        expression=expression,
        options={key: value for name in names for key, value in options[name].items()},
        layouts=(list(LAYOUTS)[number % 4],) * 4,
    )


@cache
def judge_of(name, device):
    return Judge(problem_of(name), device)


@pytest.mark.parametrize("name", CASES)
def test_results_on_any_number_of_threads(name, device, set_threads):
    problem = problem_of(name)
    q, k, v = (x.to(device) for x in (problem.q, problem.k, problem.v))
    assert device != "cpu" or "gathered" in mf.explain(q, k, v, problem.mask).method
    set_threads(1)
    alone = problem.run(device)
    options = {n: x.to(device) if torch.is_tensor(x) else x for n, x in problem.options.items()}
    weights = mf.attention_weights(q, k, problem.mask, **options).cpu()
    judge_of(name, device).check(alone | {"weights": weights})
    set_threads(3)
    for result, value in problem.run(device).items():
        assert_same_bits(value, alone[result], result)


IDS = np.random.default_rng(1).integers(-1, 5, (3, 330))
IDS[1].sort()  # One sample whose queries are best left as they are.
SHUFFLE = np.random.default_rng(2).permutation(400)[:330]
SHUFFLED = {
    "documents": call("&", call("causal"), call("documents", PerSample(IDS))),
    "rows": call("padding", keep=PerSample(IDS > 2), queries=True),
    "heads": call("per_head", [call("documents", IDS[0]), call("documents", IDS[2])]),
    "selection": call("select", call("window", 50), 400, 400, SHUFFLE, SHUFFLE[::-1] // 2 * 2),
}


@pytest.mark.parametrize("name", SHUFFLED)
def test_queries_that_see_alike_but_lie_apart(name, device, set_threads):
    """Samples and heads put them in different orders, and all add to the rows of one bias."""
    rng = np.random.default_rng(0)
    options = {"bias": normal(rng, torch.float32, 330, 330), "alibi": torch.tensor([0.01, 0.1])}
    fields = {"kv_heads": 1, "head_size": 16, "expression": SHUFFLED[name], "options": options}
    problem = sized_problem(rng, torch.float32, (3, 2, 330, 330), **fields)
    assert "reordered" in mf.explain(problem.q, problem.k, problem.v, problem.mask).method
    set_threads(1)
    together = problem.run(device)
    Judge(problem, device).check(together)
    set_threads(3)
    for result, value in problem.run(device).items():
        assert_same_bits(value, together[result], result)
    for b in (1, 2):
        alone = problem.sample(b).run(device)
        for result in ("out", "d_q", "d_k"):
            assert_same_bits(alone[result][0], together[result][b], result)


@pytest.mark.parametrize("name", ["image", "video", "dilated", "holes", "decoding"])
def test_a_nan_reaches_just_the_rows_that_see_it(name, device):
    problem = replace(problem_of(name), options={})
    keys = torch.arange(630) % 211 == 100
    spoiled = {x: getattr(problem, x).masked_fill(keys[:, None], torch.nan) for x in "kv"}
    clean, dirty = problem.run(device), replace(problem, **spoiled).run(device)
    sees = (problem.visible & keys).any(-1)
    assert dirty["out"][sees].isnan().all()
    for result in ("out", "d_q") if device == "cpu" else ("out",):
        assert_same_bits(dirty[result][~sees], clean[result][~sees], result)
