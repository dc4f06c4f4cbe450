"""Random terms that give each row an effect of its own: an animal model's, or `ar1(0 + time | g)` with a row a time.

Only correlations or weights tell such a term from the residual, so the optimum is often at σ = 0, where its variances
over σ² are infinite. On the way there rounding grows with their square, and would soon lead the search astray.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linmix.arrays import Flags, Floats, Ints, Rows
from linmix.covariance.terms import Scaled
from linmix.engine.criterion import Criterion
from linmix.engine.related import RelatedSystem
from linmix.engine.state import State
from linmix.optimize.trust_region import Local

# σ counts as zero where the term's variance is this many times the errors' in every direction, and on average.
EVERYWHERE, ON_AVERAGE = 2e4, 5e5


@dataclass(frozen=True, kw_only=True)
class Saturated(Criterion):
    """The search holds the SD that is furthest past its bound, unless it is drawn back."""

    bounds: Floats  # (2, P): under ML and under REML; infinite for the parameters that have none

    def shares(self, phi: Floats) -> Floats:
        """(B, P): each parameter over its bound."""
        return np.abs(phi) / self.bounds[int(self.reml)]

    def local(self, phi: Floats, members: Ints, state: State | None = None) -> Local:
        local, shares = super().local(phi, members, state), self.shares(phi)
        np.minimum(local.units, self.bounds[int(self.reml)] / 10, out=local.units)
        each, at = np.arange(len(phi)), shares.argmax(1)
        held = (shares.max(1) >= 1) & (local.gradient[each, at] * phi[each, at] < 0)
        each, at = each[held], at[held]
        local.gradient[each, at] = local.hessian[each, at] = local.hessian[each, :, at] = 0
        local.hessian[each, at, at] = local.units[each, at] ** -2
        return local


def with_bounds(criterion: Criterion, rows: Rows) -> Criterion:
    """The criterion as it is, unless some of its terms saturate the rows."""
    products = criterion.products
    bounds = np.full((2, criterion.count), np.inf)
    for t, (term, span) in enumerate(zip(products.layout.terms, criterion.spans, strict=True)):
        sizes, structure = _effect_sizes(criterion, rows, t), term.structure
        # A centred relationship matrix leaves out one direction, which the restricted likelihood does not see either.
        ranks = products.n - np.array([0, products.basis.ones is not None and term.factor in products.layout.related])
        if len(sizes) >= ranks[1]:
            variance = max(EVERYWHERE / sizes.min(), 0 if isinstance(structure, Scaled) else ON_AVERAGE / sizes.mean())
            large, unit = structure.nearest(np.multiply.outer([variance, 1], np.eye(structure.size)))
            bounds[len(sizes) >= ranks, span] = np.where(large > unit + 1, large, np.inf)
    if np.isinf(bounds).all():
        return criterion
    return Saturated(products, criterion.system, criterion.reml, bounds=bounds)


def _effect_sizes(criterion: Criterion, rows: Rows, t: int) -> Floats:
    """The positive eigenvalues of a term's ZᵀZ, if each row has one column that no other row of its level has."""
    layout, z, system = criterion.products.layout, rows.Z[t], criterion.system
    f = layout.terms[t].factor
    if len(rows.y) > layout.levels[f] * len(z) or (f in layout.related and layout.widths[f] > 1):
        return np.empty(0)
    places, columns = np.nonzero(z.T)
    cells = rows.codes[f][places] * len(z) + columns
    if not np.array_equal(places, np.arange(len(rows.y))) or np.bincount(cells).max() > 1:
        return np.empty(0)
    own = (system.inner if isinstance(system, RelatedSystem) else system).own[f]
    values = np.linalg.eigvalsh(own[layout.columns[t], layout.columns[t]].T)
    return values[values > 1e-11 * values.max()]


def noiseless(criterion: Criterion, phi: Floats) -> Flags:
    """(B,): whether a saturating term leaves σ as good as zero."""
    if not isinstance(criterion, Saturated):
        return np.zeros(len(phi), dtype=bool)
    return criterion.shares(phi).max(1) >= 1
