"""Masks from functions, while tracing. An operator takes no function, so a graph holds its key."""

import secrets
from types import FunctionType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from maskfuse._tracing import traceable
from maskfuse.masks.constructors import from_dense
from maskfuse.masks.from_functions import function_mask
from maskfuse.masks.function import default_device
from maskfuse.masks.mask import Mask
from maskfuse.torch import compat
from maskfuse.torch.operators.handles import TracedMask
from maskfuse.torch.operators.masks import stored, text_of

_functions: dict[str, Any] = {}
_default_device = compat.constant_to_compiler(default_device)


def record_function(function: Any, *sizes: int | None) -> Mask:
    if not torch.compiler.is_dynamo_compiling():
        return function_mask(function, *sizes)
    key = _key_of(function)
    if key is None:
        compat.break_graph(
            "from_function: f captures variables, so build this mask outside compiled code"
        )
        mask: Mask = torch.compiler.disable(function_mask)(function, *sizes)  # type: ignore[no-untyped-call]
        return mask
    if sizes[0] is not None and compat.is_saving_graph():
        return stored(_evaluated(key, *sizes))
    return TracedMask(_keyed_function(key, *sizes)._handle, sizes[0] is None)


@compat.constant_to_compiler
def _key_of(function: Any) -> str | None:
    """Only for a function that its code alone defines, since a graph checks no more than that."""
    if type(function) is not FunctionType:
        return None
    if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
        return None
    key = secrets.token_hex(8)  # So that a graph from another process finds no function.
    _functions[key] = function
    return key


@compat.constant_to_compiler
def _evaluated(key: str, *sizes: int | None) -> str:
    return text_of(function_mask(_functions[key], *sizes))


@traceable
def _keyed_function(key: str, *sizes: int | None) -> Mask:
    if key not in _functions:
        raise RuntimeError("from_function: a saved graph holds no function; build the mask outside")
    return function_mask(_functions[key], *sizes)


def record_mask_mod(mask_mod: Any, sizes: tuple[Any, ...], device: Any) -> Mask:
    """It works on tensors, so it is traced with the rest, along with those that it captures.

    FlexAttention's `create_mask` would leave a node that `torch.export.save` cannot write.
    """
    device = _default_device() if device is None else device
    for axis in reversed(range(4)):
        mask_mod = torch.vmap(mask_mod, tuple([0 if n == axis else None for n in range(4)]))
    indices = [torch.arange(1 if size is None else size, device=device) for size in sizes]
    with _IndexingByTensors():
        visible = mask_mod(*indices)
    return from_dense(visible)


class _IndexingByTensors(TorchFunctionMode):
    """`x[i]` would read a scalar tensor's value, which vmap cannot give."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__getitem__:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            if all(isinstance(index, (torch.Tensor, int)) for index in indices):
                tensors = [torch.as_tensor(index, device=args[0].device) for index in indices]
                return torch.ops.aten.index(args[0], tensors)
        return func(*args, **(kwargs or {}))
