"""The limits lie above real use, and past them the refusal takes little memory and time."""

import functools
import operator
import pickle
import re

import numpy as np
import pytest

import maskfuse as mf
from isolated import run_isolated

PAST_THE_LIMITS = {
    "mf.causal().plan(1, 2**27 + 1)": "ValueError.*k_len is 134217729; the limit is 134217728",
    "mf.causal().dense(2**40, 2**40)": "ValueError.*q_len is 1099511627776; the limit",
    "mf.subsequent_mask(2**62)": "ValueError.*the limit is 134217728",
    "mf.documents(lengths=[2**27] * 1000)": "ValueError.*sum of lengths.*the limit",
    "mf.padding_mask(np.zeros((2**30, 0), int))": "ValueError.*limit of 4 GiB",
    "mf.causal().at(-2**62)": "ValueError.*within the length limit",
    "mf.from_dense(np.broadcast_to(True, (2, 2**40)))": "ValueError.*key length.*the limit",
    "mf.attention(*[np.zeros((1, 1, 2, 10**5))] * 3)": "ValueError.*head size 100000.*to 1024",
    "mf.attention(*[np.broadcast_to(1.0, (1, 1, 2**27 + 1, 64))] * 3)": "ValueError.*the limit",
    "mf.attention(*[np.broadcast_to(1.0, (1, 1, 2**27 + n, 64)) for n in (0, 1, 1)])": "V.*limit",
    "mf.attention_weights(*[np.broadcast_to(1.0, (1, 1, 2**20, 1025))] * 2)": "ValueError.*head",
    "mf.attention(*[np.broadcast_to(1.0, (1, 1, 2, 2**40))] * 3)": "ValueError.*head size",
    "mf.attention_weights(*[np.broadcast_to(1.0, (1, 1, 2**28, 1))] * 2)": "ValueError.*the limit",
    "(mf.causal() & mf.prefix(range(999))).plan(2**27, 2**27)": "ValueError.*limit of 4 GiB",
    "mf.causal().count(2**10, 2**10, batch=2**40, heads=2**20)": "ValueError.*64 bits",
    "grown(lambda m: ~(m | mf.window(1)))": "ValueError.*limit of 256 levels",
    "grown(lambda m: m.at(0))": "ValueError.*limit of 256 levels",
    "grown(lambda m: m | m)": "ValueError.*limit of 16384 terms",
    "grown(lambda m: mf.per_head([m] * 64))": "ValueError.*limit of 16384 terms",
    # Within the limits, and past the cap.
    "mf.causal().plan(2**27, 2**27)": "MemoryError",
    "(mf.documents(np.arange(2**20) % 2) & mf.padding(keep=np.arange(2**20) % 3 > 0))"
    ".plan(2**20, 2**20)": "MemoryError",
}


@pytest.fixture(scope="module")
def refusals():
    printed = run_isolated(
        f"""
        def grown(step, mask=mf.causal()):
            while True:
                mask = step(mask)

        cap_memory(300)
        for call in {list(PAST_THE_LIMITS)}:
            try:
                print("no error", eval(call))
            except (ValueError, MemoryError) as error:
                print(type(error).__name__, error)
        assert mf.causal().count(4, 4) == 10
        """,
        cpu_seconds=20,
    )
    return dict(zip(PAST_THE_LIMITS, printed.splitlines(), strict=True))


@pytest.mark.parametrize("call", PAST_THE_LIMITS)
def test_refusals(call, refusals):
    assert re.match(PAST_THE_LIMITS[call], refusals[call]), refusals[call]


def test_a_failed_allocation_in_a_kernel_is_an_exception():
    printed = run_isolated("""
        q = np.ones((1, 2, 64, 512), np.float16)
        k = np.broadcast_to(q[:, :, :1], (1, 2, 2**16, 512))
        out, lse = mf.attention(q, q, q, return_lse=True)
        upstream = (out, lse, out, None)
        cap_memory(256 + 16)  # Room for d_k and d_v, but not for their sums in float32.
        try:
            mf._calls.backward(q, k, k, None, {}, upstream, False, False)
        except MemoryError as error:
            print(error)
        assert np.array_equal(mf.attention(q, q, q), out)
    """)
    assert printed == "std::bad_alloc"


def test_the_longest_cache():
    k = np.broadcast_to(np.float32(1), (1, 1, 2**27, 1))
    out, lse = mf.attention(0 * k[:, :, :1], k, k, mf.window(99) | mf.prefix(28), return_lse=True)
    assert (out.item(), lse.item()) == pytest.approx((1, np.log(128)))


def test_a_chain_of_thousands_of_terms():
    mask = functools.reduce(operator.or_, (mf.window(0).at(2 * n) for n in range(5000)))
    for copy in (mask, pickle.loads(pickle.dumps(mask))):
        assert np.array_equal(copy.dense(1, 10_000).ravel(), np.arange(10_000) % 2 == 0)
    assert repr(mask).count("|") == 4999


def test_the_deepest_expression():
    mask = mf.causal()
    for depth in range(255):
        mask = mask | mf.window(0) if depth % 2 else mask & mf.window(1)
    assert mask.count(10, 10) == pickle.loads(pickle.dumps(mask)).count(10, 10) == 19


def test_many_masks_and_shapes_leave_memory_flat():
    growth = run_isolated("""
        x = np.ones((1, 1, 200, 1), np.float32)

        def churn(numbers):
            for n in numbers:
                mf.attention(x[:, :, :8], x, x, mf.window(n) & mf.padding([n % 200], side="left"))
                mf.causal().plan(50, n)
                if n % 10 == 0:
                    mf.from_function(lambda b, h, p, j: j < p).plan(8, 8)
                    mf.attention(x, x, x, np.eye(200, k=n % 200, dtype=bool)[None])

        churn(range(2000))
        before = peak_mib()
        churn(range(2000, 102_000))
        print(peak_mib() - before)
    """)
    assert float(growth) < 2
