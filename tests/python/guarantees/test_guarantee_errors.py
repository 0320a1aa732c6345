"""Bad input gets an error that names the call, the argument, what came and what would do."""

import numpy as np
import pytest
import torch

import maskfuse as mf

X = np.zeros((2, 4, 6, 8), np.float32)


def attend(q=X, k=X, v=X, mask=None, **options):
    return mf.attention(q, k, v, mask, **options)


def of_head_size(size):
    return dict.fromkeys("qkv", np.zeros((1, 1, 2, size), np.float32))


# Each pattern spells out the parts of the message, in order.
BAD_CALLS = [
    ({"q": X[0]}, ValueError, r"attention: q .*\[4, 6, 8\].*4-D"),
    ({"q": X[None]}, ValueError, r"attention: q .*5 axes.*4"),
    ({"k": X[:1]}, ValueError, r"attention: q .*k .*\[1, 4, 6, 8\].*batch sizes"),
    ({"k": X[..., :7]}, ValueError, r"attention: q .*k .*\[2, 4, 6, 7\].*head sizes"),
    ({"k": X[:, :3], "v": X[:, :3]}, ValueError, r"attention: q has 4 heads and k has 3.*divide"),
    ({"v": X[:, :, :5]}, ValueError, r"attention: v .*\[2, 4, 5, 8\].*\[2, 4, 6, 8\]"),
    (of_head_size(0), ValueError, r"attention: q has head size 0.*1 to 1024"),
    (of_head_size(1025), ValueError, r"attention: q has head size 1025.*1 to 1024"),
    ({"k": X.astype(np.float16)}, TypeError, r"attention: k .*float16.*float32"),
    (dict.fromkeys("qkv", X.astype(np.int32)), TypeError, r"attention: q .*int32.*float32"),
    ({"q": X.astype(np.complex64)}, TypeError, r"attention: q.*float.*complex64"),
    ({"q": X.tolist()}, TypeError, r"attention: q.*arrays.*list"),
    ({"v": torch.zeros(X.shape)}, TypeError, r"attention: .*v .*all tensors.*Tensor"),
    ({"mask": "causal"}, TypeError, r"attention: mask is a str.*boolean array"),
    ({"mask": mf.causal}, TypeError, r"attention: mask is a function.*maskfuse mask"),
    ({"mask": np.ones((2, 6, 6), int)}, TypeError, r"attention: mask .*int64.*from_dense"),
    ({"mask": np.ones((2, 6), bool)}, ValueError, r"attention: mask .*\[2, 6\].*padding\(keep"),
    ({"mask": np.ones((2, 6, 5), bool)}, ValueError, r"attention: .*key length 5.*key length 6"),
    ({"mask": mf.padding([1, 2, 3])}, ValueError, r"attention: .*batch size 3.*batch size 2"),
    ({"mask": mf.per_head([mf.causal()] * 2)}, ValueError, r"attention: .*count 2.*count 4"),
    ({"mask": mf.subsequent_mask(5)}, ValueError, r"attention: .*subsequent_mask\(5\).*length 6"),
    ({"mask": mf.padding([1, 7])}, ValueError, r"padding: lengths\[1\] is 7.*6.*at most"),
    ({"mask": mf.documents(lengths=[3, 4])}, ValueError, r"documents: .*lengths.*7.*6.*at most"),
    ({"mask": mf.tree([-1] * 7)}, ValueError, r"tree: parents has 7.*6"),
    ({"mask": mf.blocks([[1]], 4)}, ValueError, r"blocks: layout has 1.*at least 2"),
    ({"q": X[:, :, :2], "mask": mf.padding([3], queries=True)}, ValueError, r"ambiguous.*at\(4\)"),
    ({"scale": np.nan}, ValueError, r"attention: scale is nan.*finite"),
    ({"scale": "1"}, TypeError, r"attention: scale is '1'.*number"),
    ({"softcap": 0}, ValueError, r"attention: softcap is 0.*positive"),
    ({"dropout": 1.5}, ValueError, r"attention: dropout is 1.5.*0 to 1"),
    ({"dropout": 0.5, "seed": 0.5}, TypeError, r"attention: seed is 0.5.*integer"),
    ({"bias": np.zeros((5, 6))}, ValueError, r"attention: bias .*\[5, 6\].*\[2, 4, 6, 6\]"),
    ({"bias": np.zeros((6, 6), bool)}, TypeError, r"attention: bias .*bool.*float32"),
    ({"sinks": [0.0] * 3}, ValueError, r"attention: sinks .*\[3\].*\[4\]"),
    ({"alibi": [0.0] * 3}, ValueError, r"attention: alibi .*\[3\].*\[4\]"),
    ({"alibi": [0.0] * 4, "mask": mf.causal() & mf.window(1).at(1)}, ValueError, r"alibi.*offsets"),
]

BAD_MASKS = [
    (lambda: mf.causal(6), TypeError, r"causal: strict is 6.*bool"),
    (lambda: mf.subsequent_mask(-1), ValueError, r"subsequent_mask: size .*-1.*at least 0"),
    (lambda: mf.padding(), TypeError, r"padding: .*one of lengths and keep"),
    (lambda: mf.padding([3, -1]), ValueError, r"padding: lengths\[1\] .*-1.*at least 0"),
    (lambda: mf.padding([1.5]), TypeError, r"padding: lengths .*float64.*integers"),
    (lambda: mf.padding([[1, 1, 0]]), ValueError, r"padding: lengths .*\[1, 3\].*keep="),
    (lambda: mf.padding(keep=[[5, 0]]), ValueError, r"padding.*keep.*5.*0 and 1"),
    (lambda: mf.padding([1], side="top"), ValueError, r"padding: side is 'top'.*left"),
    (lambda: mf.padding_mask([[1, 2], [3]]), ValueError, r"padding_mask: tokens .*different"),
    (lambda: mf.window(-1), ValueError, r"window: left .*-1.*at least 0"),
    (lambda: mf.window(1.5), TypeError, r"window: left is 1.5.*integer"),
    (lambda: mf.window(2**63), ValueError, r"window: left is 9223372036854775808.*64 bits"),
    (lambda: mf.chunks(0), ValueError, r"chunks: size is 0.*at least 1"),
    (lambda: mf.prefix([-2]), ValueError, r"prefix: lengths\[0\] .*-2.*at least 0"),
    (lambda: mf.documents([0], lengths=[1]), TypeError, r"documents: .*exactly one"),
    (lambda: mf.documents(cu_seqlens=[0, 3, 2]), ValueError, r"cu_seqlens is \[0, 3, 2\].*never"),
    (lambda: mf.tree([-1, 1]), ValueError, r"tree: parents\[1\] is 1.*earlier"),
    (lambda: mf.per_head([]), ValueError, r"per_head: masks is empty.*each query head"),
    (lambda: mf.from_dense([1, 0]), ValueError, r"from_dense: array .*\[2\].*\[Q, K\]"),
    (lambda: mf.from_dense([[0, -np.inf]]), ValueError, r"from_dense: .*-inf.*from_additive"),
    (lambda: mf.from_additive([[0, -1.0]]), ValueError, r"from_additive: .*-1.*bias="),
    (lambda: mf.from_additive([[0, np.nan]]), ValueError, r"from_additive: .*nan.*bias="),
    (
        lambda: mf.from_function(lambda b, h, p, j: p - j),
        TypeError,
        r"from_function: .*int64.*bool",
    ),
    (lambda: mf.padding([1, 2]) & mf.prefix([1] * 3), ValueError, r"batch size 2.*3.*agree"),
    (lambda: mf.causal() and mf.window(1), TypeError, r"no truth value.*&"),
    (lambda: mf.causal().dense(-1, 2), ValueError, r"mask.dense: q_len is -1.*negative"),
    (lambda: np.asarray(mf.causal()), ValueError, r"causal\(\).*dense\(q_len, k_len\)"),
    (lambda: mf.set_num_threads(0), ValueError, r"set_num_threads: .*0.*1 to"),
]


@pytest.mark.parametrize(("arguments", "error", "pattern"), BAD_CALLS)
def test_bad_calls(arguments, error, pattern):
    with pytest.raises(error, match=pattern):
        attend(**arguments)


@pytest.mark.parametrize(("build", "error", "pattern"), BAD_MASKS)
def test_bad_masks(build, error, pattern):
    with pytest.raises(error, match=pattern):
        build()


def test_an_error_in_a_mask_function_reaches_the_caller():
    table = np.ones(3, bool)
    with pytest.raises(IndexError, match="out of bounds"):
        attend(mask=mf.from_function(lambda b, h, p, j: table[j]))


@pytest.mark.parametrize(
    "shape", [(0, 2, 3, 3), (2, 0, 3, 3), (2, 2, 0, 3), (2, 2, 3, 0), (0,) * 4]
)
@pytest.mark.parametrize("masked", [False, True])
def test_empty_batches_and_sequences_give_empty_or_zero_results(shape, masked, device):
    batch, heads, q_len, k_len = shape
    mask = mf.causal() & mf.padding([k_len] * batch) if masked else None
    q, k, v = (
        torch.ones(batch, heads, length, 8, device=device, requires_grad=True)
        for length in (q_len, k_len, k_len)
    )
    out, lse = mf.attention(q, k, v, mask, return_lse=True)
    assert torch.equal(out, torch.zeros_like(q))
    assert torch.equal(lse, q.new_full(shape[:3], -torch.inf))
    for x, gradient in zip((q, k, v), torch.autograd.grad(out.sum(), (q, k, v)), strict=True):
        assert torch.equal(gradient, torch.zeros_like(x))
    assert mf.attention_weights(q.detach(), k.detach(), mask).shape == shape
