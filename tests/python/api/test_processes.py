"""Threads, worker processes, Ctrl-C and shutdown."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from torch.utils.data import DataLoader

import maskfuse as mf
from isolated import run_isolated

X = np.random.default_rng(0).standard_normal((1, 4, 300, 32), np.float32)


def decoder_mask(length):
    return mf.causal() & mf.padding(keep=[np.arange(300) < length])


def attend_in_worker(length):
    mf.set_num_threads(2)
    return decoder_mask(length), mf.attention(X, X, X, decoder_mask(length))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers_after_the_parent_has_used_threads(start, set_threads):
    set_threads(2)
    lengths = [100, 250]
    expected = [mf.attention(X, X, X, decoder_mask(length)) for length in lengths]
    loader = DataLoader(
        lengths,
        batch_size=None,
        collate_fn=attend_in_worker,
        num_workers=1,
        multiprocessing_context=start,
        timeout=600,
    )
    for (mask, out), parents in zip(loader, expected, strict=True):
        assert np.array_equal(out, parents)
        assert np.array_equal(mf.attention(X, X, X, mask), parents)


def test_threads_share_a_mask_that_calls_back_into_python():
    shared = mf.from_function(lambda b, h, p, j: j <= p)

    def attend(length, mask=shared):
        return mf.attention(*[X[:, :, :length]] * 3, mask)

    lengths = list(range(100, 300, 10)) * 4
    with ThreadPoolExecutor(8) as pool:
        for length, out in zip(lengths, pool.map(attend, lengths), strict=True):
            assert np.array_equal(out, attend(length, mf.causal()))


# Each would run for many minutes, and the cap on CPU time ends a process that is not interrupted.
LONG_CALLS = {
    "forward": "mf.attention(long, long, long)",
    "float64": "mf.attention(*[ones(2**20, 16, np.float64)] * 3)",
    "backward": "mf._calls.backward(long, long, long, None, {}, "
    "(long, long[..., 0], long, None), False, False)",
    "planning": "mf.per_head([chain] * 2).plan(2**24, 2**24)",
    "scanning": "mf.from_dense(np.lib.stride_tricks.sliding_window_view(np.ones(2**23), 2**22))",
    "counting": "mf.per_head([chain] * 2).count(2**24, 2**24)",
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_interrupts_a_long_call(name):
    script = f"""
        import functools, operator, os, signal, threading

        def ones(length, size, dtype=np.float32):
            return np.broadcast_to(np.ones(size, dtype), (1, 1, length, size))

        long = ones(2**21, 16)
        chain = functools.reduce(operator.and_, map(mf.window, range(1000)))
        mf.set_num_threads(2)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.4, os.kill, (os.getpid(), signal.SIGINT)).start()
            {LONG_CALLS[name]}
        except KeyboardInterrupt:
            print(mf.attention(*[ones(512, 16)] * 3).mean())
    """
    assert run_isolated(script, cpu_seconds=8) == "1.0"


@pytest.mark.parametrize(
    ("length", "mask"),
    [(64, None), (2**20, None), (2**16, "mf.from_function(lambda b, h, p, j: j == p)")],
    ids=["short-calls", "one-long-call", "calling-back"],
)
def test_python_exits_cleanly_while_a_daemon_thread_attends(length, mask):
    script = f"""
        import threading, time

        class SlowShutdown:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)

        def attend(x=np.broadcast_to(np.float32(1), (1, 1, {length}, 16))):
            while True:
                mf.attention(x, x, x, {mask})

        threading.Thread(target=attend, daemon=True).start()
        time.sleep(0.1)
        np.lingering = SlowShutdown()
        print("done")
    """
    assert run_isolated(script) == "done"
