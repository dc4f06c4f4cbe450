"""The hypotheses of type I, II and III tests: subspaces of X's span, which no coding of the factors changes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from linmix.arguments import anova_type
from linmix.arrays import Columns, Floats, Rows, Totals
from linmix.design import FixedTerm, ModelSpec
from linmix.fitting.fit import Fit

_BLOCK = 64  # columns of Q that are formed at once


def _coordinates(pairs: Iterable[tuple[Rows, Columns]], fixed: Floats) -> Totals:
    """XᵀWQ, for chunks of rows that are each paired with their X under some coding."""
    total = Totals()
    for rows, other in pairs:
        blocks = (rows.X @ fixed[:, i : i + _BLOCK] for i in range(0, max(fixed.shape[1], 1), _BLOCK))
        total += Totals((np.hstack([other.project(rows.weigh(Q.T).T) for Q in blocks]),))
    return total


def _added_span(spanned: Floats, vectors: Floats) -> Floats:
    """Orthonormal rows for what `vectors` add to the orthonormal rows `spanned`. A length below one is rounding."""
    for _ in range(2):
        vectors = vectors - vectors @ spanned.T @ spanned
    if not vectors.size:
        return vectors[:0]
    _, lengths, rows = np.linalg.svd(vectors, full_matrices=False)
    return rows[lengths > 1]


def _is_matrix(spec: ModelSpec, name: str) -> bool:
    """Whether R holds a numeric variable as a matrix, which lmerTest's type II does not take for a covariate."""
    calls = (node.value for node in spec.bound_formula.variables[name].node.walk() if node.kind == "call")
    return spec.variables[name].suffixes != ("",) or "scale" in calls


class TermSpaces:
    """The span of each fixed term's indicator columns, in the coordinates of the orthonormal Q."""

    def __init__(self, fit: Fit) -> None:
        self._fit, design, basis = fit, fit.design, fit.problem.span
        spec = design.spec.recoded
        (columns,) = design.fold_pair(spec, partial(_coordinates, fixed=basis.fixed)).arrays
        self.terms, self._p = spec.terms, len(basis.kept)
        self.columns = columns
        # The same bounds as decide which columns of X are collinear.
        norms, ones = np.linalg.norm(columns, axis=1), basis.ones
        centred = columns if ones is None else columns - np.outer(columns @ ones, ones) / (ones @ ones)
        spread = np.linalg.norm(centred, axis=1)
        floors = np.where(spread > 1e-13 * norms, np.clip(1e-5 * spread, 1e-14 * norms, 1e-7 * norms), 1e-7 * norms)
        self._floors = np.where(norms > 0, floors, 1)
        self._scaled = columns / self._floors[:, None]

    def in_coordinates(self, columns: Floats, more: Sequence[FixedTerm] = ()) -> TermSpaces:
        """The same terms with other coordinates for their `columns`, as when they are projected on an error stratum.

        Any further rows of `columns` are the indicators of `more` terms.
        """
        spaces = copy(self)
        spaces.terms, spaces.columns, spaces._p = (*self.terms, *more), columns, columns.shape[1]
        spaces._floors = np.r_[self._floors, 1e-5 * np.linalg.norm(columns[len(self.columns) :], axis=1)]
        spaces._scaled = columns / spaces._floors[:, None]
        return spaces

    def _span(self, terms: Iterable[FixedTerm]) -> Floats:
        spanned = np.empty((0, self._p))
        for term in terms:
            spanned = np.vstack([spanned, _added_span(spanned, self._scaled[term.columns])])
        return spanned

    @cached_property
    def _metric(self) -> Floats | None:
        """QᵀQ, where terms are adjusted for each other without the weights, as in lmerTest and mmrm but not lm."""
        fit = self._fit
        if fit.problem.weights_name is None or not (fit.spec.random or fit.problem.residual):
            return None
        fixed = fit.problem.span.fixed
        sums = fit.design.fold(lambda chunks: _coordinates(((replace(r, weights=None), r.X) for r in chunks), fixed))
        return fixed.T @ sums.arrays[0]

    def _adjusted_for(self, term: FixedTerm, others: Iterable[FixedTerm]) -> Floats:
        """Orthonormal rows for what a term adds to some `others`."""
        spanned = self._span(others)
        own = _added_span(spanned, self._scaled[term.columns])
        if self._metric is None or not len(own):
            return own
        dual = spanned @ self._metric
        own = own - np.linalg.solve(dual @ spanned.T, dual @ own.T).T @ spanned
        return np.linalg.qr(self._metric @ own.T).Q.T

    def hypotheses(self, type: int | str | None) -> tuple[dict[str, Floats], str]:
        """Per term but the intercept, (df, p): orthonormal rows L of the hypothesis Lγ = 0, which may be none.

        With them comes a title: the type, and any covariates at whose zero some term is tested. R's type II is car's
        for least squares, and otherwise lmerTest's, which depends on the covariates' origins. Without a `type` it is
        car's for every model.
        """
        type = anova_type(type)
        spec = self._fit.spec
        at_zero = {name for term in spec.terms for name in term.numeric}
        if type != 3:
            is_lmertest = type == 2 and not self._fit.problem.least_squares
            at_zero = {name for name in at_zero if is_lmertest and not _is_matrix(spec, name)}
        named = dict.fromkeys(
            name
            for term, other in product(spec.terms, repeat=2)
            if term.variables and set(term.variables) < set(other.variables)
            for name in other.numeric
            if name in at_zero and name not in term.variables
        )
        title = f"Type {'I' * (type or 2)}" + (f" at {' = '.join(named)} = 0" if named else "")
        test = (self._type_1, partial(self._type_2, covariates=at_zero), lambda t: self.type_3(t, self.containing(t)))[
            (type or 2) - 1
        ]
        return {term.name: test(term) for term in self.terms if term.variables}, title

    def _type_1(self, term: FixedTerm) -> Floats:
        """The term after those that come before it."""
        return self._adjusted_for(term, self.terms[: self.terms.index(term)])

    def _type_2(self, term: FixedTerm, covariates: Set[str]) -> Floats:
        """The term after all those that do not contain it. As in SAS, those that do have the same `covariates`."""
        others = (
            other
            for other in self.terms
            if not set(term.variables) <= set(other.variables)
            or not covariates.isdisjoint(set(other.variables) - set(term.variables))
        )
        return self._adjusted_for(term, others)

    def containing(self, term: FixedTerm) -> list[FixedTerm]:
        """The terms that have this one's variables and further factors."""
        return [
            other
            for other in self.terms
            if set(term.variables) < set(other.variables) and set(term.numeric) == set(other.numeric)
        ]

    def type_3(self, term: FixedTerm, containing: Sequence[FixedTerm]) -> Floats:
        """The term after all others, where those that contain it give only their interaction contrasts.

        This is SAS's type III, which is defined with empty cells too, and otherwise the test under sum coding.
        """
        spanned = self._span(other for other in self.terms if other is not term and other not in containing)
        own = _added_span(spanned, self._scaled[term.columns])
        if not containing or not len(own):
            return own
        cells = np.vstack([self.columns[other.columns] for other in containing])
        further = _added_span(
            np.vstack([spanned, own]), np.vstack([self._scaled[other.columns] for other in containing])
        )
        contrasts = np.linalg.qr(cells @ further.T)[0].T @ cells
        # The hypothesis lies among `own` and `further`, at right angles to the contrasts.
        space = np.vstack([own, further])
        return np.linalg.qr(space @ contrasts.T, mode="complete")[0][:, len(further) :].T @ space
