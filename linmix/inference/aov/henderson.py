"""Random terms by Henderson's method III: sums of squares as if the terms were fixed, and their expectations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from linmix.arrays import Floats, Ints
from linmix.design import FixedTerm
from linmix.exceptions import InputError, some
from linmix.inference.aov.fixed_part import FixedPart
from linmix.inference.aov.indicators import IndicatorSpan, indicator_matrix, is_nested
from linmix.inference.aov.strata import untested
from linmix.inference.aov.subjects import is_constant_within
from linmix.inference.aov.table import Analysis, SourceOfVariation, f_columns

RESIDUAL = "Residual"
MAX_TYPE_III_LEVELS = 2_000  # of all the random terms together


class Squares(NamedTuple):
    """A sum of squares yᵀAy, for a projection A."""

    sum_sq: float
    df: int
    traces: Floats  # per random term, tr(ZᵀAZ): the multiple of its variance in the expectation


class _Beyond:
    """What the span of some random terms leaves of the rows' space, and the regression on the fixed terms there."""

    def __init__(self, fixed: FixedPart, span: IndicatorSpan, factors: Mapping[str, Ints]) -> None:
        coordinates, n = fixed.coordinates(span), len(fixed.residuals)
        gram = np.eye(len(fixed.gamma)) - sum(each.T @ each for each in coordinates)
        self.regression, self.residuals = fixed.regress(gram, lambda values: values - span.project(values))
        self.df = n - span.rank - self.regression.rank
        self.traces = np.zeros(len(factors))  # `Squares.traces` of the residuals
        self._grams = np.zeros((len(factors), self.regression.rank, self.regression.rank))
        for k, codes in enumerate(factors.values()):
            if not span.holds(codes):
                Z = indicator_matrix(codes)
                overlaps = span.coordinates(Z)
                sums = (Z.T @ fixed.patterns) @ fixed.Q - sum(
                    a.T @ b for a, b in zip(overlaps, coordinates, strict=True)
                )
                sums = sums @ self.regression.basis  # of the orthonormal columns here, in each level
                self._grams[k] = sums.T @ sums
                self.traces[k] = n - sum(np.square(each.data).sum() for each in overlaps) - self._grams[k].trace()

    def fixed(self, term: str) -> Squares:
        rows = self.regression.hypotheses[term]
        return Squares(self.regression.sum_of_squares(rows), len(rows), (rows @ self._grams * rows).sum((1, 2)))


class _Reductions:
    """Sums of squares of the terms, each after some of the others."""

    def __init__(self, fixed: FixedPart, factors: Mapping[str, Ints]) -> None:
        self.fixed, self.factors = fixed, factors
        self._known: dict[frozenset[str], _Beyond] = {}

    def beyond(self, names: frozenset[str]) -> _Beyond:
        if names not in self._known:
            span = IndicatorSpan([codes for name, codes in self.factors.items() if name in names])
            self._known[names] = _Beyond(self.fixed, span, self.factors)
        return self._known[names]

    def after(self, term: str, others: frozenset[str]) -> Squares:
        """Types I and II: a term after some `others` among the random terms."""
        if term not in self.factors:
            return self.beyond(others).fixed(term)
        old, new = self.beyond(others), self.beyond(others | {term})
        return Squares(float(np.square(old.residuals - new.residuals).sum()), old.df - new.df, old.traces - new.traces)

    def residual(self) -> Squares:
        rest = self.beyond(frozenset(self.factors))
        return Squares(float(rest.residuals @ rest.residuals), rest.df, rest.traces)

    def marginal(self, containing: Mapping[str, frozenset[str]]) -> dict[str, Squares]:
        """Type III, in dense coordinates of the span of all the terms. `containing` is as `_containing` gives it."""
        fixed, spaces, indicators = self.fixed, self.fixed.spaces, list(map(indicator_matrix, self.factors.values()))
        Z = sparse.hstack(indicators, "csr")
        if Z.shape[1] > MAX_TYPE_III_LEVELS:
            raise InputError(
                f"With random terms, type=3 is limited to {MAX_TYPE_III_LEVELS:,} levels in all, and these have "
                f"{Z.shape[1]:,}. Leave out type=, or for repeated measures use Error()."
            )
        norms, on_Q = np.sqrt(Z.sum(0)), (Z.T @ fixed.patterns) @ fixed.Q
        shares, vectors = np.linalg.eigh(((Z.T @ Z).toarray() - on_Q @ on_Q.T) / norms / norms[:, None])
        vectors, lengths = vectors[:, shares > 1e-9], np.sqrt(shares[shares > 1e-9])
        levels = np.hstack([on_Q, vectors * lengths * norms[:, None]])  # the coordinates of each indicator
        response = np.r_[fixed.gamma, fixed.residuals @ Z / norms @ vectors / lengths]
        columns = np.vstack([np.pad(spaces.columns, ((0, 0), (0, len(lengths)))), levels])
        ends = len(spaces.columns) + np.cumsum([0, *(each.shape[1] for each in indicators)])
        random = [FixedTerm(name, slice(*ends[i : i + 2]), (name,), ()) for i, name in enumerate(self.factors)]
        whole = spaces.in_coordinates(columns, random)
        squares = {}
        for term in whole.terms:
            if term.variables:
                others = [] if term in random else spaces.containing(term)
                rows = whole.type_3(term, others + [each for each in random if each.name in containing[term.name]])
                traces = np.array([np.square(columns[each.columns] @ rows.T).sum() for each in random])
                squares[term.name] = Squares(float(np.square(rows @ response).sum()), len(rows), traces)
        return squares


def _containing(fixed: FixedPart, factors: Mapping[str, Ints]) -> dict[str, frozenset[str]]:
    """For each term, the other random terms within whose levels it is constant, however those are labelled."""
    spec, values = fixed.fit.spec, fixed.values
    constant = {
        name: {v for v in spec.variables if all(is_constant_within(row, codes) for row in np.atleast_2d(values[v]))}
        for name, codes in factors.items()
    }
    terms = {
        t.name: frozenset(n for n in factors if set(t.variables) <= constant[n]) for t in spec.terms if t.variables
    }
    return terms | {
        name: frozenset(other for other in factors if other != name and is_nested(factors[other], codes))
        for name, codes in factors.items()
    }


def _outer_first(factors: Mapping[str, Ints]) -> dict[str, Ints]:
    """The terms as they were typed, except that each waits for those that it is nested in."""
    waiting, ordered = dict(factors), {}
    while waiting:
        name = next(
            name
            for name, codes in waiting.items()
            if not any(other.max() < codes.max() and is_nested(codes, other) for other in waiting.values())
        )
        ordered[name] = waiting.pop(name)
    return ordered


def _squares(fixed: FixedPart, factors: Mapping[str, Ints]) -> dict[str, Squares]:
    """The rows of the table: the fixed terms, the random ones and the residual."""
    reductions, containing, names = _Reductions(fixed, factors), _containing(fixed, factors), list(factors)
    if fixed.type == 3:
        squares = reductions.marginal(containing)
    elif fixed.type == 1:
        squares = {t: reductions.after(t, frozenset(names[: names.index(t) if t in names else 0])) for t in containing}
    else:
        squares = {t: reductions.after(t, frozenset(names) - above - {t}) for t, above in containing.items()}
    for name in names:
        if not squares[name].df:
            raise InputError(
                f"(1 | {name}) has no variance to estimate: it has one level, or the other terms already fit all its "
                "levels. Remove it, or one of those."
            )
    if not (residual := reductions.residual()).df:
        raise InputError(
            f"(1 | {names[-1]}) cannot be told from the residual variance: the terms leave no df for that, as when a "
            "term has one row per level. Remove the term."
        )
    return squares | {RESIDUAL: residual}


def variance_components(fixed: FixedPart, factors: Mapping[str, Ints]) -> Analysis:
    """The analysis of a model with a random intercept for each of `factors`."""
    factors = _outer_first(factors)
    components = [*factors, RESIDUAL]
    for name in {term.name for term in fixed.fit.spec.terms}.intersection(components) | ({RESIDUAL} & set(factors)):
        raise InputError(f"Two rows would be named {name!r}. Make it either fixed or random, or rename the column.")
    squares = _squares(fixed, factors)
    rows = [np.r_[each.traces, each.df] / (each.df or np.nan) for each in squares.values()]
    expected = np.array(rows)
    expected[np.abs(expected) < 1e-9 * expected[-len(components) :].max()] = 0
    equations = expected[-len(components) :]
    df = np.array([squares[name].df for name in components])
    mean_squares = np.array([squares[name].sum_sq for name in components]) / df

    sources, errors = {}, []
    for (name, each), own in zip(list(squares.items())[:-1], expected, strict=False):
        # The error has the term's own expectation under the null hypothesis.
        null = np.nan_to_num(own) * [component != name for component in components]
        weights = np.linalg.solve(equations.T, null)
        weights = np.where(np.abs(weights - weights.round()) < 1e-9, weights.round(), weights)
        parts = weights * mean_squares
        error, den_df = parts.sum(), _satterthwaite_df(parts, df, weights)
        stratum = components[weights.argmax()]
        sources[name] = SourceOfVariation(stratum, each.sum_sq, each.df, error * den_df, den_df)
        errors.append(_spelled(dict(zip(components, weights, strict=True))))
    sources[RESIDUAL] = SourceOfVariation(RESIDUAL, squares[RESIDUAL].sum_sq, squares[RESIDUAL].df, np.nan, np.nan)
    all_errors = float(mean_squares @ df)
    columns = f_columns(sources, all_errors) | {"error": np.array([*errors, ""], dtype=object)}
    # The random sources are among the errors already.
    columns["generalized_eta_sq"][-len(components) :] = mean_squares * df / (all_errors or np.nan)

    variances = np.linalg.solve(equations, mean_squares)
    varcorr = {
        "group": components,
        "term1": np.array(["Intercept"] * len(factors) + [np.nan], dtype=object),
        "term2": np.full(len(components), np.nan, dtype=object),
        "vcov": variances,
        "sdcor": np.sqrt(np.where(variances < 0, np.nan, variances)),
    }
    return Analysis(
        tuple(sources),
        columns,
        fixed.title,
        (*untested(list(sources)[:-1], columns), *_notes(dict(zip(components, variances, strict=True)), errors)),
        (),
        pd.DataFrame(expected, list(squares), components),
        pd.DataFrame(varcorr),
    )


def _satterthwaite_df(parts: Floats, df: Ints, weights: Floats) -> float:
    """The df of a sum of `parts`, which are mean squares on `df` times their `weights`."""
    if np.count_nonzero(weights) == 1:
        return float(df[weights.argmax()])
    return float(1 / (np.square(parts / parts.sum()) / df).sum()) if parts.sum() > 0 else np.nan


def _spelled(weights: Mapping[str, float]) -> str:
    """A combination of mean squares, as in "a:b + a:c - 0.98 Residual"."""
    text = ""
    for name, weight in weights.items():
        if weight:
            text += f" {'-' if weight < 0 else '+'} {f'{abs(weight):.4g} ' * bool(abs(weight) != 1)}{name}"
    return text.removeprefix(" +").strip()


def _notes(variances: Mapping[str, float], errors: list[str]) -> Iterator[str]:
    if any(error and error not in variances for error in errors):
        yield "Where the error combines several mean squares, the F test is approximate, on Satterthwaite's df."
    if negative := [name for name, variance in variances.items() if variance < 0]:
        yield (
            f"The estimated variance of {some(negative)} is negative, since its mean square is below its error's. It "
            "is shown as it is, which keeps it unbiased. linmix.fit gives estimates that cannot be negative."
        )
