"""`maskfuse.hf.pack` itself."""

import warnings

import torch
from transformers import PreTrainedModel

from maskfuse.hf._names import NAME
from maskfuse.hf._packing.row import UnpackableError
from maskfuse.hf._packing.trial import Trial
from maskfuse.hf._packing.wrappers import install
from maskfuse.hf._stacks import on_trial, text_stack


def pack_model(holder: torch.nn.Module, share_prefixes: bool) -> None:
    modules = holder.modules() if isinstance(holder, torch.nn.Module) else ()
    model = next((module for module in modules if isinstance(module, PreTrainedModel)), None)
    if model is None:
        raise TypeError(
            f"maskfuse.hf.pack: model is a {type(holder).__name__}; it must be a Transformers "
            "model, or a module that holds one"
        )
    parts = [part for part in model.modules() if isinstance(part, PreTrainedModel)]
    back_ends = [part.config._attn_implementation for part in parts]
    try:
        _switch(model, share_prefixes)
    except Exception as error:  # Each model has its own errors for what it cannot run.
        if isinstance(error, torch.OutOfMemoryError):
            raise
        for part, back_end in zip(parts, back_ends, strict=True):
            part.config._attn_implementation = back_end
        why = (
            error.reason if isinstance(error, UnpackableError) else f"a trial raised {error!r:.200}"
        )
        warnings.warn(
            f"maskfuse.hf.pack: {type(model).__name__} runs unpacked, as {why}", stacklevel=3
        )


def _switch(model: PreTrainedModel, share_prefixes: bool) -> None:
    if model.config.is_encoder_decoder:
        entry = stack = model.get_encoder()
    else:
        entry, stack = model, text_stack(model)
    if not model._can_set_attn_implementation():
        raise UnpackableError("it has attention code of its own")
    model.set_attn_implementation(NAME)
    install(entry, stack)
    with on_trial(model):
        can = Trial(model, entry, stack).abilities()
    entry.maskfuse_abilities = can._replace(shares=can.shares and share_prefixes)
