"""The frame that linmix returns its tables in: pandas in every way, but printed for a reader."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

import pandas as pd

from linmix.exceptions import InputError, some
from linmix.report import digits
from linmix.report.cells import format_columns, format_labels, marks
from linmix.report.document import Line, Section, Table
from linmix.report.render import Report


class _AdmitsAnyFrame(ABCMeta):
    """`assert_frame_equal(a, b)` asks whether `a` is of `b`'s class, and a plain frame must pass on either side."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, pd.DataFrame)


class ResultTable(Report, pd.DataFrame, metaclass=_AdmitsAnyFrame):
    """A pandas frame that prints every column, with sensible digits, stars and its notes.

    Its numbers are never rounded. Selections from it print in the same way, and have `as_text`, `as_html` and
    `as_latex` too. `round` and ``pandas.DataFrame(table)`` give a plain frame.

    Attributes
    ----------
    notes : tuple of str
        The sentences under the table.

    Examples
    --------
    >>> import linmix
    >>> table = linmix.aov("weight ~ group", linmix.datasets.load("PlantGrowth")).table
    >>> "toprule" in table[["F", "p"]].as_latex()
    True
    """

    _metadata = ["notes", "_headings", "_by_name"]  # noqa: RUF012 (pandas copies these attributes to the frames that it derives)
    notes: tuple[str, ...] = ()
    _headings: Mapping[str, str] | None = None
    _by_name = True

    @classmethod
    def of(cls, frame: pd.DataFrame, notes: Iterable[str] = (), *, by_name: bool = True) -> Self:
        """The frame's own data, with sentences to print under it. `by_name` is as in `format_columns`."""
        table = cls(frame)
        table.notes, table._by_name = tuple(notes), by_name
        return table

    def for_print(self, headings: Mapping[str, str] | None = None, notes: Iterable[str] | None = None) -> Self:
        """The same table with a paper's own headings or notes.

        Unlike `rename`, it keeps the digits and the stars, which follow the columns' names.

        Parameters
        ----------
        headings : dict, optional
            What to print above some columns, by their names.
        notes : list of str, optional
            The sentences to print in place of the table's own.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> import linmix
        >>> table = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth")).conf_int()
        >>> table.head(1).for_print({"lower": "2.5%", "upper": "97.5%"}, notes=[])
                     2.5%  97.5%
         Intercept  4.628  5.436
        """
        if unknown := [name for name in headings or () if name not in self.columns]:
            raise InputError(f"The table has no column {some(unknown)}. It has {some(list(self.columns), 20)}.")
        notes = self.notes if notes is None else [notes] if isinstance(notes, str) else notes
        table = self.of(self.copy(), notes, by_name=self._by_name)
        table._headings = {**(self._headings or {}), **{name: str(text) for name, text in (headings or {}).items()}}
        return table

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def round(self, *args: Any, **kwargs: Any) -> Any:
        """A plain frame: the digits are now the caller's, and a rounded p-value would get the wrong stars."""
        return pd.DataFrame(self).round(*args, **kwargs)

    def _sections(self) -> list[Section]:
        return [Section("", [*table_parts(self, titles=self._headings, by_name=self._by_name), *map(Line, self.notes)])]

    def __repr__(self) -> str:
        return self._abridged().as_text()

    def _repr_html_(self) -> str:
        return self._abridged().as_html()

    def _abridged(self) -> Self:
        """As many rows as pandas' option display.max_rows allows."""
        limit = pd.get_option("display.max_rows")
        if not limit or len(self) <= limit:
            return self
        note = f"These are the first {limit:,} of {len(self):,} rows. as_text() shows them all."
        return self.iloc[:limit].for_print(notes=[note, *self.notes])


def table_parts(
    frame: pd.DataFrame, groups: Sequence[object] = (), titles: Mapping[str, str] | None = None, by_name: bool = True
) -> list[Line | Table]:
    """A frame as a table, with the legend of any stars. A rule divides the rows wherever `groups` changes.

    `titles` gives some columns other headings.
    """
    by_name = by_name and not frame.index.equals(frame.columns)  # a matrix is labelled by the user's names
    columns = format_labels(frame) + format_columns(frame, by_name)
    if not columns:
        return [Line("The table is empty.")]
    header, align = (
        [(titles or {}).get(column.title, column.title) for column in columns],
        [column.align for column in columns],
    )
    cells = [column.cells for column in columns]
    position, stars = marks(frame) if by_name else (0, [])
    if any(stars):
        after = len(columns) - frame.shape[1] + position + 1
        header.insert(after, "")
        align.insert(after, "m")
        cells.insert(after, stars)
    rows = list(zip(*cells, strict=True))
    ends = [0, *(i for i in range(1, len(groups)) if groups[i] != groups[i - 1]), len(rows)]
    table = Table(header, [rows[start:stop] for start, stop in pairwise(ends)], "".join(align))
    return [table, Line(digits.STARS_LEGEND)] if any(stars) else [table]


def coverage_note(alpha: float) -> str:
    """The note under a table of intervals."""
    return f"Intervals cover {100 * (1 - alpha):g}%."
