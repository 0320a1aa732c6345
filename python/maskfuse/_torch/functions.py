"""`from_function` while tracing. An operator takes no function, so a graph holds its number."""

from types import FunctionType
from typing import Any

import torch

from maskfuse._tracing import traceable
from maskfuse.masks.from_functions import live_mask
from maskfuse.masks.mask import Mask

_functions: list[Any] = []


def record_function(function: Any) -> Mask:
    if torch.compiler.is_dynamo_compiling():
        number = _number_of(function)
        if number is not None:
            return _numbered_function(number)
        torch._dynamo.graph_break(
            msg="from_function: f captures variables, so build this mask outside compiled code"
        )
    return live_mask(function)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _number_of(function: Any) -> Any:
    """Only for a function that its code alone defines, since a graph checks no more than that."""
    if type(function) is not FunctionType:
        return None
    if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
        return None
    _functions.append(function)
    return len(_functions) - 1


@traceable
def _numbered_function(number: int) -> Mask:
    return live_mask(_functions[number])
