"""The summary of one fit, laid out as lmer's and lm's. It is given finished values and knows nothing of fitting."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linmix.inference.estimates.least_squares import Squares
from linmix.report import digits
from linmix.report.document import Line, Section, Table, labelled_table, single_row
from linmix.report.random_effects import RandomTerm, random_effects_table, random_terms
from linmix.report.render import Report

MAX_LEVELS = 10
"""A factor with more levels has its BLUPs shown as quantiles."""

_QUANTILES = ("Min", "1Q", "Median", "3Q", "Max")


def quantiles(values: ArrayLike) -> tuple[float, ...]:
    """The minimum, quartiles and maximum, as R's `quantile` gives them."""
    ordered = np.sort(np.asarray(values, dtype=float))  # NumPy sorts faster than it selects five order statistics
    return tuple(np.quantile(ordered, [0, 0.25, 0.5, 0.75, 1], overwrite_input=True).tolist())


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Summary(Report):
    """The summary of a fit: print it, or call `as_text`, `as_html` or `as_latex`.

    Attributes
    ----------
    method
        ``"least squares"`` is laid out as lm's summary. ``"REML"`` and ``"ML"`` are laid out as lmer's, with or
        without random terms.
    formula
        As the user typed it.
    settings
        Other arguments that define the model, each on a line under the formula:
        ``{"Weights": "w", "Residual": "ar1(time | id)"}``.
    llf, aic, bic, df_resid, nobs
        As on the result. The deviance, or REML criterion, is -2 `llf`.
    dropped
        The number of input rows that were left out.
    residual_quantiles
        `quantiles` of the residuals, or None when the rows are not in memory. For least squares these are
        sqrt(w) e, and otherwise the scaled residuals, sqrt(w) e / sigma.
    weighted
        Whether least-squares residuals are titled as weighted.
    sigma
        The residual SD. It gets a line of its own where there are no random terms; with them it is read from
        `varcorr`. None where no single SD describes the residuals.
    sigma_known
        Whether the residual SD was given and not estimated.
    coefficients
        A row per fixed effect, with columns ``estimate``, ``se``, ``df``, ``t`` and ``p``. ``df`` and ``p`` may be
        absent, and least squares never prints ``df``. NaN prints as NA.
    df_method
        What the tests use, for the table's caption, such as ``"Satterthwaite's df"``.
    varcorr
        The result's frame of that name, or None for least squares. A row with no ``term2`` is a variance, and one
        with no ``term1`` either is the residual's. Covariances that have no row are left blank.
    varcorr_terms
        For each row of `varcorr`, a number shared by the rows of one random term; the residual's is ignored.
        None takes each group as one term.
    ngroups
        The number of levels of each grouping factor, a residual structure's too.
    blups
        The result's ``ranef()``: for each grouping factor a frame of levels by terms.
    structures
        Tables for a residual structure or a variance model, by title: a one-column frame of parameters, or a
        matrix. The index and columns are printed as labels. NaN is left blank, so a triangle can be given.
    explained
        R² and the F test, for least squares.
    notes
        Whole sentences on anything else that the user should know.
    """

    method: Literal["REML", "ML", "least squares"]
    formula: str
    settings: Mapping[str, str] = field(default_factory=dict)
    llf: float
    aic: float
    bic: float
    df_resid: int
    nobs: int
    dropped: int = 0
    residual_quantiles: Sequence[float] | None = None
    weighted: bool = False
    sigma: float | None = None
    sigma_known: bool = False
    coefficients: pd.DataFrame
    df_method: str | None = None
    varcorr: pd.DataFrame | None = None
    varcorr_terms: Sequence[int] | None = None
    ngroups: Mapping[str, int] = field(default_factory=dict)
    blups: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    structures: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    explained: Squares | None = None
    notes: Sequence[str] = ()

    def random_terms(self) -> list[RandomTerm]:
        """The random terms, then the residual; nothing if there is only a residual."""
        terms = [] if self.varcorr is None else random_terms(self.varcorr, self.varcorr_terms)
        return [] if all(term.is_residual for term in terms) else terms

    def _sections(self) -> list[Section]:
        sections = list(_as_lm(self) if self.method == "least squares" else _as_lmer(self))
        return [*sections, Section("Notes", [Line(f"- {note}") for note in self.notes])] if self.notes else sections


def _as_lm(summary: Summary) -> Iterator[Section]:
    yield _heading("Linear model fit by least squares", summary)
    yield from _residuals("Weighted residuals" if summary.weighted else "Residuals", summary)
    yield Section("Coefficients", _coefficients(summary.coefficients, with_df=False))
    lines = _sigma(summary, f" on {summary.df_resid} degrees of freedom")
    if (fit := summary.explained) and fit.df_model:
        r2, adjusted, f = (f"{value:.{digits.DIGITS}g}" for value in (fit.rsquared, fit.rsquared_adj, fit.fvalue))
        (p,) = digits.p_values([fit.f_pvalue], digits.DIGITS)
        lines += [
            Line(f"Multiple R-squared: {r2}, Adjusted R-squared: {adjusted}"),
            Line(f"F-statistic: {f} on {fit.df_model} and {summary.df_resid} DF, p-value: {p}"),
        ]
    yield Section("", [*lines, _counts(summary)])


def _as_lmer(summary: Summary) -> Iterator[Section]:
    terms = summary.random_terms()
    method = "REML" if summary.method == "REML" else "maximum likelihood"
    yield _heading(f"Linear {'mixed ' if terms else ''}model fit by {method}", summary)
    yield Section("", [_criteria(summary)])
    yield from _residuals("Scaled residuals", summary)

    variation = [Section(title, [_structure(table)]) for title, table in summary.structures.items()]
    if terms:
        variation.insert(0, Section("Random effects", [random_effects_table(terms, summary.sigma_known)]))
    last = variation.pop() if variation else Section("", [])
    yield from variation
    yield Section(last.title, [*last.parts, *([] if terms else _sigma(summary)), _counts(summary)])

    caption = f" (t-tests use {summary.df_method})" if summary.df_method else ""
    yield Section(f"Fixed effects{caption}", _coefficients(summary.coefficients, with_df=True))
    for group, blups in summary.blups.items():
        yield _blups(group, blups)


def _heading(title: str, summary: Summary) -> Section:
    settings = {"Formula": summary.formula, **summary.settings}
    # A formula may be typed over several lines.
    lines = [Line(f"{name}:", " ".join(map(str.strip, code.splitlines()))) for name, code in settings.items()]
    return Section("", [Line(title), *lines])


def _criteria(summary: Summary) -> Table:
    values = (summary.aic, summary.bic, summary.llf, -2 * summary.llf)
    aic, bic, llf, deviance = (digits.rounded(value, 1) for value in values)
    if summary.method == "REML":
        cells = {"AIC (REML)": aic, "BIC (REML)": bic, "logLik": llf, "REML criterion": deviance.removesuffix(".0")}
    else:
        cells = {"AIC": aic, "BIC": bic, "logLik": llf, "deviance": deviance}
    return single_row(cells | {"df.resid": str(summary.df_resid)})


def _residuals(title: str, summary: Summary) -> Iterator[Section]:
    if summary.residual_quantiles is not None:
        cells = digits.zapped(summary.residual_quantiles)
        yield Section(title, [single_row(dict(zip(_QUANTILES, cells, strict=True)))])


def _sigma(summary: Summary, on_df: str = "") -> list[Line]:
    if summary.sigma is None:
        return []
    sigma = digits.number(float(f"{summary.sigma:.{digits.DIGITS}g}"), 7)
    return [Line(f"Residual standard error: {sigma}{' (known)' if summary.sigma_known else on_df}")]


def _counts(summary: Summary) -> Line:
    text = f"Number of obs: {summary.nobs}"
    if summary.dropped:
        text += f" ({summary.dropped} row{'s' if summary.dropped > 1 else ''} dropped)"
    if summary.ngroups:
        text += ", groups: " + "; ".join(f"{group}, {levels}" for group, levels in summary.ngroups.items())
    return Line(text)


def _coefficients(table: pd.DataFrame, with_df: bool) -> list[Line | Table]:
    if table.empty:
        return [Line("None")]
    values = dict(zip(table.columns, table.to_numpy(dtype=float).T.tolist(), strict=True))
    shared = {"Estimate": values["estimate"], "Std. Error": values["se"]}
    cells = dict(zip(shared, digits.estimates(*shared.values()), strict=True))
    if with_df and "df" in values:
        # lmerTest gives the df the decimals of the estimates. Where that would make them all scientific, we do not.
        together = digits.estimates(*shared.values(), values["df"])
        if any("e" in cell for cell in together[-1]):
            cells["df"] = [digits.rounded(df, 2) for df in values["df"]]
        else:
            cells = dict(zip([*shared, "df"], together, strict=True))
    cells["t value"] = digits.statistics(values["t"])
    if "p" in values:
        cells["Pr(>|t|)"] = digits.p_values(values["p"])
    marks = [digits.stars(p) for p in values.get("p", ())]
    if not any(marks):
        return [labelled_table(["", *cells], table.index.tolist(), list(cells.values()))]
    rows = list(zip(map(str, table.index), *cells.values(), marks, strict=True))
    return [Table(["", *cells, ""], [rows], "l" + "r" * len(cells) + "m"), Line(digits.STARS_LEGEND)]


def _structure(table: pd.DataFrame) -> Table:
    """A square table is a matrix, in one unit; in any other each row is a parameter, in its own."""
    values = table.to_numpy(dtype=float)
    height, width = values.shape
    cells = digits.zapped(values.flat) if height == width > 1 else [c for row in values for c in digits.column(row)]
    columns = np.where(np.isnan(values), "", np.reshape(cells, values.shape)).T.tolist()
    return labelled_table(["", *map(str, table.columns)], table.index.tolist(), columns)


def _blups(group: str, blups: pd.DataFrame) -> Section:
    by_term = blups.to_numpy(dtype=float).T
    if len(blups) <= MAX_LEVELS:
        columns = [digits.zapped(values) for values in by_term]
        table = labelled_table([group, *map(str, blups.columns)], blups.index.tolist(), columns)
        return Section(f"BLUPs for {group}", [table])
    rows = [digits.zapped(quantiles(values)) for values in by_term]
    table = labelled_table(["", *_QUANTILES], blups.columns.tolist(), list(zip(*rows, strict=True)))
    return Section(f"BLUPs for {group} ({len(blups)} levels)", [table])
