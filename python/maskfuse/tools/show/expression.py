"""Mask expressions read from text, in Python's notation. Nothing in the text is ever run.

either   = both {"|" both}
both     = operand {"&" operand}
operand  = {"~"} (call | "(" either ")") {".at" arguments}
call     = constructor arguments
arguments = "(" [[name "="] value {"," [name "="] value} [","]] ")"
value    = number | text | True | False | None | "[" [value {"," value} [","]] "]" | either
"""

import inspect
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

from maskfuse.masks import constructors as _constructors
from maskfuse.masks.mask import Mask

MOST_CHARACTERS = 2**16
MOST_DEPTH = 32
MOST_CALLS = 256

_CONSTRUCTORS: dict[str, Callable[..., Mask]] = {
    name: function
    for name, function in inspect.getmembers(_constructors, inspect.isfunction)
    if function.__module__ == _constructors.__name__
    and not name.startswith("_")
    and name != "from_function"
}
_CONSTANTS = {"True": True, "False": False, "None": None}
_TOKEN = re.compile(
    r"""(?P<number> -?\d{1,20} (?:\.\d{0,20})? (?:e[-+]?\d{1,3})? (?![\w.]) | -inf\b)
      | (?P<name> [A-Za-z_]\w{0,39} (?!\w))
      | (?P<text> '\w{0,40}' | "\w{0,40}")
      | (?P<sign> [&|~()\[\],=.])
      | (?P<space> \s+)
      | (?P<other> .)""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


def parse(text: str) -> Mask:
    """The mask that `text` spells. Raises ValueError or TypeError, saying what is wrong."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(
            f"the expression has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}"
        )
    parser = _Parser(text)
    mask = parser.either()
    parser.expect("", "&, | or the end")
    return mask


def _tokens(text: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text):
        if match.lastgroup != "space":
            yield _Token(match.lastgroup or "", match.group(), match.start() + 1)
    yield _Token("end", "", len(text) + 1)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = list(_tokens(text))
        self._next = self._depth = self._calls = 0

    def either(self) -> Mask:
        return self._chain("|", operator.or_, self._both)

    def expect(self, sign: str, wanted: str | None = None) -> None:
        if not self._take(sign):
            self._fail(wanted or repr(sign))

    def _both(self) -> Mask:
        return self._chain("&", operator.and_, self._operand)

    def _chain(
        self, sign: str, join: Callable[[Mask, Mask], Mask], operand: Callable[[], Mask]
    ) -> Mask:
        mask = operand()
        while self._take(sign):
            mask = join(mask, operand())
        return mask

    def _operand(self) -> Mask:
        inverted = False
        while self._take("~"):
            inverted = not inverted
        token = self._tokens[self._next]
        if token.text in _CONSTRUCTORS:
            self._next += 1
            mask = self._call(token.text, _CONSTRUCTORS[token.text])
        elif token.text == "(":
            self._open("(")
            mask = self.either()
            self._close(")", "&, | or ')'")
        else:
            self._fail(f"a mask ({', '.join(_CONSTRUCTORS)})")
        while self._take("."):
            self.expect("at")
            mask = self._call("mask.at", mask.at)
        return ~mask if inverted else mask

    def _call(self, name: str, function: Callable[..., Mask]) -> Mask:
        self._calls += 1
        if self._calls > MOST_CALLS:
            raise ValueError(f"the expression has more than the limit of {MOST_CALLS} calls")
        positional: list[Any] = []
        named: dict[str, Any] = {}
        for _ in self._items("(", ")"):
            token = self._tokens[self._next]
            if token.kind == "name" and self._tokens[self._next + 1].text == "=":
                if token.text in named:
                    self._fail("an argument that has not been given yet")
                self._next += 2
                named[token.text] = self._value()
            elif named:
                self._fail("name=value, after a named argument")
            else:
                positional.append(self._value())
        try:
            inspect.signature(function).bind(*positional, **named)
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        if name != "per_head" and _holds_mask([*positional, *named.values()]):
            raise TypeError(f"{name}: an argument is a mask; combine masks with &, | and ~")
        return function(*positional, **named)

    def _value(self) -> Any:
        kind, text, _ = self._tokens[self._next]
        if text == "[":
            return [self._value() for _ in self._items("[", "]")]
        if text in _CONSTRUCTORS or text in ("(", "~"):
            return self.either()
        if kind not in ("number", "text") and text not in _CONSTANTS:
            self._fail("a number, a list, a quoted word, True, False or a mask")
        self._next += 1
        if kind == "number":
            return int(text) if text.lstrip("-").isdigit() else float(text)
        return text[1:-1] if kind == "text" else _CONSTANTS[text]

    def _items(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each item between the brackets, for the caller to read it."""
        self._open(opening)
        while self._tokens[self._next].text != closing:
            yield
            if not self._take(","):
                break
        self._close(closing, f"',' or {closing!r}")

    def _open(self, bracket: str) -> None:
        self.expect(bracket)
        self._depth += 1
        if self._depth > MOST_DEPTH:
            raise ValueError(f"the expression nests deeper than the limit of {MOST_DEPTH} brackets")

    def _close(self, bracket: str, wanted: str) -> None:
        self.expect(bracket, wanted)
        self._depth -= 1

    def _take(self, text: str) -> bool:
        taken = self._tokens[self._next].text == text
        self._next += taken
        return taken

    def _fail(self, wanted: str) -> NoReturn:
        token = self._tokens[self._next]
        found = ascii(self._text[token.column - 1 :][:24]) if token.text else "the end"
        raise ValueError(f"at column {token.column} of the expression: {found}; expected {wanted}")


def _holds_mask(value: Any) -> bool:
    return any(map(_holds_mask, value)) if isinstance(value, list) else isinstance(value, Mask)
