"""Masks built while tracing: each constructor or operator becomes one `maskfuse::mask` node.

The node holds the call as text, with a placeholder for each tensor, integer and mask. Those are its
inputs, so new values and lengths need no new graph. It runs once, however many layers use the mask.
"""

import ast
import base64
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskfuse import _native
from maskfuse._tracing import BUILDERS, traceable
from maskfuse.masks.mask import Mask
from maskfuse.torch import compat
from maskfuse.torch.onnx import formulas
from maskfuse.torch.operators.handles import TracedMask, mask_of, may_be_live, new_handle
from maskfuse.torch.operators.registry import define


def record(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Mask:
    if compat.is_exporting_onnx():
        return formulas.record(name, arguments, keywords)
    tensors: list[Tensor] = []
    integers: list[int] = []
    operands: list[Mask] = []

    def template_of(value: Any) -> str:
        if value is None or isinstance(value, (bool, float, str)):
            return f"({value!r},)"
        if isinstance(value, (int, torch.SymInt)):
            integers.append(value)  # type: ignore[arg-type]
            return "'integer'"
        if isinstance(value, Mask):
            operands.append(value)
            tensors.append(handle_of(value))
            return "'mask'"
        if isinstance(value, (Tensor, np.ndarray, np.generic)):
            tensors.append(torch.as_tensor(value).detach())
            return "'tensor'"
        if isinstance(value, slice):
            return "{'slice': " + template_of([value.start, value.stop, value.step]) + "}"
        if isinstance(value, Iterable):
            return "[" + ", ".join([template_of(item) for item in value]) + "]"
        raise TypeError(f"{name}: got a {type(value).__name__}; numbers, arrays or masks would do")

    call = template_of([name, arguments, keywords.items()])
    return TracedMask(_mask(call, tensors, integers), any(map(may_be_live, operands)))


def handle_of(mask: Mask) -> Tensor:
    """A graph that may be saved gets its own copy of a mask that was built outside it."""
    if not isinstance(mask, TracedMask) and compat.is_saving_graph():
        text = _stored_text(mask._handle if torch.compiler.is_dynamo_compiling() else mask)
        mask = mask if text is None else stored(text)
    handle: Tensor = mask._handle
    return handle


@compat.constant_to_compiler
def _stored_text(given: Mask | Tensor) -> str | None:
    """PyTorch 2.11 can hand a constant function only a mask's handle."""
    mask = given if isinstance(given, Mask) else mask_of(given)
    return None if may_be_live(mask) else text_of(mask)


def text_of(mask: Mask) -> str:
    return base64.b64encode(mask._native.serialise()).decode()


@traceable
@functools.lru_cache(maxsize=64)  # So that its plans are remembered from run to run.
def stored(text: str) -> Mask:
    return Mask(_native.deserialise(base64.b64decode(text), []))


def for_both_passes(mask: Mask | None, q: Tensor, k: Tensor) -> Mask | None:
    """The mask with the answers that its functions give now, for backward to hold."""
    if mask is None or not may_be_live(mask) or not q.ndim == k.ndim == 4:
        return mask
    answers = frozen(mask, q.shape[0], q.shape[1], q.shape[2], k.shape[2])
    return TracedMask(answers._handle) if isinstance(answers, TracedMask) else answers


@traceable
def frozen(mask: Mask, *shape: int) -> Mask:
    """Without the functions, so that a result which is kept for backward keeps no owner alive."""
    return Mask(mask._frozen(shape)._native) if mask._functions else mask


_parse = functools.lru_cache(maxsize=1024)(ast.literal_eval)


def _filled(template: Any, tensors: Iterator[Tensor], integers: Iterator[int]) -> Any:
    match template:
        case "integer":
            return next(integers)
        case "tensor":
            return next(tensors)
        case "mask":
            return mask_of(next(tensors))
        case {"slice": bounds}:
            return slice(*_filled(bounds, tensors, integers))
        case tuple():
            return template[0]
    return [_filled(item, tensors, integers) for item in template]


def _build(call: str, tensors: list[Tensor] | None, integers: list[int] | None) -> Tensor:
    """AOTInductor passes None for an empty list."""
    name, arguments, keywords = _filled(_parse(call), iter(tensors or ()), iter(integers or ()))
    return new_handle(BUILDERS[name](*arguments, **dict(keywords)))


def _stack(handles: list[Tensor]) -> Tensor:
    """For vmap. `torch.stack` would copy the keys, and hold none of the masks."""
    masks = [mask_of(key) for handle in handles for key in handle.flatten()]
    return new_handle(*masks).view(len(handles), *handles[0].shape)


_stack_masks: Any = define(
    "stack_masks(Tensor[] handles) -> Tensor",
    _stack,
    torch.stack,
    lambda handles: _stack_masks(handles),
)
_mask = define(
    "mask(str call, Tensor[] tensors, SymInt[] integers) -> Tensor",
    _build,
    lambda *_: torch.empty(1, dtype=torch.int64, device="cpu"),
    _stack_masks,
)
