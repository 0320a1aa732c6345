"""`KVCache` against attention over each sample's own tokens, kept in plain lists."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import maskfuse as mf

HEADS, KV_HEADS = 4, 2


@pytest.fixture(params=["numpy", "tensor", "cuda"])
def convert(request):
    """From a NumPy array to the kind of array under test."""
    if request.param == "numpy":
        return lambda array: array
    if request.param == "cuda":
        try:
            mf.attention(*[torch.zeros(1, 1, 1, 8, device="cuda")] * 3)
        except (AssertionError, RuntimeError, TypeError):
            pytest.skip("needs a GPU and a CUDA build")
        return lambda array: torch.from_numpy(array).cuda()
    return torch.from_numpy


def random_qkv(rng, batch, tokens):
    shapes = (HEADS, 8), (KV_HEADS, 8), (KV_HEADS, 3)
    return [rng.standard_normal((batch, tokens, h, d)).swapaxes(1, 2) for h, d in shapes]


def same(got, expected):
    assert_close(torch.as_tensor(got).cpu(), torch.as_tensor(expected).cpu())


RULES = {
    "causal": (None, {}),
    "sinks and window": (mf.window(2) | mf.prefix([1]), {"softcap": 2.0, "sinks": [0.0, 1, 2, 3]}),
    "chunks and alibi": (mf.chunks(3), {"alibi": [1.0, 0.5, 0.25, 0], "scale": 0.2}),
}


@pytest.mark.parametrize(("extra", "options"), RULES.values(), ids=RULES)
def test_each_sample_is_attended_as_if_alone(convert, extra, options):
    rng = np.random.default_rng(0)
    cache = mf.KVCache()
    alone = [[np.empty((1, KV_HEADS, 0, size)) for size in (8, 3)]] * 3
    rule = mf.causal() if extra is None else mf.causal() & extra
    for step in range(30):
        width, side = int(rng.integers(1, 6)), ("right", "left")[step % 2]
        q, k, v = random_qkv(rng, len(alone), width)
        counts = rng.integers(0, width + 1, len(alone)) if step % 3 else None
        cache.append(convert(k), convert(v), counts, side=side)
        out = cache.attend(convert(q), extra, **options)
        for b, count in enumerate([width] * len(alone) if counts is None else counts):
            real = np.s_[b : b + 1, :, width - count :] if side == "left" else np.s_[[b], :, :count]
            alone[b] = [
                np.concatenate([x, y[real]], 2) for x, y in zip(alone[b], (k, v), strict=True)
            ]
            same(out[real], mf.attention(q[real], *alone[b], rule, **options))
        if step % 4 == 1:
            samples = rng.integers(len(alone), size=rng.integers(1, 5))
            cache.reorder(samples)
            alone = [alone[b] for b in samples]
        if step % 5 == 2:
            kept = [max(n - int(rng.integers(3)), 0) for n in cache.lengths]
            cache.truncate(kept)
            alone = [[x[:, :, :n] for x in pair] for pair, n in zip(alone, kept, strict=True)]
        assert cache.lengths == [k.shape[2] for k, _ in alone]
    assert max(cache.lengths) > 20


def test_one_token_at_a_time_equals_all_at_once(convert):
    q, k, v = (convert(x.astype(np.float32)) for x in random_qkv(np.random.default_rng(1), 2, 40))
    whole, cache = mf.attention(q, k, v, mf.causal(), return_lse=True), mf.KVCache()
    for t in range(40):
        now = np.s_[:, :, t : t + 1]
        cache.append(k[now], v[now])
        for got, expected in zip(cache.attend(q[now], return_lse=True), whole, strict=True):
            same(got, expected[now])
    same(cache.keys, k)
    same(cache.values, v)


def test_a_draft_tree_follows_each_samples_own_last_key():
    rng = np.random.default_rng(2)
    (_, k, v), (q, draft_k, draft_v) = random_qkv(rng, 2, 6), random_qkv(rng, 2, 4)
    cache, drafts = mf.KVCache(), mf.tree([-1, 0, 0, -1])
    cache.append(k, v, [6, 2])
    cache.append(draft_k, draft_v)
    for b, n in enumerate([6, 2]):
        keys = (np.concatenate([x[[b], :, :n], y[[b]]], 2) for x, y in ((k, draft_k), (v, draft_v)))
        same(cache.attend(q, drafts)[[b]], mf.attention(q[[b]], *keys, drafts))


def test_fewer_queries_are_the_last_real_tokens_and_padding_is_never_read():
    values = np.array([[1, 2, 4, 8], [1, 2, np.nan, np.inf]]).reshape(2, 1, 4, 1)
    cache = mf.KVCache()
    cache.append(np.zeros_like(values), values, [4, 2])
    same(cache.attend(np.zeros((2, 1, 2, 1))).ravel(), np.array([7 / 3, 3.75, 1, 1.5]))
    across = cache.attend(np.zeros((2, 1, 4, 1)), causal=False)
    same(across.ravel(), np.repeat([3.75, 1.5], 4))


def reversed_on(axis):
    return lambda x: np.flip(x, axis) if isinstance(x, np.ndarray) else x.flip(axis)


VIEWS = {
    "later slots": lambda k, v: (k[:, :, 2:6], v[:, :, 2:6]),
    "k and v swapped": lambda k, v: (v[:, :, 3:7], k[:, :, 3:7]),
    "every other": lambda k, v: (k[:, :, ::2], v[:, :, 1::2]),
    "samples as heads": lambda k, v: (k.swapaxes(0, 1)[:, :, 4:], v.swapaxes(0, 1)[:, :, 4:]),
    "backwards": lambda k, v: (reversed_on(2)(k)[:, :, :4], reversed_on(0)(v)[:, :, 4:]),
}


@pytest.mark.parametrize("lengths", [None, [4, 3]])
@pytest.mark.parametrize("views", VIEWS.values(), ids=VIEWS)
def test_a_view_of_the_cache_is_appended_as_it_was(convert, views, lengths):
    k, v = np.arange(192.0).reshape(2, 2, 2, 8, 3)
    cache = mf.KVCache()
    cache.append(convert(k), convert(v))
    own = views(cache.keys, cache.values)
    cache.truncate(4)
    cache.append(*own, lengths)
    for held, before, added in zip((cache.keys, cache.values), (k, v), views(k, v), strict=True):
        expected = np.concatenate([before[:, :, :4], added], 2)
        for b, length in enumerate(cache.lengths):
            same(held[b, :, :length], expected[b, :, :length])


@pytest.mark.parametrize(
    ("k", "v", "words"),
    [
        ((1, 4096), (1, 8), "k has head size 4096"),
        ((1, 8), (1, 4096), "v has head size 4096"),
        ((1, 0), (1, 8), "k has head size 0"),
        ((2**27 + 1, 8), (2**27 + 1, 8), "134217728"),
    ],
)
def test_sizes_past_the_limits_are_refused_before_any_allocation(k, v, words):
    k, v = (np.broadcast_to(np.float32(0), (1, 2**20, *shape)) for shape in (k, v))
    with pytest.raises(ValueError, match=f"KVCache.append: .*{words}"):
        mf.KVCache(2**27).append(k, v, [1])


def test_growth_is_geometric_and_reserved_room_is_used_first():
    token, cache, capacities = np.zeros((1, 1, 1, 1)), mf.KVCache(100), []
    for _ in range(2000):
        cache.append(token, token)
        capacities.append(cache.capacity)
    assert set(capacities[:100]) == {128}
    assert len(set(capacities)) < 12
    assert capacities[-1] <= 3000


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_goes_its_own_way(duplicate):
    one, cache = np.ones((1, 1, 1, 1)), mf.KVCache()
    cache.append(one, one)
    twin = duplicate(cache)
    cache.append(one, 3 * one)
    twin.append(one, 5 * one)
    assert (cache.attend(one).item(), twin.attend(one).item()) == (2, 3)


def test_autocast_stores_the_low_precision():
    x, cache = torch.ones(1, 1, 2, 4), mf.KVCache()
    with torch.autocast("cpu", torch.bfloat16):
        cache.append(x, x.bfloat16())
        assert cache.attend(x).dtype == cache.keys.dtype == torch.bfloat16
    wide = mf.KVCache()
    wide.append(x, x)
    with torch.autocast("cpu", torch.bfloat16):
        assert wide.attend(x).dtype == wide.attend(x.bfloat16()).dtype == torch.bfloat16


def test_dropout_on_tensors_follows_pytorchs_seed():
    x, cache = torch.ones(1, 1, 40, 4), mf.KVCache()
    cache.append(x, x)
    torch.manual_seed(0)
    got = cache.attend(x, dropout=0.5)
    torch.manual_seed(0)
    assert torch.equal(got, mf.attention(x, x, x, mf.causal(), dropout=0.5))


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_a_compiled_step_gives_the_same_tokens():
    def step(cache, x):
        cache.append(x.sin(), x.cos())
        return cache.attend(x, mf.window(1)) + 1

    torch.compiler.reset()
    fast, caches = torch.compile(step, backend="aot_eager"), (mf.KVCache(), mf.KVCache())
    for x in torch.randn(3, 2, 2, 1, 4):
        assert_close(fast(caches[0], x), step(caches[1], x))


X = torch.zeros(2, 2, 3, 4)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda c: c.append(X[:1], X[:1]), ValueError, r"append: k has shape \[1, 2, 3, 4\]"),
        (lambda c: c.append(X, X[:, :, :1]), ValueError, r"append: v has shape \[2, 2, 1, 4\]"),
        (lambda c: c.append(X.half(), X.half()), TypeError, "append: k has dtype float16"),
        (lambda c: c.append(X.numpy(), X.numpy()), TypeError, "append: .* or all tensors"),
        (lambda c: c.append(X, X, [1, 4]), ValueError, r"append: lengths\[1\] is 4; .* 0 to 3"),
        (lambda c: c.append(X, X, [1, 1, 1]), ValueError, "append: lengths has 3 entries"),
        (lambda c: c.append(X, X, side="top"), ValueError, "append: side is 'top'"),
        (lambda c: c.append(X.clone().requires_grad_(), X), ValueError, "append: .*no_grad"),
        (lambda c: c.attend(X.clone().requires_grad_()), ValueError, "attend: .*no_grad"),
        (lambda c: c.attend(X[0]), ValueError, r"attend: q has shape \[2, 3, 4\]"),
        (lambda c: c.reorder([0, 2]), ValueError, "reorder: samples holds 2"),
        (lambda c: c.reorder([-1]), ValueError, "reorder: samples holds -1"),
        (lambda c: c.truncate(2), ValueError, r"truncate: lengths\[1\] is 2; .* 0 to 1"),
        (lambda c: c.attend(X[:1]), ValueError, r"attend: q has shape \[1, 2, 3, 4\]"),
        (lambda c: c.attend(X.numpy()), TypeError, "attend: .* or all tensors"),
        (lambda c: c.attend(X.half()), TypeError, "attend: q has dtype float16"),
        (lambda c: c.attend(X, mf.prefix([1, 2, 3])), ValueError, "attend: .* batch size 3"),
        (lambda c: c.append(X[:1], X[:1], [1, 1], packed=True), ValueError, "append: .* up to 2"),
        (lambda c: c.append(X[:1], X[:1], packed=True), ValueError, "append: .* need lengths"),
        (lambda c: c.accept([[1, 0], []]), ValueError, r"accept: rows\[0\] is \[1, 0\]"),
        (lambda c: c.accept([1]), ValueError, r"accept: rows\[1\] is \[1\]; .* range\(0, 1\)"),
        (lambda c: c.accept([[], [], []]), ValueError, "accept: rows has 3 lists"),
        (lambda c: c.add(-1), ValueError, "add: count is negative"),
        (lambda c: c.reserve(2**27), ValueError, "reserve: the new length"),
        (lambda _: mf.KVCache(page_size=24), ValueError, " page_size is 24"),
        (lambda _: mf.KVCache(layers=0), ValueError, " layers is 0"),
        (lambda _: mf.KVCache().attend(X), ValueError, "attend: nothing has been appended"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, error, words):
    cache = mf.KVCache()
    cache.append(X, X, [3, 1])
    with pytest.raises(error, match=f"^KVCache.{words}"):
        call(cache)
    assert cache.lengths == [3, 1]
