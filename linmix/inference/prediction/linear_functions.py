"""Linear functions of estimated coefficients, such as marginal means and their contrasts, with their errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linmix.arrays import Flags, Floats, Ints
from linmix.distributions import f_pvalues
from linmix.exceptions import InputError
from linmix.inference.fixed.testers import Method, Tester
from linmix.inference.prediction.estimable import Estimability

MAX_CORRELATED = 5000  # estimates in a matrix of correlations
_BATCH_FLOATS = 2**17  # floats in the rows that are tested at once
_RANK_TOLERANCE = 1e-8  # above the error of a slope, which is a finite difference


def check_correlated(count: int) -> None:
    if count > MAX_CORRELATED:
        raise InputError(
            f"This needs the correlations of {count:,} estimates, and the limit is {MAX_CORRELATED:,}. Choose fewer "
            "with at=, or for their tests use adjust='holm'."
        )


@dataclass(frozen=True)
class Coefficients:
    """All that means need of a fit: the estimates β, and a `Method` that tests linear functions of them."""

    values: Floats  # (columns of X,), with zeros for the columns that were dropped
    kept: Flags | Ints  # the columns that were not
    names: Sequence[str]  # of those
    working: Floats  # (columns of X, p): a row l over β is `l @ working` over the coefficients that `method` knows
    method: Method

    @classmethod
    def of(cls, tester: Tester) -> Coefficients:
        """The fixed effects of a single fit."""
        problem = tester.fits.problem
        return cls(tester.fits.beta[0], problem.basis.kept, problem.names, problem.basis.fixed, tester.method)


class LinearEstimates(NamedTuple):
    """(c,) each, with NaN for what is not estimable."""

    estimate: Floats
    se: Floats
    df: Floats


@dataclass(frozen=True)
class LinearFunctions:
    """The values X @ β + offset. A row of X that holds NaN is not estimable, nor one that `estimability` rejects."""

    coefficients: Coefficients
    X: Floats  # (c, columns of X)
    offset: Floats
    estimability: Estimability

    @property
    def estimable(self) -> Flags:
        return self.estimability.estimable & ~np.isnan(self.X).any(1) & ~np.isnan(self.offset)

    def combined(self, C: sparse.csr_array) -> LinearFunctions:
        """The combinations C of the rows. One of rows that are not estimable may be estimable itself."""
        sizes = abs(C)

        def exactly(values: Floats) -> Floats:
            # What the means have in common must cancel, or a contrast that is zero would get a t made of rounding.
            sums = C @ values
            sums[np.abs(sums) <= 1e-14 * (sizes @ np.abs(values))] = 0
            return sums

        estimability = Estimability(C @ self.estimability.distance, sizes @ self.estimability.allowed)
        return LinearFunctions(self.coefficients, exactly(self.X), exactly(self.offset), estimability)

    def differences(self, ends: Ints) -> LinearFunctions:
        """For each pair in `ends` (pairs, 2), its first row less its second."""
        entries = np.tile([1.0, -1.0], len(ends)), ends.ravel(), 2 * np.arange(len(ends) + 1)
        return self.combined(sparse.csr_array(entries, shape=(len(ends), len(self.X))))

    def _values(self, rows: Ints) -> Floats:
        return self.X[rows] @ self.coefficients.values + self.offset[rows]

    def _working(self, rows: Ints | Flags) -> Floats:
        return self.X[rows] @ self.coefficients.working

    def estimates(self) -> LinearEstimates:
        p, table = self.coefficients.working.shape[1], np.full((3, len(self.X)), np.nan)
        rows, step = np.flatnonzero(self.estimable), max(_BATCH_FLOATS // max(p, 1), p)
        for at in np.split(rows, range(step, len(rows), step)) if len(rows) else ():
            se, df = self.coefficients.method.t_test(self._working(at))
            table[:, at] = self._values(at), se[0], df[0]
        return LinearEstimates(*table)

    def describe(self) -> str:
        """What the t tests use, such as "Satterthwaite's df". It is empty for the classical tests."""
        return self.coefficients.method.describe(self._working(self.estimable))

    def correlation(self, rows: Ints) -> Floats:
        """Of the estimates in some rows, whose standard errors are positive."""
        check_correlated(len(rows))
        cov = self.coefficients.method.cov(self._working(rows))[0]
        sd = np.sqrt(cov.diagonal())
        return cov / np.outer(sd, sd)

    def comparable_order(self, rows: Ints) -> Ints:
        """The rows in an order in which those whose differences are estimable are neighbours."""
        return rows[self.estimability.distance[rows].sum(1).argsort(kind="stable")]

    def f_test(self, rows: Ints) -> tuple[int, float, float, float]:
        """The numerator and denominator df, F and p, for the hypothesis that some estimable rows are all zero."""
        L = self._working(rows)
        lengths = np.linalg.norm(L, axis=1)
        varies = lengths > 0
        if not varies.any():
            return 0, np.nan, np.nan, np.nan
        left, singular, right = np.linalg.svd(L[varies] / lengths[varies, None], full_matrices=False)
        rank = int((singular > _RANK_TOLERANCE * singular[0]).sum())
        values = (self._values(rows[varies]) / lengths[varies]) @ left[:, :rank] / singular[:rank]
        _, F, df = self.coefficients.method.f_test(right[:rank], values[None])
        return rank, df[0], F[0], f_pvalues(F, rank, df)[0]
