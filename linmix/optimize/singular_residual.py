"""An optimum at which R is singular and Var(y) is not, as when one trait of an animal model has a heritability of 1.

It is σ = 0 in some directions of R only. The engine works with R⁻¹, so on the way there rounding grows with the square
of the random effects' variance over the residuals'. A slight penalty on that ratio stops the search while digits are
left. It also keeps a residual variance from running off so far that its correlations no longer matter.
"""

from __future__ import annotations

import numpy as np

from linmix.arrays import Flags, Floats
from linmix.engine.objectives.gaussian import GaussianObjective
from linmix.engine.objectives.protocols import QuadraticModel

CEILING = 1e4  # the ratio, for each row, at which the penalty begins
PENALTY = 0.01  # on the squared log of a ratio over the ceiling
MAX_EXCESS = 2.0  # of that log. The criterion still falls steeply where it overcomes the penalty by more.
NEAR = 4.0  # how far below the ceiling that log may be, where a search stops for want of any gain
_STEP = 1e-5  # of the finite differences, in `QuadraticModel.units`


def log_excess(objective: GaussianObjective, phi: Floats) -> Floats:
    """(B, ratios): the logs of the eigenvalues of each factor's Σ times its ZᵀR⁻¹Z for a row, over the `CEILING`."""
    layout, parameters = objective.products.layout, objective.parameters
    if parameters.residual is None or not layout.terms:
        return np.empty((len(phi), 0))
    blocks = objective.weighting.level_blocks(phi[:, parameters.residual_span])
    factors = zip(layout.join(parameters.term_covs(phi)), blocks, layout.level_covs, strict=True)
    ratios = [
        np.linalg.eigvals(np.nan_to_num(cov @ (own @ K.variances), posinf=0, neginf=0)) for cov, own, K in factors
    ]
    return np.log(np.maximum(np.sort(np.hstack(ratios).real) / objective.nobs, 1) / CEILING)


def _excess_gradients(objective: GaussianObjective, phi: Floats, excess: Floats, units: Floats) -> Floats:
    """(B, P, ratios): those of the `log_excess` at φ, in `units`."""
    moved = (log_excess(objective, phi + _STEP * units * axis) for axis in np.eye(phi.shape[1]))
    return np.stack([(each - excess) / _STEP for each in moved], axis=1)


def penalised(objective: GaussianObjective, phi: Floats, model: QuadraticModel) -> QuadraticModel:
    """Add the penalty to the `model` at φ, with Gauss and Newton's approximation of its Hessian."""
    excess = log_excess(objective, phi)
    if (past := (excess > 0).any(1)).any():
        excess, units = excess[past], model.units[past]
        gradients = _excess_gradients(objective, phi[past], excess, units) * (excess > 0)[:, None] / units[..., None]
        model.value[past] += PENALTY * (np.maximum(excess, 0) ** 2).sum(1)
        model.gradient[past] += 2 * PENALTY * (gradients @ excess[..., None])[..., 0]
        model.hessian[past] += 2 * PENALTY * gradients @ gradients.mT
    return model


def judge(objective: GaussianObjective, phi: Floats) -> tuple[Flags, Flags]:
    """(B,) each: whether the search ended next to a singular R, and whether the penalty held it from a small one."""
    excess = log_excess(objective, phi)
    singular = np.zeros(len(phi), dtype=bool)
    if len(members := np.flatnonzero((excess > -NEAR).any(1) & (excess < MAX_EXCESS).all(1))):
        model, own = objective.quadratic_model(phi[members], members), excess[members]
        information = model.information * model.units[:, None] * model.units[..., None] + 1e-4 * np.eye(phi.shape[1])
        gradients = _excess_gradients(objective, phi[members], own, model.units) * (own > -NEAR)[:, None]
        solved = np.linalg.solve(np.nan_to_num(information), gradients)
        # There the data say next to nothing of the ratio's log, and a step of Newton's would still raise it.
        variance, step = (gradients * solved).sum(1), -((model.gradient * model.units)[..., None] * solved).sum(1)
        singular[members] = ((variance > 50) & ((own > 0) | (step > 0.3))).any(1)
    return singular, (excess > 0).any(1) & ~singular
