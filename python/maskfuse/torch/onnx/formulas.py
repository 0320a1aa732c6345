"""Masks whose arguments are known only when the ONNX graph runs, kept as expressions."""

import ast
from collections.abc import Iterator
from typing import Any

import torch

from maskfuse._tracing import BUILDERS
from maskfuse.masks.mask import Mask


class Formula(Mask):
    """A call of the builder with this name."""

    __slots__ = ("arguments", "keywords", "name")

    def __init__(self, name: str, arguments: Any, keywords: dict[str, Any]) -> None:
        self.name, self.arguments, self.keywords = name, arguments, keywords

    def __repr__(self) -> str:
        return f"{self.name}(...)"


def record(name: str, arguments: Any, keywords: dict[str, Any]) -> Mask:
    arguments = [list(x) if isinstance(x, Iterator) else x for x in arguments]
    if _is_known([*arguments, *keywords.values()]):
        mask: Mask = BUILDERS[name](*arguments, **keywords)
        return mask
    return Formula(name, arguments, keywords)


def _is_known(value: Any) -> bool:
    if isinstance(value, slice):
        return _is_known([value.start, value.stop, value.step])
    if isinstance(value, list | tuple):
        return all(map(_is_known, value))
    return not isinstance(value, torch.Tensor | torch.SymInt | Formula)


def spelled_out(mask: Mask) -> Formula | None:
    """The mask as a formula, which then fits any length. None if it holds an array or function."""
    if isinstance(mask, Formula):
        return mask
    try:
        return None if mask._functions else _formula(ast.parse(repr(mask), mode="eval").body)
    except (SyntaxError, ValueError):
        return None


def _formula(node: ast.expr) -> Any:
    match node:
        case ast.BinOp(left, ast.BitAnd(), right):
            return Formula("__and__", [_formula(left), _formula(right)], {})
        case ast.BinOp(left, ast.BitOr(), right):
            return Formula("__or__", [_formula(left), _formula(right)], {})
        case ast.UnaryOp(ast.Invert(), operand):
            return Formula("__invert__", [_formula(operand)], {})
        case ast.Call(ast.Attribute(owner, name), arguments, keywords):
            return _formula(ast.Call(ast.Name(name), [owner, *arguments], keywords))
        case ast.Call(ast.Name(name), arguments, keywords):
            named = {str(keyword.arg): _formula(keyword.value) for keyword in keywords}
            return Formula(name, list(map(_formula, arguments)), named)
        case ast.List(items):
            return list(map(_formula, items))
    value = ast.literal_eval(node)
    if value is ...:
        raise ValueError("the list is cut short")
    return value
