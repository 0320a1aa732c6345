"""Gradients through the public calls, and their place among PyTorch's training tools."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import maskfuse as mf

MASK = mf.causal() & mf.padding([4, 2], queries=True)


def leaves(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(s, dtype=dtype, generator=generator, requires_grad=True) for s in shapes]


def qkv(**keywords):
    return leaves((2, 2, 4, 3), (2, 1, 4, 3), (2, 1, 4, 2), **keywords)


OPTIONS = {
    "plain": {},
    "scale": {"scale": -0.7},
    "softcap": {"softcap": 1.5},
    "alibi": {"alibi": [0.5, 0.125]},
    "dropout": {"dropout": 0.4, "seed": 3},
    "all": {"scale": 0.9, "softcap": 2.0, "alibi": [0.5, 0.125], "dropout": 0.4, "seed": 2**64 - 1},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_gradcheck_of_the_output_and_the_log_sum_exp(options):
    def attend(q, k, v, bias, sinks):
        return mf.attention(q, k, v, MASK, bias=bias, sinks=sinks, return_lse=True, **options)

    assert gradcheck(attend, (*qkv(), *leaves((2, 1, 4), (2,))))
    assert gradcheck(lambda *inputs: mf.attention(*inputs, MASK, **options), qkv())


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_weights_have_first_and_second_derivatives(options):
    def weigh(q, k, bias, sinks):
        return mf.attention_weights(q, k, MASK, bias=bias, sinks=sinks, **options)

    inputs = (*qkv()[:2], *leaves((2, 1, 4), (2,)))
    assert gradcheck(weigh, inputs)
    assert gradgradcheck(weigh, inputs, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_hidden_nan_stays_out_of_the_gradients_of_weights(dtype):
    def gradients(fill):
        q, k, _ = (x.detach() for x in qkv(dtype=dtype))
        q[1, :, 2:] = k[1, :, 2:] = fill
        weights = mf.attention_weights(q.requires_grad_(), k.requires_grad_(), MASK, softcap=3.0)
        upstream = torch.arange(4.0, dtype=dtype).where(weights != 0, fill)
        return torch.autograd.grad(weights, (q, k), upstream)

    assert gradients(0.0)[0].any()
    for fill in (torch.nan, torch.inf):
        assert_close(gradients(fill), gradients(0.0), rtol=0, atol=0)


def test_a_visible_nan_reaches_the_gradients_of_weights():
    q, k, _ = (x.detach() for x in qkv())
    k[0, 0, 2, 0] = torch.nan
    mf.attention_weights(q.requires_grad_(), k, MASK).square().sum().backward()
    assert q.grad[0, :, 2:].isnan().all()
    assert q.grad[0, :, :2].isfinite().all()


def test_merged_parts_have_the_gradients_of_the_whole():
    """Some rows see only one part, and the padded ones see neither."""
    inputs = qkv()
    near = mf.window(1)
    parts = [mf.attention(*inputs, MASK & part, return_lse=True) for part in (near, ~near)]
    merged = mf.merge(*zip(*parts, strict=True))
    whole = mf.attention(*inputs, MASK, return_lse=True)
    upstream = leaves(*(x.shape for x in whole))
    assert_close(merged, whole)
    assert_close(*(torch.autograd.grad(results, inputs, upstream) for results in (merged, whole)))


def test_gradcheck_of_merge():
    inputs = leaves(*[(1, 2, 3, 2)] * 2, *[(1, 2, 3)] * 2)
    inputs[1].data += 1
    inputs[3].data -= 0.5
    assert gradcheck(lambda *x: mf.merge(x[:2], x[2:]), inputs)
    assert gradgradcheck(lambda *x: mf.merge(x[:2], x[2:]), inputs, fast_mode=True)


def test_an_empty_part_may_hold_nan():
    out, lse = leaves((1, 1, 2, 3), (1, 1, 2))
    junk = torch.full_like(out, torch.nan, requires_grad=True)
    nothing = torch.full_like(lse, -torch.inf, requires_grad=True)
    mf.merge([out, junk], [lse, nothing])[0].sum().backward()
    assert (out.grad == 1).all()
    assert not any(x.grad.any() for x in (lse, junk, nothing))


def test_parts_with_huge_log_sum_exps_share_the_gradient():
    outs = leaves(*[(1, 1, 1, 2)] * 4, dtype=torch.float32)
    mf.merge(outs, [torch.full((1, 1, 1), -1e9)] * 4)[0].sum().backward()
    assert all((out.grad == 0.25).all() for out in outs)


def test_torch_func_gives_gradients_for_each_sample():
    def loss(q, k, v):
        mask = MASK & mf.window(2)
        return mf.attention(q, k, v, mask).square().sum() + mf.attention_weights(q, k, mask).std()

    q, k, v = qkv()
    queries = torch.stack([q, 2 * q]).detach()
    got = torch.vmap(torch.func.grad(loss), (0, None, None))(queries, k, v)
    for one, gradient in zip(queries, got, strict=True):
        assert_close(gradient, torch.autograd.grad(loss(one.requires_grad_(), k, v), one)[0])


def test_meta_tensors_give_shapes():
    q, k, v = (x.to("meta") for x in qkv())
    assert mf.attention(q, k, v, MASK).shape == (2, 2, 4, 2)
    assert mf.attention_weights(q, k).shape == (2, 2, 4, 4)


def test_changing_an_input_before_backward_is_noticed():
    q, k, v = qkv()
    keys = k.clone()
    out = mf.attention(q, keys, v)
    keys += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_dropout_follows_manual_seed():
    def two_steps(seed):
        torch.manual_seed(seed)
        return [mf.attention(*qkv(), dropout=0.5) for _ in range(2)]

    first, second = two_steps(1)
    assert_close([first, second], two_steps(1), rtol=0, atol=0)
    assert not torch.equal(first, second)
    assert not torch.equal(first, two_steps(2)[0])


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_drops_the_same_weights_twice(reentrant):
    def gradients(run):
        torch.manual_seed(0)
        inputs = qkv()
        run(lambda *x: mf.attention(*x, MASK, dropout=0.5).square(), *inputs).sum().backward()
        return [x.grad for x in inputs]

    recomputed = gradients(lambda *call: checkpoint(*call, use_reentrant=reentrant))
    assert_close(recomputed, gradients(lambda f, *x: f(*x)), rtol=0, atol=0)


def test_autocast_gives_the_dtypes_of_pytorchs_attention():
    q, k, v = qkv(dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        out = mf.attention(q, k, v.bfloat16(), MASK)
        assert mf.attention_weights(q, k).dtype == torch.bfloat16
        assert mf.attention(*qkv()).dtype == torch.float64
    assert_close(out, mf.attention(q.bfloat16(), k.bfloat16(), v.bfloat16(), MASK), rtol=0, atol=0)
    out.sum().backward()
    assert q.grad.dtype == torch.float32


def test_parameters_and_subclasses_are_attended_like_tensors():
    class Tagged(torch.Tensor):
        pass

    q, k, v = qkv()
    parameter = torch.nn.Parameter(q.detach())
    mf.attention(parameter, k.as_subclass(Tagged), v, MASK).sum().backward()
    assert_close(parameter.grad, torch.autograd.grad(mf.attention(q, k, v, MASK).sum(), q)[0])


def test_a_lazily_negated_tensor_is_read_with_its_sign():
    q, k, v = (x.detach() for x in qkv())
    lazy = torch.complex(v, v).conj().imag
    assert lazy.is_neg()
    assert_close(mf.attention(q, k, lazy), mf.attention(q, k, -v))
