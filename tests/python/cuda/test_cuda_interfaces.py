"""The ways into maskfuse other than an eager call, on a GPU."""

import copy
from functools import partial

import pytest
import torch
import torch.utils.checkpoint

import maskfuse as mf
import maskfuse.torch
from on_gpu import needs_gpu, normal, qkv, with_gradients

pytestmark = needs_gpu

assert_close = partial(torch.testing.assert_close, atol=0.03, rtol=0.03)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_function_builds_its_mask_from_lengths_on_the_gpu(mode):
    def attend(q, k, v, lengths):
        return 2 * mf.attention(2 * q, k, v, mf.causal() & mf.padding(lengths, queries=True))

    compiled = torch.compile(attend, mode=mode, fullgraph=True)
    inputs, d_out = qkv(2, 2, 200, 200), normal(2, 2, 200, 64)
    for length in (10, 150, 77, 200):
        lengths = torch.tensor([200, length], device="cuda")
        got, expected = (
            with_gradients(partial(f, lengths=lengths), inputs, d_out) for f in (compiled, attend)
        )
        assert_close(got, expected)


def test_checkpointing_drops_the_same_weights_again():
    inputs, d_out = qkv(1, 2, 200, 200), normal(1, 2, 200, 64)
    attend = partial(mf.attention, dropout=0.5)
    results = []
    for f in attend, partial(torch.utils.checkpoint.checkpoint, attend, use_reentrant=False):
        torch.manual_seed(1)
        results.append(with_gradients(f, inputs, d_out))
    assert_close(*results)


@pytest.mark.parametrize("kind", ["causal", "bool", "float"])
def test_the_function_drop_in(kind):
    inputs, d_out = qkv(2, 4, 150, 200, kv_heads=2), normal(2, 4, 150, 64)
    scores = normal(2, 1, 150, 200)
    mask = {"causal": None, "bool": scores > 0, "float": scores}[kind]
    keywords = {"attn_mask": mask, "is_causal": mask is None, "enable_gqa": True}
    got, expected = (
        with_gradients(partial(module.scaled_dot_product_attention, **keywords), inputs, d_out)
        for module in (maskfuse.torch, torch.nn.functional)
    )
    assert_close(got, expected)


def test_the_module_drop_in_under_autocast():
    torch.manual_seed(0)
    theirs = torch.nn.TransformerEncoderLayer(128, 2, dropout=0.0, batch_first=True, device="cuda")
    ours = copy.deepcopy(theirs)
    maskfuse.torch.replace_attention(ours)
    x = normal(3, 90, 128, dtype=torch.float32)
    padded = torch.arange(90, device="cuda") >= torch.tensor([[90], [5], [60]], device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        got, expected = (
            with_gradients(partial(layer, src_key_padding_mask=padded), [x], x.flip(0))
            for layer in (ours, theirs)
        )
    assert_close(got[0], expected[0])
    assert (got[1] - expected[1]).norm() <= 0.03 * expected[1].norm()


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss"])
def test_a_transformers_model_generates_what_it_does_on_eager(name):
    from hf_models import small, switched

    eager = small(name).cuda()
    tokens = torch.randint(1, 90, (2, 9), device="cuda")
    tokens[1, :4] = 0
    got, expected = (
        model.generate(tokens, attention_mask=tokens != 0, max_new_tokens=6, do_sample=False)
        for model in (switched(eager).cuda(), eager)
    )
    assert torch.equal(got, expected)
