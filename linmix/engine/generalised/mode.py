"""The conditional mode of the random effects, by Newton's method: penalised iteratively reweighted least squares."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.engine.generalised.products import RowProducts
from linmix.engine.generalised.rows import RowDensities
from linmix.engine.solvers.protocols import Factorization, Solver
from linmix.engine.ztz import ZtZ

MAX_STEPS = 100
SHORTEST_STEP = 1e-6  # of Newton's, after which a member is given up
FACTORING_WORK = 200  # operations for each row, beyond which a factorisation is kept through several steps


class Mode(NamedTuple):
    """The last point b of the search, with one more step that is small enough to be taken to first order."""

    eta: Floats  # (B, n)
    kernel: Floats  # (B, n): ℓ, without its constant
    score: Floats  # (B, n): ∂ℓ/∂η
    weight: Floats  # (B, n): −∂²ℓ/∂η²
    third: Floats  # (B, n): ∂³ℓ/∂η³
    penalised: Floats  # (B,): −2 Σ kernel + bᵀG⁻¹b after the step; NaN if the search failed
    residual: Floats  # (B, q): Zᵀs − G⁻¹b, which is zero at the mode
    step: Floats  # (B, q)
    b: Floats  # (B, q), after the step
    a: Floats  # (B, q): G⁻¹b, after the step
    solver: Solver
    factorization: Factorization


@dataclass
class WorkingModels:
    """For each response, the linear mixed model that matches its likelihood at some point. It predicts nearby modes.

    At other covariances and other coefficients θ, the mode is near K (`response` − θ @ `cross`).
    """

    response: Floats  # (responses, q)
    cross: Floats  # (responses, C, q): −Zᵀ ∂s/∂θ, which for the fixed effects is ZᵀWX
    ztz: ZtZ
    value: Floats  # (responses,): the criterion at that point
    solver: Solver | None = None  # for `ztz`, where there is one response

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"solver": None}

    def __getitem__(self, members: Ints) -> WorkingModels:
        """A copy for some responses. A single one serves every member of a batch."""
        if len(self.value) == 1:
            return replace(self)
        return WorkingModels(self.response[members], self.cross[members], self.ztz[members], self.value[members])

    def predict(self, products: RowProducts, theta: Floats, covs: list[Floats]) -> tuple[Floats, Floats, Factorization]:
        """b, G⁻¹b, and the factorisation that gave them."""
        factorization = (self.solver or products.unweighted.reweighted(self.ztz)).factorize(covs)
        b, a = factorization.solve(self.response[:, None] - theta[:, None] @ self.cross)
        return b[:, 0], a[:, 0], factorization

    def update(self, members: Ints, later: WorkingModels) -> None:
        """Take those of the `later` models, one for each of the `members`, whose points are not much worse."""
        if not len(better := np.flatnonzero(later.value < self.value[members] + 1)):
            return
        if len(self.value) == 1:
            vars(self).update(vars(later[better[[later.value[better].argmin()]]]))
            return
        for mine, theirs in zip(self._arrays(), later._arrays(), strict=True):
            mine[members[better]] = theirs[better]

    def _arrays(self) -> list[Floats]:
        links = (each.values for each in self.ztz.off_diagonal.values())
        return [self.response, self.cross, self.value, *self.ztz.diagonal, *links]


def _factorize(products: RowProducts, weight: Floats, covs: list[Floats]) -> tuple[Solver, Factorization, Flags]:
    """Under the weights. Where negative ones leave no factorisation they count as zero, which the flags say."""
    solver = products.solver(weight)
    factorization = solver.factorize(covs)
    failed = np.isnan(factorization.logdet + np.zeros(len(weight)))
    if failed.any():
        solver = products.solver(np.where(failed[:, None], np.maximum(weight, 0), weight))
        factorization = solver.factorize(covs)
    return solver, factorization, failed


def find_mode(
    densities: RowDensities, theta: Floats, covs: list[Floats], start: WorkingModels, tolerance: float
) -> Mode:
    """Minimise −2 Σ ℓ + bᵀG⁻¹b until less than `tolerance` is left to gain. A step that does harm is shortened.

    `covs` holds each grouping factor's (B, k, k). No step needs G⁻¹ itself, so they may be singular.
    """
    rows, count = densities.rows, len(theta)
    products, fixed = rows.products, rows.fixed.at(theta)
    may_keep = products.unweighted.work > FACTORING_WORK * rows.size
    db, da, factorization = start.predict(products, theta, covs)
    b, a = np.zeros((2, *db.shape))
    best, gain, length = np.full(count, np.inf), np.full(count, np.inf), np.ones((count, 1))
    for remaining in reversed(range(MAX_STEPS)):
        new_b, new_a = b + length * db, a + length * da
        eta = products.times(new_b) + fixed
        kernel, score, weight, third = densities.kernel(eta, 3)
        value, weight = np.vecdot(new_a, new_b) - 2 * kernel.sum(1), -weight
        # Rounding can hide the gain of a small step, which is safe in any case.
        worse = ~((value < best) | (np.isfinite(value) & (gain < 1e-4 + 1e-12 * np.abs(best))))
        if remaining and (retry := worse & (length[:, 0] > SHORTEST_STEP) & np.isfinite(db.sum(1))).any():
            length[retry] /= 4
            continue
        b, a, best, earlier = new_b, new_a, value, gain
        length[~worse] = 1
        residual = products.project(score) - a
        if may_keep and remaining:
            db, da = (each[:, 0] for each in factorization.solve(residual[:, None]))
            gain = np.vecdot(db, residual)
            if (gain > tolerance).any() and (gain < np.maximum(earlier / 10, tolerance)).all():
                continue
        solver, factorization, is_saddle = _factorize(products, weight, covs)
        db, da = (each[:, 0] for each in factorization.solve(residual[:, None]))
        gain = np.vecdot(db, residual)
        settled = (gain <= tolerance) | ((gain < 1e-8) & (gain > earlier / 2))  # or as near as rounding allows
        if (settled | worse).all():
            break
    penalised = np.where(settled & ~is_saddle, value - gain, np.nan)
    return Mode(eta, kernel, score, weight, third, penalised, residual, db, b + db, a + da, solver, factorization)
