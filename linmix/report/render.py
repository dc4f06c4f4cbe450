"""Sections as text, HTML and LaTeX. Every string in them is shown as it is, never read as markup."""

import html
import re
import textwrap
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real

from linmix.exceptions import InputError
from linmix.report.document import Line, Row, Section, Table
from linmix.report.latex_characters import escape_latex

TEXT_WIDTH = 100
NO_MATH = "tex2jax_ignore mathjax_ignore"  # keep a notebook's MathJax from reading dollar signs in the user's names


class Report(ABC):
    """A report, which displays as text in a terminal and as HTML in a notebook."""

    @abstractmethod
    def _sections(self) -> Sequence[Section]: ...

    def as_text(self) -> str:
        """Return plain text, laid out for a fixed-width font.

        Returns
        -------
        str

        Examples
        --------
        >>> import linmix
        >>> summary = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth")).summary()
        >>> summary.as_text().splitlines()[0]
        'Linear model fit by least squares'
        """
        return "\n\n".join(self._render("{}:".format, _text_line, _text_table))

    def as_html(self) -> str:
        """Return a fragment of HTML that takes its colours from the page around it.

        Returns
        -------
        str

        Examples
        --------
        >>> import linmix
        >>> summary = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth")).summary()
        >>> "<table>" in summary.as_html()
        True
        """
        sections = "\n".join(f"<div>{section}</div>" for section in self._render(_html_title, _html_line, _html_table))
        return f'<div class="linmix {NO_MATH}">\n<style>{_STYLE}</style>\n{sections}\n</div>'

    def as_latex(self, *, width: float = 345) -> str:
        """Return a fragment of LaTeX. It needs the package booktabs.

        Parameters
        ----------
        width : float
            That of the page's text, in points. The default is that of the class `article` at 10 points. A wider table
            gets a smaller font, and if that is not enough its last columns go on below.

        Returns
        -------
        str

        Examples
        --------
        >>> import linmix
        >>> summary = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth")).summary()
        >>> "toprule" in summary.as_latex()
        True
        """
        if not (isinstance(width, Real) and width > 0):
            raise InputError(f"width must be a positive number of points, such as 450, not {width!r}.")
        sections = "\n\\medskip\n".join(self._render(_latex_title, _latex_line, partial(_latex_table, page=width)))
        return f"\\begin{{flushleft}}\n{sections}\n\\end{{flushleft}}"

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _render(
        self, title: Callable[[str], str], line: Callable[[Line], str], table: Callable[[Table], str]
    ) -> list[str]:
        rendered = []
        for section in self._sections():
            parts = [line(part) if isinstance(part, Line) else table(part) for part in section.parts]
            rendered.append("\n".join([title(_escape_controls(section.title)), *parts] if section.title else parts))
        return rendered


def _escape_controls(text: str) -> str:
    """Spell out control characters: a line break in a label would break its table."""
    return text if text.isprintable() else re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


# Text


def _text_line(line: Line) -> str:
    text = _escape_controls(line.text)
    if line.code:
        return f"{text} {_escape_controls(line.code)}"
    if len(text) <= TEXT_WIDTH:
        return text
    return textwrap.fill(text, TEXT_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def _text_table(table: Table) -> str:
    groups = [[[_escape_controls(cell) for cell in row] for row in group] for group in [[table.header], *table.groups]]
    widths = [max(_width(row[j]) for group in groups for row in group) for j in range(len(table.align))]

    def aligned(row: Row) -> str:
        line = ""
        for cell, width, align in zip(row, widths, table.align, strict=True):
            gap, padding = " " if align == "m" else "  ", " " * (width - _width(cell))
            line += gap + (padding + cell if align == "r" else cell + padding)
        return line[1:]

    header, *bodies = ["\n".join(aligned(row).rstrip() for row in group) for group in groups]
    rule = " " + "-" * (len(aligned([""] * len(widths))) - 1)
    return header + "\n" + f"\n{rule}\n".join(bodies)


def _width(text: str) -> int:
    """The number of columns that the text takes in a terminal."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text if not unicodedata.combining(char))


# HTML

# No colour but a half-transparent grey, so that light and dark themes both work. The selectors are long enough to
# outrank Jupyter's own rules for tables.
_STYLE = """
div.linmix > div { margin: 0 0 1em; overflow-x: auto }
div.linmix > div > p { margin: 0.25em 0; max-width: 55em; text-align: left }
div.linmix > div > p > code { color: inherit; background: none; white-space: pre-wrap }
div.linmix > div > table { margin: 0.25em 0; border: 0; border-collapse: collapse; color: inherit; font-size: inherit;
  font-variant-numeric: tabular-nums }
div.linmix > div > table > * { border: 0; border-bottom: 1px solid rgba(128, 128, 128, 0.6) }
div.linmix > div > table > * > tr:nth-child(n) { border: 0; background: none }
div.linmix > div > table :is(th, td) { border: 0; padding: 0.15em 0.6em; text-align: right; white-space: pre }
div.linmix > div > table .l { text-align: left }
div.linmix > div > table .m { text-align: left; padding-left: 0 }
"""


def _html(text: str) -> str:
    return html.escape(_escape_controls(text))


def _html_title(title: str) -> str:
    return f"<p><strong>{_html(title)}</strong></p>"


def _html_line(line: Line) -> str:
    code = f" <code>{_html(line.code)}</code>" if line.code else ""
    return f"<p>{_html(line.text)}{code}</p>"


def _html_table(table: Table) -> str:
    classes = ["" if align == "r" else f' class="{align}"' for align in table.align]

    def tr(row: Row, tag: str) -> str:
        cells = (f"<{tag}{kind}>{_html(cell)}</{tag}>" for cell, kind in zip(row, classes, strict=True))
        return f"<tr>{''.join(cells)}</tr>\n"

    bodies = "".join(f"<tbody>\n{''.join(tr(row, 'td') for row in group)}</tbody>" for group in table.groups)
    return f"<table><thead>{tr(table.header, 'th')}</thead>{bodies}</table>"


# LaTeX

_NUMBER = re.compile(r"(?P<before>\(?(?:< ?)?-?\d+\.?\d*)(?:e(?P<exponent>[-+]\d+))?(?P<after>\)?)")
# Each font, with the width of its digits and the padding at each side of a column, in points.
_FONTS = (("", 5, 6), ("small", 4.63, 4), ("footnotesize", 4.25, 3), ("scriptsize", 4.05, 2))
_LABEL_SHARE = 0.45  # of the page, at which the labels of a table that does not fit are wrapped
_CHARACTER_WIDTHS = {  # in digits, in Computer Modern. Other characters count as 1.11.
    character: width
    for width, characters in {
        0.57: ".,:;[]ijl",
        0.67: " f",
        0.79: "()rst_",
        0.89: "cez",
        1.0: "0123456789*ago",
        1.5: "-+<=wABCDEFGHJKLMNOPQRSTUVWXYZ",
        1.67: "m%",
    }.items()
    for character in characters
}


def _latex(text: str) -> str:
    return escape_latex(_escape_controls(text))


def _latex_number(cell: str) -> str:
    if interval := re.fullmatch(r"\[(\S+), (\S+)\]", cell):
        return f"{{[}}{_latex_number(interval[1])}, {_latex_number(interval[2])}]"
    if not (match := _NUMBER.fullmatch(cell)):
        return _latex(cell)
    power = rf" \times 10^{{{int(match['exponent'])}}}" if match["exponent"] else ""
    return f"${match['before']}{power}{match['after']}$"


def _latex_title(title: str) -> str:
    return rf"\textbf{{{_latex(title)}}}\par\nopagebreak\smallskip"


def _latex_line(line: Line) -> str:
    code = rf" \texttt{{{_latex(line.code)}}}" if line.code else ""
    return rf"{_latex(line.text)}{code}\par"


def _digit_widths(cell: str) -> float:
    """About how many digits are as wide as a cell, once it is set."""
    powers = len(re.findall(r"\de[-+]\d", cell))  # of ten
    return sum(_CHARACTER_WIDTHS.get(character, 1.11) for character in cell) + 3 * powers + cell.startswith("<")


def _latex_table(table: Table, page: float) -> str:
    """In the largest font at which it fits the page. If none does, its columns go on below, beside the same labels."""
    rows = [table.header, *(row for group in table.groups for row in group)]
    widths = [max(map(_digit_widths, set(column))) for column in zip(*rows, strict=True)]

    def fits(columns: Sequence[int], digit: float, padding: float) -> bool:
        return sum(digit * widths[j] + 2 * padding * (table.align[j] != "m") for j in columns) <= page

    everything, wrapped = list(range(len(widths))), {}
    font, digit, padding = next((each for each in _FONTS if fits(everything, *each[1:])), _FONTS[2])
    blocks = [everything]
    if not fits(everything, digit, padding):
        room = _LABEL_SHARE * page
        wrapped = {j: room for j in everything if table.align[j] == "l" and digit * widths[j] > room}
        widths = [room / digit if j in wrapped else width for j, width in enumerate(widths)]
        labels = everything[: len(table.align) - len(table.align.lstrip("l"))]
        blocks = [labels]
        for column in re.compile(".m?").finditer(table.align, len(labels)):
            own = list(range(*column.span()))
            if blocks[-1] != labels and not fits(blocks[-1] + own, digit, padding):
                blocks.append(labels)
            blocks[-1] = blocks[-1] + own
    text = "\n".join(_tabular(table, columns, wrapped) for columns in blocks)
    return f"{{\\{font}\\setlength{{\\tabcolsep}}{{{padding}pt}}%\n{text}}}" if font else text


def _tabular(table: Table, columns: Sequence[int], wrapped: Mapping[int, float]) -> str:
    """Some of a table's `columns`. Those that are `wrapped` have lines of that many points."""

    def cell(text: str, j: int) -> str:
        text = _latex_number(text) if table.align[j] == "r" else _latex(text)
        return rf"\parbox[t]{{{wrapped[j]:.0f}pt}}{{\raggedright {text}\strut}}" if j in wrapped else text

    def body(rows: Sequence[Row]) -> str:
        return "".join(" & ".join(cell(row[j], j) for j in columns) + " \\\\\n" for row in rows)

    spec = "".join(table.align[j] for j in columns).replace("m", r"@{\,}l")
    header = " & ".join(_latex(table.header[j]) for j in columns) + " \\\\\n"
    rows = "\\midrule\n".join([header, *map(body, table.groups)])
    return f"\\begin{{tabular}}{{{spec}}}\n\\toprule\n{rows}\\bottomrule\n\\end{{tabular}}\\par\\smallskip"
