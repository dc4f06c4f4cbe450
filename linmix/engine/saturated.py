"""A random term that gives each row an effect of its own, as `ar1(0 + time | g)` does with one row at each time.

Only its correlations tell it from the residual, so the optimum is often at σ = 0, where the term's variances over σ²
are infinite. On the way there rounding grows with their square, and would soon lead the search astray.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linmix.arrays import Flags, Floats, Ints, Rows
from linmix.engine.criterion import Criterion
from linmix.engine.layout import Layout
from linmix.engine.newton import Local
from linmix.engine.structures import Scaled

LARGEST = 2e4  # variance over σ² at which σ counts as zero


def saturating_term(layout: Layout, rows: Rows) -> int | None:
    """A term of scaled correlations in which each row has one column, which no other row of its level has."""
    for t, (term, z) in enumerate(zip(layout.terms, rows.Z, strict=True)):
        roomy = len(rows.y) <= layout.levels[term.factor] * len(z)
        if roomy and isinstance(term.structure, Scaled) and term.factor not in layout.related:
            places, columns = np.nonzero(z.T)
            cells = rows.codes[term.factor][places] * len(z) + columns
            if np.array_equal(places, np.arange(len(rows.y))) and np.bincount(cells).max() == 1:
                return t
    return None


@dataclass(frozen=True, kw_only=True)
class Saturated(Criterion):
    """The search holds the largest SD of the `term` once that has passed a bound, unless it is drawn back."""

    term: int

    def sizes(self, phi: Floats) -> tuple[slice, Floats, float]:
        """The part of φ that is the term's SDs, their sizes, and the bound on those."""
        structure, span = self.products.layout.terms[self.term].structure, self.spans[self.term]
        # A column's mean square is one, so each effect counts as many times over as there are columns.
        bound = structure.nearest(np.eye(structure.size)[None] * LARGEST / structure.size)[0, 0]
        own = slice(span.start, span.stop - 1)
        return own, np.abs(phi[:, own]), bound

    def local(self, phi: Floats, members: Ints) -> Local:
        local, (own, sizes, bound) = super().local(phi, members), self.sizes(phi)
        local.units[:, own] = np.minimum(local.units[:, own], bound / 10)
        each, at = np.arange(len(phi)), own.start + sizes.argmax(1)
        held = (sizes.max(1) >= bound) & (local.gradient[each, at] * phi[each, at] < 0)
        each, at = each[held], at[held]
        local.gradient[each, at] = local.hessian[each, at] = local.hessian[each, :, at] = 0
        local.hessian[each, at, at] = local.units[each, at] ** -2
        return local


def noiseless(criterion: Criterion, phi: Floats) -> Flags:
    """(B,): whether a saturating term leaves σ as good as zero."""
    if not isinstance(criterion, Saturated):
        return np.zeros(len(phi), dtype=bool)
    _, sizes, bound = criterion.sizes(phi)
    return sizes.max(1) >= bound
