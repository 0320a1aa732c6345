"""A back end for Hugging Face Transformers: `register()`, then `attn_implementation="maskfuse"`."""

from typing import Any, TypeVar

from maskfuse._extras import require
from maskfuse.hf._names import NAME

__all__ = ["NAME", "pack", "register"]

Model = TypeVar("Model", bound=Any)


def register() -> None:
    """Makes `attn_implementation="maskfuse"` known to Transformers. Call it before loading."""
    require("torch", "hf")
    transformers = require("transformers", "hf")
    from maskfuse.hf._attention import attention_forward
    from maskfuse.hf._deferred import create_mask
    from maskfuse.hf._entry import watch_models

    transformers.AttentionInterface.register(NAME, attention_forward)
    # Transformers builds no mask at all for a name that lacks this, so padding would be dropped.
    transformers.AttentionMaskInterface.register(NAME, create_mask)
    watch_models()


def pack(model: Model, *, share_prefixes: bool = True) -> Model:
    """Changes a model, in place, to do no work on padding or on a prefix that samples share.

    Calls and results keep their padded shapes. `model` may also hold a Transformers model, as a
    PEFT model or a SentenceTransformer does. It is tried on a few made-up tokens, and if packing
    would change its results, it runs as before, with a warning that says why.
    """
    register()
    from maskfuse.hf._packing.switch import pack_model

    pack_model(model, share_prefixes)
    return model
