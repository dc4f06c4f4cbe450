"""The patterns of effects that the iterative solver treats exactly, since one factor's trade against another's in them.

A pattern is a vector over a factor's levels. It serves for each of the factor's columns, and at any covariances.
"""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.layout import RandomLayout
from linmix.engine.solvers.links import LinkMatrix
from linmix.engine.solvers.scaled_schur import Parts, ScaledSchur
from linmix.engine.ztz import ZtZ
from linmix.linalg.deflation import Deflated, outlying_eigenvectors

MOST_DEFLATED, DEFLATED_MEMORY = 2000, 4e7  # directions, and the floats in them
MOST_OUTLYING = 256  # eigenvectors that are searched for
FEW_COLUMNS = 32  # up to which a grouping factor is deflated whole


def _nestings(layout: RandomLayout, ztz: ZtZ) -> dict[tuple[int, int], Ints]:
    """For each of the remaining factors that is nested in another, (m,): the other's level that holds each level."""
    return {
        (f, g): links.columns
        for (f, g), links in ztz.off_diagonal.items()
        if f != layout.lead and len(links.rows) == layout.levels[f]
    }


def nesting_directions(layout: RandomLayout, ztz: ZtZ) -> int:
    """How many directions it takes to deflate the nesting among the remaining factors."""
    return sum((layout.widths[f] + layout.widths[g]) * layout.levels[g] for f, g in _nestings(layout, ztz))


def deflated_patterns(layout: RandomLayout, ztz: ZtZ, links: dict[tuple[int, int], LinkMatrix]) -> Parts:
    """Per remaining factor, (m, patterns), orthonormal.

    They are the constant; every level of a small factor; the groups of a nested one; and the parts of the eigenvectors
    that are then still outlying at moderate variances, as where groups of levels have few links to the others.
    """
    schur = ScaledSchur(layout, ztz, links, [np.eye(k) for k in layout.widths])
    most, patterns = int(min(MOST_DEFLATED, DEFLATED_MEMORY / schur.size)), {}
    for f in layout.rest:
        m = layout.levels[f]
        patterns[f] = np.eye(m) if layout.widths[f] * m <= FEW_COLUMNS else np.full((m, 1), m**-0.5)
    if (room := most - nesting_directions(layout, ztz)) < 0:
        return patterns
    for (f, g), groups in _nestings(layout, ztz).items():
        patterns[f] = _extended(patterns[f], 1.0 * np.equal.outer(groups, np.arange(layout.levels[g])))
        patterns[g] = np.eye(layout.levels[g])
    deflated = Deflated(schur.E, schur.directions(patterns))
    outlying = outlying_eigenvectors(
        lambda each: each - deflated.times(each), schur.size, min(room // 2, MOST_OUTLYING)
    )
    for f, part in schur.effects(outlying).items():
        typical = np.linalg.norm(schur.scalings[f].root, axis=(0, 1)).mean()
        patterns[f] = _extended(patterns[f], np.hstack([*part]) / typical)
    return patterns


def _extended(orthonormal: Floats, further: Floats) -> Floats:
    """An orthonormal basis with whatever `further` columns, of a length near one or more, add to it."""
    vectors, sizes, _ = np.linalg.svd(further - orthonormal @ (orthonormal.T @ further), full_matrices=False)
    return np.hstack([orthonormal, vectors[:, sizes > 0.01]])
