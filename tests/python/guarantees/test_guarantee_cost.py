"""Memory and work follow what is visible, and offsets are 64-bit."""

import numpy as np
import pytest
import torch

import maskfuse as mf
from isolated import run_isolated

SHUFFLE = np.random.default_rng(0).permutation(4096)


def holes(length):
    return mf.padding(keep=np.random.default_rng(0).random((1, length)) < 0.5)


def packed(length):
    return mf.documents(np.arange(length) // 700)


LINEAR_MASKS = {
    "causal": lambda n: mf.causal(),
    "decoder": lambda n: mf.causal() & mf.padding([n // 2], queries=True),
    "sinks": lambda n: mf.causal() & (mf.window(63) | mf.prefix([4])),
    "outside-chunks": lambda n: ~mf.chunks(100) | mf.window(3, 3),
    "packed": lambda n: mf.causal() & packed(n),
    "tree": lambda n: mf.tree([-1, 0, 0, 1, 2]),
    "holes": holes,
    "causal-holes": lambda n: mf.causal() & holes(n),
    "causal-or-holes": lambda n: mf.causal() | holes(n),
    "not-causal-holes": lambda n: ~(mf.causal() & holes(n)),
    "packed-holes": lambda n: packed(n) & holes(n) & mf.window(n // 8),
    "two-keeps": lambda n: mf.causal() & holes(n) & mf.padding(keep=[np.arange(n) % 3 > 0]),
}


@pytest.mark.parametrize("name", LINEAR_MASKS)
def test_a_plan_takes_a_few_bytes_a_token(name):
    length = 262_144
    assert LINEAR_MASKS[name](length).plan(length, length) <= 128 * length


def test_a_large_padded_batch_takes_a_few_bytes_a_token():
    batch, length = 32, 32_768
    mask = mf.padding(np.linspace(1, length, batch).astype(int)) & mf.window(2047)
    assert mask.plan(length, length, heads=32) <= 64 * batch * length


def test_a_million_tokens_need_little_memory_beyond_the_inputs():
    growth = run_isolated("""
        q, k, v = np.random.default_rng(0).random((3, 1, 1, 2**20, 16), np.float32)
        before = peak_mib()
        out = mf.attention(q, k, v, mf.causal() & (mf.window(63) | mf.prefix([4])))
        print(peak_mib() - before)
        for i in (0, 5, 67, 2**19, 2**20 - 1):
            keys = [j for j in sorted({0, 1, 2, 3, *range(i - 63, i + 1)}) if 0 <= j <= i]
            weights = np.exp(k[0, 0, keys].astype(float) @ q[0, 0, i] / 4)
            np.testing.assert_allclose(out[0, 0, i], weights @ v[0, 0, keys] / weights.sum(), 1e-5)
    """)
    assert float(growth) <= 256


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("name", LINEAR_MASKS)
def test_only_tiles_with_a_visible_pair_are_computed(name):
    length = 4096
    mask, x = LINEAR_MASKS[name](length), np.zeros((1, 1, length, 8), np.float32)
    tiles = np.broadcast_to(mask.dense(length, length), (1, 1, length, length))
    tiles = tiles.reshape(length // 64, 64, length // 16, 16).any((1, 3))
    work = mf.explain(x, x, x, mask)
    assert work.kernel == "cpu"
    assert mask.count(length, length) == work.visible_pairs <= work.computed_pairs
    assert work.computed_pairs <= tiles.sum() * 64 * 16


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("mask", "share"),
    [
        (mf.neighborhood((64, 64), 13), 0.65),
        (mf.neighborhood((64, 64), 13, dilation=2), 0.65),
        (mf.neighborhood((8, 16, 32), (5, 7, 7)), 0.45),
        (mf.window(255, dilation=4), 0.8),
        (mf.window(31, 31, dilation=32), 0.6),
        (mf.causal() & holes(4096), 0.95),
        (mf.documents(np.arange(4096) % 32), 0.95),
        (mf.causal() & mf.documents(SHUFFLE % 8), 0.85),
        (mf.padding(keep=[SHUFFLE < 1000], queries=True), 0.95),
        (mf.window(255).select(4096, 4096, SHUFFLE, SHUFFLE), 0.85),
    ],
    ids=[
        *("image", "dilated-image", "video", "dilated", "widely-dilated", "holes"),
        *("interleaved", "clusters", "rows", "shuffled"),
    ],
)
def test_work_on_scattered_keys_is_mostly_on_visible_pairs(mask, share):
    x = np.zeros((1, 1, 4096, 8), np.float32)
    assert mf.explain(x, x, x, mask).visible_share >= share


def test_queries_stay_in_order_where_sorting_would_part_neighbours():
    x, keys = np.zeros((1, 1, 4096, 8), np.float32), np.arange(4096)
    mask = mf.window(64, 64) | mf.from_dense(keys == SHUFFLE[:, None])
    assert "reordered" not in mf.explain(x, x, x, mask).method


def test_backward_visits_only_what_is_visible(device):
    """All 2^36 pairs would take many minutes."""
    q, k, v = (torch.ones(1, 1, 2**18, 2, device=device, requires_grad=True) for _ in range(3))
    assert mf.explain(q, k, v, mf.chunks(4)).computed_pairs <= 128 * 2**18
    mf.attention(q, k, v, mf.chunks(4)).sum().backward()
    torch.testing.assert_close(v.grad, torch.ones_like(v))


@pytest.mark.parametrize("axis", range(4))
def test_offsets_past_32_bits(axis, device):
    """The memory is never touched between the few elements in use."""
    compact = torch.randn(2, 2, 2, 2, generator=torch.Generator().manual_seed(0)).half().to(device)
    strides = [8, 4, 2, 1]
    strides[axis] = 2**31 + 16
    spread = compact.new_empty_strided(compact.shape, strides).copy_(compact)
    results = []
    for x in (compact.requires_grad_(), spread.requires_grad_()):
        out = mf.attention(x, x, x, mf.causal(), bias=x)
        results.append((out, *torch.autograd.grad(out, x, x.detach())))
    torch.testing.assert_close(results[1], results[0], atol=1e-2, rtol=1e-2)
