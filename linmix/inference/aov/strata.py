"""Error strata: each term is fitted and tested within the parts into which `Error()` divides the rows' space."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.exceptions import some
from linmix.inference.aov.fixed_part import FixedPart, Regression
from linmix.inference.aov.indicators import IndicatorSpan
from linmix.inference.aov.table import Analysis, SourceOfVariation, TableColumns, f_columns

WITHIN = "Within"  # R's name for the last stratum


class Stratum(NamedTuple):
    """The analysis of one stratum."""

    name: str
    terms: dict[str, tuple[float, int]]  # the sum of squares and df of each term
    error_sum_sq: float
    error_df: int


def analyse_stratum(name: str, regression: Regression, residuals: Floats, size: int) -> Stratum:
    """`size` is the dimension of the stratum."""
    terms = {term: (regression.sum_of_squares(rows), len(rows)) for term, rows in regression.hypotheses.items()}
    df = size - regression.rank
    return Stratum(name, terms, float(np.vdot(residuals, residuals)) if df else 0.0, df)


def projected_strata(fixed: FixedPart, errors: Mapping[str, Ints]) -> Iterator[Stratum]:
    """The strata of any design: what each error term adds to the earlier ones, and then the rest."""
    factors, p = list(errors.values()), len(fixed.gamma)
    spans = [IndicatorSpan(factors[:count]) for count in range(len(factors) + 1)]
    grams = [sum((each.T @ each for each in fixed.coordinates(span)), np.zeros((p, p))) for span in spans] + [np.eye(p)]
    ranks = [*(span.rank for span in spans), len(fixed.residuals)]
    projections: list[Callable[[Floats], Floats]] = [*(span.project for span in spans), np.asarray]
    for i, name in enumerate([*errors, WITHIN]):
        if size := ranks[i + 1] - ranks[i]:
            project = partial(_difference, projections[i + 1], projections[i])
            yield analyse_stratum(name, *fixed.regress(grams[i + 1] - grams[i], project), size)


def _difference(outer: Callable[[Floats], Floats], inner: Callable[[Floats], Floats], values: Floats) -> Floats:
    return outer(values - inner(values))


def strata_table(strata: Iterable[Stratum], title: str) -> Analysis:
    """A row for each term in each stratum where it has df. Its row in the last of them has the term's plain name."""
    strata = list(strata)
    homes = dict.fromkeys(strata[-1].terms, strata[-1].name)
    homes |= {term: stratum.name for stratum in strata for term, (_, df) in stratum.terms.items() if df}
    sources, split = {}, dict[str, None]()
    for name, terms, error_sum_sq, error_df in strata:
        for term, (sum_sq, df) in terms.items():
            if homes[term] == name:
                sources[term] = SourceOfVariation(name, sum_sq, df, error_sum_sq, error_df)
            elif df:
                sources[f"{term} ({name})"] = SourceOfVariation(name, sum_sq, df, error_sum_sq, error_df)
                split[term] = None
    columns = f_columns(sources, sum(stratum.error_sum_sq for stratum in strata))
    notes = list(untested(list(sources), columns))
    if not sources:
        notes.append(
            "There are no terms to test. To test the groups themselves, write (1 | group) in place of Error()."
        )
    if " at " in title and (columns["num_df"] == 0).any():
        notes.append(
            "No one stratum can test a term where a covariate is zero. Centre the covariate, or leave out type=."
        )
    if split:
        notes.append(
            f"Several strata hold information on {some(list(split))}, and each has a test of its own. The row with "
            "the plain name is that of the last stratum. A mixed model combines them."
        )
    errors = tuple(stratum.name for stratum in strata if stratum.error_df)
    return Analysis(tuple(sources), columns, title, tuple(notes), errors)


def untested(rows: Sequence[str], columns: TableColumns) -> Iterator[str]:
    """The notes that say why some of the table's first `rows` have no F."""
    tests = list(zip(rows, columns["num_df"], columns["F"], strict=False))
    if empty := [name for name, df, _ in tests if not df]:
        yield f"There is no test of {some(empty)}, to which the other terms leave no df."
    if lacking := [name for name, df, F in tests if df and np.isnan(F)]:
        yield f"There is no test of {some(lacking)}, whose error has no df or no positive mean square."
