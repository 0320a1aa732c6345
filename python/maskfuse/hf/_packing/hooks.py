"""Hooks that may treat a batch's samples differently, which no trial beforehand can know of."""

from collections.abc import Iterator
from typing import Any

from torch.nn import Module, ModuleList

from maskfuse.hf._running import running
from maskfuse.torch import compat

# Their hooks shard, move, record or add noise, and tell no sample from another.
_INFRASTRUCTURE = frozenset({"torch", "transformers", "accelerate", "deepspeed", "maskfuse"})


def sees_samples(model: Any) -> bool:
    """Whether a hook gets the padded batch, as in steering or saliency. It may part its samples."""
    modules = _outside_layers(model.base_model)
    return any(_is_foreign(hook) for x in modules if x is not model for hook in compat.hooks_of(x))


def hands_out_keywords(model: Module) -> bool:
    """Whether a hook adds to a part's arguments, as PEFT's do to give each sample its adapter."""
    return any(map(_is_foreign, compat.keyword_hooks_within(model)))


def _outside_layers(module: Module) -> Iterator[Module]:
    """The layers themselves included."""
    yield module
    for child in module.children():
        yield from [child] if isinstance(module, ModuleList) else _outside_layers(child)


def _is_foreign(hook: Any) -> bool:
    owner = getattr(getattr(hook, "func", hook), "__module__", None) or ""
    # A trial must really share, as its verdict outlasts the hooks.
    return owner.partition(".")[0] not in _INFRASTRUCTURE and not running.on_trial
