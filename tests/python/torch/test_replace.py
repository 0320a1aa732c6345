"""Moving whole models over: `replace_attention` and `replace_sdpa`."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.functional import scaled_dot_product_attention as imported_early
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import maskfuse.torch
from maskfuse.torch import MultiheadAttention, replace_attention, replace_sdpa


class Derived(nn.MultiheadAttention):
    pass


class Functional(nn.Module):
    def forward(self, x):
        return functional.scaled_dot_product_attention(x, x, x)


class Processor:
    def __call__(self, x):
        return imported_early(x, x, x)


class Delegating(nn.Module):
    def __init__(self):
        super().__init__()
        self.processor = Processor()


class Moved(nn.Module):
    def forward(self, x):
        return maskfuse.torch.scaled_dot_product_attention(x, x, x)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (Derived(4, 2), r"1 is a Derived.*Derive it from maskfuse\.torch"),
        (Functional(), r"1 is a Functional.*replace_sdpa\(\)"),
        (Delegating(), r"1 is a Delegating.*replace_sdpa\(\)"),
    ],
)
def test_a_model_that_cannot_be_converted_whole_is_refused_and_unchanged(other, words):
    model = nn.Sequential(nn.MultiheadAttention(4, 2), other)
    with pytest.raises(ValueError, match=words):
        replace_attention(model)
    assert type(model[0]) is nn.MultiheadAttention
    assert type(replace_attention(model, strict=False)[0]) is MultiheadAttention


def test_a_model_with_nothing_to_convert_is_refused():
    with pytest.raises(ValueError, match=r"has no nn\.MultiheadAttention.*replace_sdpa"):
        replace_attention(nn.Linear(4, 4))


def test_what_is_on_maskfuse_already_is_accepted():
    model = replace_attention(nn.Sequential(nn.MultiheadAttention(4, 2), Moved()))
    with replace_sdpa():
        replace_attention(model.append(Functional()))
    assert len(model[0]._forward_pre_hooks) == 1


@pytest.mark.parametrize("way", ["plain", "inference", "checkpoint", "compiled", "grad"])
def test_replace_sdpa_reaches_every_caller_until_it_is_undone(way):
    """Only maskfuse keeps a hidden NaN out."""

    def loss(q):
        return imported_early(q, q, v, visible).square().sum()

    q, v = torch.randn(2, 1, 2, 4, 8).unbind()
    visible = (torch.arange(4) < 3).expand(4, 4)
    expected = loss(q), torch.func.grad(loss)(q)
    v[:, :, 3] = torch.nan
    with replace_sdpa():
        if way == "inference":
            with torch.inference_mode():
                assert_close(loss(q.clone()), expected[0])
        elif way == "grad":
            assert_close(torch.func.grad(loss)(q), expected[1])
        else:
            run = {
                "plain": loss,
                "checkpoint": lambda q: checkpoint(loss, q, use_reentrant=False),
                "compiled": torch.compile(loss, backend="aot_eager", fullgraph=True),
            }[way]
            got = run(q.requires_grad_())
            assert_close((got, torch.autograd.grad(got, q)[0]), expected)
    assert loss(q).isnan()
