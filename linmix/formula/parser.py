"""R's expression grammar, as a tree whose nodes remember where they were typed.

One grammar serves the formula and the insides of its calls, so `^`, `&`, `%in%` and dotted names bind as they do in R
wherever they stand.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from linmix.exceptions import InputError

MAX_LENGTH = 50_000
MAX_DEPTH = 50
_TOO_DEEP = f"The formula is nested more than {MAX_DEPTH} deep."

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
      | (?P<name>(?:(?:splines|stats|base|lme4|MASS)::(?=contr\.|[\w.]+\s*\())?(?:[^\W0-9]|\.)[\w.]*)
      | (?P<quoted>`[^`]+`)
      | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<sign>%in%|%%|%/%|\*\*|//|\|\||[<>=!]=|[-+*/^:~|&!<>=%,()\[\]{}])
      | (?P<space>\s+)
      | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
# Loosest first. Python's % and // bind as in Python, and R's %% and %/% as in R.
_COMPARISONS = "== != < <= > >="
_PRECEDENCE = ("~", "| ||", "&", "!", _COMPARISONS, "+ -", "* / % //", "%in% %% %/%", ":", "unary", "^")
_RANK = {sign: rank for rank, signs in enumerate(_PRECEDENCE, 1) for sign in signs.split()}
_PREFIX_RANK = {"~": _RANK["~"], "!": _RANK["!"], "+": _RANK["unary"], "-": _RANK["unary"]}


@dataclass(frozen=True)
class Node:
    """A piece of a formula. Nodes that differ only in spacing or place are equal.

    `kind` is an operator, or one of `name`, `number`, `text`, `call`, `keyword`, `list`, `brackets` and `sum`. A `sum`
    holds a whole chain of `+` and `-`, with what is subtracted under a one-armed `-`.
    """

    kind: str
    value: Any = None  # the name, number or text; the function of a call; the key of a keyword argument
    args: tuple[Node, ...] = ()
    source: str = field(default="", compare=False, repr=False)
    start: int = field(default=0, compare=False)
    stop: int = field(default=0, compare=False)
    depth: int = field(default=0, compare=False, repr=False)

    @property
    def text(self) -> str:
        """The text of this node, as it was typed."""
        return self.source[self.start : self.stop]

    @property
    def label(self) -> str:
        """As shown in tables: as typed but on one line, and a bare name without its backticks."""
        is_bare = self.kind == "name" and not self.text.endswith(")")  # not Q("name")
        return self.value if is_bare else re.sub(r"\s*\n\s*", " ", self.text)

    def walk(self) -> Iterator[Node]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    def error(self, message: str) -> InputError:
        """An error that shows the formula with carets under this node."""
        left, stop = max(0, self.start - 60), min(self.stop, self.start + 80)
        lead, tail = "..." * (left > 0), "..." * (stop + 40 < len(self.source))
        line = re.sub(r"\s", " ", self.source[left : stop + 40])
        carets = " " * (len(lead) + self.start - left) + "^" * max(1, stop - self.start)
        return InputError(f"{message}\n    {lead}{line}{tail}\n    {carets}")


def has_carets(error: Exception) -> bool:
    """Whether `Node.error` made this error, so that it already shows its place in the formula."""
    return isinstance(error, InputError) and str(error).endswith("^")


def parse(source: object) -> Node:
    """The tree of a formula or of any other R expression."""
    if not isinstance(source, str):
        raise InputError(f"A formula is text such as 'y ~ x + (1 | g)', not {type(source).__name__}.")
    return _parse(source)


@lru_cache(maxsize=256)
def _parse(source: str) -> Node:
    if len(source) > MAX_LENGTH:
        place = Node("end", source=source, start=MAX_LENGTH, stop=MAX_LENGTH + 1)
        raise place.error(f"The formula is longer than {MAX_LENGTH:,} characters.")
    parser = _Parser(source)
    tree = parser.expression(0)
    if parser.next.kind != "end":
        raise parser.unexpected()
    return tree


class _Token(NamedTuple):
    kind: str  # for an operator or a bracket, its text
    text: str
    start: int
    stop: int


class _Parser:
    """Precedence climbing over the tokens."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.nesting = 0
        self.pending = [_Token("end", "", len(source), len(source))]  # the next token is last
        for match in reversed(list(_TOKEN.finditer(source))):
            kind, text = str(match.lastgroup), match.group()
            if kind != "space":
                self.pending.append(_Token(text.replace("**", "^") if kind == "sign" else kind, text, *match.span()))

    @property
    def next(self) -> _Token:
        return self.pending[-1]

    def node(self, kind: str, start: int, stop: int, *args: Node, value: Any = None) -> Node:
        node = Node(kind, value, args, self.source, start, stop, 1 + max((arg.depth for arg in args), default=0))
        if node.depth > MAX_DEPTH:
            raise node.error(_TOO_DEEP)
        return node

    def error(self, token: _Token, message: str) -> InputError:
        return self.node(token.kind, token.start, token.stop).error(message)

    def unexpected(self) -> InputError:
        token = self.next
        if token.kind == "end":
            message = "The formula ends too early." if self.source.strip() else "The formula is empty."
        elif token.kind == "stray" and token.text in "`'\"":
            message = f"This {token.text} is never closed."
        elif token.kind == "[" or token.text == "if" or self.source.startswith(").", token.start - 1):
            message = "A formula has no indexing, conditional expressions or chained methods. Put them in a function."
        elif token.kind in ("name", "quoted", "number", "stray"):
            message = (
                f"Unexpected {token.text!r}. Put an operator between terms, and backticks around a column name "
                "that has spaces or signs in it or starts with a digit."
            )
        else:
            message = f"Unexpected {token.text!r}."
        return self.error(token, message)

    def expression(self, min_rank: int) -> Node:
        """The longest expression whose operators all bind more tightly than rank `min_rank`."""
        self.nesting += 1
        if self.nesting > MAX_DEPTH:
            raise self.error(self.next, _TOO_DEEP)
        left = self.operand()
        while (sign := self.next.kind) != "!" and (rank := _RANK.get(sign, 0)) > min_rank:
            if sign in ("+", "-"):
                left = self.sum(left)
            else:
                self.pending.pop()
                right = self.expression(rank - (sign == "^"))  # powers group to the right
                if rank == _RANK["=="] == _RANK.get(left.kind):
                    raise replace(left, stop=right.stop).error("Comparisons cannot be chained. Write a < x & x < b.")
                left = self.node(sign, left.start, right.stop, left, right)
        self.nesting -= 1
        return left

    def sum(self, first: Node) -> Node:
        parts = [first]
        while self.next.kind in ("+", "-"):
            sign = self.pending.pop()
            part = self.expression(_RANK["+"])
            parts.append(part if sign.kind == "+" else self.node("-", sign.start, part.stop, part))
        return self.node("sum", first.start, parts[-1].stop, *parts)

    def operand(self) -> Node:
        if self.next.kind not in ("number", "name", "quoted", "text", "(", "[", "{", *_PREFIX_RANK):
            raise self.unexpected()
        kind, text, start, stop = token = self.pending.pop()
        if kind == "number":
            digits = text.removesuffix("L")
            return self.node(
                kind, start, stop, value=int(digits) if digits.isdigit() and len(digits) < 19 else float(digits)
            )
        if kind == "text":
            return self.node(kind, start, stop, value=re.sub(r"\\([\\'\"])", r"\1", text[1:-1]))
        if kind == "name" and self.next.kind == "(":
            arguments, stop = self.arguments(self.pending.pop(), ")")
            if text == "Q" and [argument.kind for argument in arguments] == ["text"]:  # patsy's way to quote a name
                return self.node("name", start, stop, value=arguments[0].value)
            return self.node("call", start, stop, *arguments, value=text.rpartition("::")[2])
        if kind in ("name", "quoted"):
            return self.node("name", start, stop, value=text[1:-1] if kind == "quoted" else text.rpartition("::")[2])
        if kind == "{":  # formulaic's way to write I()
            inner = self.expression(0)
            return self.node("call", start, self.close(token, "}"), inner, value="I")
        if kind == "[":
            items, stop = self.arguments(token, "]")
            return self.node("list", start, stop, *items)
        if kind == "(":
            inner = self.expression(0)
            return self.node("brackets", start, self.close(token, ")"), inner)
        inner = self.expression(_PREFIX_RANK[kind])
        return self.node(kind, start, inner.stop, inner)

    def arguments(self, opening: _Token, closing: str) -> tuple[list[Node], int]:
        arguments = []
        while self.next.kind not in (closing, "end"):
            argument = self.expression(0)
            if self.next.kind == "=" and argument.kind == "name":
                self.pending.pop()
                value = self.expression(0)
                argument = self.node("keyword", argument.start, value.stop, value, value=argument.value)
            arguments.append(argument)
            if self.next.kind != ",":
                break
            self.pending.pop()
        return arguments, self.close(opening, closing)

    def close(self, opening: _Token, closing: str) -> int:
        if self.next.kind == "end":
            raise self.error(opening, "This bracket is never closed.")
        if self.next.kind != closing:
            raise self.unexpected()
        return self.pending.pop().stop
