"""Titles, lines and tables as LaTeX, with each table fitted to the page."""

import re
from collections.abc import Mapping, Sequence

from linmix.report.document import Line, Row, Table, escape_controls
from linmix.report.latex_characters import escape_latex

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
    return escape_latex(escape_controls(text))


def _latex_number(cell: str) -> str:
    if interval := re.fullmatch(r"\[(\S+), (\S+)\]", cell):
        return f"{{[}}{_latex_number(interval[1])}, {_latex_number(interval[2])}]"
    if not (match := _NUMBER.fullmatch(cell)):
        return _latex(cell)
    power = rf" \times 10^{{{int(match['exponent'])}}}" if match["exponent"] else ""
    return f"${match['before']}{power}{match['after']}$"


def latex_title(title: str) -> str:
    return rf"\textbf{{{_latex(title)}}}\par\nopagebreak\smallskip"


def latex_line(line: Line) -> str:
    code = rf" \texttt{{{_latex(line.code)}}}" if line.code else ""
    return rf"{_latex(line.text)}{code}\par"


def _digit_widths(cell: str) -> float:
    """About how many digits are as wide as a cell, once it is set."""
    powers = len(re.findall(r"\de[-+]\d", cell))  # of ten
    return sum(_CHARACTER_WIDTHS.get(character, 1.11) for character in cell) + 3 * powers + cell.startswith("<")


def latex_table(table: Table, page: float) -> str:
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
