"""Pretrained models on real sentences, against the eager back end."""

import functools

import pytest

from hf_models import SENTENCES, assert_close, labels_of, pretrained, torch

each_side = pytest.mark.parametrize("side", ["left", "right"])
each_search = pytest.mark.parametrize(("beams", "cache"), [(1, "static"), (2, "dynamic")])


def pair(auto, name):
    return [pretrained(auto, name, attn_implementation=choice) for choice in ("eager", "maskfuse")]


@functools.cache
def tokenizer_of(name):
    tokenizer = pretrained("AutoTokenizer", name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def tokenized(model, side, sentences=SENTENCES):
    tokenizer = tokenizer_of(model.name_or_path)
    return dict(tokenizer(sentences, padding=True, padding_side=side, return_tensors="pt"))


def assert_same_logits_and_gradients(models, batch, real, trained):
    """Only for the `trained` parameters: the embeddings' gradient is large, and slow to compare."""
    logits, gradients = [], []
    for model in models:
        for name, parameter in model.named_parameters():
            parameter.requires_grad = trained in name
        output = model(**batch)
        chosen = {name: p for name, p in model.named_parameters() if p.requires_grad}
        logits.append(output.logits.detach()[real])
        gradients.append(
            dict(zip(chosen, torch.autograd.grad(output.loss, [*chosen.values()]), strict=True))
        )
    assert_close(logits[1], logits[0])
    assert_close(gradients[1], gradients[0], 1e-3)


def assert_same_generation(models, **inputs):
    expected, got = (
        model.generate(**inputs, max_new_tokens=5, do_sample=False) for model in models
    )
    assert torch.equal(got, expected)


@pytest.mark.parametrize(
    "name", ["distilbert/distilbert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"]
)
@torch.no_grad()
def test_encoders(name):
    eager, ours = pair("AutoModel", name)
    for side in ("left", "right"):
        batch = tokenized(eager, side)
        # Pads too: some retrieval models read their outputs.
        assert_close(ours(**batch).last_hidden_state, eager(**batch).last_hidden_state)


class TestDistilgpt2:
    @pytest.fixture(scope="class")
    @staticmethod
    def models():
        return pair("AutoModelForCausalLM", "distilbert/distilgpt2")

    @each_side
    def test_logits_and_gradients(self, models, side):
        batch = tokenized(models[0], side)
        batch["labels"] = labels_of(batch)
        assert_same_logits_and_gradients(models, batch, batch["attention_mask"].bool(), "h.0.attn")

    @each_search
    def test_generation(self, models, beams, cache):
        batch = tokenized(models[0], "left")
        assert_same_generation(models, **batch, num_beams=beams, cache_implementation=cache)


class TestT5:
    @pytest.fixture(scope="class")
    @staticmethod
    def models():
        return pair("AutoModelForSeq2SeqLM", "google-t5/t5-small")

    @each_side
    def test_logits_and_the_gradient_of_the_position_bias(self, models, side):
        target = tokenized(models[0], "right", SENTENCES[::-1])
        real = target["attention_mask"].bool()
        batch = tokenized(models[0], side)
        batch["labels"] = target["input_ids"].masked_fill(~real, -100)
        assert_same_logits_and_gradients(models, batch, real, "relative_attention_bias")

    @each_search
    def test_generation(self, models, beams, cache):
        prompts = [f"translate English to German: {sentence}" for sentence in SENTENCES]
        batch = tokenized(models[0], "right", prompts)
        assert_same_generation(models, **batch, num_beams=beams, cache_implementation=cache)


@torch.no_grad()
def test_whisper():
    eager, ours = models = pair("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny")
    seconds = torch.arange(32000) / 16000
    rising_tone = torch.sin(2000 * seconds * (1 + seconds)).numpy()
    extractor = pretrained("AutoFeatureExtractor", eager.name_or_path)
    features = extractor(rising_tone, sampling_rate=16000, return_tensors="pt").input_features
    heard = eager.model.encoder(features)
    assert_close(ours.model.encoder(features).last_hidden_state, heard.last_hidden_state, 1e-3)

    decoding = {"encoder_outputs": heard, "decoder_input_ids": torch.arange(50257, 50266)[None]}
    assert_close(ours(**decoding).logits, eager(**decoding).logits)
    for beams, cache in [(1, "static"), (2, "dynamic")]:
        search = {"num_beams": beams, "cache_implementation": cache, "language": "en"}
        # Beam search expands the encoder's output in place, so each gets its own.
        expected, got = (
            model.generate(
                encoder_outputs=heard.copy(), min_new_tokens=5, max_new_tokens=5, **search
            )
            for model in models
        )
        assert torch.equal(got, expected)
