"""Repeated measures: every subject has every cell, so the strata are contrasts among the cells.

Subjects that agree on all the predictors share their rows of X. The terms are therefore fitted to the cell means of
each such group, and the subjects enter only through their cross-products about those means.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from linmix.arrays import Floats, probe_stream
from linmix.design import Design, ModelSpec
from linmix.design.columns import as_factor
from linmix.design.design import InMemoryData
from linmix.design.levels import cell_codes
from linmix.design.model_frame import ModelFrame
from linmix.design.variables import evaluate
from linmix.formula import Term
from linmix.inference.aov.fixed_part import FixedPart, Regression
from linmix.inference.aov.indicators import indicator_matrix
from linmix.inference.aov.multivariate import Multivariate
from linmix.inference.aov.sphericity import Sphericity, sphericity
from linmix.inference.aov.strata import WITHIN, analyse_stratum, strata_table
from linmix.inference.aov.subjects import CellMeans
from linmix.inference.aov.table import Analysis, corrected_p
from linmix.inference.fixed.testers import Tester
from linmix.inference.prediction.effect_size import TotalSD


class RepeatedMeasuresAnova:
    """The analysis of the subjects' cell means.

    Attributes
    ----------
    design
        Of a row for each subject in each cell.
    fixed
        Fitted to a row for each group of like subjects in each cell, which is weighted by the group's size.
    """

    def __init__(self, design: Design, between: Term, cells: CellMeans, type: int | None) -> None:
        self.design = design if cells.most == 1 else design.subset(cells.rows.ravel())
        self.subjects, size = cells.means.shape
        self.cells, columns = cells.factors, design.model_frame.columns
        # With equal replicates the sums of squares are those of the rows, as in R.
        self.replicates = cells.most if cells.fewest == cells.most else 1
        groups = cell_codes((as_factor(columns[name][cells.rows[:, 0]]).codes for name in between), self.subjects)
        sizes = np.bincount(groups).astype(np.float64)
        examples = np.empty(len(sizes), dtype=np.intp)
        examples[groups] = np.arange(self.subjects)
        deviations = cells.means - cells.means[examples[groups]]  # a large level would cost the sums their digits
        shifts = indicator_matrix(groups).T @ deviations / sizes[:, None]
        deviations -= shifts[groups]
        # (·, cells): a root of the cross-products, which themselves would lose small contrasts beside large ones.
        self.about_groups = np.asarray(np.linalg.qr(deviations, mode="r"))
        table = replace(design.model_frame.take(cells.rows[examples].ravel()), weights=np.repeat(sizes, size))
        self.fixed = FixedPart(_design_of(self.design.spec, table, (cells.means[examples] + shifts).ravel()), type)

    def _columns(self) -> Floats:
        """(groups, cells, p + 1): `FixedPart.columns`."""
        return self.fixed.columns().reshape(-1, self.about_groups.shape[1], self.fixed.fit.p + 1)

    def _contrasts(self, errors: Sequence[Term]) -> Iterator[tuple[str, Floats]]:
        """Each stratum's name, and its orthonormal contrasts (cells, d)."""
        size = self.about_groups.shape[1]
        left = np.eye(size)
        for term in errors:
            codes = cell_codes((self.cells[name] for name in term if name in self.cells), size)
            _, lengths, rotation = np.linalg.svd(indicator_matrix(codes).T @ left)
            if d := np.count_nonzero(lengths > 1e-9):
                yield ":".join(term), left @ rotation[:d].T
            if not (left := left @ rotation[d:].T).size:
                return
        yield WITHIN, left

    def analysis(self, errors: Sequence[Term]) -> Analysis:
        columns, strata, figures = self._columns(), [], {}
        scale = self.replicates
        for name, contrasts in self._contrasts(errors):
            d = contrasts.shape[1]
            regression = Regression(self.fixed, (contrasts.T @ columns).reshape(-1, columns.shape[2]))
            residuals = np.vstack([regression.residuals.reshape(-1, d), self.about_groups @ contrasts])
            products = residuals.T @ residuals
            stratum = analyse_stratum(name, regression, self.subjects * d)
            terms = {term: (sum_sq * scale, df) for term, (sum_sq, df) in stratum.terms.items()}
            strata.append(stratum._replace(terms=terms, error_sum_sq=scale * products.trace() * bool(stratum.error_df)))
            figures[name] = (
                sphericity(products, stratum.error_df // d) if _is_multivariate(regression, d) else Sphericity()
            )
        analysis = strata_table(strata, self.fixed.title)
        table = analysis.table
        if self.cells:
            own = pd.DataFrame([figures[name] for name in table["stratum"]], table.index, Sphericity._fields, float)
            table = table.assign(
                **own.drop(columns="epsilon_hf"),
                p_gg=corrected_p(table, own["epsilon_gg"]),
                epsilon_hf=own["epsilon_hf"],
                p_hf=corrected_p(table, own["epsilon_hf"].clip(upper=1)),
            )
        return replace(analysis, table=table, notes=(*self._notes(table), *analysis.notes))

    def _notes(self, table: pd.DataFrame) -> Iterator[str]:
        if not self.cells:
            return
        tested = table[table["F"].notna()]
        if (tested["epsilon_gg"] < 1).any():
            yield "The stars follow p_gg, which allows for a lack of sphericity by Greenhouse and Geisser's ε."
        if strata := tested["stratum"][(tested["epsilon_gg"] < 1) & tested["mauchly_w"].isna()].unique().tolist():
            yield (
                f"There is no Mauchly's test in {' or '.join(strata)}: the covariance of the contrasts is singular, as "
                "when there are more of them than error df."
            )
        if strata := tested["stratum"][tested["epsilon_gg"].isna()].unique().tolist():
            yield (
                f"The tests in {' and '.join(strata)} pool the errors of several effects, and assume sphericity. For a "
                f"correction, cross the factors in Error(), as in Error(subject / ({' * '.join(self.cells)}))."
            )

    def tests(self) -> tuple[Tester, TotalSD]:
        """The tests of the multivariate linear model, in which the cells have any covariance."""
        columns = self._columns()
        Q, residuals = columns[..., :-1], columns[..., -1]
        # Each column of X is a function of the subject times one of the cell. A random sum over cells leaves the first.
        between, lengths, _ = np.linalg.svd(probe_stream().standard_normal(Q.shape[1]) @ Q, full_matrices=False)
        between = between[:, lengths > 1e-9 * lengths.max(initial=0)]
        residuals = np.vstack([residuals - between @ (between.T @ residuals), self.about_groups])
        loadings = (between.T @ Q.reshape(len(Q), -1)).reshape(-1, *Q.shape[1:])
        method = Multivariate(loadings, residuals, self.subjects - len(loadings))
        return Tester(self.fixed.fit.batch, method), method.total_sd


def _design_of(spec: ModelSpec, table: ModelFrame, response: Floats) -> Design:
    """Some rows with another response, under the levels and transforms that all the rows gave."""
    encoded = replace(spec.encode(evaluate(replace(spec.bound_formula, response=None), table)), response=response)
    return Design(spec, len(table), 0, 0, InMemoryData(table, encoded, spec.bound_formula, None, True))


def _is_multivariate(regression: Regression, d: int) -> bool:
    """Whether every term of a stratum tests the same of each of its `d` contrasts, as the corrections assume."""
    for rows in regression.hypotheses.values() if d > 1 else ():
        vectors = regression.vectors(rows).reshape(len(regression.projected) // d, d, len(rows))
        # Such a space is closed under any mixing of the contrasts.
        mixing = np.linalg.qr(probe_stream().standard_normal((d, d))).Q
        if not np.isclose(np.square(np.tensordot(vectors, mixing @ vectors, ((0, 1), (0, 1)))).sum(), len(rows)):
            return False
    return True
