"""What each rank runs to make a mistake. Most are made by rank 1 alone."""

import datetime
import os

import torch
from torch import distributed

import maskfuse as mf
from maskfuse.distributed import ContextParallel


def odd(usual, other):
    return other if distributed.get_rank() == 1 else usual


def attend(mask=None, shape=(1, 2, 10, 4), dtype=torch.float32, grad=True, **options):
    x = torch.ones(shape, dtype=dtype, requires_grad=grad)
    ContextParallel(mask, 40).attention(x, x, x, **options)


def other_answers():
    reach = [3]
    context = ContextParallel(mf.from_function(lambda b, h, p, j: p - j < reach[0]), 40)
    reach[0] = odd(3, 4)
    context.attention(*torch.ones(3, 1, 1, 10, 4))


def other_context():
    contexts = [ContextParallel(mask, 40) for mask in (mf.causal(), mf.window(3))]
    odd(*contexts).attention(*torch.ones(3, 1, 1, 10, 4))


def skipped_backward():
    context, x = ContextParallel(mf.causal(), 40), torch.ones(1, 1, 10, 4, requires_grad=True)
    out = context.attention(x, x, x)
    odd(out.sum().backward, lambda: context.attention(x, x, x))()


def other_backward():
    context, x = ContextParallel(mf.causal(), 40), torch.ones(1, 1, 10, 4, requires_grad=True)
    odd(context.attention(x, x, x), context.attention(x, x, x)).sum().backward()


def holes(at):
    return mf.padding(keep=torch.arange(40)[None] != at)


# Each with what every rank's error says.
MISTAKES = {
    "mask": (
        lambda: ContextParallel(mf.window(odd(3, 4)), 40),
        r"disagree on the mask: rank 0 has window\(3\).* rank 1 has window\(4\)",
    ),
    "array": (lambda: ContextParallel(holes(odd(20, 21)), 40), "disagree on the mask"),
    "length": (lambda: ContextParallel(None, odd(40, 41)), "the length: rank 0 has 40, .* has 41"),
    "no mask": (lambda: ContextParallel(odd(None, "causal"), 40), "rank 1 refused.*mask is a str"),
    "heads": (lambda: attend(shape=(1, odd(2, 3), 10, 4)), r"on q: .* \[1, 3, tokens, 4\]"),
    "tokens": (lambda: attend(shape=(1, 2, odd(10, 9), 4)), "rank 1 refused.*must have 10 tokens"),
    "dtype": (lambda: attend(dtype=odd(torch.float32, torch.float16)), "on q: .*float16"),
    "option": (lambda: attend(softcap=odd(None, 2)), "on softcap: rank 0 has None"),
    "bad option": (lambda: attend(softcap=odd(2, -2)), "rank 1 refused.*softcap"),
    "gradients": (lambda: attend(grad=odd(True, False)), "on needing gradients"),
    "answers": (other_answers, "on the function's answers"),
    "context": (other_context, "disagree on the mask"),
    "skipped backward": (skipped_backward, "on the call: .*backward"),
    "other backward": (other_backward, "on the forward call: .*number 1.*number 2"),
    "gather": (lambda: ContextParallel(None, 40).gather(torch.ones(10, odd(1, 2)), 0), "on x: "),
    "bias": (lambda: attend(bias=torch.ones(1)), "bias cannot be sharded"),
    "batch": (lambda: attend(mf.padding([40, 30, 20])), "batch"),
    "whole": (lambda: attend(shape=(1, 2, 40, 4)), "must have 10 tokens on axis 2"),
    "shard": (lambda: ContextParallel(None, 40).shard(torch.ones(1, 40)), "40 tokens on axis 2"),
    "negative length": (lambda: ContextParallel(None, -1), "length is -1"),
}


def make(name):
    MISTAKES[name][0]()


def lose_a_rank(how):
    """Rank 1 leaves between the ranks' agreement and their first exchange."""
    group = distributed.new_group()
    context = ContextParallel(mf.causal(), 40, group=group)
    group.set_timeout(datetime.timedelta(seconds=1))
    if distributed.get_rank() == 1:
        distributed.all_to_all_single = lambda *_, **__: os._exit(1) if how == "dies" else 1 / 0
    context.attention(*torch.ones(3, 1, 1, len(context.positions), 4))
