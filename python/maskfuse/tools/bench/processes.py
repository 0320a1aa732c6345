"""`ContextParallel` on two one-thread processes, timed beside `attention` on one."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import maskfuse as mf
from maskfuse._extras import require
from maskfuse.tools.bench import ranks
from maskfuse.tools.bench.contest import Row, contest
from maskfuse.tools.bench.distributed import packed
from maskfuse.tools.bench.suite import Settings, Suite

_HEADS, _KV_HEADS, _HEAD_SIZE = 4, 2, 64
_CHECKED_EVERY = 251  # Tokens.

_MASKS: dict[str, tuple[int, Callable[[int, int], mf.Mask]]] = {
    "packed": (2**15, lambda length, seed: packed(length, 2**10, 2**13, seed)),
    "window": (2**15, lambda *_: mf.window(2047)),
    "causal": (2**13, lambda *_: mf.causal()),
}


def timed(settings: Settings) -> Suite:
    rows = {
        name: functools.partial(_row, name, backward, settings)
        for mask in _MASKS
        for name, backward in ((mask, False), (f"{mask}-backward", True))
        if settings.wants(name)
    }
    title = "Two processes beside one, each of one thread, in float32"
    return Suite(title, ["one"], rows, rate=None)


def _row(name: str, backward: bool, settings: Settings) -> Row:
    mask = name.removesuffix("-backward")
    row = Row(name, f"1, {_HEADS}/{_KV_HEADS}, {_MASKS[mask][0]}, {_HEAD_SIZE}")

    def agree(shards: Any, whole: Any) -> bool:
        return np.allclose(sum(shards), sum(whole), atol=1e-4)

    with ranks.started(2) as both:
        two = functools.partial(ranks.run, both, _step, mask, settings.seed, backward, True)
        one = functools.partial(ranks.run, both[:1], _step, mask, settings.seed, backward, False)
        return contest(row, two, {"one": {"attention": lambda: one}}, agree, settings.seconds)


def _step(mask: str, seed: int, backward: bool, sharded: bool) -> Any:
    """Gives the results at a few tokens of the whole, with zeros at those of another rank."""
    torch = require("torch", "bench")
    attend, positions, (q, k, v, d_out) = _problem(mask, seed, sharded)
    with torch.set_grad_enabled(backward):
        results = [attend(q, k, v)]
    if backward:
        results += torch.autograd.grad(results, (q, k, v), d_out)
    chosen = positions % _CHECKED_EVERY == 0
    sample = torch.cat([x.detach()[0, :, chosen] for x in results])
    whole = sample.new_zeros(len(sample), _MASKS[mask][0] // _CHECKED_EVERY + 1, _HEAD_SIZE)
    return whole.index_copy(1, positions[chosen] // _CHECKED_EVERY, sample).numpy()


@functools.cache
def _problem(name: str, seed: int, sharded: bool) -> Any:
    torch = require("torch", "bench")
    torch.manual_seed(seed)
    length, make = _MASKS[name]
    mask = make(length, seed)
    heads = _HEADS, _KV_HEADS, _KV_HEADS, _HEADS
    inputs = [torch.randn(1, count, length, _HEAD_SIZE) for count in heads]
    attend, positions = functools.partial(mf.attention, mask=mask), torch.arange(length)
    if sharded:
        context = require("maskfuse.distributed", "bench").ContextParallel(mask, length)
        attend, positions = context.attention, context.positions
        inputs = list(map(context.shard, inputs))
    return attend, positions, [x.requires_grad_() for x in inputs]
