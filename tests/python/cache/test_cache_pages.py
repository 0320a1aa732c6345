"""Pages: sharing, eviction, layers, packed rows, and memory that stays flat."""

import pickle
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import maskfuse as mf
from cache_machine import MASKS, Machine

PAGE = 64
PAGE_BYTES = 2 * PAGE * 4  # With one head and one channel.


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_every_operation_matches_plain_lists(mask, seed):
    Machine(seed, mask, mf.KVCache, lambda c: pickle.loads(pickle.dumps(c)), mf.attention).run(120)


def counting(first, end, batch=1):
    """Keys of 0, and values that count. So a result is the mean of the slots that its row sees."""
    v = np.tile(np.arange(first, end, dtype=np.float32)[:, None], (batch, 1, 1, 1))
    return np.zeros_like(v), v


def means(cache, queries=1, mask=None, **options):
    q = np.zeros((len(cache.lengths), 1, queries, 1), np.float32)
    return cache.attend(q, mask, **options)[:, 0, :, 0].round(2).tolist()


def test_forks_share_pages_until_one_is_written():
    cache = mf.KVCache()
    cache.append(*counting(0, 10 * PAGE + 1))
    cache.reorder([0] * 32)
    assert cache.nbytes == pickle.loads(pickle.dumps(cache)).nbytes == 11 * PAGE_BYTES
    cache.append(*counting(0, 1, 32), [1] + [0] * 31)
    assert cache.nbytes == 12 * PAGE_BYTES
    cache.reorder([5])
    assert cache.nbytes == 11 * PAGE_BYTES
    cache.truncate(PAGE)
    assert cache.nbytes == PAGE_BYTES


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("heads", "queries"), [(2, 1), (8, 1), (8, 5)])
def test_a_shared_prompt_leaves_each_sample_its_bits(heads, queries, threads, monkeypatch):
    monkeypatch.setattr("maskfuse._threads._chosen", threads)
    rng = np.random.default_rng(0)
    prompts, own = (
        rng.standard_normal((2, n, 2, t, 72), np.float32) for n, t in ((2, 2100), (5, 700))
    )
    q = rng.standard_normal((5, heads, queries, 72), np.float32)
    order, lengths = [0, 1, 0, 0, 1], [700, 5, 90, 6, 333]
    cache = mf.KVCache()
    cache.append(*prompts)
    cache.reorder(order)
    cache.append(*own, lengths)
    for b, got in enumerate(cache.attend(q)):
        k, v = np.concatenate([prompts[:, [order[b]]], own[:, [b], :, : lengths[b]]], 3)
        np.testing.assert_array_equal(got, mf.attention(q[[b]], k, v, mf.causal())[0])


@pytest.mark.parametrize(
    ("mask", "pages"),
    [
        (mf.window(31), 1),
        (mf.window(10, dilation=10), 2),
        (mf.window(31) | mf.prefix([65]), 3),
        (mf.causal() & (mf.chunks(256) | mf.prefix([4])), 5),
        ((mf.window(3) | mf.prefix([300])) & mf.window(600), 1),
        (mf.per_head([mf.window(3), mf.window(200)]), 4),
        (mf.prefix([100]), 3),
        (~mf.window(31), 16),
        (mf.from_function(lambda b, h, p, j: j > p - 5), 16),
    ],
    ids=repr,
)
def test_pages_that_no_later_query_sees_are_freed(mask, pages):
    cache, q = mf.KVCache(mask=mask), np.zeros((1, 2, 1, 1), np.float32)
    for first, end in (0, 700), (700, 999), (999, 1000):
        cache.append(*counting(first, end))
    assert cache.nbytes == pages * PAGE_BYTES
    expected = mf.attention(q, *counting(0, 1000), mf.causal() & mask)
    np.testing.assert_array_equal(cache.attend(q), expected)


def test_what_has_been_freed_is_never_silently_missing():
    cache = mf.KVCache(mask=mf.window(9))
    cache.append(*counting(0, 300))
    cache.append(*counting(300, 302))
    assert means(cache, 30)[0][0] == 267.5
    with pytest.raises(ValueError, match=r"attend: the query in slot 202 .* key 193, .* let go"):
        means(cache, 100)
    with pytest.raises(ValueError, match=r"truncate: lengths\[0\] is 260, .* keys 0 to 255"):
        cache.truncate(260)
    cache.append(*counting(202, 303), [1], side="left")  # Its padding stands among freed keys.
    assert means(cache, 101)[0][-1] == 297.5
    cache.truncate(0)
    cache.append(*counting(0, 3))
    assert means(cache) == [[1]]


def test_a_packed_call_serves_chunks_steps_and_drafts():
    cache = mf.KVCache()
    cache.append(*counting(0, 2, 4))
    v = np.array([2, 3, 4, 5, 8, 5, 8, 11], np.float32).reshape(1, 1, 8, 1)
    cache.append(0 * v, v, [4, 1, 2, 1], packed=True)
    parents = [[-1, 0, 1], [-1, 0, 0], [-1, -1, 0], [-1, 0, 0]]
    assert cache.attend(v, mf.tree(parents)).ravel().tolist() == [1, 1.5, 2, 2.5, 3, 2, 3, 4]
    sinks = mf.window(0) | mf.prefix([0, 0, 0, 1]).at([0, 0, 0, 0])
    assert cache.attend(v, sinks).ravel().tolist() == [2, 3, 4, 5, 8, 5, 8, 5.5]
    cache.accept([[0, 3], [], [1], [0]])
    assert means(cache) == [[2], [0.5], [3], [4]]


def test_layers_share_a_plan_and_must_keep_in_step():
    cache, (k, v) = mf.KVCache(layers=2), counting(0, 3)
    cache.append(k, v)
    for call, words in (
        (lambda: cache.append(k, v), "layer 0 has appended in this step already"),
        (lambda: cache.append(k, v, [2], layer=1), "must append alike"),
        (lambda: cache.append(k, v, layer=2), "layer is 2; it must be from 0 to 1"),
        (lambda: cache.attend(k, layer=1), "layer 1 has not appended"),
        (lambda: cache.truncate(1), "layer 1 has not appended"),
        (lambda: pickle.dumps(cache), "layer 1 has not appended"),
    ):
        with pytest.raises(ValueError, match=words):
            call()
    cache.append(k, 2 * v, layer=1)
    assert (means(cache), means(cache, layer=1)) == ([[1]], [[2]])


def test_a_new_or_emptied_cache_takes_requests():
    cache = mf.KVCache()
    cache.add(2)
    assert cache.lengths == [0, 0]
    with pytest.raises(ValueError, match=r"k has shape \[1, 1, 3, 1\]"):
        cache.append(*counting(0, 3))
    cache.append(*counting(0, 3, 2))
    cache.reorder([])
    cache.add()
    cache.append(*counting(4, 7))
    assert means(cache) == [[5]]


def test_a_masks_function_cannot_change_the_cache_under_its_own_call():
    cache = mf.KVCache()
    cache.append(*counting(0, 3))

    def meddle(b, h, p, j):
        if j.size == 3:
            cache.append(*counting(0, 9999))
        return j >= 0

    with pytest.raises(ValueError, match="cannot change during another call"):
        means(cache, mask=mf.from_function(meddle))
    assert cache.lengths == [3]


def memory(field):
    """Of the process: 0 is the mapped, and 1 the resident."""
    return int(Path("/proc/self/statm").read_text().split()[field]) * resource.getpagesize()


@contextmanager
def little_memory_left():
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (memory(0) + 2**28, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def test_a_failed_allocation_changes_nothing():
    huge = np.broadcast_to(np.float32(1), (2, 1, 2**20, 1024))
    cache = mf.KVCache()
    with little_memory_left(), pytest.raises(MemoryError):
        cache.append(huge, huge)
    assert (cache.lengths, cache.keys) == ([], None)
    cache.append(huge[:1, :, :3], huge[:1, :, :3])
    cache.reorder([0, 0])
    before = pickle.dumps(cache), cache.nbytes
    for call in lambda: cache.append(huge, huge), lambda: cache.reserve(2**20):
        with little_memory_left(), pytest.raises(MemoryError):
            call()
        assert (pickle.dumps(cache), cache.nbytes) == before


def growth(step, steps):
    """Of the resident memory, after the first tenth."""
    for n in range(steps):
        if n == steps // 10:
            before = memory(1)
        step(n)
    return memory(1) - before


def test_memory_is_flat_over_100_000_steps_under_a_window():
    cache, x = mf.KVCache(mask=mf.window(31)), np.ones((1, 2, 1, 64), np.float32)

    def step(n):
        cache.append(x, x)
        assert n % 10 or cache.attend(x).all()

    assert growth(step, 100_000) < 2**20  # The tokens take 100 MB.
    assert cache.nbytes <= 2 * 2 * PAGE * x.nbytes


def test_memory_is_flat_over_100_000_requests():
    cache, x = mf.KVCache(), np.ones((1, 2, 70, 8), np.float32)
    cache.append(x, x)
    cache.reorder([0] * 4)

    def step(n):
        cache.reorder([0, 2, 3, 0])  # The oldest request ends, and the prompt is forked.
        cache.append(x, x, [0, 0, 0, 70], packed=True)

    assert growth(step, 100_000) < 2**20
    assert cache.nbytes == 8 * 2 * PAGE * 2 * 8 * 4
