"""Sections as text, HTML and LaTeX. Every string in them is shown as it is, never read as markup."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real

from linmix.exceptions import InputError
from linmix.report.as_html import STYLE, html_line, html_table, html_title
from linmix.report.as_latex import latex_line, latex_table, latex_title
from linmix.report.as_text import text_line, text_table
from linmix.report.document import Line, Section, Table, escape_controls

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
        return "\n\n".join(self._render("{}:".format, text_line, text_table))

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
        sections = "\n".join(f"<div>{section}</div>" for section in self._render(html_title, html_line, html_table))
        return f'<div class="linmix {NO_MATH}">\n<style>{STYLE}</style>\n{sections}\n</div>'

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
        sections = "\n\\medskip\n".join(self._render(latex_title, latex_line, partial(latex_table, page=width)))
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
            rendered.append("\n".join([title(escape_controls(section.title)), *parts] if section.title else parts))
        return rendered
