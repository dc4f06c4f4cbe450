"""What each row of an ANOVA table tests: a subspace of X's span, which no coding of the factors changes."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from linmix.arrays import Columns, Floats, Rows, Totals
from linmix.design import FixedTerm
from linmix.fitting.fit import Fit

_BLOCK = 64  # columns of Q that are formed at once


def _coordinates(pairs: Iterable[tuple[Rows, Columns]], fixed: Floats) -> Totals:
    total = Totals()
    for rows, other in pairs:
        blocks = (rows.X @ fixed[:, i : i + _BLOCK] for i in range(0, max(fixed.shape[1], 1), _BLOCK))
        total += Totals((np.hstack([other.project(rows.weigh(Q.T).T) for Q in blocks]),))
    return total


def _unweighted(chunks: Iterable[Rows], fixed: Floats) -> Totals:
    """XᵀQ without the weights."""
    return _coordinates(((replace(rows, weights=None), rows.X) for rows in chunks), fixed)


def _beyond(known: Floats, vectors: Floats) -> Floats:
    """Orthonormal rows for what `vectors` add to the orthonormal rows `known`. A length below one is rounding."""
    for _ in range(2):
        vectors = vectors - vectors @ known.T @ known
    if not vectors.size:
        return vectors[:0]
    _, lengths, rows = np.linalg.svd(vectors, full_matrices=False)
    return rows[lengths > 1]


class TermSpaces:
    """The span of each fixed term's indicator columns, in the coordinates of the orthonormal Q."""

    def __init__(self, fit: Fit) -> None:
        self._fit, design, basis = fit, fit.design, fit.basis
        spec = design.spec.recoded
        (columns,) = design.fold_pair(spec, partial(_coordinates, fixed=basis.fixed)).arrays
        self._terms, self._p = spec.terms, len(basis.kept)
        self._columns = columns
        # The same bounds as decide which columns of X are collinear.
        norms, ones = np.linalg.norm(columns, axis=1), basis.ones
        centred = columns if ones is None else columns - np.outer(columns @ ones, ones) / (ones @ ones)
        spread = np.linalg.norm(centred, axis=1)
        floors = np.where(spread > 1e-13 * norms, np.clip(1e-5 * spread, 1e-14 * norms, 1e-7 * norms), 1e-7 * norms)
        self._scaled = columns / np.where(norms > 0, floors, 1)[:, None]

    def _span(self, terms: Iterable[FixedTerm]) -> Floats:
        known = np.empty((0, self._p))
        for term in terms:
            known = np.vstack([known, _beyond(known, self._scaled[term.columns])])
        return known

    @cached_property
    def _metric(self) -> Floats | None:
        """QᵀQ, where terms are adjusted for each other without the weights, as in lmerTest and mmrm but not lm."""
        fit = self._fit
        if fit.problem.weights_name is None or not (fit.spec.random or fit.problem.residual):
            return None
        return fit.basis.fixed.T @ fit.design.fold(partial(_unweighted, fixed=fit.basis.fixed)).arrays[0]

    def _after(self, term: FixedTerm, others: Iterable[FixedTerm]) -> Floats:
        known = self._span(others)
        own = _beyond(known, self._scaled[term.columns])
        if self._metric is None or not len(own):
            return own
        leaning = known @ self._metric
        own = own - np.linalg.solve(leaning @ known.T, leaning @ own.T).T @ known
        return np.linalg.qr(self._metric @ own.T).Q.T

    def hypotheses(self, type: int, covariates: Set[str]) -> dict[str, Floats]:
        """Per term but the intercept, (df, p): orthonormal rows L of the hypothesis Lγ = 0. There may be none.

        In type II a term contains another only if they have the same `covariates`, as in SAS.
        """
        hierarchical = partial(self._hierarchical, covariates=covariates)
        test = self._sequential if type == 1 else hierarchical if type == 2 else self._marginal
        return {term.name: test(term) for term in self._terms if term.variables}

    def _sequential(self, term: FixedTerm) -> Floats:
        return self._after(term, self._terms[: self._terms.index(term)])

    def _hierarchical(self, term: FixedTerm, covariates: Set[str]) -> Floats:
        others = (
            other
            for other in self._terms
            if not set(term.variables) <= set(other.variables)
            or not covariates.isdisjoint(set(other.variables) - set(term.variables))
        )
        return self._after(term, others)

    def _marginal(self, term: FixedTerm) -> Floats:
        """The term after all others, where those that contain it give only their interaction contrasts.

        This is SAS's type III, which is defined with empty cells too, and otherwise the test under sum coding.
        """
        containing = [
            other
            for other in self._terms
            if set(term.variables) < set(other.variables) and set(term.numeric) == set(other.numeric)
        ]
        known = self._span(other for other in self._terms if other is not term and other not in containing)
        own = _beyond(known, self._scaled[term.columns])
        if not containing or not len(own):
            return own
        cells = np.vstack([self._columns[other.columns] for other in containing])
        further = _beyond(np.vstack([known, own]), np.vstack([self._scaled[other.columns] for other in containing]))
        contrasts = np.linalg.qr(cells @ further.T)[0].T @ cells
        # The hypothesis lies among `own` and `further`, at right angles to the contrasts.
        space = np.vstack([own, further])
        return np.linalg.qr(space @ contrasts.T, mode="complete")[0][:, len(further) :].T @ space
