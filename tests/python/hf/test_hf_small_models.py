"""Small random models on the maskfuse back end, against the eager one."""

import itertools

import pytest

import maskfuse as mf
from architectures import tiny
from hf_models import (
    DECODERS,
    assert_close,
    gradients,
    labels_of,
    padded,
    small,
    switched,
    torch,
    transformers,
    twins,
)

each_side = pytest.mark.parametrize("side", ["left", "right"])
each_decoder = pytest.mark.parametrize("name", DECODERS)


@each_side
@each_decoder
def test_logits_and_gradients(name, side):
    eager, ours = twins(name)
    batch = padded(side)
    real = batch["attention_mask"].bool()
    assert_close(ours(**batch).logits[real], eager(**batch).logits[real])
    batch["labels"] = labels_of(batch)
    assert_close(gradients(ours, **batch), gradients(eager, **batch))


@each_side
def test_encoder_decoder_logits_and_gradients(side):
    eager, ours = twins("bart")
    target = padded("right", (11, 9, 2))  # As long as the source: the masks must not be mixed up.
    real = target["attention_mask"].bool()
    batch = padded(side) | {
        "decoder_attention_mask": target["attention_mask"],
        "labels": target["input_ids"].masked_fill(~real, -100),
    }
    assert_close(ours(**batch).logits[real], eager(**batch).logits[real])
    assert_close(gradients(ours, **batch), gradients(eager, **batch))


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize(
    ("name", "side"),
    [
        *((name, "left") for name in DECODERS),
        ("llama", "right"),
        ("bart", "left"),
        ("bart", "right"),
    ],
)
def test_generation(name, side, cache, beams):
    expected, got = (
        model.generate(
            **padded(side),
            max_new_tokens=6,
            do_sample=False,
            num_beams=beams,
            cache_implementation=cache,
            return_dict_in_generate=True,
            output_logits=True,
        )
        for model in twins(name)
    )
    assert torch.equal(got.sequences, expected.sequences)
    assert_close(torch.stack(got.logits), torch.stack(expected.logits))


@each_decoder
@pytest.mark.parametrize("static", [False, True])
def test_a_prompt_fed_in_pieces(name, static):
    eager, ours = twins(name)
    batch = padded("left")
    tokens, real = batch["input_ids"], batch["attention_mask"]
    cache = (
        transformers.StaticCache(ours.config, max_cache_len=16)
        if static
        else transformers.DynamicCache(config=ours.config)
    )
    with torch.no_grad():
        pieces = [
            ours(tokens[:, begin:end], attention_mask=real[:, :end], cache=cache).logits
            for begin, end in itertools.pairwise([0, 3, 9, 10, 11])
        ]
        assert_close(torch.cat(pieces, 1)[real.bool()], eager(**batch).logits[real.bool()])


@pytest.mark.parametrize("kind", ["bool", "fill", "bias", "per head"])
def test_a_users_own_mask_bypasses_the_mask_interface(kind):
    eager, ours = twins("mistral")
    tokens = padded("right", (9, 9))["input_ids"]
    generator = torch.Generator().manual_seed(2)
    shape = (2, 4 if kind == "per head" else 1, 9, 9)
    visible = (torch.rand(shape, generator=generator) < 0.5) | torch.eye(9, dtype=torch.bool)
    base = torch.randn(shape, generator=generator) if kind == "bias" else torch.zeros(shape)
    additive = base.masked_fill(~visible, torch.finfo(torch.float32).min)
    given = visible if kind == "bool" else additive
    assert_close(
        ours(tokens, attention_mask=given).logits, eager(tokens, attention_mask=additive).logits
    )


def test_a_decoder_run_as_an_encoder():
    eager = small("llama", is_causal=False)
    tokens = padded("right", (9, 9))["input_ids"]
    assert_close(switched(eager)(tokens).logits, eager(tokens).logits)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_with_dropout(reentrant):
    model = switched(small("llama", attention_dropout=0.3)).train()
    batch = padded("left")
    batch |= {"labels": labels_of(batch), "use_cache": False}
    torch.manual_seed(3)
    expected = gradients(model, **batch)
    model.activation_checkpointing_enable({"use_reentrant": reentrant})
    torch.manual_seed(3)
    assert_close(gradients(model, **batch), expected)


def test_output_attentions():
    eager, ours = twins("gpt_oss")
    batch = padded("right")
    got, expected = (model(**batch, output_attentions=True).attentions for model in (ours, eager))
    real = batch["attention_mask"].bool()
    assert_close(
        torch.stack(got, 1).movedim(3, 1)[real], torch.stack(expected, 1).movedim(3, 1)[real]
    )


@pytest.mark.parametrize("name", ["gpt2", "bert", "bart"])
@pytest.mark.parametrize("in_config", [False, True])
def test_attentions_however_they_are_asked_for(name, in_config):
    model = tiny(name)
    model.config.output_attentions = in_config
    inputs = {"input_ids": padded("right", (5, 5))["input_ids"]}
    inputs |= {} if in_config else {"output_attentions": True}
    expected = model(**inputs)
    model.set_attn_implementation("maskfuse")
    got = model(**inputs)
    fields = [field for field in expected if field.endswith("attentions") and expected[field]]
    assert fields
    for field in fields:
        assert_close(torch.stack(got[field]), torch.stack(expected[field]))


@pytest.mark.parametrize("name", ["deepseek_v32", "glm_moe_dsa"])
def test_sparse_attention_whose_choice_is_in_its_mask(name):
    eager = tiny(name, num_hidden_layers=2)
    tokens = padded("right", (13, 13))["input_ids"]
    assert_close(switched(eager)(tokens).logits, eager(tokens).logits)


def test_sparse_attention_whose_choice_is_not_in_its_mask_is_refused():
    model = switched(tiny("minimax_m3_vl_text", layer_types=["indexed_attention"] * 4))
    with pytest.raises(ValueError, match="passes block_indices"):
        model(padded("right")["input_ids"])


def test_autocast():
    eager, ours = twins("llama")
    batch = padded("right")
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(ours(**batch).logits, eager(**batch).logits, 0.1)


@each_decoder
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_layers_of_one_kind_share_one_structured_mask(name, cache, monkeypatch):
    model = switched(small(name, num_hidden_layers=4))
    masks = []
    attention = mf.attention

    def recorded(q, k, v, mask, **options):
        masks.append(mask)
        return attention(q, k, v, mask, **options)

    monkeypatch.setattr(mf, "attention", recorded)
    model.generate(**padded("left"), max_new_tokens=2, cache_implementation=cache)
    kinds = len(set(getattr(model.config, "layer_types", None) or [0]))
    assert len(masks) == 2 * 4
    assert len(set(masks)) == 2 * kinds
    assert all(mask is not None and "from_" not in repr(mask) for mask in masks)
