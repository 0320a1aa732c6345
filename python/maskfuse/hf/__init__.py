"""A back end for Hugging Face Transformers: `register()`, then `attn_implementation="maskfuse"`."""

from maskfuse._extras import require
from maskfuse.hf._names import NAME

__all__ = ["NAME", "register"]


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
