"""Linear hypotheses on the fixed effects, from the text or the numbers that the user gives."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from linmix.arrays import Flags, Floats
from linmix.exceptions import InputError, some

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_END_OF_LABEL = r"(?![\w.]|\s*[:(\[])"
_MAX_NUMBER = 1e70  # the df take fourth powers
_MAX_DEPTH = 50  # of brackets


class Restrictions(NamedTuple):
    """The hypothesis matrix @ β = null, a row for each label."""

    labels: list[Any]
    matrix: Floats  # (c, p)
    null: Floats  # (c,)


def restrictions(hypothesis: Any, names: Sequence[str], dropped: Sequence[str]) -> Restrictions:
    """Read a hypothesis on the coefficients `names`. Those `dropped` as collinear have no estimate."""
    if isinstance(hypothesis, str):
        hypothesis = [hypothesis]
    if isinstance(hypothesis, list | tuple) and hypothesis and all(isinstance(each, str) for each in hypothesis):
        labels, rows = zip(
            *(row for text in hypothesis for row in _HypothesisParser(text, names, dropped).rows()), strict=True
        )
        parsed = Restrictions(list(labels), np.array(rows)[:, :-1], -np.array(rows)[:, -1])
    else:
        try:
            parsed = _from_numbers(hypothesis, names, dropped)
        except InputError:
            raise
        except (TypeError, ValueError):
            raise InputError(
                "A hypothesis is text such as 'a - b = 0', a matrix with a column for each coefficient, or a pair "
                f"(matrix, values) with a value for each row. This {type(hypothesis).__name__} is none of them."
            ) from None
    if not parsed.labels:
        raise InputError("The hypothesis has no rows.")
    for label, row, null in zip(*parsed, strict=True):
        if not np.isfinite(row.sum() + null):
            raise InputError(f"Row {label!r} of the hypothesis has a missing or infinite number.")
        if not np.abs(np.r_[row, null]).max() < _MAX_NUMBER:
            raise InputError(
                f"Row {label!r} of the hypothesis has a number beyond {_MAX_NUMBER:g}. Divide the row through."
            )
        if not row.any():
            raise InputError(f"Row {label!r} of the hypothesis involves no coefficient.")
    return parsed


def independent(L: Floats, null: Floats) -> Flags:
    """Flags for the rows of L that the earlier ones do not imply. Rows that contradict them are refused."""
    sizes = np.abs(L).max(0)
    L = L / np.where(sizes > 0, sizes, 1)  # so that no coefficient's units decide
    spanned, keep = np.empty((0, L.shape[1] + 1)), np.zeros(len(L), dtype=bool)
    for i, row in enumerate(np.c_[L, null] / np.linalg.norm(L, axis=1, keepdims=True)):
        size = abs(row[-1]) + np.abs(spanned[:, :-1] @ row[:-1]) @ np.abs(spanned[:, -1])
        for _ in range(2):
            row = row - (spanned[:, :-1] @ row[:-1]) @ spanned
        if (length := np.linalg.norm(row[:-1])) > 1e-12:
            spanned, keep[i] = np.vstack([spanned, row / length]), True
        elif abs(row[-1]) > 1e-8 * size:
            raise InputError(f"The hypothesis cannot hold: its row {i + 1} contradicts the rows before it.")
    return keep


def _from_numbers(hypothesis: Any, names: Sequence[str], dropped: Sequence[str]) -> Restrictions:
    """From a matrix, a frame, a dict of one row, or a pair (matrix, null values)."""
    null: Any = 0.0
    # As in statsmodels, a tuple is (matrix, values).
    if isinstance(hypothesis, tuple) and len(hypothesis) == 2 and not np.isscalar(hypothesis[0]):
        hypothesis, null = hypothesis
    if isinstance(hypothesis, Mapping | pd.Series):
        hypothesis = pd.DataFrame([dict(hypothesis.items())])
    labels = None
    if isinstance(hypothesis, pd.DataFrame):
        labels = hypothesis.index.tolist()
        if not pd.api.types.is_integer_dtype(hypothesis.columns):
            if len(unknown := hypothesis.columns.difference(list(names))):
                raise InputError(_not_a_coefficient(str(unknown[0]), names, dropped))
            hypothesis = hypothesis.reindex(columns=list(names), fill_value=0)
    matrix = np.atleast_2d(np.asarray(hypothesis, dtype=float))
    if matrix.shape[1:] != (len(names),):
        raise InputError(
            f"The hypothesis has shape {np.shape(hypothesis)}, but needs a column for each of the {len(names)} "
            f"coefficients in params: {some(names, 10)}."
        )
    null = np.broadcast_to(np.asarray(null, dtype=float).ravel(), len(matrix))
    return Restrictions(labels or list(range(len(matrix))), matrix, null)


def _not_a_coefficient(name: str, names: Sequence[str], dropped: Sequence[str]) -> str:
    if name in dropped:
        return f"{name!r} has no estimate: it was dropped, being empty or collinear with earlier columns."
    near = [each for each in names if each.startswith(f"{name}[")] or difflib.get_close_matches(name, names, 1)
    hint = f"Did you mean {some(near)}?" if near else f"The coefficients are {some(names, 10) or 'none'}."
    return f"{name!r} is not a coefficient. {hint}"


def _loosely(label: str) -> str:
    """A pattern for a label with either kind of quotes, and any spacing within brackets and around colons.

    Elsewhere spaces count, so that `a - b` is never taken for a column named `a-b`.
    """
    pattern, depth = "", 0
    for piece in re.findall(r"[\w.]+(?:\s+[\w.]+)*|\S", label):
        is_free = depth > 0 or piece in ":([" or pattern.endswith(":")
        pattern += r"\s*" * (is_free and bool(pattern)) + ("['\"]" if piece in "'\"" else re.escape(piece))
        depth += (piece in "([{") - (piece in ")]}")
    return pattern + _END_OF_LABEL


class _HypothesisParser:
    """Equations, between commas. A linear form is its multiples of the coefficients, and last a constant.

    Labels hold brackets, commas, spaces and signs, so the longest label that fits is taken before anything else.
    """

    def __init__(self, text: str, names: Sequence[str], dropped: Sequence[str]) -> None:
        self._text, self._names, self._dropped, self._at = text, list(names), dropped, 0
        labels = "|".join(map(re.escape, sorted([*names, *dropped], key=len, reverse=True))) or "(?!)"
        self._label = rf"(`?)({labels})\1{_END_OF_LABEL}"

    def _take_label(self) -> str | None:
        """The label that comes next. If none does as it is spelled, the one that does with other spaces or quotes."""
        if token := self._take(self._label):
            return token[2]
        rest, labels = self._text[self._at :], [*self._names, *self._dropped]
        matches = {label: re.match(_loosely(label), rest) for label in labels if label[:1] == rest[:1]}
        lengths = {label: match.end() for label, match in matches.items() if match}
        longest = max(lengths.values(), default=0)
        if len(fitting := [label for label, length in lengths.items() if length == longest]) != 1:
            return None
        self._at += longest
        return fitting[0]

    def _take(self, pattern: str) -> re.Match[str] | None:
        self._at = len(self._text) - len(self._text[self._at :].lstrip())
        if token := re.compile(pattern).match(self._text, self._at):
            self._at = token.end()
        return token

    def _fail(self, message: str) -> NoReturn:
        shown = re.sub(r"\s", " ", self._text)
        raise InputError(f"{message}\n    {shown}\n    {' ' * self._at}^")

    @np.errstate(all="ignore")  # `restrictions` refuses what overflows
    def rows(self) -> list[tuple[str, Floats]]:
        """Each equation's text, and the form that it sets to zero. `a = b = c` is two."""
        rows = []
        while True:
            is_bracketed = self._opens_equations()
            rows += self._equation()
            if is_bracketed:
                while self._take("[,;]"):
                    rows += self._equation()
                if not self._take(r"\)"):
                    self._fail("The hypothesis needs a closing bracket here.")
            if self._take(r"\Z"):
                return rows
            if not self._take("[,;]"):
                self._fail("The hypothesis needs one of + - * / = or a comma here.")

    def _opens_equations(self) -> bool:
        """Take a bracket that stands around whole equations, as in `(a = 0), (b = 0)`, and not around a sum."""
        start = self._at
        if not self._take(self._label) and self._take(r"\("):
            inside = self._at
            self._sum(1)
            if self._take("[=,;]"):
                self._at = inside
                return True
        self._at = start
        return False

    def _equation(self) -> list[tuple[str, Floats]]:
        sides = [self._side()]
        while self._take("==?"):
            sides.append(self._side())
        return [(f"{a} = {b}", left - right) for (a, left), (b, right) in pairwise(sides)] or sides

    def _side(self) -> tuple[str, Floats]:
        start = self._at
        form = self._sum(0)
        return self._text[start : self._at].strip(), form

    def _sum(self, depth: int) -> Floats:
        form = self._product(depth)
        while self._take("(?=[-+])"):
            form = form + self._product(depth)
        return form

    def _product(self, depth: int) -> Floats:
        form = self._factor(depth)
        while operator := self._take("[*/]"):
            other = self._factor(depth)
            if operator[0] == "*" and not form[:-1].any():
                form, other = other, form
            if other[:-1].any() or (operator[0] == "/" and not other[-1]):
                self._at = operator.start()
                self._fail("A hypothesis is linear: multiply or divide only by a number, and do not divide by zero.")
            form = form * other[-1] if operator[0] == "*" else form / other[-1]
        return form

    def _factor(self, depth: int) -> Floats:
        sign, form = 1, np.zeros(len(self._names) + 1)
        while token := self._take("[-+]"):
            sign *= -1 if token[0] == "-" else 1
        start = self._at
        if (label := self._take_label()) is not None:
            if label in self._dropped:
                self._at = start
                self._fail(_not_a_coefficient(label, self._names, self._dropped))
            form[self._names.index(label)] = sign
        elif token := self._take(_NUMBER):
            form[-1] = sign * float(token[0])
        elif self._take(r"\("):
            if depth == _MAX_DEPTH:
                self._fail(f"The hypothesis has more than {_MAX_DEPTH} brackets within each other.")
            form = sign * self._sum(depth + 1)
            if not self._take(r"\)"):
                self._fail("The hypothesis needs a closing bracket here.")
        elif word := re.match(r"(?:\[[^]]*]|\([^)]*\)|[^-+*/=,;()\s])+", self._text[self._at :]):
            self._fail(_not_a_coefficient(word[0], self._names, self._dropped))
        else:
            self._fail("The hypothesis needs a coefficient or a number here.")
        return form
