"""The parts of the GPU suites that need no GPU."""

import itertools
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from maskfuse.tools.bench import gpu
from maskfuse.tools.bench.device_timing import race_on_device
from maskfuse.tools.bench.measure import our_call
from maskfuse.tools.bench.peers import fa4
from maskfuse.tools.bench.problem import Problem
from maskfuse.tools.bench.workloads import Workload


def formula(q, k, v, window_size, softmax_scale=None):
    """What FlashAttention documents, on [..., L, H, D]: windows are aligned at the bottom right."""
    left, right = (side if side >= 0 else np.inf for side in window_size)
    ahead = (
        torch.arange(k.shape[-3]) - torch.arange(k.shape[-3] - q.shape[-3], k.shape[-3])[:, None]
    )
    arrays = (x.transpose(-3, -2).float() for x in (q, k, v))
    out = torch.nn.functional.scaled_dot_product_attention(
        *arrays, (ahead >= -left) & (ahead <= right), scale=softmax_scale, enable_gqa=True
    )
    return out.transpose(-3, -2).to(q.dtype), None


def varlen_formula(q, k, v, *, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, **options):
    rows, keys = cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()
    assert (max(rows), max(keys)) == (max_seqlen_q, max_seqlen_k)
    sequences = zip(q.split(rows), k.split(keys), v.split(keys), strict=True)
    return torch.cat([formula(*sequence, **options)[0] for sequence in sequences]), None


@pytest.mark.parametrize(
    ("mask", "queries", "form"),
    [
        ("none", 5, "dense"),
        ("causal", 5, "dense"),
        ("causal window", 70, "dense"),
        ("two-sided window", 70, "dense"),
        ("left padding", 1, "varlen"),
        ("padding, rows too", 70, "varlen"),
        ("causal & padding, rows too", 70, "varlen"),
        ("causal & documents", 70, "varlen"),
    ],
)
def test_flash_attention_is_asked_for_the_same_mask(mask, queries, form, monkeypatch):
    stand_in = SimpleNamespace(flash_attn_func=formula, flash_attn_varlen_func=varlen_formula)
    monkeypatch.setitem(sys.modules, "flash_attn.cute", stand_in)
    w = Workload("", mask, 3, 4, queries, 70, 16, 2, "float16", option="scale", backward=True)
    problem = Problem(w)
    assert problem.agree(our_call(problem)(), fa4.forms(problem)[form]()())


@pytest.mark.parametrize("workload", gpu.PATTERNS, ids=lambda w: w.name)
def test_each_pattern_says_what_its_mask_says(workload):
    problem = Problem(replace(workload, heads=1, queries=1024, keys=1024, device="cpu"))
    dense = problem.mask().dense(1024, 1024)
    assert 0 < dense.mean() < 0.5
    assert (dense == np.asarray(problem.dense())).all()


def test_a_device_turn_waits_behind_a_spin_and_a_flush_and_the_order_changes():
    fake, log = MagicMock(), []
    fake.cuda._sleep = lambda cycles: log.append("spin")
    fake.empty().zero_ = lambda: log.append("flush")
    fake.cuda.Event().record = lambda: log.append("event")
    fake.cuda.Event().elapsed_time = lambda end: {"a": 1.0, "b": 3.0, "c": 2.0}[log[-2]]
    calls = {name: lambda name=name: log.append(name) for name in "abc"}
    assert race_on_device(fake, calls, 0.1) == {"a": 1e-3, "b": 3e-3, "c": 2e-3}

    order = log[3::5]
    assert log == [step for name in order for step in ("spin", "flush", "event", name, "event")]
    assert set(itertools.permutations("abc", 2)) <= set(itertools.pairwise(order))
