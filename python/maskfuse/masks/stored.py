"""A pickled mask is a format number and a state. That of format 2 is (bytes, functions)."""

from collections.abc import Sequence
from typing import Any

from maskfuse import _native
from maskfuse.masks import format1
from maskfuse.masks.function import Function

FORMAT = 2


def state_of(native: _native.Mask, functions: Sequence[Function]) -> tuple[bytes, list[Any]]:
    return native.serialise(), [function.f for function in functions]


def read(version: int, state: Any) -> tuple[_native.Mask, tuple[Function, ...]]:
    if not isinstance(version, int) or not 1 <= version <= FORMAT:
        raise ValueError(
            f"this mask was pickled in format {version!r}, and this maskfuse reads formats 1 to "
            f"{FORMAT}; upgrade maskfuse"
        )
    functions: list[Function] = []
    try:
        if version == 1:
            native = format1.read(state, functions)
        else:
            serialised, callables = state
            functions += map(Function, callables)
            native = _native.deserialise(serialised, [each.source() for each in functions])
    except (TypeError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise ValueError(f"the pickled mask is damaged: {error}") from error
    return native, tuple(functions)
