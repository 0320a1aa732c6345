"""What each rank runs to check results. Ranks 0 … count − 1 take part."""

from dataclasses import replace
from unittest import mock

import numpy as np
import torch
from torch import distributed

import maskfuse as mf
from maskfuse import _native
from maskfuse.distributed import ContextParallel
from maskfuse.tools.bench.distributed import packed
from oracle import Judge
from problems import (
    DTYPES,
    LAYOUTS,
    assert_same_bits,
    gradients,
    learnable,
    normal,
    sized_problem,
)
from random_masks import MaskMaker, call, pick
from test_guarantee_hidden import by_kv_head, rows_that_see, spoiled

GROUPS = {}


def make_groups():
    GROUPS.update({count: distributed.new_group(list(range(count))) for count in (1, 2, 3, 4)})


def use_target(name):
    _native.set_simd_target(name)


def random_problem(seed):
    rng = np.random.default_rng(seed)
    length = int(rng.integers(*pick(rng, (1, 9), (9, 200), (200, 400), (550, 700))))
    batch, kv_heads, group = (pick(rng, 1, 2) if length < 400 else 1 for _ in range(3))
    shape, dtype = (batch, kv_heads * group, length, length), DTYPES[seed % 4]
    options = {
        "scale": 0.3,
        "softcap": 2.0,
        "sinks": normal(rng, dtype, shape[1]),
        "alibi": torch.from_numpy(0.5 ** rng.integers(2, 11, shape[1])).float(),
        "dropout": 0.3,
    }
    options = {name: x for name, x in options.items() if rng.random() < 0.45} | {"seed": seed}
    return sized_problem(
        rng,
        dtype,
        shape,
        kv_heads=kv_heads,
        head_size=pick(rng, 8, 24),
        value_size=pick(rng, 8, 5),
        d_lse=normal(rng, torch.float32, *shape[:3]) if rng.random() < 0.3 else None,
        expression=MaskMaker(rng, *shape, inner_offsets="alibi" not in options).whole(),
        options=options,
        layouts=tuple(pick(rng, *LAYOUTS) for _ in range(4)),
    )


def run_sharded(problem, count):
    """As `problem.run`."""
    context = ContextParallel(problem.mask, problem.shape[2], group=GROUPS[count])
    shards = map(context.shard, (problem.q, problem.k, problem.v, problem.d_out))
    q, k, v, d_out = (LAYOUTS[name](x) for name, x in zip(problem.layouts, shards, strict=True))
    inputs = {"q": q, "k": k, "v": v} | {
        name: x.clone() if torch.is_tensor(x) else x for name, x in problem.options.items()
    }
    learned = learnable(inputs)
    out, lse = context.attention(**inputs, return_lse=True)
    d_lse = None if problem.d_lse is None else context.shard(problem.d_lse)
    results = {"out": out, "lse": lse} | gradients(learned, out, d_out, lse, d_lse)
    whole = {name: context.gather(x.detach()) for name, x in results.items() if name != "d_sinks"}
    if "d_sinks" in results:
        whole["d_sinks"] = results["d_sinks"].double()
        distributed.all_reduce(whole["d_sinks"], group=GROUPS[count])
    return whole


def check(problem, count):
    results = run_sharded(problem, count)
    if distributed.get_rank() == 0:
        Judge(problem).check(results)


def check_random(seed, count):
    check(random_problem(seed), count)


def check_large_scores(dtype, count):
    """Backward works a large log-sum-exp out anew, which a part of the keys must not do."""
    shape, options = (1, 2, 150, 150), {"sinks": torch.tensor([0.0, 80.0])}
    problem = sized_problem(np.random.default_rng(0), dtype, shape, expression=call("causal"))
    check(replace(problem, q=30 * problem.q, options=options), count)


def check_hidden(seed, count):
    problem = random_problem(seed)
    visible = by_kv_head(problem)
    unseen, hidden = ~visible.any(2), ~visible[:, :, visible.shape[2] // 2]
    empty = ~problem.visible.any(-1)

    def run_spoiled(**places):
        changed = {
            name: spoiled(getattr(problem, name), x[..., None]) for name, x in places.items()
        }
        return run_sharded(replace(problem, **changed), count)

    clean, from_one_row = run_spoiled(), run_spoiled(k=hidden, v=hidden)
    from_all = run_spoiled(q=empty, k=unseen, v=unseen, d_out=empty)
    blind = ~rows_that_see(problem, hidden)
    assert_same_bits(from_one_row["out"][blind], clean["out"][blind], f"out of {problem}")
    for name in clean:
        assert_same_bits(from_all[name], clean[name], f"{name} of {problem}")


def check_default_seed(count):
    x = torch.randn(1, 2, 90, 8, generator=torch.Generator().manual_seed(0))
    context = ContextParallel(None, 90, group=GROUPS[count])
    torch.manual_seed(1)
    expected = mf.attention(x, x, x, dropout=0.5)
    torch.manual_seed(1)
    out = context.attention(*[context.shard(x)] * 3, dropout=0.5)
    torch.testing.assert_close(context.gather(out), expected)


def check_function_is_read_at_each_call(count):
    reach = [3]
    mask = mf.from_function(lambda b, h, p, j: abs(p - j) < reach[0])
    context = ContextParallel(mask, 90, group=GROUPS[count])
    x = torch.randn(1, 2, 90, 8, generator=torch.Generator().manual_seed(0))
    for reach[0] in 3, 50:
        out = context.gather(context.attention(*[context.shard(x)] * 3))
        torch.testing.assert_close(out, mf.attention(x, x, x, mask))


def traffic(name):
    """The bytes that this rank hands to all-to-alls in each pass, and what its load says."""
    length, rank = 3001, distributed.get_rank()
    mask = {"packed": packed(length, 200, 1500, 0), "window": mf.window(99)}.get(name, mf.causal())
    context = ContextParallel(mask, length)
    q, k = (context.shard(torch.ones(1, n, length, 4)).requires_grad_() for n in (2, 1))
    exchange = mock.Mock(wraps=distributed.all_to_all_single)
    with mock.patch.object(distributed, "all_to_all_single", exchange):
        out = context.attention(q, k, k)
        forward = sum(made.args[1].nbytes for made in exchange.call_args_list)
        out.sum().backward()
    both = sum(made.args[1].nbytes for made in exchange.call_args_list)
    load = _native.Deal(mask._native, (1, 1, length, length), 4).loads[rank]
    return (forward, both - forward), (32 * load.sent, 32 * (load.sent + load.received))
