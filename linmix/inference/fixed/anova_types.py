"""The hypotheses of type I, II and III tests: subspaces of X's span, which no coding of the factors changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from copy import copy
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from linmix.arguments import anova_type
from linmix.arrays import Columns, Flags, Floats, Ints, Rows, Totals
from linmix.design import FixedTerm, ModelSpec
from linmix.exceptions import some
from linmix.fitting.fit import Fit
from linmix.linalg.subspaces import complements, split_space

_BLOCK = 64  # columns of Q that are formed at once
_MAX_CANCELLATION = 1e3  # among the columns of X that make up one of Q, for their cross-products to keep its digits


def _coordinates(pairs: Iterable[tuple[Rows, Columns]], fixed: Floats) -> Totals:
    """XᵀWQ, for chunks of rows that are each paired with their X under some coding."""
    total = Totals()
    for rows, other in pairs:
        products, imprecise = _by_cross_products(rows, other, fixed)
        for at in (imprecise[i : i + _BLOCK] for i in range(0, len(imprecise), _BLOCK)):
            products[:, at] = other.project(rows.weigh((rows.X @ fixed[:, at]).T).T)
        total += Totals((products,))
    return total


def _by_cross_products(rows: Rows, other: Columns, fixed: Floats) -> tuple[Floats, Ints]:
    """A chunk's XᵀWQ without forming Q, if X is wide; and the columns of Q that must be formed after all."""
    X = rows.X
    if X.wide is None or X.coding is None or other.wide is None or other.coding is None:
        return np.empty((other.shape[1], fixed.shape[1])), np.arange(fixed.shape[1])
    dense, wide = rows.weigh(X.dense), X.wide * rows.weigh(np.ones(len(rows.y)))[:, None]
    on_wide = other.coding.T @ sparse.vstack([sparse.csr_array(other.dense @ wide), other.wide.T @ wide])
    uncoded = X.coding @ fixed
    squares = np.r_[np.vecdot(dense, X.dense), (wide * X.wide).sum(0)]
    products = on_wide @ uncoded[len(dense) :]
    products += other.project(dense.T) @ uncoded[: len(dense)]
    return products, np.flatnonzero(np.einsum("i,ij,ij->j", squares, uncoded, uncoded) > _MAX_CANCELLATION**2)


def _recoded_coordinates(fit: Fit) -> Floats:
    """XᵀWQ for the X that has an indicator for every level of a factor."""
    spec, basis = fit.spec, fit.problem.span
    if len(basis.kept) == len(basis.fixed) and all(term.variables == term.numeric for term in spec.terms):
        return np.asarray(np.linalg.inv(basis.fixed).T, np.float64)  # that is the fit's own X, and Q = X @ fixed
    return fit.design.fold_pair(spec.recoded, partial(_coordinates, fixed=basis.fixed)).arrays[0]


def _is_matrix(spec: ModelSpec, name: str) -> bool:
    """Whether R holds a numeric variable as a matrix, which lmerTest's type II does not take for a covariate."""
    calls = (node.value for node in spec.bound_formula.variables[name].node.walk() if node.kind == "call")
    return spec.variables[name].suffixes != ("",) or "scale" in calls


def _wider_terms(terms: Sequence[FixedTerm]) -> list[list[int]]:
    """For each term, the places of those that have its variables and more."""
    having = defaultdict(set)
    for i, term in enumerate(terms):
        for name in term.variables:
            having[name].add(i)
    shared = ([having[name] for name in term.variables] or [set(range(len(terms)))] for term in terms)
    return [sorted(set.intersection(*sets) - {i}) for i, sets in enumerate(shared)]


class TermSpaces:
    """The span of each fixed term's indicator columns, in the coordinates of the orthonormal Q."""

    def __init__(self, fit: Fit) -> None:
        self._fit, self.terms, basis = fit, fit.spec.recoded.terms, fit.problem.span
        columns = _recoded_coordinates(fit)
        self._spans_all = True  # whether the terms together span every coordinate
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
        spaces.terms, spaces.columns, spaces._spans_all = (*self.terms, *more), columns, False
        spaces._floors = np.r_[self._floors, 1e-5 * np.linalg.norm(columns[len(self.columns) :], axis=1)]
        spaces._scaled = columns / spaces._floors[:, None]
        return spaces

    def _complements(self, others: Flags) -> Iterator[Floats]:
        """For each row of `others` (tests, terms), orthonormal rows for all that those terms do not span."""
        places = [np.arange(term.columns.start, term.columns.stop) for term in self.terms]
        space = np.eye(self.columns.shape[1])
        if self.terms and not self.terms[0].variables:
            # Every test is adjusted for the intercept, and the columns' floors take it to come first.
            space, places[0] = split_space(space, self._scaled[places[0]])[1], places[0][:0]
        return complements(
            space, others, lambda terms: self._scaled[np.concatenate([np.arange(0), *(places[t] for t in terms)])]
        )

    def _added_by(self, term: FixedTerm, complement: Floats, is_last: bool) -> tuple[Floats, Floats]:
        """The term's part of the `complement` of some others, and the rest. It `is_last` if no other term is left."""
        if is_last and self._spans_all:
            return complement, complement[:0]
        return split_space(complement, self._scaled[term.columns])

    @cached_property
    def _inverse_metric(self) -> Floats | None:
        """(QᵀQ)⁻¹, where terms are adjusted for each other without the weights, as in lmerTest and mmrm but not lm.

        In a generalised model a row counts as often as it has trials, so summing rows changes no hypothesis.
        """
        fit = self._fit
        if (model := fit.problem.family_model) is not None:
            if model.response.trials is None:
                return None
            rows, fixed = replace(fit.design.rows, weights=model.response.counts), fit.problem.span.fixed
            return np.asarray(np.linalg.inv(fixed.T @ _coordinates([(rows, rows.X)], fixed).arrays[0]), np.float64)
        if fit.problem.weights_name is None or not (fit.spec.random or fit.problem.residual):
            return None
        fixed = fit.problem.span.fixed
        sums = fit.design.fold(lambda chunks: _coordinates(((replace(r, weights=None), r.X) for r in chunks), fixed))
        return np.asarray(np.linalg.inv(fixed.T @ sums.arrays[0]), np.float64)

    def _adjusted(self, term: FixedTerm, complement: Floats, is_last: bool) -> Floats:
        """Orthonormal rows for what a term adds to the others, whose `complement` is given."""
        own, rest = self._added_by(term, complement, is_last)
        if not (len(own) and len(rest)) or self._inverse_metric is None:
            return own
        coordinates = np.linalg.solve(complement @ self._inverse_metric @ complement.T, complement @ own.T)
        return np.asarray(np.linalg.qr(coordinates).Q.T @ complement, np.float64)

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
            for term, wider in zip(spec.terms, _wider_terms(spec.terms), strict=True)
            for other in wider
            for name in spec.terms[other].numeric
            if term.variables and name in at_zero and name not in term.variables
        )
        title = f"Type {'I' * (type or 2)}" + (f" at {' = '.join(named)} = 0" if named else "")
        others, hypotheses = self._adjusted_for(type or 2, at_zero), {}
        tested = [i for i, term in enumerate(self.terms) if term.variables]
        for i, complement in zip(tested, self._complements(others[tested]), strict=True):
            term, left_out = self.terms[i], [self.terms[j] for j in np.flatnonzero(~others[i]) if j != i]
            hypotheses[term.name] = (
                self._type_3(term, left_out, complement)
                if type == 3
                else self._adjusted(term, complement, is_last=not left_out)
            )
        return hypotheses, title

    def notes(self, type: int | str | None) -> list[str]:
        """With empty cells, a hypothesis of type III is not that of equal marginal means."""
        if anova_type(type) != 3:
            return []
        spec = self._fit.spec
        is_dropped = ~np.isin(np.arange(len(spec.x_names)), self._fit.problem.span.kept)
        crossings = (term for term in spec.terms if len(term.variables) - len(term.numeric) > 1)
        names = [term.name for term in crossings if is_dropped[term.columns].any()]
        note = (
            f"Some cells of {some(names)} are empty or confounded. The type III tests of the terms within depend on "
            "which, and need not compare marginal means."
        )
        return [note] * bool(names)

    def restrictions(self, type: int | str | None) -> tuple[dict[str, tuple[Floats, Floats]], str]:
        """Per term, the orthonormal rows L of Lγ = 0 in the model without it and in that with it; and a title.

        Type II is car's.
        """
        type = anova_type(type)
        hypotheses, title = self.hypotheses(None if type == 2 else type)
        if type == 3:
            return {name: (L, L[:0]) for name, L in hypotheses.items()}, title
        tested = [i for i, term in enumerate(self.terms) if term.variables]
        pairs = zip(tested, self._complements(self._adjusted_for(type or 2, set())[tested]), strict=True)
        return {self.terms[i].name: (L, self._added_by(self.terms[i], L, False)[1]) for i, L in pairs}, title

    def _adjusted_for(self, type: int, covariates: Set[str]) -> Flags:
        """(terms, terms): in each row, the others that a term is adjusted for.

        In type I they are those before it, and otherwise those that do not contain it. As in SAS, a term that contains
        another has the same `covariates`.
        """
        terms = self.terms
        if type == 1:
            return np.tri(len(terms), k=-1, dtype=bool)
        others = ~np.eye(len(terms), dtype=bool)
        for i, wider in enumerate(_wider_terms(terms)):
            for j in wider:
                others[i, j] = not covariates.isdisjoint(set(terms[j].variables) - set(terms[i].variables))
        return others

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
        others = np.array([[other is not term and other not in containing for other in self.terms]])
        return self._type_3(term, containing, next(self._complements(others)))

    def _type_3(self, term: FixedTerm, containing: Sequence[FixedTerm], complement: Floats) -> Floats:
        """As `type_3`, given the `complement` of the terms that do not contain this one."""
        own, rest = self._added_by(term, complement, is_last=not containing)
        if not containing or not len(own):
            return own
        cells = np.vstack([self.columns[other.columns] for other in containing])
        further = split_space(rest, np.vstack([self._scaled[other.columns] for other in containing]))[0]
        contrasts = np.linalg.qr(cells @ further.T)[0].T @ cells
        # The hypothesis lies among `own` and `further`, at right angles to the contrasts.
        space = np.vstack([own, further])
        return np.linalg.qr(space @ contrasts.T, mode="complete")[0][:, len(further) :].T @ space
