"""What must hold for every architecture. The tests try a few, and `make test-architectures` all."""

import copy
import warnings

import maskfuse as mf
from architectures import VOCABULARY
from hf_models import assert_close, gradients, switched, torch


def ragged(model, side, batch=5, length=19):
    """Three samples begin alike, in the same slots. `side` is "left", "right" or "holes"."""
    generator = torch.Generator().manual_seed(4)
    tokens = torch.randint(20, VOCABULARY - 40, (batch, length), generator=generator)
    lengths = torch.tensor([length - 4, length, length - 4, 2, length - 4])[:batch]
    real = torch.arange(length) < lengths[:, None]
    if side == "holes":
        real[:, 3] = real[0, 12] = real[1, 5:9] = False
    real = real.flip(1) if side == "left" else real
    tokens[2::2, :11] = tokens[0, :11]
    pad = getattr(model.config.get_text_config(), "pad_token_id", None)
    inputs = {"input_ids": tokens.masked_fill(~real, pad or 0), "attention_mask": real.long()}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens
    return inputs


def packed_twin(model):
    """A packed copy, and why it runs unpacked, if it does."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        twin = mf.hf.pack(copy.deepcopy(model))
    reasons = [str(w.message).partition("runs unpacked, as ")[2] for w in caught]
    return twin, next(filter(None, reasons), None)


def assert_same_outputs(got, expected, real):
    assert got.keys() == expected.keys()
    for name, wanted in expected.items():
        if isinstance(wanted, torch.Tensor):
            assert got[name].shape == wanted.shape
            slots = real.bool() if wanted.shape[:2] == real.shape else ...
            assert_close(got[name][slots], wanted[slots])


@torch.no_grad()
def check_back_end(eager):
    inputs = ragged(eager, "right")
    assert_same_outputs(switched(eager)(**inputs), eager(**inputs), inputs["attention_mask"])


@torch.no_grad()
def check_documents(ours):
    """Whether the model keeps them apart. Otherwise it has refused them."""
    tokens = ragged(ours, "right")["input_ids"][1:2]
    positions = (torch.arange(19) % 11)[None]
    others = torch.where(torch.arange(19) < 11, tokens + 1, tokens)
    try:
        first, second = (ours(x, position_ids=positions).logits[:, 11:] for x in (tokens, others))
    except ValueError as error:
        if "would let them see each other" in str(error):
            return False
        raise
    assert_close(first, second)
    return True


def check_packing(plain, packed):
    for side in ("right", "left", "holes"):
        inputs = ragged(plain, side)
        real = inputs["attention_mask"]
        with torch.no_grad():
            got, expected = (model(**inputs) for model in (packed, plain))
            assert_same_outputs(got, expected, real)
            if side == "left" and expected.get("cache") and "decoder_input_ids" not in inputs:
                step = {"input_ids": torch.full((len(real), 1), 30)}
                step["attention_mask"] = torch.cat([real, real[:, -1:]], 1)
                assert_close(
                    packed(**step, cache=got.cache).logits,
                    plain(**step, cache=expected.cache).logits,
                )
        if expected.logits.shape[:2] == real.shape:
            labels = inputs["input_ids"] % expected.logits.shape[-1]
            inputs["labels"] = labels.masked_fill(real == 0, -100)
        else:
            inputs["labels"] = torch.arange(len(real)) % 2
        with torch.no_grad():
            assert_close(packed(**inputs).loss, plain(**inputs).loss, 1e-5)
        if side == "holes":
            assert_close(gradients(packed, **inputs), gradients(plain, **inputs), 1e-3)


@torch.no_grad()
def check_packing_left_it_alone(model, twin):
    inputs = ragged(model, "left")
    torch.testing.assert_close(twin(**inputs).logits, model(**inputs).logits, equal_nan=True)
