"""A maskfuse mask as a model's attention_mask."""

import pytest

import maskfuse as mf
from architectures import tiny
from hf_models import assert_close, gradients, padded, switched, torch, transformers, twins

TOKENS = padded("right", (9, 9))["input_ids"]
MASKS = {
    "prefix": mf.causal() | mf.prefix([2, 5]),
    "documents": mf.causal() & mf.documents(lengths=[4, 5]),
    "heads": mf.per_head([mf.window(n) for n in range(4)]),
}


def additive(mask):
    return mask.to_additive(9, 9, batch=2, dtype=torch.float32)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("name", ["llama", "gpt2", "bert", "gptj"])
def test_a_mask_of_pairs_is_a_4d_mask(name, mask):
    eager = tiny(name)
    inputs = {"input_ids": TOKENS, "labels": TOKENS}
    expected = gradients(eager, **inputs, attention_mask=additive(MASKS[mask]))
    assert_close(gradients(switched(eager), **inputs, attention_mask=MASKS[mask]), expected)


@pytest.mark.parametrize("name", ["mistral", "bart"])
def test_a_mask_of_keys_is_padding(name):
    eager, ours = twins(name)
    batch = padded("left")
    real = batch["attention_mask"].bool()
    got = ours(batch["input_ids"], mf.padding([11, 3, 7], side="left")).logits
    assert_close(got[real], eager(**batch).logits[real])


@pytest.mark.parametrize("static", [False, True])
@torch.no_grad()
def test_with_a_cache(static):
    eager, ours = twins("llama")
    cache = transformers.StaticCache(ours.config, 16) if static else transformers.DynamicCache()
    mask = mf.window(2)
    pieces = [ours(part, attention_mask=mask, cache=cache).logits for part in TOKENS.split(4, 1)]
    assert_close(torch.cat(pieces, 1), eager(TOKENS, attention_mask=additive(mask)).logits)


@pytest.mark.parametrize("name", ["llama", "gpt_neox"])  # The second's is_decoder is False.
def test_a_decoder_is_not_shown_its_future_by_accident(name):
    eager = tiny(name)
    ours = switched(eager)
    mask = mf.documents(lengths=[4, 5])
    with pytest.raises(ValueError, match=r"mask & causal\(\)"):
        ours(TOKENS, attention_mask=mask)
    got = ours(TOKENS, attention_mask=mask, is_causal=False).logits
    assert_close(got, eager(TOKENS, attention_mask=additive(mask)).logits)


@torch.no_grad()
def test_a_compiled_model():
    eager, ours = twins("llama")
    torch.compiler.reset()
    got = torch.compile(ours, backend="eager")(TOKENS, attention_mask=MASKS["prefix"])
    assert_close(got.logits, eager(TOKENS, attention_mask=additive(MASKS["prefix"])).logits)
