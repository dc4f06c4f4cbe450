"""`AnovaResults`, which `aov` returns."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from linmix.arguments import check_choice
from linmix.exceptions import NoSuchAttributeError
from linmix.fitting.fit import Fit
from linmix.inference.aov.analyse import MeansModel
from linmix.inference.aov.table import Analysis
from linmix.inference.prediction.back_transforms import back_transform
from linmix.inference.prediction.effect_size import TotalSD
from linmix.inference.prediction.estimable import NullSpace
from linmix.inference.prediction.linear_functions import Coefficients
from linmix.pickling import PicklesWithVersion
from linmix.report.document import Line, Section
from linmix.report.render import Report
from linmix.report.result_table import ResultTable, table_parts
from linmix.results.marginal_means import marginal_means, reference_grid
from linmix.results.means import Means, Names

_LEFT_OUT = ["mean_sq", "error_sum_sq", "mauchly_w", "epsilon_hf", "p_hf"]  # in print, to fit the page
_TITLES = {"partial_eta_sq": "pes", "generalized_eta_sq": "ges", "epsilon_gg": "eps_gg"}


class AnovaResults(Report, PicklesWithVersion):
    """An analysis of variance, as `linmix.aov` returns it: print it, or call `as_text`, `as_html` or `as_latex`."""

    def __init__(self, formula: str, analysis: Analysis, counts: str, model: MeansModel) -> None:
        self._formula, self._analysis, self._counts, self._model = formula, analysis, counts, model

    @property
    def formula(self) -> str:
        """As it was typed."""
        return self._formula

    @property
    def notes(self) -> list[str]:
        """The sentences under the table."""
        return list(self._analysis.notes)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each term. `linmix.aov` lists the columns."""
        return ResultTable.of(self._analysis.table.copy(), self.notes)

    @property
    def expected_mean_squares(self) -> pd.DataFrame:
        """For each row of the table, the multiple of each variance in the expectation of its mean square."""
        note = "The mean square of a fixed term also holds a quadratic form in the fixed effects."
        expected = self._of_random_terms("expected_mean_squares", self._analysis.expected_mean_squares)
        return ResultTable.of(expected, [note] * (len(expected) > len(expected.columns)))

    @property
    def varcorr(self) -> pd.DataFrame:
        """The variances at which the mean squares equal their expectations, in the columns of a fit's `varcorr`."""
        return ResultTable.of(self._of_random_terms("varcorr", self._analysis.varcorr))

    def _of_random_terms(self, name: str, table: pd.DataFrame | None) -> pd.DataFrame:
        if table is None:
            raise NoSuchAttributeError(f"{name} needs random terms such as (1 | group), and {self.formula!r} has none.")
        return table.copy()

    def emmeans(
        self,
        names: Names = None,
        by: Names = None,
        at: Mapping[str, Any] | None = None,
        weights: str = "equal",
        *,
        alpha: float = 0.05,
        type: str = "link",
    ) -> Means:
        """Estimated marginal means, with their contrasts and plot, as for a fit.

        With repeated measures each mean and contrast has its own error, from the subjects' own values of it, and so
        does not assume sphericity. In other designs the means are those of the matching mixed model, fitted by REML.

        Parameters
        ----------
        names, by, at, weights, alpha, type
            As in `Results.emmeans`.

        Returns
        -------
        Means

        Examples
        --------
        >>> import linmix
        >>> res = linmix.aov("distance ~ Sex * age + Error(Subject / age)", linmix.datasets.load("Orthodont"))
        >>> res.emmeans("age").contrast("control").table["se"].round(3).to_dict()
        {'age10 - age8': 0.4, 'age12 - age8': 0.394, 'age14 - age8': 0.437}
        """
        check_choice("type", type, ("link", "response"))
        design, (null_space, coefficients, total_sd) = self._model.design, self._means_model
        grid, back = reference_grid(design, names, by, at, weights), back_transform(design.spec, type)
        return marginal_means(grid, None, null_space, coefficients, back, total_sd, alpha)

    @cached_property
    def _means_model(self) -> tuple[NullSpace, Coefficients, TotalSD]:
        tester, total_sd = self._model.tests()
        return NullSpace(Fit(tester.fits)), Coefficients.of(tester), total_sd

    def _sections(self) -> list[Section]:
        table = self._analysis.table
        heading = [Line("Analysis of variance"), Line("Formula:", " ".join(self.formula.split())), Line(self._counts)]
        if self._analysis.varcorr is None:
            shown = table.drop(columns=_LEFT_OUT, errors="ignore")
            if "p_gg" in shown and shown["p_gg"].isna().all():  # the stars then belong beside p
                shown = shown.drop(columns=["mauchly_p", "epsilon_gg", "p_gg"])
            parts = table_parts(shown, table["stratum"].tolist(), _TITLES)
            parts.append(Line("pes and ges are the partial and the generalised η²."))
        else:
            varcorr = self._analysis.varcorr.set_index("group")
            shown = table[["num_df", "sum_sq", "mean_sq", "error", "den_df", "F", "p"]]
            parts = table_parts(shown.assign(variance=varcorr["vcov"], sd=varcorr["sdcor"]))
        sections = [Section("", heading), Section("", parts)]
        return sections + [Section("Notes", [Line(f"- {note}") for note in self.notes])] * bool(self.notes)
