"""Whether the residual variance is zero: at a true optimum, or because the likelihood has no bound.

The parameters are variances over σ², so σ = 0 lies at infinity, and on the way there rounding grows with their square.
That happens when a term saturates the rows, giving each an effect of its own, as in an animal model or in
`ar1(0 + time | g)` with a row a time. Such a term's SDs get a ceiling, at which σ counts as zero.
Where R has parameters it can vanish in some directions only: see `singular_residual`.
"""

from __future__ import annotations

import numpy as np

from linmix.arrays import Flags, Floats
from linmix.covariance.levels import Spectrum
from linmix.covariance.parameters import CovarianceParameters
from linmix.engine.cross_products import CrossProducts
from linmix.engine.objectives.gaussian import GaussianObjective
from linmix.engine.objectives.protocols import QuadraticModel
from linmix.engine.pls import PLSSolution

# σ counts as zero where a saturating term's variance is this many times σ² in every direction, and on average.
RATIO_EVERYWHERE, RATIO_ON_AVERAGE = 2e4, 5e5
MAX_CANCELLATION = 1e6  # beyond this, rounding has taken so many digits that the rows are read again
# Two factors whose variances are both this many times that of a level's mean residual cancel to fewer than four digits.
MAX_RATIO_OF_TWO = 2e11


class PerfectFitError(Exception):
    """The likelihood grows without bound as σ goes to zero."""


def ceilings(products: CrossProducts, parameters: CovarianceParameters, reml: bool) -> Floats | None:
    """(P,): the largest size of each parameter, which is infinite for most. None if no term saturates the rows."""
    if parameters.residual is not None:
        return None
    layout, largest = products.layout, np.full(parameters.count, np.inf)
    for t, (structure, span) in enumerate(parameters):
        spectrum = _saturating_spectrum(products, t)
        # A centred relationship matrix leaves out one direction, which the restricted likelihood does not see either.
        unseen = reml and products.basis.ones is not None and layout.terms[t].factor in layout.related
        if spectrum.rank >= products.n - unseen and structure.full_rank == structure.size:
            on_average = 0 if structure.ends_with_angle else RATIO_ON_AVERAGE * spectrum.rank / spectrum.total
            variance = max(RATIO_EVERYWHERE / spectrum.least, on_average)
            large, unit = structure.nearest(np.multiply.outer([variance, 1], np.eye(structure.size)))
            largest[span] = np.where(large > unit + 1, large, np.inf)
    return None if np.isinf(largest).all() else largest


def _saturating_spectrum(products: CrossProducts, t: int) -> Spectrum:
    """That of a term's ZKZᵀ, if each row has one column that no other row of its level has."""
    layout, f = products.layout, products.layout.terms[t].factor
    blocks = products.ztz.diagonal[f][0, layout.columns[t], layout.columns[t]]
    squares = blocks.diagonal().T  # (k, m)
    if products.n > squares.size or not np.count_nonzero(blocks) == np.count_nonzero(squares) == products.n:
        return Spectrum(0, np.inf, 0.0)
    ranks, least, totals = zip(*map(layout.level_covs[f].weighted_spectrum, squares), strict=True)
    return Spectrum(sum(ranks), min(least), sum(totals))


def under_ceilings(objective: GaussianObjective, phi: Floats, model: QuadraticModel) -> QuadraticModel:
    """Change the `model` at φ so that the SD furthest past its ceiling is held there, unless it is drawn back."""
    if (ceilings := objective.ceilings) is None:
        return model
    np.minimum(model.units, ceilings / 10, out=model.units)
    shares = np.abs(phi) / ceilings
    each, at = np.arange(len(phi)), shares.argmax(1)
    held = (shares.max(1) >= 1) & (model.gradient[each, at] * phi[each, at] < 0)
    each, at = each[held], at[held]
    model.gradient[each, at] = model.hessian[each, at] = model.hessian[each, :, at] = 0
    model.hessian[each, at, at] = model.units[each, at] ** -2
    return model


def at_ceiling(objective: GaussianObjective, phi: Floats) -> Flags:
    """(B,): whether a saturating term leaves σ as good as zero."""
    if objective.ceilings is None:
        return np.zeros(len(phi), dtype=bool)
    return np.any(np.abs(phi) >= objective.ceilings, axis=1)


def rss_ratio(solution: PLSSolution) -> Floats:
    """(B,): the residual sum of squares without the random effects, over that with them. It is infinite at σ = 0."""
    return solution.weighted.block.gram[:, -1, -1] / (solution.scale * solution.df)


def rounding_power(products: CrossProducts) -> int:
    """Rounding grows as this power of the `rss_ratio`: the square if several columns of Z can fit every row."""
    return 2 if sum(products.layout.widths) > 1 and products.layout.size >= products.n else 1


def max_rss_ratio(objective: GaussianObjective) -> float:
    """The `rss_ratio` up to which rounding leaves the deviance four decimals."""
    return 1e6 if rounding_power(objective.products) == 2 else 1e9


def is_exact(solution: PLSSolution) -> Flags:
    """(B,): whether the residuals are no more than the rounding of the response."""
    block, ones = solution.weighted.block, solution.products.basis.ones
    whole = block.effects if ones is None else block.effects + block.level[:, None] * ones
    squares = (whole * whole).sum(1) + block.gram[:, -1, -1] + (solution.b * solution.b).sum(1)
    return ~(solution.scale * solution.df > 1e-29 * squares)


def tends_to_zero(objective: GaussianObjective, phi: Floats, solution: PLSSolution) -> bool:
    """For a search that lost its digits or did not end: whether its one response has a finite optimum at σ = 0.

    Raises `PerfectFitError` if the likelihood has no bound there, or if σ is too near zero to tell.
    """
    if is_exact(solution)[0]:
        raise PerfectFitError
    layout, covs = objective.products.layout, objective.parameters.term_covs(phi)
    if not covs:
        return False
    # How fast the criterion still falls as σ² shrinks against the other variances, and the df that those use up.
    falling = sum(map(np.vdot, covs, solution.gradient_wrt_cov()))
    if solution.df - sum(map(np.vdot, covs, solution.logdet_gradient_wrt_cov())) < 1e-3:
        return True
    ratios = np.array([cov.max() for cov in layout.join(covs)]) * objective.nobs / layout.levels
    if (ratios.max() > MAX_CANCELLATION and falling < -0.5) or (ratios > MAX_RATIO_OF_TWO).sum() > 1:
        raise PerfectFitError
    return False
