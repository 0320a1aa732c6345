"""Tensors whose shape and strides describe memory that is not there."""

import pytest
import torch
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import maskfuse as mf
from maskfuse.torch import scaled_dot_product_attention

X = torch.randn(2, 2, 3, 4, generator=torch.Generator().manual_seed(0))
ROWS, LENGTHS = X[..., 0], torch.tensor([3, 1])


def cached(k, q=X):
    cache = mf.KVCache()
    cache.append(k, X)
    return cache.attend(q)


def gradient(d_out):
    x = X.clone().requires_grad_()
    return torch.autograd.grad(mf.attention(x, x, x), x, d_out)[0]


# Each takes the tensor beside it.
PLACES = {
    "q": (lambda x: mf.attention(x, X, X), X),
    "v": (lambda x: mf.attention(X, X, x), X),
    "bias": (lambda x: mf.attention(X, X, X, bias=x), ROWS[0, 0]),
    "sinks": (lambda x: mf.attention(X, X, X, sinks=x), ROWS[0, :, 0]),
    "alibi": (lambda x: mf.attention_weights(X, X, alibi=x), ROWS[0, :, 0]),
    "seed": (lambda x: mf.attention(X, X, X, dropout=0.5, seed=x), LENGTHS[0]),
    "scale": (lambda x: mf.attention(X, X, X, scale=x), ROWS[0, 0, 0]),
    "d_out": (gradient, X),
    "lses": (lambda x: mf.merge([X, 2 * X], [ROWS, x])[0], ROWS),
    "mask": (lambda x: mf.attention(X, X, X, x), ROWS[:, :1] > 0),
    "attn_mask": (lambda x: scaled_dot_product_attention(X, X, X, x), X[..., :3]),
    "lengths": (lambda x: mf.attention(X, X, X, mf.padding(x)), LENGTHS),
    "ids": (lambda x: mf.attention(X, X, X, mf.documents(x)), torch.tensor([0, 1, 1])),
    "size": (lambda x: mf.attention(X, X, X, mf.window(x)), LENGTHS[1]),
    "cached k": (cached, X),
    "cached q": (lambda x: cached(X, x), X),
}
each_place = pytest.mark.parametrize(("call", "x"), PLACES.values(), ids=PLACES)


@each_place
def test_a_zero_tensor_holds_zeros(call, x):
    zeros = torch._efficientzerotensor((2, *x.shape), dtype=x.dtype)
    for view in zeros.unbind():
        assert_close(call(view), call(torch.zeros_like(x)))


@each_place
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_freed_or_shrunk_storage_is_refused(call, x, share):
    view = torch.stack([x, x])[1]
    view.untyped_storage().resize_(int(share * view.untyped_storage().nbytes()))
    with pytest.raises(TypeError, match="has a storage that was freed or shrunk"):
        call(view)


@each_place
def test_a_tensor_that_escaped_a_transform_holds_its_values(call, x):
    escaped = []
    torch.func.grad(lambda y: (escaped.append(x.clone()), y)[1])(torch.ones(()))
    assert_close(call(escaped[0]), call(x))


@pytest.mark.parametrize("place", PLACES)
def test_a_wrapper_subclass_gets_the_operator_or_a_refusal(place):
    call, x = PLACES[place]
    wrapped = TwoTensor(x.clone(), x.clone())
    if place not in ("q", "v", "bias", "sinks", "alibi", "d_out", "lses"):
        with pytest.raises(TypeError, match="must be a plain strided tensor"):
            call(wrapped)
    else:
        assert_close(call(wrapped).b, call(x))


def test_a_gradient_that_is_known_to_be_zero():
    x = X.clone().requires_grad_()
    torch.cat([x, mf.attention(x, x, x)]).sgn().sum().backward()
    assert not x.grad.any()


def test_sparse_and_batched_gradients():
    x = X.clone().requires_grad_()
    out = mf.attention(x, x, x)
    (batched,) = torch.autograd.grad(out, x, torch.stack([X, 2 * X]), True, is_grads_batched=True)
    assert_close(batched, torch.stack([gradient(X), gradient(2 * X)]))
    assert_close(torch.autograd.grad(out, x, X.to_sparse())[0], gradient(X))


def test_a_storage_that_is_freed_before_backward_is_refused():
    x = X.clone().requires_grad_()
    keys = x * 2
    out = mf.attention(x, keys, x)
    keys.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="attention_backward: k has a storage that was freed"):
        out.sum().backward()


def test_a_large_result_can_be_resized():
    x = torch.ones(1, 1, 1, 64).expand(1, 4, 2**15, 64)
    out = mf.attention(x, x, x, mf.window(0)).resize_(2**23 + 1)
    assert (out[:-1] == 1).all()
