"""What users have saved. The files in stored/ were written by maskfuse 0.1, and must still load."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import maskfuse as mf
from isolated import run_isolated
from maskfuse.torch import MultiheadAttention

STORED = Path(__file__).with_name("stored")
IDS = np.array([[1, 1, 0, 2], [0, 3, 3, 3]])
MASKS = [
    mf.causal(),
    mf.padding_mask(IDS),
    mf.padding(keep=IDS > 0),
    mf.blocks(np.eye(2), 2),
    mf.documents(IDS),
    mf.from_dense(IDS[:, None] > 0),
]


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("is_old", [True, False])
def test_torch_load_reads_masks_with_its_defaults(is_old):
    file = STORED / "checkpoint-0.1.pt" if is_old else saved({"masks": MASKS})
    for mask, expected in zip(torch.load(file)["masks"], MASKS, strict=True):
        assert np.array_equal(mask.dense(4, 4), expected.dense(4, 4))


def test_torch_load_reads_them_if_torch_is_imported_second():
    printed = run_isolated(f"""
        import importlib.util, sys
        assert importlib.util.find_spec("torch") and "torch" not in sys.modules
        import torch
        assert "torch._dynamo" not in sys.modules
        print(torch.load({str(STORED / "checkpoint-0.1.pt")!r})["masks"][2].count(4, 4))
    """)
    assert int(printed) == MASKS[2].count(4, 4)


class OldMask:
    def __init__(self, recipe):
        self.recipe = recipe

    def __reduce__(self):
        return mf.causal().__reduce__()[0], (1, self.recipe)


def test_torch_load_allows_no_more_of_numpy_than_masks_need():
    with pytest.raises(pickle.UnpicklingError, match="numpy"):
        torch.load(saved([mf.causal(), IDS]))
    with pytest.raises(pickle.UnpicklingError, match="must hold numbers"):
        torch.load(saved(OldMask(("documents", IDS.astype(object)))))


def test_a_program_that_allows_numpy_gets_numpys_arrays():
    names = [np.ndarray, np.dtype, IDS.__reduce__()[0], type(IDS.dtype)]
    with torch.serialization.safe_globals(names):
        mask, array = torch.load(saved([OldMask(("documents", IDS)), IDS]))
    assert type(array) is np.ndarray
    assert mask.count(4, 4) == MASKS[4].count(4, 4)


def test_a_whole_model():
    layer = torch.load(STORED / "model-0.1.pt", weights_only=False).eval()
    assert type(layer.self_attn) is MultiheadAttention
    assert layer.mask.count(3, 3) == 4
    theirs = torch.nn.TransformerEncoderLayer(4, 2, 4, dropout=0.0, batch_first=True)
    theirs.load_state_dict(layer.state_dict())
    x = torch.randn(2, 3, 4)
    assert_close(layer(x), theirs(x))


def every_operator(x, tokens):
    """What program-0.1.pt2 was exported from."""
    n = tokens.sum(1) % 4 + 1
    masks = [
        mf.padding_mask(tokens) & mf.subsequent_mask(tokens.shape[1]),
        (mf.causal(strict=True) | mf.prefix([1, 2])).at(n - 2),
        ~mf.window(1, 0) & mf.padding(n, side="left", queries=True),
        mf.padding(keep=tokens > 0, queries=n),
        mf.per_head([mf.chunks(2), mf.blocks(torch.eye(2), 2)]),
        mf.documents(tokens) | mf.documents(lengths=[[1, 2], [3]]),
        mf.documents(cu_seqlens=[0, 1, 4]) & mf.documents(position_ids=tokens),
        (tokens[:, None] > 0) | mf.from_additive(-1e9 * tokens[:, :, None]),
        mf.tree([-1, 0, 0]) & (tokens[:, None] < 2),
    ]
    parts = [mf.attention(x, x, x, mask, return_lse=True) for mask in masks]
    options = {"scale": 0.3, "bias": x[..., :1].mT, "softcap": 2.0, "sinks": x[0, :, 0, 0]}
    options |= {"alibi": x[1, :, 0, 0].detach(), "dropout": 0.25, "seed": 5}
    weights = mf.attention_weights(x, x, masks[0], **options)
    out = mf.attention(x, x, x, masks[1], **options)
    return weights @ mf.merge(*zip(*parts, strict=True))[0] + out


def test_an_exported_program():
    program = torch.export.load(STORED / "program-0.1.pt2").module()
    torch.manual_seed(0)
    x, tokens = torch.randn(2, 2, 4, 3, requires_grad=True), torch.randint(3, (2, 4))
    results = program(x, tokens), every_operator(x, tokens)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(out.square().sum(), x) for out in results))
