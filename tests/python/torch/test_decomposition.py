"""Second derivatives and forward mode, which share one decomposition into plain operators."""

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close

import maskfuse as mf

PADDED = mf.causal() & mf.padding([4, 2], queries=True)
MASKS = {
    "padded": PADDED,
    "tree": mf.tree([-1, -1, 0]),
    "selected": mf.causal().select(9, 9, [8, 2, 5, 0], [1, 7, 3, 4]),
    "function": mf.from_function(lambda b, h, p, j: (b + h + p + j) % 3 > 0),
}
OPTIONS = {"scale": 0.9, "softcap": 2.0, "alibi": [0.5, 0.125], "dropout": 0.4, "seed": 3}
SHAPES = (2, 2, 4, 3), (2, 1, 4, 3), (2, 1, 4, 2), (2, 1, 4), (2,)


def leaves(shapes=SHAPES, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return tuple(torch.randn(s, generator=generator).double().requires_grad_() for s in shapes)


def attend(q, k, v, bias=None, sinks=None, mask=PADDED):
    return mf.attention(q, k, v, mask, bias=bias, sinks=sinks, return_lse=True, **OPTIONS)


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_against_differences_of_the_fused_calls(mask):
    def every_call(q, k, v, bias, sinks):
        out, lse = attend(q, k, v, bias, sinks, mask)
        weights = mf.attention_weights(q, k, mask, bias=bias, sinks=sinks, **OPTIONS)
        return *mf.merge([out, weights @ v.sin()], [lse, q[..., 0]]), weights

    assert gradcheck(every_call, leaves(), fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(every_call, leaves(), fast_mode=True, check_fwd_over_rev=True)


def test_every_way_to_a_hessian_agrees():
    def loss(q):
        return attend(q, *rest)[0].square().sum()

    q, *rest = (x.detach() for x in leaves()[:3])
    expected = torch.autograd.functional.hessian(loss, q)
    assert expected.any()
    jacrev, jacfwd = torch.func.jacrev, torch.func.jacfwd
    for outer, inner in ((jacfwd, jacrev), (jacrev, jacfwd), (jacrev, jacrev), (jacfwd, jacfwd)):
        assert_close(outer(inner(loss))(q), expected)


def test_a_gradient_penalty_under_hooks_that_offload():
    def penalty_gradient():
        q, k, v = leaves()[:3]
        (d_q,) = torch.autograd.grad(attend(q, k, v)[0].square().sum(), q, create_graph=True)
        return torch.autograd.grad(d_q.square().sum(), k)

    with torch.autograd.graph.save_on_cpu():
        offloaded = penalty_gradient()
    assert_close(offloaded, penalty_gradient())


@pytest.mark.parametrize("fill", [torch.nan, torch.inf])
def test_what_is_hidden_changes_no_bit(fill):
    def derivatives(fill):
        primals, tangents, (d_out,) = leaves()[:3], leaves(seed=1)[:3], leaves([(2, 2, 4, 2)])
        for x in (*primals, *tangents, d_out):
            x.data[1, :, 2:] = fill
        first = torch.autograd.grad(attend(*primals)[0], primals, d_out, create_graph=True)
        second = torch.autograd.grad(first, (*primals, d_out), tangents)
        return torch.func.jvp(attend, primals, tangents), second

    ((out, lse), _), second = expected = derivatives(0.0)
    assert_close(derivatives(fill), expected, rtol=0, atol=0)
    assert not out[1, :, 2:].any()
    assert lse[1, :, 2:].isneginf().all()
    assert all(x.any() for x in second)


@pytest.mark.parametrize(("index", "fill"), [(1, torch.nan), (2, torch.nan), (2, -torch.inf)])
def test_a_nan_reaches_only_the_rows_that_see_it(index, fill):
    inputs = [x.detach() for x in leaves()[:3]]
    inputs[index][0, 0, 2, 0] = fill
    out, tangent = torch.func.jvp(lambda *x: mf.attention(*x, PADDED), (*inputs,), leaves()[:3])
    assert_close(out, mf.attention(*inputs, PADDED), equal_nan=True)
    assert not out[0, :, 2:, 0].isfinite().any()
    assert tangent[0, :, :2].isfinite().all()


def test_a_row_under_a_huge_bias_keeps_its_weights():
    q, k, v = (torch.zeros(1, 1, length, 1) for length in (1, 64, 64))

    def results(bias):
        return mf.attention(q, k, v, bias=bias, return_lse=True)

    _, (_, d_lse) = torch.func.jvp(results, (torch.full((64,), -1e9),), (torch.ones(64),))
    assert d_lse.item() == pytest.approx(1)


def test_bad_input_is_named_in_forward_mode():
    q, k, v = (x.detach() for x in leaves()[:3])
    with forward_ad.dual_level():
        with pytest.raises(ValueError, match=r"attention: v has shape \[2, 1, 3, 2\]"):
            mf.attention(forward_ad.make_dual(q, q), k, v[:, :, :3])
        with pytest.raises(TypeError, match=r"scale is .* needs no gradient"):
            mf.attention(q, k, v, scale=forward_ad.make_dual(q.mean(), q.mean()))


PER_SAMPLE = {
    "array": lambda n: (torch.arange(4) < n[:, None])[:, None],
    "lengths": lambda n: mf.padding(n) & mf.causal(),
    "keep": lambda n: mf.padding(keep=torch.arange(4) != n[:, None]),
    "offsets": lambda n: mf.window(1).at(n - 2),
}


@pytest.mark.parametrize("build", PER_SAMPLE.values(), ids=PER_SAMPLE)
def test_nested_vmap_of_grad_with_a_mask_for_each_sample(build):
    def loss(q, lengths):
        return attend(q, k, v, mask=build(lengths))[0].square().sum()

    queries, k, v = leaves([(2, 2, *SHAPES[0]), *SHAPES[1:3]])
    lengths = torch.tensor([[[4, 2], [1, 3]], [[2, 2], [3, 1]]])
    total = sum(map(loss, queries.flatten(0, 1), lengths.flatten(0, 1)))
    got = torch.vmap(torch.vmap(torch.func.grad(loss)))(queries, lengths)
    assert_close(got, torch.autograd.grad(total, queries)[0])
