"""A Transformers model as the functions, inputs and masks that `maskfuse audit` checks."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import transformers

import maskfuse as mf
from maskfuse.hf._stacks import ordinary_tokens

_ENCODER_FRAMES = 8


class Case(NamedTuple):
    name: str
    fn: Callable[[torch.Tensor], torch.Tensor]
    tokens: torch.Tensor
    mask: mf.Mask


def load(name: str, backend: str, dtype: str) -> Any:
    mf.hf.register()
    logging.getLogger("transformers").setLevel(logging.ERROR)  # It would list the unused head.
    model = transformers.AutoModel.from_pretrained(
        name, attn_implementation=backend, dtype=dtype, trust_remote_code=False
    )
    if model.main_input_name != "input_ids" and not model.config.is_encoder_decoder:
        raise ValueError(
            f"{type(model).__name__} reads {model.main_input_name}, and this command feeds token "
            "ids; call maskfuse.audit from Python instead"
        )
    return model.eval().requires_grad_(False)


def cases(model: Any, length: int, causal: bool, packed: bool) -> Iterator[Case]:
    tokens = ordinary_tokens(model.config.get_text_config(), (3, length))
    right = torch.arange(length) < torch.tensor([[length], [2 * length // 3], [length // 3]])
    if model.config.is_encoder_decoder and packed:
        raise ValueError("--packed is for models with one stack, and this has two")
    for side, real in (("right", right), ("left", right.flip(1))):
        if not model.config.is_encoder_decoder:
            mask = mf.padding(keep=real, queries=True)
            fn = _one_stack(model, attention_mask=real.long())
            yield Case(f"{side} padding", fn, tokens, mask & mf.causal() if causal else mask)
        elif model.main_input_name == "input_ids":
            yield _two_stacks(model, f"{side} padding, source then target", tokens, real)
        else:
            yield _decoder_alone(model, f"{side} padding, decoder", tokens, real)
    if causal and not model.config.is_encoder_decoder:
        # Back ends take another path when they are given no mask.
        yield Case("no padding", _one_stack(model), tokens, mf.causal())
    if packed:
        positions = (torch.arange(length) % (length // 3 + 1)).expand(3, -1)
        mask = mf.documents(position_ids=positions)
        mask = mask & mf.causal() if causal else mask
        # Transformers looks for documents only in the last of these calls.
        for name, inputs in (
            ("packed", {}),
            ("packed, with a mask", {"attention_mask": torch.ones_like(tokens)}),
            ("packed, with no cache", _no_cache(model)),
        ):
            yield Case(name, _one_stack(model, position_ids=positions, **inputs), tokens, mask)


def _one_stack(model: Any, **inputs: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda tokens: model(input_ids=tokens, **inputs)[0]


def _no_cache(model: Any) -> dict[str, Any]:
    return {"use_cache": False} if hasattr(model.config.get_text_config(), "use_cache") else {}


def _two_stacks(model: Any, name: str, tokens: torch.Tensor, real: torch.Tensor) -> Case:
    """Side by side, an encoder and its decoder are a prefix language model."""
    real_target = real.roll(1, 0)

    def fn(both: torch.Tensor) -> torch.Tensor:
        source, target = both.chunk(2, dim=1)
        out = model(
            input_ids=source,
            attention_mask=real.long(),
            decoder_input_ids=target,
            decoder_attention_mask=real_target.long(),
            use_cache=False,
        )
        return torch.cat([out.encoder_last_hidden_state, out.last_hidden_state], dim=1)

    padding = mf.padding(keep=torch.cat([real, real_target], dim=1), queries=True)
    mask = (mf.causal() | mf.prefix([tokens.shape[1]])) & padding
    return Case(name, fn, torch.cat([tokens, tokens.flip(0)], dim=1), mask)


def _decoder_alone(model: Any, name: str, tokens: torch.Tensor, real: torch.Tensor) -> Case:
    """For an encoder of sound or images, whose output is held fixed."""
    shape = (len(tokens), _ENCODER_FRAMES, model.config.hidden_size)
    encoded = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(model.dtype)
    inputs = {
        "encoder_outputs": transformers.modeling_outputs.BaseModelOutput(encoded),
        "decoder_attention_mask": real.long(),
        "use_cache": False,
    }
    mask = mf.causal() & mf.padding(keep=real, queries=True)
    return Case(name, lambda target: model(decoder_input_ids=target, **inputs)[0], tokens, mask)
