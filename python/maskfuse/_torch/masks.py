"""Masks built while tracing: each constructor or operator becomes one `maskfuse::mask` node.

The node holds the call as text, with a placeholder for each tensor, integer and mask. Those are its
inputs, so new values and lengths need no new graph. It runs once, however many layers use the mask.
"""

import ast
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskfuse import _native
from maskfuse._torch.handles import mask_of, new_handle
from maskfuse._torch.registry import define
from maskfuse._tracing import BUILDERS
from maskfuse.masks.mask import Mask


class TracedMask(Mask):
    """Known by its handle alone. One that leaves the graph serves as the mask that it names."""

    __slots__ = ("_handle",)

    def __init__(self, handle: Tensor) -> None:
        self._handle = handle

    @property
    def _native(self) -> _native.Mask:  # type: ignore[override]
        return mask_of(self._handle)._native

    @property
    def _functions(self) -> tuple[Any, ...]:  # type: ignore[override]
        return mask_of(self._handle)._functions


def record(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Mask:
    tensors: list[Tensor] = []
    integers: list[int] = []

    def text_of(value: Any) -> str:
        if value is None or isinstance(value, (bool, float, str)):
            return f"({value!r},)"
        if isinstance(value, (int, torch.SymInt)):
            integers.append(value)  # type: ignore[arg-type]
            return "'integer'"
        if isinstance(value, Mask):
            tensors.append(value._handle)
            return "'mask'"
        if isinstance(value, (Tensor, np.ndarray, np.generic)):
            tensors.append(torch.as_tensor(value).detach())
            return "'tensor'"
        if isinstance(value, Iterable):
            return "[" + ", ".join([text_of(item) for item in value]) + "]"
        raise TypeError(f"{name}: got a {type(value).__name__}; numbers, arrays or masks would do")

    call = text_of([name, arguments, keywords.items()])
    return TracedMask(_mask(call, tensors, integers))


_parse = functools.lru_cache(maxsize=1024)(ast.literal_eval)


def _filled(template: Any, tensors: Iterator[Tensor], integers: Iterator[int]) -> Any:
    match template:
        case "integer":
            return next(integers)
        case "tensor":
            return next(tensors)
        case "mask":
            return mask_of(next(tensors))
        case tuple():
            return template[0]
    return [_filled(item, tensors, integers) for item in template]


def _build(call: str, tensors: list[Tensor], integers: list[int]) -> Tensor:
    name, arguments, keywords = _filled(_parse(call), iter(tensors), iter(integers))
    return new_handle(BUILDERS[name](*arguments, **dict(keywords)))


_mask = define(
    "mask(str call, Tensor[] tensors, SymInt[] integers) -> Tensor",
    _build,
    lambda *_: torch.empty(1, dtype=torch.int64, device="cpu"),
)
