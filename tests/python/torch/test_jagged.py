"""Jagged nested tensors in the SDPA drop-in."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as theirs
from torch.testing import assert_close

from maskfuse.torch import scaled_dot_product_attention as ours

pytestmark = pytest.mark.filterwarnings("ignore:.*nested")


def values(total, heads=4):
    generator = torch.Generator().manual_seed(total + heads)
    return torch.randn(total, heads, 8, generator=generator).double().requires_grad_()


def jagged(x, offsets, lengths=None):
    return torch.nested.nested_tensor_from_jagged(x, offsets, lengths).transpose(1, 2)


def assert_same(got, expected, learned):
    assert_close(got, expected)
    assert_close(*(torch.autograd.grad(out.square().sum(), learned) for out in (got, expected)))


def test_beside_pytorchs_own_result():
    x, memory, queries, keys = (
        values(7),
        values(9),
        torch.tensor([0, 2, 7]),
        torch.tensor([0, 6, 9]),
    )
    qkv = jagged(x, queries), jagged(memory, keys), jagged(memory.sin(), keys)
    got, expected = (attend(*qkv, scale=0.4) for attend in (ours, theirs))
    assert got.shape == expected.shape
    joined = [out.transpose(1, 2).flatten(-2).values() for out in (got, expected)]
    assert_close(*joined)
    assert_close(
        *(torch.autograd.grad(out.square().sum(), (x, memory), None, True) for out in joined)
    )


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("keys", [[0, 2, 2, 6, 7], [0, 5, 6, 8, 8], [0, 0, 3, 4, 9]], ids=str)
def test_each_sample_gets_what_it_gets_alone(keys, is_causal):
    queries, x, memory = [0, 2, 2, 6, 7], values(7), values(keys[-1], heads=2)
    options = {"is_causal": is_causal, "enable_gqa": True}
    k = jagged(memory, torch.tensor(keys))
    got = ours(jagged(x, torch.tensor(queries)), k, k, **options).values()
    q, k = x.transpose(0, 1).tensor_split(queries[1:-1], 1), memory.transpose(0, 1)
    alone = [
        theirs(a, b, b, **options) for a, b in zip(q, k.tensor_split(keys[1:-1], 1), strict=True)
    ]
    assert_same(got, torch.cat(alone, 1), (x, memory))


def test_holes_are_left_out():
    x, offsets, lengths = values(8), torch.tensor([1, 4, 8]), torch.tensor([2, 3])
    holed = x.index_fill(0, torch.tensor([0, 3, 7]), torch.nan)
    q = jagged(holed, offsets, lengths)
    got = ours(q, q, q, is_causal=True)
    assert got.shape == q.shape
    alone = [theirs(*[x[rows].transpose(0, 1)] * 3, is_causal=True) for rows in ([1, 2], [4, 5, 6])]
    assert_same(got.values()[:, [1, 2, 4, 5, 6]], torch.cat(alone, 1), x)


def test_three_axes_and_compiling():
    def model(q):
        return ours(q, q, q, is_causal=True).values()

    x = values(7, heads=1)
    q = torch.nested.nested_tensor_from_jagged(x[:, 0], torch.tensor([0, 3, 7]))
    expected = torch.cat(
        [theirs(part, part, part, is_causal=True) for part in x[:, 0].split([3, 4])]
    )
    assert_same(torch.compile(model, backend="aot_eager", fullgraph=True)(q), expected, x)


def test_bad_input_is_named():
    x = values(7)
    q, k = jagged(x, torch.tensor([0, 3, 7])), jagged(x, torch.tensor([0, 4, 7]))
    with pytest.raises(TypeError, match="key is not jagged"):
        ours(q, x[None], x[None])
    with pytest.raises(TypeError, match="with nested tensors it must be None"):
        ours(q, q, q, torch.ones(7, 7).bool())
    with pytest.raises(ValueError, match="jagged along L"):
        ours(*[q.transpose(1, 2)] * 3)
    with pytest.raises(ValueError, match="the same offsets"):
        ours(q, k, q)
