"""The summary of one fit, laid out as lmer's and lm's. `linmix.results.summary` gathers its values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linmix.inference.estimates.least_squares import SumsOfSquares
from linmix.report import digits
from linmix.report.document import Line, Section, Table, labelled_table, single_row
from linmix.report.random_effects import random_effects_table, random_terms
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
    method : {"REML", "ML", "least squares"}
        Least squares is laid out as lm's summary, and the others as lmer's, with or without random terms.
    formula : str
        The formula, as it was typed.
    settings : dict
        Other arguments that define the model, each on a line under the formula:
        ``{"Weights": "w", "Residual": "ar1(time | id)"}``.
    llf, aic, bic, df_resid, nobs
        As in `Results`. The deviance, or REML criterion, is −2 times `llf`.
    dropped : int
        The number of input rows that were left out.
    missing_predictors : dict
        The number of missing values in each incomplete column other than the response.
    residual_quantiles : sequence of float or None
        The minimum, quartiles and maximum of the residuals e, or None when the rows are not in memory. They are of
        √w e for least squares, and otherwise of the scaled residuals, √w e / σ.
    weighted : bool
        Whether the residuals of least squares are titled as weighted.
    sigma : float or None
        The residual SD, or None where no single SD describes the residuals. It gets a line of its own where there are
        no random terms, and is otherwise shown from `varcorr`.
    sigma_known : bool
        Whether the residual SD was given and not estimated.
    coefficients : DataFrame
        A row per fixed effect, with its estimate, standard error, df, t and p. NaN prints as NA.
    df_method : str or None
        The method of the t tests, for the table's caption, such as "Satterthwaite's df".
    varcorr : DataFrame or None
        As in `Results`, or None for least squares. Covariances that have no row are left blank.
    varcorr_terms : sequence of int or None
        For each row of `varcorr`, the number of its random term. None takes each grouping factor as one term.
    ngroups : dict
        The number of levels of each grouping factor, and of the groups of a residual structure.
    blups : dict of DataFrame
        The BLUPs, as `Results.ranef` gives them.
    structures : dict of DataFrame
        The tables of a residual structure or a variance model, by title: a column of parameters, or a matrix.
        NaN is left blank, so that a matrix can be shown as a triangle.
    explained : named tuple or None
        For least squares, the sums of squares that give R² and the F test of all terms.
    generalised : bool
        Whether the fit has a family other than the Gaussian. Its residuals are then Pearson's.
    parts : dict of DataFrame
        Its dispersion, zero inflation or thresholds, by title, each with the columns of `coefficients`.
    notes : sequence of str
        The sentences under the summary.

    Examples
    --------
    >>> import linmix
    >>> res = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth"))
    >>> res.summary().as_text().splitlines()[:2]
    ['Linear model fit by least squares', 'Formula: weight ~ group']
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
    missing_predictors: Mapping[str, int] = field(default_factory=dict)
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
    explained: SumsOfSquares | None = None
    generalised: bool = False
    parts: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def _sections(self) -> list[Section]:
        sections = list(_lm_sections(self) if self.method == "least squares" else _lmer_sections(self))
        return [*sections, Section("Notes", [Line(f"- {note}") for note in self.notes])] if self.notes else sections


def _lm_sections(summary: Summary) -> Iterator[Section]:
    yield _heading("Linear model fit by least squares", summary)
    yield from _residuals_section("Weighted residuals" if summary.weighted else "Residuals", summary)
    caption = f" (t-tests use {summary.df_method})" if summary.df_method else ""
    yield Section(f"Coefficients{caption}", _coefficient_table(summary.coefficients, with_df=bool(caption)))
    lines = _sigma_line(summary, f" on {summary.df_resid} degrees of freedom")
    if (squares := summary.explained) and squares.df_model:
        r2, adjusted, f = (
            f"{value:.{digits.DIGITS}g}" for value in (squares.rsquared, squares.rsquared_adj, squares.fvalue)
        )
        (p,) = digits.p_values([squares.f_pvalue], digits.DIGITS)
        lines.append(Line(f"Multiple R-squared: {r2}, Adjusted R-squared: {adjusted}"))
        if not summary.df_method:  # beside robust t tests, this F would mislead
            lines.append(Line(f"F-statistic: {f} on {squares.df_model} and {summary.df_resid} DF, p-value: {p}"))
    yield Section("", [*lines, _counts_line(summary)])


def _lmer_sections(summary: Summary) -> Iterator[Section]:
    terms = random_terms(summary.varcorr, summary.varcorr_terms)
    method = "REML" if summary.method == "REML" else "maximum likelihood"
    kind = "Generalised linear" if summary.generalised else "Linear"
    yield _heading(f"{kind} {'mixed ' if terms else ''}model fit by {method}", summary)
    yield Section("", [_criteria_table(summary)])
    yield from _residuals_section("Pearson residuals" if summary.generalised else "Scaled residuals", summary)

    # The counts of rows and groups close the last of the sections on the variances.
    variances = [Section(title, [_structure_table(table)]) for title, table in summary.structures.items()]
    if terms:
        variances.insert(0, Section("Random effects", [random_effects_table(terms, summary.sigma_known)]))
    last = variances.pop() if variances else Section("", [])
    yield from variances
    yield Section(last.title, [*last.parts, *([] if terms else _sigma_line(summary)), _counts_line(summary)])

    caption = f" (t-tests use {summary.df_method})" if summary.df_method else ""
    is_z = summary.generalised and not summary.df_method
    yield Section(f"Fixed effects{caption}", _coefficient_table(summary.coefficients, not is_z, "z" if is_z else "t"))
    for title, table in summary.parts.items():
        yield Section(title, _coefficient_table(table, False, "z")[:1])
    for group, blups in summary.blups.items():
        yield _blups_section(group, blups)


def _heading(title: str, summary: Summary) -> Section:
    settings = {"Formula": summary.formula, **summary.settings}
    # A formula may be typed over several lines.
    lines = [Line(f"{name}:", " ".join(map(str.strip, code.splitlines()))) for name, code in settings.items()]
    return Section("", [Line(title), *lines])


def _criteria_table(summary: Summary) -> Table:
    values = (summary.aic, summary.bic, summary.llf, -2 * summary.llf)
    aic, bic, llf, deviance = (digits.rounded(value, 1) for value in values)
    if summary.method == "REML":
        cells = {"AIC (REML)": aic, "BIC (REML)": bic, "logLik": llf, "REML criterion": deviance.removesuffix(".0")}
    else:
        cells = {"AIC": aic, "BIC": bic, "logLik": llf, "deviance": deviance}
    return single_row(cells | {"df.resid": str(summary.df_resid)})


def _residuals_section(title: str, summary: Summary) -> Iterator[Section]:
    if summary.residual_quantiles is not None:
        cells = digits.zapped(summary.residual_quantiles)
        yield Section(title, [single_row(dict(zip(_QUANTILES, cells, strict=True)))])


def _sigma_line(summary: Summary, on_df: str = "") -> list[Line]:
    if summary.sigma is None:
        return []
    sigma = digits.number(float(f"{summary.sigma:.{digits.DIGITS}g}"), 7)
    return [Line(f"Residual standard error: {sigma}{' (known)' if summary.sigma_known else on_df}")]


def dropped_rows(count: int, missing_predictors: Mapping[str, int]) -> str:
    """How many rows were left out, and which predictors caused that, since users seldom expect gaps in those."""
    causes = "".join(f"; {name} is missing in {rows}" for name, rows in missing_predictors.items())
    return f"{count} row{'s' * (count > 1)} dropped{causes}"


def _counts_line(summary: Summary) -> Line:
    text = f"Number of obs: {summary.nobs}"
    if summary.dropped:
        text += f" ({dropped_rows(summary.dropped, summary.missing_predictors)})"
    if summary.ngroups:
        text += ", groups: " + "; ".join(f"{group}, {levels}" for group, levels in summary.ngroups.items())
    return Line(text)


def _coefficient_table(table: pd.DataFrame, with_df: bool, statistic: str = "t") -> list[Line | Table]:
    if table.empty:
        return [Line("None")]
    estimate, se, df, t, p = table[["estimate", "se", "df", "t", "p"]].to_numpy(dtype=float).T.tolist()
    cells = dict(zip(["Estimate", "Std. Error"], digits.estimates(estimate, se), strict=True))
    if with_df:
        # lmerTest gives the df the decimals of the estimates. Where that would make them all scientific, we do not.
        together = digits.estimates(estimate, se, df)
        if any("e" in cell for cell in together[-1]):
            cells["df"] = [digits.rounded(value, 2) for value in df]
        else:
            cells = dict(zip([*cells, "df"], together, strict=True))
    cells |= {f"{statistic} value": digits.statistics(t), f"Pr(>|{statistic}|)": digits.p_values(p)}
    marks = [digits.stars(value) for value in p]
    if not any(marks):
        return [labelled_table(["", *cells], table.index.tolist(), list(cells.values()))]
    rows = list(zip(map(str, table.index), *cells.values(), marks, strict=True))
    return [Table(["", *cells, ""], [rows], "l" + "r" * len(cells) + "m"), Line(digits.STARS_LEGEND)]


def _structure_table(table: pd.DataFrame) -> Table:
    """The entries of a square matrix share their decimals. In any other table each row has its own."""
    values = table.to_numpy(dtype=float)
    height, width = values.shape
    cells = digits.zapped(values.flat) if height == width > 1 else [c for row in values for c in digits.column(row)]
    columns = np.where(np.isnan(values), "", np.reshape(cells, values.shape)).T.tolist()
    return labelled_table(["", *map(str, table.columns)], table.index.tolist(), columns)


def _blups_section(group: str, blups: pd.DataFrame) -> Section:
    by_term = blups.to_numpy(dtype=float).T
    if len(blups) <= MAX_LEVELS:
        columns = [digits.zapped(values) for values in by_term]
        table = labelled_table([group, *map(str, blups.columns)], blups.index.tolist(), columns)
        return Section(f"BLUPs for {group}", [table])
    rows = [digits.zapped(quantiles(values)) for values in by_term]
    table = labelled_table(["", *_QUANTILES], blups.columns.tolist(), list(zip(*rows, strict=True)))
    return Section(f"BLUPs for {group} ({len(blups)} levels)", [table])
