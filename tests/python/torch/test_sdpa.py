"""`maskfuse.torch.scaled_dot_product_attention` against PyTorch's plain implementation."""

import inspect

import pytest
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.testing import assert_close

import maskfuse as mf
from maskfuse.torch import scaled_dot_product_attention as ours
from maskfuse.torch.nn.tensor_masks import Scores, mask_and_bias

L, S = 5, 7


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def theirs(*arguments, **keywords):
    with sdpa_kernel(SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(*arguments, **keywords)


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def inputs(q_axes=(2, 4), k_axes=(2, 4), v_axes=(2, 4)):
    return leaf(*q_axes, L, 8), leaf(*k_axes, S, 8), leaf(*v_axes, S, 3)


def assert_same(got, expected, learned):
    assert_close(got, expected)
    upstream = torch.randn_like(got)
    assert_close(*(torch.autograd.grad(out, learned, upstream) for out in (got, expected)))


def random_mask(kind, shape):
    visible = torch.rand(shape) < 0.6
    if kind == "bool":
        return visible
    if kind == "finite fill":
        return torch.zeros(shape, dtype=torch.float64).where(visible, -1e4)
    values = torch.zeros(shape) if kind == "-inf" else torch.randn(shape)
    return values.double().where(visible, -torch.inf).requires_grad_(kind == "learned")


AXES = {
    "2-D": ((), (), (), ()),
    "3-D": ((3,), (3,), (3,), (3,)),
    "4-D": ((2, 4), (2, 4), (2, 4), (2, 1)),
    "3-D mask is by head": ((4, 4), (4, 4), (4, 4), (4,)),
    "5-D": ((2, 3, 2), (2, 3, 2), (2, 3, 2), (3, 1)),
    "5-D, one mask": ((2, 3, 2), (2, 1, 2), (1, 3, 1), ()),
    "one K/V head": ((2, 4), (2, 1), (2, 1), (1, 4)),
    "one query head": ((1, 1), (2, 4), (2, 4), (2, 4)),
    "mixed ranks": ((2, 4), (4,), (), ()),
    "empty batch": ((0, 4), (0, 4), (0, 4), ()),
}


@pytest.mark.parametrize("kind", ["bool", "-inf", "finite fill", "bias", "learned"])
@pytest.mark.parametrize("axes", AXES.values(), ids=AXES)
def test_ranks_broadcasting_and_masks(axes, kind):
    qkv, mask = inputs(*axes[:3]), random_mask(kind, (*axes[3], L, S))
    if 0 in axes[0]:
        assert ours(*qkv, mask).shape == theirs(*qkv, mask).shape
        return
    learned = (*qkv, mask) if mask.requires_grad else qkv
    assert_same(ours(*qkv, mask, scale=0.4), theirs(*qkv, mask, scale=0.4), learned)


@pytest.mark.parametrize("kind", ["bool", "-inf", "finite fill", "learned"])
@pytest.mark.parametrize("shape", [(2, 1, 1, S), (L, 1), (1, 1)], ids=str)
def test_masks_that_broadcast_along_queries_or_keys(shape, kind):
    """Whole rows are hidden here: PyTorch gives zeros for −inf, and attends under a finite fill."""
    qkv, mask = inputs(), random_mask(kind, shape)
    for given in (mask, mask.expand(2, 4, L, S)):
        learned = (*qkv, mask) if mask.requires_grad else qkv
        assert_same(ours(*qkv, given), theirs(*qkv, given), learned)


@pytest.mark.parametrize(
    "axes", [((2, 6), (2, 2), (2, 2)), ((2, 6), (2, 3), (2, 2)), ((6,), (3,), (3,))], ids=str
)
def test_grouped_queries_with_top_left_causality(axes):
    qkv, options = inputs(*axes), {"is_causal": True, "enable_gqa": True}
    assert_same(ours(*qkv, **options), theirs(*qkv, **options), qkv)


@pytest.mark.parametrize("bias", [causal_lower_right, causal_upper_left])
def test_pytorchs_causal_bias_objects(bias):
    qkv = inputs()
    assert_same(ours(*qkv, bias(L, S)), theirs(*qkv, bias(L, S)), qkv)


@pytest.mark.parametrize("axes", [(2,), (2, 4)], ids=str)
def test_a_maskfuse_mask_with_causality(axes):
    qkv = inputs(axes, axes, axes)
    keep = torch.arange(S) < torch.tensor([6, 2]).view(2, *[1] * len(axes), 1)
    dense = keep & torch.ones(L, S, dtype=torch.bool).tril()
    assert_same(ours(*qkv, mf.padding([6, 2]), is_causal=True), theirs(*qkv, dense), qkv)


def test_minus_infinity_is_skipped_and_needs_no_bias():
    additive = random_mask("-inf", (1, 1, L, S))
    mask, bias = mask_and_bias(additive)
    assert bias is None
    assert mask.count(L, S) == (additive == 0).sum()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("biased_row", [0, 299])
def test_one_entry_makes_a_bias_and_long_gaps_are_still_skipped(dtype, biased_row):
    q, k, v = (torch.randn(1, 1, length, 8).to(dtype) for length in (300, 500, 500))
    keys = torch.arange(500)
    visible = (torch.rand(300, 500) < 0.5) & ((keys < 70) | (keys > 330))
    additive = torch.zeros(300, 500, dtype=dtype).where(visible, -torch.inf)
    additive[biased_row, 499] = 9
    mask, bias = mask_and_bias(additive)
    assert bias is additive
    assert not mask.dense(300, 500)[..., 70:331].any()
    expected = theirs(q.double(), k.double(), v.double(), additive.double())
    tolerance = 8 * torch.finfo(dtype).eps
    assert_close(ours(q, k, v, additive).double(), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("route", ["scanned", "in operators"])
@pytest.mark.parametrize(
    ("dtype", "fill", "size", "is_skipped"),
    [
        (torch.float32, torch.finfo(torch.float32).min, 1e6, True),
        (torch.bfloat16, -1e9, 30, True),
        (torch.float16, torch.finfo(torch.float16).min, 1, True),
        (torch.float64, -1e4, 1, True),
        (torch.float64, -1e4, 100, False),  # Scores outweigh the fill.
    ],
)
def test_a_finite_fill_is_skipped_where_that_changes_no_result(
    dtype, fill, size, is_skipped, route
):
    q, k, v = (torch.randn(2, 1, length, 8).to(dtype) for length in (70, 200, 200))
    q, k = q * size, k * size
    keep = (torch.arange(200) < torch.tensor([[130], [40]])).expand(70, 2, 200).transpose(0, 1)
    additive = ((1 - keep.to(dtype)) * fill)[:, None]
    if route == "scanned":
        assert (mask_and_bias(additive, Scores(q, k))[1] is None) == is_skipped
    additive[1, 0, 3] = fill  # PyTorch attends to such a row.
    given = additive if route == "scanned" else additive.as_subclass(type("Other", (Tensor,), {}))
    mask, bias = mask_and_bias(given, Scores(q, k))
    shown = keep.clone() if is_skipped else torch.ones_like(keep)
    shown[1, 3] = True
    assert (mask.dense(70, 200)[:, 0] == shown.numpy()).all()
    assert_close(mf.attention(q, k, v, mask, bias=bias), mf.attention(q, k, v, bias=additive))


def test_a_fill_stays_a_bias_beside_another_mask():
    qkv, additive = inputs(), torch.zeros(L, S).double()
    additive[:, :2] = -1e30  # The first rows see nothing else.
    both = additive.where(torch.ones(L, S).tril() > 0, -torch.inf)
    assert_close(ours(*qkv, additive, is_causal=True), theirs(*qkv, both))


def test_a_nan_under_a_hole_in_a_bias_has_no_effect():
    q, k, v = torch.randn(3, 1, 1, 100, 8)
    bias = torch.randn(100, 100)
    bias[:, 40] = -torch.inf
    expected = ours(q, k, v, bias)
    k[:, :, 40] = v[:, :, 40] = torch.nan
    assert torch.equal(ours(q, k, v, bias), expected)


@pytest.mark.parametrize("kind", ["bool", "-inf", "bias"])
def test_torch_func_grad_takes_a_mask_tensor(kind):
    def gradients(attend):
        def loss(q, mask):
            return attend(q, k, v, mask.clone()).square().sum()

        return torch.func.grad(loss, (0,) if kind == "bool" else (0, 1))(q, mask)

    (q, k, v), mask = inputs(), random_mask(kind, (L, S))
    assert_close(gradients(ours), gradients(theirs))


@pytest.mark.parametrize("kind", ["bool", "-inf", "bias"])
def test_per_sample_gradients_with_a_mask_for_each_sample(kind):
    def gradients(attend):
        def loss(q, mask):
            return attend(q, k, v, mask).square().sum()

        return torch.vmap(torch.func.grad(loss))(queries, masks)

    (queries, k, v), masks = inputs((3, 2, 4)), random_mask(kind, (3, L, S))
    assert_close(gradients(ours), gradients(theirs))


def test_a_mask_of_zeros_keeps_its_tangent():
    def tangent(attend):
        with torch.autograd.forward_ad.dual_level():
            out = attend(*qkv, torch.autograd.forward_ad.make_dual(direction * 0, direction))
            return torch.autograd.forward_ad.unpack_dual(out).tangent

    qkv, direction = inputs(), torch.randn(L, S).double()
    assert_close(tangent(ours), tangent(theirs))


@pytest.mark.parametrize("kind", ["bool", "bias"])
def test_meta_tensors_give_shapes(kind):
    given = (x.to("meta") for x in (*inputs(), random_mask(kind, (L, S))))
    assert ours(*given).shape == (2, 4, L, 3)


def test_dropout_keeps_the_mask_and_the_mean():
    q, v = torch.zeros(200, 1, 4, 1), torch.eye(4).expand(200, 1, 4, 4)
    weights = ours(q, q, v, None, 0.5, True)
    assert not weights.triu(1).any()
    assert (weights[:, 0, 3] == 0).float().mean() == pytest.approx(0.5, abs=0.07)
    assert set(weights[:, 0, 3].flatten().tolist()) == {0.0, 0.5}


@pytest.mark.parametrize("kind", ["bool", "-inf"])
def test_it_compiles(kind):
    torch.compiler.reset()
    fast = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    axes = (2, 4) if kind == "bool" else (3,)
    qkv, mask = inputs(axes, axes, axes), random_mask(kind, (L, S))
    assert_same(fast(*qkv, mask, is_causal=True), ours(*qkv, mask, is_causal=True), qkv)


def test_the_arguments_are_pytorchs():
    schema = torch.ops.aten.scaled_dot_product_attention.default._schema
    parameters = inspect.signature(ours).parameters.values()
    assert [(p.name, p.kind == p.KEYWORD_ONLY) for p in parameters] == [
        (argument.name, argument.kwarg_only) for argument in schema.arguments
    ]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ours(*inputs((2, 4), (2, 2), (2, 2))), ValueError, "enable_gqa=True"),
        (lambda: ours(*inputs((4,), (3,), (3,)), enable_gqa=True), ValueError, "must divide"),
        (lambda: ours(*[torch.zeros(3)] * 3), ValueError, "at least 2 axes"),
        (lambda: ours(*inputs(), torch.ones(2, S).bool()), ValueError, r"to \[2, 4, 5, 7\]"),
        (lambda: ours(*inputs(), torch.ones(L, S).long()), TypeError, "dtype torch.int64"),
        (lambda: ours(*inputs()[:2], [1.0]), TypeError, "value must be an ordinary tensor"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=f"^scaled_dot_product_attention: .*{words}"):
        call()
