"""What is hidden has no effect on a single bit, and a row that sees nothing gives zeros."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from problems import assert_same_bits, sized_problem
from random_masks import call

pytestmark = pytest.mark.usefixtures("deterministic")


def spoiled(x, where):
    """x with NaN, infinities, the largest number and ordinary ones in the chosen places."""
    most = torch.finfo(x.dtype).max
    garbage = torch.tensor([torch.nan, torch.inf, -torch.inf, most, -most, 3], dtype=x.dtype)
    generator = torch.Generator().manual_seed(0)
    # Most rows hold one kind throughout, or a NaN would drown the subtler kinds in every row.
    by_row = torch.randint(len(garbage) + 1, (*x.shape[:-1], 1), generator=generator)
    by_element = torch.randint(len(garbage), x.shape, generator=generator)
    return torch.where(where, garbage[by_row.where(by_row < len(garbage), by_element)], x)


def by_kv_head(problem):
    """`visible` as [B, Hkv, the rows of all query heads of the group, K]."""
    return problem.visible.reshape(*problem.k.shape[:2], -1, problem.k.shape[2])


def rows_that_see(problem, keys):
    """[B, H, Q], for keys [B, Hkv, K]."""
    return (by_kv_head(problem) & keys[:, :, None]).any(-1).reshape(problem.shape[:3])


def test_a_row_ignores_what_only_other_rows_see(problem, device):
    visible = by_kv_head(problem)
    clean = problem.run(device, backward=False)
    for names, row in ("kv", visible.shape[2] // 2), ("v", visible.shape[2] // 7), ("k", -1):
        hidden = ~visible[:, :, row]
        changed = {name: spoiled(getattr(problem, name), hidden[..., None]) for name in names}
        dirty = replace(problem, **changed).run(device, backward=False)
        blind = ~rows_that_see(problem, hidden)
        for name in clean:
            assert_same_bits(dirty[name][blind], clean[name][blind], f"{name} of {problem}")


def test_gradients_ignore_unseen_keys_and_empty_rows(problem, device):
    unseen = ~by_kv_head(problem).any(2)[..., None]
    empty = ~problem.visible.any(-1, keepdim=True)
    changed = {
        "q": spoiled(problem.q, empty),
        "k": spoiled(problem.k, unseen),
        "v": spoiled(problem.v, unseen),
        "d_out": spoiled(problem.d_out, empty),
    }
    if problem.d_lse is not None and "sinks" not in problem.options:
        changed["d_lse"] = spoiled(problem.d_lse, empty[..., 0])
    clean, dirty = problem.run(device), replace(problem, **changed).run(device)
    for name in clean:
        assert_same_bits(dirty[name], clean[name], f"{name} of {problem}")

    for name, nothing in ("out", empty), ("d_q", empty), ("d_k", unseen), ("d_v", unseen):
        assert not clean[name][nothing[..., 0]].any(), name
    sinks = problem.options.get("sinks", torch.tensor([-torch.inf])).to(clean["lse"])
    assert (clean["lse"] == sinks[:, None])[empty[..., 0]].all()
    if "d_bias" in clean:
        used = problem.visible.int().sum_to_size(clean["d_bias"].shape) > 0
        assert not clean["d_bias"][~used].any()


@pytest.mark.parametrize("name", ["k", "v"])
def test_a_nan_reaches_just_the_rows_that_see_it(problem, name, device):
    if name == "v":
        problem = replace(problem, options=problem.options | {"dropout": 0.0})
    keys = torch.zeros(problem.k.shape[:3], dtype=torch.bool)
    keys[:, :, problem.shape[3] * 2 // 3] = True
    x = getattr(problem, name).clone()
    x[..., -1][keys] = torch.nan
    out = replace(problem, **{name: x}).run(device, backward=False)["out"]
    expected = rows_that_see(problem, keys)[..., None].repeat(1, 1, 1, out.shape[3])
    if name == "v":
        expected[..., :-1] = False
    assert torch.equal(out.isnan(), expected), problem


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("q_len", [2, 200])
def test_the_bias_of_a_hidden_pair_is_ignored(q_len, dtype, device):
    shape = (1, 2, q_len, 200)
    problem = sized_problem(np.random.default_rng(0), dtype, shape, expression=call("window", 70))
    bias = torch.ones(shape)
    clean, dirty = (
        replace(problem, options={"bias": x}).run(device)
        for x in (bias, spoiled(bias, ~problem.visible))
    )
    for name in clean:
        assert_same_bits(dirty[name], clean[name], name)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("q_len", [2, 150])
def test_infinities_reach_just_the_sums_that_see_them(dtype, q_len, device):
    if device == "cuda":
        pytest.skip("a GPU may give NaN for a visible infinity")
    shape, rng = (1, 2, q_len, 150), np.random.default_rng(0)
    problem = sized_problem(rng, dtype, shape, head_size=24, expression=call("window", 70))
    clean = problem.run(device)

    def expected(name, seen, spoilt):
        result = clean[name].clone()
        for index, channel, value in spoilt:
            result[..., channel] += torch.where(seen[..., index], value, 0)
        return result

    keys = [(78, 3, torch.inf), (149, 3, -torch.inf), (120, 3, torch.inf), (149, 23, torch.nan)]
    rows = [(0, 5, -torch.inf), (q_len - 1, 5, torch.inf), (q_len // 2, 0, torch.nan)]
    for given, name, seen, spoilt in (
        ("v", "out", problem.visible, keys),
        ("d_out", "d_v", problem.visible.mT, rows),
    ):
        x = getattr(problem, given).clone()
        for index, channel, value in spoilt:
            x[:, :, index, channel] = value
        got = replace(problem, **{given: x}).run(device)[name]
        torch.testing.assert_close(
            got, expected(name, seen, spoilt), rtol=0, atol=0, equal_nan=True
        )
