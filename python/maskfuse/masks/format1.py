"""Reads masks that were pickled in format 1: nested tuples of a kind and its arguments."""

import functools
import math
import operator
from typing import Any

import numpy as np

from maskfuse import _native
from maskfuse.masks.function import Function

# The arguments of each are those of the native constructor of that name.
LEAVES = frozenset(
    {
        "blocks",
        "causal",
        "chunks",
        "documents",
        "documents_from_cu_seqlens",
        "documents_from_lengths",
        "documents_from_position_ids",
        "padding_from_keep",
        "padding_from_lengths",
        "padding_mask",
        "prefix",
        "query_padding_from_keep",
        "query_padding_from_lengths",
        "subsequent_mask",
        "tree",
    }
)


def read(recipe: Any, functions: list[Function]) -> _native.Mask:
    """Adds the functions that the mask holds to `functions`."""
    match recipe:
        case ("and" | "or" as kind, *operands):
            join = operator.and_ if kind == "and" else operator.or_
            return functools.reduce(join, [read(operand, functions) for operand in operands])
        case ("per_head", *operands):
            return _native.per_head([read(operand, functions) for operand in operands])
        case ("not", operand):
            return ~read(operand, functions)
        case ("at", operand, offsets):
            return read(operand, functions).at(offsets)
        case ("window", left, right):
            return _native.window(left, right, 1)
        case ("function", f):
            functions.append(Function(f))
            return functions[-1].live_mask()
        case ("bits", bits, shape):
            if min(shape) < 0 or len(bits) != (math.prod(shape) + 7) // 8:
                raise ValueError(f"{len(bits)} bytes do not fit shape {shape}")
            flags = np.unpackbits(np.frombuffer(bits, np.uint8), count=math.prod(shape))
            return _native.from_dense(flags.view(np.bool_).reshape(shape))
        case (str(kind), *arguments) if kind in LEAVES:
            leaf: _native.Mask = getattr(_native, kind)(*arguments)
            return leaf
    raise ValueError("it holds something that is no kind of mask")
