"""Repeated measures: every subject has every cell, so the strata are contrasts among the cells.

The terms are fitted to the cell means of a few patterns of subjects, and the subjects themselves enter only through
their cross-products about those means.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from linmix.arrays import Floats, Ints, probe_stream
from linmix.design import Design
from linmix.design.columns import as_factor
from linmix.design.levels import cell_codes
from linmix.exceptions import InputError
from linmix.formula import Term
from linmix.inference.aov.fixed_part import FixedPart, Regression
from linmix.inference.aov.multivariate import Multivariate
from linmix.inference.aov.patterns import Patterns, linear_covariates
from linmix.inference.aov.sphericity import Sphericity, sphericity
from linmix.inference.aov.strata import WITHIN, analyse_stratum, strata_table
from linmix.inference.aov.subjects import CellMeans
from linmix.inference.aov.table import Analysis, TableColumns, corrected_p
from linmix.inference.fixed.testers import Tester
from linmix.inference.prediction.effect_size import TotalSD
from linmix.inference.prediction.grid_places import GridPlaces

MAX_CELLS = 2000  # of a subject; the time grows as their cube


class RepeatedMeasuresAnova:
    """The analysis of the subjects' cell means.

    Attributes
    ----------
    design
        Of a row for each subject in each cell.
    fixed
        Its patterns are the cells of each group of like subjects, or of a combination of them.
    """

    def __init__(self, design: Design, between: Term, cells: CellMeans, type: int | None) -> None:
        self.subjects, self.size = cells.means.shape
        if self.size > MAX_CELLS:
            raise InputError(
                f"Error() gives each subject {self.size:,} cells, and the limit is {MAX_CELLS:,}. Every column in it "
                "is a factor: leave out any covariate, or use linmix.fit."
            )
        self.cells = cells.factors
        # With equal replicates the sums of squares are those of the rows, as in R.
        self.replicates = cells.most if cells.fewest == cells.most else 1
        groups = _subject_patterns(design, between, cells.rows[:, 0])
        rows = cells.rows
        if cells.most > 1:
            design = design.subset(rows.ravel()).with_response(cells.means.ravel())
            rows = np.arange(design.nobs).reshape(rows.shape)
        self.design, self._rows, self.fixed = design, rows, FixedPart(design, groups.in_cells(rows), type)
        residuals, sizes = self.fixed.residuals[rows], groups.sizes[:, None]
        means = groups.matrix.T @ residuals / sizes
        # Times the roots of the groups' sizes: the orthonormal columns (groups, cells, p), and the residuals.
        self.Q = self.fixed.Q.reshape(len(sizes), self.size, -1) * np.sqrt(sizes)[..., None]
        self.residuals = means * np.sqrt(sizes)
        # (·, cells): a root of the cross-products, which themselves would lose small contrasts beside large ones.
        self.about_groups = np.asarray(np.linalg.qr(residuals - groups.matrix @ means, mode="r"))

    def _contrasts(self, errors: Sequence[Term]) -> Iterator[tuple[str, Floats]]:
        """Each stratum's name, and its orthonormal contrasts (cells, d)."""
        size = self.size
        left = np.eye(size)
        for term in errors:
            codes = cell_codes((self.cells[name] for name in term if name in self.cells), size)
            _, lengths, rotation = np.linalg.svd((codes == np.arange(codes.max() + 1)[:, None]) @ left)
            if d := np.count_nonzero(lengths > 1e-9):
                yield ":".join(term), left @ rotation[:d].T
            if not (left := left @ rotation[d:].T).size:
                return
        yield WITHIN, left

    def analysis(self, errors: Sequence[Term]) -> Analysis:
        strata, figures = [], {}
        scale = self.replicates
        for name, contrasts in self._contrasts(errors):
            d = contrasts.shape[1]
            projected, residuals = contrasts.T @ self.Q, self.residuals @ contrasts
            Q = projected.reshape(residuals.size, -1)
            regression = Regression(self.fixed, Q.T @ Q, residuals.ravel() @ Q)
            residuals = np.vstack([residuals - projected @ regression.correction, self.about_groups @ contrasts])
            products = residuals.T @ residuals
            stratum = analyse_stratum(name, regression, residuals, self.subjects * d)
            terms = {term: (sum_sq * scale, df) for term, (sum_sq, df) in stratum.terms.items()}
            strata.append(stratum._replace(terms=terms, error_sum_sq=scale * stratum.error_sum_sq))
            figures[name] = (
                sphericity(products, stratum.error_df // d) if _is_multivariate(regression, projected) else Sphericity()
            )
        analysis = strata_table(strata, self.fixed.title)
        if not self.cells:
            return analysis
        columns = analysis.columns
        w, p, gg, hf = np.array([figures[name] for name in columns["stratum"]]).reshape(-1, 4).T
        columns = columns | {"mauchly_w": w, "mauchly_p": p, "epsilon_gg": gg, "p_gg": corrected_p(columns, gg)}
        columns |= {"epsilon_hf": hf, "p_hf": corrected_p(columns, np.minimum(hf, 1))}
        return replace(analysis, columns=columns, notes=(*self._notes(columns), *analysis.notes))

    def _notes(self, columns: TableColumns) -> Iterator[str]:
        names, F, gg, w = (columns[name] for name in ("stratum", "F", "epsilon_gg", "mauchly_w"))
        if (is_corrected := ~np.isnan(F) & (gg < 1)).any():
            yield "The stars follow p_gg, which allows for a lack of sphericity by Greenhouse and Geisser's ε."
        if strata := dict.fromkeys(names[is_corrected & np.isnan(w)]):
            yield (
                f"There is no Mauchly's test in {' or '.join(strata)}: the covariance of the contrasts is singular, as "
                "when there are more of them than error df."
            )
        if strata := dict.fromkeys(names[~np.isnan(F) & np.isnan(gg)]):
            yield (
                f"The tests in {' and '.join(strata)} assume sphericity. A correction needs a stratum for each effect, "
                f"as in Error(subject / ({' * '.join(self.cells)})), and terms that use all its contrasts."
            )

    def tests(self) -> tuple[Tester, TotalSD]:
        """The tests of the multivariate linear model, in which the cells have any covariance."""
        Q, residuals = self.Q, self.residuals
        # Each column of X is a function of the subject times one of the cell. A random sum over cells leaves the first.
        between, lengths, _ = np.linalg.svd(probe_stream().standard_normal(Q.shape[1]) @ Q, full_matrices=False)
        between = between[:, lengths > 1e-9 * lengths.max(initial=0)]
        residuals = np.vstack([residuals - between @ (between.T @ residuals), self.about_groups])
        loadings = (between.T @ Q.reshape(len(Q), -1)).reshape(-1, *Q.shape[1:])
        method = Multivariate(loadings, residuals, self.subjects - len(loadings))
        return Tester(self.fixed.fit.batch, method), partial(self._total_sd, method)

    def _total_sd(self, method: Multivariate, places: GridPlaces) -> tuple[Floats, Floats]:
        cells = np.empty(self.design.nobs, dtype=np.intp)
        cells[self._rows] = np.arange(self.size)
        return method.total_sd(places.of_contrasts(places.shares(self.design, self.cells, cells).toarray()))


def _subject_patterns(design: Design, between: Term, rows: Ints) -> Patterns:
    """The patterns of the subjects, from one of the `rows` of each and the columns that are `between` them."""
    spec, values, columns = design.spec, design.stored.encoded.values, design.model_frame.columns
    linear = [name for name in linear_covariates(spec) if set(spec.variables[name].columns) <= set(between)]
    others = {column for name, variable in spec.variables.items() if name not in linear for column in variable.columns}

    def codes(names: Iterable[str]) -> Ints:
        return cell_codes((as_factor(columns[name][rows]).codes for name in names), len(rows))

    covariates = {name: values[name][:, rows] for name in linear}
    spanning = Patterns.spanning(codes(name for name in between if name in others), covariates) if linear else None
    return spanning or Patterns.of(codes(between))


def _is_multivariate(regression: Regression, projected: Floats) -> bool:
    """Whether every term of a stratum tests the same of each of its d contrasts, as the corrections assume.

    What such a term spans is closed under any mixing of the contrasts. `projected` (groups, d, p) is Q in the stratum.
    """
    groups, d, p = projected.shape
    mixed = np.linalg.qr(probe_stream().standard_normal((d, d))).Q @ projected
    overlap = (
        regression.basis.T @ (projected.reshape(groups * d, p).T @ mixed.reshape(groups * d, p)) @ regression.basis
    )
    squares = ((np.square(rows @ overlap @ rows.T).sum(), len(rows)) for rows in regression.hypotheses.values())
    return all(math.isclose(kept, df, rel_tol=1e-5) for kept, df in squares)
