"""What a batch of generalised fits has beyond a linear one's: the family's other parameters, and the way to a mean."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.engine.generalised.quadrature import node_limits
from linmix.engine.objectives.profiled_laplace import LaplaceSolution
from linmix.families.protocols import Outcomes
from linmix.fitting.family_model import ExtraModel, FamilyModel
from linmix.linalg.roots import leans_on


class PartEstimates(NamedTuple):
    """The coefficients of "dispersion", "zero_inflation" or "thresholds"."""

    names: list[str]
    values: Floats  # (B, c): where the search stopped
    se: Floats  # (B, c)
    runs_off: Flags  # (B, c): those that have no finite estimate


@dataclass(frozen=True, eq=False)
class FamilyEstimates:
    model: FamilyModel
    solution: LaplaceSolution

    @property
    def nodes(self) -> Ints:
        """(B, grouping factors): those of the quadrature, along each axis. One is Laplace's approximation."""
        limits = np.array(node_limits(self.model.products.layout), dtype=np.intp)
        return np.minimum(self.solution.objective.optimum.nodes[self.solution.members, None], limits)

    @property
    def has_enough_nodes(self) -> Flags:
        return self.solution.objective.optimum.has_enough_nodes[self.solution.members]

    @cached_property
    def _intercept(self) -> Floats:
        """(C,): the combination of θ that is the intercept whose place the thresholds take, or zeros."""
        model, row = self.model, np.zeros(self.model.rows.count)
        if model.has_thresholds:
            row[model.rows.fixed.span] = model.products.basis.fixed[0] * model.gamma_unit
        return row

    @property
    def shift(self) -> Floats:
        """(B,): what the family's η has beyond Xβ + Zb and the offset. It is minus the first threshold, or zero."""
        return self.solution.theta @ self._intercept

    @property
    def eta(self) -> Floats:
        """(B, n): the family's η on the rows used, at the modes of the random effects."""
        return self.solution.point.mode.eta

    @property
    def outcomes(self) -> Outcomes:
        return self.solution.point.densities.y

    @property
    def scores_and_weights(self) -> tuple[Floats, Floats]:
        """(B, n) each: the first derivative of each row's log-likelihood by η, and minus the second."""
        return self.solution.point.mode.score, self.solution.point.mode.weight

    @property
    def eta_variances(self) -> Floats | float:
        """(B, n): the conditional variance of each row's Zb."""
        return self.solution.point.variances

    @property
    def extras(self) -> list[Floats]:
        """The family's extras on the rows used, each (B, n) or (B, 1)."""
        return [each.predictor.at(self.solution.theta) for each in self.model.extras]

    @property
    def means(self) -> Floats:
        """(B, n): the fitted means, on the scale of `Design.response`."""
        return self.model.family.mean(self.eta, self.extras)

    @property
    @np.errstate(all="ignore")
    def pearson_residuals(self) -> Floats:
        """(B, n): the responses less their means, over their SDs given the random effects."""
        model, (outcomes, trials) = self.model, self.solution.point.densities.y
        residuals = (outcomes if trials is None else outcomes / trials) - self.means
        variances = model.family.variance(self.eta, self.extras, trials)
        scaled = residuals / np.sqrt(np.where(residuals == 0, 1, variances))
        return scaled if model.response.weights is None else scaled * np.sqrt(model.response.weights)

    @property
    def parts(self) -> list[str]:
        return ["thresholds"] if self.model.has_thresholds else list(self.model.family.extras)

    def _combinations(self, part: str) -> tuple[list[str], Floats]:
        """The names of a part's coefficients, and each as a combination of θ, (c, C)."""
        identity = np.eye(self.model.rows.count)
        extras = [each for each in self.model.extras if each.part == part]
        rows = [each.to_user[each.kept] @ identity[each.predictor.span] for each in extras]
        if part != "thresholds":
            spec = extras[0].spec
            return ["Intercept"] if spec is None else [spec.x_names[i] for i in extras[0].kept.tolist()], rows[0]
        labels = self.model.response.category_labels
        names = [f"{below}|{above}" for below, above in pairwise(labels)]
        return names, np.vstack([0 * self._intercept, *rows]) - self._intercept

    def runs_off(self, part: str) -> dict[str, Flags]:
        """For each of a part's coefficients, (B,): whether it has no finite estimate."""
        names, L = self._combinations(part)
        return dict(zip(names, leans_on(L, self.solution.runaway).T, strict=True))

    def part(self, part: str) -> PartEstimates:
        (names, L), solution = self._combinations(part), self.solution
        se = np.sqrt(np.maximum(np.vecdot(L @ solution.theta_cov, L), 0))
        return PartEstimates(names, solution.theta @ L.T, se, leans_on(L, solution.runaway))

    # For the delta method of a single fit, whose parameters are x = (φ, θ)

    @property
    def cov(self) -> Floats:
        """The covariance of x, with any directions that run off held still."""
        return self.solution.objective.curvature(self.solution.members).cov[0]

    def _by_all(self, by_theta: Floats) -> Floats:
        return np.concatenate([np.zeros((*by_theta.shape[:-1], self.model.parameters.count)), by_theta], axis=-1)

    @property
    def fixed_span(self) -> slice:
        """The part of x that is γ over `FamilyModel.gamma_unit`."""
        span, first = self.model.rows.fixed.span, self.model.parameters.count
        return slice(first + span.start, first + span.stop)

    @property
    def runaway_extras(self) -> Floats:
        """(length of x, C): columns that span the directions which run off, without their part in the fixed effects."""
        directions = self._by_all(self.solution.runaway[0]).T
        directions[self.fixed_span] = 0
        return directions

    @property
    def shift_gradient(self) -> Floats:
        return self._by_all(self._intercept)

    @property
    def threshold_gradients(self) -> Floats:
        """(thresholds, length of x), for an ordinal fit."""
        return self._by_all(self._combinations("thresholds")[1])

    @property
    def mean_threshold(self) -> tuple[float, Floats]:
        """That of an ordinal fit, and its gradient."""
        gradient = self.threshold_gradients.mean(0)
        return float(gradient @ self.solution.x[0]), gradient

    @property
    def mode_gradients(self) -> Floats:
        """(length of x, q): how the random effects' modes follow θ."""
        return -self._by_all(self.solution.point.mode_slopes[0].T).T

    @property
    def cov_gradients(self) -> list[Floats]:
        """Per random term, (length of x, k, k): the gradient of its covariance, in the user's columns."""
        parameters, x, gradients = self.model.parameters, self.solution.x, []
        for change, span, own in zip(self.model.basis.random, parameters.spans, parameters.jacobians(x), strict=True):
            gradients.append(np.zeros((x.shape[1], *change.shape)))
            gradients[-1][span] = change @ own[0] @ change.T
        return gradients

    def coefficients(self, extra: ExtraModel) -> tuple[Floats, Floats]:
        """Those of an extra's formula, with zeros for dropped columns, and their Jacobian (columns, length of x)."""
        jacobian = self._by_all(extra.to_user @ np.eye(self.model.rows.count)[extra.predictor.span])
        return jacobian @ self.solution.x[0], jacobian
