"""Documents packed into a row stay apart, or the model is refused."""

import itertools

import pytest

from architectures import tiny
from hf_models import (
    DECODERS,
    assert_close,
    gradients,
    padded,
    small,
    switched,
    torch,
    transformers,
    twins,
)


def packed(lengths, first=0):
    tokens = padded("right", [sum(lengths)])["input_ids"]
    positions = torch.cat([torch.arange(first, first + n) for n in lengths])[None]
    return {"input_ids": tokens, "position_ids": positions}


def boundaries(lengths):
    totals = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
    return {"cu_seq_lens_q": totals, "cu_seq_lens_k": totals}


def alone(model, batch, lengths):
    return torch.cat([model(part).logits for part in batch["input_ids"].split(lengths, 1)], 1)


@pytest.mark.parametrize("name", [*DECODERS, "gptj"])  # GPT-J has attention code of its own.
def test_packed_documents_match_the_documents_alone(name):
    eager = tiny(name) if name == "gptj" else twins(name)[0]
    ours, lengths = switched(eager), [6, 1, 1, 10, 5]
    batch, no_padding = packed(lengths), {"attention_mask": torch.ones(1, 23)}
    expected = alone(eager, batch, lengths)
    for marks, more in itertools.product(
        [{}, boundaries(lengths)], [{}, {"use_cache": False}, no_padding]
    ):
        assert_close(ours(**batch, **marks, **more).logits, expected)


def test_an_encoder_whose_positions_start_at_2():
    eager = tiny("roberta")
    batch = packed([4, 1, 3], first=2)
    got = switched(eager).roberta.forward(**batch, attention_mask=torch.ones(1, 8))
    expected = [eager.roberta(part)[0] for part in batch["input_ids"].split([4, 1, 3], 1)]
    assert_close(got[0], torch.cat(expected, 1))


@pytest.mark.parametrize("more", [{}, {"return_flash_attn_kwargs": True}])
def test_the_flattening_collator(more):
    eager, ours = twins("mistral")
    documents = packed([6, 9, 3])["input_ids"][0].split([6, 9, 3])
    apart = torch.nn.utils.rnn.pad_sequence(documents, batch_first=True)
    expected = gradients(eager, input_ids=apart, labels=apart.masked_fill(apart == 0, -100))
    collate = transformers.DataCollatorWithFlattening(**more)
    batch = collate([{"input_ids": document.tolist()} for document in documents])
    assert_close(gradients(ours, **batch), expected)


def test_a_model_that_never_chose_the_back_end_itself():
    """As one from a pickle, or whose configuration was edited."""
    eager, model = tiny("olmo"), tiny("olmo")
    model.config._attn_implementation = "maskfuse"
    batch = packed([3, 4])
    assert_close(model(**batch).logits, alone(eager, batch, [3, 4]))


def test_only_real_tokens_restart():
    eager, ours = twins("llama")
    tokens = padded("right", (9, 9))["input_ids"]
    positions = torch.tensor([[1, 1, 0, 1, 2, 0, 1, 0, 0], [0, 1, 0, 2, 3, 0, 4, 7, 8]])
    real = torch.tensor([[0, 0, 1, 1, 1, 1, 1, 0, 0], [1, 1, 0, 1, 1, 0, 1, 1, 1]])
    got = ours(tokens, attention_mask=real, position_ids=positions).logits
    assert_close(got[:1, 2:7], alone(eager, {"input_ids": tokens[:1, 2:7]}, [3, 2]))
    whole = eager(tokens, attention_mask=real, position_ids=positions).logits
    assert_close(got[1, real[1] > 0], whole[1, real[1] > 0])


@pytest.mark.parametrize("name", ["llama", "mistral"])
@pytest.mark.parametrize("static", [False, True])
@torch.no_grad()
def test_documents_fed_through_a_cache(name, static):
    eager, ours = twins(name)
    batch = packed([3, 6, 2, 4])
    cache = (
        transformers.StaticCache(ours.config, max_cache_len=16)
        if static
        else transformers.DynamicCache(config=ours.config)
    )
    pieces = [
        ours(**{key: value[:, begin:end] for key, value in batch.items()}, cache=cache).logits
        for begin, end in itertools.pairwise([0, 3, 4, 7, 8, 13, 14, 15])
    ]
    assert_close(torch.cat(pieces, 1), alone(eager, batch, [3, 6, 2, 4]))


@pytest.mark.parametrize("static", [False, True])
@torch.no_grad()
def test_a_compiled_step_at_position_0_never_sees_the_cache(static):
    eager = small("llama", num_hidden_layers=1)
    ours, batch = switched(eager), packed([4, 1])
    kind = transformers.StaticCache if static else transformers.DynamicCache
    cache = kind(config=ours.config, **{"max_cache_len": 8} if static else {})
    torch.compiler.reset()
    step = torch.compile(ours, fullgraph=True, backend="eager")

    def feed(model, begin, end):
        return model(**{key: x[:, begin:end] for key, x in batch.items()}, cache=cache).logits

    pieces, expected = [feed(ours, 0, 3), feed(step, 3, 4)], alone(eager, batch, [4, 1])
    assert_close(torch.cat(pieces, 1), expected[:, :4])
    if static:
        with pytest.raises(RuntimeError, match="use a dynamic cache"):
            feed(step, 4, 5)
    else:
        assert_close(feed(step, 4, 5), expected[:, 4:])


def test_generation_continues_the_last_document():
    eager, ours = twins("llama")
    batch = packed([5, 3])
    expected = eager.generate(batch["input_ids"][:, 5:], max_new_tokens=4)
    assert torch.equal(ours.generate(**batch, max_new_tokens=4)[:, 5:], expected)
    with pytest.raises(ValueError, match="use a dynamic cache"):
        ours.generate(**batch, max_new_tokens=4, cache_implementation="static")


def test_a_4d_mask_outranks_positions():
    eager, ours = twins("llama")
    batch = packed([3, 4]) | {"attention_mask": torch.zeros(1, 1, 7, 7)}
    assert_close(ours(**batch).logits, eager(**batch).logits)


@pytest.mark.parametrize("name", ["lfm2", "mamba", "convbert"])
def test_a_model_that_mixes_tokens_outside_attention_is_refused(name):
    model = switched(tiny(name))
    model(**packed([7]))
    with pytest.raises(ValueError, match=f"{type(model).__name__} would let them see each other"):
        model(**packed([3, 4]))


def test_boundaries_run_on_through_the_rows_of_a_batch():
    _, ours = twins("llama")
    lengths = [2, 4, 5, 1]
    row = packed(lengths) | boundaries(lengths)
    rows = row | {name: row[name].view(2, 6) for name in ("input_ids", "position_ids")}
    assert_close(ours(**rows).logits.flatten(0, 1), ours(**row).logits[0])


@pytest.mark.parametrize("side", [2, 3])
@pytest.mark.parametrize("own_mask", [False, True])
@torch.no_grad()
def test_boundaries_are_for_the_text_and_not_the_vision_tower(side, own_mask):
    text = small("llama").config
    vision = transformers.CLIPVisionConfig(
        hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2
    )
    vision.image_size, vision.patch_size = side, 1
    config = transformers.LlavaConfig(vision_config=vision, text_config=text, image_token_id=1)
    eager = transformers.AutoModelForImageTextToText.from_config(
        config, attn_implementation="eager"
    ).eval()
    images = side**2
    lengths = [images, side - 1]  # At side 2, as many tokens as the tower has with its class token.
    batch = packed(lengths)
    batch["input_ids"][0, :images] = 1
    batch["pixel_values"] = torch.randn(1, 3, side, side)
    expected = eager(**batch, use_cache=False).logits
    if own_mask:
        batch["attention_mask"] = torch.ones(1, 1, sum(lengths), sum(lengths)).tril().bool()
    assert_close(switched(eager)(**batch, **boundaries(lengths)).logits, expected)


@pytest.mark.parametrize("whole", [False, True])
@torch.no_grad()
def test_new_lengths_need_no_new_graph(whole):
    eager = small("llama", num_hidden_layers=1 if whole else 2)
    ours = switched(eager)
    torch.compiler.reset()
    for module in [ours] if whole else ours.model.layers:
        module.compile(fullgraph=True, backend="eager", dynamic=True)
    for index, lengths in enumerate([[4, 3, 6], [2, 11], [1, 5, 5, 3]]):
        batch = packed(lengths)
        expected = alone(eager, batch, lengths)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            got = ours(**batch, **boundaries(lengths), use_cache=whole)
        assert_close(got.logits, expected)


@torch.no_grad()
def test_a_compiled_model_that_cannot_is_refused_too():
    model = switched(tiny("convbert", num_hidden_layers=1))
    torch.compiler.reset()
    model.compile(fullgraph=True, backend="eager")
    model(**packed([7]))
    with pytest.raises(RuntimeError, match="would let them see each other"):
        model(**packed([3, 4]))
