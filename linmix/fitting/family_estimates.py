"""What a batch of generalised fits has beyond a linear one's: the family's other parameters, and the way to a mean."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmix.arrays import Flags, Floats, Ints
from linmix.design import ModelSpec
from linmix.engine.generalised.quadrature import node_limits
from linmix.engine.objectives.profiled_laplace import LaplaceSolution
from linmix.families.ordinal import Ordinal
from linmix.families.protocols import Family
from linmix.fitting.family_model import FamilyModel
from linmix.linalg.roots import leans_on


class PartEstimates(NamedTuple):
    """The coefficients of "dispersion", "zero_inflation" or "thresholds"."""

    names: list[str]
    values: Floats  # (B, c): where the search stopped
    se: Floats  # (B, c)
    runs_off: Flags  # (B, c): those that have no finite estimate


@dataclass(frozen=True, eq=False)
class ResponseScale:
    """From one fit's linear predictor to its mean response on any rows. It holds none of the fitted rows."""

    family: Family
    shift: float  # as in `FamilyEstimates`
    coefficients: list[tuple[ModelSpec | None, Floats]]  # for each extra: its formula, and its coefficients
    categories: pd.Index | None  # of an ordinal response

    def extras(self, data: Any) -> list[Floats]:
        """The family's extras on each row of `data`, with NaN where a value is missing."""
        extras = []
        for spec, coefficients in self.coefficients:
            if spec is None:
                extras.append(coefficients[None])
                continue
            new = spec.apply(data)
            values = new.rows.X @ coefficients + (0 if new.offset is None else new.offset)
            extras.append(new.align(values).to_numpy()[None])
        return extras

    @property
    def columns(self) -> list[str]:
        """Those of the data that the mean needs beyond the linear predictor's."""
        return [name for spec, _ in self.coefficients if spec is not None for name in spec.bound_formula.columns()]

    def __call__(self, eta: pd.Series, data: Any) -> pd.Series | pd.DataFrame:
        """The mean on the rows of `data`, or for an ordinal response the probability of each category."""
        values, extras = eta.to_numpy()[None] + self.shift, self.extras(data)
        with np.errstate(all="ignore"):
            if self.categories is None:
                return pd.Series(self.family.mean(values, extras)[0], index=eta.index)
            assert isinstance(self.family, Ordinal)
            return pd.DataFrame(self.family.probabilities(values, extras)[:, 0].T, eta.index, self.categories.view())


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

    def response_scale(self) -> ResponseScale:
        """That of the first fit. A mean does not depend on the dispersion, so new rows need none of its columns."""
        model, theta = self.model, self.solution.theta[0]
        coefficients = [
            (None, np.zeros(1)) if each.part == "dispersion" else (each.spec, each.to_user @ theta[each.predictor.span])
            for each in model.extras
        ]
        categories = model.response.category_labels if model.has_thresholds else None
        return ResponseScale(model.family, float(self.shift[0]), coefficients, categories)
