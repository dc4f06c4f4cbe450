"""A report's content, free of any format: sections of lines and of tables whose cells are already text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

Row = Sequence[str]


@dataclass(frozen=True)
class Line:
    """A sentence or a line of figures, and after it any `code`, which is set in a fixed width and never wrapped."""

    text: str
    code: str = ""


@dataclass(frozen=True)
class Table:
    """A header over groups of rows, with a rule between the groups.

    `align` has a letter per column: ``l`` for labels, ``r`` for numbers, ``m`` for marks that follow a number closely.
    """

    header: Row
    groups: Sequence[Sequence[Row]]
    align: str


@dataclass(frozen=True)
class Section:
    """Lines and tables under a title, which may be empty."""

    title: str
    parts: Sequence[Line | Table]


def labelled_table(header: Row, labels: Sequence[object], columns: Sequence[Row]) -> Table:
    """A column of labels beside columns of numbers."""
    rows = list(zip(map(str, labels), *columns, strict=True))
    return Table(header, [rows], "l" + "r" * len(columns))


def single_row(cells: dict[str, str]) -> Table:
    """One row of numbers, each under its name."""
    return Table(list(cells), [[list(cells.values())]], "r" * len(cells))


def escape_controls(text: str) -> str:
    """Spell out control characters: a line break in a label would break its table."""
    return text if text.isprintable() else re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
