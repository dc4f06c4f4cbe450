"""Which combinations of the coefficients the data determine, where columns of X were dropped.

A row l is estimable if l·v = 0 for every v with Xv = 0. A few random such v show that as well as all of them would,
and cost three passes over the rows however many columns were dropped.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from linmix.arrays import Columns, Flags, Floats, Rows, Totals, add_up, probe_stream
from linmix.fitting.fit import Fit

_PROBES = 3


def _noise_sums(chunks: Iterable[Rows]) -> Totals:
    """Squares that are near those of X's columns, which a wide factor never forms."""
    rng = probe_stream()
    squares = (np.square(rows.X.project(rng.standard_normal((len(rows.y), _PROBES)))).mean(1) for rows in chunks)
    return sum((Totals((each,)) for each in squares), Totals())


def _projections(vectors: Floats, rows: Rows) -> tuple[Floats]:
    return (rows.X.project(rows.weigh((rows.X @ vectors).T).T),)


def _squares(vectors: Floats, rows: Rows) -> tuple[Floats]:
    return (np.square(rows.X @ vectors).sum(0),)


@dataclass(frozen=True)
class Gaps:
    """How far some rows are from the span of X's rows, and how far rounding could have put them. Both (c, probes)."""

    found: Floats
    allowed: Floats

    @property
    def estimable(self) -> Flags:
        return np.asarray((np.abs(self.found) <= self.allowed).all(1))


@dataclass(frozen=True)
class NullSpace:
    """Random vectors (columns of X, probes) that X sends to zero, and others that measure a row's leverage."""

    null: Floats
    slack: Floats  # (probes,): the length of X @ null, which is rounding or what made a column count as collinear
    reach: Floats  # X @ reach has columns of length one

    @classmethod
    def of(cls, fit: Fit) -> Self:
        design, fixed = fit.design, fit.basis.fixed
        if fit.p == len(fixed):
            return cls(np.empty((fit.p, 0)), np.empty(0), np.empty((fit.p, 0)))
        rng = probe_stream()
        norms = np.sqrt(design.fold(_noise_sums).arrays[0])[:, None]
        draws = rng.standard_normal((len(fixed), _PROBES))
        draws[fit.basis.kept] = 0
        null = draws / np.where(norms > 0, norms, np.inf)
        null -= fixed @ (fixed.T @ add_up(design, partial(_projections, null))[0])
        reach = fixed @ rng.standard_normal((fit.p, _PROBES))
        lengths = np.sqrt(add_up(design, partial(_squares, np.hstack([null, reach])))[0])
        # A column of zeros has no units to judge by, and no rounding either: it gets probes of its own.
        return cls(
            np.hstack([null, draws * (norms == 0)]),
            np.r_[lengths[:_PROBES] + 1e-14, np.zeros(_PROBES)],
            reach / np.where(lengths[_PROBES:] > 0, lengths[_PROBES:], 1),
        )

    def gaps(self, X: Columns | Floats) -> Gaps:
        """An estimable row is aᵀX, so its product with a null vector is at most |a| times the slack."""
        found = X @ self.null
        return Gaps(found, np.outer(2 + 100 * np.linalg.norm(X @ self.reach, axis=1), self.slack) + 1e-10 * abs(found))
