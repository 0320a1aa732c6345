"""Moving a model that was written for PyTorch's attention over to maskfuse's."""

import inspect
from collections.abc import Iterator
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn import functional

from maskfuse.torch import compat
from maskfuse.torch.nn.multihead import MultiheadAttention, decline_fast_path
from maskfuse.torch.nn.sdpa import scaled_dot_product_attention
from maskfuse.torch.nn.transformer import accept_masks

Model = TypeVar("Model", bound=nn.Module)

_SDPA = "scaled_dot_product_attention"
_CACHE_TAG = "+maskfuse.replace_sdpa"
_overrides: list[torch.library.Library] = []  # One, while PyTorch's function is replaced.


def replace_attention(model: Model, *, strict: bool = True) -> Model:
    """Turns each `nn.MultiheadAttention` in `model` into maskfuse's, in place.

    The parameters stay the same objects, so an optimiser that holds them goes on working. A model
    that has attention of another kind, or none, is refused and left as it was. With `strict=False`,
    what can be converted is.
    """
    if not isinstance(model, nn.Module):
        got = type(model).__name__
        raise TypeError(f"replace_attention: model is a {got}; it must be a torch.nn.Module")
    if strict:
        _check_convertible(model)
    for module in model.modules():
        if type(module) is nn.MultiheadAttention:
            module.__class__ = MultiheadAttention
            module.register_forward_pre_hook(decline_fast_path)
    for module in model.modules():
        accept_masks(module, MultiheadAttention)
    return model


def _check_convertible(model: nn.Module) -> None:
    has_attention = False
    for name, module in model.named_modules():
        subject = f"replace_attention: {name or 'the model'} is a {type(module).__name__}, which"
        otherwise = "Or pass strict=False, to convert only the rest"
        if type(module) is nn.MultiheadAttention or isinstance(module, MultiheadAttention):
            has_attention = True
        elif isinstance(module, nn.MultiheadAttention):
            raise ValueError(
                f"{subject} derives from nn.MultiheadAttention. Derive it from "
                f"maskfuse.torch.MultiheadAttention, or convert before parametrizing. {otherwise}"
            )
        elif any(map(_calls_pytorchs_sdpa, _methods(module))):
            if not _overrides:
                raise ValueError(
                    f"{subject} calls F.{_SDPA}. Call maskfuse.torch.replace_sdpa() first, which "
                    f"sends such calls to maskfuse. {otherwise}"
                )
            has_attention = True
    if not has_attention:
        raise ValueError(
            f"replace_attention: this {type(model).__name__} has no nn.MultiheadAttention. If it "
            f"calls F.{_SDPA}, use maskfuse.torch.replace_sdpa(); for a Transformers model, use "
            "maskfuse.hf.register(); otherwise call maskfuse.attention in its forward"
        )


def _methods(module: nn.Module) -> Iterator[FunctionType]:
    """Its own, and those of the callables that it holds, as diffusers' modules hold processors."""
    for owner in (module, *filter(callable, vars(module).values())):
        for kind in type(owner).__mro__:
            if not kind.__module__.startswith("torch.nn."):
                members = (x for x in vars(kind).values() if isinstance(x, FunctionType))
                yield from (x for x in map(inspect.unwrap, members) if isinstance(x, FunctionType))


def _calls_pytorchs_sdpa(function: FunctionType) -> bool:
    names = function.__code__.co_names
    used = [function.__globals__.get(name) for name in names]
    if any(x is functional.scaled_dot_product_attention for x in used):
        return True
    return _SDPA in names and ("functional" in names or any(x is functional for x in used))


class _Replacement:
    def __init__(self, library: torch.library.Library | None) -> None:
        self._library = library

    def undo(self) -> None:
        if self._library in _overrides:
            compat.unregister(_overrides.pop())
            config = torch.compiler.config
            config.cache_key_tag = config.cache_key_tag.replace(_CACHE_TAG, "")

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: Any) -> None:
        self.undo()


def replace_sdpa() -> _Replacement:
    """Sends every call of PyTorch's `scaled_dot_product_attention` in this process to maskfuse.

    That lasts until the result's `undo()` is called, or until the end of a `with` block on it.
    """
    if _overrides:
        return _Replacement(None)
    # In the dispatcher, so that it does not matter how a model imported the function.
    library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    for key in ("CPU", "CUDA", "AutogradCPU", "AutogradCUDA"):
        library.impl(_SDPA, scaled_dot_product_attention, key)  # type: ignore[no-untyped-call]
    _overrides.append(library)
    torch.compiler.config.cache_key_tag += _CACHE_TAG  # Graphs cached on disk differ with it.
    return _Replacement(library)
