"""What a process or thread did before a call changes nothing about it."""

import subprocess
import sys

import pytest
import torch

import maskfuse as mf

LATE_IMPORT = """
import os, signal, torch

torch.set_num_threads(2)
x = torch.randn(1, 4, 1024, 32)
expected = torch.nn.functional.scaled_dot_product_attention(x, x, x).numpy()
if os.fork() == 0:
    signal.alarm(120)
    import maskfuse as mf

    out = mf.attention(*[x.numpy()] * 3)
    mf.set_num_threads(1)
    alone = mf.attention(*[x.numpy()] * 3)
    print(abs(out - expected).max() < 1e-4, (out == alone).all(), flush=True)
    os._exit(0)
os.wait()
"""


def test_a_forked_child_may_be_the_first_to_import_maskfuse():
    done = subprocess.run([sys.executable, "-c", LATE_IMPORT], capture_output=True, text=True)
    assert done.stdout == "True True\n", done.stderr


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_flushing_denormals_changes_no_bit(dtype, set_threads):
    q, k, v = torch.randn(3, 1, 4, 150, 16, generator=torch.Generator().manual_seed(0)).to(dtype)
    smallest = torch.finfo(dtype).smallest_normal
    inputs = [x.requires_grad_() for x in (q, k, v * smallest)]

    def results():
        out, lse = mf.attention(*inputs, mf.causal(), return_lse=True)
        merged, _ = mf.merge([out, out], [lse, lse])
        return out, merged, *torch.autograd.grad(out, inputs, torch.ones_like(out))

    expected = results()
    assert ((expected[0] != 0) & (expected[0].abs() < smallest)).any()
    for threads in 1, 3:
        set_threads(threads)
        torch.set_flush_denormal(True)
        try:
            got = results()
            still_flushes = sys.float_info.min / 2 == 0
        finally:
            torch.set_flush_denormal(False)
        assert still_flushes
        assert all(map(torch.equal, got, expected))
