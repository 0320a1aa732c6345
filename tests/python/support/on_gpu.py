"""What the tests that need a GPU share."""

import pytest
import torch

from maskfuse import _native

HAS_GPU = _native.has_cuda and torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU and MASKFUSE_CUDA=ON")


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda").to(dtype)


def qkv(batch, heads, q_len, k_len, size=64, *, kv_heads=None, dtype=torch.bfloat16):
    torch.manual_seed(0)
    shapes = [(heads, q_len)] + 2 * [(kv_heads or heads, k_len)]
    return [normal(batch, *shape, size, dtype=dtype) for shape in shapes]


def with_gradients(attend, inputs, d_out):
    """The output, and the gradient of each input."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = attend(*inputs)
    return [out.detach(), *torch.autograd.grad(out, inputs, d_out.to(out.dtype))]


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, atol=0, rtol=0)
