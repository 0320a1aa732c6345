"""Mask expressions read from text. Python's parser gives the tree, and none of it is ever run."""

import ast
import inspect
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

import maskfuse as mf
from maskfuse._printable import printable

MOST_CHARACTERS = 2**16
MOST_CALLS = 256
MOST_ITEMS = 2**20  # In all the lists that `range` and `*` make.

_CONSTRUCTORS: dict[str, Callable[..., mf.Mask]] = {
    name: function
    for name, function in inspect.getmembers(mf, inspect.isfunction)
    if inspect.signature(function).return_annotation is mf.Mask
    and name not in ("from_function", "from_mask_mod")
}
_METHODS = ("at", "select")
_HELPERS = ("slice", "range", "arange", "array", "tensor")
_MODULES = ("mf", "maskfuse", "np", "numpy", "torch", "math")
_JOINS: dict[type, Callable[[Any, Any], Any]] = {ast.BitAnd: operator.and_, ast.BitOr: operator.or_}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
}


def parse(text: str) -> mf.Mask:
    """The mask that `text` spells. Raises ValueError or TypeError, saying what is wrong."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(
            f"the expression has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}"
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            tree = ast.parse(f"({text}\n)", mode="eval")  # Brackets let it span lines.
        mask: mf.Mask = _Reader().mask(tree.body)
        return mask
    except SyntaxError as error:
        raise ValueError(f"the expression is not valid Python: {printable(error.msg)}") from None
    except (RecursionError, MemoryError):  # The parser raises the latter when its stack is full.
        raise ValueError("the expression is nested too deeply") from None


class _Reader:
    def __init__(self) -> None:
        self._calls = self._items = 0

    def mask(self, node: ast.expr) -> Any:
        match node:
            case ast.BinOp(left, op, right) if type(op) in _JOINS:
                return _JOINS[type(op)](self.mask(left), self.mask(right))
            case ast.UnaryOp(ast.Invert(), operand):
                return ~self.mask(operand)
            case ast.Call(function, arguments, keywords) if _name(function) in _CONSTRUCTORS:
                return self._call(_name(function), None, arguments, keywords)
            case ast.Call(ast.Attribute(owner, method), arguments, keywords) if method in _METHODS:
                return self._call(method, self.mask(owner), arguments, keywords)
            case _ if _name(node) in _CONSTRUCTORS:
                return self._call(_name(node), None, [], [])
            case ast.BoolOp() | ast.UnaryOp(ast.Not()):
                self._refuse(node, "&, | and ~ in place of and, or and not")
        self._refuse(node, f"a mask ({', '.join(_CONSTRUCTORS)}), its .at() or its .select()")

    def _call(
        self, name: str, owner: Any, arguments: list[ast.expr], keywords: list[ast.keyword]
    ) -> Any:
        self._calls += 1
        if self._calls > MOST_CALLS:
            raise ValueError(f"the expression has more than the limit of {MOST_CALLS} calls")
        function = _CONSTRUCTORS[name] if owner is None else getattr(owner, name)
        positional = [self._value(argument) for argument in arguments]
        named: dict[str, Any] = {}
        for keyword in keywords:
            if keyword.arg is None or keyword.arg in named:
                self._refuse(keyword, "an argument that has not been given yet")
            named[keyword.arg] = self._value(keyword.value)
        try:
            inspect.signature(function).bind(*positional, **named)
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        if name != "per_head" and _holds_mask([*positional, *named.values()]):
            raise TypeError(f"{name}: an argument is a mask; combine masks with &, | and ~")
        return function(*positional, **named)

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(None | bool() | int() | float() | str() as value):
                return value
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item) for item in items]
            case ast.UnaryOp(ast.USub(), operand):
                if isinstance(value := self._value(operand), int | float):
                    return -value
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return self._arithmetic(node, self._value(left), self._value(right))
            case ast.Call(function, arguments, []) if _name(function) in _HELPERS:
                return self._helper(node, [self._value(argument) for argument in arguments])
            case _ if _name(node) == "inf":
                return math.inf
            case ast.Call() | ast.BinOp(op=ast.BitAnd() | ast.BitOr()) | ast.UnaryOp(ast.Invert()):
                return self.mask(node)
            case _ if _name(node) in _CONSTRUCTORS:
                return self.mask(node)
        self._refuse(node, "a number, a list, a range, a slice, a quoted word or a mask")

    def _arithmetic(self, node: ast.BinOp, left: Any, right: Any) -> Any:
        match left, node.op, right:
            case (list() as items, ast.Mult(), int() as n) | (
                int() as n,
                ast.Mult(),
                list() as items,
            ):
                self._make(_size(items) * abs(n))
                return items * n
            case list(), ast.Add(), list():
                return left + right
            case int(), op, int() if max(abs(left), abs(right)) <= 2**64:
                undefined = isinstance(op, ast.FloorDiv) and right == 0
                if not undefined and (not isinstance(op, ast.Pow) or 0 <= right <= 64):
                    return _ARITHMETIC[type(op)](left, right)
        self._refuse(node, "arithmetic on 64-bit integers, or on lists")

    def _helper(self, node: ast.Call, arguments: list[Any]) -> Any:
        match _name(node.func), arguments:
            case "slice", _:
                return slice(*arguments)
            case "array" | "tensor", [list() as items] if not _holds_mask(items):
                return np.array(items)
            case "range" | "arange", _:
                numbers = range(*arguments)
                self._make(len(numbers[: MOST_ITEMS + 1]))
                return np.array(numbers)
        self._refuse(node, "a list of numbers as its one argument")

    def _make(self, items: int) -> None:
        self._items += items
        if self._items > MOST_ITEMS:
            raise ValueError(f"the expression makes more than the limit of {MOST_ITEMS:,} items")

    def _refuse(self, node: ast.AST, wanted: str) -> NoReturn:
        raise ValueError(f"the expression has {ast.unparse(node)[:40]!a}; expected {wanted}")


def _name(node: ast.expr) -> str:
    """`causal` of both `causal` and `mf.causal`. Anything else has no name."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(module), name) if module in _MODULES:
            return name
    return ""


def _size(value: Any) -> int:
    return 1 + sum(map(_size, value)) if isinstance(value, list) else getattr(value, "size", 1)


def _holds_mask(value: Any) -> bool:
    return any(map(_holds_mask, value)) if isinstance(value, list) else isinstance(value, mf.Mask)
