"""The drop-ins never wait for the GPU, so a CUDA graph can hold them with their masks."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from maskfuse.torch import replace_attention
from on_gpu import needs_gpu

pytestmark = needs_gpu


@pytest.mark.parametrize("fill", [None, -torch.inf, -1e9], ids=str)
def test_a_captured_transformer_follows_its_masks(fill):
    def hiding(hidden):
        return hidden if fill is None else torch.where(hidden, fill, 0.0)

    def pads_of(*lengths):
        return hiding((torch.arange(80) >= torch.tensor(lengths)[:, None]).cuda())

    def run(model):
        return model(x, x, None, future, None, pads, pads, pads, tgt_is_causal=True)

    theirs = nn.Transformer(64, 2, 1, 1, 64, dropout=0.0, batch_first=True, device="cuda")
    ours, x = replace_attention(copy.deepcopy(theirs)), torch.randn(2, 80, 64, device="cuda")
    future, pads = hiding(torch.ones(80, 80, device="cuda").triu(1) > 0), pads_of(80, 9)
    run(ours)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = run(ours)
    pads.copy_(pads_of(3, 70))
    graph.replay()
    assert_close(out, run(theirs), rtol=1e-3, atol=1e-3)
