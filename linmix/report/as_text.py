"""Lines and tables as plain text, for a fixed-width font."""

import textwrap
import unicodedata

from linmix.report.document import Line, Row, Table, escape_controls

TEXT_WIDTH = 100


def text_line(line: Line) -> str:
    text = escape_controls(line.text)
    if line.code:
        return f"{text} {escape_controls(line.code)}"
    if len(text) <= TEXT_WIDTH:
        return text
    return textwrap.fill(text, TEXT_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def text_table(table: Table) -> str:
    groups = [[[escape_controls(cell) for cell in row] for row in group] for group in [[table.header], *table.groups]]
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
