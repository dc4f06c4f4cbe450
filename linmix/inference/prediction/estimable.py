"""Which combinations of the coefficients the data determine, where columns of X were dropped.

A row l is estimable if l·v = 0 for every v with Xv = 0. A few random such v show that as well as all of them would,
and cost three passes over the rows however many columns were dropped.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from linmix.arrays import Columns, Flags, Floats, Rows, Totals, add_up, probe_stream
from linmix.fitting.fit import Fit

_PROBES = 3


def _column_squares(chunks: Iterable[Rows]) -> Totals:
    """Random estimates of the sums of squares of X's columns, which need no dummies for a factor of many levels."""
    rng = probe_stream()
    squares = (np.square(rows.X.project(rng.standard_normal((len(rows.y), _PROBES)))).mean(1) for rows in chunks)
    return sum((Totals((each,)) for each in squares), Totals())


@dataclass(frozen=True)
class Estimability:
    """How far some rows are from the span of X's rows, and how far rounding could have put them. Both (c, probes)."""

    distance: Floats
    allowed: Floats

    @property
    def estimable(self) -> Flags:
        return np.asarray((np.abs(self.distance) <= self.allowed).all(1))


class NullSpace:
    """Random vectors `null` (columns of X, probes) that X sends to zero, to test rows against.

    `slack` (probes,) holds the lengths of X @ null, which are rounding or what made a column count as collinear.
    X @ `reach` has columns of length one, which measure a row's leverage.
    """

    def __init__(self, fit: Fit) -> None:
        design, fixed = fit.design, fit.problem.span.fixed
        if fit.p == len(fixed):
            self.null, self.slack, self.reach = np.empty((fit.p, 0)), np.empty(0), np.empty((fit.p, 0))
            return
        rng = probe_stream()
        norms = np.sqrt(design.fold(_column_squares).arrays[0])[:, None]
        draws = rng.standard_normal((len(fixed), _PROBES))
        draws[fit.problem.span.kept] = 0
        null = draws / np.where(norms > 0, norms, np.inf)
        (projections,) = add_up(design, lambda rows: (rows.X.project(rows.weigh((rows.X @ null).T).T),))
        null -= fixed @ (fixed.T @ projections)
        reach = fixed @ rng.standard_normal((fit.p, _PROBES))
        lengths = np.sqrt(add_up(design, lambda rows: (np.square(rows.X @ np.hstack([null, reach])).sum(0),))[0])
        # A column of zeros has no units to judge by, and no rounding either: it gets probes of its own.
        self.null = np.hstack([null, draws * (norms == 0)])
        self.slack = np.r_[lengths[:_PROBES] + 1e-14, np.zeros(_PROBES)]
        self.reach = reach / np.where(lengths[_PROBES:] > 0, lengths[_PROBES:], 1)

    def estimability(self, X: Columns | Floats) -> Estimability:
        """An estimable row is aᵀX, so its product with a null vector is at most |a| times the slack."""
        distance = X @ self.null
        return Estimability(
            distance, np.outer(2 + 100 * np.linalg.norm(X @ self.reach, axis=1), self.slack) + 1e-10 * abs(distance)
        )
