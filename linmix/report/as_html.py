"""Titles, lines and tables as HTML."""

import html

from linmix.report.document import Line, Row, Table, escape_controls

# No colour but a half-transparent grey, so that light and dark themes both work. The selectors are long enough to
# outrank Jupyter's own rules for tables.
STYLE = """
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
    return html.escape(escape_controls(text))


def html_title(title: str) -> str:
    return f"<p><strong>{_html(title)}</strong></p>"


def html_line(line: Line) -> str:
    code = f" <code>{_html(line.code)}</code>" if line.code else ""
    return f"<p>{_html(line.text)}{code}</p>"


def html_table(table: Table) -> str:
    classes = ["" if align == "r" else f' class="{align}"' for align in table.align]

    def tr(row: Row, tag: str) -> str:
        cells = (f"<{tag}{kind}>{_html(cell)}</{tag}>" for cell, kind in zip(row, classes, strict=True))
        return f"<tr>{''.join(cells)}</tr>\n"

    bodies = "".join(f"<tbody>\n{''.join(tr(row, 'td') for row in group)}</tbody>" for group in table.groups)
    return f"<table><thead>{tr(table.header, 'th')}</thead>{bodies}</table>"
