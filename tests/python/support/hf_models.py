"""Models and batches for the tests of the Transformers back end."""

import copy
import functools
import re

import pytest

import maskfuse as mf

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
mf.hf.register()

VOCABULARY = 97
SENTENCES = [
    "The ferry leaves at dawn, unless the fog is too thick to see the harbour wall.",
    "Bring a coat.",
    "Nobody had told the cook that the guests were early.",
]

_DECODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": 0,
    "eos_token_id": None,
    # Large weights, so that scores are far from uniform and a wrong one shows.
    "initializer_range": 0.3,
}
_EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
_SETTINGS = {
    "llama": _DECODER,
    "mistral": _DECODER | {"sliding_window": 4},
    "gemma2": _DECODER
    | {"sliding_window": 4, "attn_logit_softcapping": 1.5, "query_pre_attn_scalar": 3},
    "gpt_oss": _DECODER | _EXPERTS | {"sliding_window": 4},  # Sinks.
    "llama4_text": _DECODER | _EXPERTS | {"attention_chunk_size": 4, "intermediate_size_mlp": 48},
    "bart": {
        "vocab_size": VOCABULARY,
        "d_model": 32,
        "init_std": 0.3,
        "pad_token_id": 0,
        "eos_token_id": None,
        "forced_eos_token_id": None,
    }
    | {
        f"{half}_{name}": size
        for half in ("encoder", "decoder")
        for name, size in {"layers": 2, "attention_heads": 4, "ffn_dim": 48}.items()
    },
}
DECODERS = [name for name in _SETTINGS if name != "bart"]


def small(name, **settings):
    """A random model on the eager back end."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **(_SETTINGS.get(name, _DECODER) | settings))
    auto = (
        transformers.AutoModelForSeq2SeqLM if name == "bart" else transformers.AutoModelForCausalLM
    )
    return auto.from_config(config, attn_implementation="eager").eval()


def switched(model):
    """A copy of the model on the maskfuse back end."""
    config = copy.deepcopy(model.config)
    twin = type(model)._from_config(config, attn_implementation="maskfuse")
    twin.load_state_dict(model.state_dict())
    return twin.train(model.training)


@functools.cache
def twins(name):
    eager = small(name)
    return eager, switched(eager)


def pretrained(auto, name, **options):
    try:
        return getattr(transformers, auto).from_pretrained(name, **options)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def padded(side, lengths=(11, 3, 7)):
    tokens = torch.randint(
        3, VOCABULARY, (len(lengths), max(lengths)), generator=torch.Generator().manual_seed(1)
    )
    real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    real = real.flip(1) if side == "left" else real
    return {"input_ids": tokens * real, "attention_mask": real.long()}


def labels_of(batch):
    """Leaves out pads and the labels predicted from one, where eager attention averages V."""
    real = batch["attention_mask"].bool()
    return batch["input_ids"].masked_fill(~(real & real.roll(1, 1)), -100)


def gradients(model, **inputs):
    model.zero_grad()
    model(**inputs).loss.backward()
    return {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}


def assert_close(got, expected, tolerance=1e-4):
    """Within the tolerance, as a share of the largest expected value: in a dict, of each entry."""
    if not isinstance(expected, dict):
        largest = float(expected.detach().abs().max())
        torch.testing.assert_close(got, expected, rtol=0, atol=tolerance * largest)
        return
    assert got.keys() == expected.keys()
    for name, gradient in expected.items():
        # Softmax ignores a shift of all keys, so that bias's gradient is only rounding noise, of
        # the sums that also make its layer's weights' gradient.
        is_noise = re.search(r"\.(key|k_proj|k_lin|Wk)\.bias$", name)
        scale = expected[name.replace(".bias", ".weight")] if is_noise else gradient
        largest = scale.abs().max() if scale.numel() else 0
        assert ((got[name] - gradient).abs() <= tolerance * largest).all(), name
