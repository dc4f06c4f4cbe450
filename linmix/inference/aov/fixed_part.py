"""The fixed terms and the response, and their sums of squares within any subspace of the rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linmix.arrays import Floats
from linmix.design import Design
from linmix.design.model_frame import check_room
from linmix.fitting.fit import Fit
from linmix.fitting.problem import Problem
from linmix.inference.estimates.least_squares import about_mean
from linmix.inference.fixed.anova_types import TermSpaces

_NEGLIGIBLE = 1e-12  # the share of a column's sum of squares below which a subspace has none of it


class FixedPart:
    """The least-squares fit of the fixed terms alone, and the `type` of their sums of squares."""

    def __init__(self, design: Design, type: int | None) -> None:
        # σ is taken as known only so that a fit with no residual df is allowed: the errors come from the strata.
        self.fit, self.type = Fit.of(Problem(design, sigma=1.0), True), type
        self.spaces = TermSpaces(self.fit)
        self.gamma = about_mean(self.fit)
        self.title = self.hypotheses(self.spaces)[1]

    def hypotheses(self, spaces: TermSpaces) -> tuple[dict[str, Floats], str]:
        """Type II is car's, as in `anova` for least squares."""
        return spaces.hypotheses(None if self.type == 2 else self.type)

    def columns(self) -> Floats:
        """(n, p + 1): the orthonormal columns Q and the least-squares residuals, times the roots of any weights."""
        fit, rows = self.fit, self.fit.design.rows
        check_room(len(rows.y), 3 * (fit.p + 1))
        columns = np.column_stack([rows.X @ fit.basis.fixed, fit.residuals])
        return columns if rows.weights is None else columns * np.sqrt(rows.weights)[:, None]


@dataclass(frozen=True, eq=False)
class Regression:
    """The regression of the response on the fixed terms, after both are projected on a subspace such as a stratum."""

    fixed: FixedPart
    projected: Floats  # (m, p + 1): `FixedPart.columns` in the subspace

    @cached_property
    def _eigen(self) -> tuple[Floats, Floats]:
        """The directions (p, r) among Q's that reach into the subspace, and their lengths there (r,)."""
        Q = self.projected[:, :-1]
        efficiencies, directions = np.linalg.eigh(Q.T @ Q)
        kept = efficiencies > _NEGLIGIBLE
        return directions[:, kept], np.sqrt(efficiencies[kept])

    @property
    def rank(self) -> int:
        return len(self._eigen[1])

    def vectors(self, coordinates: Floats) -> Floats:
        """(m, c): vectors, from their `coordinates` (c, r) in an orthonormal basis of the fitted space."""
        directions, lengths = self._eigen
        return self.projected[:, :-1] @ (directions / lengths @ coordinates.T)

    @cached_property
    def _refitted(self) -> Floats:
        """(r,): the coordinates of what the terms fit here of the overall residuals: zero in an orthogonal design."""
        directions, lengths = self._eigen
        return self.projected[:, -1] @ self.projected[:, :-1] @ directions / lengths

    @cached_property
    def residuals(self) -> Floats:
        """(m,)"""
        return self.projected[:, -1] - self.vectors(self._refitted[None])[:, 0]

    @cached_property
    def hypotheses(self) -> dict[str, Floats]:
        """Per term, (df, r): the coordinates of an orthonormal basis of what it adds here."""
        directions, lengths = self._eigen
        spaces = self.fixed.spaces
        return self.fixed.hypotheses(spaces.in_coordinates(spaces.columns @ (directions * lengths)))[0]

    def sum_of_squares(self, coordinates: Floats) -> float:
        """That of the response along some orthonormal vectors of the fitted space."""
        directions, lengths = self._eigen
        return float(np.square(coordinates @ (self.fixed.gamma @ directions * lengths + self._refitted)).sum())
