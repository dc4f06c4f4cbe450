"""Sections as text, HTML and LaTeX. Every string in them is shown as it is, never read as markup."""

import html
import re
import textwrap
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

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

    def as_latex(self) -> str:
        """Return a fragment of LaTeX. It needs the package booktabs.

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
        sections = "\n\\medskip\n".join(self._render(_latex_title, _latex_line, _latex_table))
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


def _latex_table(table: Table) -> str:
    formats = [_latex_number if align == "r" else _latex for align in table.align]

    def body(rows: Sequence[Row]) -> str:
        cells = ((escape(cell) for escape, cell in zip(formats, row, strict=True)) for row in rows)
        return "".join(" & ".join(row) + " \\\\\n" for row in cells)

    spec = table.align.replace("m", r"@{\,}l")
    header = " & ".join(map(_latex, table.header)) + " \\\\\n"
    rows = "\\midrule\n".join([header, *map(body, table.groups)])
    return f"\\begin{{tabular}}{{{spec}}}\n\\toprule\n{rows}\\bottomrule\n\\end{{tabular}}\\par\\smallskip"
