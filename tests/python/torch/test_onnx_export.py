"""`torch.onnx.export`, run by ONNX Runtime on other inputs than it was traced with."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import maskfuse as mf
from maskfuse.torch import MultiheadAttention, compat, scaled_dot_product_attention

OUTSIDE = (mf.window(2, 1) & ~mf.chunks(2)) | mf.prefix([1, 2])


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = MultiheadAttention(4, 2, batch_first=True)

    def forward(self, q, k, lengths):
        options = {"scale": 0.7, "softcap": 3.0, "alibi": [0.5, 0.1], "dropout": 0.3, "seed": -5}
        options |= {"bias": q[:, :1, :, :1], "sinks": q[0, :, 0, 0]}
        mask = mf.causal() & mf.padding(lengths, queries=True) & OUTSIDE
        part = mf.attention(q, k, k, mask, return_lse=True, **options)
        keep, x = torch.arange(q.shape[2]) < lengths[:, None], q[:, 0]
        return (
            *mf.merge([part[0], q], [part[1], q[..., 0]]),
            scaled_dot_product_attention(q, k, k, keep[:, None, None], is_causal=True),
            *self.layer(x, x, x, ~keep),
        )


def inputs(length, lengths):
    k = torch.randn(2, 1, length, 4)
    k[1, :, lengths[1] :] = torch.nan
    return torch.randn(2, 2, length, 4), k, torch.tensor(lengths)


@pytest.mark.filterwarnings("ignore")
def test_a_model_with_dynamic_lengths_every_option_hidden_nan_and_empty_rows():
    torch.manual_seed(0)
    model, axis = Model().eval(), {2: torch.export.Dim.DYNAMIC}
    program = torch.onnx.export(
        model, inputs(5, [5, 3]), dynamic_shapes=(axis, axis, None), verbose=False, optimize=False
    )
    assert {node.domain for node in program.model_proto.graph.node} == {""}
    other = inputs(7, [6, 0])
    assert_close(program(*other), model(*other))


IDS = torch.tensor([[0, 0, 1, 1, 1, -1], [2, 0, 1, 2, 3, 3]])
N = torch.tensor([4, 2])
MASKS = {
    "none": lambda: None,
    "textbook": lambda: (mf.padding_mask(IDS, 1) & mf.causal(strict=True)).at(N - 3),
    "left": lambda: mf.padding(N, side="left", queries=True),
    "keep": lambda: mf.padding(keep=IDS > 0, queries=True).at(4),
    "queries": lambda: (mf.padding(N, queries=N - 1) | mf.padding(queries=IDS[:, :4] > 0)).at(2),
    "bands": lambda: (mf.window(N[1], 1, dilation=2) | mf.chunks(N[0]) | mf.prefix(N - 1)).at(-1),
    "ids": lambda: mf.documents(IDS).at(N),
    "position_ids": lambda: mf.documents(position_ids=IDS),
    "lengths": lambda: mf.documents(lengths=N - 1),
    "cu_seqlens": lambda: mf.documents(cu_seqlens=torch.tensor([[0, 3, 3, 5], [0, 1, 4, 6]])),
    "heads": lambda: mf.per_head([mf.padding(N), ~mf.prefix(N)]).at(2),
    "arrays": lambda: mf.from_additive(-1e9 * IDS[:, None].abs()) | (IDS[:, None, None] == 1),
    "constant": lambda: mf.tree([-1, -1, 0]),
    "selected": lambda: mf.causal().select(9, 9, [8, 2, 5, 0], slice(2, 8)),
    "constant part": lambda: mf.blocks(np.eye(2), 3) & mf.padding(N, side="left"),
}


@pytest.mark.parametrize("build", MASKS.values(), ids=MASKS)
def test_each_kind_hides_places_and_drops_as_the_kernels_do(build, monkeypatch):
    q, k, slopes = torch.zeros(2, 2, 4, 1), torch.zeros(2, 2, 6, 1), torch.ones(2)
    options = {"alibi": slopes, "dropout": 0.5, "seed": 2**62 + 1}
    expected = mf.attention_weights(q, k, build(), **options)
    monkeypatch.setattr(compat, "is_exporting_onnx", lambda: True)
    monkeypatch.setattr(compat, "_is_jit_tracing", lambda: True)
    assert_close(mf.attention_weights(q, k, build(), **options), expected)


def test_a_kind_with_no_rule_is_refused_if_it_depends_on_inputs(monkeypatch):
    monkeypatch.setattr(compat, "is_exporting_onnx", lambda: True)
    monkeypatch.setattr(compat, "_is_jit_tracing", lambda: True)
    x = torch.zeros(2, 2, 4, 1)
    for mask in (mf.tree(torch.tensor([-1, 0])), mf.tree([-1, -1]) & mf.padding(N)):
        with pytest.raises(NotImplementedError, match=r"tree.*Make the whole mask an input"):
            mf.attention(x, x, x, mask)
