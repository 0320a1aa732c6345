"""Large results reuse the memory of freed ones, and never that of live ones."""

import copy

import numpy as np
import pytest
import torch

import maskfuse as mf
from isolated import run_isolated

SHAPE = (1, 4, 2**15, 64)  # 32 MiB, the least that is recycled.
KINDS = pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])


def copied(x):
    """Attention that gives its values."""
    return mf.attention(x, x, x, mf.window(0))


def filled(kind, value):
    return kind(np.full(SHAPE, value, np.float32))


def address(array):
    return np.asarray(array).ctypes.data


@KINDS
@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x[0, 3][5:], np.asarray, torch.as_tensor, torch.from_dlpack]
)
def test_any_view_of_a_result_keeps_its_memory(kind, view):
    kept = view(copied(filled(kind, 1)))
    later = [copied(filled(kind, 2)) for _ in range(4)]
    assert (kept == 1).all()
    assert all((out == 2).all() for out in later)


def test_a_freed_result_is_reused_and_overwritten_whole():
    x = filled(np.asarray, 1)
    first = address(copied(x))
    placeholder = np.empty_like(x)  # It would get that address if the memory had been unmapped.
    out = mf.attention(x, x, x, mf.padding([0]))
    assert address(out) == first != address(placeholder)
    assert not out.any()


def test_a_recycled_tensor_is_an_ordinary_one():
    x = torch.randn(1, 2**16, 4, 64).bfloat16().transpose(1, 2).requires_grad_()
    out = copied(x)
    assert (out.stride(), out.dtype, out._base) == (x.stride(), x.dtype, None)
    assert torch.equal(copy.deepcopy(out.detach()), x)
    assert torch.equal(out.detach().share_memory_(), x)
    (d_v,) = torch.autograd.grad(mf.attention(x.detach(), x.detach(), x, mf.window(0)), x, out)
    assert torch.equal(d_v, x)


def test_idle_memory_is_bounded():
    growth = run_isolated("""
        def mapped_mib():
            return int(open("/proc/self/statm").read().split()[0]) // 256
        x = np.broadcast_to(np.float32(1), (1, 4, 2**16, 64))
        nothing = mf.padding([0])
        mf.attention(x[:, :1], x[:, :1], x[:, :1], nothing)
        before = mapped_mib()
        results = [mf.attention(x, x, x, nothing) for _ in range(12)]
        del results
        print(mapped_mib() - before)
    """)
    assert 64 <= int(growth) <= 512 + 128
