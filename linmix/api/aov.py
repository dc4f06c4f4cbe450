"""`aov`: the classical analysis of variance."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from linmix.api.model import callers_names
from linmix.arguments import anova_type
from linmix.design import build
from linmix.design.bound_formula import bind_formula
from linmix.design.frames import InputFrame, check_at_hand
from linmix.exceptions import InputError
from linmix.formula.error_strata import split_errors
from linmix.inference.aov import analyse
from linmix.report.summary import dropped_rows
from linmix.results.anova import AnovaResults


def aov(
    formula: str, data: Any, *, type: int | str | None = None, context: Mapping[str, Any] | None = None
) -> AnovaResults:
    """A classical analysis of variance: of repeated measures, split plots, or variance components.

    Parameters
    ----------
    formula : str
        Fixed terms, with either R's ``Error()`` or random intercepts. ``Error(id / (a * b))`` says that each `id` was
        measured in every combination of `a` and `b`. A column that ``Error()`` names is a factor everywhere.
    data : frame
        In long form: pandas, polars or Arrow, or a dict of columns. Rows with missing values are dropped.
    type : {1, 2, 3, "I", "II", "III"}, optional
        The sums of squares, as in `Results.anova` for least squares. The default is type II. afex and SPSS use type
        III, and R's `aov` type I. Under type I the fixed terms come first, and then the random ones as they were typed.
    context : dict, optional
        As in `fit`.

    Returns
    -------
    AnovaResults
        It prints as one table. Its `table` has a row for each term, with `stratum`, `sum_sq`, `mean_sq`, `num_df`,
        `error_sum_sq`, `den_df`, `F`, `p`, `partial_eta_sq` and `generalized_eta_sq`. Repeated measures add
        `mauchly_w`, `mauchly_p`, `epsilon_gg`, `p_gg`, `epsilon_hf` and `p_hf`. Random terms add their own rows, and
        `error`, the combination of mean squares under each F; they also give `expected_mean_squares` and `varcorr`.

    Raises
    ------
    InputError
        If a subject lacks a cell, or for any formula or data that `fit` would refuse.

    References
    ----------
    Greenhouse and Geisser (1959), Psychometrika 24, 95–112.
    Huynh and Feldt (1976), Journal of Educational Statistics 1, 69–82.
    Olejnik and Algina (2003), Psychological Methods 8, 434–447, for the generalised η².
    Henderson (1953), Biometrics 9, 226–252.

    Examples
    --------
    >>> import linmix
    >>> res = linmix.aov("distance ~ Sex * age + Error(Subject / age)", linmix.datasets.load("Orthodont"), type=3)
    >>> res.table["F"].round(2).to_dict()
    {'Sex': 9.29, 'age': 35.35, 'Sex:age': 2.36}
    """
    type = anova_type(type)
    check_at_hand(data, "aov")
    names, parts = callers_names(context), split_errors(formula)
    design = build(parts.fixed, data, context=names, extra=parts.columns)
    if parts.errors and design.spec.random:
        raise InputError(f"A formula has either Error() or terms such as {design.spec.random[0].text}, not both.")
    if not (y := design.response - (0 if design.offset is None else design.offset)).min() < y.max():
        raise InputError(f"There is no variance to analyse: {design.spec.response} is constant.")
    if parts.errors:
        frame = InputFrame(data)
        analysis, model = analyse.of_strata(design, parts, type, lambda text: bind_formula(text, frame, names))
    else:
        analysis, model = (analyse.of_random_terms if design.spec.random else analyse.of_fixed_terms)(design, type)
    dropped = f" ({dropped_rows(design.n_dropped, design.missing_predictors)})" * bool(design.n_dropped)
    analysis = replace(analysis, notes=(*analysis.notes, *model.design.notes))
    return AnovaResults(formula, analysis, f"Number of obs: {design.nobs}{dropped}", model)
