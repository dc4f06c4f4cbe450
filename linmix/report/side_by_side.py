"""Several fits in one table, a column each, as a paper shows them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import pandas as pd

from linmix.distributions import t_quantiles
from linmix.report import digits
from linmix.report.cells import numbered
from linmix.report.document import Line, Row, Section, Table
from linmix.report.random_effects import random_terms
from linmix.report.render import Report
from linmix.report.summary import Summary


@dataclass(frozen=True, repr=False, eq=False)
class SideBySide(Report):
    """Fits side by side, as `linmix.table` returns them: print it, or call `as_text`, `as_html` or `as_latex`.

    Attributes
    ----------
    summaries : sequence of Summary
        One for each column.
    names : sequence of str
        The titles of the columns.
    notes : sequence of str
        The sentences under the table.
    refitted : dict
        By name, the log-likelihood, AIC and BIC of a refit by ML, which are shown in place of a summary's own.
    shares : dict
        By name, a mixed fit's R² and ICC under their labels.
    alpha : float, optional
        If it is given, each coefficient has an interval that covers 1 − α.

    Examples
    --------
    >>> import linmix
    >>> res = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth"))
    >>> linmix.table(res, names=["plants"]).as_text().split()[:2]
    ['plants', 'Intercept']
    """

    summaries: Sequence[Summary]
    names: Sequence[str]
    notes: Sequence[str]
    refitted: Mapping[str, tuple[float, float, float]]
    shares: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    alpha: float | None = None

    def _sections(self) -> list[Section]:
        columns = list(zip(self.names, self.summaries, strict=True))
        titles = dict.fromkeys(title for summary in self.summaries for title in summary.parts)
        groups = [
            list(_fixed_rows([summary.coefficients for summary in self.summaries], self.alpha)),
            *(list(_part_rows(self.summaries, title, self.alpha)) for title in titles),
            _aligned([_numbered(_variation(summary)) for summary in self.summaries]),
            _aligned([_counts(summary) for summary in self.summaries])
            + _aligned([self._criteria(*pair) for pair in columns]),
        ]
        table = Table(_row("", self.names), [rows for rows in groups if rows], "l" + "rm" * len(self.names))
        lines = [
            Line(f"{name}:", "; ".join([summary.formula, *(f"{k.lower()}: {v}" for k, v in summary.settings.items())]))
            for name, summary in columns
        ]
        intervals = "" if self.alpha is None else f", and {100 * (1 - self.alpha):g}% confidence intervals in brackets"
        lines += [Line(f"Standard errors are in parentheses{intervals}."), Line(digits.STARS_LEGEND)]
        if methods := dict.fromkeys(summary.df_method for summary in self.summaries if summary.df_method):
            lines.append(Line(f"The t-tests use {'; '.join(methods)}."))
        lines += [Line(f"{name}: {note}") for name, summary in columns for note in summary.notes]
        return [Section("", [table, *lines, *map(Line, self.notes)])]

    def _criteria(self, name: str, summary: Summary) -> dict[str, str]:
        cells: dict[str, str] = {"Fit by": summary.method}
        if self.refitted:
            cells["Criteria by"] = "REML" if summary.method == "REML" and name not in self.refitted else "ML"
        values = self.refitted.get(name, (summary.llf, summary.aic, summary.bic))
        cells |= {key: digits.rounded(value, 1) for key, value in zip(("logLik", "AIC", "BIC"), values, strict=True)}
        if (squares := summary.explained) and squares.df_model:
            cells["R-squared"] = digits.rounded(squares.rsquared, 3)
            cells["Adjusted R-squared"] = digits.rounded(squares.rsquared_adj, 3)
        return cells | {label: digits.rounded(share, 3) for label, share in self.shares.get(name, {}).items()}


def _row(label: str, cells: Sequence[str], marks: Sequence[str] = ()) -> Row:
    """Each model has two columns: a number, and its stars."""
    return [label, *(cell for pair in zip(cells, marks or [""] * len(cells), strict=True) for cell in pair)]


def _aligned(models: Sequence[dict[str, str]]) -> list[Row]:
    """A row for each label that any model has. The residual's stays last."""
    labels = dict.fromkeys(label for cells in models for label in cells)
    ordered = sorted(labels, key=lambda label: label.startswith("SD Residual"))
    return [_row(label, [cells.get(label, "") for cells in models]) for label in ordered]


def _part_rows(summaries: Sequence[Summary], title: str, alpha: float | None) -> Iterator[Row]:
    """The coefficients of a dispersion, a zero inflation or thresholds, under their title."""
    yield _row(title, [""] * len(summaries))
    yield from _fixed_rows([summary.parts.get(title, pd.DataFrame()) for summary in summaries], alpha)


def _fixed_rows(tables: Sequence[pd.DataFrame], alpha: float | None) -> Iterator[Row]:
    """Two or three rows per coefficient. Its values are in one unit, so they share their decimals across the models."""
    models = [table.to_dict("index") for table in tables]
    for label in dict.fromkeys(label for model in models for label in model):
        rows = [model.get(label, {}) for model in models]
        pairs = digits.estimates(*([row["estimate"], row["se"]] if row else [] for row in rows))
        marks = [digits.stars(row["p"]) if row else "" for row in rows]
        yield _row(str(label), [pair[0] if pair else "" for pair in pairs], marks)
        yield _row("", [f"({pair[1]})" if pair else "" for pair in pairs])
        if alpha is not None:
            yield _row(
                "", [_interval(row, alpha, pair[1]) if row else "" for row, pair in zip(rows, pairs, strict=True)]
            )


def _interval(row: Mapping[Any, float], alpha: float, se: str) -> str:
    """A coefficient's interval, in the notation and decimals of its printed standard error `se`."""
    half = float(t_quantiles(row["df"], alpha)) * row["se"]
    spec = f".{len(se.partition('.')[2].partition('e')[0])}{'e' if 'e' in se else 'f'}"
    return f"[{row['estimate'] - half:z{spec}}, {row['estimate'] + half:z{spec}}]"


def _variation(summary: Summary) -> Iterator[tuple[str, str]]:
    """SDs, correlations and the parameters of structures. Of a whole matrix, only the diagonal fits in one column."""
    for term in random_terms(summary.varcorr, summary.varcorr_terms):
        if term.is_residual:
            continue
        for name in term.shown:
            yield f"SD {term.group}: {name}", digits.number(term.sds[name])
        for first, second in combinations(term.shown, 2):
            if correlation := term.correlation(first, second):
                yield f"Corr {term.group}: {first}, {second}", correlation
    for title, table in summary.structures.items():
        if table.index.equals(table.columns):
            for label, value in zip(table.index, table.to_numpy().diagonal(), strict=True):
                yield f"{title}: {label}, {label}", digits.number(value)
        else:
            for label, value in table.iloc[:, 0].items():
                yield f"{title}: {label}", digits.number(value)
    if summary.sigma is not None:
        yield "SD Residual (known)" if summary.sigma_known else "SD Residual", digits.number(summary.sigma)


def _numbered(cells: Iterator[tuple[str, str]]) -> dict[str, str]:
    """Tell apart the labels that repeat, as when two terms on one factor have the same columns."""
    pairs = list(cells)
    return dict(zip(numbered(label for label, _ in pairs), (cell for _, cell in pairs), strict=True))


def _counts(summary: Summary) -> dict[str, str]:
    return {"Observations": str(summary.nobs)} | {f"Groups: {group}": str(n) for group, n in summary.ngroups.items()}
