"""Each export, checked by running the function that it is for."""

import numpy as np
import pytest

import maskfuse as mf

torch = pytest.importorskip("torch")
flex = pytest.importorskip("torch.nn.attention.flex_attention")

B, H, Q, K, D = 2, 3, 37, 45, 8
_NOISE = np.random.default_rng(0).random((B, H, Q, K)) < 0.4
_P, _J = np.arange(K - Q, K)[:, None], np.arange(K)
_REAL = (np.array([0, 5])[:, None] <= _J)[:, None, None]
# Each mask beside its pairs, written out by hand. No row is empty.
MASKS = {
    "causal": (mf.causal(), _J <= _P),
    "padding": (mf.padding([45, 40], side="left"), _REAL),
    "both": (mf.causal() & mf.padding([45, 40], side="left"), (_J <= _P) & _REAL),
    "per head": (
        mf.per_head([mf.window(n) for n in (0, 9, 30)]),
        np.stack([(_J <= _P) & (_P - n <= _J) for n in (0, 9, 30)]),
    ),
    "noise": (mf.from_dense(_NOISE), _NOISE),
}


@pytest.fixture(params=MASKS)
def case(request):
    mask, visible = MASKS[request.param]
    return mask, torch.from_numpy(np.broadcast_to(visible, (B, H, Q, K)).copy())


def inputs():
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(B, H, length, D, generator=generator) for length in (Q, K, K)]


def formula(q, k, v, visible):
    return (q @ k.mT / D**0.5).masked_fill(~visible, -torch.inf).softmax(-1) @ v


def test_sdpa(case):
    mask, visible = case
    for exported in (mask.to_sdpa(Q, K), mask.to_additive(Q, K, dtype=torch.float32)):
        out = torch.nn.functional.scaled_dot_product_attention(*inputs(), exported)
        torch.testing.assert_close(out, formula(*inputs(), visible))


def test_multihead_attention(case):
    mask, visible = case
    q, k, v = (x.transpose(1, 2).flatten(2) for x in inputs())
    layer = torch.nn.MultiheadAttention(H * D, H, batch_first=True)
    hidden = mask.to_multihead(Q, K, batch=B, heads=H)
    weights = layer(q, k, v, attn_mask=hidden, average_attn_weights=False)[1]
    assert torch.equal(weights > 0, visible)


def test_additive_arrays(case):
    mask, visible = case
    additive = mask.to_additive(Q, K, dtype=np.float16)
    assert additive.dtype == np.float16
    assert np.array_equal(np.exp(np.zeros((B, H, Q, K)) + additive), visible.numpy())


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
def test_flex_attention(case):
    mask, visible = case
    blocks = mask.to_block_mask(Q, K, batch=B, heads=H, block_size=8)
    torch.testing.assert_close(
        flex.flex_attention(*inputs(), block_mask=blocks), formula(*inputs(), visible)
    )
    # Only the compiled kernel reads the lists of blocks.
    expected = flex.create_block_mask(
        lambda b, h, q, k: visible[b, h, q, k], B, H, Q, K, "cpu", BLOCK_SIZE=8
    )
    for name in ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices"):
        assert torch.equal(getattr(blocks, name), getattr(expected, name)), name


def test_a_long_block_mask_needs_no_dense_array():
    length = 2**17
    blocks = mf.window(300).to_block_mask(length, length)
    assert blocks.kv_num_blocks[0, 0, 500] + blocks.full_kv_num_blocks[0, 0, 500] == 4
    keys = torch.arange(length)
    seen = blocks.mask_mod(5, 7, torch.tensor(100_000), keys)
    assert keys[seen].tolist() == list(range(99_700, 100_001))


def test_bad_arguments():
    with pytest.raises(TypeError, match="must be a floating type"):
        mf.causal().to_additive(2, 2, dtype=torch.int32)
    with pytest.raises(TypeError, match="dtype must be PyTorch's"):
        mf.causal().to_additive(2, 2, device="cpu")
    with pytest.raises(ValueError, match="block_size is 0"):
        mf.causal().to_block_mask(2, 2, block_size=0)
    with pytest.raises(ValueError, match=r"corners\[0\] is .* must lie within"):
        mf.causal()._native.tiles((1, 1, 2, 2), np.array([[0, 0, 2, 0]]), np.empty((1, 2, 2), bool))
