"""What the tests that need a GPU share."""

import os

import pytest
import torch

import maskfuse as mf

# Only the machine decides, so that a build whose CUDA is missing or broken fails.
HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda").to(dtype)


def qkv(batch, heads, q_len, k_len, size=64, *, kv_heads=None, dtype=torch.bfloat16):
    torch.manual_seed(0)
    shapes = [(heads, q_len)] + 2 * [(kv_heads or heads, k_len)]
    return [normal(batch, *shape, size, dtype=dtype) for shape in shapes]


def assert_takes_tensor_cores(q, k, v, mask=None, **options):
    """For a call that both families take."""
    fastest = "cuda-sm90" if torch.cuda.get_device_capability() == (9, 0) else "cuda-sm80"
    is_forced = os.environ.get("MASKFUSE_CUDA_KERNEL") == "cuda-sm80"
    assert mf.explain(q, k, v, mask, **options).kernel == ("cuda-sm80" if is_forced else fastest)


def with_gradients(attend, inputs, d_out):
    """The output, and the gradient of each input."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = attend(*inputs)
    return [out.detach(), *torch.autograd.grad(out, inputs, d_out.to(out.dtype))]


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, atol=0, rtol=0)
