"""The fixed terms and the response, and their sums of squares within any subspace of the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design import Design
from linmix.design.levels import cell_codes
from linmix.design.model_spec import EncodedVariables
from linmix.fitting.fit import Fit
from linmix.fitting.problem import Problem
from linmix.inference.aov.indicators import IndicatorSpan
from linmix.inference.aov.patterns import Patterns, linear_covariates
from linmix.inference.estimates.least_squares import about_mean
from linmix.inference.fixed.anova_types import TermSpaces

_NEGLIGIBLE = 1e-11  # the share of a column's sum of squares below which a subspace has none of it


class FixedPart:
    """The least-squares fit of the fixed terms alone, and the `type` of their sums of squares.

    It is fitted to the mean response in each of the `patterns`.

    Attributes
    ----------
    values
        Those of the model's variables, in all the rows.
    patterns
        (n, m): their `matrix`.
    Q
        (m, p): `patterns @ Q` is an orthonormal basis of X.
    gamma, residuals
        The coefficients (p,) of that basis, without the response's mean, and the residuals (n,).
    """

    def __init__(self, design: Design, patterns: Patterns, type: int | None) -> None:
        stored, sizes, examples = design.stored, patterns.sizes, patterns.examples
        self.values, self.patterns = stored.encoded.values, patterns.matrix
        y = design.response if design.offset is None else design.response - design.offset
        deviations = y - self.patterns @ y[examples]  # a large level would cost the sums their digits
        shifts = deviations @ self.patterns / sizes
        values = {**{name: each[..., examples] for name, each in self.values.items()}, **patterns.covariates}
        encoded = EncodedVariables(len(sizes), values, (), y[examples] + shifts, None, sizes)
        data = replace(stored, model_frame=stored.model_frame.take(examples), encoded=encoded)
        # σ is taken as known only so that a fit with no residual df is allowed: the errors come from the strata.
        self.fit = fit = Fit.of(Problem(replace(design, nobs=len(sizes), data=data), sigma=1.0), True)
        # Beside a covariate far from zero, Q is orthonormal to a few digits only. A stratum that holds none of that
        # covariate would then seem to, and give it a df.
        Q, spaces = fit.design.rows.X @ fit.basis.fixed, TermSpaces(fit)
        root = np.linalg.cholesky(Q.T * sizes @ Q)
        change = np.linalg.inv(root).T
        self.Q, self.spaces = Q @ change, spaces.in_coordinates(spaces.columns @ change)
        self.type, self.gamma = type, about_mean(fit) @ root
        self.title = self.hypotheses(spaces.in_coordinates(spaces.columns[:, :0]))[1]
        self.residuals: Floats = deviations + self.patterns @ (fit.residuals - shifts)

    @classmethod
    def of(cls, design: Design, type: int | None) -> Self:
        """With the fewest patterns that it pays to find."""
        values, linear = design.stored.encoded.values, linear_covariates(design.spec)

        def codes(names: Iterable[str]) -> Iterator[Ints]:
            rows = (row for name in names for row in np.atleast_2d(values[name]))
            return (row if row.dtype.kind == "i" else pd.factorize(row)[0] for row in rows)

        cells = cell_codes(codes(name for name in values if name not in linear), design.nobs)
        patterns = Patterns.spanning(cells, {name: values[name] for name in linear})
        return cls(design, patterns or Patterns.of(cell_codes([cells, *codes(linear)], design.nobs)), type)

    def hypotheses(self, spaces: TermSpaces) -> tuple[dict[str, Floats], str]:
        """Type II is car's, as in `anova` for least squares."""
        return spaces.hypotheses(None if self.type == 2 else self.type)

    def coordinates(self, span: IndicatorSpan) -> list[Floats]:
        """Those of X's orthonormal basis in each part of a span."""
        return [each @ self.Q for each in span.coordinates(self.patterns)]

    def regress(self, gram: Floats, project: Callable[[Floats], Floats]) -> tuple[Regression, Floats]:
        """The regression in the subspace on which `project` projects (n,), and its residuals. `gram` is QᵀPQ."""
        regression = Regression(self, gram, project(self.residuals) @ self.patterns @ self.Q)
        return regression, project(self.residuals - self.patterns @ (self.Q @ regression.correction))


class Regression:
    """The regression of the response on the fixed terms, after both are projected on a subspace such as a stratum.

    For that projection P and the overall residuals e, `gram` is QᵀPQ and `cross` is QᵀPe.

    Attributes
    ----------
    basis
        (p, r): PQ @ basis is an orthonormal basis of what the terms span here.
    correction
        (p,): what this regression adds to the overall coefficients. It is zero in an orthogonal design.
    """

    def __init__(self, fixed: FixedPart, gram: Floats, cross: Floats) -> None:
        efficiencies, directions = np.linalg.eigh(gram)
        kept = efficiencies > _NEGLIGIBLE
        directions, lengths = directions[:, kept], np.sqrt(efficiencies[kept])
        self._fixed, self._coordinates = fixed, directions * lengths  # those of PQ's columns in the basis
        self.rank, self.basis = len(lengths), directions / lengths
        self.correction = self.basis @ (cross @ self.basis)
        self._response = fixed.gamma @ self._coordinates + cross @ self.basis

    @cached_property
    def hypotheses(self) -> dict[str, Floats]:
        """Per term, (df, r): the coordinates of an orthonormal basis of what it adds here."""
        spaces = self._fixed.spaces
        return self._fixed.hypotheses(spaces.in_coordinates(spaces.columns @ self._coordinates))[0]

    def sum_of_squares(self, coordinates: Floats) -> float:
        """That of the response along some orthonormal vectors of the fitted space."""
        return float(np.square(coordinates @ self._response).sum())
