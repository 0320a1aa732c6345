"""A cache shared between threads, processes and files, and kept out of recorded graphs."""

import copy
import io
import itertools
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import maskfuse as mf


@pytest.fixture
def restless():
    """Python switches threads as often as it can."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


def filled(value, tokens=1):
    return np.full((1, 1, tokens, 16), value, np.float32)


def test_threads_that_append_lose_no_token(restless):
    cache = mf.KVCache()

    def work(thread):
        for n in range(50):
            cache.append(filled(0), filled(50 * thread + n))
            cache.reorder([0])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert sorted(cache.values[0, 0, :, 0]) == list(range(400))


@pytest.mark.parametrize("change", ["append", "reorder", "truncate", "copy", "pickle", "keys"])
def test_every_call_waits_for_one_in_progress(change):
    calls = {
        "append": lambda: cache.append(filled(0), filled(5)),
        "reorder": lambda: cache.reorder([0, 0]),
        "truncate": lambda: cache.truncate(0),
        "copy": lambda: copy.copy(cache),
        "pickle": lambda: pickle.dumps(cache),
        "keys": lambda: cache.keys,
    }
    cache, other, waited = mf.KVCache(), threading.Thread(target=calls[change]), []
    cache.append(filled(0, 3), filled(1, 3))

    def during_attend(b, h, p, j):
        if j.size == 3 and not waited:
            other.start()
            other.join(0.05)
            waited.append(other.is_alive() and cache.lengths == [3])
        return j >= 0

    assert (cache.attend(filled(0), mf.from_function(during_attend)) == 1).all()
    other.join()
    assert waited == [True]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_another_threads_call_can_use_the_cache():
    cache, inside, forked = mf.KVCache(), threading.Event(), threading.Event()
    cache.append(filled(0, 3), filled(1, 3))

    def stall(b, h, p, j):
        if j.size == 3:
            inside.set()
            forked.wait()
        return j >= 0

    thread = threading.Thread(target=cache.attend, args=(filled(0), mf.from_function(stall)))
    thread.start()
    inside.wait()
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            cache.append(filled(0), filled(5))
        finally:
            os._exit(cache.lengths[0])
    forked.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4


X = torch.ones(1, 1, 1, 8)
CALLS = {
    "append": lambda cache, x: cache.append(x, x),
    "attend": lambda cache, x: cache.attend(x),
    "reorder": lambda cache, x: cache.reorder([0]),
    "truncate": lambda cache, x: cache.truncate(0),
}


def started(x=X):
    cache = mf.KVCache()
    cache.append(x, x)
    return cache


@pytest.mark.parametrize("name", CALLS)
def test_a_trace_is_refused(name):
    cache = started()

    def step(x):
        CALLS[name](cache, x)
        return x + 1

    with pytest.raises(RuntimeError, match=f"KVCache.{name}: a cache cannot be traced"):
        make_fx(step)(X)
    with FlopCounterMode(display=False):  # It watches, and records nothing.
        CALLS[name](started(), X)
    assert cache.lengths == [1]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_captured_step_advances_on_each_cuda_replay():
    tokens = torch.randn(5, 2, 2, 1, 64, device="cuda").bfloat16()
    x, caches, graph = tokens[0].clone(), (mf.KVCache(8), mf.KVCache()), torch.cuda.CUDAGraph()
    for cache in caches:
        cache.append(x, x)
    with torch.cuda.graph(graph):
        caches[0].append(x, x)
        out = caches[0].attend(x)
        with pytest.raises(RuntimeError, match="only append and attend"):
            caches[0].truncate(0)
    for token in tokens[1:]:
        x.copy_(token)
        graph.replay()
        caches[1].append(token, token)
        assert torch.equal(out, caches[1].attend(token))
    assert caches[0].lengths == [5, 5]


def ragged(convert, side="left"):
    """Lengths 5 and 2, of which the last 3 and 1 came in one append. Padding holds 99."""
    cache = mf.KVCache(40)
    for values, lengths, padding in (
        ([[1, 2], [8, 99]], [2, 1], "right"),
        ([[3, 4, 5], [99, 99, 16] if side == "left" else [16, 99, 99]], [3, 1], side),
    ):
        v = convert(np.array(values, np.float32)[:, None, :, None])
        cache.append(0 * v, v, lengths, side=padding)
    return cache


@pytest.mark.parametrize("convert", [np.asarray, lambda x: torch.from_numpy(x).bfloat16()])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_pickled_cache_goes_on_as_the_original_does(convert, side):
    cache = ragged(convert, side)
    q = convert(np.ones((2, 1, 3, 1), np.float32))
    for change in lambda c: None, lambda c: c.truncate([4, 0]), lambda c: c.append(q, q):
        change(cache)
        twin = pickle.loads(pickle.dumps(cache))
        assert (twin.lengths, twin.nbytes) == (cache.lengths, cache.nbytes)
        assert (type(twin.keys), twin.keys.dtype) == (type(q), q.dtype)
        assert twin.attend(q).tolist() == cache.attend(q).tolist()


def test_new_and_emptied_caches_pickle():
    twin = pickle.loads(pickle.dumps(mf.KVCache(7)))
    assert (twin.lengths, twin.capacity, twin.keys) == ([], 7, None)
    cache = ragged(np.asarray)
    cache.reorder([])
    assert pickle.loads(pickle.dumps(cache)).keys.shape == (0, 1, 0, 1)


def test_a_pickle_holds_no_truncated_token():
    cache = mf.KVCache()
    cache.append(*[np.full((2, 1, 4, 1), 1234.5, np.float32)] * 2)
    cache.truncate([4, 1])
    assert pickle.dumps(cache).count(np.float32(1234.5).tobytes()) == 2 * 5


def test_a_checkpoint_keeps_its_dtype_under_autocast():
    file = io.BytesIO()
    torch.save({"cache": ragged(torch.from_numpy)}, file)
    file.seek(0)
    with torch.serialization.safe_globals([mf.KVCache]), torch.autocast("cpu"):
        assert torch.load(file)["cache"].values.dtype == torch.float32


def test_format_1_opens():
    cache = pickle.loads((Path(__file__).parent / "cache-format-1.pickle").read_bytes())
    assert cache.lengths == [5, 2]
    means = cache.attend(np.zeros((2, 1, 3, 1), np.float32))[:, 0, :, 0]
    np.testing.assert_allclose([*means[0], means[1, 2]], [2, 2.5, 3, 12], rtol=1e-6)


def test_a_damaged_pickle_is_refused_or_safe_to_use():
    state = ragged(np.asarray).__getstate__()
    data, refused = state["bytes"], 0
    with pytest.raises(ValueError, match=r"format 2, .* upgrade"):
        mf.KVCache().__setstate__(state | {"bytes": b"\2" + data[1:]})
    for wrong in data[:-1], data + b"\0", b"", "text":
        with pytest.raises(ValueError, match="damaged"):
            mf.KVCache().__setstate__(state | {"bytes": wrong})
    for index, value in itertools.product(range(19), [-1, 0, 1, 2, 16, 999, 2**62]):
        numbers, cache = np.frombuffer(data, np.int64).copy(), mf.KVCache()
        numbers[index] = value
        try:
            cache.__setstate__(state | {"bytes": numbers.tobytes()})
        except ValueError:
            refused += 1
        else:
            assert np.isin(cache.values, [0, 1, 2, 3, 4, 5, 8, 16]).all()
    assert refused > 80
